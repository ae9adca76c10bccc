"""A partition's blocks: in memory while they fit, and on disk beyond that."""

import dataclasses
import mmap
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, Generic, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from relfit import system
from relfit.errors import Error

Array = NDArray[Any]
Item = TypeVar("Item")

_MIN_MAPPED_BYTES = 2 << 20  # Each mapping holds a file descriptor, so small arrays are copied.


class Cancelled(Exception):
    """Stops work whose result is no longer wanted."""


class SpilledArray(NamedTuple):
    position: int
    nbytes: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class SpillFile:
    """Arrays in a temporary file. It has no name, so it goes however the process ends.

    Each array starts at a multiple of `alignment` bytes. With 1, they follow each other directly.
    """

    def __init__(self, alignment: int = 64) -> None:
        self._file: Any = None
        self._alignment = alignment
        self._gaps: defaultdict[int, list[int]] = defaultdict(list)

    @property
    def is_empty(self) -> bool:
        return self._file is None

    def write(self, array: Array) -> SpilledArray:
        try:
            self._file = self._file or tempfile.TemporaryFile(prefix="relfit-")  # noqa: SIM115
            gaps = self._gaps[array.nbytes]
            end = self._file.seek(0, 2)
            position = self._file.seek(gaps.pop() if gaps else end + -end % self._alignment)
            self._file.write(bytes_of(array))
            self._file.flush()
        except OSError as error:
            raise Error(
                f"cannot spill to {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder with more room, or raise memory_limit."
            ) from error
        return SpilledArray(position, array.nbytes, array.shape, array.dtype)

    def read(self, spilled: SpilledArray) -> Array:
        array = np.empty(spilled.shape, spilled.dtype)
        self._file.seek(spilled.position)
        self._file.readinto(bytes_of(array))
        return array

    def mapped(self) -> mmap.mmap:
        """All that has been written. It outlasts `close`."""
        return system.map_file(self._file.fileno())

    def view(self, spilled: SpilledArray) -> Array:
        """As `read`, but only the pages that are used are read. It is valid until `free`."""
        if spilled.nbytes < _MIN_MAPPED_BYTES:
            return self.read(spilled)
        lead = spilled.position % mmap.ALLOCATIONGRANULARITY
        size, start = lead + spilled.nbytes, spilled.position - lead
        pages = mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_COPY, offset=start)
        return np.frombuffer(pages, spilled.dtype, offset=lead).reshape(spilled.shape)

    def free(self, spilled: SpilledArray) -> None:
        """Let a later array of the same size take its place."""
        self._gaps[spilled.nbytes].append(spilled.position)

    def close(self) -> None:
        if self._file:
            self._file.close()


class _SpilledItem(NamedTuple):
    without_arrays: Any
    arrays: dict[str, SpilledArray]
    changes_made: int


class SpillBuffer(Generic[Item]):
    """A list of dataclass instances whose NumPy fields spill to disk beyond `budget` bytes.

    Work on it raises `Cancelled` between two items while `interrupted()` is true.
    """

    def __init__(self, budget: int, interrupted: Callable[[], bool]):
        self._budget, self._held = budget, 0
        self._items: list[Item | _SpilledItem] = []
        self._changes: list[Callable[[Any], Any]] = []
        self._file = SpillFile()
        self._interrupted = interrupted
        self.digest: list[Item] | None = None
        """A few small items that the owner made from these. Any change forgets them."""

    def append(self, item: Item) -> None:
        self.check()
        self.digest = None
        self._items.append(self._admit(item))

    def map(self, change: Callable[[Item], Any]) -> None:
        """Replace each item by `change(item)`.

        Items on disk are changed each time they are read, which is cheaper than writing them
        again. So `change` must depend on nothing but its item.
        """
        self._changes.append(change)
        self.digest = None
        for index, item in enumerate(self._items):
            if not isinstance(item, _SpilledItem):
                self.check()
                self._held -= _size(item)
                self._items[index] = self._admit(change(item))

    def rewrite(self, change: Callable[[Item], Any]) -> None:
        """As `map`, for a change that costs more than to write the items on disk again."""
        self.digest = None
        for index, item in enumerate(self._items):
            self.check()
            if isinstance(item, _SpilledItem):
                changed = change(self._read(item, self._file.read))
                for array in item.arrays.values():
                    self._file.free(array)
            else:
                self._held -= _size(item)
                changed = change(item)
            self._items[index] = self._admit(changed)

    def shrink(self, share: float) -> None:
        """Keep only this share of the budget, and spill what no longer fits."""
        self._budget = int(self._budget * share)
        for index, item in reversed(list(enumerate(self._items))):
            if self._held > self._budget and not isinstance(item, _SpilledItem):
                self._held -= _size(item)
                self._items[index] = self._admit(item)

    def __iter__(self) -> Iterator[Item]:
        for item in self._items:
            self.check()
            yield self._read(item, self._file.view) if isinstance(item, _SpilledItem) else item

    def __len__(self) -> int:
        return len(self._items)

    @property
    def has_spilled(self) -> bool:
        return not self._file.is_empty

    def check(self) -> None:
        """Raise `Cancelled` if the work on this buffer should stop."""
        if self._interrupted():
            raise Cancelled

    def close(self) -> None:
        """Free the memory and the disk."""
        self._items.clear()
        self._file.close()

    def _admit(self, item: Any) -> Item | _SpilledItem:
        if self._held + _size(item) <= self._budget:
            self._held += _size(item)
            return cast(Item, item)
        arrays = {name: self._file.write(array) for name, array in _arrays(item).items()}
        without_arrays = dataclasses.replace(item, **dict.fromkeys(arrays))
        return _SpilledItem(without_arrays, arrays, len(self._changes))

    def _read(self, spilled: _SpilledItem, read: Callable[[SpilledArray], Array]) -> Any:
        arrays = {name: read(array) for name, array in spilled.arrays.items()}
        item = dataclasses.replace(spilled.without_arrays, **arrays)
        for change in self._changes[spilled.changes_made :]:
            item = change(item)
        return item


def bytes_of(array: Array) -> memoryview:
    """The array's bytes in C order: its own memory if that is contiguous, or else a copy."""
    return np.ravel(array).view(np.uint8).data


def _arrays(item: Any) -> dict[str, Array]:
    return {name: value for name, value in vars(item).items() if isinstance(value, np.ndarray)}


def _size(item: Any) -> int:
    return sum(array.nbytes for array in _arrays(item).values())
