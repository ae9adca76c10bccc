"""The cumulative link model: P(class <= k) = F(cut_k - eta).

Inside, the first cut is 0 and the predictor keeps its intercept, so the solvers may centre columns
as in any model. The other cuts are the extra parameters. Users see MASS's: slopes, then all cuts.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from relfit.arrays import Floats, Indices
from relfit.errors import FitError, some_of
from relfit.formula import Block, Design
from relfit.regression.likelihoods.classes import ClassLikelihood
from relfit.regression.likelihoods.interface import ModelRows
from relfit.regression.likelihoods.response import response_of
from relfit.regression.likelihoods.rowwise import RowDerivatives
from relfit.regression.matrix.cholesky import inverse_cholesky
from relfit.regression.matrix.operator import Curvature, MatrixOperator

_UPPER_TAIL = 3.0  # From here F is so near 1 that the mirror image is used.
_MIN_PIVOT = 1e-11
_DAMPINGS = (0, 1 / 8, 1 / 4, 1 / 2)


class _Latent(NamedTuple):
    """The distribution F, with density f, in terms that stay exact far down its lower tail."""

    log_cdf: Callable[[Floats], Floats]
    ratio: Callable[[Floats], Floats]
    """f / F."""
    decay: Callable[[Floats, Floats], Floats]
    """Minus the derivative of log(f / F), from z and that ratio."""
    quantile: Callable[[Floats], Floats]
    mirror: str
    """The method whose F(z) is this one's 1 - F(-z)."""


METHODS = {
    "logistic": _Latent(
        lambda z: np.minimum(z, 0) - np.log1p(np.exp(-abs(z))),
        lambda z: 1 / (1 + np.exp(z)),
        lambda z, ratio: 1 / (1 + np.exp(-z)),
        special.logit,
        "logistic",
    ),
    "probit": _Latent(
        special.log_ndtr,
        lambda z: np.sqrt(2 / np.pi) / special.erfcx(-z / np.sqrt(2)),
        lambda z, ratio: ratio + z,
        special.ndtri,
        "probit",
    ),
    "loglog": _Latent(
        lambda z: -np.exp(-z),
        lambda z: np.exp(-z),
        lambda z, ratio: np.ones_like(z),
        lambda p: -np.log(-np.log(p)),
        "cloglog",
    ),
    "cloglog": _Latent(
        lambda z: np.where(z < -40, z, _log_complement(-np.exp(z))),
        lambda z: 1 / special.exprel(np.exp(z)),
        lambda z, ratio: ratio + np.expm1(z),
        lambda p: np.log(-np.log1p(-p)),
        "loglog",
    ),
    "cauchit": _Latent(
        lambda z: np.log(np.arctan2(1, -z) / np.pi),
        lambda z: 1 / ((1 + z * z) * np.arctan2(1, -z)),
        lambda z, ratio: ratio + 2 * z / (1 + z * z),
        lambda p: np.tan(np.pi * (p - 0.5)),
        "cauchit",
    ),
}


@dataclass(frozen=True)
class OrdinalLikelihood(ClassLikelihood):
    """A row's likelihood is F(upper) - F(lower), for the cuts round its class less its eta."""

    method: str = "logistic"

    @property
    def name(self) -> str:
        return "ordinal"

    @property
    def extras(self) -> int:
        return len(self.classes) - 2

    def for_design(self, design: Design) -> Self:
        label, variables = response_of(design).label, design.variables
        y = variables.expressions[label]
        if y.width > 1:
            raise FitError(
                f"polr needs one class a row, but the response {label} has {y.width} columns. "
                "Give each class a row, with its count as the weight."
            )
        own = super().for_design(design)
        if len(own.classes) < 3:
            raise FitError(
                f"polr needs three or more classes, but {label} has {some_of(own.classes)}. "
                "For two, use glm with the binomial family."
            )
        if y.kind == "text":
            raise FitError(
                f"the response {label} is text, so the order of {some_of(own.classes)} is not "
                f"known. List them from the lowest, as in ordered({label}, levels = c('low', "
                "'mid', 'high')), or make the column a categorical."
            )
        if not variables.terms.intercept:
            raise FitError("polr's cuts are its intercepts, so its formula cannot have - 1 or + 0")
        if any(variables.expressions[x].width > 1 for x in variables.terms.offsets):
            raise FitError("polr takes an offset of one column")
        return own

    def names(self, design: Design) -> list[str]:
        return design.names[1:] + [f"{low}|{high}" for low, high in pairwise(self.classes)]

    def to_coefficients(self, parameters: Floats) -> Floats:
        intercept, end = parameters[:1], len(parameters) - self.extras
        return np.concatenate([parameters[1:end], -intercept, parameters[end:] - intercept])

    def to_parameters(self, coefficients: Floats) -> Floats:
        slopes, first, rest = np.split(coefficients, [-self.extras - 1, -self.extras])
        return np.concatenate([-first, slopes, rest - first])

    def null_parameters(self, rows: ModelRows) -> Floats:
        cuts = METHODS[self.method].quantile(np.cumsum(self.totals)[:-1] / sum(self.totals))
        cuts += sum(self.offset_totals) / sum(self.totals)
        return self.to_parameters(np.append(np.zeros(rows.matrix.layout.width - 1), cuts))

    def log_probabilities(self, block: Block, eta: Floats, extras: Floats) -> Floats:
        latent, ends = METHODS[self.method], _ends(extras)[:, None] - eta
        lower, upper = ends[:-1], ends[1:]
        logs, far = _log_between(latent, lower, upper)[0], lower > _UPPER_TAIL
        logs[far] = _log_between(METHODS[latent.mirror], -upper[far], -lower[far])[0]
        return logs

    def derivatives(
        self, block: Block, weights: Floats | None, eta: Floats, extras: Floats
    ) -> RowDerivatives:
        """Its `curvature` is minus the second derivatives: by upper, by lower, and by both.

        For cauchit there follow the first two, raised to where the row's loss is convex.
        """
        latent, y, ends = METHODS[self.method], block.response[0].astype(np.intp), _ends(extras)
        lower, upper = ends.take(y) - eta[0], ends[1:].take(y) - eta[0]
        rows, far = _row_terms(latent, lower, upper), lower > _UPPER_TAIL
        mirrored = _row_terms(METHODS[latent.mirror], -upper[far], -lower[far])
        rows[:, far] = mirrored[[0, 2, 1, 4, 3, 5]]
        if self.method == "cauchit":
            rows = np.vstack([rows, np.maximum(rows[3:5], rows[1:3] ** 2)])
        if weights is not None:
            rows = np.where(weights > 0, rows * weights, 0)
        scores = rows[2:3] - rows[1:2]
        return RowDerivatives(
            -2 * rows[0].sum(), scores, rows[3:], self._by_cut(y, rows[1], -rows[2])
        )

    def curvature_size(self, matrix: MatrixOperator) -> int:
        return self.zero_curvature(matrix, "full").size

    def zero_curvature(self, matrix: MatrixOperator, kind: Curvature) -> Floats:
        """X'WX, then X by each cut, each cut by itself, and each by the next. Cauchit has two."""
        if kind != "full":
            return np.zeros(2 * matrix.positions + self.extras if kind else 0)
        size = matrix.gram_size + self.extras * (matrix.positions + 2)
        return np.zeros((1 + (self.method == "cauchit"), size))

    def add_curvature(
        self,
        matrix: MatrixOperator,
        kind: Curvature,
        out: Floats,
        block: Block,
        rows: RowDerivatives,
    ) -> Floats | None:
        if kind is None:
            return None
        y, both = block.response[0].astype(np.intp), rows.curvature[2]
        versions = [rows.curvature[:2], rows.curvature[3:]][: 1 + (self.method == "cauchit")]
        if kind == "diagonal":
            upper, lower = versions[-1]
            out[: -self.extras] += matrix.moments(block, upper + lower + 2 * both).ravel()
            out[-self.extras :] += self._total(y, upper)[:-1] + self._total(y, lower)[1:]
            return None
        for sums, (upper, lower) in zip(out, versions, strict=True):
            gram, mixed, diagonal, beside = self._split(matrix, sums)
            weights = upper + lower + 2 * both
            # Under a log-concave density only rounding makes a weight negative.
            weights = weights if self.method == "cauchit" else np.maximum(weights, 0)
            matrix.add_curvature("full", gram, block, weights)
            mixed -= matrix.transpose_matvec(block, self._by_cut(y, upper + both, lower + both))
            diagonal += self._total(y, upper)[:-1] + self._total(y, lower)[1:]
            beside += self._total(y, both)[1:]
        return None

    def unpack_curvature(self, matrix: MatrixOperator, kind: Curvature, packed: Floats) -> Floats:
        if kind == "diagonal":
            moments, cuts = packed[: -self.extras].reshape(2, -1), packed[-self.extras :]
            return np.hstack([matrix.unpack_moments(moments), [0 * cuts, cuts]])
        observed, *convex = (self._hessian(matrix, sums) for sums in packed)
        return _damped(observed, convex[0]) if convex else observed

    def _hessian(self, matrix: MatrixOperator, sums: Floats) -> Floats:
        gram, packed, diagonal, beside = self._split(matrix, sums)
        mixed, above = matrix.unpack(packed), np.diag(beside[:-1], 1)
        cuts = np.diag(diagonal) + above + above.T
        return np.block([[matrix.unpack_gram(gram), mixed.T], [mixed, cuts]])

    def _split(self, matrix: MatrixOperator, sums: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        count = self.extras
        gram, mixed, diagonal, beside = np.split(sums, [matrix.gram_size, -2 * count, -count])
        return gram, mixed.reshape(count, -1), diagonal, beside

    def _by_cut(self, y: Indices, upper: Floats, lower: Floats) -> Floats:
        """Each row's two numbers at the cuts above and below its class, (extras, n)."""
        spread = np.zeros((len(self.classes) + 1) * len(y))
        places = y * len(y) + np.arange(len(y))
        spread[places], spread[len(y) :][places] = lower, upper
        return spread.reshape(-1, len(y))[2:-1]

    def _total(self, y: Indices, values: Floats) -> Floats:
        """For each class but the first. Extra parameter j lies between those of j and j + 1."""
        return np.bincount(y, values, len(self.classes))[1:].astype(float)


def _ends(extras: Floats) -> Floats:
    return np.concatenate([[-np.inf, 0], extras, [np.inf]])


def _log_between(latent: _Latent, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
    """log P, for P = F(upper) - F(lower), and F(lower) / P. NaN if the cuts have crossed."""
    top = latent.log_cdf(upper)
    gap = np.where(top == -np.inf, top, latent.log_cdf(lower) - top)
    share = -np.expm1(gap)
    return top + np.log(share), np.exp(gap) / share


def _row_terms(latent: _Latent, lower: Floats, upper: Floats) -> Floats:
    """log P, f(upper) / P, f(lower) / P, and the three second derivatives of -log P: (6, n)."""
    logs, odds = _log_between(latent, lower, upper)
    high, low = latent.ratio(upper), latent.ratio(lower)
    # An end that is infinite, or as good as that, adds nothing.
    above, below = (np.where(x > 0, x, 0) for x in (high * (1 + odds), low * odds))
    by_upper = np.where(above > 0, above * (high * odds + latent.decay(upper, high)), 0)
    by_lower = np.where(below > 0, below * (below + low - latent.decay(lower, low)), 0)
    return np.array([logs, above, below, by_upper, by_lower, -above * below])


def _log_complement(logs: Floats) -> Floats:
    """log(1 - exp(logs))."""
    return np.where(logs < -1, np.log1p(-np.exp(logs)), np.log(-np.expm1(logs)))


def _damped(observed: Floats, convex: Floats) -> Floats:
    """Cauchit's loss is not convex. Away from a minimum, lean on a Hessian that is."""
    least = _MIN_PIVOT * convex.diagonal()
    kept = inverse_cholesky(convex.copy(), least).kept
    for share in _DAMPINGS:
        mixed = observed + share * (convex - observed)
        if (inverse_cholesky(mixed, np.where(kept, 0, np.inf)).kept == kept).all():
            return observed + 2 * share * (convex - observed)
    return convex
