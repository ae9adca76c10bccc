"""Each row's actual and expected total, and the exposure that those are per."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from relfit.arrays import Floats
from relfit.regression.likelihoods.response import response_of
from relfit.regression.matrix.rows import prior_weights, with_offset
from relfit.regression.prediction.batches import ScoringData
from relfit.regression.prediction.row_values import bind_numbers, evaluate_numbers
from relfit.regression.prediction.scoring import score_batches
from relfit.regression.result import FitResult


class RowTotals(NamedTuple):
    """Of the rows of a batch that are complete, in their exposure too."""

    batch: pa.RecordBatch
    weight: Floats
    actual: Floats
    expected: Floats


def row_totals(
    fit: FitResult, data: ScoringData, exposure: str | None, extra: Sequence[str] = ()
) -> Iterator[RowTotals]:
    """`exposure` takes the place of exp(offset) or, where that is no exposure, of prior weights."""
    given = None if exposure is None else bind_numbers("exposure", exposure, data.source)
    columns = [*extra, *(given.columns() if given else ())]
    for rows in score_batches(fit, data, response=True, extra=columns):
        prior = weight = prior_weights(rows.block)
        if given:
            weight = evaluate_numbers("exposure", given, rows.batch)[rows.mask]
            weight = weight * prior if fit.has_exposure else weight
        elif fit.has_exposure:
            weight = prior * np.exp(with_offset(rows.block, 0 * prior))
        mask, known = rows.mask.copy(), ~np.isnan(weight)
        mask[mask] = known
        totals = weight, prior * rows.block.response[0], prior * rows.mu
        yield RowTotals(rows.batch.select(extra).filter(mask), *(x[known] for x in totals))


def axis_labels(fit: FitResult, exposure: str | None) -> tuple[str, str]:
    """What the weight is, and what the totals over it are."""
    y, weights = response_of(fit.design), fit.design.spec.weights
    if not fit.has_exposure and exposure in (None, weights):
        return weights or ("trials" if y.width > 1 else "rows"), f"mean {y.label}"
    total = f"{y.label} × {weights}" if weights and not fit.has_exposure else y.label
    return exposure or "exposure", f"{total} per unit of {exposure or 'exposure'}"
