"""Online learning of the blend's weights, by a softmax over its own list.

When a basket opens, the model keeps the user's shortlist. If the basket takes items from it, the
re-ranker learns from them. If they are among the first 30, the weights of the scores take one
AdaGrad step too, on a log scale, up the log of

    score(item)^sharpness / Σ score(listed)^sharpness.

Only the head of the list enters, since only the head is ever shown. A slope is the derivative of
that log by a score or by a part of one.
"""

import math

from relfit.kernels.jit import as_int64, inline_kernel
from relfit.kernels.linking import linked_kernel
from relfit.recommend.rankers.blend import reranker, scoring, transitions, trends
from relfit.recommend.rankers.blend import state as s
from relfit.recommend.rankers.blend import weights as w
from relfit.recommend.rankers.blend.state import ALARM, EVER, NEIGHBOURS, BlendState, Floats32

HEAD = 30
_LEARNING_RATE = 0.4
_SQUARES_DECAY = 0.9998  # so that the weights never stop adapting
_EPSILON = 0.1
_MAX_WEIGHT = 1e4


@linked_kernel
def tune(state: BlendState, influence: float) -> None:
    """Learn from the open basket, and the trials that came before it."""
    places, taken = state.scratch_places, state.scratch_parts[scoring.SCORE]
    user = state.basket[s.USER]
    for mode in range(s.MODES):
        amount = 0.0
        slots, length, first = state.trial_slots[mode], as_int64(0), as_int64(s.SHORTLIST)
        for line in range(state.basket[s.LINES]):
            places[state.line_slots[line]] = line + 1
        while length < s.SHORTLIST and slots[length] >= 0:
            line = places[slots[length]] - 1
            taken[length] = influence * state.line_weights[line, s.HIGH] if line >= 0 else 0
            first = min(first, length) if taken[length] > 0 else first
            amount, length = amount + taken[length], length + 1
        for line in range(state.basket[s.LINES]):
            places[state.line_slots[line]] = 0
        if first < length:
            reranker.compute_gradient(state, mode, length, taken, user)
            reranker.adagrad_step(state, mode, user, amount)
        if mode == 0 and first < HEAD:
            compute_gradient(state, min(length, HEAD), taken)
            _adagrad_step(state)


@inline_kernel
def compute_gradient(state: BlendState, count: int, taken: Floats32) -> None:
    """Fill `scratch_gradient`, given how much was taken of each of the trial's first items."""
    weights, gradient, slots = state.weights, state.scratch_gradient, state.scratch_slots
    rows, slopes = state.trial_rows[0], state.scratch_parts[scoring.FOLLOWS]
    sharpness, total, amount = weights[w.SHARPNESS], 0.0, 0.0
    for k in range(count):
        slots[k] = state.trial_slots[0, k]
        slopes[k] = (rows[s.BASE, k] / rows[s.BASE, 0]) ** sharpness
        total, amount = total + slopes[k], amount + taken[k]
    trends.estimate_popularity(state, count)
    for k in range(count):
        popular, factor = state.scratch_popular[k], scoring.follows_weight(state, k)
        residual = sharpness * (taken[k] - amount * slopes[k] / total)
        follows = max(rows[s.FOLLOWS, k], 0.0)
        # The last basket has been counted since the trial, so `popular` may have moved.
        slope = residual / (popular + follows * factor + rows[s.OWN, k])
        rising = follows * (factor - weights[w.STEADY])
        gradient[w.SHARPNESS] += residual * math.log(rows[s.BASE, k])
        gradient[w.STEADY] += slope * follows * weights[w.STEADY]
        gradient[w.RISING] += slope * rising
        _backprop_trends(state, k, slope * (1 + rising / popular))
        slopes[k] = slope * factor * scoring.trust(state, slots[k]) * (follows > 0)
        state.scratch_places[slots[k]] = k + 1
    _backprop_links(state)
    for k in range(count):
        state.scratch_places[slots[k]] = 0


@inline_kernel
def _backprop_trends(state: BlendState, k: int, slope: float) -> None:
    """Backpropagate the slope of candidate k's `popular` through `trends.estimate_popularity`."""
    weights, gradient = state.weights, state.scratch_gradient
    shares, kept = state.scratch_shares[:, k], state.scratch_popular[k] / state.scratch_estimates[k]
    for rate in range(w.RATES):
        gradient[w.STALENESS + rate] -= slope * kept**2 * weights[w.STALENESS + rate] * shares[rate]
    slope *= kept * (2 - kept)
    for rate in range(EVER):
        share, longer = shares[rate], state.scratch_longer[rate, k]
        more = (w.PULL_UP if share > longer else w.PULL_DOWN) + rate
        events = trends.effective_events(state, rate)
        extra = weights[more] * trends.significance(share, longer, events)
        left = 1 / (1 + weights[w.PULL + rate] + state.decay[ALARM, rate] + extra)
        gap = share - longer
        gradient[w.PULL + rate] += slope * left**2 * gap * weights[w.PULL + rate]
        gradient[more] += slope * left**2 * gap * extra
        slope *= left - left**2 * extra * (4 + 2 * gap / (share + longer))


@inline_kernel
def _backprop_links(state: BlendState) -> None:
    """Backpropagate through `follows`, whose slopes are in that row of `scratch_parts`."""
    weights, gradient = state.weights, state.scratch_gradient
    for k in range(w.HISTORY):
        source = state.trial_sources[k]
        slot = source[s.SLOT]
        if slot < 0:
            break
        source_weight, by_support = scoring.source_weight(state, source)
        neighbours, links, total = state.neighbours[slot], state.links[slot], 0.0
        for position in range(NEIGHBOURS):
            place = state.scratch_places[neighbours[position]] if neighbours[position] >= 0 else 0
            if not place:
                continue
            slope = state.scratch_parts[scoring.FOLLOWS, place - 1] * state.trial_amounts[k]
            features = transitions.link_features(links, position, state.counts[slot, EVER])
            for feature in range(w.LINK_FEATURES):
                part = slope * source_weight * weights[w.BY_FEATURE + feature] * features[feature]
                gradient[w.BY_FEATURE + feature] += part
                total += part
        gradient[w.BY_AGE + source[s.AGE]] += total
        gradient[w.BY_ABSENCE + source[s.ABSENCE]] += total
        gradient[by_support] += total


@inline_kernel
def _adagrad_step(state: BlendState) -> None:
    weights, squares, gradient = state.weights, state.squared_gradients, state.scratch_gradient
    for k in range(w.SIZE):
        if gradient[k]:
            squares[k] = _SQUARES_DECAY * squares[k] + gradient[k] ** 2
            step = _LEARNING_RATE * gradient[k] / math.sqrt(squares[k] + _EPSILON)
            weights[k] = min(max(weights[k] * math.exp(step), 1 / _MAX_WEIGHT), _MAX_WEIGHT)
            gradient[k] = 0
    weights[w.SHARPNESS] = min(max(weights[w.SHARPNESS], 0.25), 4.0)
