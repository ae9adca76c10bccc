"""Where R centres a Cox model's linear predictor."""

from typing import NamedTuple

import numpy as np

from relfit.arrays import Floats, Mask
from relfit.regression.likelihoods.interface import ModelRows, PartitionRows
from relfit.regression.matrix.rows import prior_weights
from relfit.regression.survival.timeline import strata_of, stratum_labels, stratum_row
from relfit.runtime import Sums


class Centres(NamedTuple):
    sample: float
    """x'β at the columns' means, but with 0 for a column that holds only -1, 0 and 1."""
    offset: float
    """The offset's weighted mean."""
    strata: Floats
    """What `predict` takes from eta in each stratum."""


def find_centres(rows: ModelRows, parameters: Floats, has_entries: bool) -> Centres:
    """`rows` must be in the design's basis."""
    design, matrix = rows.frame.design, rows.matrix
    row, count = stratum_row(design), len(stratum_labels(design))
    sums = rows.sum(_sum_centres, matrix.pack(parameters), row, count)
    is_centred = matrix.unpack(sums["other values"].round(), power=2) > 0
    for slot in design.layout.slots:
        if slot.contrasts is not None:
            is_centred[slot.columns] |= ~_is_ternary(slot.contrasts.toarray()).all(axis=0)
    # With start times, R's means ignore the weights.
    totals = matrix.unpack(sums["totals"][int(has_entries)])
    sample = float((totals / totals[0] * is_centred) @ parameters)
    weighted, plain = sums["offsets"] / sums["totals"][:, 0]
    weights, etas = sums["strata"]
    by_stratum = np.array([sample]) if row is None else etas / np.where(weights > 0, weights, 1)
    return Centres(sample, float(weighted), by_stratum + plain)


def _is_ternary(values: Floats) -> Mask:
    return np.asarray((values == 0) | (np.abs(values) == 1))


def _sum_centres(local: PartitionRows, packed: Floats, row: int | None, strata: int) -> Sums:
    """Totals are weighted, and then not."""
    matrix, layout = local.matrix, local.matrix.layout
    totals, offsets = np.zeros((2, matrix.positions)), np.zeros(2)
    others, by_stratum = np.zeros(matrix.positions), np.zeros((2, strata))
    for block in local.blocks:
        prior = prior_weights(block)
        weights = np.array([prior, prior > 0])
        totals += matrix.transpose_matvec(block, weights)
        offsets += 0 if block.offset is None else weights @ block.offset
        if row is not None:
            np.add.at(by_stratum[0], strata_of(block, row), prior)
            np.add.at(
                by_stratum[1], strata_of(block, row), prior * matrix.matvec(block, packed[None])[0]
            )
        first = len(layout.dense)
        for j in np.flatnonzero(others[:first] == 0):
            others[j] = not _is_ternary(block.values[j])[prior > 0].all()
        for slot in layout.slots:
            if slot.value:
                other = ~_is_ternary(block.values[slot.value]) & (prior > 0)
                others[first + block.codes[slot.code][other]] = 1
            first += slot.cells
    return {"totals": totals, "offsets": offsets, "strata": by_stratum, "other values": others}
