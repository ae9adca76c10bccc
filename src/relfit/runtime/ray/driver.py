"""Ray's driver: a child process that passes messages between the user's process and the actors.

Ray reads its settings when it is imported, takes over signals, and allows a process one cluster.
In a process of its own it touches nothing of the user's, and when the user's process ends, in
whatever way, this one is left to clean up.
"""

import ctypes
import math
import os
import shutil
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from queue import Empty, SimpleQueue
from typing import Any, NoReturn

import ray
from ray.exceptions import ActorUnschedulableError, RayError
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from relfit.runtime.ray.actor import HEARTBEAT_SECONDS, WorkerActor
from relfit.runtime.ray.transport import DriverHeartbeat, DriverOptions
from relfit.runtime.tolerant.messages import Cancel, Command, Died, OpenTables, Silence, Started

_SILENCE_SECONDS = 2.0
_PR_SET_CHILD_SUBREAPER = 36
# A worker computes on one thread, so that every replica of a partition gives the same numbers.
_ONE_THREAD = {f"{pool}_NUM_THREADS": "1" for pool in ("MKL", "NUMBA", "OMP", "OPENBLAS")}
_ONE_THREAD["VECLIB_MAXIMUM_THREADS"] = "1"
_ACTOR: Any = ray.remote(WorkerActor)


@dataclass
class Incarnation:
    """One process of a worker. A replacement has the next number."""

    worker: int
    number: int
    actor: Any
    last_heartbeat: float = math.inf
    silent: bool = False
    dead: bool = False


class RayDriver:
    """Everything but `exit` happens on the main thread, in the order of one queue."""

    def __init__(self, connection: Connection, options: DriverOptions):
        self._connection, self._options = connection, options
        self._queue: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._incarnations: dict[int, Incarnation] = {}
        self._started: set[int] = set()
        self._tables = OpenTables()
        self._exiting = threading.Lock()

    def serve(self) -> NoReturn:
        """Start the workers, and pass messages until the user's process hangs up."""
        threading.Thread(target=self._listen, daemon=True).start()
        try:
            self._connect()
            self._reserve()
            deadline = time.monotonic() + self._options.start_timeout
            while True:
                self._connection.send(DriverHeartbeat(len(self._incarnations)))
                until = time.monotonic() + HEARTBEAT_SECONDS
                with suppress(Empty):
                    while (left := until - time.monotonic()) > 0:
                        self._queue.get(timeout=left)()
                self._check_workers()
                if until > deadline and len(self._started) < len(self._incarnations):
                    raise RuntimeError(self._shortage())
        except Exception as error:
            with suppress(OSError):
                self._connection.send(str(error).strip() or type(error).__name__)
        finally:
            self.exit()

    def _connect(self) -> None:
        if self._options.address:
            ray.init(self._options.address, log_to_driver=False)
            return
        # Ray's CPUs are only a count, so a private cluster may have more workers than cores.
        ray.init(
            "local",
            num_cpus=self._options.workers,
            num_gpus=0,
            resources={"TPU": 0},
            include_dashboard=False,
            log_to_driver=False,
            _node_ip_address="127.0.0.1",
            _temp_dir=self._options.folder,
        )

    def _reserve(self) -> None:
        """Ask for a CPU for each worker. An autoscaler adds nodes for those that do not fit."""
        workers = self._options.workers or _cpus(ray.available_resources)
        if not workers:
            raise RuntimeError("Ray has no free CPU. Give `workers`, to wait for that many.")
        self._group = ray.util.placement_group([{"CPU": 1}] * workers, "SPREAD")
        for worker in range(workers):
            self._start(worker, 0)

    def _shortage(self) -> str:
        workers, seconds = len(self._incarnations), self._options.start_timeout
        late = f"{workers - len(self._started)} of {workers} workers did not start in {seconds:g} s"
        if ray.util.placement_group_table(self._group)["state"] == "CREATED":
            return f"{late}, though they have CPUs. See Ray's logs, or raise start_timeout."
        free, total = _cpus(ray.available_resources), _cpus(ray.cluster_resources)
        return (
            f"{late}. Each needs a CPU, and {free} of Ray's {total} are free. "
            "Add nodes, ask for fewer workers, or raise start_timeout."
        )

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                self._queue.put(partial(self._forward, self._connection.recv()))
        self.exit()

    def _forward(self, command: Command) -> None:
        if isinstance(command, OpenTables):
            self._tables = command
            return
        current = self._incarnations[command.worker]
        if isinstance(command, Cancel):
            # `ray.cancel` shows only on the call's own thread, and a rank's job runs on another.
            current.actor.cancel.remote(command.number)
        elif command.incarnation == current.number:
            self._await(current, current.actor.run.remote(command), self._connection.send)

    def _start(self, worker: int, number: int) -> None:
        # With Ray's `max_restarts`, a call could reach a restarted actor that has no partitions.
        actor = _ACTOR.options(
            num_cpus=1,
            max_concurrency=3,  # a call, its cancellation and the heartbeat
            enable_task_events=False,
            runtime_env={"env_vars": self._options.environment | _ONE_THREAD},
            scheduling_strategy=PlacementGroupSchedulingStrategy(self._group, worker),
        ).remote()
        incarnation = self._incarnations[worker] = Incarnation(worker, number, actor)

        def started(process: Any) -> None:
            self._started.add(worker)
            self._connection.send(Started(worker, number, process))
            self._on_heartbeat(incarnation)

        self._await(incarnation, actor.identify.remote(), started)

    def _on_heartbeat(self, incarnation: Incarnation) -> None:
        incarnation.last_heartbeat = time.monotonic()
        if incarnation.silent:
            incarnation.silent = False
            self._connection.send(Silence(incarnation.worker, silent=False))
        heartbeat = incarnation.actor.heartbeat.remote(self._tables)
        self._await(incarnation, heartbeat, lambda _: self._on_heartbeat(incarnation))

    def _check_workers(self) -> None:
        if os.getppid() != self._options.parent:
            self.exit()
        for each in list(self._incarnations.values()):
            if each.dead and not self._exiting.locked():
                self._start(each.worker, each.number + 1)
            elif not each.silent and time.monotonic() - each.last_heartbeat > _SILENCE_SECONDS:
                each.silent = True
                self._connection.send(Silence(each.worker, silent=True))

    def _await(self, incarnation: Incarnation, reference: Any, then: Callable[[Any], None]) -> None:
        def finish(future: Future[Any]) -> None:
            if not incarnation.dead:
                try:
                    result = future.result()
                except RayError as error:
                    self._on_death(incarnation, error)
                else:
                    then(result)

        reference.future().add_done_callback(lambda done: self._queue.put(partial(finish, done)))

    def _on_death(self, incarnation: Incarnation, error: RayError) -> None:
        # A node that has only just joined, or has just died, is unschedulable for a moment.
        unschedulable = isinstance(error, ActorUnschedulableError)
        if incarnation.worker not in self._started and not unschedulable:
            raise RuntimeError(f"a worker did not start. Does every node have relfit?\n{error}")
        incarnation.dead, incarnation.last_heartbeat = True, math.inf
        ray.kill(incarnation.actor)
        self._connection.send(Died(incarnation.worker))

    def exit(self) -> NoReturn:
        """End this process and those below it. A running Ray then frees the actors and CPUs."""
        self._exiting.acquire()
        try:
            _kill_descendants()
            shutil.rmtree(self._options.folder, ignore_errors=True)
        finally:
            os._exit(0)


def _cpus(resources: Callable[[], dict[str, float]]) -> int:
    return int(resources().get("CPU", 0))


def _kill_descendants() -> None:
    # `ray.shutdown` would leave a frozen worker behind. Ray brings psutil.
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
    RayDriver(connection, connection.recv()).serve()
