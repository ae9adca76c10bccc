"""The same scripts on Ray, and under a memory limit, give the one-machine answer."""

import os
import runpy
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import relfit
from relfit.tensor.sharding import task_graph
from tests.sql.programs import Generator
from tests.sql.test_random_programs import LAST, check, define
from tests.sql.text_models import EXAMPLES, LIMIT, MODELS, trained

network = runpy.run_path(str(EXAMPLES / "network.py"))
STEPS = 12


@pytest.fixture(scope="module")
def cluster():
    with relfit.Cluster(workers=3) as cluster:
        yield cluster


def define_network(db, **options):
    random = np.random.default_rng(0)
    inputs, targets = random.normal(size=(32, 40)), np.eye(10)[random.integers(0, 10, 32)]
    layers = network["initial_layers"]([40, 50, 30, 10], np.float64)
    network["define"](db, layers, inputs, targets, batch=16, block=8, rate=0.1, **options)
    db.sql("SET spread_from = 4000")
    return db


def weights(db, step=STEPS):
    blocks = db.sql(f"SELECT MAT FROM UNION W[{step}][1...3] ORDER BY total(MAT)")[0]
    return np.concatenate([np.ravel(block) for block in blocks.to_pylist()])


@pytest.fixture(scope="module")
def expected():
    with relfit.connect() as db:
        return weights(define_network(db))


def shop_of(db):
    return db._engine.sharded.tasks


@pytest.mark.parametrize("by_hand", [True, False], ids=["by hand", "derived"])
def test_weights_stay_on_their_owners(cluster, expected, by_hand):
    with relfit.connect(cluster=cluster) as db:
        assert_allclose(weights(define_network(db, by_hand=by_hand)), expected, atol=1e-12)
        plan = db.sql(f"EXPLAIN ANALYZE FROM loss[{STEPS}]")[0].to_pylist()
        assert any("MAT is partitioned by ROW" in line and "on worker 2" in line for line in plan)
        traffic = shop_of(db).traffic
        assert traffic["to the driver"] < 1000 < traffic["between workers"]
        # The derived form works out its loss, whose logsumexp sends a few numbers an example.
        batch_bytes = 16 * (40 + 10 + (0 if by_hand else 4)) * 8
        assert traffic["to workers"] < expected.nbytes + (STEPS + 1) * batch_bytes
        assert "bytes moved" in plan[-2]


@pytest.mark.parametrize("model", MODELS)
def test_the_text_models_with_a_task_for_each_vector(cluster, db, model):
    expected = trained(db, model)
    with relfit.connect(cluster=cluster) as own:
        own.sql("SET spread_from = 0")
        assert_allclose(trained(own, model), expected, atol=1e-5 * np.abs(expected).max())


def test_explain_foresees_the_traffic_and_disturbs_nothing(cluster, expected):
    with relfit.connect(cluster=cluster) as db:
        define_network(db).sql("MATERIALIZE W[2][1...3], B[2][1...3]")
        rounds = len(cluster.rounds())
        plan = db.sql("EXPLAIN FROM loss[5]")[0].to_pylist()
        db.sql("EXPLAIN SELECT DISTINCT MAT FROM W[2][1]")
        assert len(cluster.rounds()) == rounds
        assert any("MAT is partitioned by ROW" in line for line in plan)
        measured = db.sql("EXPLAIN ANALYZE FROM loss[5]")[0].to_pylist()
        assert plan[-1].split(": ")[1].split(",")[:3] == measured[-2].split(": ")[1].split(",")[:3]
        assert_allclose(weights(db), expected, atol=1e-12)


def test_the_command_takes_workers(tmp_path):
    (tmp_path / "big.sql").write_text(
        "CREATE TABLE m[0] AS SELECT k, ones(512, 512) * k AS m FROM range(4) t(k);"
        "EXPLAIN ANALYZE SELECT total(SUM(m)) FROM m[0]; SELECT total(SUM(m)) FROM m[0]"
    )
    command = [sys.executable, "-m", "relfit", "sql", tmp_path / "big.sql", "--workers", "2"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "partitioned by k" in printed
    assert str(6 * 512 * 512) in printed


def test_blocks_beyond_the_limit_spill(expected):
    with relfit.connect(memory_limit=expected.nbytes // 4) as db:
        define_network(db).sql(f"MATERIALIZE W[{STEPS}][1...3]")
        blocks = shop_of(db).group._rank.blocks
        assert sum(array.nbytes for array in blocks._memory.values()) <= expected.nbytes // 4
        last_weights, first_biases = 35 + 28 + 8, 7 + 4
        assert len(blocks._memory.keys() | blocks._disk.keys()) == last_weights + first_biases
        assert_allclose(weights(db), expected, atol=1e-12)


@pytest.mark.parametrize("seed", range(6))
def test_random_programs_with_every_tensor_on_a_worker(cluster, seed):
    world, *_ = Generator(seed).worlds(LAST)
    with relfit.connect(cluster=cluster, memory_limit=500) as db:
        db.sql("SET spread_from = 0")
        define(db, world)
        check(db, world)
        assert shop_of(db).traffic["to the driver"]


def test_a_users_function_and_its_failure(cluster):
    with relfit.connect(cluster=cluster) as db:
        db.register_function("where_run", lambda x: np.full_like(x, os.getpid()))
        db.register_function("fragile", lambda x: x * (1 / int(x[0] < 5)))
        db.register("given", relfit.blocks(np.arange(9.0), 3))
        db.sql("SET spread_from = 0; CREATE TABLE t[0] AS SELECT VEC + 1 AS v FROM given")
        db.sql("MATERIALIZE t[0]")
        pids = db.sql("SELECT row_max(where_run(v)) FROM t[0]")[0].to_pylist()
        assert pids == [worker.pid for worker in cluster.workers]
        with pytest.raises(relfit.Error, match="fragile failed: ZeroDivisionError"):
            db.sql("CREATE TABLE u[0] AS SELECT fragile(v) AS v FROM t[0]; MATERIALIZE u[0]")
        assert db.sql("SELECT SUM(v) FROM t[0]")[0].to_pylist() == [[12, 15, 18]]


def test_models_use_the_connections_cluster(cluster, policies):
    with relfit.connect(cluster=cluster) as db:
        db.register("policies", policies)
        rounds = len(cluster.rounds())
        db.sql("CREATE MODEL m OPTIONS (formula = 'score ~ x + region') AS FROM policies")
        assert "sum" in cluster.rounds()["step"].to_pylist()[rounds:]
        assert db.model("m").coef == pytest.approx(relfit.lm("score ~ x + region", policies).coef)


def test_a_worker_takes_no_array_without_the_secret(cluster):
    with relfit.connect(cluster=cluster) as db:
        host, port = shop_of(db).group._addresses[0]
        assert host == "127.0.0.1"
        with socket.create_connection((host, port), timeout=30) as wire:
            wire.sendall(b"x" * 32)
            assert wire.recv(1) == b""


def strike_at(monkeypatch, frames, action):
    """Call `action` just before the workers get each of these frames."""
    end_frame, seen = task_graph.TaskGraph.end_frame, []

    def struck(self):
        seen.append(None)
        if len(seen) in frames:
            action()
        end_frame(self)

    monkeypatch.setattr(task_graph.TaskGraph, "end_frame", struck)


def wait_for_all(db):
    group, deadline = shop_of(db).group, time.monotonic() + 60
    while group.regroup() != {0, 1, 2}:
        assert time.monotonic() < deadline


@pytest.mark.parametrize("checkpoints", [True, False])
@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_run_goes_on_after_a_loss(cluster, expected, monkeypatch, fault, checkpoints):
    monkeypatch.setattr(task_graph, "_MAX_TASKS", -1 if checkpoints else 10**9)
    with relfit.connect(cluster=cluster) as db:
        wait_for_all(db)
        pid = cluster.workers[1].pid
        strike_at(monkeypatch, [3], lambda: os.kill(pid, fault))
        try:
            assert_allclose(weights(define_network(db)), expected, atol=1e-12)
        finally:
            if fault == signal.SIGSTOP:
                os.kill(pid, signal.SIGCONT)
        assert shop_of(db).recoveries >= 1


def test_batches_give_the_same_bits_on_workers_and_after_a_loss(cluster, monkeypatch):
    monkeypatch.setattr(task_graph, "_MAX_TASKS", -1)
    for model in MODELS:
        with relfit.connect(memory_limit=LIMIT) as db:
            expected = trained(db, model)
        with relfit.connect(cluster=cluster, memory_limit=LIMIT) as db:
            if model == MODELS[-1]:
                wait_for_all(db)
                db.sql("SET frames = 'each'")
                strike_at(
                    monkeypatch, [20], lambda: os.kill(cluster.workers[1].pid, signal.SIGKILL)
                )
            assert_array_equal(trained(db, model), expected)
            assert shop_of(db).traffic["between workers"]
            assert model != MODELS[-1] or shop_of(db).recoveries >= 1


def test_a_replacement_takes_over_and_a_second_loss_is_survived(cluster, expected, monkeypatch):
    monkeypatch.setattr(task_graph, "_MAX_TASKS", -1)
    with relfit.connect(cluster=cluster) as db:
        wait_for_all(db)
        define_network(db)
        for step, victim in (4, 0), (8, 1):
            db.sql(f"MATERIALIZE W[{step}][1...3], B[{step}][1...3]")
            os.kill(cluster.workers[victim].pid, signal.SIGKILL)
            db.sql(f"FROM loss[{step}]")
            deadline = time.monotonic() + 60
            while len(shop_of(db).group.ranks) < 3:
                db.sql(f"FROM loss[{step}]")
                assert time.monotonic() < deadline
        assert_allclose(weights(db), expected, atol=1e-12)


def test_losing_every_copy_is_an_error(cluster, monkeypatch):
    monkeypatch.setattr(task_graph, "_MAX_TASKS", -1)
    with relfit.connect(cluster=cluster) as db:
        wait_for_all(db)
        define_network(db).sql("MATERIALIZE W[2][1...3]")
        for worker in cluster.workers[:2]:
            os.kill(worker.pid, signal.SIGKILL)
        with pytest.raises(relfit.Error, match="blocks are lost with their workers"):
            weights(db, 2)
        assert db.sql("SELECT 1")[0].to_pylist() == [1]
