"""The best n of the items on offer, without those that the user must not be shown."""

from typing import NamedTuple

import numpy as np

from relfit.arrays import Codes, Floats
from relfit.kernels.jit import inline_kernel
from relfit.recommend.ledger import Ledger, has_seen

EVERY_COLUMN = -1


class Query(NamedTuple):
    user: int  # -1 for a stranger
    n: int
    column: int  # whose items may be listed
    seen: bool  # whether the user's own may be


class Top(NamedTuple):
    """A heap of n items with the worst at its root. Of equal scores, the older item wins."""

    items: Codes
    scores: Floats


def with_room(n: int) -> Top:
    return Top(np.empty(n, np.int32), np.empty(n))


@inline_kernel
def allowed(ledger: Ledger, query: Query, item: int) -> bool:
    if ledger.hidden[item] or (query.column >= 0 and ledger.homes[item, 0] != query.column):
        return False
    return query.seen or not has_seen(ledger.pairs, query.user, item)


@inline_kernel
def clear(top: Top, n: int) -> None:
    for place in range(n):
        top.items[place], top.scores[place] = -1, -np.inf


@inline_kernel
def offer(top: Top, ledger: Ledger, query: Query, item: int, score: float) -> float:
    """Keep an item if it is among the best so far. Gives the score that the next must reach."""
    if _worse(top.scores[0], top.items[0], score, item) and allowed(ledger, query, item):
        _replace_root(top, query.n, item, score)
    return float(top.scores[0])


@inline_kernel
def finish(top: Top, n: int) -> int:
    """Put the best first, and give their number."""
    count = n
    for last in range(n - 1, -1, -1):
        item, score = top.items[0], top.scores[0]
        _replace_root(top, last, top.items[last], top.scores[last])
        top.items[last], top.scores[last] = item, score
        count -= item < 0
    return count


@inline_kernel
def holds(top: Top, count: int, item: int) -> bool:
    found = False
    for place in range(count):
        found |= top.items[place] == item
    return found


@inline_kernel
def _worse(score: float, item: int, other_score: float, other: int) -> bool:
    return score < other_score or (score == other_score and item > other)


@inline_kernel
def _replace_root(top: Top, size: int, item: int, score: float) -> None:
    items, scores = top
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size:
            child += _worse(scores[child + 1], items[child + 1], scores[child], items[child])
        if not _worse(scores[child], items[child], score, item):
            break
        items[place], scores[place] = items[child], scores[child]
        place = child
    items[place], scores[place] = item, score
