"""Apply a Cox fit to rows: risks, survival curves and residuals."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from relfit.arrays import Floats
from relfit.errors import FitError
from relfit.regression.matrix.rows import prior_weights
from relfit.regression.prediction.batches import ScoringData
from relfit.regression.prediction.linear import linear_batches, pad
from relfit.regression.survival.result import CoxResult
from relfit.regression.survival.timeline import strata_of, stratum_labels, stratum_row

RESIDUALS = ("martingale", "deviance")
_MAX_CURVE_NUMBERS = 500_000_000


def predictions(
    fit: CoxResult, data: ScoringData, type: str, extra: Sequence[str]
) -> Iterator[tuple[pa.RecordBatch, Floats]]:
    for rows in linear_batches(fit, data, extra=extra):
        eta = rows.eta[0]
        if fit.centres is not None:
            eta = eta - fit.centres[strata_of(rows.block, stratum_row(fit.design))]
        with np.errstate(over="ignore"):
            values = eta if type == "lp" else np.exp(eta)
        yield rows.batch, pad(rows.mask, values)


def baseline_table(fit: CoxResult, centered: bool) -> pa.Table:
    base = fit.require_baseline()
    with np.errstate(all="ignore"):
        hazard = base.cumulative if centered else np.exp(np.log(base.cumulative) - base.centre)
    columns = {"time": base.times, "hazard": hazard}
    if stratum_row(fit.design) is not None:
        columns["strata"] = pa.array(stratum_labels(fit.design)).take(base.strata)
    return pa.table(columns)


def checked_times(times: Any) -> Floats:
    given = np.atleast_1d(np.asarray(times))
    if given.ndim != 1 or given.dtype.kind not in "iuf" or not np.isfinite(given).all():
        raise FitError("times must be a list of finite numbers, in the units of the response")
    return given.astype(float)


def survival(fit: CoxResult, data: ScoringData, times: Floats) -> Floats:
    """(rows, times)."""
    base, pieces, size = fit.require_baseline(), [np.empty((0, len(times)))], 0
    for rows in linear_batches(fit, data):
        if (size := size + len(rows.mask) * len(times)) > _MAX_CURVE_NUMBERS:
            raise FitError(
                "so many curves would take over 4 GB. Ask for fewer rows, or fewer times."
            )
        strata, which = np.unique(
            strata_of(rows.block, stratum_row(fit.design)), return_inverse=True
        )
        hazard = base.at(base.locate(strata[:, None], times))
        last = np.where(np.diff(base.starts) > 0, base.times[base.starts[1:] - 1], -np.inf)
        hazard[times > last[strata, None]] = np.nan
        with np.errstate(all="ignore"):
            total = np.where(hazard[which] == 0, 0, hazard[which] * base.relative_risk(rows.eta.T))
        pieces.append(pad(rows.mask, np.exp(-total)))
    return np.concatenate(pieces)


def residuals(fit: CoxResult, data: ScoringData, kind: str) -> Floats:
    base, pieces = fit.require_baseline(), [np.empty(0)]
    for rows in linear_batches(fit, data, response=True):
        *starts, stop, status = rows.block.response
        strata = strata_of(rows.block, stratum_row(fit.design))
        places = base.locate(strata, stop)
        hazard = base.at(places) - status * base.spared[places]
        hazard -= sum(base.at(base.locate(strata, start)) for start in starts)
        with np.errstate(all="ignore"):
            expected = np.where(hazard > 0, hazard * base.relative_risk(rows.eta[0]), 0)
            found = status - expected
            if kind == "deviance":
                logs = np.where(status > 0, np.log(expected), 0)
                found = np.sign(found) * np.sqrt(np.maximum(-2 * (found + logs), 0))
        pieces.append(pad(rows.mask, np.where(prior_weights(rows.block) > 0, found, np.nan)))
    return np.concatenate(pieces)
