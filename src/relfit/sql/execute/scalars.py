"""Operations on numbers, with DuckDB's results. Near an overflow they give up, for it to decide."""

import operator
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa

from relfit.arrays import Mask
from relfit.sql.duck import types
from relfit.sql.duck.table import Column, Opaque
from relfit.sql.duck.types import FLOATS, TENSORS, WHOLE
from relfit.sql.execute.relational import holds
from relfit.tensor.columns.arrow import from_lists
from relfit.tensor.columns.column import Numbers, either
from relfit.tensor.columns.rows import Groups, Rows
from relfit.tensor.types import Array, UnsupportedError

_EXACT: dict[str, Callable[..., Any]] = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_COMPARISONS = {
    "=": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    ">": np.greater,
    "<=": np.less_equal,
    ">=": np.greater_equal,
}


def _dtype(kind: str) -> Any:
    return np.int64 if kind in WHOLE else FLOATS.get(kind, np.bool_)


def literal(text: str | None, kind: str) -> Column:
    if kind == types.NULL:
        return Opaque(pa.nulls(1))
    if text is None:
        return Numbers(np.zeros(1, _dtype(kind)), np.ones(1, bool))
    if types.is_decimal(kind):
        digits = map(int, kind.removeprefix("DECIMAL").strip("()").split(","))
        return Opaque(pa.array([Decimal(text)], pa.decimal128(*digits)))
    return Numbers(np.array([{"true": 1, "false": 0}.get(text, text)], _dtype(kind)))


def variable(k: int, values: Sequence[int]) -> Numbers:
    return _bounded(np.array([values[k]]), None, values[k], values[k])


def _bounded(values: Array, nulls: Mask | None, low: int, high: int) -> Numbers:
    result = Numbers(values, nulls)
    result.memo["bounds"] = low, high
    return result


def _nulls(values: Array, columns: Sequence[Numbers]) -> Mask | None:
    nulls = reduce(either, [column.nulls for column in columns])
    return nulls if nulls is None or len(nulls) == len(values) else nulls.repeat(len(values))


def _check_range(kind: str, low: int, high: int) -> None:
    if low < WHOLE[kind][0] or high > WHOLE[kind][1]:
        raise UnsupportedError("a number that may overflow")


def cast(kind: str, column: Any) -> Column:
    if kind in TENSORS:
        return from_lists(column.array, TENSORS[kind])
    if isinstance(column, Opaque) and kind == "DOUBLE":
        return _from_decimals(column)
    if kind in WHOLE and column.values.dtype == np.int64:
        _check_range(kind, *column.bounds)
        return column  # type: ignore[no-any-return]
    if column.rows is not None and column.nulls is None and len(column.source) < len(column):
        return Numbers(_converted(kind, column.source.values)).take(column.rows)
    return Numbers(_converted(kind, column.values), column.nulls)


def _converted(kind: str, values: Array) -> Array:
    converted = values.astype(_dtype(kind))
    if kind == "FLOAT" and np.isinf(converted).any():
        raise UnsupportedError("a number that may overflow")
    return converted


def _from_decimals(column: Opaque) -> Numbers:
    """Digits and a power of ten that are both exact in a double give the nearest double."""
    array = column.array
    if not len(array):
        return Numbers(np.empty(0))
    if array.type.byte_width != 16 or array.type.scale > 22:
        raise UnsupportedError("these decimals")
    words = np.frombuffer(array.buffers()[1], np.int64)
    low, high = words[2 * array.offset : 2 * (array.offset + len(array))].reshape(-1, 2).T
    is_long = (high != low >> 63) | (np.abs(low.astype(np.float64)) > 2**53)
    nulls = column.nulls
    if (is_long if nulls is None else is_long & ~nulls).any():
        raise UnsupportedError("a decimal of more than 15 digits")
    return Numbers(low / 10.0**array.type.scale, nulls)


def arithmetic(name: str, kind: str, *columns: Numbers) -> Numbers:
    if len(columns) == 2:
        return (_exact if name in _EXACT else _divide)(name, kind, *columns)
    (column,) = columns
    _check_range(kind, -column.bounds[1] * (name == "-"), -column.bounds[0] * (name != "+"))
    return Numbers(
        {"+": np.positive, "-": np.negative}.get(name, np.abs)(column.values), column.nulls
    )


def _exact(name: str, kind: str, a: Numbers, b: Numbers) -> Numbers:
    """`+`, `-` or `*` of whole numbers. The operands' bounds show that none overflows."""
    op = _EXACT[name]
    corners = [op(x, y) for x, y in product(a.bounds, b.bounds)]
    low, high = min(corners), max(corners)
    _check_range(kind, low, high)
    values = op(a.values, b.values)
    nulls = _nulls(values, (a, b))
    # Bounds that were handed on from version to version would only ever widen.
    return (
        _bounded(values, nulls, low, high)
        if len(values) == 1 and high == low
        else Numbers(values, nulls)
    )


def _divide(name: str, kind: str, a: Numbers, b: Numbers) -> Numbers:
    """`//` and `%`, which round towards zero."""
    if b.bounds[0] > 0 and a.bounds[0] >= 0:
        values = a.values % b.values if name == "%" else a.values // b.values
        return Numbers(values, _nulls(values, (a, b)))
    _check_range(kind, 0, -a.bounds[0])
    divisors = b.values if b.nulls is None else np.where(b.nulls, 1, b.values)
    if not divisors.all():
        raise UnsupportedError("division by zero")
    values = np.fmod(a.values, divisors)
    values = values if name == "%" else (a.values - values) // divisors
    return Numbers(values, _nulls(values, (a, b)))


def extreme(name: str, a: Numbers, b: Numbers) -> Numbers:
    """`least` and `greatest` skip NULL, and take NaN to exceed all else."""
    op = np.fmin if name == "least" else np.maximum
    first = a.values if a.nulls is None else np.where(a.nulls, b.values, a.values)
    second = b.values if b.nulls is None else np.where(b.nulls, a.values, b.values)
    nulls = None if a.nulls is None or b.nulls is None else a.nulls & b.nulls
    return Numbers(op(first, second), nulls)


def compare(name: str, a: Numbers, b: Numbers) -> Numbers:
    """DuckDB takes NaN to equal itself, and to exceed all else."""
    test = _COMPARISONS[name]
    values = test(a.values, b.values)
    if a.values.dtype.kind == "f":
        first, second = np.isnan(a.values), np.isnan(b.values)
        if first.any() or second.any():
            values = np.where(first | second, test(first, second), values)
    return Numbers(values, _nulls(values, (a, b)))


def logic(name: str, *conditions: Numbers) -> Numbers:
    if name == "NOT":
        return Numbers(~conditions[0].values, conditions[0].nulls)
    if name == "AND":
        return logic("NOT", logic("OR", *(logic("NOT", each) for each in conditions)))
    values = holds(conditions[0]) | holds(conditions[1])
    nulls = _nulls(values, conditions)
    return Numbers(values, None if nulls is None else nulls & ~values)


def count(column: Column, groups: Groups) -> Numbers:
    nulls = column.nulls
    return Numbers((groups if nulls is None else groups.take(Rows.where(~nulls))).sizes)


def aggregate(name: str, column: Numbers, groups: Groups) -> Numbers:
    """The least or the greatest of any numbers, or the sum or the average of whole ones."""
    if column.nulls is not None:
        rows = Rows.where(~column.nulls)
        column, groups = column.take(rows), groups.take(rows)
    values = column.values
    if name in ("min", "max"):
        result = column.take(groups.samples).values.copy()
        has_nan = values.dtype.kind == "f" and np.isnan(values).any()
        least = np.fmin if has_nan else np.minimum
        (least if name == "min" else np.maximum).at(result, groups.ids, values)
    else:
        _check_range("BIGINT", *(bound * len(values) for bound in column.bounds))
        result = np.zeros(groups.count, np.int64)
        np.add.at(result, groups.ids, values)
    if name == "avg":
        result = result / groups.sizes.clip(1)
    return Numbers(result, groups.places.missing)
