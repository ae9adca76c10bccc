"""DISGD's arrays, for the workers of one row."""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from relfit.arrays import Codes, Mask
from relfit.recommend.disgd import nearest
from relfit.recommend.ledger import Counts
from relfit.recommend.settings import Room, Settings

Vectors = NDArray[np.float32]
FIRST_LOOK = 256
"""How many of the longest items are ranked in full, before the bar is known."""


class Model(NamedTuple):
    """A column is one worker: nothing here is read or written by two of them."""

    users: Annotated[Vectors, "model.users"]  # by user, column and factor
    items: Annotated[
        Vectors, "model.items"
    ]  # by column, factor and slot, so that one instruction scores several
    lengths: Annotated[
        NDArray[np.int8], "model.lengths"
    ]  # by column and slot, falling: see `search`
    known: Annotated[Mask, "model.known"]  # by user and column
    seeds: Annotated[Counts, "model.seeds"]  # by column
    scratch_errors: Vectors
    scratch_queue: Codes
    learning_rate: float
    regularization: float
    shared_start: bool


def empty(settings: Settings, row: int, room: Room) -> Model:
    columns, k, shared = settings.splits, settings.factors, settings.init == "shared"
    seeds = np.random.SeedSequence([settings.seed, 0 if shared else row]).generate_state(columns)
    return Model(
        users=np.zeros((room.users, columns, k), np.float32),
        items=np.zeros((columns, k, room.slots), np.float32),
        lengths=np.zeros((columns, room.slots), np.int8),
        known=np.zeros((room.users, columns), np.bool_),
        seeds=seeds.astype(np.int64),
        scratch_errors=np.zeros(FIRST_LOOK, np.float32),
        scratch_queue=nearest.with_room(FIRST_LOOK),
        learning_rate=settings.learning_rate,
        regularization=settings.regularization,
        shared_start=shared,
    )
