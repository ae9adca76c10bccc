"""Harrell's concordance, with the standard error of R's infinitesimal jackknife.

A death is paired with each row that is then at risk, and does not die at that time too. For each
row, `pairs` is the weight of its pairs, and `net` that of the concordant less the discordant.

The rows are taken in bands of eta that fit in memory. Pairs within a band are counted by a sweep
through time. Pairs between bands need only the bands' totals by bin.
"""

import math
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from relfit.arrays import Codes, Floats
from relfit.formula import Block
from relfit.regression.likelihoods.interface import ModelRows, PartitionRows
from relfit.regression.matrix.operator import MatrixOperator
from relfit.regression.matrix.rows import prior_weights, with_offset
from relfit.regression.survival import kernels
from relfit.regression.survival.likelihood import CoxLikelihood
from relfit.regression.survival.result import Concordance
from relfit.regression.survival.timeline import BYTES_PER_TIME, Timeline, entry_and_exit
from relfit.runtime import Placed, SpillBuffer, Sums

_BYTES_PER_ROW = 160
_SAMPLES_PER_BAND = 200


class _Band(NamedTuple):
    low: float
    high: float
    pieces: int = 1
    """A band of one value has no pairs to sweep, so it can be read in pieces."""


class _BandRows(NamedTuple):
    eta: Floats
    weights: Floats
    status: Codes
    entries: Codes
    exits: Codes
    groups: Codes


def concordance(rows: ModelRows, cox: CoxLikelihood, packed: Floats) -> Concordance:
    timeline, frame = cox.timeline, rows.frame
    allowed = cox.budget.solver_bytes
    allowed = max(allowed - BYTES_PER_TIME * len(timeline.times), allowed // 3)
    size = allowed // (2 * _BYTES_PER_ROW * (1 + timeline.has_entries))
    bands, unit = _bands(rows, packed, size), rows.response.weight / rows.response.nobs
    everything = rows.sum(_sum_bins, None, None, len(timeline))["totals"] / unit
    pairs_of, balance = _Partners(timeline, everything), np.negative(everything, out=everything)
    net_of = _Partners(timeline, balance) if len(bands) > 1 else pairs_of
    totals, squares, clusters = (
        np.zeros(2),
        np.zeros((2, 2)),
        np.zeros((2, len(frame.group_levels))),
    )
    for band in bands:
        if len(bands) > 1:
            # `balance` is the weight in lower bands, less that in the others.
            own = rows.sum(_sum_bins, packed, band, len(timeline))["totals"]
            own /= unit
            balance += own
            net_of.update(balance)
            balance += own
            del own
        for piece in range(band.pieces):
            parts = frame.placed.gather(partial(_gather_band, rows.matrix, packed, band, piece))
            found = _BandRows(
                *map(np.concatenate, zip(*(x for p in parts for x in p), strict=True))
            )
            del parts
            if not len(found.eta):
                continue
            found = found._replace(weights=found.weights / unit)
            net = _net_within(timeline, found, frame.placed)
            if len(bands) > 1:
                net += np.subtract(*net_of(found))
            influence = found.weights * np.array([net, np.add(*pairs_of(found))])
            totals += influence.sum(axis=1)
            squares += influence @ influence.T
            for total, values in zip(clusters, influence, strict=True) if clusters.size else ():
                np.add.at(total, found.groups, values)
    if totals[1] < 1e-9:
        return Concordance(math.nan, math.nan)
    # Each pair is counted twice, so its weight is totals / 2, and C is (1 + Somers' D) / 2.
    somers, squares = totals[0] / totals[1], clusters @ clusters.T if clusters.size else squares
    variance = np.array([1, -somers]) @ squares @ np.array([1, -somers])
    return Concordance(float(1 + somers) / 2, math.sqrt(max(variance, 0)) / float(totals[1]))


class _Partners:
    """From some rows' weights by bin: (2, bins), of exits less entries, and of deaths."""

    def __init__(self, timeline: Timeline, totals: Floats):
        self._opens = timeline.opens
        self._survivors, self._deaths, self._so_far = np.empty((3, len(timeline)))
        self.update(totals)

    def update(self, totals: Floats) -> None:
        self._survivors[:], self._deaths[:], self._so_far[:] = totals[0], totals[1], totals[1]
        kernels.sum_backwards(self._survivors, self._opens)
        kernels.sum_forwards(self._so_far[:, None], self._opens)
        self._survivors -= self._deaths

    def __call__(self, rows: _BandRows) -> tuple[Floats, Floats]:
        """The weight of those that outlive each row's death, and of the deaths that it outlives."""
        outlived = self._so_far.take(rows.exits) - self._so_far.take(rows.entries)
        outlived -= rows.status * self._deaths.take(rows.exits)
        return rows.status * self._survivors.take(rows.exits), outlived


def _net_within(timeline: Timeline, rows: _BandRows, placed: Placed[Any]) -> Floats:
    """An entry counts as an exit of negative weight. A death comes just before its bin's exits."""
    late, count = np.flatnonzero(rows.entries), len(rows.eta)
    places = np.append(2 * rows.exits - rows.status, 2 * rows.entries[late])
    order, ranks = placed.together([partial(np.argsort, places), partial(_ranks, rows.eta)])
    places, owners = places[order], np.append(np.arange(count), late)[order]
    signs, is_death = np.where(order < count, 1.0, -1.0), places % 2 == 1
    strata = timeline.opens.cumsum(dtype=np.int32)[(places + 1) // 2]
    ranks, weights = ranks[owners], signs * rows.weights[owners]
    forwards = places, strata, ranks, weights * is_death, np.ones_like(is_death)
    backwards = [x[::-1].copy() for x in (places, strata, ranks, weights, is_death)]
    sweeps = [partial(kernels.signed_sums, *marks) for marks in (forwards, backwards)]
    earlier, later = placed.together(sweeps)
    return np.bincount(owners, later[::-1] - signs * earlier, count).astype(float, copy=False)


def _ranks(values: Floats) -> Any:
    return np.unique(values, return_inverse=True)[1].astype(np.int32) + 1


def _bands(rows: ModelRows, packed: Floats, size: int) -> list[_Band]:
    """From a sample of eta, bands of about `size` rows."""
    if rows.frame.rows <= size:
        return [_Band(-np.inf, np.inf)]
    share = min(1, _SAMPLES_PER_BAND / size)
    sample = np.concatenate(rows.frame.placed.gather(partial(_sample, rows.matrix, packed, share)))
    step = max(1, round(size * share))
    edges, repeats = np.unique(np.sort(sample)[step // 2 :: step], return_counts=True)
    pieces = {x: n + 1 for x, n in zip(edges.tolist(), repeats.tolist(), strict=True) if n > 1}
    cuts = np.union1d(edges, [-np.inf, np.inf, *np.nextafter(list(pieces), np.inf)]).tolist()
    return [_Band(low, high, pieces.get(low, 1)) for low, high in pairwise(cuts)]


def _eta(matrix: MatrixOperator, packed: Floats, block: Block) -> Floats:
    """Equal rows must tie exactly, but BLAS rounds a row by where it stands in its block."""
    eta, layout = np.zeros(len(block)), matrix.layout
    for coefficient, values in zip(packed[1 : len(layout.dense)], block.values[1:], strict=False):
        eta += coefficient * values
    first = len(layout.dense)
    for slot in layout.slots:
        eta += packed[first:].take(block.codes[slot.code]) * block.values[slot.value]
        first += slot.cells
    return with_offset(block, eta)


def _sample(
    matrix: MatrixOperator, packed: Floats, share: float, blocks: SpillBuffer[Block]
) -> Floats:
    found = [np.empty(0)]
    for block in blocks:
        chosen = np.random.default_rng(block.start).random(len(block)) < share
        found.append(_eta(matrix, packed, block)[chosen & (entry_and_exit(block)[1] > 0)])
    return np.concatenate(found)


def _sum_bins(local: PartitionRows, packed: Floats | None, band: _Band | None, bins: int) -> Sums:
    totals = np.zeros((2, bins))
    for block in local.blocks:
        (entries, exits), weights = entry_and_exit(block), prior_weights(block)
        if packed is not None and band is not None:
            eta = _eta(local.matrix, packed, block)
            weights = weights * ((eta >= band.low) & (eta < band.high))
        np.add.at(totals[0], exits, weights)
        np.subtract.at(totals[0], entries, weights)
        np.add.at(totals[1], exits, weights * block.response[0])
    return {"totals": totals}


def _gather_band(
    matrix: MatrixOperator, packed: Floats, band: _Band, piece: int, blocks: SpillBuffer[Block]
) -> list[_BandRows]:
    found = []
    for block in blocks:
        eta, (entries, exits) = _eta(matrix, packed, block), entry_and_exit(block)
        rows = np.flatnonzero((eta >= band.low) & (eta < band.high) & (exits > 0))
        rows = rows[(piece + block.start) % band.pieces :: band.pieces]
        status, groups = (
            block.response[0].astype(np.int32),
            exits if block.groups is None else block.groups,
        )
        columns: list[Any] = [eta, prior_weights(block), status, entries, exits, groups]
        found.append(_BandRows(*(x.take(rows) for x in columns)))
    return found
