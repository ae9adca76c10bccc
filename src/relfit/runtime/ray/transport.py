"""The transport to workers on Ray: starts the driver process, and exchanges messages with it."""

import importlib.util
import logging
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

from relfit import system
from relfit.errors import ClusterError, require
from relfit.runtime.tolerant.messages import Command, Event, Started, Worker

_SILENCE_SECONDS = 90.0
_POLL_SECONDS = 0.25
_STOP_SECONDS = 20.0
_CONNECT_SECONDS = 10.0
# Ray's sockets lie 66 characters deep in its folder, and a socket's path may have 103.
_MAX_TEMPORARY_PATH = 21

_NO_CONTACT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}


class DriverOptions(NamedTuple):
    """What the driver is to start. `environment` is set in each worker."""

    address: str | None
    workers: int | None
    start_timeout: float
    folder: str
    environment: dict[str, str]
    parent: int


class DriverHeartbeat(NamedTuple):
    """The driver is alive. While it waits for Ray, it may have a line of `progress` to show."""

    progress: str = ""


class RayTransport:
    """Threads do the reading and writing, so that Ctrl-C never cuts a message in two."""

    def __init__(self, address: str | None, workers: int | None, start_timeout: float):
        if system.is_windows():  # The driver needs inherited sockets and process groups.
            raise ClusterError("a cluster needs Linux or macOS. On Windows, use threads, or WSL.")
        if "ray" not in sys.modules and importlib.util.find_spec("ray") is None:
            require("ray", "cluster")
        if address:
            _check_reachable(address)
        self.closed = False
        self._silent_seconds = 0.0
        self._error: str | None = None
        self.workers: list[Worker] = []
        self._events: SimpleQueue[Event | None] = SimpleQueue()
        self._commands: SimpleQueue[Command | None] = SimpleQueue()
        self._owner = os.getpid()

        short = len(tempfile.gettempdir()) <= _MAX_TEMPORARY_PATH
        self._folder = Path(tempfile.mkdtemp(prefix="relfit-", dir=None if short else "/tmp"))
        environment = os.environ | _NO_CONTACT if address else private_environment(self._folder)
        # Workers look for the user's credentials and caches in the real home.
        home = {} if address else {"HOME": str(Path.home())}
        self._socket, theirs = socket.socketpair()
        self._socket.setblocking(True)
        theirs.setblocking(True)
        self._connection = Connection(os.dup(self._socket.fileno()))
        options = DriverOptions(
            address, workers, start_timeout, str(self._folder), home, self._owner
        )
        self._connection.send(options)
        with theirs, (self._folder / "driver.log").open("wb") as log:
            program = "from relfit.runtime.ray.driver import main; main()"
            self._driver = subprocess.Popen(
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

    def wait_for_workers(self) -> None:
        """Return once every worker runs. The driver enforces `start_timeout`."""
        while not self.workers:
            self.receive(_POLL_SECONDS)

    def now(self) -> float:
        return time.monotonic()

    def send(self, command: Command) -> None:
        self._commands.put(command)

    def receive(self, timeout: float) -> Event | None:
        if self._error:
            raise ClusterError(self._error)
        if self._silent_seconds > _SILENCE_SECONDS:
            raise ClusterError(f"Ray has not answered for {_SILENCE_SECONDS:g} seconds")
        try:
            return self._events.get(timeout=(wait := min(timeout, _POLL_SECONDS)))
        except Empty:
            # Counted in waits rather than by the clock, which runs on while a laptop sleeps.
            self._silent_seconds += wait
            return None

    def close(self) -> None:
        """Hang up, which makes the driver end its processes and itself."""
        if os.getpid() != self._owner:
            return
        self.closed, self._error = True, "the cluster is closed"
        self._commands.put(None)
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._driver.send_signal(signal.SIGCONT)
        with suppress(subprocess.TimeoutExpired):
            self._driver.wait(_STOP_SECONDS)
        if self._driver.returncode != 0:
            # macOS denies a signal to a group that has only zombies.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._driver.pid, signal.SIGKILL)
            self._driver.wait()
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
            # A driver that fails sends the reason as text.
            while not isinstance(message := self._connection.recv(), str):
                self._silent_seconds = 0
                if isinstance(message, Started):
                    self.workers[message.worker] = message.process
                if isinstance(message, list):
                    self.workers = message
                    self._events.put(None)  # Ends `wait_for_workers` before any event.
                elif not isinstance(message, DriverHeartbeat):
                    self._events.put(message)
                elif message.progress:
                    logging.getLogger("relfit").warning(message.progress)
        except (EOFError, OSError):
            message = "Ray has stopped."
            with suppress(OSError):
                message += " " + (self._folder / "driver.log").read_text(errors="replace")[-1000:]
        self._error = self._error or message.strip()
        self._events.put(None)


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
        # Actors with environment variables of their own cannot use prestarted processes.
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
    return inherited | _NO_CONTACT | private


def _check_reachable(address: str) -> None:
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
