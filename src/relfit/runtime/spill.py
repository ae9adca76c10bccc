"""A partition's blocks: in memory while they fit, and on disk beyond that."""

import dataclasses
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from relfit.errors import Error

Item = TypeVar("Item")


class Abandoned(Exception):
    """Stops a worker whose result nobody waits for any more."""


class _Spilled(NamedTuple):
    shell: Any
    position: int
    arrays: dict[str, tuple[tuple[int, ...], np.dtype[Any]]]
    changes_made: int


class SpillBuffer(Generic[Item]):
    """A list of dataclass instances whose NumPy fields spill to disk beyond `budget` bytes.

    The spill file lies in the system's temporary folder and has no name there, so the system
    takes it back however the process ends.
    """

    def __init__(self, budget: int):
        self._budget = budget
        self._held = 0
        self._items: list[Item | _Spilled] = []
        self._changes: list[Callable[[Any], Any]] = []
        self._file: IO[bytes] | None = None
        self._abandoned = False

    def append(self, item: Item) -> None:
        """Add an item at the end."""
        self._checkpoint()
        self._items.append(self._admit(item))

    def map(self, change: Callable[[Item], Any]) -> None:
        """Replace each item by `change(item)`.

        Items on disk are changed each time they are read, which is cheaper than writing them
        again. So `change` must depend on nothing but its item.
        """
        self._changes.append(change)
        for index, item in enumerate(self._items):
            if not isinstance(item, _Spilled):
                self._checkpoint()
                self._held -= _size(item)
                self._items[index] = self._admit(change(item))

    def shrink(self, share: float) -> None:
        """Keep only this share of the budget, and spill what no longer fits."""
        self._budget = int(self._budget * share)
        for index, item in reversed(list(enumerate(self._items))):
            if self._held > self._budget and not isinstance(item, _Spilled):
                self._held -= _size(item)
                self._items[index] = self._admit(item)

    def __iter__(self) -> Iterator[Item]:
        for item in self._items:
            self.check()
            yield self._read(item) if isinstance(item, _Spilled) else item

    def __len__(self) -> int:
        return len(self._items)

    def check(self) -> None:
        """Raise `Abandoned` if nobody waits for the work in hand."""
        self._checkpoint()

    def abandon(self) -> None:
        """Make the thread that works on this shelf stop at its next item."""
        self._abandoned = True

    def close(self) -> None:
        """Free the memory and the disk."""
        self._items.clear()
        if self._file:
            self._file.close()

    def _checkpoint(self) -> None:
        if self._abandoned:
            raise Abandoned

    def _admit(self, item: Item) -> Item | _Spilled:
        if self._held + _size(item) <= self._budget:
            self._held += _size(item)
            return item
        with spilling():
            return self._write(item)

    def _write(self, item: Any) -> _Spilled:
        if self._file is None:
            self._file = tempfile.TemporaryFile(prefix="relfit-")  # noqa: SIM115
        position = self._file.seek(0, 2)
        arrays = _arrays(item)
        for array in arrays.values():
            self._file.write(np.ascontiguousarray(array).data)
        self._file.flush()
        shell = dataclasses.replace(item, **dict.fromkeys(arrays))
        forms = {name: (array.shape, array.dtype) for name, array in arrays.items()}
        return _Spilled(shell, position, forms, len(self._changes))

    def _read(self, spilled: _Spilled) -> Any:
        file: Any = self._file
        file.seek(spilled.position)
        arrays = {name: np.empty(*form) for name, form in spilled.arrays.items()}
        for array in arrays.values():
            file.readinto(array.data)
        item = dataclasses.replace(spilled.shell, **arrays)
        for change in self._changes[spilled.changes_made :]:
            item = change(item)
        return item


@contextmanager
def spilling() -> Iterator[None]:
    """Say what to do when the temporary folder fails."""
    try:
        yield
    except OSError as error:
        raise Error(
            f"cannot spill to {tempfile.gettempdir()}: {error.strerror}. "
            "Set TMPDIR to a folder with more room, or raise memory_limit."
        ) from error


def _arrays(item: Any) -> dict[str, NDArray[Any]]:
    return {name: value for name, value in vars(item).items() if isinstance(value, np.ndarray)}


def _size(item: Any) -> int:
    return sum(array.nbytes for array in _arrays(item).values())
