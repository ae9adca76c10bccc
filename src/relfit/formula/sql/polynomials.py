"""Splines and orthogonal polynomials, by Horner's rule."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from relfit.arrays import Floats
from relfit.formula.expressions import Orthogonal, Piecewise
from relfit.formula.sql.arithmetic import Arithmetic
from relfit.formula.sql.values import LARGEST, Number, case, guards_of, literal, repeated


@dataclass(frozen=True)
class SqlBasis:
    """Columns that are c[0] + (x - z[0]) (c[1] + (x - z[1]) (c[2] + ...)) between breaks."""

    arithmetic: Arithmetic
    x: Number
    breaks: Floats
    nodes: Floats
    """z: (pieces, degree)."""
    coefficients: Floats
    """c: (width, degree + 1, pieces)."""

    @classmethod
    def of(cls, arithmetic: Arithmetic, x: Number, basis: Piecewise | Orthogonal) -> Self:
        if isinstance(basis, Piecewise):
            nodes = np.repeat(basis.origins[:, None], basis.coefficients.shape[1] - 1, axis=1)
            return cls(arithmetic, x, basis.breaks, nodes, basis.coefficients)
        alpha, norms = np.array(basis.alpha), np.array(basis.norms)
        ratios = norms[1:] / norms[:-1]
        # Powers of x would lose most digits at high degrees. About the roots of the last column,
        # taken far apart first, Newton's form is stable.
        roots = _leja_order(np.linalg.eigvalsh(np.diag(alpha) + np.diag(ratios[:-1], -1)))
        rows = np.zeros((basis.width + 1, basis.width + 1))
        rows[0, 0] = 1 / norms[0]
        for k in range(basis.width):
            shifted = np.roll(rows[k], 1) + (np.append(roots, 0) - alpha[k]) * rows[k]
            rows[k + 1] = (shifted - (ratios[k - 1] * rows[k - 1] if k else 0)) / ratios[k]
        return cls(arithmetic, x, np.empty(0), roots[None], rows[1:, :, None])

    @cached_property
    def guards(self) -> tuple[str, ...]:
        """Far enough out, a column overflows."""
        guards, powers = [], np.arange(1, self.coefficients.shape[1])
        for piece, operator, side in ((0, "<", -1), (-1, ">", 1)):
            sizes = np.abs(self.coefficients[:, 1:, piece]).max(axis=0)
            with np.errstate(divide="ignore", over="ignore"):
                reach = np.exp((math.log(LARGEST) - np.log(sizes)) / powers).min() * (1 - 1e-12)
            if reach < self.x.largest:
                end = self.nodes[piece, 0] + side * reach
                guards.append(f"{self.x.sql} {operator} {literal(end)}")
        return guards_of([self.x], *guards)

    def columns(self) -> list[Number]:
        return [Number(self._curve(own), self.guards) for own in self.coefficients]

    def combination(self, weights: Floats) -> str:
        """The weighted sum of the columns, as one curve."""
        return self._curve(np.tensordot(weights, self.coefficients, 1))

    def _curve(self, coefficients: Floats) -> str:
        x = repeated(self.x.sql, int(np.count_nonzero(coefficients)) + len(self.breaks))
        pieces = [self._horner(x, *each) for each in zip(self.nodes, coefficients.T, strict=True)]
        tests = [f"{x} < {literal(end)}" for end in self.breaks]
        return case("", zip(tests, pieces, strict=False), pieces[-1])

    def _horner(self, x: str, nodes: Floats, coefficients: Floats) -> str:
        # The linear term always stays, so that a NULL comes through.
        degree = max(1, len(np.trim_zeros(coefficients, "b")) - 1)
        sql = literal(coefficients[degree])
        tiny = self._negligible_distance(coefficients)
        for node, coefficient in zip(
            nodes[:degree][::-1], coefficients[:degree][::-1], strict=True
        ):
            distance = f"({x} {'+' if node < 0 else '-'} {literal(abs(node))})" if node else x
            if tiny > math.ulp(node) / 2:
                distance = f"CASE WHEN ABS({distance}) < {literal(tiny)} THEN 0 ELSE {distance} END"
            sql = f"({sql} * {distance} + {literal(coefficient)})"
        return sql

    def _negligible_distance(self, coefficients: Floats) -> float:
        """Closer than this to a node, a product could underflow."""
        (used,) = coefficients.nonzero()
        if not self.arithmetic.dialect.underflow_raises or not len(used):
            return 0
        steps = int(np.diff(used, prepend=0).max()) or 1
        return math.exp((math.log(1e-305) - math.log(np.abs(coefficients[used]).min())) / steps)


def _leja_order(points: Floats) -> Floats:
    """Each point is as far as can be from those before it, by the product of the distances."""
    order, logs = [], np.zeros(len(points))
    for _ in points:
        order.append(int(logs.argmax()))
        with np.errstate(divide="ignore"):
            logs += np.log(np.abs(points - points[order[-1]]))
    return points[order]
