"""A design's linear predictor as one SQL expression.

Every number and logical is a double here, and whatever NumPy would leave missing is NULL.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from sqlglot import exp

from relfit.arrays import Floats
from relfit.errors import FormulaError, some_of
from relfit.formula import expressions as e
from relfit.formula.arrow import from_strings
from relfit.formula.coding import Coding, Levels
from relfit.formula.columns import Column, read_moments
from relfit.formula.deparse import value_label
from relfit.formula.labels import parse_number
from relfit.formula.operations import OPERATIONS
from relfit.formula.templates import (
    add,
    case,
    fill,
    fold,
    multiply,
    nodes,
    number,
    repeatable,
    too_large,
)
from relfit.formula.variables import Variables

MAX_CELLS = 500_000
_MAX_NODES = 6 * MAX_CELLS

_Outcomes = Mapping[str, exp.Expr]
_READ = {
    # DuckDB and PostgreSQL hold NaN to be greater than every number.
    "numeric": "CASE WHEN CAST(a AS DOUBLE) <= 1.7976931348623157e308 THEN a END",
    "integer": "CAST(a AS DOUBLE)",
    "logical": "CAST(CAST(a AS INT) AS DOUBLE)",
    "date": "CAST(DATE_DIFF('day', DATE '1970-01-01', a) AS DOUBLE)",
    "timestamp": "CAST(EPOCH(a) AS DOUBLE)",
}
# With b split into halves c and d, the products are exact, and 1 %/% 0.1 is 9 as it is in R.
_REST = "(a - FLOOR(a / b) * c - FLOOR(a / b) * d)"
_EXACT = {"%%": f"{_REST} - b * FLOOR({_REST} / b)", "%/%": f"FLOOR(a / b) + FLOOR({_REST} / b)"}


def linear_predictor(
    variables: Variables, levels: Levels, coding: Coding, beta: Floats
) -> exp.Expr:
    layout = coding.layout
    if len(beta) != layout.width:
        raise ValueError(f"the design has {layout.width} columns, not {len(beta)}")
    if sum(len(slot.columns) for slot in layout.slots) > MAX_CELLS:
        raise too_large()
    parts, size = [], 0
    for part in _summands(variables, levels, coding, beta):
        parts.append(part)
        if (size := size + nodes(part)) > _MAX_NODES:
            raise too_large()
    return fold(add, parts)


def _summands(
    variables: Variables, levels: Levels, coding: Coding, beta: Floats
) -> Iterator[exp.Expr]:
    # The extra 0 is the coefficient of column -1, which stands for no column.
    beta = np.append(np.where(np.isnan(beta), 0, beta), 0)
    slots = iter(coding.layout.slots)
    yield fill("CAST(a AS DOUBLE)", beta[coding.layout.dense[0]])
    for term, place in zip(variables.fitted, coding.terms, strict=True):
        numbers, factors = variables.split(term)
        xs = [variables.expressions[label] for label in numbers]
        if len(term) == len(xs) == 1 and isinstance(xs[0], e.Piecewise | e.Orthogonal):
            curve = _as_pieces(xs[0])
            yield from _curves(
                curve, np.tensordot(beta[place.columns], curve.coefficients, 1)[None]
            )
            continue
        for index, columns in enumerate(itertools.product(*map(_columns, reversed(xs)))):
            if factors:
                factor_levels = [(variables.expressions[f], levels[f]) for f in factors]
                weight = _by_cell(factor_levels, beta[next(slots).columns])
            else:
                weight = number(beta[place.columns[index]])
            yield fold(multiply, [weight, *(column.copy() for column in columns[::-1])])
    yield from (_number(variables.expressions[label]) for label in variables.terms.offsets)


def _by_cell(factors: list[tuple[e.Expression, Sequence[str]]], weights: Floats) -> exp.Expr:
    if not factors:
        return number(weights[0])
    x, levels = factors[-1]
    outcomes = (_by_cell(factors[:-1], part) for part in weights.reshape(len(levels), -1))
    return _switch(x, dict(zip(levels, outcomes, strict=True)))


def _number(x: e.Expression) -> exp.Expr:
    (column,) = _columns(x)
    return column


def _columns(x: e.Expression) -> list[exp.Expr]:
    """A tree for each column of a matrix, or one for a vector."""
    match x:
        case Column(kind="matrix"):
            items = (exp.Literal.number(index + 1) for index in range(x.width))
            cells = (exp.Bracket(this=_name(x), expressions=[i], offset=1) for i in items)
            return [fill(_READ["numeric"], cell) for cell in cells]
        case e.Apply():
            operands = [_columns(operand) for operand in x.inputs]
            return [_apply(x, [each[k % len(each)] for each in operands]) for k in range(x.width)]
        case e.Stack():
            return [column for part in x.inputs for column in _columns(part)]
        case e.Scale():
            return list(map(partial(fill, "(a - b) / c"), _columns(x.inputs[0]), x.centre, x.scale))
        case e.Piecewise() | e.Orthogonal():
            pieces = _as_pieces(x)
            return _curves(pieces, pieces.coefficients)
    return [_vector(x)]


def _vector(x: e.Expression) -> exp.Expr:
    match x:
        case Column():
            return fill(_READ[x.kind], _name(x))
        case e.Constant():
            return number(x.values[0])
        case e.Pick():
            return _columns(x.inputs[0])[x.index]
        case e.Bin():
            return _bin(x)
        case e.Position():
            return _switch(x.inputs[0], {label: number(i) for i, label in enumerate(x.among)})
        case e.Parse():
            return _switch(x.inputs[0], {label: number(parse_number(label)) for label in x.seen})
        case e.Member():
            return fill("COALESCE(a, b)", _member(x.inputs[0], x.among), float(x.or_missing))
    assert isinstance(x, e.Compare)
    return _compare(x)


def _apply(x: e.Apply, operands: list[exp.Expr]) -> exp.Expr:
    operation, last = OPERATIONS[x.operation], x.inputs[-1]
    if x.operation in ("+", "*"):
        return fold(add if x.operation == "+" else multiply, [tree.copy() for tree in operands])
    if operation.folds:
        return fold(partial(fill, operation.sql), operands, run=2)
    if x.operation in _EXACT and isinstance(last, e.Constant) and last.values[0] % 0.5 > 0:
        high = float(np.float32(last.values[0]))
        return fill(_EXACT[x.operation], *operands, high, last.values[0] - high)
    if x.operation == "^" and isinstance(last, e.Constant) and last.values[0] in range(1, 100):
        return fill("POWER(a, b)", *operands)
    return fill(operation.sql, *operands)


def _as_pieces(x: e.Piecewise | e.Orthogonal) -> e.Piecewise:
    if isinstance(x, e.Piecewise):
        return x
    rows = np.zeros((x.width + 1, x.width + 1))
    rows[0, 0] = 1 / x.norms[0]
    for k, alpha in enumerate(x.alpha):
        before = x.norms[k] / x.norms[k - 1] * rows[k - 1] if k else 0
        shifted = np.roll(rows[k], 1) - (alpha - x.alpha[0]) * rows[k]
        rows[k + 1] = (shifted - before) * (x.norms[k] / x.norms[k + 1])
    return e.Piecewise("matrix", x.inputs, np.empty(0), np.array(x.alpha[:1]), rows[1:, :, None])


def _curves(pieces: e.Piecewise, coefficients: Floats) -> list[exp.Expr]:
    uses = np.count_nonzero(coefficients) + coefficients[:, 0].size
    x = repeatable(_number(pieces.inputs[0]), int(uses))
    return [_curve(x, pieces, own) for own in coefficients]


def _curve(x: exp.Expr, pieces: e.Piecewise, coefficients: Floats) -> exp.Expr:
    values = []
    for origin, powers in zip(pieces.origins, coefficients.T, strict=True):
        # The linear term always stays, so that a NULL comes through.
        degree = max(1, len(np.trim_zeros(powers, "b")) - 1)
        value = number(powers[degree])
        for coefficient in powers[degree - 1 :: -1]:
            value = add(number(coefficient), multiply(fill("a - b", x, origin), value))
        values.append(value)
    tests = [fill("a < b", x, end) for end in pieces.breaks]
    return case(None, list(zip(tests, values[:-1], strict=True)), values[-1])


def _bin(x: e.Bin) -> exp.Expr:
    value, last = repeatable(_number(x.inputs[0]), len(x.breaks)), len(x.breaks) - 1
    branches = []
    for index, end in enumerate(x.breaks):
        closed = x.right != (x.include_lowest and index == (0 if x.right else last))
        test = fill("a <= b" if closed else "a < b", value, end)
        branches.append((test, number(index - 1 if index else math.nan)))
    return case(None, branches)


def _member(x: e.Expression, among: tuple[Any, ...]) -> exp.Expr:
    """1 or 0, and NULL where `x` is missing."""
    if x.kind in e.TEXTS:
        return _switch(x, {label: number(1) for label in among}, 0)
    return _select(_number(x), [(number(value), number(1)) for value in among], 0)


def _compare(x: e.Compare) -> exp.Expr:
    left, right = sorted(x.inputs, key=lambda side: isinstance(side, e.Constant))
    if x.operation not in ("==", "!="):
        raise _no_sql(x, "orders text, which each database does in its own way")
    if not isinstance(right, e.Constant):
        return fill(OPERATIONS[x.operation].sql, _text(left), _text(right))
    if right.values[0] is None:
        return number(math.nan)
    equal = _member(left, right.values)
    return equal if x.operation == "==" else fill("1 - a", equal)


def _switch(x: e.Expression, outcomes: _Outcomes, other: float = math.nan) -> exp.Expr:
    """The outcome for the label of `x`; `other` for any other label; NULL where it is missing."""

    def outcome(label: str | None) -> exp.Expr:
        if label is None:
            return number(math.nan)
        return outcomes[label].copy() if label in outcomes else number(other)

    match x:
        case e.Constant() if x.kind in e.TEXTS:
            return outcome(x.values[0])
        case e.Text():
            return _switch(x.inputs[0], outcomes, other)
        case e.Lookup():
            pairs = [(number(i), outcome(label)) for i, label in enumerate(x.labels)]
            return case(_number(x.inputs[0]), pairs)
        case e.Choose():
            test, yes, no = x.inputs
            branches = (_switch(side, outcomes, other) for side in (yes, no))
            return fill(OPERATIONS["ifelse"].sql, _number(test), *branches)
        case Column() if x.kind in e.TEXTS:
            labels = {k: k for k in outcomes} | {
                k: v for k, v in x.aliases.items() if v in outcomes
            }
            pairs = [(exp.Literal.string(text), outcome(k)) for text, k in labels.items()]
            return _select(_text(x), pairs, other)
    values = {k: value for k in outcomes if not math.isnan(value := _labelled_value(x.kind, k))}
    tree = _number(x)
    if x.kind != "numeric" or (
        isinstance(x, Column) and all(v.is_integer() for v in values.values())
    ):
        return _select(tree, [(number(v), outcome(k)) for k, v in values.items()], other)
    # A label keeps 15 digits, so it stands for every number that rounds to it.
    tree = repeatable(tree, len(values))
    tests = [
        (fill("ABS(a - b) <= c", tree, v, _half_digit(v)), outcome(k)) for k, v in values.items()
    ]
    return case(None, tests, None if math.isnan(other) else fill("0 * a + b", tree, other))


def _select(subject: exp.Expr, pairs: list[tuple[exp.Expr, exp.Expr]], other: float) -> exp.Expr:
    if math.isnan(other):
        return case(subject, pairs)
    return case(subject, pairs, fill("CASE WHEN a IS NOT NULL THEN b END", subject, other))


def _labelled_value(kind: str, label: str) -> float:
    """The number that has this label, or NaN."""
    if kind == "logical":
        return {"FALSE": 0.0, "TRUE": 1.0}.get(label, math.nan)
    if kind in ("date", "timestamp"):
        try:
            return float(read_moments(from_strings([label]), kind)[0])
        except ValueError:
            return math.nan
    value = parse_number(label)
    return value if not math.isnan(value) and value_label(kind, value) == label else math.nan


def _half_digit(value: float) -> float:
    return 5 * 10.0 ** (math.floor(math.log10(abs(value))) - 15) if 0 < abs(value) < math.inf else 0


def _text(x: e.Expression) -> exp.Expr:
    if isinstance(x, e.Text):
        return _text(x.inputs[0])
    if not isinstance(x, Column) or x.kind not in e.TEXTS:
        raise _no_sql(x, "compares a text that it computes with another column")
    return fill("CAST(a AS TEXT)", _name(x))


def _name(x: Column) -> exp.Expr:
    return exp.Column(this=exp.Identifier(this=x.name, quoted=True))


def _no_sql(x: e.Expression, reason: str) -> FormulaError:
    return FormulaError(
        f"the formula has no SQL: on column {some_of(x.columns())} it {reason}. "
        "Make that a column of the table."
    )
