"""Workers that hold one copy of their arrays, work in step, and pass arrays to each other.

That suits state too large to replicate. Losing a member fails the step, and the caller goes back
to whatever it has saved.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from relfit.errors import ClusterError
from relfit.runtime.block_store import Array, BlockStore

Result = TypeVar("Result")


class RankLost(ClusterError):
    """A step has failed because a member died, froze, or could not be reached."""


class Rank:
    """What a job sees of the worker that it runs on."""

    def __init__(self, budget: float):
        self.blocks = BlockStore(budget)

    def check(self) -> None:
        """Raise if nobody waits for this step any more."""

    def get(self, key: int) -> Array:
        """An array in the vault, or one that another member sends in this step."""
        return self.blocks.get(key, self.check)

    def send(self, to: int, key: int, array: Array) -> None:
        """Put an array in a member's vault."""
        self.blocks.put(key, array)


Job = Callable[[Rank], Result]


class WorkerGroup(ABC):
    size: int = 1
    """How many members there are when all is well. They count from 0."""
    spares: int = 0
    """How many may be lost at once."""
    ranks: Sequence[int] = (0,)
    """Those that are there now."""

    @abstractmethod
    def run(self, jobs: Mapping[int, Job[Result]]) -> dict[int, Result]:
        """One step: these members run their jobs side by side. The first failure ends it."""

    @abstractmethod
    def close(self) -> None:
        """Free the members' memory and disk."""

    def regroup(self) -> set[int]:
        """Make `ranks` all who answer now, and give those who still hold what they held."""
        return set(self.ranks)

    def replica_ranks(self, rank: int) -> Sequence[int]:
        """The members that should hold the spare copies of one's arrays, itself first."""
        return (rank,)


class SingleRank(WorkerGroup):
    """One member, on the caller's thread."""

    def __init__(self, budget: float):
        self._rank = Rank(budget)

    def run(self, jobs: Mapping[int, Job[Result]]) -> dict[int, Result]:
        return {rank: job(self._rank) for rank, job in jobs.items()}

    def close(self) -> None:
        self._rank.blocks.close()
