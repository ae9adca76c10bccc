"""Compiled kernels. Importing this loads Numba."""

from typing import Any

import numpy as np

from relfit.kernels.jit import inline_kernel, no_alloc_kernel
from relfit.kernels.simd import lane_count, load, minimum, prefetch, reduce_add, splat
from relfit.tensor.types import Array

RUN, _PART = 64, 16
STRETCH = 256
"""How many elements of a vector a loop computes between its requests to memory."""


@inline_kernel
def fetch(stack: Array, row: int, start: int) -> None:
    """Start to load a stretch of a row. The processor cannot guess a gather's next row."""
    width = stack.shape[1]
    place, stop = row * width + start, row * width + min(width, start + STRETCH)
    while place < stop:
        prefetch(stack, place)
        place += lane_count(stack)
    prefetch(stack, stop - 1)


@no_alloc_kernel
def pick(weights: Array, level: float, sums: Array) -> int:
    """The position at which the running sum passes `level` of the total; -1 for bad weights.

    A running sum cannot use the vector units, so it is taken over runs of weights, then over the
    parts of one run, and then inside one part. `weights` is padded with zeros to whole runs, and
    `sums` is room for a number a run.
    """
    lowest, whole = splat(weights.dtype.type(0)), 0.0
    for run in range(len(sums)):
        lanes = load(weights, run * RUN)
        lowest = minimum(lowest, lanes)
        for k in range(lane_count(weights), RUN, lane_count(weights)):
            more = load(weights, run * RUN + k)
            lanes, lowest = lanes + more, minimum(lowest, more)
        sums[run] = reduce_add(lanes)
        whole += sums[run]
    if reduce_add(lowest) < 0 or not 0 < whole < np.inf:
        return -1
    rest, run = level * whole, 0
    while run < len(sums) - 1 and rest >= sums[run]:
        rest -= sums[run]
        run += 1
    first, last = run * RUN, (run + 1) * RUN - 1
    while first < last - _PART:
        part = 0.0
        for k in range(0, _PART, lane_count(weights)):
            part += reduce_add(load(weights, first + k))
        if rest < part:
            break
        rest, first = rest - part, first + _PART
    found = first
    for k in range(_PART):  # To count is quicker than to guess where a search will stop.
        rest -= weights[np.uint64(first + k)]
        found += rest >= 0
    # Rounding must not land on a weight of zero.
    if found == first + _PART:
        found -= 1
        while found > 0 and weights[found] == 0:
            found -= 1
    return found


def room_to_pick(width: int, dtype: type) -> tuple[Array, Array]:
    runs = width // RUN + 1
    return np.zeros(runs * RUN, dtype), np.empty(runs)


def pick_each(weights: Array, levels: Array) -> Array:
    """`pick` for each level, from its own row of weights or from the only one."""
    picks = np.empty(len(levels), np.int64)
    _pick_each(picks, weights, levels, *room_to_pick(weights.shape[1], weights.dtype.type))
    return picks


@no_alloc_kernel
def _pick_each(picks: Array, weights: Array, levels: Array, padded: Array, sums: Array) -> None:
    for row in range(len(levels)):
        for k in range(weights.shape[1] if row < len(weights) else 0):
            padded[k] = weights[row, k]
        picks[row] = pick(padded, levels[row], sums)


@no_alloc_kernel
def add_rows(target: Array, rows: Array, source: Array, picks: Array, scales: Array) -> None:
    """`target[rows] += scales * source[picks]`, without the copies."""
    for i in range(len(rows)):
        fetch(target, rows[min(i + 4, len(rows) - 1)], 0)
        row, picked, scale = rows[i], picks[i], scales[i]
        for k in range(target.shape[1]):
            target[row, k] += scale * source[picked, k]


@no_alloc_kernel
def add_entries(
    target: Array, places: Array, scales: Array, rows: Array, positions: Array, values: Array
) -> None:
    """See `Scattered.add`. The cells lie so far apart that each must be fetched ahead."""
    for i in range(len(rows)):
        ahead = min(i + 24, len(rows) - 1)
        prefetch(target, places[rows[ahead]] * target.shape[1] + positions[ahead])
        if places[rows[i]] >= 0:
            target[places[rows[i]], positions[i]] += values[i] * scales[rows[i]]


@no_alloc_kernel
def first_least(values: Array, starts: Array, sign: int, found: Array) -> int:
    """The place of the least of `sign * values` in each stretch.

    Gives 2 if there is a NaN, or else 1 if a stretch has a tie, and otherwise 0.
    """
    has_nan = has_tie = False
    for k in range(len(found)):
        best: Any = np.uint64(starts[k])
        least, is_tied = sign * values[best], False
        for row in range(best + np.uint64(1), np.uint64(starts[k + 1])):
            value = sign * values[row]
            has_nan |= value != value
            is_less = value < least
            is_tied = (value == least) | (is_tied & (not is_less))
            best, least = row if is_less else best, value if is_less else least
        found[k] = best
        has_nan |= least != least
        has_tie |= is_tied
    return 2 if has_nan else int(has_tie)


@no_alloc_kernel
def sort_by_group(groups: Array, starts: Array, order: Array) -> None:
    """A counting sort. It uses up `starts`."""
    for row in range(len(groups)):
        group = np.uint64(groups[row])
        order[np.uint64(starts[group])] = row
        starts[group] += 1
