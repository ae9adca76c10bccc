"""The rules of one round: whom to ask for what, and when the answer is whole.

Nothing here sends or waits. Times are seconds since the round began.
"""

import math
from collections.abc import Iterator, Set
from typing import Any

from relfit.runtime.scheduling.layout import Layout
from relfit.runtime.workers.messages import Failure, Task

# A round that could end, but would be better for one more reply, lasts this many times as long.
_LINGER = 1.2
JITTER = 0.02


class Round:
    """A round that is whole once each partition is done, or all that precede a failed one."""

    def __init__(self, layout: Layout):
        self.layout = layout
        self.expected = {worker for worker, held in enumerate(layout.held) if held}
        self.missing = set(range(len(layout.holders)))
        self.failure: Failure | None = None
        self.answered: dict[int, float] = {}
        self.backups = [0] * len(layout.held)
        self.called_off = False
        self._deadline = math.inf

    def offers(self, idle: Set[int], now: float) -> Iterator[tuple[int, Task]]:
        """Tasks for idle workers, at most one each."""
        return iter(())

    def accept(self, worker: int, task: Task, result: Any, now: float) -> None:
        """Take the result of a task."""
        self.answered.setdefault(worker, now)
        self.missing.difference_update(task.partitions)

    def fail(self, worker: int, task: Task, failure: Failure, now: float) -> None:
        """Take a failure. That of the earliest partition is kept, as one machine would raise it."""
        self.answered.setdefault(worker, now)
        self.failure = min(failure, self.failure or failure)
        self.missing = {p for p in self.missing if p < failure.partition} - set(task.partitions)

    def lose(self, worker: int) -> None:
        """Stop counting on a worker. Its reply is still welcome."""

    def finished(self, absent: Set[int], now: float) -> bool:
        """Whether to stop waiting, given the workers that cannot reply now."""
        return not self.missing

    def alarm(self) -> float:
        """When to look again if no event comes."""
        return self._deadline

    def _lingers(self, awaited: Set[int], now: float) -> bool:
        self._deadline = min(self._deadline, _LINGER * now + JITTER)
        return bool(awaited) and now < self._deadline


class CatchUp(Round):
    """Workers load and update their copies. One copy of each partition is enough to go on."""

    def __init__(self, layout: Layout, lagging: Set[int]):
        super().__init__(layout)
        self._prompt = self.expected - lagging

    def finished(self, absent: Set[int], now: float) -> bool:
        if self.missing:
            return False
        # A moment's wait for the last copies spares the next round needless backup work.
        return not self._lingers(self._prompt - self.answered.keys() - absent, now)
