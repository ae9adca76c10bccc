"""Share `memory_limit` between the rows that are kept and the threads that read them."""

import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

from relfit.io import Part, Source
from relfit.io.arrow import MAX_BYTES, MAX_ROWS
from relfit.runtime import Placed, Runtime, SpillBuffer, Threads
from relfit.runtime.interface import State

_FREE_BYTES = 50_000_000
"""What reading may hold on top of the limit."""
_BATCHES_IN_HAND = 4  # The last and the next, each as it was decoded and as it is kept.
# A batch keeps its whole row group while the next is decoded, and the allocator lags by another.
_GROUPS_IN_HAND = 3


def place_rows(
    source: Source,
    columns: Sequence[str],
    load: Callable[[int, Part, SpillBuffer[Any]], State],
    runtime: Runtime,
    memory_limit: int,
) -> Placed[State]:
    """Run `load(index, part, buffer)` for each partition of the source.

    What reading holds beyond `_FREE_BYTES` is taken from the buffers. Where that would leave them
    nothing, the source is read in its leanest way, and failing that by fewer threads at a time.
    """
    count, room = runtime.partitions, memory_limit + _FREE_BYTES
    threads = count if isinstance(runtime, Threads) else 1  # Each process has the whole limit.
    for lean in False, True:
        parts = source._parts(columns, count, lean)
        batch = min(8 * len(columns) * min(parts[0].rows, MAX_ROWS), MAX_BYTES)
        readers = min(threads, len(parts))
        each = _BATCHES_IN_HAND * batch + max(part.held for part in parts)
        shared = sorted({x for part in parts for x in part.shared})[-_GROUPS_IN_HAND * readers :]
        if (held := readers * each + sum(size for size, _ in shared)) <= room:
            break
    turns = _Turns(threading.Semaphore(max(1, int(readers * room / held))) if held > room else None)
    loaders = [partial(turns.run, load, index, part) for index, part in enumerate(parts)]
    return runtime.place(loaders, memory_limit=int(min(memory_limit, max(room - held, 0))))


@dataclass(frozen=True)
class _Turns:
    """Lets only so many threads read at once. A copy in another process has no need to."""

    semaphore: threading.Semaphore | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Turns, ()

    def run(self, load: Callable[..., State], *arguments: Any) -> State:
        with self.semaphore or nullcontext():
            return load(*arguments)
