"""DISGD: incremental matrix factorisation on a grid of workers that share nothing.

Hazem, Awad, Hassan and Sakr, "DISGD: A Distributed Shared-nothing Matrix Factorization for Large
Scale Online Recommender Systems", EDBT 2020. This is the loop of its Algorithm 1, for the workers
of one row. `settings` and `ids.part_of` are its distributing function, and `prequential` is its
Algorithm 2. Where the paper is silent or differs, this follows the authors' code.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from relfit.arrays import Codes, Floats, Mask
from relfit.recommend import nearest
from relfit.recommend.compiling import inner_kernel, wide
from relfit.recommend.ledger import Counts, Ledger, admit, scramble
from relfit.recommend.ranking import Query, Top, allowed, offer
from relfit.recommend.settings import Room, Settings

Vectors = NDArray[np.float32]

_DEVIATION = 0.1
_STRIDE = 128


class Model(NamedTuple):
    """A column is one worker: nothing here is read or written by two of them."""

    users: Vectors  # by user, column and factor
    items: Vectors  # by column, factor and slot, so that one instruction scores several
    known: Mask  # by user and column
    seeds: Counts  # by column
    scratch: Vectors
    scratch_queue: Codes
    learning_rate: float
    regularization: float
    shared_start: bool


def tables(settings: Settings) -> int:
    return settings.splits


def empty(settings: Settings, row: int, room: Room) -> Model:
    columns, k, shared = settings.splits, settings.factors, settings.init == "shared"
    seeds = np.random.SeedSequence([settings.seed, 0 if shared else row]).generate_state(columns)
    return Model(
        users=np.zeros((room.users, columns, k), np.float32),
        items=np.zeros((columns, k, room.slots), np.float32),
        known=np.zeros((room.users, columns), np.bool_),
        seeds=seeds.astype(np.int64),
        scratch=np.zeros(room.slots, np.float32),
        scratch_queue=nearest.with_room(room.slots),
        learning_rate=settings.learning_rate,
        regularization=settings.regularization,
        shared_start=shared,
    )


@inner_kernel
def learn(model: Model, ledger: Ledger, top: Top, column: int, user: int, item: int) -> None:
    """One step of ISGD, on the worker where the user's row meets the item's column."""
    is_new = admit(ledger, column, item)
    u, i = model.users[user, column], model.items[column, :, ledger.homes[item, 1]]
    if not model.known[user, column]:
        model.known[user, column] = True
        _draw(u, model, column, 2 * ledger.load[column])
    if is_new:
        _draw(i, model, column, 2 * ledger.load[column] + 1)

    error = 1.0
    for f in range(len(u)):
        error -= u[f] * i[f]
    for f in range(len(u)):
        u[f] += model.learning_rate * (error * i[f] - model.regularization * u[f])  # equation 3
        i[f] += model.learning_rate * (error * u[f] - model.regularization * i[f])  # equation 4


@inner_kernel
def rank(model: Model, ledger: Ledger, top: Top, query: Query) -> None:
    """Each worker that knows the user offers its items, best first, scored 1 − |1 − u·i|."""
    bar = -np.inf
    for column in range(len(ledger.sizes)):
        if query.column not in (-1, column) or not knows(model, ledger, column, query.user):
            continue
        size = ledger.sizes[column]
        _dots(model.scratch, model.users[query.user, column], model.items[column], 0, size)
        nearest.arrange(model.scratch_queue, model.scratch, size)
        while True:
            slot, distance = nearest.pop(model.scratch_queue, size)
            if slot < 0 or 1.0 - distance < bar:
                break
            bar = offer(top, ledger, query, ledger.items[column, slot], 1.0 - distance)


@inner_kernel
def is_outranked(model: Model, ledger: Ledger, query: Query, item: int) -> bool:
    """Whether n others are sure to be listed before an item. Mostly the first few settle that."""
    dots, one = model.scratch, np.float32(1)
    (home, slot), distance = ledger.homes[item], np.float32(np.inf)
    if slot >= 0 and knows(model, ledger, home, query.user):
        _dots(dots, model.users[query.user, home], model.items[home], slot, 1)
        distance = abs(one - dots[0])
    ahead = 0
    for column in range(len(ledger.sizes)):
        if query.column not in (-1, column) or not knows(model, ledger, column, query.user):
            continue
        for first in range(0, ledger.sizes[column], _STRIDE):
            size = min(_STRIDE, ledger.sizes[column] - first)
            _dots(dots, model.users[query.user, column], model.items[column], first, size)
            for place in range(size):
                if 1.0 - abs(one - dots[place]) > 1.0 - distance:
                    ahead += allowed(ledger, query, ledger.items[column, first + place])
                    if ahead == query.n:
                        return True
    return False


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


@inner_kernel
def knows(model: Model, ledger: Ledger, column: int, user: int) -> bool:
    return user >= 0 and bool(model.known[user, column])


def similar(model: Model, ledger: Ledger, item: int) -> tuple[Codes, Floats]:
    """Cosines with the items of the same worker, since others' vectors lie in other spaces."""
    column, slot = ledger.homes[item]
    size = ledger.sizes[column]
    vectors = model.items[column, :, :size].astype(float)
    vectors /= np.maximum(np.linalg.norm(vectors, axis=0), np.finfo(float).tiny)
    return ledger.items[column, :size], vectors[:, slot] @ vectors


def forget(model: Model, user: int) -> None:
    model.users[user] = 0
    model.known[user] = False


def slots_in(model: Model) -> list[Codes]:
    return []


@inner_kernel
def _draw(vector: Vectors, model: Model, column: int, number: int) -> None:
    """A worker's `number`th draw from N(0, 0.1²), by Box and Muller. A shared start has but one."""
    key = model.seeds[0] << 31 if model.shared_start else (model.seeds[column] << 31) + number
    for f in range(len(vector)):
        bits = scramble(wide(scramble(key)) + f)
        radius = math.sqrt(-2 * math.log(((bits >> np.uint64(32)) + 0.5) / 2**32))
        vector[f] = (
            _DEVIATION * radius * math.cos(2 * math.pi * (bits & np.uint64(2**32 - 1)) / 2**32)
        )
