"""Polynomials and splines."""

import itertools
import math
from functools import partial

import numpy as np

from relfit.arrays import Floats
from relfit.formula import splines
from relfit.formula.column_statistics import ColumnStatistics
from relfit.formula.expressions import (
    BindError,
    Constant,
    Expression,
    Orthogonal,
    numbered,
    orthonormal,
)
from relfit.formula.functions.arguments import Arguments, FormulaFunction
from relfit.formula.functions.vectors import evenly
from relfit.formula.operators import apply, constant, require_numbers, split, stack

MAX_DEGREE = 25
MAX_BASIS = 500


def _poly(call: Arguments) -> Expression:
    rest = call.rest
    if len(rest) == 1 and isinstance(rest[0], Constant):
        call.give("degree", rest.pop())
    degree = call.whole("degree", 1, MAX_DEGREE, 1)
    require_numbers(call["x"], *rest)
    variables = [column for x in (call["x"], *rest) for column in split(x)]
    if any(isinstance(x, Constant) for x in variables):
        raise BindError("poly() takes columns, and then the degree")
    if math.comb(len(variables) + degree, degree) > MAX_BASIS:
        raise BindError(f"poly() would make more than {MAX_BASIS} columns")
    bases = [_powers(call, x, degree, number) for number, x in enumerate(variables, 1)]
    if len(bases) == 1:
        return bases[0]
    powers = _exponents(len(bases), degree)[1:]
    columns = [split(basis) for basis in bases]
    products = [
        apply("*", constant(1), *(x[k - 1] for x, k in zip(columns, row, strict=True) if k))
        for row in powers
    ]
    return stack(products, (".".join(map(str, row)) for row in powers))


def _exponents(count: int, most: int) -> list[tuple[int, ...]]:
    """Powers of `count` variables that add up to `most` or less; the first varies fastest."""
    rows: list[tuple[int, ...]] = [()]
    for _ in range(count):
        rows = [(*r, k) for k, r in itertools.product(range(most + 1), rows) if sum(r) + k <= most]
    return rows


def _powers(call: Arguments, x: Expression, degree: int, number: int) -> Expression:
    if call.flag("raw", False):
        return stack((apply("^", x, constant(k + 1)) for k in range(degree)), numbered(degree))
    find = partial(_recurrence, x, degree)
    found = call.learn_numbers(f"alpha and norms {number}", find, 2 * degree + 1).tolist()
    alpha, norms = tuple(found[:degree]), tuple(found[degree:])
    if min(norms) <= 0:
        raise BindError("poly() cannot tell these values apart; rescale them, or lower the degree")
    return Orthogonal("matrix", (x,), alpha, norms, suffixes=numbered(degree))


def _recurrence(x: Expression, degree: int, statistics: ColumnStatistics) -> list[float]:
    """Stieltjes' procedure: each pass gives the next polynomial's norm and centre."""
    moments = statistics.moments(x)
    fewest = partial(_fewest, degree + 1)
    if (points := len(statistics.reduce(x, fewest, fewest))) <= degree:
        raise BindError(f"degree of poly() must be below the number of distinct values, {points}")
    alpha, norms = [moments.mean.item()], [math.sqrt(moments.known.item())]
    for _ in range(degree):
        # With the last norm repeated, the new polynomial comes out over that norm.
        square, moment = statistics.reduce(x, partial(_sums, tuple(alpha), (*norms, norms[-1])))
        if not 0 < square < math.inf:
            raise BindError("poly() overflows on these values; rescale them")
        norms.append(norms[-1] * math.sqrt(square))
        alpha.append(alpha[0] + moment / square)
    return alpha[:-1] + norms


def _fewest(count: int, *values: Floats) -> Floats:
    distinct = np.unique(np.concatenate(values))
    return distinct[~np.isnan(distinct)][:count]


def _sums(alpha: tuple[float, ...], norms: tuple[float, ...], values: Floats) -> Floats:
    x = values[~np.isnan(values)]
    squares = orthonormal(x, alpha, norms)[-1] ** 2
    return np.array([squares.sum(), ((x - alpha[0]) * squares).sum()])


def _bs(call: Arguments) -> Expression:
    degree, intercept = call.whole("degree", 1, MAX_DEGREE, 3), call.flag("intercept", False)
    knots, boundary = _knots(call, degree + intercept)
    return splines.b_spline(call.column(), knots, boundary, degree, intercept)


def _ns(call: Arguments) -> Expression:
    intercept = call.flag("intercept", False)
    knots, boundary = _knots(call, 1 + intercept)
    return splines.natural_spline(call.column(), knots, boundary, intercept)


def _knots(call: Arguments, df_without_knots: int) -> tuple[Floats, Floats]:
    x = call.column()
    if "Boundary.knots" in call:
        boundary = np.sort(call.numbers("Boundary.knots", count=2))
        low, high = apply(">=", x, constant(boundary[0])), apply("<=", x, constant(boundary[1]))
        x = apply("ifelse", apply("&", low, high), x, constant(math.nan))
    else:
        boundary = call.learn_numbers("boundary", lambda statistics: statistics.moments(x).range, 2)
    if not boundary[0] < boundary[1]:
        raise BindError(f"{call.function}() needs a range of values, but has only {boundary[0]:g}")
    if "knots" in call:
        if len(knots := call.numbers("knots")) > MAX_BASIS:
            raise BindError(f"{call.function}() takes at most {MAX_BASIS} knots")
        return knots, boundary
    count = call.whole("df", 1, MAX_BASIS, 1) - df_without_knots
    if count <= 0:
        return np.empty(0), boundary
    probabilities = evenly(0, 1, count + 2)[1:-1]
    return call.learn_numbers("knots", lambda s: s.quantiles(x, probabilities), count), boundary


FUNCTIONS = {
    "bs": FormulaFunction("x df knots degree intercept Boundary.knots", _bs, learns=True),
    "ns": FormulaFunction("x df knots intercept Boundary.knots", _ns, learns=True),
    "poly": FormulaFunction("x ... degree raw", _poly, learns=True),
}
