"""The re-ranker's inputs: a row for each feature, and a column for each item of the shortlist.

Each is scaled to be of the order of 1, whatever the size of the shop.
"""

import numpy as np

from relfit.kernels.jit import as_int64, inline_kernel
from relfit.kernels.linking import linked_kernel
from relfit.recommend.rankers.blend import scoring, sketches
from relfit.recommend.rankers.blend import state as s
from relfit.recommend.rankers.blend.state import EVER, SHORTLIST, BlendState
from relfit.recommend.rankers.blend.weights import FEATURES
from relfit.recommend.state import traits
from relfit.recommend.state.history import CLOCK
from relfit.recommend.state.interactions import InteractionIndex, hash64

(
    RANK,  # by the score before re-ranking
    BEHIND,  # that score beside the best
    FROM_POPULARITY,  # the share of it that is `popular`
    RISE,  # `popular` beside the share of all events
    SUPPORT,  # the item's users
    SUPPORT_GAP,  # beside those of the user's last items
    AGE_GAP,  # the events since it was first chosen, beside theirs
    PASSED,  # how often it has lately been near the top of this user's lists
    LOYALTY,  # how often its users choose it again
    OWN_NET,  # the user's own events with it
    OWN_FAST,  # those of the last few baskets
    OWN_LAST,  # how lately
    BASKETS,  # of the user
    AFFINITY,  # by attributes
    SUPPORT_DISTANCE,  # the size of SUPPORT_GAP
    AGE_DISTANCE,
    COSINES,  # three: of its sketch and the user's tastes
) = range(FEATURES - s.TASTES + 1)
_LOGGED = AFFINITY + 1  # those before this are on a log scale

_TYPICAL_ITEMS = 8
_PASSED_RANKS = 16
_MAX_PASSES = 255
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
            rows[feature, k] = feature < _LOGGED
    for k in range(SHORTLIST):
        state.draft_slots[k] = state.scratch_slots[state.scratch_chosen[k]] if k < length else -1
    sketches.set_tastes(state, recalled)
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
        rows[RISE, k] = popular / state.scratch_shares[EVER, candidate] + 0.05
        users = state.facts[slot, s.SUPPORTERS] + 1
        rows[SUPPORT, k], rows[SUPPORT_GAP, k] = users / 32, users / support
        rows[AGE_GAP, k] = _age(state, index, slot) / age
        rows[PASSED, k] += passes_of(state, user, slot)[2]
        rows[LOYALTY, k] += 4 * state.facts[slot, s.REPEATS] / (users + 2)
        rows[BASKETS, k] = (baskets + 1) / 16
        own = state.scratch_places[slot]
        if own:
            rows[OWN_NET, k] += 2 * max(habits[s.NET, own - 1], 0)
            rows[OWN_FAST, k] += 8 * max(habits[s.FAST, own - 1], 0)
            rows[OWN_LAST, k] += 32 / (habits[s.LAST, own - 1] + 1)
        if has_profile:
            rows[AFFINITY, k] += 8 * traits.affinity(index, index.slot_items[0, slot])
        for taste, cosine in enumerate(sketches.cosines(state, slot)):
            rows[COSINES + taste, k] = 4 * cosine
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
def passes_of(state: BlendState, user: int, slot: int) -> tuple[int, int, int]:
    """The cell of `passes` for a pair, its tag, and its count. A new pair evicts the old."""
    bits = as_int64(hash64(user << 32 | as_int64(state.facts[slot, s.BIRTH])) >> np.uint64(1))
    cell, tag = bits & (s.PASSES - 1), bits >> 40
    return cell, tag, state.passes[cell] & _MAX_PASSES if state.passes[cell] >> 8 == tag else 0


@inline_kernel
def count_passes(state: BlendState, user: int) -> None:
    """Count the head of the list that came before a basket."""
    for k in range(_PASSED_RANKS):
        slot = as_int64(state.trial_slots[0, k])
        if slot >= 0:
            cell, tag, passes = passes_of(state, user, slot)
            state.passes[cell] = tag << 8 | min(passes + 1, _MAX_PASSES)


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
