"""Joining a Ray that is already running."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest

import relfit
from relfit import Cluster
from relfit.errors import ClusterError
from relfit.runtime.ray.transport import private_environment
from tests.runtime import toys
from tests.runtime.ray.processes import PATIENCE, eventually, frozen, running, wait_for_replacement

NODES = """
import sys
from ray.cluster_utils import Cluster
options = {"num_gpus": 0, "resources": {"TPU": 0}, "node_ip_address": "127.0.0.1"}
cluster = Cluster()
checks = {"health_check_period_ms": 1000, "health_check_failure_threshold": 3}
cluster.add_node(num_cpus=0, include_dashboard=False, _system_config=checks, **options)
cluster.add_node(num_cpus=3, **options)
print("address", cluster.address, flush=True)
for cpus in sys.stdin:
    cluster.add_node(num_cpus=int(cpus), **options)
"""
JOB = """
import relfit
with relfit.Cluster(address="auto", workers=2) as cluster:
    model = relfit.lm("y ~ x", "rows.csv", cluster=cluster)
    print("result", model.coef["x"], *(worker.host for worker in cluster.workers))
"""


@contextmanager
def private(monkeypatch):
    """Puts this process in an environment where Ray contacts nothing but loopback."""
    # Short, because Ray puts sockets in it.
    folder = Path(tempfile.mkdtemp(dir="/tmp"))
    for name, value in private_environment(folder).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv(
        "PYTHONPATH", f"{Path(relfit.__file__).parents[1]}:{Path(__file__).parents[3]}"
    )
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def folder(monkeypatch):
    with private(monkeypatch) as folder:
        yield folder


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


def free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


@contextmanager
def head_with_two_cpus(options):
    options += " --head --block --node-ip-address=127.0.0.1 --disable-usage-stats"
    options += ' --num-cpus=2 --num-gpus=0 --resources={"TPU":0}'
    with server("-m", "ray.scripts.scripts", "start", *options.split()) as head:
        assert any("--block" in line for line in head.stdout)
        yield head


class TestOnAHead:
    @pytest.fixture(scope="class")
    @classmethod
    def head(cls):
        port, dashboard, agent = free_ports(3)
        options = f"--port={port} --dashboard-port={dashboard} --include-dashboard=true"
        options += f" --dashboard-agent-listen-port={agent}"
        with (
            pytest.MonkeyPatch.context() as patch,
            private(patch),
            head_with_two_cpus(options) as head,
        ):
            head.port, head.dashboard = port, dashboard
            yield head

    def test_workers_take_cpus_and_give_them_back(self, head):
        for scheme, address in [("fractional", f"127.0.0.1:{head.port}"), ("replicas", "auto")]:
            with Cluster(address=address, scheme=scheme) as cluster:
                workers = [psutil.Process(worker.pid) for worker in cluster.workers]
                assert len(set(workers) & set(head.children(recursive=True))) == 2
                if address == "auto":
                    with pytest.raises(ClusterError, match="no free CPU"):
                        Cluster(address=address)
                    with pytest.raises(ClusterError, match=r"in 1 s: .* only 0 free, of 2"):
                        Cluster(address=address, workers=3, start_timeout=1)
                workers[0].suspend()
                with cluster.place(toys.loaders(2), memory_limit=1000) as placed:
                    toys.check(placed.sum(toys.totals), 2)
            eventually(partial(lambda workers: not running(workers), workers))
        assert running([head])

    def test_a_fit_runs_through_ray_job_submit(self, head, tmp_path):
        x, y = rows = np.random.default_rng(0).normal(size=(2, 200))
        np.savetxt(tmp_path / "rows.csv", rows.T, delimiter=",", header="x,y", comments="")
        (tmp_path / "fit.py").write_text(JOB)
        submit = f"job submit --address=http://127.0.0.1:{head.dashboard} --working-dir=. --"
        command = [sys.executable, "-m", "ray.scripts.scripts", *submit.split(), sys.executable]
        job = subprocess.run(
            [*command, "fit.py"], cwd=tmp_path, capture_output=True, text=True, timeout=2 * PATIENCE
        )
        assert job.returncode == 0, job.stdout + job.stderr
        (result,) = (line for line in job.stdout.splitlines() if line.startswith("result"))
        _, slope, *hosts = result.split()
        assert float(slope) == pytest.approx(np.polyfit(x, y, 1)[0], rel=1e-8)
        assert hosts == ["127.0.0.1"] * 2


def test_workers_wait_for_a_node_spread_over_nodes_and_outlive_one(folder, caplog):
    with server("-c", NODES) as nodes, ThreadPoolExecutor(1) as thread:
        address = next(line.split()[1] for line in nodes.stdout if line.startswith("address"))
        starting = thread.submit(Cluster, address=address, workers=4, start_timeout=PATIENCE)
        eventually(lambda: caplog.messages or starting.done())
        assert "the workers need 4 CPUs, but Ray has only 3 free, of 3" in caplog.text
        print(3, file=nodes.stdin, flush=True)
        with starting.result() as cluster:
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
            # There are too few CPUs for replacements, until another node joins.
            print(2, file=nodes.stdin, flush=True)
            for worker in on_first:
                wait_for_replacement(cluster, worker)
            assert workers[0].node not in {worker.node for worker in cluster.workers}
            eventually(lambda: len(set(placed.gather(toys.pid))) == 4)
            toys.check(placed.sum(toys.totals), 12)
