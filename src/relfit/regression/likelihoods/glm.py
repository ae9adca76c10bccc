"""A family and its link as a likelihood: one linear predictor, and Fisher's expected curvature."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from relfit.arrays import Floats, Mask
from relfit.formula import Block, ModelFrame
from relfit.regression.likelihoods.base import Family, WorkingValues
from relfit.regression.likelihoods.interface import (
    MIN_PATH_LAMBDAS,
    LossAtPoint,
    ModelRows,
    PartitionRows,
)
from relfit.regression.likelihoods.response import ResponseSummary, summarise_response
from relfit.regression.likelihoods.rowwise import RowDerivatives, RowLikelihood
from relfit.regression.matrix import operator
from relfit.regression.matrix.operator import Curvature, MatrixOperator
from relfit.regression.matrix.rows import distinct_rows, prior_weights, total_weights
from relfit.runtime import Sums

MIN_HELD_OUT_PROBABILITY = 1e-5  # cv.glmnet keeps a probability this far from 0 and 1.
_GLMNET_SCREENING_MIN_COLUMNS = 500


@dataclass(frozen=True)
class GlmLikelihood(RowLikelihood):
    family: Family
    compiled: bool = field(default=False, compare=False)
    """Whether the table is long enough to load Numba."""

    @property
    def name(self) -> str:
        return self.family.name

    @property
    def can_separate(self) -> bool:
        return self.family.can_separate

    @property
    def least_squares(self) -> bool:
        return self.family.least_squares

    @property
    def has_exact_hessian(self) -> bool:
        return self.family.link.name == self.family.canonical

    def prepare(self, frame: ModelFrame) -> tuple[Self, ResponseSummary]:
        compiled = frame.rows >= operator.NUMBA_MIN_ROWS
        return replace(self, compiled=compiled), summarise_response(frame, self.family)

    def working(self, y: Floats, prior: Floats | None, eta: Floats) -> WorkingValues:
        """`Family.working`, by a kernel where there is one."""
        family = self.family
        if self.compiled and family.link.name == family.canonical == "logit":
            from relfit.regression.likelihoods.logit_kernel import logit_working

            weights, scores = np.empty((2, len(y)))
            deviance = logit_working(
                weights, scores, y, eta, np.empty(0) if prior is None else prior
            )
            if not np.isnan(deviance):
                return WorkingValues(deviance, weights, scores)
        return family.working(y, prior, eta)

    def derivatives(
        self, block: Block, weights: Floats | None, eta: Floats, extras: Floats
    ) -> RowDerivatives:
        working = self.working(block.response[0], weights, eta[0])
        rows = RowDerivatives(working.deviance, working.scores[None], working.weights[None])
        if not self.family.can_overshoot:
            return rows
        mu = self.family.link.inverse(eta[0])
        return rows._replace(mu_total=float(mu.sum() if weights is None else mu @ weights))

    def eta_square(self, rows: RowDerivatives, eta: Floats) -> float:
        return float((rows.curvature[0] * eta[0]) @ eta[0])

    def zero_curvature(self, matrix: MatrixOperator, kind: Curvature) -> Floats:
        return matrix.zero_curvature(kind)

    def add_curvature(
        self,
        matrix: MatrixOperator,
        kind: Curvature,
        out: Floats,
        block: Block,
        rows: RowDerivatives,
    ) -> Floats | None:
        if kind == "full":
            return matrix.sandwich(block, rows.curvature[0], out, rows.scores[0])[None]
        matrix.add_curvature(kind, out, block, rows.curvature[0])
        return None

    def unpack_curvature(self, matrix: MatrixOperator, kind: Curvature, packed: Floats) -> Floats:
        return matrix.unpack_curvature(kind, packed)

    def null_parameters(self, rows: ModelRows) -> Floats:
        beta = np.zeros(rows.matrix.layout.width)
        if rows.frame.design.variables.terms.intercept and 0 in rows.matrix.layout.dense[:1]:
            with np.errstate(all="ignore"):
                beta[0] = self.family.link.link(
                    np.clip(rows.response.mean, *self.family.mean_range)
                )
        return beta

    def initial_equations(self, rows: ModelRows) -> LossAtPoint:
        """IRLS's first equations, as R starts it: with means from the response, and beta = 0."""
        return self.to_evaluation(rows.matrix, rows.sum(self._sum_initial, rows.response.mean))

    def first_iterate(self, rows: ModelRows, solved: Floats, aliased: Mask) -> Floats:
        return solved

    def held_out_deviances(self, block: Block, eta: Floats, extras: Floats) -> Floats:
        family = self.family
        mu = family.link.inverse(eta[:, 0])
        if family.name == "binomial" and family.link.name == "logit":
            mu = np.clip(mu, MIN_HELD_OUT_PROBABILITY, 1 - MIN_HELD_OUT_PROBABILITY)
        return family.deviance(block.response[0], mu)

    def ridge_starts_at_null(self, columns: int) -> bool:
        # glmnet's solvers that screen columns renew only the gradients of those left out, and
        # ridge leaves none out. They serve its named families, but least squares only when wide.
        if self.least_squares:
            return columns >= _GLMNET_SCREENING_MIN_COLUMNS
        return (self.name, self.family.link.name) in (("binomial", "logit"), ("poisson", "log"))

    def ends_path(self, explained: Floats) -> bool:
        last = explained[-1]
        if self.name == "gaussian":
            return bool(last - explained[-2] < 1e-5 * last or last > 0.999)
        if self.name == "poisson":
            return bool(last - explained[-MIN_PATH_LAMBDAS] < 1e-4 * last or last > 0.999)
        return super().ends_path(explained)

    def initial_working(self, block: Block, mean: float) -> tuple[WorkingValues, Floats]:
        """At R's starting means, with W z as the scores; and the eta of those means."""
        eta = self._initial_eta(block, mean)
        working = self.working(block.response[0], total_weights(block), eta)
        linear = eta if block.offset is None else eta - block.offset
        return working._replace(scores=working.scores + working.weights * linear), eta

    def _sum_initial(self, local: PartitionRows, mean: float) -> Sums:
        matrix, deviance, eta_square = local.matrix, 0.0, 0.0
        score, gram = np.zeros(matrix.positions), np.zeros(matrix.gram_size)
        for block in distinct_rows(local.blocks):
            working, eta = self.initial_working(block, mean)
            deviance += working.deviance
            eta_square += float((working.weights * eta) @ eta)
            score += matrix.sandwich(block, working.weights, gram, working.scores)
        sums = {"deviance": deviance, "eta_square": eta_square, "score": score, "curvature": gram}
        return sums | {"extra": np.empty(0)}

    def _initial_eta(self, block: Block, mean: float) -> Floats:
        link = self.family.link
        eta = link.link(self.family.initial_mu(block.response[0], prior_weights(block)))
        usable = np.isfinite(eta)
        if link.positive_eta:
            usable &= eta > 0
        return eta if usable.all() else np.where(usable, eta, link.link(np.array([mean])))
