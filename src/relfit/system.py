"""What differs between operating systems and containers: cores, folders, flushing and ports."""

import ctypes
import errno
import mmap
import os
import select
import socket
import sys
import threading
import time
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import cache
from pathlib import Path

_MAP_FIXED = 0x10
_REPLACE_PAUSES = (0.01, 0.05, 0.25, 1.0, 2.0)
_THREAD_VARIABLES = ("MKL_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def usable_cores() -> int:
    """How many cores this process can keep busy, given its affinity and its container's quota."""
    from loky import cpu_count

    return int(cpu_count())


@cache
def bound_thread_pools() -> None:
    """Hold Arrow and BLAS to the container's CPU quota. They size their pools by the host."""
    affinity = getattr(os, "sched_getaffinity", None)
    if affinity is None or (cores := usable_cores()) >= len(affinity(0)):
        return
    import pyarrow as pa
    from threadpoolctl import ThreadpoolController

    pa.set_cpu_count(min(pa.cpu_count(), cores))
    for library in ThreadpoolController().lib_controllers:
        library.set_num_threads(min(library.num_threads, cores))
    # For a library that is loaded later, such as SciPy's own BLAS.
    if os.environ.keys().isdisjoint(_THREAD_VARIABLES):
        os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(cores)))


@cache
def keep_freed_memory() -> None:
    """Spare a loop the page faults of getting its arrays from the system again at every step.

    glibc keeps free memory up to twice the largest block that it has unmapped, of 32 MB at most.
    """
    import numpy as np

    np.empty(31 << 20, np.uint8)


def release_freed_memory() -> None:
    """glibc keeps freed arrays of up to 32 MB, in a heap for each thread, until it is asked."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def map_file(descriptor: int) -> mmap.mmap:
    """A whole file, to read. The map outlasts the descriptor, and holds no other.

    Python's own map of a file would hold one, and macOS allows a process 256.
    """
    if sys.platform == "win32":
        return mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
    import numpy as np

    pages = mmap.mmap(-1, os.fstat(descriptor).st_size, mmap.MAP_PRIVATE, mmap.PROT_READ)
    start = np.frombuffer(pages, np.uint8).ctypes.data
    place = ctypes.c_void_p(start), ctypes.c_size_t(len(pages))
    map_over = ctypes.CDLL(None, use_errno=True).mmap
    map_over.restype = ctypes.c_void_p
    flags = mmap.MAP_SHARED | _MAP_FIXED
    if map_over(*place, mmap.PROT_READ, flags, descriptor, ctypes.c_int64(0)) != start:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return pages


def cache_folder() -> Path | None:
    """Where programs keep what they can make again. None for a user without a home."""
    if chosen := os.environ.get("XDG_CACHE_HOME"):
        return Path(chosen)
    usual = {"darwin": "Library/Caches", "win32": "AppData/Local"}.get(sys.platform, ".cache")
    try:
        return Path.home() / usual
    except RuntimeError:
        return None


def sync_file(descriptor: int) -> None:
    """Return once a file's bytes would survive a power cut."""
    if sys.platform == "darwin":
        import fcntl

        # There, fsync leaves the bytes in the drive's cache. Network drives offer nothing better.
        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def sync_folder(folder: Path) -> None:
    """Put a folder's new names on disk. Windows cannot open a folder, and NTFS logs renames."""
    if sys.platform == "win32":
        return
    with suppress(OSError):  # Some file systems refuse.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            sync_file(descriptor)
        finally:
            os.close(descriptor)


def replace_file(source: Path, target: Path) -> None:
    """Rename atomically. Windows refuses while a reader or a virus scanner has either file open."""
    for pause in _REPLACE_PAUSES if sys.platform == "win32" else ():
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(pause)
    source.replace(target)


def is_closed_pipe(error: OSError) -> bool:
    """Whether a write failed since its reader has gone. Windows calls that an invalid argument."""
    is_invalid = error.errno == errno.EINVAL and not error.filename
    return isinstance(error, BrokenPipeError) or (sys.platform == "win32" and is_invalid)


def is_windows() -> bool:
    return sys.platform == "win32"


def reserve_address(listener: socket.socket) -> None:
    """Before `bind`: let a server restart at once, but never share its port with another."""
    if sys.platform == "win32":
        # There, SO_REUSEADDR lets a second program take over a port that is in use.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_EXCLUSIVEADDRUSE, 1)
    else:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)


class TimedReader:
    """Reads up to `size` bytes at a time from a pipe, a terminal or a file, with a timeout."""

    def __init__(self, descriptor: int, size: int):
        self._descriptor, self._size = descriptor, size
        self._pending: Future[bytes] | None = None

    def read(self, seconds: float) -> bytes | None:
        """The bytes that are ready: None after a timeout, and empty at the end of the input."""
        if sys.platform == "win32":
            return self._read_on_thread(seconds)
        is_ready = select.select([self._descriptor], [], [], seconds)[0]
        return os.read(self._descriptor, self._size) if is_ready else None

    def _read_on_thread(self, seconds: float) -> bytes | None:
        """Windows can `select` on sockets alone."""

        def read(result: Future[bytes]) -> None:
            try:
                result.set_result(os.read(self._descriptor, self._size))
            except OSError as error:
                result.set_exception(error)

        if self._pending is None:
            self._pending = Future()
            threading.Thread(target=read, args=[self._pending], daemon=True).start()
        if not wait([self._pending], seconds).done:
            return None
        done, self._pending = self._pending, None
        return done.result()
