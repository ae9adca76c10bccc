"""The default runtime: a thread of this process for each partition."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

from threadpoolctl import ThreadpoolController

from relfit import system
from relfit.arguments import whole
from relfit.runtime.interface import Arguments, Keyed, Placed, Result, Runtime, State, Sums
from relfit.runtime.spill import SpillBuffer

_limiting, _restoring = threading.Lock(), ExitStack()
_counts: dict[object, int] = {}


class Threads(Runtime):
    """`threads` workers, by default one for each core that this process may use."""

    def __init__(self, threads: int | None = None):
        system.bound_thread_pools()
        self._threads = system.usable_cores() if threads is None else whole("threads", threads, 1)

    @property
    def partitions(self) -> int:
        return self._threads

    def place(
        self, loaders: Sequence[Callable[[SpillBuffer[Any]], State]], *, memory_limit: int
    ) -> Placed[State]:
        return _ThreadPartitions(loaders, memory_limit, self._threads)

    def keep(self, states: Sequence[State]) -> Keyed[State]:
        return _LocalStates(states, self._threads)


class _LocalStates(Keyed[State]):
    """A call to one key runs on the caller's thread, since a hand-over would cost far more."""

    def __init__(self, states: Sequence[State], threads: int):
        self._states = list(states)
        self._threads = threads

    def ask(self, key: int, function: Callable[..., Result], *arguments: Any) -> Result:
        return function(self._states[key], *arguments)

    def tell(self, key: int, function: Callable[..., object], *arguments: Any) -> None:
        function(self._states[key], *arguments)

    def ask_each(
        self, function: Callable[..., Result], arguments: Mapping[int, Arguments]
    ) -> dict[int, Result]:
        def call(key: int) -> Result:
            return function(self._states[key], *arguments[key])

        if min(len(arguments), self._threads) <= 1:
            return {key: call(key) for key in arguments}
        with ThreadPoolExecutor(self._threads, thread_name_prefix="relfit") as pool:
            return dict(zip(arguments, pool.map(call, arguments), strict=True))

    change_each = ask_each


class _ThreadPartitions(Placed[State]):
    def __init__(
        self,
        loaders: Sequence[Callable[[SpillBuffer[Any]], State]],
        memory_limit: int,
        threads: int,
    ):
        self.threads = threads
        self._pool = ThreadPoolExecutor(threads, thread_name_prefix="relfit")
        self._closed = threading.Event()
        self._buffers: list[SpillBuffer[Any]] = [
            SpillBuffer(memory_limit // len(loaders), self._closed.is_set) for _ in loaders
        ]
        self._states = self.together(list(map(partial, loaders, self._buffers)))

    def sum(self, function: Callable[[State], Sums], *, exact: bool = True) -> Sums:
        total: Sums = {}
        for part in self.gather(function):
            for name, value in part.items():
                if name in total:
                    total[name] += value
                else:
                    total[name] = value
        return total

    def gather(self, function: Callable[[State], Result]) -> list[Result]:
        return self.together([partial(function, state) for state in self._states])

    def update(self, function: Callable[[State], None]) -> None:
        self.gather(function)

    def close(self) -> None:
        self._closed.set()
        self._pool.shutdown(cancel_futures=True)
        for buffer in self._buffers:
            buffer.close()
        self._states = []
        self._release_memory_if_short()

    def together(self, jobs: Sequence[Callable[[], Result]]) -> list[Result]:
        # BLAS threads inside worker threads fight for the same cores, and run many times slower.
        with blas_threads(1):
            try:
                return [future.result() for future in [self._pool.submit(job) for job in jobs]]
            except BaseException:
                self.close()
                raise
            finally:
                self._release_memory_if_short()

    def _release_memory_if_short(self) -> None:
        """What a pass frees would otherwise stay on top of the limit."""
        if any(buffer.has_spilled for buffer in self._buffers):
            system.release_freed_memory()


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Limit BLAS to `count` threads inside a `with` block.

    The limit is the whole process's, and blocks on several threads may end in any order. So the
    latest that is still open decides, and the last to end restores what the first found.
    """
    with _limiting:
        if not _counts:
            _restoring.callback(_limit_blas(count).restore_original_limits)
        elif count != _latest_count():
            _limit_blas(count)
        _counts[key := object()] = count
    try:
        yield
    finally:
        with _limiting:
            before = _latest_count()
            del _counts[key]
            if not _counts:
                _restoring.close()
            elif _latest_count() != before:
                _limit_blas(_latest_count())


def _latest_count() -> int:
    return next(reversed(_counts.values()))


def _limit_blas(count: int) -> Any:
    return _thread_pools().limit(limits=count, user_api="blas")


@cache
def _thread_pools() -> Any:
    # SciPy brings a BLAS of its own, and the controller sees only the libraries already loaded.
    import scipy.linalg  # noqa: F401

    return ThreadpoolController()
