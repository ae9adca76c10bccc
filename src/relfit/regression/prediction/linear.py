"""The linear predictors of any regression, a batch of rows at a time."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from relfit.arrays import Floats, Mask
from relfit.formula import Block
from relfit.regression.matrix.operator import MatrixOperator
from relfit.regression.matrix.rows import take
from relfit.regression.prediction.batches import ScoringData, encoded_batches
from relfit.regression.result import RegressionResult


class LinearBatch(NamedTuple):
    """`block` and `eta` hold the rows of `batch` in `mask`: those complete and estimable."""

    batch: pa.RecordBatch
    mask: Mask
    block: Block
    eta: Floats
    """(predictors, rows), with the offset."""


def linear_batches(
    fit: RegressionResult, data: ScoringData, *, response: bool = False, extra: Sequence[str] = ()
) -> Iterator[LinearBatch]:
    """Apply the fit's parameters to each of `encoded_batches`."""
    matrix = MatrixOperator(fit.design.layout_with_effects, rows=0)
    packed = matrix.pack(fit.likelihood.split(fit.stacked)[0])
    for batch, block, mask in encoded_batches(fit.design, data, response=response, extra=extra):
        if fit.estimability:
            estimable = fit.estimability.is_estimable(matrix, block)
            block = take(block, np.flatnonzero(estimable))
            mask[mask] = estimable
        with np.errstate(all="ignore"):
            eta = matrix.eta(block, packed)
        yield LinearBatch(batch, mask, block, eta)


def pad(mask: Mask, values: Floats) -> Floats:
    """`values`, (rows, ...), for the rows in `mask`, and NaN for the others."""
    result = np.full((len(mask), *values.shape[1:]), np.nan)
    result[mask] = values
    return result
