"""Real servers on loopback, for the length of a `with` block."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

PASSWORD = "s3cret-word"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def postgres_program(name):
    """The path of one of PostgreSQL's programs. Skips the test if there is none."""
    installed = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    found = str(installed[-1]) if installed else shutil.which(name)
    if found is None:
        pytest.skip(f"PostgreSQL is not installed: {name} was not found")
    return found


@contextmanager
def postgres():
    """Start an empty PostgreSQL server, and yield its URL."""
    initdb, pg_ctl = postgres_program("initdb"), postgres_program("pg_ctl")
    # PostgreSQL refuses to run as root.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="relfit-postgres-", dir="/tmp") as folder:

        def run(*command):
            done = subprocess.run(command, cwd=folder, user=user, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr

        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)
            shutil.chown(Path(folder, "password"), user)
        port = free_port()
        run(initdb, "data", "-Urelfit", "--pwfile=password", "-Apassword", "-EUTF8", "-N")
        settings = f"-p {port} -h 127.0.0.1 -k '' -F"
        run(pg_ctl, "start", "--wait", "-D", "data", "-l", "log", "-o", settings)
        try:
            yield f"postgresql://relfit:{PASSWORD}@127.0.0.1:{port}/postgres"
        finally:
            run(pg_ctl, "stop", "--wait", "-D", "data", "-m", "immediate")


def psql(url, script):
    """Run SQL statements on a server that `postgres` started."""
    command = [postgres_program("psql"), url, "-Xq", "-v", "ON_ERROR_STOP=1"]
    done = subprocess.run(command, input=script, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
