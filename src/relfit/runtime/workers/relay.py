"""The process that talks to Ray, and passes calls and replies between it and the user's process.

Ray reads its settings when it is imported, takes over signals, and allows a process one cluster.
In a process of its own it touches nothing of the user's, and when the user's process goes, in
whatever way, this one is left to clear up.
"""

import ctypes
import math
import os
import shutil
import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from multiprocessing.connection import Connection
from queue import Empty, SimpleQueue
from typing import Any, NoReturn

import ray
from ray.exceptions import ActorUnschedulableError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from relfit.runtime.workers.actor import PULSE_SECONDS, Actor
from relfit.runtime.workers.link import Beat, Plan, Refused, Roster
from relfit.runtime.workers.messages import Call, Cancel, Command, Died, Silence, Started, Tables

_SILENCE_SECONDS = 2.0
_FAREWELL_SECONDS = 5.0
_PR_SET_CHILD_SUBREAPER = 36
_REMOTE: Any = ray.remote(Actor)


@dataclass
class _Life:
    worker: int
    number: int
    node: str
    actor: Any
    heard: float = math.inf
    silent: bool = False
    over: bool = False
    pulse: Future[Any] = field(default_factory=Future)


class Relay:
    """Everything but `leave` happens on the main thread, in the order of one queue."""

    def __init__(self, connection: Connection, plan: Plan):
        self._connection, self._plan = connection, plan
        self._queue: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._lives: dict[int, _Life] = {}
        self._has_run: set[int] = set()
        self._tables = Tables()
        self._leaving = threading.Lock()

    def serve(self) -> NoReturn:
        """Start the workers, and relay until the user's process hangs up."""
        threading.Thread(target=self._listen, daemon=True).start()
        try:
            self._connect()
            seats = _seats()
            workers = self._plan.workers or len(seats)
            self._connection.send(Roster(workers))
            for worker in range(workers):
                self._start(worker, 0, seats[worker % len(seats)])
            while True:
                until = time.monotonic() + PULSE_SECONDS
                with suppress(Empty):
                    while (left := until - time.monotonic()) > 0:
                        self._queue.get(timeout=left)()
                self._look_around()
        except Exception as error:
            with suppress(OSError):
                self._connection.send(Refused(str(error).strip() or type(error).__name__))
        finally:
            self.leave()

    def _connect(self) -> None:
        if self._plan.address:
            ray.init(self._plan.address, log_to_driver=False)
            return
        ray.init(
            "local",
            num_cpus=self._plan.workers,
            num_gpus=0,
            resources={"TPU": 0},
            include_dashboard=False,
            log_to_driver=False,
            _node_ip_address="127.0.0.1",
            _temp_dir=self._plan.folder,
        )

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                self._queue.put(partial(self._obey, self._connection.recv()))
        self.leave()

    def _obey(self, command: Command) -> None:
        if isinstance(command, Tables):
            self._tables = command
            return
        life = self._lives[command.worker]
        if isinstance(command, Cancel):
            life.actor.cancel.remote(command.number)
        elif isinstance(command, Call) and command.life == life.number:
            self._await(life, life.actor.run.remote(command), self._connection.send)

    def _start(self, worker: int, number: int, node: str) -> None:
        # A worker reserves no CPU, so it never waits for a place. It has one thread each for a
        # call, its cancellation and the pulse.
        actor = _REMOTE.options(
            num_cpus=0,
            max_concurrency=3,
            enable_task_events=False,
            scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False),
        ).remote(self._plan.environment)
        life = self._lives[worker] = _Life(worker, number, node, actor)

        def started(process: Any) -> None:
            self._has_run.add(worker)
            self._connection.send(Started(worker, number, process))
            self._feel(life)

        life.pulse = self._await(life, actor.identify.remote(), started)

    def _feel(self, life: _Life) -> None:
        life.heard = time.monotonic()
        if life.silent:
            life.silent = False
            self._connection.send(Silence(life.worker, silent=False))
        pulse = life.actor.pulse.remote(self._tables)
        life.pulse = self._await(life, pulse, lambda _: self._feel(life))

    def _look_around(self) -> None:
        if os.getppid() != self._plan.parent:
            self.leave()
        for life in list(self._lives.values()):
            if life.over and not self._leaving.locked():
                self._restart(life)
            elif not life.silent and time.monotonic() - life.heard > _SILENCE_SECONDS:
                life.silent = True
                self._connection.send(Silence(life.worker, silent=True))
        self._connection.send(Beat())

    def _await(self, life: _Life, reference: Any, then: Callable[[Any], None]) -> Future[Any]:
        def finish(future: Future[Any]) -> None:
            if not life.over:
                try:
                    result = future.result()
                except RayError as error:
                    self._bury(life, error)
                else:
                    then(result)

        future: Future[Any] = reference.future()
        future.add_done_callback(lambda done: self._queue.put(partial(finish, done)))
        return future

    def _bury(self, life: _Life, error: RayError) -> None:
        # A node that has only just joined, or has just died, is unschedulable for a moment.
        if life.worker not in self._has_run and not isinstance(error, ActorUnschedulableError):
            raise RuntimeError(f"a worker did not start. Does every node have relfit?\n{error}")
        life.over, life.heard = True, math.inf
        ray.kill(life.actor)
        self._connection.send(Died(life.worker))

    def _restart(self, life: _Life) -> None:
        load = Counter(other.node for other in self._lives.values() if other is not life)
        node = min(_seats(), key=lambda node: (node != life.node, load[node]))
        self._start(life.worker, life.number + 1, node)

    def leave(self) -> NoReturn:
        """End the workers, every process below this one and this one, and remove the folder."""
        self._leaving.acquire()
        try:
            if self._plan.address and self._lives:
                farewell = threading.Thread(target=self._dismiss, daemon=True)
                farewell.start()
                farewell.join(_FAREWELL_SECONDS)
            _end_descendants()
            shutil.rmtree(self._plan.folder, ignore_errors=True)
        finally:
            os._exit(0)

    def _dismiss(self) -> None:
        lives = list(self._lives.values())
        for life in lives:
            ray.kill(life.actor)
        wait([life.pulse for life in lives])
        ray.shutdown()


def _seats() -> list[str]:
    """The live nodes in turn, each as often as it has CPUs."""
    nodes = ray.nodes()  # type: ignore[no-untyped-call]
    cpus = {n["NodeID"]: math.ceil(n["Resources"].get("CPU", 0)) for n in nodes if n["Alive"]}
    if not cpus:
        raise RuntimeError("Ray has no node left")
    seats = [node for turn in range(max(cpus.values())) for node in cpus if turn < cpus[node]]
    return seats or list(cpus)


def _end_descendants() -> None:
    # Ray brings psutil. SIGKILL, since a frozen process heeds nothing else.
    import psutil  # type: ignore[import-untyped]

    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        time.sleep(0.01)


def main() -> None:
    """Serve the connection whose descriptor is the first argument."""
    if sys.platform == "linux":
        # Adopt the orphans of Ray's processes, so that none escapes or lingers as a zombie.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    descriptor = int(sys.argv[1])
    os.set_inheritable(descriptor, False)
    connection = Connection(descriptor)
    Relay(connection, connection.recv()).serve()
