"""Survival curves, drawn from the baseline hazard."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from relfit.errors import FitError
from relfit.regression.prediction.batches import ScoringData
from relfit.regression.prediction.linear import linear_batches
from relfit.regression.report.plots import new_figure, short_label
from relfit.regression.survival.result import CoxResult
from relfit.regression.survival.timeline import strata_of, stratum_labels, stratum_row

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_CURVES = 20
_MAX_STEPS = 2_000


def curves(fit: CoxResult, data: ScoringData | None) -> Figure:
    base, labels = fit.require_baseline(), stratum_labels(fit.design)
    lines = (
        [(x, stratum, 1.0) for stratum, x in enumerate(labels)]
        if data is None
        else _of_rows(fit, data)
    )
    if not 0 < len(lines) <= _MAX_CURVES:
        raise FitError(f"a plot shows 1 to {_MAX_CURVES} curves. Pass a complete row for each.")
    figure, (axes,) = new_figure(fit, (7.5, 4.5))
    drawn = []
    for _, stratum, risk in lines:
        first, end = base.starts[stratum : stratum + 2]
        shown = np.linspace(first, end - 1, min(end - first, _MAX_STEPS)).round().astype(int)
        times = np.append(base.times[shown].min(initial=0), base.times[shown])
        chances = np.append(1, np.exp(-risk * base.cumulative[shown]))
        drawn += axes.step(times, chances, where="post")
    if len(lines) > 1:
        axes.legend(drawn, [short_label(label, 70) for label, _, _ in lines], fontsize="small")
    axes.set(xlabel="time", ylabel="survival" + " at the means" * (data is None), ylim=(0, 1.02))
    return figure


def _of_rows(fit: CoxResult, data: ScoringData) -> list[tuple[str, int, float]]:
    """A label, a stratum and a relative risk for each. It stops once there are too many."""
    lines: list[tuple[str, int, float]] = []
    for rows in linear_batches(fit, data):
        values = rows.batch.filter(rows.mask).slice(0, _MAX_CURVES + 1).to_pylist()
        labels = [", ".join(f"{name}={x}" for name, x in row.items()) for row in values]
        strata = strata_of(rows.block, stratum_row(fit.design))
        lines += zip(
            labels, strata, fit.require_baseline().relative_risk(rows.eta[0]), strict=False
        )
        if len(lines) > _MAX_CURVES:
            break
    return lines
