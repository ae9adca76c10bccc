"""Plots of fits. Each is drawn from sums or coefficients, never from single rows."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING

import numpy as np

from relfit.errors import require
from relfit.regression.inference.wald import coefficient_tests, confidence_intervals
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
    fit: RegressionResult, size: tuple[float, float], panels: int = 1, rows: int = 1
) -> tuple[Figure, list[Axes]]:
    pyplot = require("matplotlib.pyplot", "plot")
    figure, axes = pyplot.subplots(rows, panels, figsize=size, layout="constrained", squeeze=False)
    figure.suptitle(textwrap.fill(short_label(fit.design.formula, 160), 80), fontsize="medium")
    return figure, list(axes.flat)


def short_label(text: str, max_length: int = 45) -> str:
    """Users' text, shortened, and with no dollar sign that Matplotlib would read as TeX."""
    return (text if len(text) <= max_length else text[: max_length - 1] + "…").replace("$", r"\$")
