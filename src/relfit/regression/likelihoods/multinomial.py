"""The multinomial logit: P(class k) = exp(eta_k) / Σ exp(eta).

Its curvature is Σ (e_a - e_b)(e_a - e_b)' ⊗ X' diag(w p_a p_b) X over the pairs a < b of classes.
Those weights are never negative, and need no 1 - p, which would cancel.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from math import comb
from typing import Self

import numpy as np
from scipy import special

from relfit.arrays import Floats, Mask
from relfit.errors import FitError
from relfit.formula import Block, Design
from relfit.regression.likelihoods.classes import ClassLikelihood, class_shares, class_totals
from relfit.regression.likelihoods.glm import MIN_HELD_OUT_PROBABILITY
from relfit.regression.likelihoods.interface import (
    LossAtPoint,
    LossRequest,
    ModelRows,
    PartitionRows,
)
from relfit.regression.likelihoods.response import response_of
from relfit.regression.likelihoods.rowwise import RowDerivatives
from relfit.regression.matrix.operator import Curvature, MatrixOperator
from relfit.regression.matrix.rows import chunks, distinct_rows, prior_weights, with_offset
from relfit.runtime import Sums

_SHIFT_CURVATURE = 1e-8
_BLAS_MIN_COLUMNS = 128
_KERNEL_MIN_PRODUCTS = 10_000_000


@dataclass(frozen=True)
class MultinomialLikelihood(ClassLikelihood):
    """Each class has a predictor. As in nnet, the first is held at 0, and is not shown."""

    symmetric: bool = False
    """As in glmnet: a penalty identifies all the predictors, and deviances are from saturation."""

    @property
    def name(self) -> str:
        return "multinomial"

    @property
    def predictors(self) -> int:
        return len(self.classes)

    def for_design(self, design: Design) -> Self:
        own, variables = super().for_design(design), design.variables
        count = len(own.classes)
        for label in variables.terms.offsets:
            if (width := variables.expressions[label].width) != count and (width, count) != (1, 2):
                raise FitError(
                    f"with {count} classes, an offset needs a column for each, in their order, "
                    f"as in offset(cbind(0, a, b)). {label} has {width}."
                )
        return own

    def names(self, design: Design) -> list[str]:
        if len(self.shown_classes) == 1 and response_of(design).kind == "factor":
            return design.names
        return [f"{label}:{name}" for label in self.shown_classes for name in design.names]

    @property
    def shown_classes(self) -> tuple[str, ...]:
        return self.classes[not self.symmetric :]

    def to_coefficients(self, parameters: Floats) -> Floats:
        return parameters if self.symmetric else parameters[len(parameters) // self.predictors :]

    def to_parameters(self, coefficients: Floats) -> Floats:
        hidden = 0 if self.symmetric else len(coefficients) // (self.predictors - 1)
        return np.append(np.zeros(hidden), coefficients)

    def held_at_zero(self, columns: Mask, penalised: Mask | None = None) -> Mask:
        held = self.per_parameter(columns)
        held[: len(columns)] |= True if penalised is None else ~penalised
        return held

    def free_values(self, nobs: float, rows: int) -> float:
        return rows * (len(self.classes) - 1)

    def null_parameters(self, rows: ModelRows) -> Floats:
        beta = np.zeros((self.predictors, rows.matrix.layout.width))
        if rows.frame.design.intercept:
            logs = np.log(self.totals) - np.divide(self.offset_totals, self.totals)
            beta[:, 0] = logs - logs[0]
        return beta.ravel()

    def own_offsets(self, block: Block) -> Floats:
        offsets = self.logits(block, with_offset(block, np.zeros((self.predictors, len(block)))))
        shifted: Floats = offsets - offsets.max(axis=0)
        return shifted

    def logits(self, block: Block, eta: Floats) -> Floats:
        """`eta`, (..., classes, n), but a single offset belongs to the second of two classes."""
        if block.offset is None or block.offset.ndim > 1:
            return eta
        return eta - np.outer([1, 0], block.offset)

    def log_probabilities(self, block: Block, eta: Floats, extras: Floats) -> Floats:
        logs: Floats = special.log_softmax(self.logits(block, eta), axis=-2)
        return logs

    def derivatives(
        self, block: Block, weights: Floats | None, eta: Floats, extras: Floats
    ) -> RowDerivatives:
        """Its `curvature` is √w p, so that each pair's weights are one product."""
        logits = self.logits(block, eta)
        logits = logits - logits.max(axis=0)
        p = np.exp(logits)
        totals = p.sum(axis=0)
        p /= totals
        losses = np.log(totals)
        if len(y := block.response) == 1:
            own = y[0].astype(np.intp) * len(block) + np.arange(len(block))
            losses -= logits.take(own)
            scores = np.negative(p, out=logits)
            scores.ravel()[own] += 1
        else:
            losses -= np.einsum("kn,kn->n", y, logits)
            losses += special.xlogy(y, y).sum(axis=0) if self.symmetric else 0
            scores = y - p
        if weights is None:
            return RowDerivatives(2 * float(losses.sum()), scores, p)
        scores *= weights
        p *= np.sqrt(weights)
        return RowDerivatives(2 * float(weights @ losses), scores, p)

    def evaluate(self, rows: ModelRows, requests: Sequence[LossRequest]) -> list[LossAtPoint]:
        """A single request on a long table has a kernel. Many share BLAS's products instead."""
        matrix, (parameters, kind, held_out, batch) = rows.matrix, requests[0]
        is_plain = len(requests) == 1 and held_out is None and batch is None
        if not (matrix.compiled and is_plain and response_of(rows.frame.design).width == 1):
            return super().evaluate(rows, requests)
        sums = rows.sum(self._sum_compiled, self.pack(matrix, parameters)[0], kind)
        return [self.to_evaluation(matrix, sums)]

    def to_evaluation(self, matrix: MatrixOperator, sums: Sums) -> LossAtPoint:
        found = super().to_evaluation(matrix, sums)
        firsts = found.curvature.reshape(len(found.curvature), -1)[:, :1]
        return found._replace(total_weight=float(firsts.sum()))

    def _sum_compiled(self, local: PartitionRows, packed: Floats, kind: Curvature) -> Sums:
        from relfit.regression.likelihoods.multinomial_kernels import softmax_sums

        matrix, numeric = local.matrix, len(local.matrix.layout.dense)
        beta, score = np.ascontiguousarray(packed[:, :numeric]), np.zeros_like(packed)
        deviance, curvature = 0.0, self.zero_curvature(matrix, kind)
        for block in chunks(distinct_rows(local.blocks), self.chunk_rows()):
            shape, none = (self.predictors, len(block)), np.empty((0, 0))
            per_row, p = none, np.empty(shape) if kind else none
            if matrix.layout.slots or block.offset is not None:
                per_row = self.logits(block, with_offset(block, np.zeros(shape)))
                matrix.add_cells(per_row, block, packed)
            weights = prior_weights(block)
            weights = weights if block.copies is None else weights * block.copies
            dense, totals, x = np.zeros_like(beta), np.empty(len(block)), block.values[:numeric]
            own = softmax_sums(dense, totals, per_row, p, beta, x, block.response[0], weights)
            deviance += 2 * (float(weights @ np.log(totals)) - own)
            score[:, :numeric] += dense
            if matrix.layout.slots:
                score[:, numeric:] += matrix.cell_sums(block, per_row)
            self.add_curvature(matrix, kind, curvature, block, RowDerivatives(0, per_row, p))
        return {"deviance": deviance, "score": score, "extra": np.empty(0), "curvature": curvature}

    def curvature_size(self, matrix: MatrixOperator) -> int:
        return comb(self.predictors, 2) * matrix.gram_size

    def zero_curvature(self, matrix: MatrixOperator, kind: Curvature) -> Floats:
        count = comb(self.predictors, 2) if kind == "full" else self.predictors
        return np.zeros((count, *matrix.zero_curvature(kind).shape))

    def add_curvature(
        self,
        matrix: MatrixOperator,
        kind: Curvature,
        out: Floats,
        block: Block,
        rows: RowDerivatives,
    ) -> Floats | None:
        p, numeric = rows.curvature, len(matrix.layout.dense)
        is_long = matrix.compiled or len(out) * len(block) > _KERNEL_MIN_PRODUCTS
        has_kernel = is_long and not matrix.layout.slots and numeric < _BLAS_MIN_COLUMNS
        if kind == "full" and has_kernel and len(p) > 2:
            from relfit.regression.likelihoods.multinomial_kernels import pair_sandwiches

            pair_sandwiches(out.reshape(-1, numeric, numeric), p, block.values[:numeric])
        elif kind == "full":
            for gram, (a, b) in zip(out, combinations(range(len(p)), 2), strict=True):
                matrix.sandwich(block, p[a] * p[b], gram)
        elif kind == "diagonal":
            for moments, weights in zip(out, p * (p.sum(axis=0) - p), strict=True):
                moments += matrix.moments(block, weights)
        return None

    def unpack_curvature(self, matrix: MatrixOperator, kind: Curvature, packed: Floats) -> Floats:
        if kind == "diagonal":
            return np.hstack([matrix.unpack_moments(moments) for moments in packed])
        width = matrix.layout.width
        full = np.zeros((self.size(width), self.size(width)))
        for sums, (a, b) in zip(packed, combinations(self.slices(width), 2), strict=True):
            gram = matrix.unpack_gram(sums)
            full[a, b] = full[b, a] = -gram
            full[a, a] += gram
            full[b, b] += gram
        if self.symmetric:
            # The loss is flat along a shift of all classes, where rounding would drive the steps.
            blocks = full.reshape(self.predictors, width, self.predictors, width)
            blocks += _SHIFT_CURVATURE * np.einsum("kikj->ij", blocks)[:, None] / self.predictors
        return full

    # The elastic net.

    def null_deviance(self, rows: ModelRows) -> float | None:
        return None if self.symmetric else super().null_deviance(rows)

    def check_folds(self, rows: ModelRows, folds: Sequence[str]) -> None:
        if not folds:
            return
        present = rows.sum(self._sum_present, len(folds))["present"].round() > 0
        for label, in_fold in zip(self.classes, present.T, strict=True):
            if np.count_nonzero(in_fold) == 1:
                raise FitError(
                    f"with fold {folds[int(in_fold.argmax())]} held out, no row has the class "
                    f"{label!r}. Merge rare classes, or choose folds that share them."
                )

    def held_out_deviances(self, block: Block, eta: Floats, extras: Floats) -> Floats:
        y, least = class_shares(block, self.predictors), MIN_HELD_OUT_PROBABILITY
        logs = self.log_probabilities(block, eta, extras).clip(np.log(least), np.log1p(-least))
        deviances: Floats = 2 * (special.xlogy(y, y) - y * logs).sum(axis=1)
        return deviances

    def canonical_solution(self, parameters: Floats, alpha: float, factors: Floats) -> Floats:
        """Adding one number to a column's coefficient in every class changes no probability.

        With an even number of classes, the lasso's penalty too is flat round their median.
        """
        beta = self.split(parameters)[0]
        penalised = np.median(beta, axis=0) if alpha == 1 else 0
        centred: Floats = beta - np.where(factors == 0, beta.mean(axis=0), penalised)
        return centred.ravel()

    def _sum_present(self, local: PartitionRows, folds: int) -> Sums:
        present = np.zeros((folds, self.predictors))
        for block in local.blocks:
            weights = prior_weights(block)
            for fold in range(folds):
                own = weights * (block.groups == fold)
                present[fold] += class_totals(block, self.predictors, own) > 0
        return {"present": present}
