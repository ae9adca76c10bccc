"""The interface between an algorithm and the threads or workers that run it.

Every function passed to it must be deterministic and picklable: a runtime may run it on
several copies of a partition, or again after losing a worker.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, Self, TypeVar

from relfit.runtime.group import WorkerGroup
from relfit.runtime.spill import SpillBuffer

State = TypeVar("State")
Result = TypeVar("Result")

Sums = dict[str, Any]
"""Named floats and float arrays. Every partition gives the same names and shapes."""

Arguments = tuple[Any, ...]


class Placed(ABC, Generic[State]):
    """A table's partitions, which stay on their workers until `close`."""

    approximates: bool = False
    """Whether `sum(..., exact=False)` may differ from the exact sum."""
    threads = 1
    """How many jobs `together` runs at once."""

    def together(self, jobs: Sequence[Callable[[], Result]]) -> list[Result]:
        """Run jobs in this process, on the partitions' threads if it has them."""
        return [job() for job in jobs]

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
    """Mutable states with keys 0, 1, ..., each kept by the worker that owns its key.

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
        """Ask several keys in parallel, each with its own arguments."""

    @abstractmethod
    def change_each(
        self, function: Callable[..., Result], arguments: Mapping[int, Arguments]
    ) -> dict[int, Result]:
        """Change several keys in parallel, each with its own arguments."""


class Runtime(ABC):
    """Workers that hold partitions."""

    @property
    def closed(self) -> bool:
        """Whether the workers have been shut down."""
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

        A loader gets an empty `SpillBuffer` for its bulky data. The buffers of one process together
        keep at most `memory_limit` bytes in memory.
        """

    @abstractmethod
    def keep(self, states: Sequence[State]) -> Keyed[State]:
        """Hand the states to workers. A state's key is its index in `states`."""

    def group(self, *, memory_limit: float) -> WorkerGroup:
        """The workers as ranks, each with at most `memory_limit` bytes of arrays in memory."""
        return WorkerGroup(memory_limit)
