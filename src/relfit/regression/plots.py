"""Pictures of fits. Each is drawn from sums or coefficients, never from single rows."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from relfit.errors import require
from relfit.regression.calibration import has_exposure
from relfit.regression.response import response_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from relfit.regression.model import Model
    from relfit.regression.path import LambdaPath

_MAX_LABELS = 50
_MAX_LINES = 200
_NAMED_LINES = 10
_GREY = "0.8"


def coefficients(model: Model) -> Figure:
    """Estimates with 95% intervals. Of many, those furthest from zero, in standard errors."""
    tests, names = model._tests(), model._design.names
    estimates = tests["estimate"]
    size = np.abs(estimates if model._root is None else tests["statistic"])
    shown = np.flatnonzero(size > 0)
    if model._design.intercept and len(shown) > 1:
        shown = shown[shown > 0]
    total = len(shown)
    shown = np.sort(shown[np.argsort(-size[shown])[:_MAX_LABELS]])

    figure, (axes,) = _figure(model, (7.5, 1.6 + 0.22 * len(shown)))
    places = np.arange(len(shown))
    axes.axvline(0, color=_GREY)
    axes.plot(estimates[shown], places, "o", markersize=4)
    label = f"estimate on the {model.link} scale"
    if model._root is not None:
        intervals = model.confint().take(shown)
        axes.hlines(places, np.array(intervals["lower"]), np.array(intervals["upper"]))
        label += ", with its 95% interval"
    if total > len(shown):
        label += f" (the {len(shown)} strongest of {total:,})"
    axes.set_yticks(places, [_plain(names[j]) for j in shown])
    axes.set(xlabel=label, ylim=(len(shown) - 0.3, -0.7))
    return figure


def calibration(model: Model, table: pa.Table, by: str) -> Figure:
    """Mean actual and expected response by group, over bars of each group's weight."""
    label, kind = by, table["value"].type
    on_a_scale = pa.types.is_floating(kind) or pa.types.is_temporal(kind)
    if on_a_scale:
        table = table.filter(pc.invert(pc.is_null(table["value"], nan_is_null=True)))
    elif len(table) > _MAX_LABELS:
        label += f" (the {_MAX_LABELS} largest groups of {len(table):,})"
        table = table.take(np.sort(np.argsort(-table["weight"].to_numpy())[:_MAX_LABELS]))

    figure, (axes,) = _figure(model, (8, 4.5))
    places: Any = table["value"].to_numpy() if on_a_scale else np.arange(len(table))
    bars = axes.twinx()
    thickness = min(14, 200 / max(len(table), 1))
    bars.vlines(places, 0, table["weight"].to_numpy(), color="0.88", linewidth=thickness)
    y = response_of(model._design)
    weight = "weight" if model._notes.weights else "trials" if y.width > 1 else "rows"
    bars.set_ylabel("exposure" if has_exposure(model) else weight, color="0.45")
    bars.set_ylim(0, 3 * (pc.max(table["weight"]).as_py() or 1))
    axes.set_zorder(1)
    axes.patch.set_visible(False)
    line = "-" if on_a_scale or pa.types.is_integer(kind) else ""
    axes.plot(places, table["actual"].to_numpy(), f"o{line}", label="actual")
    axes.plot(places, table["expected"].to_numpy(), f"x{line}", label="expected")
    if not on_a_scale:
        values = [
            "NA" if value is None else _plain(str(value)) for value in table["value"].to_pylist()
        ]
        axes.set_xticks(places, values, rotation=90 if sum(map(len, values)) > 60 else 0)
        axes.set_xlim(-0.7, len(values) - 0.3)
    mean = "{} per unit of exposure" if has_exposure(model) else "mean {}"
    axes.set(xlabel=_plain(label, 90), ylabel=mean.format(_plain(y.label)))
    axes.legend()
    return figure


def path(fit: LambdaPath) -> Figure:
    """Coefficients against lambda, and held-out deviance where there were folds."""
    design, positive = fit._first._design, fit.lambdas > 0
    lambdas, first = fit.lambdas[positive], int(design.intercept)
    betas = fit._betas[positive, first:]
    figure, panels = _figure(fit._first, (11 if fit._curve else 7, 4.5), 2 if fit._curve else 1)

    # The columns that enter first get names and colours.
    order = np.lexsort((-np.abs(betas).sum(axis=0), -np.count_nonzero(betas, axis=0)))
    named, others = order[:_NAMED_LINES], order[_NAMED_LINES:_MAX_LINES]
    panels[0].plot(lambdas, betas[:, others], color=_GREY, linewidth=0.8)
    lines = panels[0].plot(lambdas, betas[:, named])
    panels[0].legend(lines, [_plain(design.names[first + j]) for j in named], fontsize="small")
    panels[0].set_ylabel("coefficient")
    if fit._curve:
        mean, error = fit._curve.mean[positive], fit._curve.std_error[positive]
        panels[1].errorbar(lambdas, mean, error, fmt="o", markersize=3, color="C3", ecolor=_GREY)
        for name, style in ("lambda_min", "--"), ("lambda_1se", ":"):
            chosen = getattr(fit, name)
            for axes in panels:
                axes.axvline(chosen, color="0.3", linestyle=style, label=f"{name} = {chosen:.3g}")
        panels[1].set_ylabel("held-out deviance, ± 1 standard error")
        panels[1].legend()
    for axes in panels:
        axes.set(xscale="log", xlabel="lambda")
    return figure


def _figure(model: Model, size: tuple[float, float], panels: int = 1) -> tuple[Figure, list[Axes]]:
    pyplot = require("matplotlib.pyplot", "plot")
    figure, axes = pyplot.subplots(1, panels, figsize=size, layout="constrained", squeeze=False)
    figure.suptitle(textwrap.fill(_plain(model.formula, 160), 80), fontsize="medium")
    return figure, list(axes[0])


def _plain(text: str, most: int = 45) -> str:
    """Users' text, shortened, and with no dollar sign that Matplotlib would read as TeX."""
    return (text if len(text) <= most else text[: most - 1] + "…").replace("$", r"\$")
