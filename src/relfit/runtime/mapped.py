"""Arrays that lie in a temporary file, and are read through the operating system's cache."""

import mmap
import threading
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager

import numpy as np

from relfit.runtime.spill import Array, SpillFile

_RELEASE_SECONDS = 0.02


class MappedArrays:
    """A page that has been read counts as this process's memory until it is released."""

    def __init__(self) -> None:
        self._maps: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
        self._lock = threading.Lock()

    def of(self, file: SpillFile) -> Array:
        """The bytes of a file. Once it is closed, its space is freed with the last view of them."""
        mapped = file.mapped()
        with self._lock:
            self._maps.add(mapped)
        return np.frombuffer(mapped, np.uint8)

    def copy_of(self, vector: Array) -> Array:
        """The same values, in a file of their own."""
        with closing(SpillFile()) as file:
            file.write(vector)
            return self.of(file).view(vector.dtype)

    def has(self, array: Array) -> bool:
        """Whether an array is a view of one of the files."""
        while isinstance(array.base, np.ndarray):
            array = array.base
        return isinstance(array.base, memoryview) and isinstance(array.base.obj, mmap.mmap)

    @contextmanager
    def releasing(self) -> Iterator[None]:
        """Inside this block, pages are released soon after they are read."""
        ended = threading.Event()

        def release() -> None:
            while not ended.wait(_RELEASE_SECONDS):
                self._release()

        threading.Thread(target=release, daemon=True).start()
        try:
            yield
        finally:
            ended.set()

    def _release(self) -> None:
        if hasattr(mmap, "MADV_DONTNEED"):  # Windows trims a process's pages by itself.
            with self._lock:
                maps = list(self._maps)
            for mapped in maps:
                mapped.madvise(mmap.MADV_DONTNEED)
