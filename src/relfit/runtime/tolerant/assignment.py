"""Which workers hold which partitions, and how up to date each replica is."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any

from relfit.runtime.spill import SpillBuffer
from relfit.runtime.tolerant.messages import Failure, WorkerCall, dumps

Loaders = Sequence[Callable[[SpillBuffer[Any]], Any]]


class Assignment:
    """`holders[p]` lists the workers with a replica of partition p. The first of them owns it.

    `held[w]` lists the partitions that worker w holds, and `shares[w]` those that it owns.
    """

    def __init__(self, workers: int, holders: list[list[int]]):
        self.holders = holders
        self.held: list[list[int]] = [[] for _ in range(workers)]
        self.shares: list[list[int]] = [[] for _ in range(workers)]
        for partition, its_holders in enumerate(holders):
            self.shares[its_holders[0]].append(partition)
            for worker in its_holders:
                self.held[worker].append(partition)


class PlacedTable:
    """Each partition's loader and log of updates, from which any worker can rebuild it.

    The workers in `behind` lack a partition or an update. Those in `broken` failed to catch up.
    """

    def __init__(self, number: int, loaders: Loaders, assignment: Assignment, memory_limit: int):
        self.number, self.assignment = number, assignment
        self.behind = {worker for worker, held in enumerate(assignment.held) if held}
        self.broken: dict[int, Failure] = {}
        self._loaders = list(loaders)
        self._logs: defaultdict[int, list[bytes]] = defaultdict(list)
        # A replica that is added later gets no budget, and so lies on disk.
        self._budgets = [{p: memory_limit // len(held) for p in held} for held in assignment.held]
        # For each worker and each partition that it has loaded, the number of updates applied.
        self._applied: list[dict[int, int]] = [{} for _ in assignment.held]

    def log(self, updates: Mapping[int, bytes]) -> None:
        """Append an update to the log of each of these partitions."""
        for partition, update in updates.items():
            self._logs[partition].append(update)
            self.behind.update(self.assignment.holders[partition])

    def loaders_for(self, worker: int) -> dict[int, tuple[bytes, int]]:
        """The loader and the budget of each partition that a worker has yet to load."""
        return {
            partition: (dumps(self._loaders[partition]), self._budgets[worker].get(partition, 0))
            for partition in self.assignment.held[worker]
            if partition not in self._applied[worker]
        }

    def updates_for(self, worker: int) -> dict[int, list[bytes]]:
        """The updates that a worker lacks, for each partition that is unloaded or out of date."""
        applied = self._applied[worker]
        return {
            partition: self._logs[partition][applied.get(partition, 0) :]
            for partition in self.assignment.held[worker]
            if applied.get(partition) != len(self._logs[partition])
        }

    def caught_up(self, call: WorkerCall) -> None:
        """Record that a call to catch up has succeeded."""
        applied = self._applied[call.worker]
        for partition, updates in call.updates.items():
            applied[partition] = applied.get(partition, 0) + len(updates)
        if not self.updates_for(call.worker):
            self.behind.discard(call.worker)

    def forget(self, worker: int) -> None:
        """Record that a worker has died, and so lost its replicas."""
        self._applied[worker].clear()
        self.broken.pop(worker, None)
        if self.assignment.held[worker]:
            self.behind.add(worker)

    def reassign(self, missing: Set[int], absent: Set[int]) -> None:
        """Give each missing partition whose holders are all absent to the least loaded worker."""
        held, holders = self.assignment.held, self.assignment.holders
        at_risk = {partition for worker in absent for partition in held[worker]} & missing
        for partition in sorted(at_risk):
            if all(holder in absent for holder in holders[partition]):
                present = (worker for worker in range(len(held)) if worker not in absent)
                worker = min(present, key=lambda worker: len(held[worker]))
                holders[partition].append(worker)
                held[worker] = sorted([*held[worker], partition])
                self.behind.add(worker)

    def clear(self) -> None:
        """Free the loaders and the logs, which may hold rows."""
        self._loaders.clear()
        self._logs.clear()
