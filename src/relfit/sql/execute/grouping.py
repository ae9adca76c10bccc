"""Finds the rows that have the same keys."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from relfit.sql.duck.table import Column, Opaque
from relfit.tensor.columns.column import Numbers, Operand, either
from relfit.tensor.columns.rows import Groups, Rows, Runs, is_sorted

_SHORT = 2048


def group(*keys: Numbers | Opaque) -> Groups:
    return _grouped(codes(keys))


def one_group(count: int) -> Groups:
    return Runs(np.array([count])) if count else Groups(np.zeros(0, np.intp), 1)


def members_with(groups: Groups, *columns: Column) -> Rows:
    nulls = reduce(either, [column.nulls for column in columns], None)
    return groups.rows if nulls is None else Rows.checked(np.where(nulls, -1, groups.ids))


def refine(groups: Groups, key: Operand) -> Groups:
    """Floats and tensors are compared only if the other keys have not told their rows apart."""
    rows = key.rows if len(groups) else None
    if groups.memo.get("constant") is (False if rows is None else rows):
        return groups
    is_whole = groups.occupied.whole
    if is_whole and (
        len(groups) == groups.count or (rows is not None and _is_constant(rows, groups))
    ):
        groups.memo["constant"] = False if rows is None else rows
        return groups
    refined = _grouped(codes([Numbers(groups.ids), _contents(key)]))
    return groups if is_whole and refined.count == groups.count else refined


def _is_constant(rows: Rows, groups: Groups) -> bool:
    return bool((rows.index[groups.samples.index][groups.ids] == rows.index).all())


def _contents(key: Operand) -> Numbers:
    """A number for each row, equal where the values are. To DuckDB, NaN is NaN and -0 is 0."""
    if isinstance(key, Numbers):
        return Numbers(np.unique(key.values, return_inverse=True)[1], key.nulls)
    numbers: dict[object, int] = {}
    blocks = map(np.asarray, key.store.data)  # A symbol refuses this, which ends a trace.
    found = [numbers.setdefault((x.shape, (x + 0).tobytes()), len(numbers)) for x in blocks]
    column = Numbers(np.array(found, np.int64))
    return column if key.rows is None else column.take(key.rows)


def is_dense(column: Numbers, rows: int) -> bool:
    low, high = column.bounds
    return high - low < 8 * rows + 65_536 * (rows > 256) + 1024


def codes(keys: Sequence[Numbers | Opaque]) -> Numbers:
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


def _grouped(keys: Numbers) -> Groups:
    """The groups are numbered in the order of their keys."""
    values = keys.values
    if len(values) > _SHORT and is_sorted(values):
        ends = np.flatnonzero(values[1:] != values[:-1])
        return Runs(np.diff(ends, prepend=-1, append=len(values) - 1))
    if not is_dense(keys, len(keys)):
        distinct, ids = np.unique(values, return_inverse=True)
        return Groups(ids, len(distinct))
    if not len(values):
        return Groups(values, 0)
    low, high = keys.bounds
    if 0 <= low <= high // 2:
        return keys.as_rows().grouped(high + 1).dense
    return Groups(values - low, high - low + 1).dense
