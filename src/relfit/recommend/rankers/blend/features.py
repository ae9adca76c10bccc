"""The re-ranker's inputs: a row for each feature, and a column for each item of the shortlist.

Each is scaled to be of the order of 1, whatever the size of the shop.
"""

import numpy as np

from relfit.kernels import simd
from relfit.kernels.jit import as_int64, inline_kernel
from relfit.kernels.linking import linked_kernel
from relfit.recommend.rankers.blend import scoring, sketches
from relfit.recommend.rankers.blend import state as s
from relfit.recommend.rankers.blend.state import EVER, SHORTLIST, BlendState
from relfit.recommend.rankers.blend.weights import FEATURES, HISTORY
from relfit.recommend.state import traits
from relfit.recommend.state.history import CLOCK
from relfit.recommend.state.interactions import InteractionIndex

(
    RANK,  # by the score before re-ranking
    BEHIND,  # that score beside the best
    FROM_POPULARITY,  # the share of it that is `popular`
    RISE,  # `popular` beside the share of all events
    RISE_SHORT,  # the same for the share under a half-life of 4,096 events,
    RISE_LONG,  # and of 16,384
    SUPPORT,  # the item's users
    SUPPORT_GAP,  # beside those of the user's last items
    AGE_GAP,  # the events since it was first chosen, beside theirs
    LOYALTY,  # how often its users choose it again
    OWN_NET,  # the user's own events with it
    OWN_FAST,  # those of the last few baskets
    OWN_LAST,  # how lately
    BASKETS,  # of the user
    AFFINITY,  # by attributes
    FROM_LAST,  # the share of the score from the links of the user's last item,
    FROM_NEAR,  # of the two before that,
    FROM_FAR,  # and of the others
    FROM_FORWARD,  # the share from having come after those items,
    FROM_RECENT,  # from having done so lately,
    FROM_OTHERS,  # and from the rest of the links
    SOURCES,  # how many of the user's last items have a link to it
    SUPPORT_DISTANCE,  # the size of SUPPORT_GAP
    AGE_DISTANCE,
    COSINES,  # six: of each of its sketches and each of the user's tastes
) = range(FEATURES - s.SKETCHES * s.TASTES + 1)
_LOGGED = SOURCES  # those before this are on a log scale

_TYPICAL_ITEMS = 8
_CACHE_LINE = 64
_LOG_SCALE = np.float32(0.35 / 2**23)
_ONE = np.float32(1).view(np.int32)


@linked_kernel
def describe(
    state: BlendState, index: InteractionIndex, user: int, length: int, recalled: int, baskets: int
) -> None:
    """Fill `draft_slots` and `draft_rows` for the `length` chosen candidates."""
    rows, parts, habits = state.draft_rows, state.scratch_parts, state.scratch_habits
    for feature in range(FEATURES + 4):
        for k in range(SHORTLIST):
            rows[feature, k] = feature < FROM_LAST
    for k in range(SHORTLIST):
        state.draft_slots[k] = state.scratch_slots[state.scratch_chosen[k]] if k < length else -1
    for k in range(length):
        for line in range(0, s.SKETCHES * s.SKETCH, _CACHE_LINE):
            simd.prefetch(state.sketches, state.draft_slots[k] * s.SKETCHES * s.SKETCH + line)
    _describe_links(state, length)
    for which in range(s.SKETCHES):
        sketches.set_tastes(state, which, recalled)
        for taste in range(s.TASTES):
            for k in range(length):
                cosine = sketches.cosine(state, which, state.draft_slots[k], taste)
                rows[COSINES + which * s.TASTES + taste, k] = 4 * cosine
    support, age = _typical(state, index, recalled)
    has_profile = traits.set_profile(index, user, True)
    for k in range(recalled):
        state.scratch_places[state.scratch_recalled[k]] = k + 1
    for k in range(length):
        candidate, slot = state.scratch_chosen[k], as_int64(state.draft_slots[k])
        score, popular = parts[scoring.SCORE, candidate], state.scratch_popular[candidate]
        rows[s.BASE, k], rows[s.OWN, k] = score, parts[scoring.OWN, candidate]
        rows[s.FOLLOWS, k] = parts[scoring.FOLLOWS, candidate]
        rows[RANK, k], rows[BEHIND, k] = (k + 1) / 8, score / rows[s.BASE, 0]
        rows[FROM_POPULARITY, k] = popular / score + 0.01
        shares = state.scratch_shares[:, candidate]
        rows[RISE, k] = popular / shares[EVER] + 0.05
        rows[RISE_SHORT, k] = (shares[4] / shares[EVER] + 0.25) ** 2
        rows[RISE_LONG, k] = (shares[5] / shares[EVER] + 0.25) ** 4
        users = state.facts[slot, s.SUPPORTERS] + 1
        rows[SUPPORT, k], rows[SUPPORT_GAP, k] = users / 32, users / support
        rows[AGE_GAP, k] = _age(state, index, slot) / age
        rows[LOYALTY, k] += 4 * state.facts[slot, s.REPEATS] / (users + 2)
        rows[BASKETS, k] = (baskets + 1) / 16
        own = state.scratch_places[slot]
        if own:
            rows[OWN_NET, k] += 2 * max(habits[s.NET, own - 1], 0)
            rows[OWN_FAST, k] += 8 * max(habits[s.FAST, own - 1], 0)
            rows[OWN_LAST, k] += 32 / (habits[s.LAST, own - 1] + 1)
        if has_profile:
            rows[AFFINITY, k] += 8 * traits.affinity(index, index.slot_items[0, slot])
        scale = 16 * scoring.follows_weight(state, candidate) * scoring.trust(state, slot) / score
        for feature in range(FROM_LAST, SOURCES):
            rows[feature, k] = 1 + max(scale * rows[feature, k], np.float32(0))
    for k in range(recalled):
        state.scratch_places[state.scratch_recalled[k]] = 0
    if has_profile:
        traits.set_profile(index, user, False)
    for feature in range(_LOGGED):
        for k in range(SHORTLIST):
            rows[feature, k] = _log(rows[feature, k])
    for k in range(SHORTLIST):
        rows[SUPPORT_DISTANCE, k] = abs(rows[SUPPORT_GAP, k])
        rows[AGE_DISTANCE, k] = abs(rows[AGE_GAP, k])


@inline_kernel
def _describe_links(state: BlendState, length: int) -> None:
    rows, places = state.draft_rows, state.scratch_places
    for k in range(length):
        places[state.draft_slots[k]] = k + 1
    for source in range(HISTORY):
        if state.draft_amounts[source] == 0:
            continue
        neighbours = state.neighbours[state.draft_sources[source, s.SLOT]]
        parts, found, count = state.scratch_links[source], state.scratch_next, np.uint32(0)
        for position in range(s.NEIGHBOURS):  # With no branch, since none could be predicted.
            slot, found[count] = neighbours[position], position
            count = np.uint32(count + ((slot >= 0) & (places[np.uint32(max(slot, 0))] != 0)))
        by_age = FROM_LAST + (source > 0) + (source > 2)
        for position in found[:count]:
            at, whole = np.uint32(places[neighbours[position]] - 1), parts[scoring.WHOLE, position]
            forward, recent = parts[scoring.FORWARD, position], parts[scoring.RECENT, position]
            rows[by_age, at] += whole
            rows[FROM_FORWARD, at] += forward
            rows[FROM_RECENT, at] += recent
            rows[FROM_OTHERS, at] += whole - forward - recent
            rows[SOURCES, at] += np.float32(0.25)
    for k in range(length):
        places[state.draft_slots[k]] = 0


@inline_kernel
def _typical(state: BlendState, index: InteractionIndex, recalled: int) -> tuple[float, float]:
    """The geometric means of the users and the ages of the last few items."""
    support = age = 1.0
    count = min(recalled, _TYPICAL_ITEMS)
    for k in range(count):
        support *= state.facts[state.scratch_recalled[k], s.SUPPORTERS] + 1
        age *= _age(state, index, state.scratch_recalled[k])
    return support ** (1 / max(count, 1)), age ** (1 / max(count, 1))


@inline_kernel
def _age(state: BlendState, index: InteractionIndex, slot: int) -> float:
    is_born = state.facts[slot, s.SUPPORTERS] > 0
    return max(index.counters[CLOCK] - state.facts[slot, s.BIRTH] if is_born else 0.0, 0.0) + 64


@inline_kernel
def _log(value: np.float32) -> np.float32:
    """About half the natural log: a float's bits are linear in log₂, to within 0.09."""
    scaled = np.float32(np.int32(np.float32(value).view(np.int32) - _ONE)) * _LOG_SCALE
    return np.float32(min(max(scaled, np.float32(-4)), np.float32(4)))
