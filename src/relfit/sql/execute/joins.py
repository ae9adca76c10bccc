"""Look-ups and joins. Each gives row numbers, and moves no data."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa

from relfit.arrays import Indices
from relfit.sql.duck.table import Opaque
from relfit.sql.execute.grouping import codes, is_dense
from relfit.sql.execute.relational import where
from relfit.tensor.columns.column import Numbers, either
from relfit.tensor.columns.rows import Groups, Rows
from relfit.tensor.cpu import WORTH_COMPILING
from relfit.tensor.types import UnsupportedError

# A pair takes about 50 bytes by the time that it is grouped.
_MAX_PAIRS = 100_000_000
_WORTH_AN_INDEX = 4096
Pairs = tuple[Rows, Rows]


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
            if is_dense(column, len(column)):
                rows = Groups(values - low if low else values, high - low + 1).order
            else:
                rows = values.argsort(kind="stable")
            rows = rows if column.nulls is None else rows[~column.nulls[rows]]
        column.memo["sorted"] = values if rows is None else values[rows], rows
    found: tuple[Any, Indices | None] = column.memo["sorted"]
    return found


def _counts_up(column: Numbers) -> bool:
    """Whether the keys are row numbers, so that a join needs no look-up."""
    if "counts up" not in column.memo:
        low, high = column.bounds
        is_full = column.nulls is None and high - low + 1 == len(column)
        column.memo["counts up"] = is_full and bool((column.values[1:] > column.values[:-1]).all())
    return bool(column.memo["counts up"])


def _is_unique(column: Numbers) -> bool:
    if "unique" not in column.memo:
        keys = column.values if _counts_up(column) else _sorted(column)[0]
        column.memo["unique"] = bool((keys[1:] > keys[:-1]).all())
    return bool(column.memo["unique"])


def _places(column: Numbers, probes: int) -> Indices | None:
    """For distinct keys that lie close together: the row of each value from the lowest, or -1."""
    if "places" not in column.memo:
        if column.nulls is not None or not is_dense(column, len(column) + probes):
            return None
        low, high = column.bounds
        places = np.full(high - low + 1, -1)
        places[column.values - low if low else column.values] = Rows.all(len(column)).index
        column.memo["places"] = places if np.count_nonzero(places >= 0) == len(column) else None
    found: Indices | None = column.memo["places"]
    return found


def join(outer: bool, *keys: Any) -> Pairs:
    """Rows whose keys are equal, in the left side's order. The left side's keys come first."""
    lefts, rights = keys[: len(keys) // 2], keys[len(keys) // 2 :]
    if len(rights) > 1 and len(rights[0]) > max(_WORTH_AN_INDEX, 2 * len(lefts[0])):
        for k, key in enumerate(rights):
            if isinstance(key, Numbers) and _is_unique(key):
                return _join_by_one_key(outer, k, lefts, rights)
    left, right = _comparable(lefts, rights)
    is_alike = left is right or (len(left) == len(right) and (left.values == right.values).all())
    if is_alike and left.nulls is None and right.nulls is None and _is_unique(right):
        return Rows.all(len(left)), Rows.all(len(left))
    if (matches := look_up(left, right)) is None:
        return _join_by_search(outer, left, right)
    if outer or not matches.outer:
        return Rows.all(len(left)), matches
    return matches.present, Rows(matches.index[matches.present.index])


def look_up(sought: Numbers, keys: Numbers) -> Rows | None:
    """The row of `keys` that has each value, or -1. None unless they are distinct and lie close.

    A column remembers its last look-up, so a rule may take turns at any number of large joins.
    """
    (low, high), (least, most) = keys.bounds, sought.bounds
    is_inside = low <= least and most <= high
    if is_inside and sought.nulls is None and _counts_up(keys):
        return Rows(sought.values - low) if low else sought.as_rows()
    if (places := _places(keys, len(sought))) is None:
        return None
    if sought.memo.get("found", (None,))[0] is not places:
        values = sought.values
        found = places.take(values - low if low else values, mode="clip")
        if not is_inside:
            found[(values < low) | (values > high)] = -1
        if sought.nulls is not None:
            found[sought.nulls] = -1
        sought.memo["found"] = places, Rows.checked(found)
    rows: Rows = sought.memo["found"][1]
    return rows


def _join_by_one_key(outer: bool, k: int, lefts: Sequence[Any], rights: Sequence[Any]) -> Pairs:
    """The index of a unique key lasts, so this costs the left side's rows, not the right's."""
    first, second = join(False, lefts[k], rights[k])
    for other in (*range(k), *range(k + 1, len(lefts))):
        left, right = _comparable([lefts[other].take(first)], [rights[other].take(second)])
        agree = where(Numbers(left.values == right.values, either(left.nulls, right.nulls)))
        first, second = first.then(agree), second.then(agree)
    return keep_unmatched(first, second, len(lefts[k])) if outer else (first, second)


def _join_by_search(outer: bool, left: Numbers, right: Numbers) -> Pairs:
    keys, rows = _sorted(right)
    starts = keys.searchsorted(left.values)
    matches = keys.searchsorted(left.values, "right") - starts
    if left.nulls is not None:
        matches[left.nulls] = 0
    counts = np.maximum(matches, 1) if outer else matches
    _check_size(pairs := int(counts.sum()))
    index = np.arange(len(left)).repeat(counts)
    places = (starts - counts.cumsum() + counts).repeat(counts)
    places += np.arange(pairs)
    found = Rows.checked(np.where(matches[index] > 0, places, -1)) if outer else Rows(places)
    whole = pairs == len(left) and bool(counts.all())
    return Rows(index, whole=whole), found if rows is None else Rows(rows).then(found)


def cross(left: int, right: int) -> Pairs:
    _check_size(left * right)
    if left == 1 or right == 1:
        first, second = (
            Rows.all(n) if n == left * right else Rows.repeated(left * right) for n in (left, right)
        )
        return first, second
    if left * right < WORTH_COMPILING // 2:
        return Rows(np.arange(left).repeat(right)), Rows(np.tile(np.arange(right), left))
    from relfit.tensor.cpu.compiled import list_pairs

    firsts, seconds = (np.empty(left * right, np.intp) for _ in range(2))
    list_pairs(left, right, firsts, seconds)
    return Rows(firsts), Rows(seconds)


def _check_size(pairs: int) -> None:
    if pairs > _MAX_PAIRS:
        raise UnsupportedError(f"a join of {pairs:,} rows")


def _comparable(left: Sequence[Any], right: Sequence[Any]) -> tuple[Numbers, Numbers]:
    """One whole number for each row of each side, equal where all the keys are."""
    if len(left) == 1 and isinstance(left[0], Numbers) and isinstance(right[0], Numbers):
        return left[0], right[0]
    both = [_both(first, second) for first, second in zip(left, right, strict=True)]
    numbers, nulls = codes(both).values, reduce(either, [column.nulls for column in both])
    sides = slice(len(left[0])), slice(len(left[0]), None)
    first, second = (
        Numbers(numbers[side], None if nulls is None else nulls[side]) for side in sides
    )
    return first, second


def _both(first: Any, second: Any) -> Numbers | Opaque:
    if isinstance(first, Opaque) and isinstance(second, Opaque):
        return Opaque(pa.concat_arrays([first.array, second.array.cast(first.array.type)]))
    masks = [np.zeros(len(x), bool) if x.nulls is None else x.nulls for x in (first, second)]
    nulls = None if first.nulls is None and second.nulls is None else np.concatenate(masks)
    return Numbers(np.concatenate([first.values, second.values]), nulls)


def keep_unmatched(left: Rows, right: Rows, count: int) -> Pairs:
    """The pairs of a left join, in the left side's order."""
    unmatched = np.flatnonzero(left.grouped(count).sizes == 0)
    both = Groups(np.concatenate([left.index, unmatched]), count)
    seconds = np.concatenate([right.index, np.full(len(unmatched), -1)])[both.order]
    return Rows(both.ids[both.order], whole=len(both) == count), Rows.checked(seconds)


def is_in(sought: Any, known: Any) -> Numbers:
    """NULL where SQL cannot tell, since the value is NULL or one of the others is."""
    left, right = _comparable([sought], [known])
    present = right.values if right.nulls is None else right.values[~right.nulls]
    found = np.isin(left.values, present)
    nulls = either(left.nulls, ~found if len(present) < len(right) else None)
    return Numbers(found, nulls if len(right) else None)
