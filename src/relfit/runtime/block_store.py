"""Arrays by key: the latest used in memory, and the rest on disk."""

import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Set
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from relfit.runtime.spill import spilling

Array = NDArray[Any]

_GLANCE_SECONDS = 0.2


class _Stored(NamedTuple):
    position: int
    size: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class BlockStore:
    """Threads may share it. An array must not change once it is in, so it is written once at most.

    An array with a negative key is a spare copy, and goes straight to disk.
    """

    def __init__(self, budget: float):
        self._budget, self._held = budget, 0
        self._memory: dict[int, Array] = {}
        self._disk: dict[int, _Stored] = {}
        self._gaps: defaultdict[int, list[int]] = defaultdict(list)
        self._file: IO[bytes] | None = None
        self._changed = threading.Condition()

    def put(self, key: int, array: Array) -> None:
        with self._changed:
            self.drop(key)
            if key < 0:
                self._write(key, array)
            else:
                self._hold(key, array)
            self._changed.notify_all()

    def get(self, key: int, check: Callable[[], None]) -> Array:
        """Wait for an array, for as long as `check` does not raise."""
        with self._changed:
            while key not in self._memory and key not in self._disk:
                check()
                self._changed.wait(_GLANCE_SECONDS)
            if (array := self._release(key)) is None:
                array = self._read(self._disk[key])
            if key >= 0:
                self._hold(key, array)
            return array

    def drop(self, key: int) -> None:
        with self._changed:
            self._release(key)
            if stored := self._disk.pop(key, None):
                self._gaps[stored.size].append(stored.position)

    def keep_only(self, keys: Set[int]) -> None:
        with self._changed:
            for key in (self._memory.keys() | self._disk.keys()) - keys:
                self.drop(key)

    def close(self) -> None:
        with self._changed:
            self.keep_only(set())
            if self._file:
                self._file.close()

    def _hold(self, key: int, array: Array) -> None:
        self._memory[key] = array
        self._held += array.nbytes
        while self._held > self._budget:
            oldest = next(iter(self._memory))
            if oldest not in self._disk:
                self._write(oldest, self._memory[oldest])
            self._release(oldest)

    def _release(self, key: int) -> Array | None:
        array = self._memory.pop(key, None)
        self._held -= 0 if array is None else array.nbytes
        return array

    def _write(self, key: int, array: Array) -> None:
        with spilling():
            self._file = self._file or tempfile.TemporaryFile(prefix="relfit-")  # noqa: SIM115
            gaps = self._gaps[array.nbytes]
            position = self._file.seek(gaps.pop()) if gaps else self._file.seek(0, 2)
            self._file.write(bytes_of(array))
            self._file.flush()
        self._disk[key] = _Stored(position, array.nbytes, array.shape, array.dtype)

    def _read(self, stored: _Stored) -> Array:
        file: Any = self._file
        array = np.empty(stored.shape, stored.dtype)
        file.seek(stored.position)
        file.readinto(bytes_of(array))
        return array


def bytes_of(array: Array) -> memoryview:
    """The array's own memory, if that is contiguous."""
    return np.ravel(array).view(np.uint8).data
