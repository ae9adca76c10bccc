"""Signals to the real workers of one private Ray."""

import ipaddress
import os
import signal
import threading
from functools import partial

import psutil
import pytest

from relfit.errors import ClusterError, FormulaError
from tests.runtime import toys
from tests.runtime.ray.processes import eventually, family, frozen, wait_for_replacement


def place(runtime):
    return runtime.place(toys.loaders(runtime.partitions), memory_limit=1000)


def test_partitions_lie_in_the_workers_processes_which_compute_on_one_thread(cluster):
    assert repr(cluster) == "Cluster(workers=4, stragglers=1, scheme='replicas')"
    assert {worker.host for worker in cluster.workers} == {"127.0.0.1"}
    pids = {worker.pid for worker in cluster.workers}
    assert len(pids - {os.getpid()}) == 4
    with place(cluster) as placed:
        assert set(placed.gather(toys.pid)) <= pids
        assert placed.gather(toys.thread_counts) == [{1}] * 12


def test_a_private_ray_keeps_to_loopback_and_asks_for_a_token(cluster):
    processes = family(cluster)
    sockets = [socket for process in processes for socket in process.net_connections()]
    assert any(socket.status == psutil.CONN_LISTEN for socket in sockets)
    for end in (end for socket in sockets for end in (socket.laddr, socket.raddr) if end):
        assert ipaddress.ip_address(end.ip.removeprefix("::ffff:")).is_loopback
    (server,) = (process.environ() for process in processes if process.name() == "gcs_server")
    assert server["RAY_AUTH_MODE"] == "token"
    assert len(server["RAY_AUTH_TOKEN"]) == 64


@pytest.mark.parametrize("scheme", toys.SCHEMES)
def test_a_worker_freezes_between_rounds_and_its_late_reply_is_dropped(cluster, under, scheme):
    runtime, victim = under(scheme), cluster.workers[2]
    with place(runtime) as placed:
        with frozen(victim):
            toys.check(placed.sum(toys.totals), runtime.partitions)
            placed.update(partial(toys.grow, by=1))
        for shift in range(20):
            sums = placed.sum(partial(toys.totals, shift=shift))
            toys.check(sums, runtime.partitions, scale=3, shift=shift)


def test_a_worker_is_frozen_before_data_is_placed(cluster):
    with frozen(cluster.workers[1]), place(cluster) as placed:
        toys.check(placed.sum(toys.totals), 12)
        assert cluster.rounds()["status"][-3].as_py() in ("late", "frozen")


def test_a_worker_is_killed_while_data_is_placed(cluster):
    victim = cluster.workers[1]
    loaders = [partial(toys.load_and_strike, p, victim.pid, signal.SIGKILL) for p in range(12)]
    with cluster.place(loaders, memory_limit=1000) as placed:
        while victim in cluster.workers:
            toys.check(placed.sum(toys.totals), 12)


@pytest.mark.parametrize("scheme", ["replicas", "reed-solomon"])
def test_a_worker_killed_in_mid_round_is_replaced_and_catches_up(cluster, under, scheme):
    runtime, victim = under(scheme), cluster.workers[0]
    count = runtime.partitions
    with place(runtime) as placed:
        placed.update(partial(toys.grow, by=1))
        strike = partial(toys.totals_and_strike, victim=victim.pid, number=signal.SIGKILL)
        while victim in cluster.workers:
            toys.check(placed.sum(strike), count, scale=3)
        eventually(lambda: cluster.workers[0].pid in placed.gather(toys.pid))
        with frozen(cluster.workers[1]):
            toys.check(placed.sum(toys.totals), count, scale=3)


def test_a_worker_killed_between_fits_is_replaced(cluster):
    victim = cluster.workers[3]
    os.kill(victim.pid, signal.SIGKILL)
    wait_for_replacement(cluster, victim)
    with place(cluster) as placed:
        eventually(lambda: cluster.workers[3].pid in placed.gather(toys.pid))


@pytest.mark.parametrize("scheme", ["replicas", "bch"])
def test_beyond_the_tolerance_partitions_come_from_their_source(cluster, under, scheme):
    runtime = under(scheme)
    with place(runtime) as placed, frozen(*cluster.workers[:3]):
        toys.check(placed.sum(toys.totals), runtime.partitions)
    statuses = cluster.rounds()["status"].to_pylist()[-4:]
    assert "frozen" in statuses[:3]


def test_with_every_worker_frozen_the_error_names_them(cluster, monkeypatch):
    with place(cluster) as placed:
        with monkeypatch.context() as patch, frozen(*cluster.workers):
            patch.setattr(cluster._scheduler, "_timeout", 1)
            with pytest.raises(ClusterError, match="no worker has answered") as caught:
                placed.sum(toys.totals)
        assert all(f"pid {worker.pid} on" in str(caught.value) for worker in cluster.workers)
        toys.check(placed.sum(partial(toys.totals, shift=1)), 12, shift=1)


def test_an_error_in_a_worker_arrives_as_itself(cluster):
    with place(cluster) as placed:
        with pytest.raises(FormulaError) as caught:
            placed.sum(partial(toys.reject, which={7, 10}))
        assert str(caught.value) == str(FormulaError("bad part 7", "y ~ x", 2))
        toys.check(placed.sum(toys.totals), 12)


def test_the_cluster_is_fit_for_use_after_ctrl_c(cluster):
    interrupt = threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT))
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with place(cluster) as placed:
            with frozen(*cluster.workers):
                interrupt.start()
                with pytest.raises(KeyboardInterrupt):
                    placed.sum(toys.totals)
            toys.check(placed.sum(partial(toys.totals, shift=1)), 12, shift=1)
    finally:
        signal.signal(signal.SIGINT, handler)


def test_threads_may_share_a_cluster(cluster):
    results = {}

    def fit(shift):
        with place(cluster) as placed:
            results[shift] = [placed.sum(partial(toys.totals, shift=shift)) for _ in range(10)]

    threads = [threading.Thread(target=fit, args=[shift]) for shift in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for shift in range(3):
        for sums in results[shift]:
            toys.check(sums, 12, shift=shift)
