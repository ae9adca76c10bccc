"""Plots of fits. Each is drawn from sums or coefficients, never from single rows."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from relfit.errors import require
from relfit.regression.inference.wald import coefficient_tests, confidence_intervals
from relfit.regression.likelihoods.response import response_of
from relfit.regression.result import FitResult, PathResult, RegressionResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_LABELS = 50
_MAX_LINES = 200
_NAMED_LINES = 10
_GREY = "0.8"


def coefficients(fit: FitResult) -> Figure:
    """Estimates with 95% intervals. Of many, those furthest from zero, in standard errors."""
    tests, names = coefficient_tests(fit), fit.design.names
    estimates = tests["estimate"]
    size = np.abs(tests["statistic"] if fit.has_errors else estimates)
    shown = np.flatnonzero(size > 0)
    if fit.design.intercept and len(shown) > 1:
        shown = shown[shown > 0]
    total = len(shown)
    shown = np.sort(shown[np.argsort(-size[shown])[:_MAX_LABELS]])

    figure, (axes,) = new_figure(fit, (7.5, 1.6 + 0.22 * len(shown)))
    positions = np.arange(len(shown))
    axes.axvline(0, color=_GREY)
    axes.plot(estimates[shown], positions, "o", markersize=4)
    label = f"estimate on the {fit.family.link.name} scale"
    if fit.has_errors:
        lower, upper = confidence_intervals(fit, 0.95)
        axes.hlines(positions, lower[shown], upper[shown])
        label += ", with its 95% interval"
    if total > len(shown):
        label += f" (the {len(shown)} strongest of {total:,})"
    axes.set_yticks(positions, [short_label(names[j]) for j in shown])
    axes.set(xlabel=label, ylim=(len(shown) - 0.3, -0.7))
    return figure


def calibration(fit: FitResult, table: pa.Table, by: str) -> Figure:
    """Mean actual and expected response by group, over bars of each group's weight."""
    label, kind = by, table["value"].type
    is_continuous = pa.types.is_floating(kind) or pa.types.is_temporal(kind)
    if is_continuous:
        table = table.filter(pc.invert(pc.is_null(table["value"], nan_is_null=True)))
    elif len(table) > _MAX_LABELS:
        label += f" (the {_MAX_LABELS} largest groups of {len(table):,})"
        table = table.take(np.sort(np.argsort(-table["weight"].to_numpy())[:_MAX_LABELS]))

    figure, (axes,) = new_figure(fit, (8, 4.5))
    positions: Any = table["value"].to_numpy() if is_continuous else np.arange(len(table))
    bars = axes.twinx()
    thickness = min(14, 200 / max(len(table), 1))
    bars.vlines(positions, 0, table["weight"].to_numpy(), color="0.88", linewidth=thickness)
    y = response_of(fit.design)
    weight = "weight" if fit.design.spec.weights else "trials" if y.width > 1 else "rows"
    bars.set_ylabel("exposure" if fit.has_exposure else weight, color="0.45")
    bars.set_ylim(0, 3 * (pc.max(table["weight"]).as_py() or 1))
    axes.set_zorder(1)
    axes.patch.set_visible(False)
    line = "-" if is_continuous or pa.types.is_integer(kind) else ""
    axes.plot(positions, table["actual"].to_numpy(), f"o{line}", label="actual")
    axes.plot(positions, table["expected"].to_numpy(), f"x{line}", label="expected")
    if not is_continuous:
        values = ["NA" if x is None else short_label(str(x)) for x in table["value"].to_pylist()]
        axes.set_xticks(positions, values, rotation=90 if sum(map(len, values)) > 60 else 0)
        axes.set_xlim(-0.7, len(values) - 0.3)
    mean = "{} per unit of exposure" if fit.has_exposure else "mean {}"
    axes.set(xlabel=short_label(label, 90), ylabel=mean.format(short_label(y.label)))
    axes.legend()
    return figure


def path(result: PathResult) -> Figure:
    """Coefficients against lambda, and held-out deviance where there were folds."""
    (names, slopes), positive = result.slopes(), result.lambdas > 0
    lambdas, betas = result.lambdas[positive], slopes[positive]
    figure, panels = new_figure(
        result.template, (11 if result.cv else 7, 4.5), 2 if result.cv else 1
    )

    # The columns that enter first get names and colours.
    order = np.lexsort((-np.abs(betas).sum(axis=0), -np.count_nonzero(betas, axis=0)))
    named, others = order[:_NAMED_LINES], order[_NAMED_LINES:_MAX_LINES]
    panels[0].plot(lambdas, betas[:, others], color=_GREY, linewidth=0.8)
    lines = panels[0].plot(lambdas, betas[:, named])
    panels[0].legend(lines, [short_label(names[j]) for j in named], fontsize="small")
    panels[0].set_ylabel("coefficient")
    if result.cv:
        mean, error = result.cv.mean[positive], result.cv.std_error[positive]
        panels[1].errorbar(lambdas, mean, error, fmt="o", markersize=3, color="C3", ecolor=_GREY)
        for (name, index), style in zip(result.chosen().items(), ("--", ":"), strict=True):
            chosen = result.lambdas[index]
            for axes in panels:
                axes.axvline(chosen, color="0.3", linestyle=style, label=f"{name} = {chosen:.3g}")
        panels[1].set_ylabel("held-out deviance, ± 1 standard error")
        panels[1].legend()
    for axes in panels:
        axes.set(xscale="log", xlabel="lambda")
    return figure


def new_figure(
    fit: RegressionResult, size: tuple[float, float], panels: int = 1
) -> tuple[Figure, list[Axes]]:
    pyplot = require("matplotlib.pyplot", "plot")
    figure, axes = pyplot.subplots(1, panels, figsize=size, layout="constrained", squeeze=False)
    figure.suptitle(textwrap.fill(short_label(fit.design.formula, 160), 80), fontsize="medium")
    return figure, list(axes[0])


def short_label(text: str, max_length: int = 45) -> str:
    """Users' text, shortened, and with no dollar sign that Matplotlib would read as TeX."""
    return (text if len(text) <= max_length else text[: max_length - 1] + "…").replace("$", r"\$")
