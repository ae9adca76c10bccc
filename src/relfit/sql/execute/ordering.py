"""Sorting, and the first row of each group. As in DuckDB, NaN exceeds every number."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import pyarrow.compute as pc

from relfit.sql.duck.table import Opaque
from relfit.sql.plan.operators import Direction
from relfit.tensor.columns.column import Numbers, either
from relfit.tensor.columns.rows import Groups, Rows, is_sorted
from relfit.tensor.cpu import WORTH_COMPILING
from relfit.tensor.types import Array


def sort(directions: Sequence[Direction], *keys: Numbers | Opaque) -> Rows:
    arrays = _ascending(directions, keys)
    if len(arrays) == 1 and is_sorted(arrays[0]):
        return Rows.all(len(arrays[0]))
    return Rows(np.lexsort(arrays[::-1]))


def row_number(groups: Groups, order: Rows) -> Numbers:
    if order.whole and groups.count == 1:
        return Numbers(np.arange(1, len(groups) + 1))
    ordered = groups.take(order)
    numbers = np.empty(len(groups), np.int64)
    numbers[order.index[ordered.order]] = np.arange(len(groups)) - groups.starts.repeat(
        groups.sizes
    )
    return Numbers(numbers + 1)


def top(directions: Sequence[Direction], skips_nulls: bool, groups: Groups, *columns: Any) -> Rows:
    first, nulls = columns[0], reduce(either, [column.nulls for column in columns])
    is_long = len(groups) >= 4 * WORTH_COMPILING and groups.occupied.whole and nulls is None
    if is_long and isinstance(first, Numbers) and first.values.dtype.kind == "f":
        found = _by_first_key(directions[0], groups, first, ties=len(directions) > 1)
        if found is not None:
            return found
    rows = Rows.where(~nulls) if skips_nulls and nulls is not None else Rows.all(len(groups))
    occupied = np.count_nonzero(groups.take(rows).sizes)
    for direction, key in zip(directions, columns, strict=False):
        left = Rows.all(len(before := rows))
        for values in _ascending([direction], [key.take(rows)]):
            left = left.then(
                _least(groups.take(rows), values if left.whole else values[left.index])
            )
            if len(rows := before.then(left)) == occupied:
                return _one_of_each(groups, rows)
    return rows.then(groups.take(rows).samples)


def _one_of_each(groups: Groups, rows: Rows) -> Rows:
    index = np.full(groups.count, -1)
    index[groups.ids.take(rows.index)] = rows.index
    return Rows(index, outer=len(rows) < groups.count)


def _least(groups: Groups, values: Array) -> Rows:
    """The rows that have their group's least value."""
    least = np.full(groups.count, values.max(initial=0))
    np.minimum.at(least, groups.ids, values)
    return Rows.where(values == least.take(groups.ids))


def _by_first_key(direction: Direction, groups: Groups, key: Numbers, ties: bool) -> Rows | None:
    """One pass over many floats. None if it meets NaN, or a tie when `ties` matter."""
    from relfit.tensor.cpu.compiled import first_least

    order, found = groups.sorting, np.empty(groups.count, np.intp)
    starts, values = np.append(groups.starts, len(groups)), key.take(order).values
    if first_least(values, starts, -1 if direction.descending else 1, found) > (not ties):
        return None
    return order.then(Rows(found))


def _ascending(directions: Sequence[Direction], keys: Sequence[Numbers | Opaque]) -> list[Array]:
    """Arrays with no NULL or NaN, whose order is the one asked for."""
    arrays = []
    for key, direction in zip(keys, directions, strict=True):
        nulls = key.nulls
        if isinstance(key, Opaque):
            values = pc.rank(key.array, tiebreaker="dense").to_numpy().astype(np.int64)
        else:
            values = key.values.astype(np.int64) if key.values.dtype == bool else key.values
        if nulls is not None:
            arrays.append((nulls != direction.nulls_first).astype(np.int64))
            values = np.where(nulls, 0, values)
        if values.dtype.kind == "f" and (nans := np.isnan(values)).any():
            arrays.append((nans != direction.descending).astype(np.int64))
            values = np.where(nans, 0, values)
        if direction.descending:
            values = -values if values.dtype.kind == "f" else ~values
        arrays.append(values)
    return arrays
