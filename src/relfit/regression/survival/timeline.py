"""Number the event times, so that risk sets are running sums and no row need be sorted.

Each stratum's event times, in order, are *bins*, numbered from 1 through all strata. A time with
tied deaths has two: its deaths leave after the first, and the other rows after the second. A row is
at risk in the bins b with entry < b <= exit of its stratum. Its entry is 0 if it is at risk from
the first, and both are 0 if it never is.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from relfit.arrays import Codes, Floats, Indices, Mask
from relfit.errors import DataError, FitError
from relfit.formula import Block, Design, ModelFrame
from relfit.regression.likelihoods.response import ResponseSummary, response_of
from relfit.regression.matrix.rows import prior_weights, take
from relfit.runtime import SpillBuffer, format_size

BYTES_PER_TIME = 160
# The model itself holds a hazard for each time, so a low memory_limit does not bound their number.
_MIN_TIMELINE_BYTES = 1_000_000_000
_TIE_TOLERANCE = float(np.sqrt(np.finfo(float).eps))  # R's


@dataclass(frozen=True)
class Timeline:
    times: Floats
    """Each stratum's distinct stop times, in order."""
    starts: Indices
    """Where each stratum's begin, and at last their number."""
    ends: Codes
    """How many bins there are before each time, and at last their number."""
    deaths: Codes
    """By bin: how many rows die there. It is 0 in a second bin, and in bin 0."""
    weights: Floats
    """By bin: the weight of those rows."""
    opens: Mask
    """By bin, with one more at the end: whether it is the first of a stratum."""
    has_entries: bool
    """Whether rows have start times."""
    has_fractional_weights: bool

    def __len__(self) -> int:
        """The length of an array by bin."""
        return len(self.deaths)

    def windows(self, size: int) -> Iterator["Window"]:
        """Runs of about `size` bins, in order. None parts the two bins of a time."""
        low = 1
        while low < len(self):
            high = min(low + max(size, 1), len(self))
            high += int(self.deaths[high - 1] > 1)
            yield Window(low, high, high + int(self.opens[high:].argmax()))
            low = high


class Window(NamedTuple):
    low: int
    high: int
    reach: int
    """Where the stratum of its last bin ends."""

    @property
    def bins(self) -> slice:
        return slice(self.low, self.high)

    def places(self, bins: Codes) -> Codes:
        """Where bins stand in the window; -1 outside it."""
        return np.where((bins >= self.low) & (bins < self.high), bins - self.low, -1)


def entry_and_exit(block: Block) -> tuple[Codes, Codes]:
    """Of a block that `build_timeline` has encoded. Its response is then the status alone."""
    return block.codes[-2], block.codes[-1]


def stratum_row(design: Design) -> int | None:
    label = design.variables.terms.stratum
    return None if label is None else design.code_rows[label]


def stratum_labels(design: Design) -> tuple[str, ...]:
    label = design.variables.terms.stratum
    return ("",) if label is None else design.levels[label]


def strata_of(block: Block, row: int | None) -> Codes:
    return np.zeros(len(block), np.int32) if row is None else block.codes[row]


def build_timeline(frame: ModelFrame, memory_limit: int) -> tuple[Timeline, ResponseSummary]:
    """Find the times, and give the frame's blocks their bins. A row of weight 0 is as if absent."""
    y, allowed = response_of(frame.design), max(memory_limit, _MIN_TIMELINE_BYTES)
    limit = _TimeLimit(y.label, allowed)
    parts = frame.placed.gather(partial(_distinct_times, limit))
    nobs, weight, fractional = np.sum([totals for _, totals in parts], axis=0).tolist()
    if not nobs:
        raise DataError("every row has a weight of zero, so there is nothing to fit")
    cuts = _without_near_ties(limit.checked(np.unique(np.concatenate([x for x, _ in parts]))))
    del parts

    keys = _TimeKeys(y.label, cuts, stratum_row(frame.design))
    stops, deaths, weights = _merged(frame.placed.gather(partial(_count_deaths, keys, limit)))
    if not limit.checked(deaths).any():
        raise FitError(f"{y.label} has no event in the {round(nobs):,} rows, so nothing to fit")
    starts = np.searchsorted(stops, np.arange(len(stratum_labels(frame.design)) + 1) * len(cuts))
    ends = np.append(0, np.minimum(deaths, 2).cumsum()).astype(np.int32)
    by_bin, opens = np.zeros((2, ends[-1] + 1)), np.zeros(ends[-1] + 2, bool)
    by_bin[:, ends[:-1][deaths > 0] + 1] = deaths[deaths > 0], weights[deaths > 0]
    opens[ends[starts] + 1] = True
    encode = partial(_with_bins, keys, stops, ends, ends[starts], opens)
    frame.placed.update(partial(SpillBuffer.rewrite, change=encode))
    timeline = Timeline(
        times=cuts[stops % len(cuts)],
        starts=starts,
        ends=ends,
        deaths=by_bin[0].astype(np.int32),
        weights=by_bin[1].copy(),
        opens=opens,
        has_entries=y.width == 3,
        has_fractional_weights=fractional > 0,
    )
    return timeline, ResponseSummary(round(nobs), weight, float(weights.sum()) / weight, False, 0)


def search(table: NDArray[Any], values: NDArray[Any]) -> Indices:
    """How many of a sorted table's entries are at most each value."""
    # Values in order stay in the cache, which more than pays for sorting them.
    order, counts = np.argsort(values), np.empty(len(values), np.intp)
    counts[order] = np.searchsorted(table, values[order], "right")
    return counts


class _TimeLimit(NamedTuple):
    label: str
    allowed: int

    def checked(self, times: NDArray[Any]) -> NDArray[Any]:
        if len(times) * BYTES_PER_TIME > self.allowed:
            raise FitError(
                f"{self.label} has over {self.allowed // BYTES_PER_TIME:,} distinct times in its "
                f"strata, which need more than {format_size(self.allowed)}. Raise memory_limit, "
                "or round the times, as in Surv(ceiling(time), status)."
            )
        return times


class _TimeKeys(NamedTuple):
    """A stratum and a time as one integer, in the order of both."""

    label: str
    cuts: Floats
    """The earliest of each run of nearly tied times."""
    row: int | None

    def of(self, block: Block) -> Indices:
        """(1, rows) for the stop times, or (2, rows) with the start times first."""
        keys = np.array([search(self.cuts, times) - 1 for times in block.response[:-1]])
        if len(keys) == 2 and (same := (keys[0] == keys[1]) & (prior_weights(block) > 0)).any():
            start, stop = block.response[:2, same.argmax()].tolist()
            raise DataError(
                f"a row of {self.label} runs from {start!r} to {stop!r}. As in R, times so near "
                "count as tied, which leaves it no length. Drop it, or subtract an origin."
            )
        return keys + strata_of(block, self.row).astype(np.intp) * len(self.cuts)


def _without_near_ties(times: Floats) -> Floats:
    """R's `aeqSurv`: a time that is next to the one before it is taken for that."""
    tolerance = _TIE_TOLERANCE * max(1.0, float(np.abs(times).mean()))
    return times.compress(np.append(True, np.diff(times) > tolerance))


def _weighted(blocks: Iterable[Block]) -> Iterator[Block]:
    for block in blocks:
        if block.weights is None or (lowest := block.weights.min()) > 0:
            yield block
        elif lowest < 0:
            raise DataError(f"weights must not be negative, but one is {lowest:g}")
        else:
            yield take(block, np.flatnonzero(block.weights))


def _distinct_times(limit: _TimeLimit, blocks: Iterable[Block]) -> tuple[Floats, Floats]:
    """With the count of rows, their weight, and how many weights are not whole."""
    found, totals = [np.empty(0)], np.zeros(3)
    for block in _weighted(blocks):
        times, weights = block.response[:-1], prior_weights(block)
        if len(times) == 2 and (backwards := times[1] <= times[0]).any():
            start, stop = times[:, backwards.argmax()]
            raise DataError(
                f"each stop of {limit.label} must come after its start, but a row runs from "
                f"{start:g} to {stop:g}. Correct such rows, or leave them out with subset."
            )
        totals += np.array([len(block), weights.sum(), np.sum(weights != np.floor(weights))])
        found.append(np.unique(times))
        if _should_merge(found):
            found = [limit.checked(np.unique(np.concatenate(found)))]
    return np.unique(np.concatenate(found)), totals


def _should_merge(parts: list[Any]) -> bool:
    return sum(map(len, parts[1:])) > max(len(parts[0]), 1 << 20)


_Deaths = tuple[Indices, NDArray[Any], NDArray[Any]]
"""Keys of stop times, with the count and the weight of the deaths at each."""


def _count_deaths(keys: _TimeKeys, limit: _TimeLimit, blocks: Iterable[Block]) -> _Deaths:
    found: list[_Deaths] = [(np.empty(0, np.intp), np.empty(0), np.empty(0))]
    for block in _weighted(blocks):
        status = block.response[-1]
        found.append((keys.of(block)[-1], status, status * prior_weights(block)))
        if _should_merge([stops for stops, _, _ in found]):
            found = [_merged(found)]
            limit.checked(found[0][0])
    return _merged(found)


def _merged(parts: list[_Deaths]) -> _Deaths:
    keys, deaths, weights = map(np.concatenate, zip(*parts, strict=True))
    if keys.max(initial=0) < 4 * len(keys):  # Counting is quicker than sorting.
        distinct = np.flatnonzero(np.bincount(keys))
        return distinct, np.bincount(keys, deaths)[distinct], np.bincount(keys, weights)[distinct]
    distinct, keys = np.unique(keys, return_inverse=True)
    return distinct, np.bincount(keys, deaths), np.bincount(keys, weights)


def _with_bins(
    keys: _TimeKeys, stops: Indices, ends: Codes, firsts: Codes, opens: Mask, block: Block
) -> Block:
    """`firsts` counts the bins before each stratum."""
    found, has_weight = keys.of(block), prior_weights(block) > 0
    is_dense = stops[-1] == len(stops) - 1  # As without strata and start times.
    counts = [np.minimum(x + 1, len(stops)) if is_dense else search(stops, x) for x in found]
    status, last = block.response[-1] * has_weight, ends[counts[-1]]
    exits = np.where(status > 0, ends[counts[-1] - 1] + 1, last)
    entries = ends[counts[0]] if len(found) == 2 else firsts.take(strata_of(block, keys.row))
    at_risk = (exits > entries) & has_weight
    bins = np.array([entries * (at_risk & ~opens[entries + 1]), exits * at_risk], np.int32)
    return replace(block, response=status[None], codes=np.vstack([block.codes, bins]))
