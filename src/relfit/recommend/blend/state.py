"""The blend's arrays. Each is a fixed size for a user or for an item."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from relfit.arrays import Codes, Floats, Mask
from relfit.recommend.ledger import Counts
from relfit.recommend.settings import Room, Settings

HISTORY = 8
NEIGHBOURS = 64
LEADERS = 256
# In events, so that no unit of time matters. A mix of two stands for any half-life between them.
HALF_LIVES = np.array([2.0**4, 2.0**6, 2.0**8, 2.0**10, 2.0**12, 2.0**14, 2.0**17, np.inf])
RATES = len(HALF_LIVES)
KINDS = 4
STEPS = 8

# Where each group of weights begins.
BY_HALF_LIFE = 0
BY_KIND = BY_HALF_LIFE + RATES  # of evidence that one item goes with another
BY_AGE = BY_KIND + KINDS  # of an item in the user's history
BY_EVIDENCE = BY_AGE + HISTORY  # the events of that item, in powers of 4
BY_ABSENCE = BY_EVIDENCE + STEPS  # the events since the user's last, in powers of 4
STEADY = BY_ABSENCE + STEPS  # of what follows
RISING = STEADY + 1  # of what follows, so far as it is more popular than it used to be
TIMELY = RISING + 1  # of the half-lives that have done best lately
SHARPNESS = TIMELY + 1  # turns scores into chances, for tuning alone
WEIGHTS = SHARPNESS + 1

# By half-life: what an event adds to a count now, the sum of the counts and of their squares,
# and the belief that this half-life is the best one just now.
UNIT, TOTAL, SQUARES, BELIEF = range(4)


class Model(NamedTuple):
    """Items go by their slots here, and -1 is none."""

    history: Codes  # by user and age
    last_visit: Counts  # by user
    counts: Floats  # by slot and half-life, in units that grow as the past fades
    clocks: Floats  # UNIT, TOTAL, SQUARES and BELIEF
    leaders: Codes  # the most popular items, in no order
    leading: Mask  # by slot
    neighbours: Codes  # by slot
    links: NDArray[np.float32]  # by slot, kind of count and neighbour
    weights: Floats
    squares: Floats  # by weight: its recent squared gradients
    scratch: Floats  # by slot: all zero between calls
    scratch_slots: Codes
    scratch_factors: Floats  # by half-life
    scratch_gradient: Floats  # by weight: all zero between calls


def empty(settings: Settings, row: int, room: Room) -> Model:
    weights = np.ones(WEIGHTS)
    weights[BY_HALF_LIFE:BY_KIND] = 0.25 / RATES
    weights[BY_KIND:BY_AGE] = 1 / KINDS
    weights[BY_AGE:BY_EVIDENCE] = 1 / np.arange(1, HISTORY + 1)
    weights[STEADY] = weights[RISING] = 0.1
    clocks = np.zeros((4, RATES))
    clocks[UNIT], clocks[BELIEF] = 1, 1 / RATES
    return Model(
        history=np.full((room.users, HISTORY), -1, np.int32),
        last_visit=np.zeros(room.users, np.int64),
        counts=np.zeros((room.slots, RATES)),
        clocks=clocks,
        leaders=np.full(LEADERS, -1, np.int32),
        leading=np.zeros(room.slots, np.bool_),
        neighbours=np.full((room.slots, NEIGHBOURS), -1, np.int32),
        links=np.zeros((room.slots, 4, NEIGHBOURS), np.float32),
        weights=weights,
        squares=np.zeros(WEIGHTS),
        scratch=np.zeros(room.slots),
        scratch_slots=np.zeros(HISTORY * NEIGHBOURS + 1, np.int32),
        scratch_factors=np.zeros(RATES),
        scratch_gradient=np.zeros(WEIGHTS),
    )
