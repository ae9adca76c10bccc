"""Plots of a tariff and of its checks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from relfit.arrays import Floats
from relfit.errors import FitError, require
from relfit.regression.pricing.relativities import PER_UNIT, RatingTable
from relfit.regression.report.plots import new_figure, short_label
from relfit.regression.result import FitResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_LABELS = 50
_MAX_PANELS = 24
_MAX_LINES = 10
_GREY = "0.8"


def calibration(
    fit: FitResult, table: pa.Table, by: Sequence[str], labels: tuple[str, str]
) -> Figure:
    """Actual and expected by group, over bars of its weight. A second column makes panels."""
    title, kind = by[0], table["value"].type
    is_continuous = pa.types.is_floating(kind) or pa.types.is_temporal(kind)
    if is_continuous:
        table = table.filter(pc.invert(pc.is_null(table["value"], nan_is_null=True)))
    else:
        table, title = _largest(table, "value", by[0], _MAX_LABELS)
    values, parts, heading = pc.unique(table["value"]), [table], ""
    if len(by) > 1:
        table, heading = _largest(table, "value2", by[1], _MAX_PANELS)
        panel = pc.index_in(table["value2"], seconds := _in_order(table)).to_numpy()
        parts = [table.filter(panel == i) for i in range(len(seconds))]
    figure, panels = _grid(fit, len(parts))
    for index, (axes, part) in enumerate(zip(panels, parts, strict=True)):
        at: Any = (
            part["value"] if is_continuous else pc.index_in(part["value"], values)
        ).to_numpy()
        bars, thickness = axes.twinx(), min(14, (100 if heading else 200) / max(len(values), 1))
        bars.vlines(at, 0, part["weight"].to_numpy(), color="0.88", linewidth=thickness)
        bars.set_ylim(0, 3 * (pc.max(table["weight"]).as_py() or 1))
        if (index + 1) % _columns(len(panels)) == 0:
            bars.set_ylabel(short_label(labels[0]), color="0.45")
        else:
            bars.set_yticks([])
        axes.set_zorder(1)
        axes.patch.set_visible(False)
        _actual_and_expected(axes, at, part, is_continuous or pa.types.is_integer(kind))
        if not is_continuous:
            _name_ticks(axes, list(map(_text, values.to_pylist())), 30 if heading else 60)
        if heading:
            name = f"{by[1]}: {_text(part['value2'][0].as_py())}"
            axes.set_title(short_label(name), fontsize="medium")
        if index:
            axes.sharey(panels[0])
            axes.autoscale(axis="y")
    if heading:
        more = "" if heading == by[1] else f", by {heading}"
        figure.supxlabel(short_label(title + more, 120), fontsize="medium")
        figure.supylabel(short_label(labels[1], 70), fontsize="medium")
    else:
        panels[0].set(xlabel=short_label(title, 90), ylabel=short_label(labels[1], 60))
    panels[0].legend()
    return figure


def lift(
    fit: FitResult, table: pa.Table, curve: Floats, gini: float, labels: tuple[str, str]
) -> Figure:
    """`curve` holds the shares of the actual total, at even shares of the weight."""
    figure, (bins, lorenz) = new_figure(fit, (10, 4.5), 2)
    weight = short_label(labels[0])
    _actual_and_expected(bins, table["bin"].to_numpy(), table, True)
    bins.set(xlabel=f"bins of equal {weight}, by predicted rate", ylabel=short_label(labels[1], 60))
    bins.locator_params("x", integer=True)
    bins.legend()
    lorenz.plot([0, 1], [0, 1], color=_GREY, label="no ranking")
    lorenz.plot(np.linspace(0, 1, len(curve)), curve, label=f"Gini = {gini:.3f}")
    lorenz.set(xlabel=f"share of {weight}, by predicted rate", ylabel="share of the actual total")
    lorenz.legend()
    return figure


def relativities(fit: FitResult, tables: Sequence[RatingTable], level: float) -> Figure:
    """A panel for each table, on a log scale. Further factors of a table make its lines."""
    ticker = require("matplotlib.ticker", "plot")
    if not (tables := [table for table in tables if table.factors]):
        raise FitError("the model has no rating factor to plot")
    figure, panels = _grid(fit, min(len(tables), _MAX_PANELS))
    for axes, table in zip(panels, tables, strict=False):
        axes.axhline(1, color=_GREY)
        _draw_table(axes, table)
        axes.set_yscale("log")
        low, high = axes.get_ylim()
        steps = ticker.LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,))
        even = ticker.MaxNLocator(7, steps=[1, 2, 5, 10])
        axes.yaxis.set_major_locator(even if high < 8 * low else steps)
        axes.yaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
        axes.yaxis.set_minor_locator(ticker.NullLocator())
    label = "relativity" if fit.family.link.name == "log" else "odds ratio"
    label += f", with its {100 * level:g}% interval" if fit.has_errors else ""
    figure.supylabel(label, fontsize="medium")
    if len(tables) > len(panels):
        figure.supxlabel(f"the first {len(panels)} tables of {len(tables):,}", fontsize="medium")
    return figure


def _draw_table(axes: Axes, table: RatingTable) -> None:
    factors, numbers = table
    along = max(range(len(factors)), key=lambda i: (factors[i].is_numeric, len(factors[i].labels)))
    x, others = factors[along], factors[:along] + factors[along + 1 :]
    numbers, title = np.moveaxis(numbers, 1 + along, -1), ":".join(each.name for each in factors)
    cells = [cell for cell in np.ndindex(numbers.shape[1:-1]) if (numbers[0, *cell] != 1).any()]
    shown = np.argsort(x.values[:-1]) if x.is_numeric else np.arange(len(x.labels))[:_MAX_LABELS]
    if len(shown) < len(x.labels) or len(cells) > _MAX_LINES:
        title += " (in part)"
    for i, cell in enumerate(cells := cells[:_MAX_LINES] if others else [()]):
        name = ":".join(each.labels[j] for each, j in zip(others, cell, strict=True))
        (middle, lower, upper), colour = numbers[:, *cell][:, shown], f"C{i}"
        if x.is_numeric:
            at = np.array(x.values)[shown]
            axes.plot(at, middle, color=colour, marker="." if len(at) < 30 else "")
            axes.locator_params("x", nbins=5)
            axes.fill_between(at, lower, upper, color=colour, alpha=0.2, linewidth=0)
        else:
            at = shown + 0.4 * (i - (len(cells) - 1) / 2) / len(cells)
            axes.plot(at, middle, "o", color=colour)
            axes.vlines(at, lower, upper, color=colour)
        axes.lines[-1].set_label(" " + short_label(name, 25))  # A legend hides "_name".
    if not x.is_numeric:
        _name_ticks(axes, [x.labels[i] for i in shown], 30)
    if cells and any(each.labels != [PER_UNIT] for each in others):
        axes.legend(fontsize="small")
    axes.set_title(short_label(title), fontsize="medium")


def _actual_and_expected(axes: Axes, at: Any, table: pa.Table, is_joined: bool) -> None:
    line = "-" if is_joined else ""
    axes.plot(at, table["actual"].to_numpy(), f"o{line}", label="actual")
    axes.plot(at, table["expected"].to_numpy(), f"x{line}", label="expected")


def _largest(table: pa.Table, key: str, name: str, most: int) -> tuple[pa.Table, str]:
    """The rows of the groups that have the most weight, and a label that says so."""
    group = pc.index_in(table[key], pc.unique(table[key])).to_numpy()
    if len(weights := np.bincount(group, table["weight"].to_numpy())) <= most:
        return table, name
    kept = np.isin(group, np.argsort(-weights)[:most])
    return table.filter(kept), f"{name} (the {most} largest groups of {len(weights):,})"


def _in_order(table: pa.Table) -> pa.Array:
    """The second column's values. Text has its order in the first column's fullest group."""
    values = pc.unique(table["value2"])
    if not pa.types.is_string(values.type):
        return values.sort()
    group = pc.index_in(table["value"], pc.unique(table["value"])).to_numpy()
    return pc.unique(table["value2"].take(np.argsort(-np.bincount(group)[group], kind="stable")))


def _columns(panels: int) -> int:
    return panels if panels < 4 else 2 if panels == 4 else 3 if panels < 10 else 4


def _grid(fit: FitResult, count: int) -> tuple[Figure, list[Axes]]:
    columns = _columns(count)
    rows = math.ceil(count / columns)
    size = (8, 4.5) if count == 1 else (0.8 + 3.5 * columns, 1 + 2.8 * rows)
    figure, panels = new_figure(fit, size, columns, rows)
    for unused in panels[count:]:
        unused.remove()
    return figure, panels[:count]


def _name_ticks(axes: Axes, names: Sequence[str], room: int) -> None:
    texts = list(map(short_label, names))
    axes.set_xticks(range(len(texts)), texts, rotation=90 if sum(map(len, texts)) > room else 0)
    axes.set_xlim(-0.7, len(texts) - 0.3)


def _text(value: object) -> str:
    if isinstance(value, float):
        return f"{float(f'{value:.4g}'):g}"
    return "NA" if value is None else str(value)
