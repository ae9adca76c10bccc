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

from relfit.kernels import simd
from relfit.kernels.jit import as_int64, inline_kernel
from relfit.kernels.linking import linked_kernel
from relfit.recommend.rankers.blend import weights as w
from relfit.recommend.rankers.blend.state import (
    ALARM,
    EVER,
    HALF_LIVES,
    LEADERS,
    LOG_LIKELIHOOD,
    SUPPORTERS,
    TIME_LEVELS,
    TIME_SAMPLES,
    TOTAL,
    UNIT,
    BlendState,
)
from relfit.recommend.state.history import CLOCK
from relfit.recommend.state.interactions import InteractionIndex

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
LATE = 16.0
"""An event is late if about this many have come with later times."""


@linked_kernel
def estimate_popularity(state: BlendState, count: int) -> None:
    """Fill `scratch_popular` for the first `count` candidates. The inner loops vectorise."""
    weights, decay = state.weights, state.decay
    estimates, popular = state.scratch_estimates, state.scratch_popular
    _gather_counts(state, count)
    popular[:count] = 0
    for rate in range(EVER, -1, -1):
        shares, longer = state.scratch_shares[rate], state.scratch_longer[rate]
        scale, staleness = 1 / max(decay[TOTAL, rate], 1.0), np.float32(weights[w.STALENESS + rate])
        counts = state.scratch_counts[rate]
        for k in range(count):
            shares[k] = np.float32(counts[k] * scale) + _MIN_SHARE
        for k in range(count):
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
def _gather_counts(state: BlendState, count: int) -> None:
    """Transpose the candidates' rows into `scratch_counts`, which is far quicker than gathering."""
    square, stride = state.scratch_square, state.scratch_counts.shape[1]
    for first in range(0, count, simd.DOUBLES):
        for rate in range(0, w.RATES, simd.DOUBLES):
            for k in range(simd.DOUBLES):
                slot = state.scratch_slots[min(first + k, count - 1)]
                simd.store(square, k * simd.DOUBLES, simd.load(state.counts, slot * w.RATES + rate))
            simd.transpose(
                square, 0, simd.DOUBLES, state.scratch_counts, rate * stride + first, stride
            )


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
def count(
    state: BlendState, index: InteractionIndex, slot: int, amount: float, age: float, time: float
) -> None:
    """Count an event, as if `age` events ago. Its item evicts the weakest of some leaders."""
    clock = index.counters[CLOCK] = index.counters[CLOCK] + 1
    _sample_time(state, clock, time)
    leaders, slots, popular = state.leaders, state.scratch_slots, state.scratch_popular
    first = (clock - 1) * _EVICTION_SAMPLE % LEADERS
    sampled = 0 if state.is_leader[slot] else _EVICTION_SAMPLE
    for k in range(sampled):
        slots[k] = max(leaders[first + k], 0)
    slots[sampled] = slot
    estimate_popularity(state, sampled + 1)
    if state.facts[slot, SUPPORTERS] > 1 and state.counts[slot, EVER] and age < LATE:
        _update_alarms(state, sampled, amount)
        _update_log_likelihoods(state, sampled, index.table_sizes[0], amount)
    _increment(state, slot, amount, age)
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
def _update_alarms(state: BlendState, candidate: int, amount: float) -> None:
    """An alarm grows while its half-life predicts the events better than the estimates do.

    It is the Shiryaev-Roberts statistic for a change point, decayed with its half-life.
    """
    alarms, estimate = state.decay[ALARM], state.scratch_estimates[candidate]
    for rate in range(EVER):
        ratio = 1 + amount * _ALARM_MIX * (state.scratch_shares[rate, candidate] / estimate - 1)
        alarm = min((alarms[rate] + amount * _CHANGE_ODDS) * ratio, _MAX_ALARM)
        alarms[rate] = alarm / _growth(rate, amount)


@inline_kernel
def _update_log_likelihoods(state: BlendState, candidate: int, items: int, amount: float) -> None:
    """Add log(share + smoothing / items) to each half-life's decayed sum."""
    fits, shares = state.decay[LOG_LIKELIHOOD], state.scratch_shares
    for rate in range(w.RATES):
        probability = shares[rate, candidate] + _SMOOTHING / items
        fits[rate] += amount * (math.log(probability) - (1 - _LIKELIHOOD_DECAY) * fits[rate])


@inline_kernel
def best_half_life(state: BlendState) -> int:
    """The half-life with the highest recent log-likelihood."""
    fits, best = state.decay[LOG_LIKELIHOOD], as_int64(EVER)
    for rate in range(EVER):
        best = rate if fits[rate] > fits[best] else best
    return best


@inline_kernel
def discount(state: BlendState, slot: int, amount: float, age: float) -> None:
    """Take a negative event from an item's counts, as far as they go."""
    counts = state.counts[slot]
    for rate in range(w.RATES):
        counts[rate] = max(counts[rate] - _faded(amount, age, rate) * state.decay[UNIT, rate], 0.0)
    for rate in range(EVER):  # No decayed count may exceed the count of all events.
        counts[rate] = min(counts[rate], counts[EVER] * state.decay[UNIT, rate])


@inline_kernel
def age_of(state: BlendState, time: float) -> float:
    """About how many counted events have a later time, to within a factor of two.

    Row k of `past_times` has the times of the last four events whose number is a multiple of 2ᵏ.
    Three of them must be later, so that a stray time far in the future makes nothing else late.
    """
    age = 0.0
    for level in range(TIME_LEVELS):
        later = 0
        for k in range(TIME_SAMPLES):
            later += state.past_times[level, k] > time
        age = (later - 0.5) * (1 << level) if later >= TIME_SAMPLES - 1 else age
    return age


@inline_kernel
def _sample_time(state: BlendState, clock: int, time: float) -> None:
    for level in range(TIME_LEVELS):
        state.past_times[level, (clock >> level) % TIME_SAMPLES] = time if time == time else -np.inf
        if clock >> level & 1:
            break


@inline_kernel
def _faded(amount: float, age: float, rate: int) -> float:
    return float(amount * 0.5 ** min(age / HALF_LIVES[rate], 60.0)) if age else amount


@inline_kernel
def _growth(rate: int, amount: float) -> float:
    """Near enough to `_GROWTH` to the power of an amount up to 1, since it is near to 1."""
    return float(1 + (_GROWTH[rate] - 1) * amount)


@inline_kernel
def _increment(state: BlendState, slot: int, amount: float, age: float) -> None:
    """One user makes no trend: until a second has chosen an item, only its EVER count grows."""
    counts, decay = state.counts, state.decay
    for rate in range(0 if state.facts[slot, SUPPORTERS] > 1 else EVER, w.RATES):
        faded = _faded(amount, age, rate)
        unit = decay[UNIT, rate] = decay[UNIT, rate] * _growth(rate, faded)
        counts[slot, rate] += faded * unit
        decay[TOTAL, rate] += faded * unit
        if unit > _LARGEST_UNIT:
            for other in range(len(counts)):
                is_gone = counts[other, rate] < _MIN_COUNT
                counts[other, rate] = 0 if is_gone else counts[other, rate] / unit
            decay[UNIT, rate], decay[TOTAL, rate] = 1, decay[TOTAL, rate] / unit
