"""Quotas, and the ways of macOS and Windows, which are tried on stand-ins alone."""

import builtins
import errno
import os
import select
import socket
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer.core

import relfit
from relfit import cli, store, system
from relfit.io.storage.files import as_path
from relfit.runtime import Threads
from relfit.store.journal import Journal

V1 = "/sys/fs/cgroup/cpu/cpu.cfs_{}_us"


@pytest.mark.skipif(sys.platform != "linux", reason="quotas are Linux's")
@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"/sys/fs/cgroup/cpu.max": "250000 100000\n"}, 3),
        ({"/sys/fs/cgroup/cpu.max": "50000 100000\n"}, 1),
        ({"/sys/fs/cgroup/cpu.max": "max 100000\n"}, 64),
        ({V1.format("quota"): "400000\n", V1.format("period"): "100000\n"}, 4),
        ({V1.format("quota"): "-1\n", V1.format("period"): "100000\n"}, 64),
    ],
)
def test_a_containers_quota_bounds_the_default_threads(monkeypatch, tmp_path, files, cores):
    assert Threads(5).partitions == 5
    for name, text in files.items():
        (tmp_path / name.replace("/", "_")).write_text(text)

    def redirected(function):
        def call(path, *arguments, **options):
            is_cgroup = str(path).startswith("/sys/fs/cgroup")
            own = tmp_path / str(path).replace("/", "_") if is_cgroup else path
            return function(own, *arguments, **options)

        return call

    monkeypatch.setattr(builtins, "open", redirected(open))
    monkeypatch.setattr(os.path, "exists", redirected(os.path.exists))
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(64)))
    assert Threads().partitions == cores


@pytest.mark.skipif(system.usable_cores() < 2, reason="one core cannot be bounded further")
def test_arrow_blas_and_duckdb_keep_to_the_usable_cores():
    script = """if True:
        import numpy, pyarrow, threadpoolctl, relfit.system
        relfit.system.usable_cores = lambda: 1
        db = relfit.connect()
        import scipy.linalg
        pools = {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
        print(pyarrow.cpu_count(), pools, db.sql("SELECT current_setting('threads')")[0][0])
    """
    env = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")}
    printed = subprocess.check_output([sys.executable, "-c", script], env=env, text=True)
    assert printed == "1 {1} 1\n"


def pretend(monkeypatch, platform):
    monkeypatch.setattr(system, "sys", SimpleNamespace(platform=platform))


def write_a_journal(path):
    journal = Journal(path)
    journal.restart({"position": 1})
    journal.append({"position": 2})
    assert len(journal.read()) == 2


@pytest.mark.parametrize("is_supported", [True, False])
def test_macos_flushes_the_drives_cache(monkeypatch, tmp_path, is_supported):
    fcntl, calls = pytest.importorskip("fcntl"), []

    def control(descriptor, command):
        calls.append(command)
        if not is_supported:
            raise OSError(45, "Operation not supported")

    pretend(monkeypatch, "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    monkeypatch.setattr(os, "fsync", lambda descriptor: calls.append("fsync"))
    write_a_journal(tmp_path / "journal")
    # The draft, its folder, and the appended entry.
    assert calls == ([51] if is_supported else [51, "fsync"]) * 3


def test_windows_flushes_files_and_no_folder(monkeypatch, tmp_path):
    calls = []
    pretend(monkeypatch, "win32")
    monkeypatch.setattr(os, "fsync", calls.append)
    store.save(tmp_path / "model", store.Record("kind", {}, {}))
    assert len(calls) == 1


@pytest.mark.parametrize(("platform", "option"), [("win32", -5), ("linux", socket.SO_REUSEADDR)])
def test_a_port_is_never_shared(monkeypatch, platform, option):
    calls = []
    pretend(monkeypatch, platform)
    monkeypatch.setattr(socket, "SO_EXCLUSIVEADDRUSE", -5, raising=False)
    system.reserve_address(SimpleNamespace(setsockopt=lambda *given: calls.append(given)))
    assert calls == [(socket.SOL_SOCKET, option, 1)]


@pytest.mark.parametrize("platform", ["win32", "linux"])
def test_a_pipe_is_read_with_a_timeout(monkeypatch, platform):
    pretend(monkeypatch, platform)
    if platform == "win32":
        monkeypatch.delattr(select, "select")
    source, sink = os.pipe()
    reader = system.TimedReader(source, 4)
    assert [reader.read(0.01), reader.read(0.01)] == [None, None]
    os.write(sink, b"events")
    os.close(sink)
    assert [reader.read(30) for _ in range(3)] == [b"even", b"ts", b""]
    os.close(source)


@pytest.mark.parametrize("refusals", [2, 99])
def test_windows_waits_for_a_files_reader(monkeypatch, tmp_path, refusals):
    replace, pauses = Path.replace, []

    def held_open(source, target):
        if len(pauses) < refusals:
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(source, target)

    pretend(monkeypatch, "win32")
    monkeypatch.setattr(system, "time", SimpleNamespace(sleep=pauses.append))
    monkeypatch.setattr(Path, "replace", held_open)
    with nullcontext() if refusals == 2 else pytest.raises(relfit.StoreError, match="denied"):
        store.save(tmp_path / "model", store.Record("kind", {}, {}))
    assert [path.name for path in tmp_path.iterdir()] == ["model"] * (refusals == 2)


def test_windows_spells_addresses_and_closed_pipes_its_own_way(monkeypatch):
    invalid = OSError(errno.EINVAL, "Invalid argument")
    for platform, path in ("linux", "/C:/lake"), ("win32", "C:/lake"):
        pretend(monkeypatch, platform)
        assert as_path("file:///C:/lake") == as_path("file:/C:/lake") == path
        assert system.is_closed_pipe(invalid) == (platform == "win32")
    assert not system.is_closed_pipe(OSError(errno.EINVAL, "Invalid argument", "a?.csv"))


def test_windows_refuses_a_cluster(monkeypatch):
    pretend(monkeypatch, "win32")
    with pytest.raises(relfit.ClusterError, match="WSL"):
        relfit.Cluster(workers=1)


def test_windows_leaves_globs_to_the_reader(monkeypatch, tmp_path, capsys):
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text("x,y\n1,2\n2,5\n3,5\n")
    monkeypatch.setattr(typer.core, "os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    monkeypatch.setattr(sys, "argv", ["relfit", "glm", "y ~ x", str(tmp_path / "*.csv")])
    with pytest.raises(SystemExit, match="0"):
        cli.main()
    assert "on 4 degrees of freedom" in " ".join(capsys.readouterr().out.split())


def test_pipes_in_a_legacy_code_page_lose_no_text():
    script = "SELECT length('Łódź') AS n, 'Łódź' AS city;\nEXPLAIN SELECT 'Łódź';"
    command = [sys.executable, "-m", "relfit", "sql"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    printed = subprocess.check_output(command, input=script.encode(), env=environment)
    assert '4,"Łódź"'.encode() in printed
