"""Sums over the risk sets, from passes over unsorted rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from relfit.arrays import Codes, Floats
from relfit.formula import Block
from relfit.regression.likelihoods.interface import ModelRows, PartitionRows
from relfit.regression.matrix.operator import MatrixOperator
from relfit.regression.matrix.rows import prior_weights
from relfit.regression.survival import kernels
from relfit.regression.survival.timeline import Timeline, Window, entry_and_exit
from relfit.runtime import Sums

_MAX_MEAN_ETA = 30


class CoxPoint(NamedTuple):
    """Coefficients, and the rows that they are applied to."""

    packed: Floats
    held_out: int | None = None
    shift: float = 0.0
    """It is taken from eta, which changes nothing but keeps exp(eta) in range."""

    def eta(self, matrix: MatrixOperator, block: Block) -> Floats:
        eta: Floats = matrix.eta(block, self.packed[None])[0]
        return eta - self.shift

    def weights(self, block: Block) -> Floats:
        weights = prior_weights(block)
        return weights if self.held_out is None else weights * (block.groups != self.held_out)

    def risks(self, block: Block, eta: Floats) -> Floats:
        """w exp(eta); 0 for a row that is never at risk."""
        return np.where(entry_and_exit(block)[1] > 0, self.weights(block) * np.exp(eta), 0)


@dataclass(frozen=True)
class Hazard:
    """The baseline hazard at a point, by bin."""

    point: CoxPoint
    deviance: float
    """From the saturated model."""
    terms: Floats
    """(4, bins): `per_risk`, `steps`, `squares` and `products`. See `kernels.tie_sums`."""
    cumulative: Floats
    cancellation: float
    """The largest ratio of the risk that is yet to leave, to the risk that has entered."""

    @property
    def per_risk(self) -> Floats:
        """1 / S, for S the total risk at the bin's time."""
        return np.asarray(self.terms[0])

    @property
    def steps(self) -> Floats:
        """The hazard times S: Σ m f S / D in a first bin, and Σ m (1 - f) S / D in a second."""
        return np.asarray(self.terms[1])

    @property
    def squares(self) -> Floats:
        """As `steps`, with each fraction squared."""
        return np.asarray(self.terms[2])

    @property
    def products(self) -> Floats:
        """In a first bin, Σ m f (1 - f) S² / D²."""
        return np.asarray(self.terms[3])


def hazards(
    rows: ModelRows, timeline: Timeline, efron: bool, points: Sequence[CoxPoint]
) -> list[Hazard]:
    """One pass; or two, if some eta lies far from 0."""
    for _ in range(2):
        sums = rows.sum(_sum_risks, points, len(timeline), timeline.has_entries)
        means = sums["eta"][:, 0] / rows.response.weight
        if not (np.abs(means) > _MAX_MEAN_ETA).any() or any(x.shift for x in points):
            break
        points = [x._replace(shift=x.shift + mean) for x, mean in zip(points, means, strict=True)]
    found = []
    for i, point in enumerate(points):
        risk, terms = np.array(sums["leaving"][i]), np.zeros((4, len(timeline)))
        weights = timeline.weights
        if point.held_out is not None:
            weights = weights - sums[f"held out {i}"]
            weights[weights < 1e-12 * timeline.weights] = 0
        cancellation = 1.0
        with np.errstate(all="ignore"):
            if timeline.has_entries:
                gross, risk = risk, risk - sums["entering"][i]
                kernels.sum_backwards(gross, timeline.opens)
            kernels.sum_backwards(risk, timeline.opens)
            if timeline.has_entries:
                cancellation = float(np.abs(gross / risk).max(initial=1, where=weights > 0))
            half = kernels.tie_sums(terms, risk, timeline.deaths, weights, efron)
            cumulative = terms[0] * terms[1]
            deviance = 2 * (half - float(sums["eta"][i, 1]))
        kernels.sum_forwards(cumulative[:, None], timeline.opens)
        is_valid = np.isfinite(deviance) and np.isfinite(cumulative.sum())
        found.append(
            Hazard(point, deviance if is_valid else np.nan, terms, cumulative, cancellation)
        )
    return found


def risk_set_totals(
    rows: ModelRows,
    timeline: Timeline,
    point: CoxPoint,
    window: Window,
    own: Floats,
    following: Floats,
) -> Floats:
    """own[b] V[b] + following[b] V[b + 1], for V the risk set's Σ w exp(eta) x, in one pass.

    The arguments and the result, (bins, positions), cover the window.
    """
    table: Floats = np.require(rows.sum(_sum_by_bin, point, window)["table"], float, ("C", "W"))
    kernels.combine_backwards(table, timeline.opens[window.bins], own, following)
    return table


def scatter_rows(
    table: Floats, places: Codes, weights: Floats, matrix: MatrixOperator, block: Block
) -> None:
    """table[places[i]] += weights[i] x[i], for packed rows x. A negative place skips its row."""
    layout = matrix.layout
    firsts = np.cumsum([len(layout.dense), *(slot.cells for slot in layout.slots)])
    slots = [(slot.code, slot.value, at) for slot, at in zip(layout.slots, firsts, strict=False)]
    values, spans = block.values[: len(layout.dense)], np.array(slots, np.intp).reshape(-1, 3)
    kernels.scatter_rows(table, places.astype(np.int32), weights, values, block.codes, spans)


def _sum_risks(local: PartitionRows, points: list[CoxPoint], bins: int, has_entries: bool) -> Sums:
    """With Σ w eta, of all rows and of the deaths."""
    sums: Sums = {
        "eta": np.zeros((len(points), 2)),
        "leaving": np.zeros((len(points), bins)),
        "entering": np.zeros((len(points), bins * has_entries)),
    }
    sums |= {
        f"held out {i}": np.zeros(bins) for i, x in enumerate(points) if x.held_out is not None
    }
    for block in local.blocks:
        (entries, exits), status = entry_and_exit(block), block.response[0]
        for i, point in enumerate(points):
            eta, weights = point.eta(local.matrix, block), point.weights(block)
            risks = point.risks(block, eta)
            sums["eta"][i] += prior_weights(block) @ eta, (weights * status) @ eta
            np.add.at(sums["leaving"][i], exits, risks)
            if has_entries:
                np.add.at(sums["entering"][i], entries, risks)
            if point.held_out is not None:
                np.add.at(sums[f"held out {i}"], exits, (prior_weights(block) - weights) * status)
    return sums


def _sum_by_bin(local: PartitionRows, point: CoxPoint, window: Window) -> Sums:
    table = np.zeros((window.high - window.low, local.matrix.positions))
    for block in local.blocks:
        entries, exits = entry_and_exit(block)
        risks = point.risks(block, point.eta(local.matrix, block))
        # A row that stays at risk beyond the window is counted in its last bin.
        stays = (exits >= window.high) & (exits < window.reach) & (entries < window.high)
        places = window.places(np.where(stays, window.high - 1, exits))
        scatter_rows(table, places, risks, local.matrix, block)
        if entries.any():
            scatter_rows(table, window.places(entries), -risks, local.matrix, block)
    return {"table": table}
