"""The user's end of the connection to the relay: the transport to workers on Ray."""

import importlib.util
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import NamedTuple

from relfit.errors import ClusterError, require
from relfit.runtime.workers.messages import Command, Event, Started, Worker

_PATIENCE_SECONDS = 90.0
_GLANCE_SECONDS = 0.25
_STOP_SECONDS = 20.0
_CONNECT_SECONDS = 10.0
# Ray's sockets lie 66 characters deep in its folder, and a socket's path may have 103.
_LONGEST_TEMPORARY_ROOT = 21

_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}


class Plan(NamedTuple):
    """What the relay is to start. `environment` is set in each worker."""

    address: str | None
    workers: int | None
    folder: str
    environment: dict[str, str]
    parent: int


class Roster(NamedTuple):
    """Ray is up, and this many workers are being started."""

    workers: int


class Beat:
    """The relay is alive."""


class Refused(NamedTuple):
    """The relay has given up."""

    reason: str


class Link:
    """Threads do the reading and writing, so that Ctrl-C never cuts a message in two."""

    def __init__(self, address: str | None, workers: int | None):
        if "ray" not in sys.modules and importlib.util.find_spec("ray") is None:
            require("ray", "cluster")
        if address:
            _knock(address)
        self._unheard = 0.0
        self._ending: str | None = None
        self._count: int | None = None
        self._processes: dict[int, Worker] = {}
        self._progress = threading.Event()
        self._events: SimpleQueue[Event | None] = SimpleQueue()
        self._commands: SimpleQueue[Command | Plan | None] = SimpleQueue()
        self._owner = os.getpid()

        short = len(tempfile.gettempdir()) <= _LONGEST_TEMPORARY_ROOT
        self._folder = Path(tempfile.mkdtemp(prefix="relfit-", dir=None if short else "/tmp"))
        environment = os.environ | _QUIET if address else private_environment(self._folder)
        # Workers look for the user's credentials and caches in the real home.
        home = {} if address else {"HOME": str(Path.home())}
        self._socket, theirs = socket.socketpair()
        self._socket.setblocking(True)
        theirs.setblocking(True)
        self._connection = Connection(os.dup(self._socket.fileno()))
        self._connection.send(Plan(address, workers, str(self._folder), home, self._owner))
        with theirs, (self._folder / "relay.log").open("wb") as log:
            program = "from relfit.runtime.workers.relay import main; main()"
            self._relay = subprocess.Popen(
                [sys.executable, "-P", "-c", program, str(theirs.fileno())],
                env=environment | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._threads = [threading.Thread(target=t, daemon=True) for t in (self._read, self._write)]
        for thread in self._threads:
            thread.start()

    @property
    def workers(self) -> list[Worker]:
        return [process for _, process in sorted(self._processes.copy().items())]

    def wait_for_workers(self) -> None:
        """Return once every worker runs."""
        while len(self._processes) != self._count:
            if self._ending:
                raise ClusterError(f"cannot start the cluster: {self._ending}")
            if not self._progress.wait(_PATIENCE_SECONDS):
                lacking = sorted(set(range(self._count or 0)) - self._processes.keys())
                who = f"workers {', '.join(map(str, lacking))}" if lacking else "Ray"
                raise ClusterError(f"{who} did not start in {_PATIENCE_SECONDS:g} seconds")
            self._progress.clear()

    def now(self) -> float:
        return time.monotonic()

    def send(self, command: Command) -> None:
        self._commands.put(command)

    def receive(self, timeout: float) -> Event | None:
        if self._ending:
            raise ClusterError(self._ending)
        if self._unheard > _PATIENCE_SECONDS:
            raise ClusterError(f"Ray has not answered for {_PATIENCE_SECONDS:g} seconds")
        try:
            return self._events.get(timeout=(wait := min(timeout, _GLANCE_SECONDS)))
        except Empty:
            # Counted in waits rather than by the clock, which runs on while a laptop sleeps.
            self._unheard += wait
            return None

    def close(self) -> None:
        """Hang up, which makes the relay end its processes and itself."""
        if os.getpid() != self._owner:
            return
        self._ending = "the cluster is closed"
        self._commands.put(None)
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._relay.send_signal(signal.SIGCONT)
        with suppress(subprocess.TimeoutExpired):
            self._relay.wait(_STOP_SECONDS)
        if self._relay.returncode != 0:
            with suppress(ProcessLookupError):
                os.killpg(self._relay.pid, signal.SIGKILL)
            self._relay.wait()
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join()
        self._connection.close()
        self._socket.close()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _write(self) -> None:
        with suppress(OSError):
            while (command := self._commands.get()) is not None:
                self._connection.send(command)
                del command

    def _read(self) -> None:
        try:
            while not isinstance(message := self._connection.recv(), Refused):
                self._unheard = 0
                if isinstance(message, Roster):
                    self._count = message.workers
                elif not isinstance(message, Beat):
                    self._events.put(message)
                if isinstance(message, Started):
                    self._processes[message.worker] = message.process
                if isinstance(message, Roster | Started):
                    self._progress.set()
            reason = message.reason
        except (EOFError, OSError):
            reason = f"Ray has stopped. {self._last_words()}".strip()
        self._ending = self._ending or reason
        self._progress.set()
        self._events.put(None)

    def _last_words(self) -> str:
        with suppress(OSError):
            return (self._folder / "relay.log").read_text(errors="replace")[-1000:]
        return ""


def private_environment(folder: Path) -> dict[str, str]:
    """The environment of a Ray that keeps to loopback and to `folder`, and asks for a token."""
    # Without this file in its home, Ray asks the clouds' metadata addresses where it runs.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    private = {
        "HOME": str(folder),
        "RAY_TMPDIR": str(folder),
        # Otherwise Ray turns 127.0.0.1 into the machine's outward address.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_worker_niceness": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
    return inherited | _QUIET | private


def _knock(address: str) -> None:
    """Fail at once where nothing listens, since Ray would go on trying for minutes."""
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not port.isdecimal() or int(port) > 65535:
        raise ClusterError(f"address must be 'auto' or a Ray head's 'host:port', not {address!r}")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise ClusterError(f"no Ray cluster answers at {address}: {error}") from error
