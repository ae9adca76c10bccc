"""The meat Σ u u' of a robust covariance, from the score residuals u of rows or of clusters.

A row's is u = (w status - r Λ) x - w status x̄ + r ∫ x̄ dΛ, over the time that it is at risk.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from relfit.arrays import Floats
from relfit.formula import Block
from relfit.regression.likelihoods.interface import ModelRows, PartitionRows
from relfit.regression.matrix.operator import MatrixOperator
from relfit.regression.matrix.rows import take
from relfit.regression.survival import kernels
from relfit.regression.survival.likelihood import CoxLikelihood
from relfit.regression.survival.risk_sets import CoxPoint, Hazard, risk_set_totals, scatter_rows
from relfit.regression.survival.timeline import Window, entry_and_exit
from relfit.runtime import Sums

_CHUNK_NUMBERS = 1 << 18


class RiskSetMeans(NamedTuple):
    """Packed, for each bin of a window."""

    window: Window
    at_death: Floats
    """x̄, averaged over the tied deaths."""
    integral: Floats
    """∫ x̄ dΛ from the start of the stratum. Its first column is therefore Λ."""


def risk_set_means(rows: ModelRows, cox: CoxLikelihood, hazard: Hazard) -> Iterator[RiskSetMeans]:
    """A pass for each window."""
    timeline, carried = cox.timeline, np.zeros(rows.matrix.positions)
    for window in timeline.windows(cox.table_numbers // (2 * rows.matrix.positions)):
        per_risk, steps, squares, products = hazard.terms[:, window.bins, None]
        zeros, opens = np.zeros(len(steps)), timeline.opens[window.bins]
        means = risk_set_totals(rows, timeline, hazard.point, window, per_risk[:, 0], zeros)
        tied, integral = np.flatnonzero(products), means * squares
        integral[tied] += products[tied] * means[tied + 1]
        integral[tied + 1] += products[tied] * means[tied]
        integral *= per_risk
        integral[0] += 0 if opens[0] else carried
        kernels.sum_forwards(integral, opens)
        carried = integral[-1].copy()
        means *= steps
        means[tied] += means[tied + 1]
        weights = timeline.weights[window.bins, None]
        means /= np.where(weights > 0, weights, 1)
        yield RiskSetMeans(window, means, integral)


def meat(rows: ModelRows, cox: CoxLikelihood, hazard: Hazard) -> Floats:
    """(columns, columns). Without groups in the frame, each row is a cluster."""
    frame, matrix, point = rows.frame, rows.matrix, hazard.point
    total, step = np.zeros((matrix.positions,) * 2), cox.table_numbers // (2 * matrix.positions)
    is_split = cox.timeline.has_entries and len(cox.timeline) > step
    if frame.group_levels or is_split:
        # A cluster has parts in several partitions, and a row may have parts in two windows.
        count, step = len(frame.group_levels) or frame.rows, max(step, 1)
        for low in range(0, count, step):
            span = low, min(low + step, count)
            each = risk_set_means(rows, cox, hazard)
            scores = sum(rows.sum(_sum_by_cluster, point, x, *span)["scores"] for x in each)
            total += np.transpose(scores) @ scores
    else:
        for means in risk_set_means(rows, cox, hazard):
            total += rows.sum(_sum_squares, point, means)["total"]
    return matrix.unpack(matrix.unpack(total).T)


def _sum_squares(local: PartitionRows, point: CoxPoint, means: RiskSetMeans) -> Sums:
    total = np.zeros((local.matrix.positions,) * 2)
    for block in _in_window(local, means.window):
        scores = _score_residuals(local.matrix, point, means, block)
        total += scores.T @ scores
    return {"total": total}


def _sum_by_cluster(
    local: PartitionRows, point: CoxPoint, means: RiskSetMeans, low: int, high: int
) -> Sums:
    sums = np.zeros((high - low, local.matrix.positions))
    for block in _in_window(local, means.window, low, high):
        assert block.groups is not None
        scores = _score_residuals(local.matrix, point, means, block)
        kernels.add_rows(sums, block.groups - low, scores)
    return {"scores": sums}


def _in_window(
    local: PartitionRows, window: Window, low: int = 0, high: float = np.inf
) -> Iterator[Block]:
    """In small blocks, the rows of some clusters that enter or leave in the window."""
    step = max(1, _CHUNK_NUMBERS // local.matrix.positions)
    for block in local.blocks:
        numbers = np.arange(block.start, block.start + len(block), dtype=np.int32)
        groups = numbers if block.groups is None else block.groups
        entries, exits = map(window.places, entry_and_exit(block))
        rows = np.flatnonzero(((entries >= 0) | (exits >= 0)) & (groups >= low) & (groups < high))
        grouped = replace(block, groups=groups)
        yield from (take(grouped, rows[at : at + step]) for at in range(0, len(rows), step))


def _score_residuals(
    matrix: MatrixOperator, point: CoxPoint, means: RiskSetMeans, block: Block
) -> Floats:
    """The parts of u that belong to the window, (rows, positions)."""
    entries, exits = map(means.window.places, entry_and_exit(block))
    risks = point.risks(block, point.eta(matrix, block))
    deaths = point.weights(block) * block.response[0] * (exits >= 0)
    scores = means.integral.take(exits, axis=0) * (risks * (exits >= 0))[:, None]
    if (entries >= 0).any():
        scores -= means.integral.take(entries, axis=0) * (risks * (entries >= 0))[:, None]
    residuals = deaths - scores[:, 0]
    scores -= means.at_death.take(exits, axis=0) * deaths[:, None]
    scatter_rows(scores, np.arange(len(block), dtype=np.int32), residuals, matrix, block)
    return scores
