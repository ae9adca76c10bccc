"""Popularity under several half-lives at once, and the items that lead under their mix."""

import math

from relfit.arrays import Floats
from relfit.recommend.blend.state import (
    BELIEF,
    BY_HALF_LIFE,
    HALF_LIVES,
    LEADERS,
    RATES,
    SQUARES,
    TIMELY,
    TOTAL,
    UNIT,
    Model,
)
from relfit.recommend.compiling import inner_kernel

EVER = RATES - 1
_SWITCH = 1e-3  # the chance, at each event, that another half-life becomes the best
_BELIEF_STEP = 0.5
# Rather than every count shrinking at each event, the unit grows, until it has to be reset.
_GROWTH = 2 ** (1 / HALF_LIVES)
_LARGEST_UNIT = 1e100


@inner_kernel
def clock(model: Model) -> int:
    """The number of events so far."""
    return int(model.clocks[TOTAL, EVER])


@inner_kernel
def mix(model: Model, factors: Floats) -> Floats:
    """What `popular` multiplies the counts by: each half-life's weight over its total."""
    weights, clocks = model.weights, model.clocks
    for rate in range(RATES):
        weight = weights[BY_HALF_LIFE + rate] + weights[TIMELY] * clocks[BELIEF, rate]
        factors[rate] = weight / max(clocks[TOTAL, rate], 1.0)
    return factors


@inner_kernel
def popular(counts: Floats, factors: Floats, slot: int) -> float:
    share = 0.0
    for rate in range(RATES):
        share += factors[rate] * counts[slot, rate]
    return share


@inner_kernel
def count(model: Model, slot: int) -> None:
    counts, clocks = model.counts, model.clocks
    if clock(model):
        _update_beliefs(model, slot)
    for rate in range(RATES):
        clocks[UNIT, rate] *= _GROWTH[rate]
        clocks[SQUARES, rate] += clocks[UNIT, rate] * (2 * counts[slot, rate] + clocks[UNIT, rate])
        counts[slot, rate] += clocks[UNIT, rate]
        clocks[TOTAL, rate] += clocks[UNIT, rate]
        unit = clocks[UNIT, rate]
        if unit > _LARGEST_UNIT:
            for other in range(len(counts)):
                # What has faded for good becomes zero, since tiny numbers are slow to work with.
                counts[other, rate] = (
                    counts[other, rate] / unit if counts[other, rate] > 1e50 else 0
                )
            clocks[UNIT, rate], clocks[TOTAL, rate] = 1, clocks[TOTAL, rate] / unit
            clocks[SQUARES, rate] /= unit**2
    if not model.leading[slot]:
        _challenge(model, slot)


@inner_kernel
def _update_beliefs(model: Model, slot: int) -> None:
    """Which half-life is best just now: Fixed Share (Herbster and Warmuth, 1998).

    Each is judged by its Brier score, 2·p(item) − Σp², in which the popular items count most.
    """
    counts, clocks = model.counts, model.clocks
    typical = 0.0
    for rate in range(RATES):
        typical += clocks[BELIEF, rate] * clocks[SQUARES, rate] / clocks[TOTAL, rate] ** 2
    total = 0.0
    for rate in range(RATES):
        events = clocks[TOTAL, rate]
        brier = (2 * counts[slot, rate] - clocks[SQUARES, rate] / events) / events
        clocks[BELIEF, rate] *= math.exp(min(_BELIEF_STEP * brier / typical, 30.0))
        total += clocks[BELIEF, rate]
    for rate in range(RATES):
        clocks[BELIEF, rate] = (1 - _SWITCH) * clocks[BELIEF, rate] / total + _SWITCH / RATES


@inner_kernel
def _challenge(model: Model, slot: int) -> None:
    """The item takes a free place among the leaders, or that of the weakest if it is stronger."""
    counts, leaders, factors = model.counts, model.leaders, mix(model, model.scratch_factors)
    weakest, least = -1, popular(counts, factors, slot)
    for place in range(LEADERS):
        share = popular(counts, factors, leaders[place]) if leaders[place] >= 0 else -1.0
        if share < least:
            weakest, least = place, share
    if weakest >= 0:
        if leaders[weakest] >= 0:
            model.leading[leaders[weakest]] = False
        leaders[weakest], model.leading[slot] = slot, True
