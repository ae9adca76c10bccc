"""Workers that hold one copy of their arrays, work in lockstep, and pass arrays to each other.

That suits state too large to replicate. Losing a rank fails the step, and the caller goes back
to its last checkpoint.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from relfit.errors import ClusterError
from relfit.runtime.block_store import BlockStore
from relfit.runtime.spill import Array

Result = TypeVar("Result")


class RankLost(ClusterError):
    """A step has failed because a rank died, froze, or could not be reached."""


class Rank:
    """One worker of a group, as the job that runs on it sees it."""

    def __init__(self, budget: float):
        self.blocks = BlockStore(budget)

    def check(self) -> None:
        """Raise if this step has been cancelled."""

    def get(self, key: int) -> Array:
        """An array from this rank's block store. Waits if another rank has yet to send it."""
        return self.blocks.get(key, self.check)

    def send(self, to: int, key: int, array: Array) -> None:
        """Put an array in the block store of the rank `to`."""
        self.blocks.put(key, array)


Job = Callable[[Rank], Result]


class WorkerGroup:
    """A group of one rank, on the caller's thread. On a cluster, each worker is a rank."""

    is_local: bool = True
    """Whether its jobs run in the caller's process, and so may use all its threads."""
    size: int = 1
    """The number of ranks when none is lost. They count from 0."""
    spares: int = 0
    """How many ranks may be lost at once."""
    ranks: Sequence[int] = (0,)
    """The ranks that answered the last `regroup`."""

    def __init__(self, budget: float):
        self._rank = Rank(budget)

    def run(self, jobs: Mapping[int, Job[Result]]) -> dict[int, Result]:
        """Run one step: each rank's job, in parallel. The first failure ends it."""
        return {rank: job(self._rank) for rank, job in jobs.items()}

    def close(self) -> None:
        """Free the ranks' memory and disk."""
        self._rank.blocks.close()

    def regroup(self) -> set[int]:
        """Set `ranks` to the workers that answer, and return those that still have their arrays."""
        return set(self.ranks)

    def replica_ranks(self, rank: int) -> Sequence[int]:
        """The ranks that should hold replicas of `rank`'s arrays, starting with `rank`."""
        return (rank,)
