"""A list: the re-ranked shortlist, then the other candidates, then all other items.

Each tier is scored below the one before, so a longer list begins with the shorter one.
"""

import numpy as np

from relfit.kernels.jit import as_int64, inline_kernel
from relfit.kernels.linking import linked_kernel
from relfit.recommend.rankers.blend import context, features, reranker, scoring
from relfit.recommend.rankers.blend import state as s
from relfit.recommend.rankers.blend.state import SHORTLIST, BlendState
from relfit.recommend.rankers.candidates import ALL_COLUMNS, ListRequest, TopN, push
from relfit.recommend.state.history import KEPT
from relfit.recommend.state.interactions import InteractionIndex

MIN_REPEAT_RATE = 0.005
"""Below this, a user's own items get no more than their popularity and transitions."""
_STEP_DOWN = 0.999


@linked_kernel
def score_candidates(
    state: BlendState, index: InteractionIndex, top: TopN, request: ListRequest
) -> None:
    count, length = draft(state, index, request)
    slots, places, lowest = state.scratch_slots, state.scratch_places, np.inf
    for k in range(length):
        score = float(state.draft_rows[s.FINAL, k])
        push(top, index, request, index.slot_items[0, state.draft_slots[k]], score)
        lowest = min(lowest, score)
    if length >= request.n:
        return
    if length == SHORTLIST:
        for k in range(length):
            state.scratch_parts[scoring.SCORE, state.scratch_chosen[k]] = -1
        lowest = _push_below(state, index, top, request, count, lowest)
        if top.items[0] >= 0:
            return
    for k in range(count):
        places[slots[k]] = 1
    members, others = request.filter.members, as_int64(0)
    for k in range(len(members) or index.table_sizes[0]):
        slot = index.locations[members[k], 1] if len(members) else k
        if slot >= 0 and not places[slot]:
            state.scratch_next[others], others = slot, others + 1
    for k in range(count):
        places[slots[k]] = 0
    for k in range(others):
        slots[k] = state.scratch_next[k]
        state.scratch_parts[scoring.FOLLOWS, k] = state.scratch_parts[scoring.OWN, k] = 0
    scoring.score(state, others, request.user)
    _push_below(state, index, top, request, others, lowest)


@linked_kernel
def draft(state: BlendState, index: InteractionIndex, request: ListRequest) -> tuple[int, int]:
    """Fill the `draft` arrays. Returns the numbers of candidates, and of those on the shortlist."""
    user, mode = request.user, as_int64(request.seen)
    rate = context.repeat_rate(state, mode)
    odds = rate / max(1 - rate, 0.1) if rate >= MIN_REPEAT_RATE else 0.0
    recalled, baskets = context.recall(state, index, user, KEPT if odds else context.RECENT_EVENTS)
    count = scoring.gather(state, index, request, recalled, odds)
    scoring.score(state, count, user)
    length = scoring.choose(state, index, request, count)
    features.describe(state, index, user, length, recalled, baskets)
    reranker.rerank(state, mode, length, user)
    is_plain = request.column == ALL_COLUMNS and not len(request.filter.members)
    state.drafted[0], state.drafted[1] = user, mode
    state.drafted[2] = index.revision[0] if is_plain else 0
    return count, length


@inline_kernel
def is_drafted(state: BlendState, index: InteractionIndex, user: int, mode: int) -> bool:
    """Whether `draft` would change nothing, as when an event follows its user's list."""
    drafted = state.drafted
    return bool(drafted[0] == user and drafted[1] == mode and drafted[2] == index.revision[0])


@inline_kernel
def _push_below(
    state: BlendState,
    index: InteractionIndex,
    top: TopN,
    request: ListRequest,
    count: int,
    ceiling: float,
) -> float:
    """Push the candidates, with their scores squeezed below a ceiling. Returns the lowest."""
    scores, lowest = state.scratch_parts[scoring.SCORE], ceiling
    for k in range(count):
        if scores[k] > 0:
            score = _STEP_DOWN / (1 / float(scores[k]) + 1 / ceiling)
            push(top, index, request, index.slot_items[0, state.scratch_slots[k]], score)
            lowest = min(lowest, score)
    return lowest
