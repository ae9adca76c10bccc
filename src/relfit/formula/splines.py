"""Spline bases as piecewise polynomials, the one form that both NumPy and SQL evaluate."""

import math

import numpy as np

from relfit.arrays import Floats
from relfit.formula.expressions import BindError, Expression, Piecewise, numbered
from relfit.formula.operators import apply, constant

_MAX_BITS = 200


def b_spline(
    x: Expression, knots: Floats, boundary: Floats, degree: int, intercept: bool
) -> Expression:
    """R's `bs`. Beyond the boundary, the end pieces go on."""
    x, knots, boundary = _in_range(x, knots, boundary, degree)
    breaks, coefficients = _pieces(knots, boundary, degree)
    if (knots >= boundary[1]).sum() > degree:
        # Where this many knots pile up at the end, R gives that point a column of its own.
        coefficients[:, :, -1] = 0
        coefficients[-1 - degree, 0, -1] = 1
    return _piecewise(x, breaks, coefficients[0 if intercept else 1 :])


def natural_spline(x: Expression, knots: Floats, boundary: Floats, intercept: bool) -> Expression:
    """R's `ns`: the cubic splines that are straight at the boundary, and beyond it."""
    if (knots >= boundary[1]).any():
        raise BindError(
            f"ns() has a knot at or above its upper boundary, {boundary[1]:g}. "
            "Lower df, or choose the knots."
        )
    x, knots, boundary = _in_range(x, knots, boundary, 3)
    breaks, coefficients = _pieces(knots, boundary, 3)
    coefficients = coefficients[0 if intercept else 1 :]
    # R's basis is the one that a Householder QR of the two end curvatures leaves over.
    for step, end in enumerate([0, -1]):
        rest = coefficients[step:]
        mirror = rest[:, 2, end].copy()
        mirror[0] += np.linalg.norm(mirror) * (-1 if mirror[0] < 0 else 1)
        rest -= np.multiply.outer(2 * mirror / (mirror @ mirror), np.tensordot(mirror, rest, 1))
    coefficients[:, 2:, [0, -1]] = 0
    return _piecewise(x, breaks, coefficients[2:])


def _in_range(
    x: Expression, knots: Floats, boundary: Floats, degree: int
) -> tuple[Expression, Floats, Floats]:
    """Rescale all three by a power of two, if powers of x would overflow or vanish."""
    _, bits = math.frexp(boundary[1] - boundary[0])
    if abs(bits) * degree <= _MAX_BITS:
        return x, knots, boundary
    factor = np.ldexp(1.0, -bits)
    return apply("*", x, constant(factor)), knots * factor, boundary * factor


def _piecewise(x: Expression, breaks: Floats, coefficients: Floats) -> Expression:
    origins = np.concatenate([breaks[:1], breaks])
    suffixes = numbered(len(coefficients))
    return Piecewise("matrix", (x,), breaks, origins, coefficients, suffixes=suffixes)


def _pieces(knots: Floats, boundary: Floats, degree: int) -> tuple[Floats, Floats]:
    """The breaks, and each B-spline's coefficients before, between and after them."""
    sequence = np.sort(np.concatenate([np.repeat(boundary, degree + 1), knots]))
    breaks = np.unique(sequence.clip(*boundary))
    starts = [breaks[0], *breaks[:-1], breaks[-2]]
    coefficients = np.zeros((len(sequence) - degree - 1, degree + 1, len(starts)))
    for piece, (start, origin) in enumerate(zip(starts, [breaks[0], *breaks], strict=True)):
        span = int(np.searchsorted(sequence, start, side="right")) - 1
        coefficients[span - degree : span + 1, :, piece] = _cox_de_boor(
            sequence[span - degree + 1 : span + degree + 1] - origin, degree
        )
    return breaks, coefficients


def _cox_de_boor(knots: Floats, degree: int) -> Floats:
    """Coefficients of the B-splines that are not zero between the middle two of `knots`."""
    splines = np.eye(1, degree + 1)
    for order in range(1, degree + 1):
        left, right = knots[degree - order : degree, None], knots[degree : degree + order, None]
        scaled = splines / (right - left)
        times_x = np.roll(scaled, 1, axis=1)
        splines = np.zeros((order + 1, degree + 1))
        splines[:-1] += right * scaled - times_x
        splines[1:] += times_x - left * scaled
    return splines
