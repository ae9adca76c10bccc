"""The seam between an algorithm and the place where it runs.

Every function handed through it must be deterministic and picklable: a runtime may run it on
several copies of a partition, or again after losing a worker.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, Self, TypeVar

from relfit.cluster.shelf import Shelf

State = TypeVar("State")
Result = TypeVar("Result")

Sums = dict[str, Any]
"""Named floats and float arrays. Every partition gives the same names and shapes."""


class Placed(ABC, Generic[State]):
    """Partitions that lie on their workers until this is closed."""

    approximates: bool = False
    """Whether `sum(..., exact=False)` may differ from the exact sum."""

    @abstractmethod
    def sum(self, function: Callable[[State], Sums], *, exact: bool = True) -> Sums:
        """Add up `function` over the partitions. With `exact=False`, an estimate will do."""

    @abstractmethod
    def gather(self, function: Callable[[State], Result]) -> list[Result]:
        """`function` of each partition, in order: for results that do not add up."""

    @abstractmethod
    def update(self, function: Callable[[State], None]) -> None:
        """Change each partition in place."""

    @abstractmethod
    def close(self) -> None:
        """Free the partitions' memory and disk."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Runtime(ABC):
    """Workers that hold partitions."""

    @property
    def closed(self) -> bool:
        """Whether the workers are gone for good."""
        return False

    @property
    @abstractmethod
    def partitions(self) -> int:
        """How many partitions to cut a table into. `place` also takes fewer."""

    @abstractmethod
    def place(
        self, loaders: Sequence[Callable[[Shelf[Any]], State]], *, memory_limit: int
    ) -> Placed[State]:
        """Run each loader on a worker, and keep the state that it returns there.

        A loader gets an empty shelf for its bulky data. The shelves of one process together
        keep at most `memory_limit` bytes in memory.
        """


def add_up(parts: Iterable[Sums]) -> Sums:
    """The sum, name by name, in the order given. The first part's arrays are reused."""
    total: Sums = {}
    for part in parts:
        for name, value in part.items():
            if name in total:
                total[name] += value
            else:
                total[name] = value
    return total
