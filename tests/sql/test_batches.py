"""Under a memory limit, tables of small tensors go in batches and large tables of keys on disk."""

import re
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import relfit
from relfit.runtime.memory import parse_size
from relfit.sql.duck import spilling
from relfit.tensor.backends.lazy import Scattered
from tests.sql import text_models
from tests.sql.programs import Generator
from tests.sql.test_random_programs import LAST, check, define
from tests.sql.text_models import LIMIT, MODELS, WIDTH, WORDS, trained


def limited(nbytes=LIMIT):
    return relfit.connect(memory_limit=nbytes, device="cpu")


@pytest.mark.parametrize("model", MODELS)
def test_a_text_model_is_the_same_on_any_number_of_shards(db, model):
    found = []
    for shards in 1, 2, 5:
        with limited() as own:
            own._engine.sharded.tasks.group.size = shards
            found.append(trained(own, model))
            assert own._engine.sharded.tasks.traffic["to workers"]
    assert_array_equal(found[0], found[1])
    assert_array_equal(found[0], found[2])
    expected = trained(db, model)
    # Sums of 32-bit floats, in another order.
    assert_allclose(found[0], expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize(("model", "table"), [("word2vec", "U"), ("lda", "NW")])
def test_the_vectors_spill_and_never_come_to_the_driver(model, table, monkeypatch):
    computed = Scattered._computed

    def in_batches(store):
        assert len(store) < WORDS / 4
        return computed(store)

    monkeypatch.setattr(Scattered, "_computed", in_batches)
    with limited(LIMIT // 4) as db:
        text_models.define(db, model)
        plan = db.sql(f"EXPLAIN ANALYZE SELECT count(*) FROM {table}[3]")[0].to_pylist()
        assert any("hashed into 16 batches of rows" in line for line in plan)
        db.sql(f"MATERIALIZE {table}[3]")
        tasks = db._engine.sharded.tasks
        blocks = tasks.group._rank.blocks
        assert sum(array.nbytes for array in blocks._memory.values()) <= LIMIT // 4
        assert sum(array.nbytes for array in blocks._disk.values()) > WORDS * WIDTH
        assert db.sql(f"SELECT count(*) FROM {table}[3]")[0].to_pylist() == [WORDS]
        assert not tasks.traffic["to the driver"]
        assert len(db.sql(f"FROM {table}[3] WHERE word < 10")) == 10
        assert tasks.traffic["to the driver"] == 10 * WIDTH * 4


@pytest.mark.parametrize("seed", range(20, 26))
def test_random_programs_with_every_tensor_in_batches(seed):
    world, *_ = Generator(seed).worlds(LAST)
    with limited(500) as db:
        backend = db._engine.sharded
        backend.tasks.group.size, backend.threshold, backend.batching.threshold = 3, 2**60, 0
        define(db, world)
        check(db, world)
        assert backend.tasks.traffic["to the driver"]


@pytest.mark.parametrize("model", MODELS)
def test_a_text_model_with_its_keys_on_disk(db, model, monkeypatch):
    monkeypatch.setattr(spilling, "MIN_SPILLED_BYTES", 0)
    monkeypatch.setattr(spilling, "_MIN_COUNTED_ROWS", 1)
    expected = trained(db, model)
    with limited() as own:
        assert_allclose(trained(own, model), expected, atol=1e-5 * np.abs(expected).max())


def test_a_spilled_table_keeps_text_nulls_and_vectors_of_any_length(monkeypatch):
    monkeypatch.setattr(spilling, "MIN_SPILLED_BYTES", 0)
    with limited() as db:
        found = db._engine.duck.query("""
            SELECT k, k::TEXT, nullif(k, 4500), [k, -k]::DOUBLE[], range(k // 4096 + 1)::DOUBLE[]
            FROM range(5000) t(k)
        """)
        assert db._engine.duck.spiller.files.has(found.columns[0].values)
        assert [tuple(row.values()) for row in found.exported().to_pylist()] == [
            (k, str(k), None if k == 4500 else k, [k, -k], list(range(k // 4096 + 1)))
            for k in range(5000)
        ]


@pytest.mark.parametrize(
    "rule",
    [
        "SELECT k, k * i AS a FROM range(150000) t(k)",
        "FROM (SELECT k, k * i AS a FROM range(160000) t(k)) WHERE a < 150000 * i + 1 AND k < 15e4",
        "SELECT unnest([k])::INTEGER AS k, k * i AS a FROM range(150000) t(k)",
    ],
)
def test_versions_that_add_up_spill(rule, monkeypatch):
    monkeypatch.setattr(spilling, "MIN_SPILLED_BYTES", 4_000_000)
    with limited("1MB") as db:
        db.sql(f"CREATE TABLE T[i] AS {rule}; SELECT count(*) FROM T[30]")
        arrow = pa.total_allocated_bytes()
        tracemalloc.start()
        db.sql("MATERIALIZE T[0...19]")
        held = tracemalloc.get_traced_memory()[0] + pa.total_allocated_bytes() - arrow
        tracemalloc.stop()
        assert held < 8_000_000  # Of 24 MB or more.
        found = db.sql("EXECUTE (FOR j IN 0...19: SELECT sum(a + k)::BIGINT AS s FROM T[j])")
        assert found["s"].to_pylist() == [(i + 1) * sum(range(150000)) for i in range(20)]


def test_spilled_columns_hold_no_file_open(monkeypatch):
    resource = pytest.importorskip("resource")
    monkeypatch.setattr(spilling, "MIN_SPILLED_BYTES", 0)
    columns = ", ".join(f"k + {j} AS c{j}" for j in range(150))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with limited("100kB") as db:
        duck, opened = db._engine.duck, list(Path("/dev/fd").iterdir())
        resource.setrlimit(resource.RLIMIT_NOFILE, (len(opened) + 50, limits[1]))
        try:
            table = duck.query(f"SELECT {columns} FROM range(1000) t(k)")
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        assert all(duck.spiller.files.has(column.values) for column in table.columns)
        assert_array_equal([x.values for x in table.columns], np.add.outer(range(150), range(1000)))


def test_a_large_union_lies_on_disk(db, monkeypatch):
    monkeypatch.setattr(spilling, "MIN_SPILLED_BYTES", 0)
    script = """
        CREATE TABLE T[i] AS SELECT k, k::TEXT AS name, nullif(k, 7 * i) AS some, k % 2 = 0 AS even,
            (k / 3)::FLOAT AS x, i AS same, vector([k, i]) AS v
        FROM range(300) t(k) WHERE i != 1;
        FROM UNION T[0...49] ORDER BY same, k
    """
    written, write = [], spilling.Spiller._joined
    monkeypatch.setattr(spilling.Spiller, "_joined", lambda *x: written.append(x[1]) or write(*x))
    with limited("1MB") as own:
        assert own.sql(script).to_pylist() == db.sql(script).to_pylist()
    assert len(written) == 6


def test_duckdb_has_a_share_of_the_limit():
    with limited("1GB") as db:
        assert db.sql("SELECT current_setting('memory_limit')")[0].to_pylist() == ["476.8 MiB"]
        with pytest.raises(relfit.Error, match="half of the connection's memory_limit"):
            db.sql("SET memory_limit = '20MB'; SELECT list(k) FROM range(9999999) t(k)")
        assert db.sql("SELECT 1")[0].to_pylist() == [1]


def test_what_follows_from_a_sparse_gradient_is_spread_evenly():
    with limited("1MB") as db:
        db._engine.sharded.tasks.group.size = 4
        plan = db.sql("""
            CREATE TABLE A[0] AS
            SELECT k, normal_vector(32, k) AS w, zeros(32) AS m FROM range(4000) t(k);
            CREATE TABLE L[i] AS SELECT SUM(total(w * w)) FROM A[i] WHERE k % 20 = i;
            CREATE TABLE A[i:1...] AS SELECT k, unnest(momentum(A.w, G.w, A.m))
            FROM A[i-1] JOIN GRADIENT(L[i-1], A[i-1]) AS G USING (k);
            EXPLAIN ANALYZE SELECT total(SUM(m)) FROM A[3]
        """)[0].to_pylist()
    line = next(line for line in plan if line.startswith("  m is hashed"))
    sizes = [parse_size(size) for size in re.findall(r"(\S+) on worker", line)]
    assert sizes == pytest.approx([4000 * 32 * 8 / 4] * 4, rel=0.02)


def test_a_limit_without_its_unit_is_refused():
    with pytest.raises(relfit.Error, match="needs a unit, as in '512MB'"):
        limited("512")


def test_a_plan_says_that_tasks_update_a_spread_table():
    with limited("100kB") as db:
        plan = db.sql("""
            CREATE TABLE A[0] AS SELECT k, normal_vector(32, k) AS w FROM range(4000) t(k);
            CREATE TABLE A[i:1...] AS SELECT k, w - 0.5 * (w * w) AS w FROM A[i-1];
            EXPLAIN ANALYZE SELECT total(SUM(w)) FROM A[3]
        """)[0].to_pylist()
    assert re.findall(r"updated [a-z ]+\d+", "\n".join(plan)) == ["updated by tasks 3"]
