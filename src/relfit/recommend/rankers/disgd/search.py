"""A user's best items by the score 1 − |1 − u·i|, found exactly without scoring them all.

By Cauchy-Schwarz no score exceeds |u|·|i|, and most items have small norms. So each worker keeps
its items sorted by their largest norm so far, and stops where that bound is below the nth score.
"""

import math
from typing import Any

import numpy as np

from relfit.kernels import simd
from relfit.kernels.jit import as_int64, inline_kernel
from relfit.recommend.rankers.candidates import (
    ALL_COLUMNS,
    ListRequest,
    TopN,
    is_eligible,
    is_member,
    push,
)
from relfit.recommend.rankers.disgd import nearest
from relfit.recommend.rankers.disgd.state import FIRST_PASS, DisgdState, Vectors
from relfit.recommend.state.interactions import InteractionIndex
from relfit.recommend.state.search import count_at_least

# Norms are rounded up to whole steps, so that an item seldom has to move.
_STEPS_PER_UNIT = 24
_MAX_STEPS = 127
_NORM_MARGIN = 1.001
_RARE = 16  # The members of a filter that passes fewer items than one in this many are looked up.
_MAX_DISTANCE = np.finfo(np.float32).max


@inline_kernel
def knows_user(state: DisgdState, column: int, user: int) -> bool:
    return user >= 0 and bool(state.known[user, column])


@inline_kernel
def score_candidates(
    state: DisgdState, index: InteractionIndex, top: TopN, request: ListRequest
) -> None:
    """Each worker that knows the user scores its largest items, and prunes the rest by them."""
    among, threshold = request.filter, -np.inf
    if len(among.members) and not (
        len(among.bits) and len(among.members) * _RARE > index.table_sizes.sum()
    ):
        _score_members(state, index, top, request)
        return
    for column in range(len(index.table_sizes)):
        if not _takes_part(state, request, column):
            continue
        u, items = state.users[request.user, column], state.items[column]
        size = min(index.table_sizes[column], FIRST_PASS)
        for first in range(0, size, simd.SINGLES):
            simd.store(state.scratch_errors, first, _errors(u, items, first, size))
        for slot in range(size if len(among.bits) else 0):
            passes = is_member(among, index.slot_items[column, slot])
            state.scratch_errors[slot] = state.scratch_errors[slot] if passes else np.nan
        nearest.build(state.scratch_queue, state.scratch_errors, size)
        while True:
            slot, distance = nearest.pop(state.scratch_queue, size)
            if slot < 0 or 1.0 - distance < threshold:
                break
            threshold = push(top, index, request, index.slot_items[column, slot], 1.0 - distance)
        stop = _count_reachable(state, index, column, u, threshold)
        for first in range(size, stop, simd.SINGLES):
            errors = _errors(u, items, first, stop)
            near = simd.abs_at_most(errors, np.float32(min(1.0 - threshold, float(_MAX_DISTANCE))))
            while near:
                k, near = simd.trailing_zeros(near), near & (near - 1)
                item = index.slot_items[column, first + k]
                if not len(among.bits) or is_member(among, item):
                    threshold = push(top, index, request, item, 1.0 - abs(simd.extract(errors, k)))


@inline_kernel
def _score_members(
    state: DisgdState, index: InteractionIndex, top: TopN, request: ListRequest
) -> None:
    """Score a filter's items in order of popularity, but for those whose norm is too small."""
    threshold, largest = -np.inf, 0.0
    for column in range(len(index.table_sizes)):
        if _takes_part(state, request, column):
            largest = max(largest, _norm(state.users[request.user, column]) / _STEPS_PER_UNIT)
    for item in request.filter.members:
        column, slot = as_int64(index.locations[item, 0]), as_int64(index.locations[item, 1])
        if slot < 0 or not _takes_part(state, request, column):
            continue
        steps = state.norms[column, slot]
        if steps == _MAX_STEPS or steps * largest + 1e-6 >= threshold:
            errors = _errors(state.users[request.user, column], state.items[column], slot, slot + 1)
            threshold = push(top, index, request, item, 1.0 - abs(simd.extract(errors, 0)))


@inline_kernel
def is_outranked(
    state: DisgdState, index: InteractionIndex, request: ListRequest, item: int
) -> bool:
    """Whether n others are sure to be listed before an item. Mostly the first few settle that."""
    owner, slot = as_int64(index.locations[item, 0]), as_int64(index.locations[item, 1])
    distance = _MAX_DISTANCE
    if slot >= 0 and knows_user(state, owner, request.user):
        own = _errors(state.users[request.user, owner], state.items[owner], slot, slot + 1)
        distance = min(abs(simd.extract(own, 0)), _MAX_DISTANCE)
    ahead = 0
    for column in range(len(index.table_sizes)):
        if not _takes_part(state, request, column):
            continue
        u, items = state.users[request.user, column], state.items[column]
        stop = index.table_sizes[column]
        for first in range(0, stop, simd.SINGLES):
            if first == FIRST_PASS:
                stop = _count_reachable(state, index, column, u, 1.0 - float(distance))
            if first >= stop:
                break
            errors = _errors(u, items, first, stop)
            near = simd.abs_at_most(errors, distance)
            while near:
                k, near = simd.trailing_zeros(near), near & (near - 1)
                if 1.0 - abs(simd.extract(errors, k)) > 1.0 - distance:
                    ahead += is_eligible(index, request, index.slot_items[column, first + k])
                    if ahead == request.n:
                        return True
    return False


@inline_kernel
def sort_by_norm(state: DisgdState, index: InteractionIndex, column: int, item: int) -> None:
    """For each step that an item's norm has grown, swap it with the first of its old norm."""
    vectors, norms, items = state.items[column], state.norms[column], index.slot_items[column]
    slot = as_int64(index.locations[item, 1])
    steps = _norm(vectors[:, slot]) * _STEPS_PER_UNIT
    while norms[slot] < _MAX_STEPS and norms[slot] < steps:
        first = count_at_least(norms, slot, norms[slot] + 1)
        for f in range(len(vectors)):
            vectors[f, slot], vectors[f, first] = vectors[f, first], vectors[f, slot]
        items[slot], items[first] = items[first], item
        index.locations[items[slot], 1], index.locations[item, 1] = slot, first
        norms[first], slot = norms[slot] + 1, first


@inline_kernel
def _takes_part(state: DisgdState, request: ListRequest, column: int) -> bool:
    wanted = request.column == ALL_COLUMNS or request.column == column
    return wanted and knows_user(state, column, request.user)


@inline_kernel
def _count_reachable(
    state: DisgdState, index: InteractionIndex, column: int, u: Vectors, score: float
) -> int:
    """How many of a worker's items have a norm large enough to reach a score."""
    # Near 0, a score is rounded as coarsely as 1 is.
    steps = (score - 1e-6) / _norm(u) * _STEPS_PER_UNIT
    needed = math.ceil(min(steps, _MAX_STEPS)) if steps > 0 else 0
    return count_at_least(state.norms[column], index.table_sizes[column], needed)


@inline_kernel
def _norm(vector: Vectors) -> float:
    square = 0.0
    for f in range(len(vector)):
        square += vector[f] * vector[f]
    return math.sqrt(square) * _NORM_MARGIN


@inline_kernel
def _errors(u: Vectors, items: Vectors, first: int, stop: int) -> Any:
    """1 − u·i for one SIMD register of slots from `first`; NaN for those from `stop` on."""
    errors, slots, count = simd.splat(np.float32(1)), items.shape[1], stop - first
    if count >= simd.SINGLES:
        for f in range(len(u)):
            errors = errors - simd.splat(u[f]) * simd.load(items, f * slots + first)
    else:
        for f in range(len(u)):
            errors = errors - simd.splat(u[f]) * simd.masked_load(items, f * slots + first, count)
    return errors
