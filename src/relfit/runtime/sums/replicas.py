"""Rounds over plain copies, which cost no more work than one copy while all is well."""

import math
from collections.abc import Iterator, Sequence, Set
from itertools import chain, islice
from typing import Any

from relfit.runtime.interface import Sums, combine
from relfit.runtime.scheduling.layout import Layout
from relfit.runtime.scheduling.rounds import JITTER, Round
from relfit.runtime.workers.messages import Failure, Task

_MAX_PIECES = 15
# A call is late after this many times the median reply or, until half are in, the first reply.
_AFTER_MEDIAN = 1.5
_AFTER_FIRST = 4.0


def pieces_per_share(workers: int, stragglers: int) -> int:
    """Into how many partitions to cut each worker's share, so that all the others can help.

    Every partition has a cost of its own, and further helpers would save less than 1/15 of a round.
    """
    return min(workers - 1, _MAX_PIECES) if stragglers else 1


def replicate(nodes: Sequence[str], partitions: int, stragglers: int) -> Layout:
    """Deal out the partitions, and put the copies of a worker's share on the others in turn.

    `nodes` says where each worker runs. A partition's copies lie on as many nodes as they can.

    >>> replicate("aaa", partitions=6, stragglers=1).holders
    [[0, 1], [1, 2], [2, 0], [0, 2], [1, 0], [2, 1]]
    """
    n, distinct = len(nodes), min(len(set(nodes)), stragglers + 1)
    holders = [[partition % n] for partition in range(partitions)]
    for owner in range(min(n, partitions)):
        others = [(owner + step) % n for step in range(1, n)]
        elsewhere = [worker for worker in others if nodes[worker] != nodes[owner]] or others
        for piece, chosen in enumerate(holders[owner::n] if stragglers else []):
            turn = piece % len(elsewhere)
            candidates = elsewhere[turn:] + elsewhere[:turn]
            for worker in candidates:
                if len(chosen) == distinct:
                    break
                if all(nodes[worker] != nodes[holder] for holder in chosen):
                    chosen.append(worker)
            rest = (worker for worker in chain(candidates, others) if worker not in chosen)
            for worker in islice(rest, stragglers + 1 - len(chosen)):
                chosen.append(worker)
    return Layout(n, holders)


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
        return oldest + patience + JITTER

    def results(self) -> list[Any]:
        """Each partition's result, in order."""
        return [self._pieces[partition] for partition in range(len(self.layout.holders))]

    def total(self) -> Sums:
        """The sum of the partitions' results."""
        for worker in self.expected - self._shares.keys():
            pieces = (self._pieces[partition] for partition in self.layout.shares[worker])
            self._shares[worker] = combine((1, piece) for piece in pieces)
        return combine((1, self._shares[worker]) for worker in sorted(self._shares))
