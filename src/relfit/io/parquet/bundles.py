"""A row group that is decoded once, a few columns at a time, by all the threads that want it."""

import itertools
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa

from relfit.io.arrow import batch_of
from relfit.io.spooling import Spool

_BUNDLE_BYTES = 1_000_000
_MIN_BUNDLES = 16  # So that threads can share the work.


def bundle_size(columns: int, total_bytes: float) -> int:
    """How many columns to decode at once: one, unless they are short."""
    return max(int(columns / max(total_bytes / _BUNDLE_BYTES, _MIN_BUNDLES)), 1)


class SharedBundles:
    """The decoded columns wait in memory, or in a temporary file if they are `spooled`."""

    def __init__(self, columns: list[str], size: int, spooled: bool):
        self._bundles = [columns[start : start + size] for start in range(0, len(columns), size)]
        self._locks = [threading.Lock() for _ in self._bundles]
        self._spool = Spool(pa.schema([]), []) if spooled else None
        self._decoded: dict[int, list[Callable[[], pa.RecordBatch]]] = {}

    def decode(self, read: Callable[[list[str]], Iterable[pa.RecordBatch]]) -> None:
        """Take the bundles that no other thread has taken, and then wait for the rest."""
        for wait, (index, lock) in itertools.product((False, True), enumerate(self._locks)):
            if lock.acquire(blocking=wait):
                try:
                    if index not in self._decoded:
                        self._decoded[index] = list(map(self._kept, read(self._bundles[index])))
                finally:
                    lock.release()

    def batches(self, step: int) -> Iterator[pa.RecordBatch]:
        """The bundles side by side, `step` rows at most. Their own batches may end anywhere."""
        streams = [(load() for load in self._decoded[i]) for i in range(len(self._bundles))]
        pieces: list[Any] = [next(stream, None) for stream in streams]
        names = [name for piece in pieces for name in piece.schema.names]
        while pieces[0] is not None:
            rows = min(map(len, pieces))
            joined = batch_of([x for part in pieces for x in part[:rows].columns], names, rows)
            yield from (joined[start : min(start + step, rows)] for start in range(0, rows, step))
            del joined
            pieces = [
                piece.slice(rows) if len(piece) > rows else next(stream, None)
                for piece, stream in zip(pieces, streams, strict=True)
            ]

    def _kept(self, batch: pa.RecordBatch) -> Callable[[], pa.RecordBatch]:
        if self._spool is None:
            return lambda: batch
        return partial(self._spool.batch, self._spool.append(batch))
