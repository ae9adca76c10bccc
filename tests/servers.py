"""Real servers on loopback, for the length of a `with` block."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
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


@contextmanager
def mariadb():
    """Start an empty MariaDB server, and yield the arguments of `pymysql.connect`.

    If RELFIT_MYSQLD names the `mysqld` of a MySQL 8, that is started instead.
    """
    mysqld = os.environ.get("RELFIT_MYSQLD")
    server = mysqld or shutil.which("mariadbd", path=f"{os.environ['PATH']}:/usr/sbin")
    if server is None:
        pytest.skip("MariaDB is not installed: mariadbd was not found")
    with tempfile.TemporaryDirectory(prefix="relfit-mariadb-", dir="/tmp") as folder:
        log, start = Path(folder, "log.err"), Path(folder, "start.sql")
        common = ["--no-defaults", f"--datadir={folder}/data", f"--log-error={log}"]
        common += ["--user=root"] if os.geteuid() == 0 else []
        install = [server, *common, "--initialize-insecure"]
        if not mysqld:
            common.append("--innodb-log-file-size=4M")
            install = ["mariadb-install-db", *common, "--skip-test-db"]
        done = subprocess.run(install, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        log.write_text("")
        start.write_text(
            "CREATE DATABASE relfit CHARACTER SET utf8mb4;\n"
            f"CREATE USER relfit@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';\n"
            "GRANT ALL ON relfit.* TO relfit@'127.0.0.1';\n"
        )
        port = free_port()
        settings = [f"--port={port}", "--bind-address=127.0.0.1", f"--socket={folder}/socket"]
        settings += ["--skip-name-resolve", "--loose-mysqlx=OFF", f"--init-file={start}"]
        login = {"host": "127.0.0.1", "port": port, "user": "relfit", "password": PASSWORD}
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen([server, *common, *settings], **quiet) as process:
            try:
                deadline = time.monotonic() + 120
                while "ready for connections" not in log.read_text():
                    assert process.poll() is None, log.read_text()
                    assert time.monotonic() < deadline, log.read_text()
                    time.sleep(0.05)
                yield {**login, "database": "relfit"}
            finally:
                process.kill()
