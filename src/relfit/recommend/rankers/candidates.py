"""The filters on candidate items, and the heap that keeps the best n. Rankers share both."""

from typing import NamedTuple

import numpy as np

from relfit.arrays import Codes, Floats
from relfit.kernels.jit import inline_kernel
from relfit.recommend.state.catalog import ItemFilter
from relfit.recommend.state.interactions import InteractionIndex, has_seen_cached

ALL_COLUMNS = -1


class ListRequest(NamedTuple):
    user: int  # the local code, or -1 if unknown
    n: int
    column: int  # only its items are eligible, unless it is ALL_COLUMNS
    seen: bool  # whether the user's own items are eligible
    filter: ItemFilter  # a ranker pushes its members alone


class TopN(NamedTuple):
    """A min-heap of n items by score. Of equal scores, the older item wins."""

    items: Codes
    scores: Floats


def new_heap(n: int) -> TopN:
    return TopN(np.empty(n, np.int32), np.empty(n))


@inline_kernel
def is_eligible(index: InteractionIndex, request: ListRequest, item: int) -> bool:
    if request.column >= 0 and index.locations[item, 0] != request.column:
        return False
    is_seen = not request.seen and has_seen_cached(index, request.user, item)
    return not (is_seen | index.hidden[np.uint32(item)])


@inline_kernel
def is_member(among: ItemFilter, item: int) -> bool:
    """Whether an item passes a filter that has `bits`."""
    return item >> 3 < len(among.bits) and bool(among.bits[item >> 3] >> (item & 7) & 1)


@inline_kernel
def clear(top: TopN, n: int) -> None:
    for position in range(n):
        top.items[position], top.scores[position] = -1, -np.inf


@inline_kernel
def push(
    top: TopN, index: InteractionIndex, request: ListRequest, item: int, score: float
) -> float:
    """Keep an eligible item if it is among the best so far. Returns the nth best score."""
    if _worse(top.scores[0], top.items[0], score, item) and is_eligible(index, request, item):
        _replace_root(top, request.n, item, score)
    return float(top.scores[0])


@inline_kernel
def sort(top: TopN, n: int) -> int:
    """Heapsort, with the best first. Returns the number of items."""
    count = n
    for last in range(n - 1, -1, -1):
        item, score = top.items[0], top.scores[0]
        _replace_root(top, last, top.items[last], top.scores[last])
        top.items[last], top.scores[last] = item, score
        count -= item < 0
    return count


@inline_kernel
def contains(top: TopN, count: int, item: int) -> bool:
    found = False
    for position in range(count):
        found |= top.items[position] == item
    return found


@inline_kernel
def _worse(score: float, item: int, other_score: float, other: int) -> bool:
    return score < other_score or (score == other_score and item > other)


@inline_kernel
def _replace_root(top: TopN, size: int, item: int, score: float) -> None:
    items, scores = top
    position = 0
    while 2 * position + 1 < size:
        child = 2 * position + 1
        if child + 1 < size:
            child += _worse(scores[child + 1], items[child + 1], scores[child], items[child])
        if not _worse(scores[child], items[child], score, item):
            break
        items[position], scores[position] = items[child], scores[child]
        position = child
    items[position], scores[position] = item, score
