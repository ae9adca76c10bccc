"""Arrays by key: the most recently used in memory, and the rest on disk."""

import threading
from collections.abc import Callable, Set

from relfit import system
from relfit.runtime.spill import Array, SpilledArray, SpillFile

_POLL_SECONDS = 0.2
_MAX_FREED_BYTES = 64 << 20


class BlockStore:
    """A thread-safe store. An array must not change after `put`, so it is spilled once at most.

    An array with a negative key is a replica of another rank's, and goes straight to disk.
    """

    def __init__(self, budget: float):
        self._budget, self._held, self._freed = budget, 0, 0
        self._memory: dict[int, Array] = {}
        self._disk: dict[int, SpilledArray] = {}
        self._file = SpillFile()
        self._changed = threading.Condition()

    def put(self, key: int, array: Array) -> None:
        with self._changed:
            self.drop(key)
            if key < 0:
                self._disk[key] = self._file.write(array)
            else:
                self._hold(key, array)
            self._changed.notify_all()

    def get(self, key: int, check: Callable[[], None]) -> Array:
        """Wait for an array, for as long as `check` does not raise."""
        with self._changed:
            while key not in self._memory and key not in self._disk:
                check()
                self._changed.wait(_POLL_SECONDS)
            if (array := self._release(key)) is None:
                array = self._file.read(self._disk[key])
            if key >= 0:
                self._hold(key, array)
            return array

    def drop(self, key: int) -> None:
        with self._changed:
            self._release(key)
            if spilled := self._disk.pop(key, None):
                self._file.free(spilled)

    def keep_only(self, keys: Set[int]) -> None:
        with self._changed:
            for key in (self._memory.keys() | self._disk.keys()) - keys:
                self.drop(key)

    def close(self) -> None:
        with self._changed:
            self.keep_only(set())
            self._file.close()

    def _hold(self, key: int, array: Array) -> None:
        self._memory[key] = array
        self._held += array.nbytes
        if self._held > self._budget and self._freed > _MAX_FREED_BYTES:
            system.release_freed_memory()
            self._freed = 0
        while self._held > self._budget:
            oldest = next(iter(self._memory))
            if oldest not in self._disk:
                self._disk[oldest] = self._file.write(self._memory[oldest])
            self._release(oldest)

    def _release(self, key: int) -> Array | None:
        if (array := self._memory.pop(key, None)) is not None:
            self._held -= array.nbytes
            self._freed += array.nbytes
        return array
