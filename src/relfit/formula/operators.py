"""R's operators and conversions on typed expressions. Constants are worked out at once."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from relfit.formula import arrow
from relfit.formula.columns import parse_temporal
from relfit.formula.expressions import (
    COMPARISONS,
    NUMBERS,
    TEXTS,
    Apply,
    BindError,
    Compare,
    Constant,
    Expression,
    IsIn,
    Pick,
    Stack,
    Text,
)
from relfit.formula.labels import Coded
from relfit.formula.operations import OPERATIONS

MAX_VECTOR = 100_000
_TEMPORAL = ("date", "timestamp")


def constant(values: Any, kind: str = "numeric") -> Constant:
    """A number, or a vector of them."""
    return Constant(kind, (), tuple(np.asarray(values, float).ravel().tolist()))


def binary(operator: str, left: Expression, right: Expression) -> Expression:
    if operator in COMPARISONS:
        return _compare(operator, left, right)
    if operator == "%in%":
        return _among(left, right)
    if operator == ":":
        return _range(left, right)
    if operator == "-":
        return apply("+", left, apply("negate", right))
    if operator not in OPERATIONS:
        raise BindError(f"unknown operator {operator}. The choices are %%, %/% and %in%.")
    return apply(operator, left, right)


def apply(name: str, *inputs: Expression, kind: str | None = None) -> Expression:
    """One of `OPERATIONS` on numbers. The result has its usual kind, unless `kind` is given."""
    operation = OPERATIONS[name]
    require_numbers(*inputs)
    if kind is None:
        whole = all(x.kind in ("integer", "logical") for x in inputs)
        kind = "numeric" if operation.kind == "integer" and not whole else operation.kind
    node = Apply(kind, inputs, name)
    if constants := [x.values for x in inputs if isinstance(x, Constant)]:
        if len(constants) == len(inputs):
            return _fold(node, constants)
        require_scalars(*inputs)
    if matrices := [x for x in inputs if x.kind == "matrix"]:
        if len({x.width for x in matrices}) > 1:
            raise BindError("these matrices differ in width")
        return Apply("matrix", inputs, name, suffixes=matrices[0].suffixes)
    first = inputs[0]
    if operation.folds and isinstance(first, Apply) and first.operation == name:
        return Apply(kind, first.inputs + inputs[1:], name)
    return node


def as_text(x: Expression) -> Expression:
    """R's `as.character`."""
    if isinstance(x, Constant):
        return Constant("text", (), tuple(texts(x)))
    return Text("text", (vector(x),))


def as_factor(x: Expression) -> Expression:
    """R's `as.factor`."""
    if isinstance(x, Constant):
        raise BindError("a factor must be made from a column")
    if x.kind == "factor":
        return x
    return Text("factor", (vector(x),), by_number=x.kind in ("numeric", "integer", "matrix"))


def texts(x: Constant) -> list[str | None]:
    """The elements of a constant as text, with None for NA."""
    if x.kind not in NUMBERS:
        return list(x.values)
    coded = Coded.of_numbers(x.kind, np.array(x.values, float))
    labels = [*coded.labels.to_pylist(), None]
    return [
        str(value) if type(value) is int else labels[code]
        for value, code in zip(x.values, coded.codes, strict=True)
    ]


def vector(x: Expression) -> Expression:
    """`x` itself, or the only column of a matrix such as `scale(x)`."""
    if x.width > 1:
        raise BindError(f"expected one value a row, not a matrix of {x.width} columns")
    return split(x)[0]


def split(x: Expression) -> list[Expression]:
    """The columns of a matrix."""
    if x.kind != "matrix":
        return [x]
    if isinstance(x, Stack):
        return [column for part in x.inputs for column in split(part)]
    return [Pick("numeric", (x,), index) for index in range(x.width)]


def stack(parts: Iterable[Expression], suffixes: Iterable[str]) -> Expression:
    return Stack("matrix", tuple(parts), suffixes=tuple(suffixes))


def require_numbers(*inputs: Expression) -> None:
    for x in inputs:
        if x.kind in TEXTS:
            origin = f"column {x.columns()[0]!r} gives" if x.columns() else "this is"
            raise BindError(f"numbers are needed here, but {origin} text")


def require_scalars(*inputs: Expression) -> None:
    for x in inputs:
        if isinstance(x, Constant) and len(x.values) != 1:
            raise BindError(
                f"a vector of {len(x.values)} values cannot be paired with a column's rows. "
                "To test for any of them, write x %in% c(...)."
            )


def as_temporal(x: Expression, kind: str) -> Expression:
    """Constant text as dates or timestamps."""
    if not isinstance(x, Constant) or x.kind != "text":
        return x
    try:
        return constant(parse_temporal(arrow.from_strings([v or "" for v in x.values]), kind), kind)
    except pa.ArrowInvalid:
        raise BindError(
            "write a date as '2024-01-31', and a time as '2024-01-31 18:30:00'"
        ) from None


def _fold(node: Apply, constants: list[tuple[Any, ...]]) -> Constant:
    size = max(map(len, constants)) if all(constants) else 0
    values = [np.resize(np.array(values, float), size) for values in constants]
    return constant(OPERATIONS[node.operation].compute(*values), node.kind)


def _compare(operator: str, left: Expression, right: Expression) -> Expression:
    if left.kind in _TEMPORAL:
        right = as_temporal(right, left.kind)
    if right.kind in _TEMPORAL:
        left = as_temporal(left, right.kind)
    if {left.kind, right.kind} == set(_TEMPORAL):
        raise BindError("a date cannot be compared with a timestamp; convert one with as.Date()")
    if left.kind not in TEXTS and right.kind not in TEXTS:
        return apply(operator, left, right)
    if operator not in ("==", "!=") and "factor" in (left.kind, right.kind):
        raise BindError(f"{operator} has no meaning for a factor; use %in%, or as.numeric()")
    if operator not in ("==", "!=") and left.kind != right.kind:
        raise BindError(f"{operator} cannot compare text with numbers; use as.numeric()")
    require_scalars(left, right)
    return Compare("logical", (as_text(left), as_text(right)), operator)


def _among(x: Expression, table: Expression) -> Expression:
    if not isinstance(table, Constant) or isinstance(x, Constant):
        raise BindError("%in% takes a column on its left and constants on its right")
    if x.kind in _TEMPORAL:
        table = as_temporal(table, x.kind)
    assert isinstance(table, Constant)
    if x.kind in TEXTS or table.kind in TEXTS:
        x = as_text(x)
    values = texts(table) if x.kind in TEXTS else table.values
    known = [v for v in values if v is not None and v == v]
    return IsIn("logical", (vector(x),), tuple(dict.fromkeys(known)), len(known) < len(values))


def _range(start: Expression, stop: Expression) -> Expression:
    ends = [x.values for x in (start, stop) if isinstance(x, Constant) and x.kind in NUMBERS]
    if [len(end) for end in ends] != [1, 1]:
        raise BindError("inside a call, : makes a range such as 1:5. Multiply columns with *.")
    (first,), (last,) = ends
    if not abs(last - first) < MAX_VECTOR:
        raise BindError(f"a range holds at most {MAX_VECTOR:,} numbers")
    steps = np.arange(math.floor(abs(last - first) + 1e-10) + 1)
    kind = "integer" if float(first).is_integer() else "numeric"
    return constant(first + math.copysign(1, last - first) * steps, kind)
