"""Starting a private Ray, and what is left when it ends."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from relfit import Cluster
from relfit.errors import ClusterError, Error
from tests.runtime import toys
from tests.runtime.ray.processes import PATIENCE, eventually, family, frozen, running

DRIVER = """
import os, signal, time
from relfit import Cluster
signal.signal(signal.SIGINT, signal.default_int_handler)
cluster = Cluster(workers=1)
os.kill(cluster.workers[0].pid, signal.SIGSTOP)
print(flush=True)
time.sleep(1000)
"""


def folder_of(ray_driver):
    return Path(ray_driver.environ()["RAY_TMPDIR"])


def test_closing_leaves_nothing_even_of_a_frozen_worker(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RAY_ADDRESS", "not an address")
    monkeypatch.chdir(tmp_path)
    before = dict(os.environ)
    cluster = Cluster(workers=2, scheme="reed-solomon")
    processes = family(cluster)
    folder = folder_of(processes[0])
    with frozen(cluster.workers[0]):
        placed = cluster.place(toys.loaders(2), memory_limit=1000)
        toys.check(placed.sum(toys.totals), 2)
        assert dict(os.environ) == before
        assert not cluster.closed
        cluster.close()
        assert cluster.closed
        assert not [process for process in processes if process.is_running()]
    assert not folder.exists()
    assert not list(tmp_path.iterdir())
    cluster.close()
    with pytest.raises(ClusterError, match="the cluster is closed"):
        placed.sum(toys.totals)
    placed.close()
    rounds = cluster.rounds()
    assert rounds["step"].to_pylist() == ["place", "place", "sum", "sum"]
    assert rounds["status"].to_pylist()[1::2] == ["on time", "on time"]


def test_losing_ray_itself_is_an_error_and_leaves_nothing():
    with Cluster(workers=1) as cluster:
        processes = family(cluster)
        placed = cluster.place(toys.loaders(1), memory_limit=1000)
        processes[0].kill()
        with pytest.raises(ClusterError, match="Ray has stopped"):
            placed.sum(toys.totals)
    eventually(lambda: not running(processes))


@pytest.mark.parametrize(
    ("number", "started"), [(signal.SIGINT, True), (signal.SIGKILL, True), (signal.SIGINT, False)]
)
def test_nothing_outlives_the_users_process(number, started):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with psutil.Popen([sys.executable, "-c", DRIVER], start_new_session=True, **pipes) as driver:
        try:
            if started:
                assert driver.stdout.readline() == b"\n"
            eventually(lambda: len(driver.children(recursive=True)) > 2)
            processes = driver.children(recursive=True)
            folder = folder_of(driver.children()[0])
        finally:
            os.killpg(driver.pid, number)
        driver.wait(PATIENCE)
    if number == signal.SIGKILL:
        eventually(lambda: not running(processes))
    assert not running(processes)
    assert not folder.exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workers": 0}, "workers must be a whole number from 1"),
        ({"workers": "4"}, "workers must be a whole number"),
        ({"workers": 3, "stragglers": 3}, "with 3 workers, stragglers .* from 0 to 2"),
        ({"workers": 3, "scheme": "replica"}, "Did you mean 'replicas'"),
        ({"workers": 5, "scheme": "bch"}, r"\(n=5, s=2\)"),
        ({"workers": 3, "d": 2}, "options of the scheme 'expander'"),
        ({"workers": 3, "timeout": 0}, "timeout must be a positive"),
        ({"workers": 3, "start_timeout": -1}, "start_timeout must be a positive"),
        ({"address": "head"}, "host:port"),
        ({"address": "ray://127.0.0.1:0"}, "host:port"),
        ({"address": 6379}, "host:port"),
    ],
)
def test_bad_options_are_refused_before_anything_starts(options, message, monkeypatch):
    monkeypatch.delattr(subprocess, "Popen")
    with pytest.raises(Error, match=message):
        Cluster(**options)


def test_an_address_where_nothing_listens_is_refused():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(ClusterError, match=r"no Ray cluster answers at 127\.0\.0\.1"):
            Cluster(address=f"127.0.0.1:{unused.getsockname()[1]}")


def test_importing_the_runtime_is_light():
    heavy = "{'ray', 'relfit.coding', 'matplotlib', 'scipy'}"
    script = f"import sys, relfit.runtime; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
