"""The passes of a likelihood that is a sum over rows."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from relfit.arrays import Floats
from relfit.formula import Block
from relfit.regression.likelihoods.interface import (
    HeldOutLoss,
    Likelihood,
    LossAtPoint,
    LossRequest,
    ModelRows,
    PartitionRows,
)
from relfit.regression.matrix.operator import Curvature, MatrixOperator
from relfit.regression.matrix.rows import (
    chunks,
    distinct_rows,
    prior_weights,
    take,
    total_weights,
    with_offset,
)
from relfit.runtime import Sums

# Blocks are cut, so that arrays with a row for each predictor hold no more numbers than this.
_MAX_CHUNK_NUMBERS = 1 << 21
_HELD_OUT_CHUNK_NUMBERS = 1 << 18
_NO_EXTRAS = np.empty((0, 1))
_SCALES = "eta_square", "mu_total"


class RowDerivatives(NamedTuple):
    """Of the weighted log-likelihood of n rows."""

    deviance: float
    scores: Floats
    """The derivative by each linear predictor, (k, n)."""
    curvature: Floats
    """What `add_curvature` needs of each row, (any, n)."""
    extra_scores: Floats = _NO_EXTRAS
    """The derivative by each extra parameter, (e, n)."""
    mu_total: float = 0.0
    """As in `LossAtPoint`."""


class RowLikelihood(Likelihood):
    """A subclass gives the derivatives of one block's rows, and adds up their curvature."""

    @abstractmethod
    def derivatives(
        self, block: Block, weights: Floats | None, eta: Floats, extras: Floats
    ) -> RowDerivatives:
        """At `eta`, (k, n), which includes the offset. No `weights` means ones."""

    @abstractmethod
    def zero_curvature(self, matrix: MatrixOperator, kind: Curvature) -> Floats:
        """An empty sum of the packed curvature. Its first number totals weights of X'WX."""

    @abstractmethod
    def add_curvature(
        self,
        matrix: MatrixOperator,
        kind: Curvature,
        out: Floats,
        block: Block,
        rows: RowDerivatives,
    ) -> Floats | None:
        """Add to `out`. Returns X' scores, (k, positions), if the same read of X gave it."""

    def held_out_deviances(self, block: Block, eta: Floats, extras: Floats) -> Floats:
        """Each row's unweighted deviance, (fits, n), from `eta`, (fits, k, n)."""
        raise NotImplementedError

    def eta_square(self, rows: RowDerivatives, eta: Floats) -> float:
        return 0.0

    def evaluate(self, rows: ModelRows, requests: Sequence[LossRequest]) -> list[LossAtPoint]:
        packed, extras = self.pack(rows.matrix, np.array([x.parameters for x in requests]))
        wanted, batch = [(x.held_out, x.curvature) for x in requests], requests[0].batch
        sums = rows.sum(self._sum_losses, packed, extras, wanted, batch, exact=batch is None)
        return [
            self.to_evaluation(
                rows.matrix,
                {name: sums[name][i] for name in ("deviance", "score", "extra", *_SCALES)}
                | {"curvature": sums[f"curvature {i}"]},
            )
            for i in range(len(requests))
        ]

    def held_out_loss(self, rows: ModelRows, fits: Sequence[Floats]) -> HeldOutLoss:
        return HeldOutLoss(
            **rows.sum(self._sum_held_out, [self.pack(rows.matrix, x) for x in fits])
        )

    def row_scores(self, rows: ModelRows, parameters: Floats) -> Callable[[Block], Floats]:
        return partial(self._row_scores, rows.matrix, *self.pack(rows.matrix, parameters))

    def pack(self, matrix: MatrixOperator, parameters: Floats) -> tuple[Floats, Floats]:
        """(..., parameters) as packed coefficients, (..., k, positions), and (..., e)."""
        coefficients, extras = self.split(parameters)
        return matrix.pack(coefficients), extras

    def to_evaluation(self, matrix: MatrixOperator, sums: Sums) -> LossAtPoint:
        """From sums whose score is still packed, (k, positions), and apart from the extras'."""
        score, curvature = np.append(matrix.unpack(sums["score"]), sums["extra"]), sums["curvature"]
        weight = float(curvature.flat[0]) if curvature.size else 0.0
        eta_square, mu_total = (float(sums.get(name, 0)) for name in _SCALES)
        return LossAtPoint(float(sums["deviance"]), score, curvature, eta_square, weight, mu_total)

    def chunk_rows(self, fits: int = 1) -> int:
        """How many rows to work on at once."""
        lines = self.predictors + self.extras
        return _MAX_CHUNK_NUMBERS if lines == 1 else max(256, _MAX_CHUNK_NUMBERS // (lines * fits))

    def _sum_losses(
        self,
        local: PartitionRows,
        packed: Floats,
        extras: Floats,
        wanted: list[tuple[int | None, Curvature]],
        batch: tuple[int, int] | None,
    ) -> Sums:
        matrix, stacked = local.matrix, packed.reshape(-1, packed.shape[-1])
        deviance, eta_square, mu_total = np.zeros((3, len(packed)))
        score, extra = np.zeros_like(stacked), np.zeros_like(extras)
        curvatures = [self.zero_curvature(matrix, kind) for _, kind in wanted]
        blocks = local.blocks
        selected = (_in_batch(x, batch) for x in blocks) if batch else distinct_rows(blocks)
        for block in chunks(selected, self.chunk_rows(len(packed))):
            # Each request's scores take the place of its eta, so that one product serves all.
            per_row = matrix.matvec(block, stacked).reshape(len(packed), -1, len(block))
            per_row = with_offset(block, per_row)
            for i, (held_out, kind) in enumerate(wanted):
                weights = total_weights(block)
                if held_out is not None:
                    weights = prior_weights(block) * (block.groups != held_out)
                rows = self.derivatives(block, weights, per_row[i], extras[i])
                deviance[i] += rows.deviance
                mu_total[i] += rows.mu_total
                extra[i] += rows.extra_scores.sum(axis=1)
                eta_square[i] += self.eta_square(rows, per_row[i]) if kind == "full" else 0
                product = self.add_curvature(matrix, kind, curvatures[i], block, rows)
                per_row[i] = rows.scores
            if product is None or len(wanted) > 1:
                product = matrix.transpose_matvec(block, per_row.reshape(-1, len(block)))
            score += product
        sums = {"deviance": deviance, "eta_square": eta_square, "mu_total": mu_total}
        sums |= {"extra": extra, "score": score.reshape(packed.shape)}
        return sums | {f"curvature {i}": curvature for i, curvature in enumerate(curvatures)}

    def _sum_held_out(self, local: PartitionRows, fits: list[tuple[Floats, Floats]]) -> Sums:
        count, predictors, positions = fits[0][0].shape
        weight, (deviance, square) = np.zeros(len(fits)), np.zeros((2, len(fits), count))
        step = max(16, _HELD_OUT_CHUNK_NUMBERS // (count * predictors))
        for whole in local.blocks:
            for fold, (packed, extras) in enumerate(fits):
                rows = np.flatnonzero(whole.groups == fold)
                for low in range(0, len(rows), step):
                    block = take(whole, rows[low : low + step])
                    eta = local.matrix.matvec(block, packed.reshape(-1, positions))
                    eta = with_offset(block, eta.reshape(count, predictors, -1))
                    prior = prior_weights(block)
                    losses = self.held_out_deviances(block, eta, extras)
                    weight[fold] += prior.sum()
                    deviance[fold] += losses @ prior
                    square[fold] += losses**2 @ prior
        return {"weight": weight, "deviance": deviance, "square": square}

    def _row_scores(
        self, matrix: MatrixOperator, packed: Floats, extras: Floats, block: Block
    ) -> Floats:
        rows = self.derivatives(block, block.weights, matrix.eta(block, packed), extras)
        x = matrix.layout.matrix(block)
        by_extra = np.broadcast_to(rows.extra_scores, (self.extras, len(block))).T
        return np.hstack([*(x * scores[:, None] for scores in rows.scores), by_extra])


def _in_batch(block: Block, batch: tuple[int, int]) -> Block:
    index, stride = batch
    return take(block, np.arange((index - block.start) % stride, len(block), stride))
