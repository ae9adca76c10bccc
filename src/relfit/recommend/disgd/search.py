"""A user's best items by the score 1 − |1 − u·i|, found exactly without scoring them all.

No score exceeds |u|·|i|, and most items have had too few events to grow long. So each worker keeps
its items in falling order of their greatest length so far, and stops where they are too short.
"""

import math

import numpy as np

from relfit.compiling import inner_kernel, wide
from relfit.recommend.disgd import nearest
from relfit.recommend.disgd.state import Model, Vectors
from relfit.recommend.ledger import Ledger
from relfit.recommend.ranking import EVERY_COLUMN, Query, Top, allowed, offer
from relfit.recommend.scanning import leading

# Lengths are rounded up to whole steps, so that an item seldom has to move.
_STEPS_IN_ONE = 24
_LONGEST = 127
_ROUNDING = 1.001
_FIRST_LOOK = 256
_STRIDE = 64


@inner_kernel
def knows(model: Model, ledger: Ledger, column: int, user: int) -> bool:
    return user >= 0 and bool(model.known[user, column])


@inner_kernel
def rank(model: Model, ledger: Ledger, top: Top, query: Query) -> None:
    """Each worker that knows the user offers its items. The longest set the bar for the rest."""
    bar = -np.inf
    for column in range(len(ledger.sizes)):
        if not _is_asked(model, ledger, query, column):
            continue
        u, first = model.users[query.user, column], wide(0)
        size = min(ledger.sizes[column], _FIRST_LOOK)
        while size > 0:
            _dots(model.scratch_dots, u, model.items[column], first, size)
            nearest.arrange(model.scratch_queue, model.scratch_dots, size)
            while True:
                place, distance = nearest.pop(model.scratch_queue, size)
                if place < 0 or 1.0 - distance < bar:
                    break
                bar = offer(top, ledger, query, ledger.items[column, first + place], 1.0 - distance)
            first += size
            size = _long_enough(model, ledger, column, u, bar) - first


@inner_kernel
def is_outranked(model: Model, ledger: Ledger, query: Query, item: int) -> bool:
    """Whether n others are sure to be listed before an item. Mostly the first few settle that."""
    dots, one = model.scratch_dots, np.float32(1)
    home, slot, distance = wide(ledger.homes[item, 0]), ledger.homes[item, 1], np.float32(np.inf)
    if slot >= 0 and knows(model, ledger, home, query.user):
        _dots(dots, model.users[query.user, home], model.items[home], wide(slot), wide(1))
        distance = abs(one - dots[0])
    ahead = 0
    for column in range(len(ledger.sizes)):
        if not _is_asked(model, ledger, query, column):
            continue
        u = model.users[query.user, column]
        stop = _long_enough(model, ledger, column, u, 1.0 - float(distance))
        for first in range(0, stop, _STRIDE):
            size = min(_STRIDE, stop - first)
            _dots(dots, u, model.items[column], first, size)
            for place in range(size):
                if 1.0 - abs(one - dots[place]) > 1.0 - distance:
                    ahead += allowed(ledger, query, ledger.items[column, first + place])
                    if ahead == query.n:
                        return True
    return False


@inner_kernel
def keep_in_order(model: Model, ledger: Ledger, column: int, item: int) -> None:
    """For each step that an item has grown, it changes places with the first of its old length."""
    vectors, lengths, items = model.items[column], model.lengths[column], ledger.items[column]
    slot = wide(ledger.homes[item, 1])
    steps = _length(vectors[:, slot]) * _STEPS_IN_ONE
    while lengths[slot] < _LONGEST and lengths[slot] < steps:
        first = leading(lengths, slot, lengths[slot] + 1)
        for f in range(len(vectors)):
            vectors[f, slot], vectors[f, first] = vectors[f, first], vectors[f, slot]
        items[slot], items[first] = items[first], item
        ledger.homes[items[slot], 1], ledger.homes[item, 1] = slot, first
        lengths[first], slot = lengths[slot] + 1, first


@inner_kernel
def _is_asked(model: Model, ledger: Ledger, query: Query, column: int) -> bool:
    wanted = query.column == EVERY_COLUMN or query.column == column
    return wanted and knows(model, ledger, column, query.user)


@inner_kernel
def _long_enough(model: Model, ledger: Ledger, column: int, u: Vectors, score: float) -> int:
    """How many of a worker's items might reach a score."""
    # Near 0, a score is rounded as coarsely as 1 is.
    steps = (score - 1e-6) / _length(u) * _STEPS_IN_ONE
    needed = math.ceil(min(steps, _LONGEST)) if steps > 0 else 0
    return leading(model.lengths[column], ledger.sizes[column], needed)


@inner_kernel
def _length(vector: Vectors) -> float:
    square = 0.0
    for f in range(len(vector)):
        square += vector[f] * vector[f]
    return math.sqrt(square) * _ROUNDING


@inner_kernel
def _dots(dots: Vectors, u: Vectors, items: Vectors, first: int, size: int) -> None:
    """Those of `size` slots. Five factors a pass, since a pass costs more than its arithmetic."""
    for slot in range(size):
        dots[slot] = 0
    for f in range(0, len(u) - 4, 5):
        a, b, c = items[f, first:], items[f + 1, first:], items[f + 2, first:]
        d, e = items[f + 3, first:], items[f + 4, first:]
        ua, ub, uc, ud, ue = u[f], u[f + 1], u[f + 2], u[f + 3], u[f + 4]
        for slot in range(size):
            dots[slot] += ua * a[slot] + ub * b[slot] + uc * c[slot] + ud * d[slot] + ue * e[slot]
    for f in range(len(u) - len(u) % 5, len(u)):
        a, ua = items[f, first:], u[f]
        for slot in range(size):
            dots[slot] += ua * a[slot]
