"""Counts of the whole grid's events by item, each kept in order as a binary max-heap.

Chart FALLBACK completes short lists. It adds the events' weights, and passes over an event if one
of the item's last few had the same user and kind. The others are the baselines of an evaluation,
and count each positive event: EVER without decay, and the rest under `HALF_LIVES`.
"""

from typing import NamedTuple

import numpy as np

from relfit.arrays import Codes, Floats
from relfit.kernels import simd
from relfit.kernels.jit import as_int64, inline_kernel, no_alloc_kernel
from relfit.recommend.state.interactions import Counts

FALLBACK, EVER = range(2)
HALF_LIVES = (np.inf, 16384.0, 2048.0, 256.0)  # in events, from chart EVER on
CHARTS = EVER + len(HALF_LIVES)
UNLISTED = -1.0
"""The FALLBACK count of an item that has had no event, and is not in the catalogue."""
EVENTS, EPOCH_END = range(2)  # of `clock`

_GROWTH = 2 ** (1 / np.array([np.inf, *HALF_LIVES]))
_LARGEST_UNIT = 2.0**400
_VOTERS = 4
_LONGEST_EPOCH = 1 << 16


class Popularity(NamedTuple):
    """Of equal counts, the older item ranks first."""

    counts: Floats  # (CHARTS, items), times the chart's unit
    units: Floats  # (CHARTS,): what an event adds. It grows, in place of every count shrinking
    voters: Codes  # (items, 4): hashes of the user and kind of the last events that FALLBACK took
    settled: Floats  # (items,): FALLBACK as the last epoch ended, which orders a large category
    clock: Counts
    heaps: Codes  # (CHARTS, items)
    places: Codes  # (CHARTS, items): each item's position in the heap


SAVED = ("counts", "units", "voters", "settled", "clock")


def new_popularity(items: int) -> Popularity:
    counts = np.zeros((CHARTS, items))
    counts[FALLBACK] = UNLISTED
    heaps = np.tile(np.arange(items, dtype=np.int32), (CHARTS, 1))
    voters, clock = np.zeros((items, _VOTERS), np.int32), np.zeros(2, np.int64)
    settled = counts[FALLBACK].copy()
    return Popularity(counts, np.ones(CHARTS), voters, settled, clock, heaps, heaps.copy())


def resized(old: Popularity, items: int) -> Popularity:
    """A copy with room for this many items. Any that it drops must be unused."""
    new = new_popularity(items)
    for name in Popularity._fields:
        own, other = getattr(new, name), getattr(old, name)
        shared = tuple(map(slice, np.minimum(own.shape, other.shape)))
        own[shared] = other[shared]
    return new


def restored(saved: dict[str, np.ndarray], items: int) -> Popularity:
    """From the `SAVED` arrays of a file."""
    new = new_popularity(items)
    for name in SAVED:
        own, array = getattr(new, name), saved[name]
        if (array.shape, array.dtype) != (own.shape, own.dtype) or not np.isfinite(array).all():
            raise ValueError(f"the popular items' {name} have the wrong shape, type or values")
        own[...] = array
    new.heaps[...] = np.argsort(-new.counts, axis=1, kind="stable")
    new.places[...] = np.argsort(new.heaps, axis=1)
    return new


@inline_kernel
def voter_of(row: int, user: int, kind: int) -> np.int32:
    return np.int32(((as_int64(user) * 1283 + row) * 101 + kind) % (2**31 - 1) + 1)


@no_alloc_kernel
def count(
    charts: Popularity, item: int, row: int, user: int, kind: int, weight: float, sifts: bool
) -> bool:
    """Count an event, and return whether a chart's counts had to be scaled down.

    Unless it `sifts` the item to its place, the baselines' heaps are out of order until `heapify`.
    """
    counts, units, voters = charts.counts, charts.units, charts.voters[item]
    voter, is_repeat, is_scaled = voter_of(row, user, kind), False, False
    for k in range(_VOTERS):
        is_repeat |= voters[k] == voter
    if not is_repeat:
        for k in range(_VOTERS - 1, 0, -1):
            voters[k] = voters[k - 1]
        voters[0] = voter
        _set(charts, FALLBACK, item, max(max(counts[FALLBACK, item], 0.0) + weight, 0.0), True)
    for chart in range(EVER, CHARTS if weight > 0 else EVER):
        units[chart] *= _GROWTH[chart]
        _set(charts, chart, item, counts[chart, item] + units[chart], sifts)
        if units[chart] > _LARGEST_UNIT:
            for other in range(counts.shape[1]):
                counts[chart, other] /= _LARGEST_UNIT
            units[chart], is_scaled = units[chart] / _LARGEST_UNIT, True
    events = charts.clock[EVENTS] = charts.clock[EVENTS] + 1
    if events >= charts.clock[EPOCH_END]:
        charts.clock[EPOCH_END] = events + min(events // 16 + 1, _LONGEST_EPOCH)
        for other in range(counts.shape[1]):
            charts.settled[other] = counts[FALLBACK, other]
    return is_scaled


@inline_kernel
def prefetch(charts: Popularity, item: int) -> None:
    """Start to fetch what `count` will read."""
    simd.prefetch(charts.voters, _VOTERS * item)
    simd.prefetch(charts.places, item)
    for chart in range(CHARTS):
        simd.prefetch(charts.counts, chart * charts.counts.shape[1] + item)


@no_alloc_kernel
def admit(charts: Popularity, items: Codes) -> None:
    """Let items be listed before their first event."""
    for item in items:
        _set(charts, FALLBACK, as_int64(item), max(charts.counts[FALLBACK, item], 0.0), True)


@inline_kernel
def outranks(counts: Floats, item: int, other: int) -> bool:
    return bool(counts[item] > counts[other] or (counts[item] == counts[other] and item < other))


@inline_kernel
def next_place(place: int, descend: bool, size: int) -> int:
    """The next place of a depth-first walk of a heap that may skip a subtree, or -1 at its end."""
    node = 2 * (place + 1)
    if descend and node <= size:
        return node - 1
    node = place + 1
    while node > 1 and (node & 1 or node == size):
        node >>= 1
    return node if node > 1 else -1


@no_alloc_kernel
def heapify(charts: Popularity) -> None:
    for chart in range(EVER, CHARTS):
        for place in range(charts.heaps.shape[1] // 2 - 1, -1, -1):
            _sift(charts, chart, as_int64(charts.heaps[chart, place]), True)


@inline_kernel
def _set(charts: Popularity, chart: int, item: int, value: float, sifts: bool) -> None:
    falls, charts.counts[chart, item] = value < charts.counts[chart, item], value
    if sifts:
        _sift(charts, chart, item, falls)


@inline_kernel
def _sift(charts: Popularity, chart: int, item: int, falls: bool) -> None:
    counts, heap, places = charts.counts[chart], charts.heaps[chart], charts.places[chart]
    place = as_int64(places[item])
    while True:
        if falls:
            other = 2 * place + 1
            other += other + 1 < len(heap) and outranks(counts, heap[other + 1], heap[other])
            if other >= len(heap) or outranks(counts, item, heap[other]):
                break
        else:
            other = (place - 1) >> 1
            if other < 0 or outranks(counts, heap[other], item):
                break
        heap[place] = heap[other]
        places[heap[place]], place = place, other
    heap[place], places[item] = item, place
