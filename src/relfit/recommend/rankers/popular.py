"""The most popular items: the fallback that completes short lists, and the baselines."""

import numpy as np

from relfit.kernels.jit import as_int64, inline_kernel
from relfit.kernels.linking import linked_kernel
from relfit.recommend.rankers import candidates
from relfit.recommend.rankers.candidates import ListRequest, TopN, contains, is_eligible, push
from relfit.recommend.state import traits
from relfit.recommend.state.interactions import InteractionIndex
from relfit.recommend.state.popularity import FALLBACK, Popularity, next_place, outranks

MISSED = 0
# An item with no count ranks by its affinity, times this: below any item that has one.
_UNCOUNTED = 1e-12


@linked_kernel
def fill(
    top: TopN, listed: int, charts: Popularity, index: InteractionIndex, request: ListRequest
) -> int:
    """Extend a list of `listed` items with the most popular others, and return its length.

    Their score is count / highest count, capped at the score of the item before. Items that have
    yet to be chosen come last, and first among them those most like the user's by attributes.
    """
    counts, heap, members = charts.counts[FALLBACK], charts.heaps[FALLBACK], request.filter.members
    wanted = request.n - listed
    if wanted == 0:
        return listed
    tail = TopN(top.items[listed:], top.scores[listed:])
    rest = ListRequest(request.user, wanted, request.column, request.seen, request.filter)
    has_profile = traits.set_profile(index, request.user, True)
    candidates.clear(tail, wanted)
    place, threshold = as_int64(0), -np.inf
    while place >= 0:
        item = as_int64(members[place] if len(members) else heap[place])
        score = counts[item]
        # Whether any item below this one in the heap may still be listed.
        is_near = score >= 0 and (
            score > threshold or (score == threshold and item < tail.items[0])
        )
        if score == 0 and has_profile:
            score, is_near = _UNCOUNTED * traits.affinity(index, item), threshold < 1e3 * _UNCOUNTED
        if score >= max(threshold, 0.0) and not contains(top, listed, item):
            threshold = push(tail, index, rest, item, score)
        if len(members):
            place = place + 1 if place + 1 < len(members) else -1
        else:
            place = next_place(place, is_near, len(heap))
    traits.set_profile(index, request.user, False)
    length = listed + candidates.sort(tail, wanted)
    for k in range(listed, length):
        share = top.scores[k] / max(counts[heap[0]], 1.0)
        top.scores[k] = min(share, top.scores[k - 1]) if k else share
    return length


@inline_kernel
def rank_of(
    charts: Popularity, chart: int, index: InteractionIndex, request: ListRequest, item: int
) -> tuple[int, float]:
    """An item's rank from 1 in a baseline's list, or `MISSED`, and a floor to the list's counts."""
    counts, heap = charts.counts[chart], charts.heaps[chart]
    if counts[item] <= 0 or not is_eligible(index, request, item):
        return MISSED, 0.0
    place, ahead, least = as_int64(0), 0, np.inf
    while place >= 0 and ahead < request.n:
        is_ahead = outranks(counts, heap[place], item)
        if is_ahead and is_eligible(index, request, heap[place]):
            ahead, least = ahead + 1, min(least, counts[heap[place]])
        place = next_place(place, is_ahead, len(heap))
    return (ahead + 1, 0.0) if ahead < request.n else (MISSED, least)
