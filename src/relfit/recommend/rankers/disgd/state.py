"""DISGD's arrays, for the workers of one row."""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from relfit.arrays import Codes, Mask
from relfit.recommend.rankers.disgd import nearest
from relfit.recommend.state.interactions import Counts
from relfit.recommend.state.settings import Capacity, RecommenderSettings

Vectors = NDArray[np.float32]
FIRST_PASS = 256
"""How many items, those of the largest norms, are all scored before any is pruned."""


class DisgdState(NamedTuple):
    """A column is one worker: nothing here is read or written by two of them."""

    users: Annotated[Vectors, "model.users"]  # (users, columns, factors)
    items: Annotated[Vectors, "model.items"]  # (columns, factors, slots): SIMD runs along slots
    norms: Annotated[NDArray[np.int8], "model.lengths"]  # (columns, slots), descending: see search
    known: Annotated[Mask, "model.known"]  # (users, columns): whether the vector is initialised
    seeds: Annotated[Counts, "model.seeds"]  # (columns,)
    scratch_errors: Vectors
    scratch_queue: Codes
    learning_rate: float
    regularization: float
    shared_init: bool


def new_state(settings: RecommenderSettings, row: int, capacity: Capacity) -> DisgdState:
    columns, options = settings.splits, settings.options
    k, shared = options["factors"], options["init"] == "shared"
    seeds = np.random.SeedSequence([settings.seed, 0 if shared else row]).generate_state(columns)
    return DisgdState(
        users=np.zeros((capacity.users, columns, k), np.float32),
        items=np.zeros((columns, k, capacity.slots), np.float32),
        norms=np.zeros((columns, capacity.slots), np.int8),
        known=np.zeros((capacity.users, columns), np.bool_),
        seeds=seeds.astype(np.int64),
        scratch_errors=np.zeros(FIRST_PASS, np.float32),
        scratch_queue=nearest.new_queue(FIRST_PASS),
        learning_rate=options["learning_rate"],
        regularization=options["regularization"],
        shared_init=shared,
    )
