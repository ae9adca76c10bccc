"""The seam between an algorithm and the place where it runs.

Every function handed through it must be deterministic and picklable: a runtime may run it on
several copies of a partition, or again after losing a worker.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, Self, TypeVar

import numpy as np

from relfit.runtime.group import SingleRank, WorkerGroup
from relfit.runtime.spill import SpillBuffer

State = TypeVar("State")
Result = TypeVar("Result")

Sums = dict[str, Any]
"""Named floats and float arrays. Every partition gives the same names and shapes."""

Arguments = tuple[Any, ...]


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


class Keyed(ABC, Generic[State]):
    """States that lie with the owners of their keys, 0 and up, for as long as this is in use.

    Each method calls `function(state, *arguments)`. Calls take effect in the order made.
    """

    @abstractmethod
    def ask(self, key: int, function: Callable[..., Result], *arguments: Any) -> Result:
        """The result of a function that changes nothing."""

    @abstractmethod
    def tell(self, key: int, function: Callable[..., object], *arguments: Any) -> None:
        """Change one state, perhaps as late as the next call. Leave the arguments unchanged."""

    @abstractmethod
    def ask_each(
        self, function: Callable[..., Result], arguments: Mapping[int, Arguments]
    ) -> dict[int, Result]:
        """Ask several keys side by side, each with its own arguments."""

    @abstractmethod
    def change_each(
        self, function: Callable[..., Result], arguments: Mapping[int, Arguments]
    ) -> dict[int, Result]:
        """Change several keys side by side, each with its own arguments."""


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
        self, loaders: Sequence[Callable[[SpillBuffer[Any]], State]], *, memory_limit: int
    ) -> Placed[State]:
        """Run each loader on a worker, and keep the state that it returns there.

        A loader gets an empty shelf for its bulky data. The shelves of one process together
        keep at most `memory_limit` bytes in memory.
        """

    def keep(self, states: Sequence[State]) -> Keyed[State]:
        """Hand each state to an owner. Its key is its place in `states`."""
        from relfit.runtime.keyed import Logged

        return Logged(self, states)

    def group(self, *, memory_limit: float) -> WorkerGroup:
        """The workers as a team. Each keeps at most `memory_limit` bytes of arrays in memory."""
        return SingleRank(memory_limit)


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


def combine(terms: Iterable[tuple[complex, Sums]]) -> Sums:
    """The sum of weight × part, in the order given and in new arrays.

    Values that are not finite stay so, without a warning: they are how a solver rejects a step.
    """
    total: Sums = {}
    for weight, part in terms:
        with np.errstate(all="ignore"):
            for name, value in part.items():
                # A code's weights cancel, which single precision would not survive.
                term = value * (1 if weight == 1 else np.asarray(weight))
                total[name] = total[name] + term if name in total else term
    return total
