"""Selection, joins, grouping and sorting. Each gives row numbers, and moves no data."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa

from relfit.arrays import Indices
from relfit.sql.arrays.nodes import inlined
from relfit.sql.duck.table import Column, Opaque, Table, UnsupportedError
from relfit.tensor.columns.column import Numbers, Tensors, either
from relfit.tensor.columns.rows import Groups, Rows

_MAX_PAIRS = 20_000_000
_WORTH_AN_INDEX = 4096
Pairs = tuple[Rows, Rows]


@inlined("{1}[{0}]")
def table_at(k: int, tables: Sequence[Table]) -> Table:
    return tables[k]


@inlined("{1}.columns[{0}]")
def column_of(k: int, table: Table) -> Column:
    return table.columns[k]


@inlined("{0}.count")
def count_of(table: Table) -> int:
    return table.count


def count_groups(groups: Groups) -> int:
    return groups.count


def total(*counts: int) -> int:
    return sum(counts)


def gather(column: Column, rows: Rows) -> Column:
    return column.take(rows)


def spread(column: Column, count: int) -> Column:
    return column if count == 1 else column.take(Rows(np.zeros(count, np.intp)))


def only(column: Column) -> Column:
    """The value of a scalar subquery."""
    if len(column) > 1:
        raise UnsupportedError("a scalar subquery with several rows")
    return column if len(column) else column.take(Rows(np.array([-1]), outer=True))


def where(condition: Numbers) -> Rows:
    return Rows.where(
        condition.values if condition.nulls is None else condition.values & ~condition.nulls
    )


def where_equal(column: Numbers, value: Numbers) -> Rows:
    """A large column that is searched a second time gets an index."""
    if value.nulls is not None and value.nulls[0]:
        return Rows(np.empty(0, np.intp))
    if len(column) < _WORTH_AN_INDEX or "searched" not in column.memo:
        column.memo["searched"] = True
        return where(Numbers(column.values == value.values, column.nulls))
    keys, rows = _sorted(column)
    start, stop = keys.searchsorted(value.values[0]), keys.searchsorted(value.values[0], "right")
    return Rows(np.arange(start, stop) if rows is None else rows[start:stop])


def _sorted(column: Numbers) -> tuple[Any, Indices | None]:
    """The values that are not NULL in order, and their rows unless those are in order too."""
    if "sorted" not in column.memo:
        values, rows = column.values, None
        if column.nulls is not None or (values[1:] < values[:-1]).any():
            low, high = column.bounds
            # NumPy sorts 16-bit numbers by radix, several times faster.
            rows = ((values - low).astype(np.uint16) if high - low < 2**16 else values).argsort(
                kind="stable"
            )
            rows = rows if column.nulls is None else rows[~column.nulls[rows]]
        column.memo["sorted"] = values if rows is None else values[rows], rows
    found: tuple[Any, Indices | None] = column.memo["sorted"]
    return found


def _is_dense(column: Numbers, rows: int) -> bool:
    low, high = column.bounds
    return high - low < 8 * rows + 65_536 * (rows > 256) + 1024


def _counts_up(column: Numbers) -> bool:
    """Whether the keys are row numbers, so that a join needs no look-up."""
    if "counts up" not in column.memo:
        low, high = column.bounds
        is_full = column.nulls is None and high - low + 1 == len(column)
        column.memo["counts up"] = is_full and bool((column.values[1:] > column.values[:-1]).all())
    return bool(column.memo["counts up"])


def _places(column: Numbers, probes: int) -> Indices | None:
    """For distinct keys that lie close together: the row of each value from the lowest, or -1."""
    if "places" not in column.memo:
        if column.nulls is not None or not _is_dense(column, len(column) + probes):
            return None
        low, high = column.bounds
        places = np.full(high - low + 1, -1)
        places[column.values - low] = np.arange(len(column))
        column.memo["places"] = places if np.count_nonzero(places >= 0) == len(column) else None
    found: Indices | None = column.memo["places"]
    return found


def join(outer: bool, *keys: Any) -> Pairs:
    """Rows whose keys are equal, in the left side's order. The left side's keys come first."""
    left, right = _comparable(keys[: len(keys) // 2], keys[len(keys) // 2 :])
    if left.nulls is None and _counts_up(right):
        (low, high), (least, most) = right.bounds, left.bounds
        if low <= least and most <= high:
            return Rows.all(len(left)), Rows(left.values - low if low else left.values)
    if (places := _places(right, len(left))) is None:
        return _join_by_search(outer, left, right)
    (low, high), (least, most) = right.bounds, left.bounds
    if low <= least and most <= high:
        found = places.take(left.values - low if low else left.values)
    else:
        inside = (left.values >= low) & (left.values <= high)
        found = np.where(inside, places.take(left.values - low, mode="clip"), -1)
    if left.nulls is not None:
        found[left.nulls] = -1
    matches = Rows.checked(found)
    if outer or not matches.outer:
        return Rows.all(len(left)), matches
    matched = Rows.where(found >= 0)
    return matched, Rows(found[matched.index])


def _join_by_search(outer: bool, left: Numbers, right: Numbers) -> Pairs:
    keys, rows = _sorted(right)
    starts = keys.searchsorted(left.values)
    matches = keys.searchsorted(left.values, "right") - starts
    if left.nulls is not None:
        matches[left.nulls] = 0
    counts = np.maximum(matches, 1) if outer else matches
    _check_size(pairs := int(counts.sum()))
    index = np.arange(len(left)).repeat(counts)
    places = np.arange(pairs) + (starts - counts.cumsum() + counts)[index]
    found = Rows.checked(np.where(matches[index] > 0, places, -1)) if outer else Rows(places)
    whole = pairs == len(left) and bool(counts.all())
    return Rows(index, whole=whole), found if rows is None else Rows(rows).then(found)


def cross(left: int, right: int) -> Pairs:
    _check_size(left * right)
    first, second = np.arange(left).repeat(right), np.tile(np.arange(right), left)
    return Rows(first, whole=right == 1), Rows(second, whole=left == 1)


def _check_size(pairs: int) -> None:
    if pairs > _MAX_PAIRS:
        raise UnsupportedError(f"a join of {pairs:,} rows")


def _comparable(left: Sequence[Any], right: Sequence[Any]) -> tuple[Numbers, Numbers]:
    """One whole number for each row of each side, equal where all the keys are."""
    if len(left) == 1 and isinstance(left[0], Numbers) and isinstance(right[0], Numbers):
        return left[0], right[0]
    both = [_both(first, second) for first, second in zip(left, right, strict=True)]
    codes, nulls = _codes(both).values, reduce(either, [column.nulls for column in both])
    sides = slice(len(left[0])), slice(len(left[0]), None)
    first, second = (Numbers(codes[side], None if nulls is None else nulls[side]) for side in sides)
    return first, second


def _both(first: Any, second: Any) -> Numbers | Opaque:
    if isinstance(first, Opaque) and isinstance(second, Opaque):
        return Opaque(pa.concat_arrays([first.array, second.array.cast(first.array.type)]))
    masks = [np.zeros(len(x), bool) if x.nulls is None else x.nulls for x in (first, second)]
    nulls = None if first.nulls is None and second.nulls is None else np.concatenate(masks)
    return Numbers(np.concatenate([first.values, second.values]), nulls)


def _codes(keys: Sequence[Numbers | Opaque]) -> Numbers:
    """One whole number for each row, equal where all the keys are. NULL counts as a value."""
    result = _code(keys[0])
    for key in keys[1:]:
        code = _code(key)
        if _span(result) * _span(code) >= 2**62:
            result, code = (Numbers(_grouped(column).ids) for column in (result, code))
        shifted = (result.values - result.bounds[0]) * _span(code)
        result = Numbers(shifted + (code.values - code.bounds[0]))
    return result


def _code(key: Numbers | Opaque) -> Numbers:
    if isinstance(key, Opaque):
        encoded = key.array.dictionary_encode(null_encoding="encode")
        return Numbers(encoded.indices.to_numpy().astype(np.int64))
    key = key if key.values.dtype == np.int64 else Numbers(key.values.astype(np.int64), key.nulls)
    return key if key.nulls is None else Numbers(np.where(key.nulls, -1, _grouped(key).ids))


def _span(column: Numbers) -> int:
    return column.bounds[1] - column.bounds[0] + 1


def _grouped(codes: Numbers) -> Groups:
    if not _is_dense(codes, len(codes)):
        values, ids = np.unique(codes.values, return_inverse=True)
        return Groups(ids, len(values))
    shifted = codes.values - codes.bounds[0] if codes.bounds[0] else codes.values
    sizes = np.bincount(shifted, minlength=1)
    present = np.flatnonzero(sizes)
    numbers = np.empty(len(sizes), np.intp)
    numbers[present] = np.arange(len(present))
    groups = Groups(numbers.take(shifted), len(present))
    groups.sizes = sizes[present]
    return groups


def group(*keys: Numbers | Opaque) -> Groups:
    return _grouped(_codes(keys))


def one_group(count: int) -> Groups:
    return Groups(np.zeros(count, np.intp), 1)


def sample_rows(groups: Groups) -> Rows:
    return groups.samples


def keyed_by(column: Tensors, groups: Groups) -> Groups:
    """A tensor in GROUP BY changes nothing if the other keys have told the tensors apart."""
    if (column.take(groups.samples).index[groups.ids] != column.index).any():
        raise UnsupportedError("grouping by a tensor")
    return groups


def order(descending: tuple[bool, ...], *keys: Numbers) -> Rows:
    columns = []
    for key, reverse in zip(keys, descending, strict=True):
        values = key.values
        if key.nulls is not None or np.isnan(values).any():
            raise UnsupportedError("sorting NULL or NaN")
        columns.append((-values if values.dtype.kind == "f" else ~values) if reverse else values)
    return Rows(np.lexsort(columns[::-1]))


def limit(most: Numbers, count: int) -> Rows:
    if most.nulls is not None or most.values[0] < 0:
        raise UnsupportedError("this LIMIT")
    return Rows(np.arange(min(count, most.values[0])), whole=bool(most.values[0] >= count))
