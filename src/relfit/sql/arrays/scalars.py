"""Operations on numbers, with DuckDB's results. Wherever those are in doubt, they give up."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from relfit.arrays import Mask
from relfit.sql.arrays.relational import spread
from relfit.sql.duck.table import Column, Opaque, UnsupportedError, joined
from relfit.sql.duck.types import FLOATS, TENSORS, WHOLE
from relfit.tensor.columns.arrow import from_lists
from relfit.tensor.columns.column import Numbers, Tensors, common_length, either
from relfit.tensor.columns.rows import Groups, Rows
from relfit.tensor.types import Array

EXACT: dict[str, Callable[..., Any]] = {"+": operator.add, "-": operator.sub, "*": operator.mul}
ON_WHOLE = {*EXACT, "//", "%", "abs", "least", "greatest"}
ON_FLOATS: dict[str, Callable[..., Any]] = {
    **EXACT,
    **{"/": np.divide, "abs": np.abs, "sqrt": np.sqrt, "exp": np.exp, "ln": np.log},
    **{"floor": np.floor, "ceil": np.ceil, "tanh": np.tanh},
    **dict.fromkeys(("pow", "power", "**", "^"), np.power),
}
COMPARISONS = {
    "COMPARE_EQUAL": np.equal,
    "COMPARE_NOTEQUAL": np.not_equal,
    "COMPARE_LESSTHAN": np.less,
    "COMPARE_GREATERTHAN": np.greater,
    "COMPARE_LESSTHANOREQUALTO": np.less_equal,
    "COMPARE_GREATERTHANOREQUALTO": np.greater_equal,
}
ARGUMENT_OF = {
    **dict.fromkeys(("arg_min", "argmin", "min_by"), "min"),
    **dict.fromkeys(("arg_max", "argmax", "max_by"), "max"),
}
AGGREGATES = ("count_star", "count", "sum", "avg", "mean", "min", "max", *ARGUMENT_OF)


def dtype(kind: str) -> Any:
    return np.int64 if kind in WHOLE else FLOATS.get(kind, np.bool_)


def constant(kind: str, text: str) -> Numbers:
    return Numbers(np.array([{"true": 1, "false": 0}.get(text, text)], dtype(kind)))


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


def _check_ordered(*columns: Numbers) -> None:
    """DuckDB takes NaN to equal itself, and to exceed all else."""
    if any(x.values.dtype.kind == "f" and np.isnan(x.values).any() for x in columns):
        raise UnsupportedError("comparing NaN")


def cast(kind: str, column: Numbers) -> Numbers:
    if kind in WHOLE and column.values.dtype == np.int64:
        _check_range(kind, *column.bounds)
        return column
    values = column.values.astype(dtype(kind))
    if kind == "FLOAT" and np.isinf(values).any():
        raise UnsupportedError("a number that may overflow")
    return Numbers(values, column.nulls)


def from_decimals(column: Opaque) -> Numbers:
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


def as_tensors(kind: str, lists: Opaque) -> Tensors:
    return from_lists(lists.array, TENSORS[kind])


def exact(name: str, kind: str, a: Numbers, b: Numbers) -> Numbers:
    """`+`, `-` or `*` of whole numbers. The operands' bounds show that none overflows."""
    op = EXACT[name]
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


def divide(name: str, kind: str, a: Numbers, b: Numbers) -> Numbers:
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


def absolute(kind: str, column: Numbers) -> Numbers:
    _check_range(kind, 0, -column.bounds[0])
    return Numbers(np.abs(column.values), column.nulls)


def floating(name: str, *columns: Numbers) -> Numbers:
    op = np.negative if name == "-" and len(columns) == 1 else ON_FLOATS[name]
    values = op(*[column.values for column in columns])
    nulls = _nulls(values, columns)
    if (
        name not in ("+", "-", "*", "/")
        and not np.isfinite(values if nulls is None else values[~nulls]).all()
    ):
        raise UnsupportedError(f"{name} outside its domain")
    return Numbers(values, nulls)


def extreme(name: str, a: Numbers, b: Numbers) -> Numbers:
    """`least` and `greatest` skip NULL."""
    _check_ordered(a, b)
    op = np.minimum if name == "least" else np.maximum
    first = a.values if a.nulls is None else np.where(a.nulls, b.values, a.values)
    second = b.values if b.nulls is None else np.where(b.nulls, a.values, b.values)
    return Numbers(
        op(first, second), None if a.nulls is None or b.nulls is None else a.nulls & b.nulls
    )


def compare(name: str, a: Numbers, b: Numbers) -> Numbers:
    _check_ordered(a, b)
    values = COMPARISONS[name](a.values, b.values)
    return Numbers(values, _nulls(values, (a, b)))


def negate(column: Numbers) -> Numbers:
    return Numbers(~column.values, column.nulls)


def _holds(condition: Numbers) -> Mask:
    return condition.values if condition.nulls is None else condition.values & ~condition.nulls


def disjoin(a: Numbers, b: Numbers) -> Numbers:
    values = _holds(a) | _holds(b)
    nulls = _nulls(values, (a, b))
    return Numbers(values, None if nulls is None else nulls & ~values)


def conjoin(a: Numbers, b: Numbers) -> Numbers:
    return negate(disjoin(negate(a), negate(b)))


def is_null(column: Column) -> Numbers:
    nulls = column.nulls
    return Numbers(np.zeros(len(column), bool) if nulls is None else nulls)


def choose(kind: str, condition: Numbers, then: Any, otherwise: Any) -> Column:
    """One step of a CASE."""
    count = common_length((condition, then, otherwise))
    chosen = np.broadcast_to(_holds(condition), count)
    if isinstance(then, Numbers) and isinstance(otherwise, Numbers):
        nulls = None
        if then.nulls is not None or otherwise.nulls is not None:
            nulls = np.where(chosen, is_null(then).values, is_null(otherwise).values)
        values = np.where(chosen, then.values, otherwise.values)
        return Numbers(values, nulls if nulls is not None and nulls.any() else None)
    branches = [x if len(x) == count else spread(x, count) for x in (then, otherwise)]
    if chosen.all() or not chosen.any():
        return branches[0 if chosen.any() else 1]
    rows = Rows.where(chosen), Rows.where(~chosen)
    parts = [branch.take(own) for branch, own in zip(branches, rows, strict=True)]
    return joined(kind, *parts).take(Rows(np.concatenate([x.index for x in rows])).undone(count))


def coalesce(kind: str, first: Any, second: Any) -> Column:
    return choose(kind, is_null(first), second, first)


def extreme_rows(name: str, groups: Groups, column: Numbers, has_null: Numbers) -> Rows:
    """For `arg_min` and `arg_max`: each group's first row with the extreme value."""
    if column.nulls is not None or has_null.values.any():
        raise UnsupportedError(f"arg_{name} over NULL")
    extremes = aggregate(name, groups, column).values
    found = np.flatnonzero(column.values == extremes[groups.ids])[::-1]
    index = np.full(groups.count, -1)
    index[groups.ids[found]] = found
    return Rows.checked(index)


def aggregate(name: str, groups: Groups, column: Any = None) -> Numbers:
    if column is not None and column.nulls is not None:
        rows, groups = groups.without(column.nulls)
        column = column.take(rows)
    if name in ("count", "count_star"):
        return Numbers(groups.sizes)
    values = column.values
    if name in ("min", "max"):
        _check_ordered(column)
        result = (
            column.take(groups.samples).values.copy()
            if len(values)
            else np.zeros(groups.count, values.dtype)
        )
        (np.minimum if name == "min" else np.maximum).at(result, groups.ids, values)
    elif values.dtype.kind == "f":
        result = np.bincount(groups.ids, values, groups.count).astype(np.float64)
    else:
        _check_range("BIGINT", *(bound * len(values) for bound in column.bounds))
        result = np.zeros(groups.count, np.int64)
        np.add.at(result, groups.ids, values)
    if name in ("avg", "mean"):
        result = result / groups.sizes.clip(1)
    return Numbers(result, groups.filled.missing)
