"""How popular each item is now, from its shares of the events under several half-lives.

A long half-life is precise but late, and a short one prompt but noisy. So an estimate starts from
an item's share of all events, and each shorter half-life in turn pulls it towards its own share:

    estimate += (share − estimate) · odds / (1 + odds),    odds = pull + alarm + more · z⁴,

where z is their gap in standard errors. Thus each item is followed as fast as it changes. Last,

    popular = estimate² / (estimate + Σ staleness · share)

carries the trend on: of two items with one estimate, that with the lesser past is on its way up.
"""

import math

import numpy as np

from relfit.kernels.jit import as_int64, inline_kernel
from relfit.recommend.blend.state import (
    ALARM,
    EVER,
    FIT,
    HALF_LIVES,
    LEADERS,
    PULL,
    PULL_DOWN,
    PULL_UP,
    RATES,
    STALENESS,
    TOTAL,
    UNIT,
    Model,
)

# Rather than every count shrinking at each event, the unit grows, until it has to be reset.
_GROWTH = 2 ** (1 / HALF_LIVES)
_LARGEST_UNIT = 1e100
# These keep off zero, and off the numbers near it, on which a processor is slow.
_MIN_COUNT = 1e50
_MIN_SHARE = np.float32(1e-12)
_MIN_SQUARE = np.float32(1e-6)

_CHANGE = 3e-5  # the odds, at each event, that all shares change at once
_DOUBT = 0.3  # how far an alarm trusts its own half-life
_LOUDEST = 10.0
_FIT_MEMORY = 0.999
_SPREAD = 0.1
_RIVALS = 16


@inline_kernel
def clock(model: Model) -> int:
    """The number of events so far."""
    return int(model.clocks[TOTAL, EVER])


@inline_kernel
def appraise(model: Model, count: int) -> None:
    """Fill `scratch_popular` for the first `count` candidates, several to an instruction."""
    weights, clocks, slots = model.weights, model.clocks, model.scratch_slots
    estimates, popular = model.scratch_estimates, model.scratch_popular
    popular[:count] = 0
    for rate in range(EVER, -1, -1):
        shares, longer = model.scratch_shares[rate], model.scratch_longer[rate]
        scale, staleness = 1 / max(clocks[TOTAL, rate], 1.0), np.float32(weights[STALENESS + rate])
        for k in range(count):
            shares[k] = model.counts[np.uint32(slots[k]), rate] * scale
        for k in range(count):
            shares[k] += _MIN_SHARE
            longer[k] = shares[k] if rate == EVER else estimates[k]
            popular[k] += staleness * shares[k]
        pull, events = (
            np.float32(weights[PULL + rate] + clocks[ALARM, rate]),
            events_under(model, rate),
        )
        up, down = np.float32(weights[PULL_UP + rate]), np.float32(weights[PULL_DOWN + rate])
        for k in range(count):
            odds = pull + (up if shares[k] > longer[k] else down) * clearness(
                shares[k], longer[k], events
            )
            estimates[k] = (longer[k] + odds * shares[k]) / (np.float32(1) + odds)
    for k in range(count):
        popular[k] = estimates[k] * estimates[k] / (estimates[k] + popular[k])


@inline_kernel
def events_under(model: Model, rate: int) -> np.float32:
    return np.float32(model.clocks[TOTAL, rate] / model.clocks[UNIT, rate])


@inline_kernel
def clearness(share: np.float32, estimate: np.float32, events: np.float32) -> np.float32:
    """z⁴. A fading count is Poisson's, with half the variance."""
    gap = share - estimate
    square = np.float32(4) * events * gap * gap / (share + estimate) + _MIN_SQUARE
    return np.float32(square * square)


@inline_kernel
def count(model: Model, slot: int, items: int) -> None:
    """Count an event of one of `items`, which joins the leaders in place of a weak one."""
    leaders, slots, popular = model.leaders, model.scratch_slots, model.scratch_popular
    first = clock(model) * _RIVALS % LEADERS
    rivals = 0 if model.leading[slot] else _RIVALS
    for k in range(rivals):
        slots[k] = max(leaders[first + k], 0)
    slots[rivals] = slot
    appraise(model, rivals + 1)
    if model.counts[slot, EVER]:
        _listen(model, rivals)
        _judge(model, rivals, items)
    _add(model, slot)
    if rivals:
        weakest, least = 0, np.inf
        for k in range(rivals):
            strength = popular[k] if leaders[first + k] >= 0 else 0.0
            if strength < least:
                weakest, least = first + k, strength
        if leaders[weakest] >= 0:
            model.leading[leaders[weakest]] = False
        leaders[weakest], model.leading[slot] = slot, True


@inline_kernel
def _listen(model: Model, candidate: int) -> None:
    """An alarm grows while its half-life foresees the events better than the estimates do.

    It is the Shiryaev-Roberts statistic for a change, and fades as its half-life does.
    """
    alarms, estimate = model.clocks[ALARM], model.scratch_estimates[candidate]
    for rate in range(EVER):
        ratio = 1 - _DOUBT + _DOUBT * model.scratch_shares[rate, candidate] / estimate
        alarms[rate] = min((alarms[rate] + _CHANGE) * ratio, _LOUDEST) / _GROWTH[rate]


@inline_kernel
def _judge(model: Model, candidate: int, items: int) -> None:
    """By likelihood, with some of each half-life's chances spread over all the items."""
    fits, shares = model.clocks[FIT], model.scratch_shares
    for rate in range(RATES):
        fits[rate] = _FIT_MEMORY * fits[rate] + math.log(shares[rate, candidate] + _SPREAD / items)


@inline_kernel
def fittest(model: Model) -> int:
    """The one half-life that has done best of late."""
    fits, best = model.clocks[FIT], as_int64(EVER)
    for rate in range(EVER):
        best = rate if fits[rate] > fits[best] else best
    return best


@inline_kernel
def _add(model: Model, slot: int) -> None:
    counts, clocks = model.counts, model.clocks
    for rate in range(RATES):
        unit = clocks[UNIT, rate] = clocks[UNIT, rate] * _GROWTH[rate]
        counts[slot, rate] += unit
        clocks[TOTAL, rate] += unit
        if unit > _LARGEST_UNIT:
            for other in range(len(counts)):
                faded = counts[other, rate] < _MIN_COUNT
                counts[other, rate] = 0 if faded else counts[other, rate] / unit
            clocks[UNIT, rate], clocks[TOTAL, rate] = 1, clocks[TOTAL, rate] / unit
