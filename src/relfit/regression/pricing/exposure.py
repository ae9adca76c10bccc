"""Each row's actual and expected total, and the exposure that those are per."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from relfit.arrays import Floats
from relfit.errors import FitError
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


def rows_to_check(fit: FitResult, data: ScoringData, in_subset: bool | None) -> ScoringData:
    """A subset may say where the model applies, or may only hold rows out. Only the user knows."""
    if in_subset is not None:
        return data._replace(subset_only=bool(in_subset))
    columns = fit.design.subset_columns()
    if data.subset_only or not columns or not set(columns) <= set(data.source.names):
        return data
    rows = inside = 0
    for batch in data.source._with_empty_rows(columns):
        rows, inside = rows + len(batch), inside + int(fit.design.variables.selected(batch).sum())
    if 0 < inside < rows:
        raise FitError(
            f"the model was fitted where {fit.design.spec.subset}, which holds in {inside:,} of "
            f"these {rows:,} rows. Pass in_subset=True to check only those, or False for all."
        )
    return data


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
