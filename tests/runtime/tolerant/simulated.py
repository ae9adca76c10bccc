"""Workers in this process, on a simulated clock: the real scheduler without Ray or waiting."""

import heapq
import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial

from relfit.runtime.tolerant.messages import (
    ALL_CLOSED,
    Cancel,
    Command,
    Died,
    Event,
    OpenTables,
    Reply,
    Silence,
    Started,
    Worker,
    WorkerCall,
)
from relfit.runtime.tolerant.worker import WorkerState


class SimulatedTransport:
    """A transport whose calls take `duration(call)` seconds, with a worker for each of `nodes`.

    A cancelled call ends after `cancelling` seconds, if that is sooner.
    """

    SILENCE_SECONDS = 2.0
    RESTART_SECONDS = 3.0
    closed = False

    def __init__(
        self,
        nodes: Sequence[str],
        duration: Callable[[WorkerCall], float],
        *,
        cancelling: float = math.inf,
    ):
        self.workers = [Worker("simulated", pid, node) for pid, node in enumerate(nodes)]
        self.states = [WorkerState() for _ in nodes]
        self._duration, self._cancelling = duration, cancelling
        self._clock = 0.0
        self._agenda: list[tuple[float, int, Callable[[], Event | None]]] = []
        self._order = itertools.count()
        self._incarnations = [0] * len(nodes)
        self._thaws = [0.0] * len(nodes)
        self._calls: dict[int, WorkerCall] = {}
        for worker in range(len(nodes)):
            self._after(0, partial(self._start, worker, 0))

    def freeze(self, worker: int, *, after: float = 0, seconds: float = math.inf) -> None:
        """Stop a worker for a while, `after` seconds from now."""

        def stop() -> None:
            self._thaws[worker] = max(self._thaws[worker], self._clock + seconds)
            for delay in (self.SILENCE_SECONDS, seconds):
                self._after(delay, lambda: Silence(worker, self._thaws[worker] > self._clock))

        self._after(after, stop)

    def kill(self, worker: int, *, after: float = 0) -> None:
        """End a worker `after` seconds from now. Another takes its place."""

        def die() -> Died:
            self._calls.pop(worker, None)
            self._incarnations[worker] += 1
            self._thaws[worker] = 0
            self.states[worker].keep_only(ALL_CLOSED)
            self._after(
                self.RESTART_SECONDS, partial(self._start, worker, self._incarnations[worker])
            )
            return Died(worker)

        self._after(after, die)

    def close(self) -> None:
        """Free what the workers hold."""
        self.closed = True
        for state in self.states:
            state.keep_only(ALL_CLOSED)

    def now(self) -> float:
        return self._clock

    def send(self, command: Command) -> None:
        if isinstance(command, OpenTables):
            for state in self.states:
                state.keep_only(command)
        elif isinstance(command, Cancel):
            if call := self._calls.get(command.worker):
                self._after(self._cancelling, partial(self._cut_short, call))
        elif command.incarnation == self._incarnations[command.worker]:
            assert command.worker not in self._calls, "a worker has two calls in flight"
            self._calls[command.worker] = command
            self._after(self._duration(command), partial(self._finish, command))

    def receive(self, timeout: float) -> Event | None:
        # A nanosecond more, so that rounding cannot leave the clock just short of an alarm.
        until = self._clock + timeout + 1e-9
        while self._agenda and self._agenda[0][0] <= until:
            self._clock, _, action = heapq.heappop(self._agenda)
            if event := action():
                return event
        assert until < math.inf, "the scheduler waits for an event that will never come"
        self._clock = until
        return None

    def _after(self, seconds: float, action: Callable[[], Event | None]) -> None:
        if seconds < math.inf:
            heapq.heappush(self._agenda, (self._clock + seconds, next(self._order), action))

    def _start(self, worker: int, incarnation: int) -> Started | None:
        return (
            Started(worker, incarnation, self.workers[worker])
            if incarnation == self._incarnations[worker]
            else None
        )

    def _cut_short(self, call: WorkerCall) -> Reply | None:
        self.states[call.worker].cancel(call.number)
        return self._finish(call)

    def _finish(self, call: WorkerCall) -> Reply | None:
        if self._calls.get(call.worker) is not call:
            return None
        if (frozen_for := self._thaws[call.worker] - self._clock) > 0:
            self._after(frozen_for, partial(self._finish, call))
            return None
        del self._calls[call.worker]
        return self.states[call.worker].run(call)
