"""Rounds over replicas, with backup tasks for late workers. A healthy round does no extra work."""

import math
from collections.abc import Iterable, Iterator, Sequence, Set
from itertools import chain, islice
from typing import Any

from relfit.runtime.interface import Sums
from relfit.runtime.tolerant.assignment import Assignment
from relfit.runtime.tolerant.messages import Failure, PartitionTask, weighted_sum
from relfit.runtime.tolerant.rounds import JITTER_SECONDS, Round

_MAX_PIECES = 15
# A call is late after this many times the median reply or, until half are in, the first reply.
_AFTER_MEDIAN = 1.5
_AFTER_FIRST = 4.0
# A round that asks one worker has no other reply to compare with.
_ALONE_SECONDS = 0.1


def pieces_per_share(workers: int, stragglers: int) -> int:
    """Into how many partitions to cut each worker's share, so that all the others can help.

    Every partition has a cost of its own, and further helpers would save less than 1/15 of a round.
    """
    return min(workers - 1, _MAX_PIECES) if stragglers else 1


def replicate(nodes: Sequence[str], partitions: int, stragglers: int) -> Assignment:
    """Deal out the partitions, and put the replicas of a worker's share on the others in turn.

    `nodes` says where each worker runs. A partition's replicas lie on as many nodes as they can.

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
    return Assignment(n, holders)


class ReplicaRound(Round):
    """Each worker does its own share, and then backup tasks for the workers that are late.

    With `adding`, a whole share comes back as one sum. Pieces are added in the same order, so
    the total is the same to the last bit whoever did the work. The `suspects` count as late from
    the start.
    """

    def __init__(
        self, assignment: Assignment, partitions: Iterable[int], *, adding: bool, suspects: Set[int]
    ):
        super().__init__(assignment, partitions)
        self.expected = {assignment.holders[partition][0] for partition in self.missing}
        self._adding, self._suspects = adding, suspects
        self._unassigned = set(self.missing)
        self._trusted: dict[int, tuple[PartitionTask, float]] = {}
        self._asked: dict[int, float] = {}
        self._durations: list[float] = []
        self._shares: dict[int, Sums] = {}

    def assign(self, idle: Set[int], now: float) -> Iterator[tuple[int, PartitionTask]]:
        while self.wake_time() <= now:
            self.give_up_on(next(iter(self._trusted)))
        self._unassigned &= self.missing
        holders = self.assignment.holders
        # Owners choose first. Backups go out one at a time, which evens out the extra load.
        choices = [
            (rank, partition, worker)
            for partition in self._unassigned
            for rank, worker in enumerate(holders[partition])
            if worker in idle
        ]
        taken = set()
        for rank, partition, worker in sorted(choices):
            if partition in self._unassigned and worker not in taken:
                taken.add(worker)
                task = PartitionTask((partition,)) if rank else self._rest_of_share(worker)
                self._asked[worker] = now
                if worker not in self._suspects:
                    self._unassigned.difference_update(task.partitions)
                    self._trusted[worker] = task, now
                yield worker, task

    def _rest_of_share(self, worker: int) -> PartitionTask:
        share = self.assignment.shares[worker]
        rest = tuple(partition for partition in share if partition in self._unassigned)
        return PartitionTask(
            rest, (1,) * len(rest) if self._adding and len(rest) == len(share) else None
        )

    def accept(self, worker: int, task: PartitionTask, result: Any, now: float) -> None:
        self._trusted.pop(worker, None)
        if self.assignment.holders[task.partitions[0]][0] == worker:
            self.answered.setdefault(worker, now)
            self._durations.append(now - self._asked[worker])
        else:
            self.backups[worker] += 1
        self.missing.difference_update(task.partitions)
        if task.weights:
            self._shares[worker] = result
        else:
            self.results.update(zip(task.partitions, result, strict=True))

    def fail(self, worker: int, task: PartitionTask, failure: Failure, now: float) -> None:
        self._trusted.pop(worker, None)
        super().fail(worker, task, failure, now)

    def give_up_on(self, worker: int) -> None:
        if worker in self._trusted:
            self._unassigned.update(self._trusted.pop(worker)[0].partitions)

    def wake_time(self) -> float:
        if not self._trusted:
            return math.inf
        half = (len(self.expected) + 1) // 2
        if len(self._durations) >= half:
            patience = _AFTER_MEDIAN * self._durations[half - 1]
        elif self._durations:
            patience = _AFTER_FIRST * self._durations[0]
        else:
            patience = _ALONE_SECONDS if len(self.expected) == 1 else math.inf
        _, oldest = next(iter(self._trusted.values()))
        return oldest + patience + JITTER_SECONDS

    def total(self) -> Sums:
        """The sum of the partitions' results."""
        for worker in self.expected - self._shares.keys():
            pieces = (self.results[partition] for partition in self.assignment.shares[worker])
            self._shares[worker] = weighted_sum((1, piece) for piece in pieces)
        return weighted_sum((1, self._shares[worker]) for worker in sorted(self._shares))
