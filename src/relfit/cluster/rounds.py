"""The rules of one round: whom to ask for what, and when the answer is whole.

Nothing here sends or waits. Times are seconds since the round began.
"""

import math
from collections.abc import Iterator, Set
from typing import Any

from relfit.cluster.interface import Sums
from relfit.cluster.layout import Layout
from relfit.cluster.messages import Failure, Task
from relfit.cluster.sums import combine

# A call is late after this many times the median reply or, until half are in, the first reply.
_AFTER_MEDIAN = 1.5
_AFTER_FIRST = 4.0
# A round that could end, but would be better for one more reply, lasts this many times as long.
_LINGER = 1.2
_JITTER = 0.02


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
        self._deadline = min(self._deadline, _LINGER * now + _JITTER)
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


class Cover(Round):
    """Each worker does its own share, and then copies that nobody is about to deliver.

    With `adding`, a whole share comes back as one sum. Pieces are added in the same order, so
    the total is the same to the last bit whoever did the work. Nobody waits for the `suspects`:
    their shares are open to the first worker that has done its own.
    """

    def __init__(self, layout: Layout, *, adding: bool, suspects: Set[int]):
        super().__init__(layout)
        self.expected = {worker for worker, share in enumerate(layout.shares) if share}
        self._adding, self._suspects = adding, suspects
        self._wanted = set(self.missing)
        self._timely: dict[int, tuple[Task, float]] = {}
        self._asked: dict[int, float] = {}
        self._durations: list[float] = []
        self._pieces: dict[int, Any] = {}
        self._shares: dict[int, Sums] = {}

    def offers(self, idle: Set[int], now: float) -> Iterator[tuple[int, Task]]:
        while self.alarm() <= now:
            self.lose(next(iter(self._timely)))
        self._wanted &= self.missing
        holders = self.layout.holders
        # Owners choose first. Copies go out one at a time, which evens out the extra load.
        choices = [
            (rank, partition, worker)
            for partition in self._wanted
            for rank, worker in enumerate(holders[partition])
            if worker in idle
        ]
        taken = set()
        for rank, partition, worker in sorted(choices):
            if partition in self._wanted and worker not in taken:
                taken.add(worker)
                task = Task((partition,)) if rank else self._rest_of_share(worker)
                self._asked[worker] = now
                if worker not in self._suspects:
                    self._wanted.difference_update(task.partitions)
                    self._timely[worker] = task, now
                yield worker, task

    def _rest_of_share(self, worker: int) -> Task:
        share = self.layout.shares[worker]
        rest = tuple(partition for partition in share if partition in self._wanted)
        return Task(rest, (1,) * len(rest) if self._adding and len(rest) == len(share) else None)

    def accept(self, worker: int, task: Task, result: Any, now: float) -> None:
        self._timely.pop(worker, None)
        if self.layout.holders[task.partitions[0]][0] == worker:
            self.answered.setdefault(worker, now)
            self._durations.append(now - self._asked[worker])
        else:
            self.backups[worker] += 1
        self.missing.difference_update(task.partitions)
        if task.weights:
            self._shares[worker] = result
        else:
            self._pieces.update(zip(task.partitions, result, strict=True))

    def fail(self, worker: int, task: Task, failure: Failure, now: float) -> None:
        self._timely.pop(worker, None)
        super().fail(worker, task, failure, now)

    def lose(self, worker: int) -> None:
        if worker in self._timely:
            self._wanted.update(self._timely.pop(worker)[0].partitions)

    def alarm(self) -> float:
        if not self._timely or not self._durations:
            return math.inf
        half = (len(self.expected) + 1) // 2
        if len(self._durations) >= half:
            patience = _AFTER_MEDIAN * self._durations[half - 1]
        else:
            patience = _AFTER_FIRST * self._durations[0]
        _, oldest = next(iter(self._timely.values()))
        return oldest + patience + _JITTER

    def results(self) -> list[Any]:
        """Each partition's result, in order."""
        return [self._pieces[partition] for partition in range(len(self.layout.holders))]

    def total(self) -> Sums:
        """The sum of the partitions' results."""
        for worker in self.expected - self._shares.keys():
            pieces = (self._pieces[partition] for partition in self.layout.shares[worker])
            self._shares[worker] = combine((1, piece) for piece in pieces)
        return combine((1, self._shares[worker]) for worker in sorted(self._shares))
