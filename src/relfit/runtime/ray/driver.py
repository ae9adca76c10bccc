"""Ray's driver: a child process that passes messages between the user's process and the actors.

Ray reads its settings when it is imported, takes over signals, and allows a process one cluster.
In a process of its own it touches nothing of the user's, and when the user's process ends, in
whatever way, this one is left to clean up.
"""

import asyncio
import ctypes
import itertools
import os
import shutil
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from relfit.runtime.ray.actor import WorkerActor
from relfit.runtime.ray.transport import DriverHeartbeat, DriverOptions
from relfit.runtime.tolerant.messages import (
    Cancel,
    Command,
    Died,
    OpenTables,
    Silence,
    Started,
    Worker,
    WorkerCall,
)

_SILENCE_SECONDS = 2.0
_HEARTBEAT_SECONDS = 0.5
_PROGRESS_SECONDS = 10.0
_PR_SET_CHILD_SUBREAPER = 36
# A worker computes on one thread, so that every replica of a partition gives the same numbers.
_ONE_THREAD = {f"{pool}_NUM_THREADS": "1" for pool in ("MKL", "NUMBA", "OMP", "OPENBLAS")}
_ONE_THREAD["VECLIB_MAXIMUM_THREADS"] = "1"


class RayDriver:
    """Starts the workers, and then supervises each in a coroutine of its own."""

    def __init__(self, connection: Connection, options: DriverOptions):
        self._connection, self._options = connection, options
        self._actors: list[Any] = []
        self._calls: dict[int, asyncio.Queue[WorkerCall]] = {}
        self._tables = OpenTables()
        self._exiting = threading.Lock()

    async def serve(self) -> NoReturn:
        """Pass messages until the user's process hangs up."""
        loop = asyncio.get_running_loop()
        threading.Thread(target=self._listen, args=[loop], daemon=True).start()
        try:
            self._connect()
            self._connection.send(processes := self._start_actors())
            supervisors = asyncio.gather(*map(self._supervise, itertools.count(), processes))
            while os.getppid() == self._options.parent:
                self._connection.send(DriverHeartbeat())
                await asyncio.sleep(_HEARTBEAT_SECONDS)
                if supervisors.done():
                    supervisors.result()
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

    def _start_actors(self) -> list[Worker]:
        """Ask for a CPU for each worker, and wait. An autoscaler adds nodes for those that lack."""
        workers = self._options.workers or _cpus(ray.available_resources)
        if not workers:
            raise RuntimeError("Ray has no free CPU. Give `workers`, to wait for that many.")
        group = ray.util.placement_group([{"CPU": 1}] * workers, "SPREAD")
        self._actors = [
            ray.remote(WorkerActor)
            .options(
                num_cpus=1,
                max_restarts=-1,
                max_concurrency=3,  # a call, its cancellation and the heartbeat
                enable_task_events=False,
                runtime_env={"env_vars": self._options.environment | _ONE_THREAD},
                scheduling_strategy=PlacementGroupSchedulingStrategy(group, worker),
            )
            .remote()
            for worker in range(workers)
        ]
        ready = [self._begin(worker, 0) for worker in range(workers)]
        seconds = self._options.start_timeout
        deadline, pause = time.monotonic() + seconds, min(_PROGRESS_SECONDS, seconds)
        while ray.wait(ready, num_returns=workers, timeout=pause)[1]:
            left, lack = deadline - time.monotonic(), _shortage(group)
            if (pause := min(pause, left)) <= 0:
                advice = "Add nodes, ask for fewer workers" if lack else "See Ray's logs"
                raise RuntimeError(
                    f"the workers did not start in {seconds:g} s: {lack or 'they have their CPUs'}."
                    f" {advice}, or raise start_timeout."
                )
            line = lack and f"Waiting up to {left:.0f} s more for Ray: {lack}"
            self._connection.send(DriverHeartbeat(progress=line))
        try:
            return list(ray.get(ready))
        except RayError as error:
            message = f"a worker did not start. Does every node have relfit?\n{error}"
            raise RuntimeError(message) from error

    def _begin(self, worker: int, incarnation: int) -> Any:
        # The retries make the call wait while Ray restarts the actor.
        return self._actors[worker].begin.options(max_task_retries=-1).remote(incarnation)

    def _listen(self, loop: asyncio.AbstractEventLoop) -> None:
        with suppress(EOFError, OSError):
            while True:
                loop.call_soon_threadsafe(self._forward, self._connection.recv())
        self.exit()

    def _forward(self, command: Command) -> None:
        if isinstance(command, OpenTables):
            self._tables = command
        elif isinstance(command, Cancel):
            # `ray.cancel` shows only on the call's own thread, and a rank's job runs on another.
            self._actors[command.worker].cancel.remote(command.number)
        else:
            self._calls[command.worker].put_nowait(command)

    async def _supervise(self, worker: int, process: Worker) -> None:
        """Report each incarnation's start and end, until Ray gives up restarting the actor."""
        self._calls[worker] = asyncio.Queue()
        with suppress(RayError):
            for incarnation in itertools.count():
                self._connection.send(Started(worker, incarnation, process))
                try:
                    async with asyncio.TaskGroup() as tasks:
                        tasks.create_task(self._run_calls(worker, incarnation))
                        tasks.create_task(self._watch(worker, incarnation))
                except* RayError:
                    self._connection.send(Died(worker))
                process = await self._begin(worker, incarnation + 1)

    async def _run_calls(self, worker: int, incarnation: int) -> None:
        while True:
            call = await self._calls[worker].get()
            if call.incarnation == incarnation:
                self._connection.send(await self._actors[worker].run.remote(call))
            del call  # It may hold a partition's rows.

    async def _watch(self, worker: int, incarnation: int) -> None:
        """Ray checks the health of nodes alone, and so does not notice a frozen worker."""
        while True:
            heartbeat = self._actors[worker].heartbeat.remote(incarnation, self._tables)
            try:
                await asyncio.wait_for(heartbeat, _SILENCE_SECONDS)
            except TimeoutError:
                self._connection.send(Silence(worker, silent=True))
                await heartbeat
                self._connection.send(Silence(worker, silent=False))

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


def _shortage(group: Any) -> str:
    """Why a placement group is not placed, or "" if it is."""
    if ray.util.placement_group_table(group)["state"] == "CREATED":
        return ""
    free, total = _cpus(ray.available_resources), _cpus(ray.cluster_resources)
    return f"the workers need {group.bundle_count} CPUs, but Ray has only {free} free, of {total}"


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
    asyncio.run(RayDriver(connection, connection.recv()).serve())
