"""The runtime interface, on a scheduler's workers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from relfit.coding import Code
from relfit.errors import ClusterError
from relfit.runtime.group import WorkerGroup
from relfit.runtime.interface import Keyed, Placed, Runtime, State
from relfit.runtime.spill import SpillBuffer
from relfit.runtime.tolerant.keyed import LoggedStates
from relfit.runtime.tolerant.ranks import RemoteGroup
from relfit.runtime.tolerant.replicas import pieces_per_share
from relfit.runtime.tolerant.scheduler import Scheduler
from relfit.runtime.tolerant.sums import TolerantPartitions


class TolerantRuntime(Runtime):
    stragglers: int
    """How many workers a round can do without."""

    def __init__(self, scheduler: Scheduler, *, stragglers: int, code: Code | None):
        self._scheduler, self.stragglers, self._code = scheduler, stragglers, code
        self._place = partial(TolerantPartitions[Any], scheduler, stragglers, code)

    @property
    def closed(self) -> bool:
        return self._scheduler.transport.closed

    @property
    def partitions(self) -> int:
        n = len(self._scheduler.transport.workers)
        return n if self._code else n * pieces_per_share(n, self.stragglers)

    def place(
        self, loaders: Sequence[Callable[[SpillBuffer[Any]], State]], *, memory_limit: int
    ) -> Placed[State]:
        if len(loaders) > self.partitions:
            raise ClusterError(f"{len(loaders)} partitions are more than {self.partitions}")
        return self._place(loaders, memory_limit)

    def keep(self, states: Sequence[State]) -> Keyed[State]:
        return LoggedStates(self, self._place, states)

    def group(self, *, memory_limit: float) -> WorkerGroup:
        return RemoteGroup(self._scheduler, self.stragglers, memory_limit)
