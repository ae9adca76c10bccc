"""Compiled kernels. Importing this loads LLVM."""

from relfit.tensor.cpu.jit import compiled_kernel
from relfit.tensor.cpu.jit.intrinsics import preload, spans
from relfit.tensor.types import Array


@compiled_kernel
def add_rows(target: Array, rows: Array, source: Array, picks: Array, scales: Array) -> None:
    """`target[rows] += scales * source[picks]`, without the copies."""
    for i in range(len(rows)):
        row, picked, scale, ahead = rows[i], picks[i], scales[i], rows[min(i + 2, len(rows) - 1)]
        for k in spans(target.shape[1], 16):
            preload(target, ahead, k)
            target[row, k] += scale * source[picked, k]


@compiled_kernel
def add_entries(
    target: Array,
    places: Array,
    scales: Array,
    rows: Array,
    positions: Array,
    values: Array,
    chosen: Array,
) -> None:
    """See `Scattered.add`. The cells lie so far apart that each must be fetched ahead."""
    for turn in range(len(chosen)):
        i, ahead = chosen[turn], chosen[min(turn + 24, len(chosen) - 1)]
        preload(target, max(places[rows[ahead]], 0), positions[ahead])
        if places[rows[i]] >= 0:
            target[places[rows[i]], positions[i]] += values[i] * scales[rows[i]]


@compiled_kernel
def first_least(values: Array, starts: Array, sign: int, found: Array) -> int:
    """The place of the least of `sign * values` in each stretch.

    Gives 2 if there is a NaN, or else 1 if a stretch has a tie, and otherwise 0.
    """
    has_nan, has_tie = False, False
    for k in range(len(found)):
        best = starts[k]
        least, is_tied = sign * values[best], False
        for row in range(best + 1, starts[k + 1]):
            value = sign * values[row]
            has_nan |= value != value
            is_less = value < least
            is_tied = value == least or (is_tied and not is_less)
            best, least = row if is_less else best, value if is_less else least
        found[k] = best
        has_nan |= least != least
        has_tie |= is_tied
    return 2 if has_nan else has_tie


@compiled_kernel
def list_pairs(left: int, right: int, firsts: Array, seconds: Array) -> None:
    """The row numbers of a cross join."""
    for first in range(left):
        for second in range(right):
            firsts[first * right + second], seconds[first * right + second] = first, second


@compiled_kernel
def count_groups(groups: Array, sizes: Array, firsts: Array) -> None:
    """Adds each group's rows to `sizes`, and puts the first of them in `firsts`."""
    for k in range(len(groups)):
        row = len(groups) - 1 - k
        sizes[groups[row]] += 1
        firsts[groups[row]] = row


@compiled_kernel
def list_between(values: Array, low: int, high: int, found: Array) -> int:
    """Lists the rows whose values are from `low` to below `high`. `found` needs one place more."""
    count = 0
    for row in range(len(values)):
        found[count] = row
        count += values[row] >= low and values[row] < high
    return count


@compiled_kernel
def sort_by_group(groups: Array, starts: Array, order: Array) -> None:
    """A counting sort. It uses up `starts`."""
    for row in range(len(groups)):
        group = groups[row]
        order[starts[group]] = row
        starts[group] += 1
