"""The candidates for a list, their scores before re-ranking, and the choice of the best.

Over the user's last items h, follows(i) = Σ source_weight(h) · (by_feature · link_features(h, i)).
"""

import math

import numpy as np

from relfit.arrays import Codes
from relfit.kernels.jit import as_int64, inline_kernel
from relfit.recommend.rankers.blend import context, transitions, trends
from relfit.recommend.rankers.blend import state as s
from relfit.recommend.rankers.blend import weights as w
from relfit.recommend.rankers.blend.state import EVER, NEIGHBOURS, SHORTLIST, BlendState
from relfit.recommend.rankers.candidates import ListRequest, is_eligible, is_member
from relfit.recommend.state.catalog import HEAD
from relfit.recommend.state.history import CLOCK
from relfit.recommend.state.interactions import InteractionIndex

SCORE, FOLLOWS, OWN = range(3)  # the rows of `scratch_parts`

# Added to an item's events, so that the neighbours of a rare item are not taken for certain.
_PRIOR_EVENTS = 8.0
# What is left of the transitions to an item that only one user has chosen.
_LONE_TRUST = np.float32(0.02)
_BIN_SHIFT = 20  # of a 32-bit float's bits, which leaves eight bins for each power of two


@inline_kernel
def gather(
    state: BlendState, index: InteractionIndex, request: ListRequest, recalled: int, rate: float
) -> int:
    """List the candidates, with their `follows` and `own`, and return their number.

    They are the head of any filter, the user's own items if some `rate` of choices are repeats, the
    neighbours of the user's last items, and the leaders. Those that fail the filter are dropped.
    """
    slots, places, parts = state.scratch_slots, state.scratch_places, state.scratch_parts
    among, count = request.filter, as_int64(0)
    for k in range(min(len(among.members), HEAD)):
        count = _add(state, index.locations[among.members[k], 1], count)
    passed, total = count, 0.0
    for k in range(recalled if rate else 0):
        total += max(state.scratch_habits[s.SLOW, k], 0)
    for k in range(recalled if total else 0):
        if state.scratch_habits[s.NET, k] > 0 and state.scratch_habits[s.SLOW, k] > 0:
            slot = state.scratch_recalled[k]
            count = _add(state, slot, count)
            parts[OWN, places[slot] - 1] = rate * state.scratch_habits[s.SLOW, k] / total
    _choose_sources(state, index, request.user, recalled)
    count = _add_neighbours(state, count)
    for slot in state.leaders:
        count = _add(state, slot, count)
    for k in range(count):
        places[slots[k]] = 0
    if not len(among.members):
        return count
    for k in range(passed, count if len(among.bits) else 0):
        if is_member(among, index.slot_items[0, slots[k]]):
            parts[FOLLOWS, passed], parts[OWN, passed] = parts[FOLLOWS, k], parts[OWN, k]
            slots[passed], passed = slots[k], passed + 1
    return passed


@inline_kernel
def score(state: BlendState, count: int, user: int) -> None:
    """Score the candidates. Negative `follows`, from disliked items, divide a score.

    An unknown user gets the shares under one half-life. The weights are tuned on lists without the
    user's own latest items, and would show an unknown user those of the last visitor.
    """
    trends.estimate_popularity(state, count)
    parts, slots = state.scratch_parts, state.scratch_slots
    scores, follows, own = parts[SCORE], parts[FOLLOWS], parts[OWN]
    if user < 0:
        plain, ever = state.scratch_shares[trends.best_half_life(state)], state.scratch_shares[EVER]
        for k in range(count):
            scores[k] = plain[k] + np.float32(0.01) * ever[k]
        return
    for k in range(count):
        follows[k] *= trust(state, slots[k])
    for k in range(count):
        popular, pull = state.scratch_popular[k], follows[k] * follows_weight(state, k)
        liked = popular + pull if pull >= 0 else popular * popular / (popular - pull)
        scores[k] = liked + own[k]


@inline_kernel
def choose(state: BlendState, index: InteractionIndex, request: ListRequest, count: int) -> int:
    """Put the best eligible candidates into `scratch_chosen`, in order, and return their number.

    They are binned by score first, so that few are looked up and each is nearly in place already.
    Of equal scores the earlier candidate wins, since a code would tell a basket's order.
    """
    bits, bins = state.scratch_parts[SCORE].view(np.int32), state.scratch_bins
    following, chosen, best = state.scratch_next, state.scratch_chosen, np.int32(0)
    for k in range(count):
        best = max(best, bits[k])
    for k in range(s.SCORE_BINS):
        bins[k] = -1
    for k in range(count - 1, -1, -1):
        own = min((best - bits[k]) >> _BIN_SHIFT, s.SCORE_BINS - 1)
        following[k], bins[own] = bins[own], k
    length = as_int64(0)
    for k in bins:
        if length == SHORTLIST:
            break
        while k >= 0:
            is_near = length < SHORTLIST or bits[k] > bits[chosen[SHORTLIST - 1]]
            if is_near and is_eligible(index, request, index.slot_items[0, state.scratch_slots[k]]):
                place = min(length, SHORTLIST - 1)
                while place and bits[chosen[place - 1]] < bits[k]:
                    chosen[place], place = chosen[place - 1], place - 1
                chosen[place], length = k, min(length + 1, SHORTLIST)
            k = following[k]
    return length


@inline_kernel
def trust(state: BlendState, slot: int) -> np.float32:
    return np.float32(1) if state.facts[np.uint32(slot), s.SUPPORTERS] > 1 else _LONE_TRUST


@inline_kernel
def follows_weight(state: BlendState, candidate: int) -> np.float32:
    """steady + rising · popular / ever, for a candidate."""
    rise: np.float32 = state.scratch_popular[candidate] / state.scratch_shares[EVER, candidate]
    return np.float32(state.weights[w.STEADY]) + np.float32(state.weights[w.RISING]) * rise


@inline_kernel
def source_weight(state: BlendState, source: Codes) -> tuple[float, int]:
    """by_age · by_support · by_absence / (events + prior), and the index of by_support."""
    events, weights = state.counts[source[s.SLOT], EVER], state.weights
    by_support = w.BY_SUPPORT + _log4(events)
    weight = weights[w.BY_AGE + source[s.AGE]] * weights[w.BY_ABSENCE + source[s.ABSENCE]]
    return weight * weights[by_support] / (events + _PRIOR_EVENTS), by_support


@inline_kernel
def _choose_sources(state: BlendState, index: InteractionIndex, user: int, recalled: int) -> None:
    sources, habits = state.draft_sources, state.scratch_habits
    absence = _log4(index.counters[CLOCK] - state.last_event[user] + 1.0) if recalled else 0
    for k in range(w.HISTORY):
        sources[k, s.SLOT] = sources[k, s.AGE] = sources[k, s.ABSENCE] = -1
        state.draft_amounts[k] = 0
        if k < recalled:
            sources[k, s.SLOT], sources[k, s.ABSENCE] = state.scratch_recalled[k], absence
            sources[k, s.AGE] = habits[s.POSITION, k]
            state.draft_amounts[k] = context.liking(state, k) / math.sqrt(habits[s.COMPANY, k])


@inline_kernel
def _add(state: BlendState, slot: int, count: int) -> int:
    """Make a slot a candidate unless it is one, or is -1. Returns the number of candidates."""
    if slot < 0:
        return count
    place, at = state.scratch_places[np.uint32(slot)], np.uint32(count)
    state.scratch_slots[at] = slot
    state.scratch_parts[FOLLOWS, at] = state.scratch_parts[OWN, at] = 0
    state.scratch_places[np.uint32(slot)] = place if place else count + 1
    return count + int(place == 0)


@inline_kernel
def _add_neighbours(state: BlendState, count: int) -> int:
    follows, totals, weights = state.scratch_parts[FOLLOWS], state.scratch_popular, state.weights
    for k in range(w.HISTORY):
        source = state.draft_sources[k]
        if state.draft_amounts[k] == 0:
            continue
        neighbours, links = state.neighbours[source[s.SLOT]], state.links[source[s.SLOT]]
        events = state.counts[source[s.SLOT], EVER]
        weight = np.float32(source_weight(state, source)[0] * state.draft_amounts[k])
        for position in range(NEIGHBOURS):
            features, total = transitions.link_features(links, position, events), np.float32(0)
            for feature in range(w.LINK_FEATURES):
                total += np.float32(weights[w.BY_FEATURE + feature]) * features[feature]
            totals[position] = weight * total
        for position in range(NEIGHBOURS):
            slot = neighbours[position]
            if slot < 0:
                break
            count = _add(state, slot, count)
            follows[np.uint32(state.scratch_places[np.uint32(slot)] - 1)] += totals[position]
    return count


@inline_kernel
def _log4(amount: float) -> int:
    """⌊log₄ amount⌋, clipped to the buckets."""
    step = 0
    while step < w.BUCKETS - 1 and amount >= 4 << 2 * step:
        step += 1
    return step
