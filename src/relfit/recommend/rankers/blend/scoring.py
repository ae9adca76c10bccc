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
WHOLE, FORWARD, RECENT = range(3)  # those of a source's `scratch_links`

# Added to an item's events, so that the neighbours of a rare item are not taken for certain.
_PRIOR_EVENTS = 8.0
# What is left of the transitions to an item that only one user has chosen.
_LONE_TRUST = 0.02
_FEW_EVENTS = 50.0  # In a model that has had fewer, such items are all that it knows.
_BIN_SHIFT = 20  # of a 32-bit float's bits, which leaves eight bins for each power of two


@inline_kernel
def gather(
    state: BlendState, index: InteractionIndex, request: ListRequest, recalled: int, odds: float
) -> int:
    """List the candidates, with their `follows` and `own`, and return their number.

    They are the head of any filter, the user's own items if a repeat has any `odds`, the
    neighbours of the user's last items, and the leaders. Those that fail the filter are dropped.
    """
    slots, places, parts = state.scratch_slots, state.scratch_places, state.scratch_parts
    among, count = request.filter, as_int64(0)
    most = HEAD + recalled + w.HISTORY * NEIGHBOURS + s.LEADERS
    for k in range(min(most, parts.shape[1])):
        parts[FOLLOWS, k] = parts[OWN, k] = 0
    for k in range(min(len(among.members), HEAD)):
        count = _add(state, index.locations[among.members[k], 1], count)
    passed, total = count, 0.0
    for k in range(recalled if odds else 0):
        total += max(state.scratch_habits[s.SLOW, k], 0)
    for k in range(recalled if total else 0):
        if state.scratch_habits[s.NET, k] > 0 and state.scratch_habits[s.SLOW, k] > 0:
            slot = state.scratch_recalled[k]
            count = _add(state, slot, count)
            parts[OWN, places[slot] - 1] = odds * state.scratch_habits[s.SLOW, k] / total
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
    lone = _lone_trust(state)
    for k in range(count):
        follows[k] *= np.float32(1) if _is_supported(state, slots[k]) else lone
    for k in range(count):
        popular, pull = state.scratch_popular[k], follows[k] * follows_weight(state, k)
        liked = popular + pull if pull >= 0 else popular * popular / (popular - pull)
        scores[k] = liked + own[k]


@inline_kernel
def choose(state: BlendState, index: InteractionIndex, request: ListRequest, count: int) -> int:
    """Put the best eligible candidates into `scratch_chosen`, in order, and return their number.

    They are binned by score, so that few are looked up, and ranked by counting, which needs no
    branch. Of equal scores the earlier candidate wins, since a code would tell a basket's order.
    """
    bits, sizes = state.scratch_parts[SCORE].view(np.int32), state.scratch_bins
    bins, found, keys, best = (
        state.scratch_next,
        state.scratch_found,
        state.scratch_keys,
        np.int32(0),
    )
    for k in range(count):
        best = max(best, bits[k])
    for k in range(count):
        bins[k] = min((best - bits[k]) >> _BIN_SHIFT, s.SCORE_BINS - 1)
    for k in range(s.SCORE_BINS):
        sizes[k] = 0
    for k in range(count):
        sizes[np.uint32(bins[k])] += 1
    start = 0
    for k in range(s.SCORE_BINS):
        sizes[k], start = start, start + sizes[k]
    for k in range(count):
        own = np.uint32(bins[k])
        found[np.uint32(sizes[own])] = k
        sizes[own] += 1
    length = as_int64(0)
    for place in range(count):
        k = found[place]
        if length >= SHORTLIST and bins[k] != bins[found[place - 1]]:
            break
        keys[np.uint32(length)] = as_int64(bits[np.uint32(k)]) << 32 | count - k
        item = index.slot_items[0, np.uint32(state.scratch_slots[np.uint32(k)])]
        length += is_eligible(index, request, item)
    for k in range(length):
        rank, key = 0, keys[k]
        for other in range(length):
            rank += keys[other] > key
        state.scratch_chosen[min(rank, SHORTLIST)] = count - (key & 0xFFFFFFFF)
    return min(length, SHORTLIST)


@inline_kernel
def trust(state: BlendState, slot: int) -> np.float32:
    return np.float32(1) if _is_supported(state, slot) else _lone_trust(state)


@inline_kernel
def _is_supported(state: BlendState, slot: int) -> bool:
    return bool(state.facts[np.uint32(slot), s.SUPPORTERS] > 1)


@inline_kernel
def _lone_trust(state: BlendState) -> np.float32:
    young = (_FEW_EVENTS / (state.decay[s.TOTAL, EVER] + _FEW_EVENTS)) ** 2
    return np.float32(max(young, _LONE_TRUST))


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
    state.scratch_places[np.uint32(slot)] = place if place else count + 1
    return count + int(place == 0)


@inline_kernel
def _add_neighbours(state: BlendState, count: int) -> int:
    """Each link's part of `follows` is kept in `scratch_links`, for the re-ranker."""
    follows, by = state.scratch_parts[FOLLOWS], state.weights[w.BY_FEATURE :]
    for k in range(w.HISTORY):
        source, parts = state.draft_sources[k], state.scratch_links[k]
        if state.draft_amounts[k] == 0:
            continue
        neighbours, links = state.neighbours[source[s.SLOT]], state.links[source[s.SLOT]]
        events = state.counts[source[s.SLOT], EVER]
        weight = source_weight(state, source)[0] * state.draft_amounts[k]
        of_next, of_later = np.float32(weight * by[0]), np.float32(weight * by[1])
        of_before, of_recent = np.float32(weight * by[2]), np.float32(weight * by[3])
        of_repeated = np.float32(weight * by[4])
        for position in range(NEIGHBOURS):
            features = transitions.link_features(links, position, events)
            forward = of_next * features[0] + of_later * features[1]
            recent = of_recent * features[3]
            others = of_before * features[2] + of_repeated * features[4]
            parts[FORWARD, position], parts[RECENT, position] = forward, recent
            parts[WHOLE, position] = forward + recent + others
        for position in range(NEIGHBOURS):
            slot = neighbours[position]
            if slot < 0:
                break
            count = _add(state, slot, count)
            follows[np.uint32(state.scratch_places[np.uint32(slot)] - 1)] += parts[WHOLE, position]
    return count


@inline_kernel
def _log4(amount: float) -> int:
    """⌊log₄ amount⌋, clipped to the buckets."""
    step = 0
    while step < w.BUCKETS - 1 and amount >= 4 << 2 * step:
        step += 1
    return step
