"""The codes of integer ids, for a whole column at once.

A dict of a million ids misses the CPU's cache several times for each, and waits for each miss.
"""

import numpy as np

from relfit.arrays import Codes
from relfit.kernels import simd
from relfit.kernels.jit import as_int64, inline_kernel, no_alloc_kernel
from relfit.recommend.state.interactions import Counts, hash64

UNKNOWN = -1
_AHEAD = 16


class CodeCache:
    """A hash table with linear probing, at most 3/4 full. A bucket holds an id and its code."""

    def __init__(self) -> None:
        self._buckets, self._used = _empty(0), 0

    def find(self, ids: Counts) -> Codes:
        """Each id's code, or `UNKNOWN`."""
        _find(self._buckets, ids, codes := np.empty(len(ids), np.int32))
        return codes

    def add(self, ids: Counts, codes: Codes) -> None:
        """The ids are distinct, and not here yet."""
        self._used += len(ids)
        if 4 * self._used > 3 * len(self._buckets):
            old, self._buckets = self._buckets, _empty(self._used)
            _add(self._buckets, old)
        _add(self._buckets, np.stack([ids, codes], axis=1))


def _empty(room: int) -> Counts:
    return np.full((16 << (room // 12).bit_length(), 2), UNKNOWN, np.int64)


@no_alloc_kernel
def _find(buckets: Counts, ids: Counts, codes: Codes) -> None:
    for k in range(len(ids)):
        simd.prefetch(buckets, 2 * _home(buckets, ids[min(k + _AHEAD, len(ids) - 1)]))
        codes[k] = buckets[_bucket(buckets, ids[k]), 1]


@no_alloc_kernel
def _add(buckets: Counts, entries: Counts) -> None:
    for k in range(len(entries)):
        if entries[k, 1] != UNKNOWN:
            bucket = _bucket(buckets, entries[k, 0])
            buckets[bucket, 0], buckets[bucket, 1] = entries[k, 0], entries[k, 1]


@inline_kernel
def _home(buckets: Counts, id_: int) -> int:
    return as_int64(hash64(id_)) & len(buckets) - 1


@inline_kernel
def _bucket(buckets: Counts, id_: int) -> int:
    bucket = _home(buckets, id_)
    while buckets[bucket, 0] != id_ and buckets[bucket, 1] != UNKNOWN:
        bucket = bucket + 1 & len(buckets) - 1
    return bucket
