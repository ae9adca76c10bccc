"""The driver's record of one placed table: how to make its partitions, and who has them."""

from collections.abc import Callable, Sequence, Set
from typing import Any

from relfit.runtime.scheduling.layout import Layout
from relfit.runtime.spill import SpillBuffer
from relfit.runtime.workers.messages import Call, Failure, dumps


class Table:
    """A partition is its loader and then the log of updates, so any worker can make it anew."""

    def __init__(
        self,
        number: int,
        loaders: Sequence[Callable[[SpillBuffer[Any]], Any]],
        layout: Layout,
        memory_limit: int,
    ):
        self.number = number
        self.layout = layout
        self.behind = {worker for worker, held in enumerate(layout.held) if held}
        self.broken: dict[int, Failure] = {}
        self._loaders = list(loaders)
        self._log: list[bytes] = []
        # A copy that is added later gets no budget, and so lies on disk.
        self._budgets = [{p: memory_limit // len(held) for p in held} for held in layout.held]
        self._loaded: list[set[int]] = [set() for _ in layout.held]
        self._applied = [0] * len(layout.held)

    def log(self, update: bytes) -> None:
        """Add an update, which every copy now lacks."""
        self._log.append(update)
        self.behind = {worker for worker, held in enumerate(self.layout.held) if held}

    def lacks(self, worker: int) -> tuple[dict[int, tuple[bytes, int]], dict[int, bytes]]:
        """The loaders and the updates that would bring a worker up to date."""
        loaders = {
            partition: (dumps(self._loaders[partition]), self._budgets[worker].get(partition, 0))
            for partition in self.layout.held[worker]
            if partition not in self._loaded[worker]
        }
        first = 0 if loaders else self._applied[worker]
        return loaders, dict(enumerate(self._log[first:], first))

    def caught_up(self, call: Call) -> None:
        """Note that a call to catch up has been carried out."""
        worker = call.worker
        self._loaded[worker].update(call.task.partitions)
        self._applied[worker] = max(call.updates, default=-1) + 1
        whole = len(self._loaded[worker]) == len(self.layout.held[worker])
        if whole and self._applied[worker] == len(self._log):
            self.behind.discard(worker)

    def forget(self, worker: int) -> None:
        """Note that a worker has lost everything."""
        self._loaded[worker].clear()
        self.broken.pop(worker, None)
        if self.layout.held[worker]:
            self.behind.add(worker)

    def rescue(self, missing: Set[int], absent: Set[int]) -> None:
        """Give each missing partition whose holders are all absent to the least loaded worker."""
        layout = self.layout
        at_risk = {partition for worker in absent for partition in layout.held[worker]} & missing
        for partition in sorted(at_risk):
            if all(holder in absent for holder in layout.holders[partition]):
                present = (worker for worker in range(len(layout.held)) if worker not in absent)
                worker = min(present, key=lambda worker: len(layout.held[worker]))
                layout.add(partition, worker)
                self.behind.add(worker)

    def close(self) -> None:
        """Let go of the loaders, which may hold rows."""
        self._loaders.clear()
        self._log.clear()
