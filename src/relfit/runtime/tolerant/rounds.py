"""The rules of one round: which worker gets which task, and when the round is finished.

Nothing here sends or waits. Times are seconds since the round began.
"""

import math
from collections.abc import Iterable, Iterator, Set
from typing import Any

from relfit.runtime.tolerant.assignment import Assignment
from relfit.runtime.tolerant.messages import Failure, PartitionTask

# A round that could end, but would gain from more replies, may last this many times as long.
_GRACE_FACTOR = 1.2
JITTER_SECONDS = 0.02


class Round:
    """Finishes when all `partitions` are done or, after a failure, all that precede it."""

    def __init__(self, assignment: Assignment, partitions: Iterable[int]):
        self.assignment = assignment
        self.missing = set(partitions)
        self.expected = {worker for p in self.missing for worker in assignment.holders[p]}
        self.failure: Failure | None = None
        self.results: dict[int, Any] = {}
        self.answered: dict[int, float] = {}
        self.backups = [0] * len(assignment.held)
        self.cancelled = False
        self._deadline = math.inf

    def assign(self, idle: Set[int], now: float) -> Iterator[tuple[int, PartitionTask]]:
        """Tasks for idle workers, at most one each."""
        return iter(())

    def accept(self, worker: int, task: PartitionTask, result: Any, now: float) -> None:
        """Take the result of a task."""
        self.answered.setdefault(worker, now)
        self.missing.difference_update(task.partitions)
        self.results.update(zip(task.partitions, result, strict=True))

    def fail(self, worker: int, task: PartitionTask, failure: Failure, now: float) -> None:
        """Take a failure. That of the earliest partition is kept, as one machine would raise it."""
        self.answered.setdefault(worker, now)
        self.failure = min(failure, self.failure or failure)
        self.missing = {p for p in self.missing if p < failure.partition} - set(task.partitions)

    def give_up_on(self, worker: int) -> None:
        """Stop waiting for a worker. Its reply is still accepted if it comes."""

    def finished(self, absent: Set[int], now: float) -> bool:
        """Whether to stop waiting, given the workers that cannot reply now."""
        return not self.missing

    def wake_time(self) -> float:
        """When to call `finished` and `assign` again if no event comes."""
        return self._deadline

    def _in_grace_period(self, awaited: Set[int], now: float) -> bool:
        self._deadline = min(self._deadline, _GRACE_FACTOR * now + JITTER_SECONDS)
        return bool(awaited) and now < self._deadline


class CatchUpRound(Round):
    """Workers load and update their replicas. One replica of each partition is enough to go on."""

    def __init__(self, assignment: Assignment, partitions: Iterable[int], lagging: Set[int]):
        super().__init__(assignment, partitions)
        self._prompt = self.expected - lagging

    def finished(self, absent: Set[int], now: float) -> bool:
        if self.missing:
            return False
        # A moment's wait for the last replicas spares the next round needless backup work.
        return not self._in_grace_period(self._prompt - self.answered.keys() - absent, now)
