"""DISGD: incremental matrix factorisation on a grid of workers that share nothing.

Hazem, Awad, Hassan and Sakr, "DISGD: A Distributed Shared-nothing Matrix Factorization for Large
Scale Online Recommender Systems", EDBT 2020. This is the loop of its Algorithm 1, for the workers
of one row. `settings` and `ids.part_of` are its distributing function, and `prequential` is its
Algorithm 2. Where the paper is silent or differs, this follows the authors' code.
"""

import math

import numpy as np

from relfit.arrays import Codes, Floats
from relfit.kernels.jit import as_int64, inline_kernel
from relfit.recommend.disgd.search import is_outranked, keep_in_order, knows, rank
from relfit.recommend.disgd.state import Model, Vectors, empty
from relfit.recommend.ledger import Ledger, admit, scramble
from relfit.recommend.ranking import Top
from relfit.recommend.settings import Settings

__all__ = [
    "Model",
    "empty",
    "forget",
    "is_outranked",
    "knows",
    "learn",
    "rank",
    "similar",
    "slots_in",
    "tables",
]

_DEVIATION = 0.1


def tables(settings: Settings) -> int:
    return settings.splits


@inline_kernel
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
    keep_in_order(model, ledger, column, item)


def similar(model: Model, ledger: Ledger, item: int) -> tuple[Codes, Floats]:
    """Cosines with the items of the same worker, since others' vectors lie in other spaces."""
    column, slot = ledger.homes[item]
    size = ledger.sizes[column]
    vectors = np.nan_to_num(model.items[column, :, :size]).astype(float)
    vectors /= np.maximum(np.linalg.norm(vectors, axis=0), np.finfo(float).tiny)
    return ledger.items[column, :size], vectors[:, slot] @ vectors


def forget(model: Model, user: int) -> None:
    model.users[user] = 0
    model.known[user] = False


def slots_in(model: Model) -> list[Codes]:
    return []


@inline_kernel
def _draw(vector: Vectors, model: Model, column: int, number: int) -> None:
    """A worker's `number`th draw from N(0, 0.1²), by Box and Muller. A shared start has but one."""
    key = model.seeds[0] << 31 if model.shared_start else (model.seeds[column] << 31) + number
    for f in range(len(vector)):
        bits = scramble(as_int64(scramble(key)) + f)
        radius = math.sqrt(-2 * math.log(((bits >> np.uint64(32)) + 0.5) / 2**32))
        angle = 2 * math.pi * (bits & np.uint64(2**32 - 1)) / 2**32
        vector[f] = _DEVIATION * radius * math.cos(angle)
