"""Online learning of the blend's weights, by a softmax over its own list.

Before an event is counted, the model lists the user's best 30 items. If the event's item is among
them, the weights take one AdaGrad step, on a log scale, up the log of

    score(item)^sharpness / Σ score(listed)^sharpness.

Only the head of the list enters, since only the head is ever shown. A slope is the derivative of
that log by a score or by a part of one.
"""

import math

from relfit.kernels.jit import inline_kernel
from relfit.recommend.rankers import candidates
from relfit.recommend.rankers.blend import scoring, transitions, trends
from relfit.recommend.rankers.blend import weights as w
from relfit.recommend.rankers.blend.state import ALARM, EVER, NEIGHBOURS, BlendState
from relfit.recommend.rankers.candidates import ALL_COLUMNS, SHORTLIST, ListRequest, TopN
from relfit.recommend.state.interactions import InteractionIndex

_LEARNING_RATE = 0.4
_SQUARES_DECAY = 0.9998  # so that the weights never stop adapting
_EPSILON = 0.1
_MAX_WEIGHT = 1e4
# Once the weights have had this many events, a sample is enough to keep them up to date.
_WARMUP_EVENTS = 1 << 17
_MAX_STRIDE = 8


@inline_kernel
def tune(state: BlendState, index: InteractionIndex, top: TopN, user: int, item: int) -> None:
    events, request = trends.event_count(state), ListRequest(user, SHORTLIST, ALL_COLUMNS, False)
    if events % min(1 + events // _WARMUP_EVENTS, _MAX_STRIDE):
        return
    if index.locations[item, 1] < 0 or not candidates.is_eligible(index, request, item):
        return
    candidates.clear(top, SHORTLIST)
    scoring.score_candidates(state, index, top, request)
    if candidates.contains(top, SHORTLIST, item):
        compute_gradient(state, index, top, candidates.sort(top, SHORTLIST), user, item)
        _adagrad_step(state)


@inline_kernel
def compute_gradient(
    state: BlendState, index: InteractionIndex, top: TopN, count: int, user: int, item: int
) -> None:
    """Fill `scratch_gradient`, given a list of `count` items that has this one."""
    weights, gradient, slots = state.weights, state.scratch_gradient, state.scratch_slots
    sharpness, total = weights[w.SHARPNESS], 0.0
    for k in range(count):
        slots[k] = index.locations[top.items[k], 1]
        total += top.scores[k] ** sharpness
    trends.estimate_popularity(state, count)
    for k in range(count):
        score, popular = top.scores[k], state.scratch_popular[k]
        factor = scoring.follows_weight(state, k)
        residual = sharpness * ((top.items[k] == item) - score**sharpness / total)
        slope, follows = residual / score, (score - popular) / factor
        rising = follows * (factor - weights[w.STEADY])
        gradient[w.SHARPNESS] += residual * math.log(score)
        gradient[w.STEADY] += slope * follows * weights[w.STEADY]
        gradient[w.RISING] += slope * rising
        _backprop_trends(state, k, slope * (1 + rising / popular))
        state.scratch_follows[slots[k]] = slope * factor
    _backprop_links(state, user)
    for k in range(count):
        state.scratch_follows[slots[k]] = 0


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
def _backprop_links(state: BlendState, user: int) -> None:
    """Backpropagate through `follows`, whose slopes are in `scratch_follows`."""
    weights, gradient, slopes = state.weights, state.scratch_gradient, state.scratch_follows
    for age in range(w.HISTORY):
        source = state.history[user, age]
        if source < 0:
            break
        source_weight, by_support, by_absence = scoring.history_weight(state, user, age)
        neighbours, links = state.neighbours[source], state.links[source]
        for position in range(NEIGHBOURS):
            slope = slopes[neighbours[position]] if neighbours[position] >= 0 else 0.0
            if slope == 0:
                continue
            features = transitions.link_features(links, position, state.counts[source, EVER])
            for feature in range(w.FEATURES):
                part = slope * source_weight * weights[w.BY_FEATURE + feature] * features[feature]
                for weight in (w.BY_FEATURE + feature, w.BY_AGE + age, by_support, by_absence):
                    gradient[weight] += part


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
