"""Joining a Ray that is already running."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil
import pytest

import relfit
from relfit.runtime import Cluster
from relfit.runtime.ray.transport import private_environment
from tests.runtime import toys
from tests.runtime.processes import eventually, frozen, running, wait_for_replacement

NODES = """
import sys
from ray.cluster_utils import Cluster
options = {"num_gpus": 0, "resources": {"TPU": 0}, "node_ip_address": "127.0.0.1"}
cluster = Cluster()
checks = {"health_check_period_ms": 1000, "health_check_failure_threshold": 3}
cluster.add_node(num_cpus=0, include_dashboard=False, _system_config=checks, **options)
for _ in range(2):
    cluster.add_node(num_cpus=2, **options)
print("address", cluster.address, flush=True)
sys.stdin.read()
"""


@pytest.fixture
def folder(monkeypatch):
    """Puts this process in an environment where Ray contacts nothing but loopback."""
    # Short, because Ray puts sockets in it.
    folder = Path(tempfile.mkdtemp(dir="/tmp"))
    for name, value in private_environment(folder).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv(
        "PYTHONPATH", f"{Path(relfit.__file__).parents[1]}:{Path(__file__).parents[2]}"
    )
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def server(*command):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with psutil.Popen([sys.executable, "-u", *command], text=True, **pipes) as process:
        try:
            yield process
        finally:
            processes = [process, *process.children(recursive=True)]
            for each in processes:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
            eventually(lambda: not running(processes))


def test_joining_a_head_leaves_it_running_and_takes_the_workers_away(folder):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
    options = f"--head --block --port={port} --node-ip-address=127.0.0.1 --include-dashboard=false"
    resources = '--num-cpus=1 --num-gpus=0 --resources={"TPU":0} --disable-usage-stats'
    with server("-m", "ray.scripts.scripts", "start", *f"{options} {resources}".split()) as head:
        assert any("--block" in line for line in head.stdout)
        for scheme, address in [("fractional", f"127.0.0.1:{port}"), ("replicas", "auto")]:
            with Cluster(address=address, workers=2, scheme=scheme) as cluster:
                workers = [psutil.Process(worker.pid) for worker in cluster.workers]
                assert set(workers) <= set(head.children(recursive=True))
                workers[0].suspend()
                with cluster.place(toys.loaders(2), memory_limit=1000) as placed:
                    toys.check(placed.sum(toys.totals), 2)
            eventually(partial(lambda workers: not running(workers), workers))
        assert running([head])


def test_copies_lie_on_different_nodes_and_a_node_may_be_lost(folder):
    with server("-c", NODES) as nodes:
        address = next(line.split()[1] for line in nodes.stdout if line.startswith("address"))
        with Cluster(address=address) as cluster:
            workers = cluster.workers
            on_first = [worker for worker in workers if worker.node == workers[0].node]
            assert (len(workers), len(on_first)) == (4, 2)
            source = folder / "rows"
            source.touch()
            loaders = [partial(toys.load_file, index, source) for index in range(12)]
            placed = cluster.place(loaders, memory_limit=1000)
            eventually(lambda: len(set(placed.gather(toys.pid))) == 4)

            # With the source gone, only the copies on the other node can give the sum.
            source.unlink()
            with frozen(*on_first):
                toys.check(placed.sum(toys.totals), 12)
            source.touch()

            os.kill(psutil.Process(workers[0].pid).ppid(), signal.SIGKILL)
            toys.check(placed.sum(toys.totals), 12)
            for worker in on_first:
                wait_for_replacement(cluster, worker)
            assert workers[0].node not in {worker.node for worker in cluster.workers}
            eventually(lambda: len(set(placed.gather(toys.pid))) == 4)
            toys.check(placed.sum(toys.totals), 12)
