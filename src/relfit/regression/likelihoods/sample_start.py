"""A start for Newton's method on a long table: the fit to a sample of its rows.

With many predictors the curvature costs several times what the score does. So the sample's
curvature also steers some passes that sum the score alone, and Newton's method is left with one.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from relfit.arrays import Floats, Mask
from relfit.formula import Block, ModelFrame
from relfit.regression.likelihoods.interface import Likelihood, LossRequest, ModelRows
from relfit.regression.likelihoods.response import ResponseSummary
from relfit.regression.matrix.cholesky import InverseCholesky, inverse_cholesky
from relfit.regression.matrix.operator import MatrixOperator
from relfit.regression.matrix.rows import joined, prior_weights, take
from relfit.runtime import SpillBuffer, Sums

_ROWS_PER_PARAMETER = 300
_MIN_SAMPLE_ROWS = 16_000
_MAX_SAMPLE_NUMBERS = 1 << 22
_MIN_STRIDE = 8
_MAX_ITERATIONS = 12
_MIN_PIVOT = 1e-10
_SMALL_STEP = 0.05
_LAST_STEP = 2e-6
_MIN_SHRINKING = 3


@dataclass(frozen=True)
class _Sample:
    """The `ModelRows` and the only `PartitionRows` of some blocks in this process."""

    frame: ModelFrame
    matrix: MatrixOperator
    response: ResponseSummary
    blocks: list[Block]

    def sum(self, function: Callable[..., Sums], *arguments: Any, exact: bool = True) -> Sums:
        with np.errstate(all="ignore"):
            return function(self, *arguments)


def fit_to_sample(likelihood: Likelihood, rows: ModelRows, held: Mask) -> Floats:
    """Or the null parameters, if the table is short or the sample has no finite fit."""
    null = likelihood.null_parameters(rows)
    wanted = max(_MIN_SAMPLE_ROWS, _ROWS_PER_PARAMETER * int(np.count_nonzero(~held)))
    stride, numbers = rows.frame.rows // wanted, wanted * len(rows.matrix.layout.dense)
    if stride < _MIN_STRIDE or numbers > _MAX_SAMPLE_NUMBERS:
        return null
    parts = rows.frame.placed.gather(partial(_sample_blocks, stride))
    block = joined([block for part in parts for block in part])
    sample, beta, before = _Sample(rows.frame, rows.matrix, rows.response, [block]), null, np.inf
    for _ in range(_MAX_ITERATIONS):
        (point,) = likelihood.evaluate(sample, [LossRequest(beta, "full")])
        if not point.deviance < before:
            break
        gram = likelihood.unpack_curvature(rows.matrix, "full", point.curvature)
        cholesky = inverse_cholesky(gram, np.where(held, np.inf, _MIN_PIVOT * gram.diagonal()))
        if (~cholesky.kept & ~held).any():
            break
        step = cholesky.solve(point.score)
        beta, before = beta + step, point.deviance
        # A level that the sample separates keeps stepping by about 1, and never passes this test.
        eta_change = rows.matrix.matvec(block, rows.matrix.pack(likelihood.split(step)[0]))
        if np.abs(eta_change).max() < _SMALL_STEP:
            if likelihood.predictors <= 2:
                return beta
            share = prior_weights(block).sum() / rows.response.weight
            return _refined(likelihood, rows, beta, cholesky, share)
    return null


def _refined(
    likelihood: Likelihood, rows: ModelRows, beta: Floats, cholesky: InverseCholesky, share: float
) -> Floats:
    """Steps on all the rows with the curvature of a `share` of them, while they shrink quickly."""
    last, deviance, size = beta, np.inf, np.inf
    while True:
        (point,) = likelihood.evaluate(rows, [LossRequest(beta)])
        if not point.deviance <= deviance * (1 + 1e-12):
            return last
        step = share * cholesky.solve(point.score)
        # The root mean square change in eta, roughly.
        before, size = size, math.sqrt(abs(step @ point.score) / rows.response.weight)
        if not size < before / _MIN_SHRINKING:
            return beta
        last, beta, deviance = beta, beta + step, point.deviance
        if size < _LAST_STEP:
            return beta


def _sample_blocks(stride: int, blocks: SpillBuffer[Block]) -> list[Block]:
    """One row of each run of `stride`, at a place that follows no period of the table."""
    taken = []
    for block in blocks:
        runs = np.arange(block.start // stride, (block.start + len(block)) // stride + 1)
        places = (runs * (np.sqrt(5) - 1) / 2 % 1 * stride).astype(np.intp)
        chosen = runs * stride + places - block.start
        own = take(block, chosen[(chosen >= 0) & (chosen < len(block))])
        taken.append(replace(own, copies=None))
    return taken
