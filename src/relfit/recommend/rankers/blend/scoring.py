"""The scores of candidates.

Over the user's last items h, follows(i) = Σ history_weight(h) · (by_feature · link_features(h, i)).
"""

import numpy as np

from relfit.kernels.jit import inline_kernel
from relfit.recommend.rankers.blend import transitions, trends
from relfit.recommend.rankers.blend import weights as w
from relfit.recommend.rankers.blend.state import EVER, NEIGHBOURS, BlendState
from relfit.recommend.rankers.candidates import ListRequest, TopN, push
from relfit.recommend.state.interactions import InteractionIndex

# Added to an item's events, so that the neighbours of a rare item are not taken for certain.
_PRIOR_EVENTS = 8.0


@inline_kernel
def score_candidates(
    state: BlendState, index: InteractionIndex, top: TopN, request: ListRequest
) -> None:
    """Score the neighbours of the user's last items and the leaders or, if too few, all items.

    An unknown user gets the shares under one half-life. The weights are tuned on lists without the
    user's own latest items, and would show an unknown user those of the last visitor.
    """
    follows, slots = state.scratch_follows, state.scratch_slots
    count = _gather_neighbours(state, request.user)
    for slot in state.leaders:
        slots[count] = slot
        count += slot >= 0 and follows[slot] == 0
    everything = False
    while True:
        trends.estimate_popularity(state, count)
        threshold, plain = -np.inf, state.scratch_shares[trends.best_half_life(state)]
        for k in range(count):
            slot = slots[k]
            popular = state.scratch_popular[k] if request.user >= 0 else plain[k]
            score = popular + follows[slot] * follows_weight(state, k)
            follows[slot] = 0
            if score >= threshold:
                threshold = push(top, index, request, index.slot_items[0, slot], score)
        if everything or threshold > -np.inf:
            return
        count, everything = _gather_remaining(state, index, count), True


@inline_kernel
def follows_weight(state: BlendState, candidate: int) -> float:
    """steady + rising · popular / ever, for a candidate."""
    rise = state.scratch_popular[candidate] / state.scratch_shares[EVER, candidate]
    return float(state.weights[w.STEADY] + state.weights[w.RISING] * rise)


@inline_kernel
def _gather_neighbours(state: BlendState, user: int) -> int:
    """Fill `scratch_follows`, make its nonzero items the candidates, and return their number."""
    follows, slots, weights = state.scratch_follows, state.scratch_slots, state.weights
    totals, count = state.scratch_popular, 0
    for age in range(w.HISTORY if user >= 0 else 0):
        source = state.history[user, age]
        if source < 0:
            break
        neighbours, links = state.neighbours[source], state.links[source]
        events = state.counts[source, EVER]
        source_weight = history_weight(state, user, age)[0]
        for position in range(NEIGHBOURS):
            features, total = transitions.link_features(links, position, events), np.float32(0)
            for feature in range(w.FEATURES):
                total += np.float32(weights[w.BY_FEATURE + feature]) * features[feature]
            totals[position] = total
        for position in range(NEIGHBOURS):
            slot = neighbours[position]
            if slot < 0:
                break
            slots[count] = slot
            count += follows[slot] == 0
            follows[slot] += source_weight * totals[position]
    return count


@inline_kernel
def _gather_remaining(state: BlendState, index: InteractionIndex, count: int) -> int:
    """Replace the candidates by all the other items, and return their number."""
    marks, slots, others = state.scratch_follows, state.scratch_slots, 0
    for k in range(count):
        marks[slots[k]] = 1
    for slot in range(index.table_sizes[0]):
        slots[others] = slot
        others += marks[slot] == 0
        marks[slot] = 0
    return others


@inline_kernel
def history_weight(state: BlendState, user: int, age: int) -> tuple[float, int, int]:
    """by_age · by_support · by_absence / (events + prior), and the indices of the last two."""
    events = state.counts[state.history[user, age], EVER]
    by_support = w.BY_SUPPORT + _log4(events)
    by_absence = w.BY_ABSENCE + _log4(trends.event_count(state) - state.last_event[user] + 1.0)
    weight = state.weights[w.BY_AGE + age] * state.weights[by_support] * state.weights[by_absence]
    return weight / (events + _PRIOR_EVENTS), by_support, by_absence


@inline_kernel
def _log4(amount: float) -> int:
    """⌊log₄ amount⌋, clipped to the buckets."""
    step = 0
    while step < w.BUCKETS - 1 and amount >= 4 << 2 * step:
        step += 1
    return step
