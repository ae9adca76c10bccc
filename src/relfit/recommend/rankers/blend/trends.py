"""How popular each item is now, from its shares of the events under several half-lives.

A long half-life is precise but late, and a short one prompt but noisy. So an estimate starts from
an item's share of all events, and each shorter half-life in turn pulls it towards its own share:

    estimate += (share − estimate) · odds / (1 + odds),    odds = pull + alarm + more · z⁴,

where z is their gap in standard errors. Thus each item is followed as fast as it changes. Last,

    popular = estimate² / (estimate + Σ staleness · share)

extrapolates: of two items with one estimate, the one with the smaller past shares is rising.
"""

import math

import numpy as np

from relfit.kernels.jit import as_int64, inline_kernel
from relfit.recommend.rankers.blend import weights as w
from relfit.recommend.rankers.blend.state import (
    ALARM,
    EVER,
    HALF_LIVES,
    LEADERS,
    LOG_LIKELIHOOD,
    TOTAL,
    UNIT,
    BlendState,
)

# Rather than every count shrinking at each event, the unit grows, until it has to be reset.
_GROWTH = 2 ** (1 / HALF_LIVES)
_LARGEST_UNIT = 1e100
# These avoid zero and subnormal floats, on which a processor is slow.
_MIN_COUNT = 1e50
_MIN_SHARE = np.float32(1e-12)
_MIN_SQUARE = np.float32(1e-6)

_CHANGE_ODDS = 3e-5  # the odds, at each event, that all shares change at once
_ALARM_MIX = 0.3  # the weight of a half-life's own share in its alarm's likelihood
_MAX_ALARM = 10.0
_LIKELIHOOD_DECAY = 0.999
_SMOOTHING = 0.1
_EVICTION_SAMPLE = 16


@inline_kernel
def event_count(state: BlendState) -> int:
    return int(state.decay[TOTAL, EVER])


@inline_kernel
def estimate_popularity(state: BlendState, count: int) -> None:
    """Fill `scratch_popular` for the first `count` candidates. The inner loops vectorise."""
    weights, decay, slots = state.weights, state.decay, state.scratch_slots
    estimates, popular = state.scratch_estimates, state.scratch_popular
    popular[:count] = 0
    for rate in range(EVER, -1, -1):
        shares, longer = state.scratch_shares[rate], state.scratch_longer[rate]
        scale, staleness = 1 / max(decay[TOTAL, rate], 1.0), np.float32(weights[w.STALENESS + rate])
        for k in range(count):
            shares[k] = state.counts[np.uint32(slots[k]), rate] * scale
        for k in range(count):
            shares[k] += _MIN_SHARE
            longer[k] = shares[k] if rate == EVER else estimates[k]
            popular[k] += staleness * shares[k]
        pull = np.float32(weights[w.PULL + rate] + decay[ALARM, rate])
        events = effective_events(state, rate)
        up, down = np.float32(weights[w.PULL_UP + rate]), np.float32(weights[w.PULL_DOWN + rate])
        for k in range(count):
            more = up if shares[k] > longer[k] else down
            odds = pull + more * significance(shares[k], longer[k], events)
            estimates[k] = (longer[k] + odds * shares[k]) / (np.float32(1) + odds)
    for k in range(count):
        popular[k] = estimates[k] * estimates[k] / (estimates[k] + popular[k])


@inline_kernel
def effective_events(state: BlendState, rate: int) -> np.float32:
    return np.float32(state.decay[TOTAL, rate] / state.decay[UNIT, rate])


@inline_kernel
def significance(share: np.float32, estimate: np.float32, events: np.float32) -> np.float32:
    """z⁴, where z² = 4 · events · gap² / (share + estimate): decay halves a Poisson variance."""
    gap = share - estimate
    square = np.float32(4) * events * gap * gap / (share + estimate) + _MIN_SQUARE
    return np.float32(square * square)


@inline_kernel
def count(state: BlendState, slot: int, items: int) -> None:
    """Count an event. Its item, one of `items`, evicts the weakest of a sample of the leaders."""
    leaders, slots, popular = state.leaders, state.scratch_slots, state.scratch_popular
    first = event_count(state) * _EVICTION_SAMPLE % LEADERS
    sampled = 0 if state.is_leader[slot] else _EVICTION_SAMPLE
    for k in range(sampled):
        slots[k] = max(leaders[first + k], 0)
    slots[sampled] = slot
    estimate_popularity(state, sampled + 1)
    if state.counts[slot, EVER]:
        _update_alarms(state, sampled)
        _update_log_likelihoods(state, sampled, items)
    _increment(state, slot)
    if sampled:
        weakest, lowest = 0, np.inf
        for k in range(sampled):
            strength = popular[k] if leaders[first + k] >= 0 else 0.0
            if strength < lowest:
                weakest, lowest = first + k, strength
        if leaders[weakest] >= 0:
            state.is_leader[leaders[weakest]] = False
        leaders[weakest], state.is_leader[slot] = slot, True


@inline_kernel
def _update_alarms(state: BlendState, candidate: int) -> None:
    """An alarm grows while its half-life predicts the events better than the estimates do.

    It is the Shiryaev-Roberts statistic for a change point, decayed with its half-life.
    """
    alarms, estimate = state.decay[ALARM], state.scratch_estimates[candidate]
    for rate in range(EVER):
        ratio = 1 - _ALARM_MIX + _ALARM_MIX * state.scratch_shares[rate, candidate] / estimate
        alarms[rate] = min((alarms[rate] + _CHANGE_ODDS) * ratio, _MAX_ALARM) / _GROWTH[rate]


@inline_kernel
def _update_log_likelihoods(state: BlendState, candidate: int, items: int) -> None:
    """Add log(share + smoothing / items) to each half-life's decayed sum."""
    fits, shares = state.decay[LOG_LIKELIHOOD], state.scratch_shares
    for rate in range(w.RATES):
        probability = shares[rate, candidate] + _SMOOTHING / items
        fits[rate] = _LIKELIHOOD_DECAY * fits[rate] + math.log(probability)


@inline_kernel
def best_half_life(state: BlendState) -> int:
    """The half-life with the highest recent log-likelihood."""
    fits, best = state.decay[LOG_LIKELIHOOD], as_int64(EVER)
    for rate in range(EVER):
        best = rate if fits[rate] > fits[best] else best
    return best


@inline_kernel
def _increment(state: BlendState, slot: int) -> None:
    counts, decay = state.counts, state.decay
    for rate in range(w.RATES):
        unit = decay[UNIT, rate] = decay[UNIT, rate] * _GROWTH[rate]
        counts[slot, rate] += unit
        decay[TOTAL, rate] += unit
        if unit > _LARGEST_UNIT:
            for other in range(len(counts)):
                faded = counts[other, rate] < _MIN_COUNT
                counts[other, rate] = 0 if faded else counts[other, rate] / unit
            decay[UNIT, rate], decay[TOTAL, rate] = 1, decay[TOTAL, rate] / unit
