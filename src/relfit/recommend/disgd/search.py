"""A user's best items by the score 1 − |1 − u·i|, found exactly without scoring them all.

No score exceeds |u|·|i|, and most items have had too few events to grow long. So each worker keeps
its items in falling order of their greatest length so far, and stops where they are too short.
"""

import math
from typing import Any

import numpy as np

from relfit.kernels.jit import as_int64, inline_kernel
from relfit.kernels.simd import (
    SINGLES,
    abs_at_most,
    extract,
    load,
    masked_load,
    splat,
    store,
    trailing_zeros,
)
from relfit.recommend.disgd import nearest
from relfit.recommend.disgd.state import FIRST_LOOK, Model, Vectors
from relfit.recommend.ledger import Ledger
from relfit.recommend.ranking import EVERY_COLUMN, Query, Top, allowed, offer
from relfit.recommend.scanning import leading

# Lengths are rounded up to whole steps, so that an item seldom has to move.
_STEPS_IN_ONE = 24
_LONGEST = 127
_ROUNDING = 1.001
_FARTHEST = np.finfo(np.float32).max


@inline_kernel
def knows(model: Model, ledger: Ledger, column: int, user: int) -> bool:
    return user >= 0 and bool(model.known[user, column])


@inline_kernel
def rank(model: Model, ledger: Ledger, top: Top, query: Query) -> None:
    """Each worker that knows the user offers its items. The longest set the bar for the rest."""
    bar = -np.inf
    for column in range(len(ledger.sizes)):
        if not _is_asked(model, ledger, query, column):
            continue
        u, items = model.users[query.user, column], model.items[column]
        size = min(ledger.sizes[column], FIRST_LOOK)
        for first in range(0, size, SINGLES):
            store(model.scratch_errors, first, _errors(u, items, first, size))
        nearest.arrange(model.scratch_queue, model.scratch_errors, size)
        while True:
            slot, distance = nearest.pop(model.scratch_queue, size)
            if slot < 0 or 1.0 - distance < bar:
                break
            bar = offer(top, ledger, query, ledger.items[column, slot], 1.0 - distance)
        stop = _long_enough(model, ledger, column, u, bar)
        for first in range(size, stop, SINGLES):
            errors = _errors(u, items, first, stop)
            near = abs_at_most(errors, np.float32(min(1.0 - bar, float(_FARTHEST))))
            while near:
                k, near = trailing_zeros(near), near & (near - 1)
                item = ledger.items[column, first + k]
                bar = offer(top, ledger, query, item, 1.0 - abs(extract(errors, k)))


@inline_kernel
def is_outranked(model: Model, ledger: Ledger, query: Query, item: int) -> bool:
    """Whether n others are sure to be listed before an item. Mostly the first few settle that."""
    home, slot, distance = (
        as_int64(ledger.homes[item, 0]),
        as_int64(ledger.homes[item, 1]),
        _FARTHEST,
    )
    if slot >= 0 and knows(model, ledger, home, query.user):
        own = _errors(model.users[query.user, home], model.items[home], slot, slot + 1)
        distance = min(abs(extract(own, 0)), _FARTHEST)
    ahead = 0
    for column in range(len(ledger.sizes)):
        if not _is_asked(model, ledger, query, column):
            continue
        u, items = model.users[query.user, column], model.items[column]
        stop = ledger.sizes[column]
        for first in range(0, stop, SINGLES):
            if first == FIRST_LOOK:
                stop = _long_enough(model, ledger, column, u, 1.0 - float(distance))
            if first >= stop:
                break
            errors = _errors(u, items, first, stop)
            near = abs_at_most(errors, distance)
            while near:
                k, near = trailing_zeros(near), near & (near - 1)
                if 1.0 - abs(extract(errors, k)) > 1.0 - distance:
                    ahead += allowed(ledger, query, ledger.items[column, first + k])
                    if ahead == query.n:
                        return True
    return False


@inline_kernel
def keep_in_order(model: Model, ledger: Ledger, column: int, item: int) -> None:
    """For each step that an item has grown, it changes places with the first of its old length."""
    vectors, lengths, items = model.items[column], model.lengths[column], ledger.items[column]
    slot = as_int64(ledger.homes[item, 1])
    steps = _length(vectors[:, slot]) * _STEPS_IN_ONE
    while lengths[slot] < _LONGEST and lengths[slot] < steps:
        first = leading(lengths, slot, lengths[slot] + 1)
        for f in range(len(vectors)):
            vectors[f, slot], vectors[f, first] = vectors[f, first], vectors[f, slot]
        items[slot], items[first] = items[first], item
        ledger.homes[items[slot], 1], ledger.homes[item, 1] = slot, first
        lengths[first], slot = lengths[slot] + 1, first


@inline_kernel
def _is_asked(model: Model, ledger: Ledger, query: Query, column: int) -> bool:
    wanted = query.column == EVERY_COLUMN or query.column == column
    return wanted and knows(model, ledger, column, query.user)


@inline_kernel
def _long_enough(model: Model, ledger: Ledger, column: int, u: Vectors, score: float) -> int:
    """How many of a worker's items might reach a score."""
    # Near 0, a score is rounded as coarsely as 1 is.
    steps = (score - 1e-6) / _length(u) * _STEPS_IN_ONE
    needed = math.ceil(min(steps, _LONGEST)) if steps > 0 else 0
    return leading(model.lengths[column], ledger.sizes[column], needed)


@inline_kernel
def _length(vector: Vectors) -> float:
    square = 0.0
    for f in range(len(vector)):
        square += vector[f] * vector[f]
    return math.sqrt(square) * _ROUNDING


@inline_kernel
def _errors(u: Vectors, items: Vectors, first: int, stop: int) -> Any:
    """1 − u·i for a register's worth of slots from `first`; NaN for those from `stop` on."""
    errors, slots = splat(np.float32(1)), items.shape[1]
    if stop - first >= SINGLES:
        for f in range(len(u)):
            errors = errors - splat(u[f]) * load(items, f * slots + first)
    else:
        for f in range(len(u)):
            errors = errors - splat(u[f]) * masked_load(items, f * slots + first, stop - first)
    return errors
