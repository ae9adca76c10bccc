"""Aggregates over many overlapping ranges of rows, such as a window's frames.

Neighbouring rows are combined in pairs. A range is then a range of pairs, and at most one row at
each end. Ranges that run or slide share their ranges of pairs, so each level has half the work of
the one before, as in a parallel prefix sum. Nothing is subtracted, and no row outside a range has a
part in its result.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from relfit.arrays import Indices
from relfit.tensor.columns.rows import Groups, Rows

# Ranges that are no longer than this, on average, gain nothing by pairs.
_SHORT = 4


@dataclass(frozen=True, eq=False)
class Reduction:
    """Combines `rows` by `groups`, from a column of `count` and then what `inner` makes of it."""

    count: int
    rows: Rows
    groups: Groups
    inner: "tuple[Reduction, ...]" = ()


Join = Callable[[Any, Any], Any]
"""Gives the rows of one column, and then those of another."""


def of_ranges(order: Indices, starts: Indices, stops: Indices) -> list[Reduction]:
    """The steps that give row i the aggregate of `order[starts[i, k]:stops[i, k]]` over all k."""
    count, kept = len(order), stops > starts
    starts, stops, ids = _distinct(starts[kept], stops[kept], count)
    return [
        Reduction(count, Rows(order), Groups(np.arange(count), count)),
        _by_pairs(starts, stops, count),
        Reduction(len(starts), Rows(ids), Groups(kept.nonzero()[0], count)),
    ]


def fold(
    steps: Sequence[Reduction], column: Any, join: Join, combine: Callable[[Reduction, Any], Any]
) -> Any:
    """`combine(step, terms)` aggregates a step's terms by its groups."""
    for step in steps:
        if step.inner:
            column = join(column, fold(step.inner, column, join, combine))
        column = combine(step, column.take(step.rows))
    return column


def unfold(
    steps: Sequence[Reduction],
    column: Any,
    join: Join,
    weigh: Callable[[Reduction, Any], Any],
    add: Callable[[Any, Groups], Any],
) -> Any:
    """The transpose of a `fold` that adds its terms, each times a factor that `weigh` applies."""
    for step in reversed(steps):
        own = np.arange(step.count)
        total = step.count + (step.inner[-1].groups.count if step.inner else 0)
        column = add(weigh(step, column.take(step.groups.rows)), step.rows.grouped(total))
        if step.inner:
            later = column.take(Rows(np.arange(step.count, total)))
            both = join(column.take(Rows(own)), unfold(step.inner, later, join, weigh, add))
            column = add(both, Groups(np.tile(own, 2), step.count))
    return column


def _distinct(starts: Indices, stops: Indices, count: int) -> tuple[Indices, Indices, Indices]:
    """The distinct ranges, and the place of each given one among them."""
    codes, ids = np.unique(starts * (count + 1) + stops, return_inverse=True)
    return codes // (count + 1), codes % (count + 1), ids


def _by_pairs(starts: Indices, stops: Indices, count: int) -> Reduction:
    """A result for each of these ranges, which are distinct and not empty."""
    sizes, owners = stops - starts, np.arange(len(starts))
    if sizes.sum() <= max(_SHORT * len(sizes), len(_covered(starts, stops, count))):
        rows = np.arange(sizes.sum()) + (stops - sizes.cumsum()).repeat(sizes)
        return Reduction(count, Rows(rows), Groups(owners.repeat(sizes), len(sizes)))
    first, last, half = (starts + 1) // 2, stops // 2, count // 2
    has_pairs = last > first
    first, last, ids = _distinct(first[has_pairs], last[has_pairs], half)
    # A pair that no range holds may lie across two partitions, whose shapes may differ.
    used = _covered(first, last, half).repeat(2)
    pairs = Reduction(count, Rows(2 * used + np.arange(len(used)) % 2), Groups(used, half))
    terms = np.column_stack([starts, owners, stops - 1])
    terms[has_pairs, 1] = count + ids
    kept = np.column_stack([starts % 2 == 1, has_pairs, stops % 2 == 1])
    groups = Groups(kept.nonzero()[0], len(sizes))
    return Reduction(count, Rows(terms[kept]), groups, (pairs, _by_pairs(first, last, half)))


def _covered(starts: Indices, stops: Indices, count: int) -> Indices:
    """The rows that lie in some range."""
    changes = np.bincount(starts, minlength=count + 1) - np.bincount(stops, minlength=count + 1)
    return np.flatnonzero(changes.cumsum())
