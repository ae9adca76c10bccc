"""The blend's arrays. Each is a fixed size for a user or for an item."""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from relfit.arrays import Codes, Floats, Mask
from relfit.recommend.ledger import Counts
from relfit.recommend.settings import Room, Settings

Singles = NDArray[np.float32]

HISTORY = 8
NEIGHBOURS = 64
LEADERS = 256
# In events, so that no unit of time matters. A mix of two stands for any half-life between them.
HALF_LIVES = np.array([2.0**4, 2.0**6, 2.0**8, 2.0**10, 2.0**12, 2.0**14, 2.0**17, np.inf])
RATES = len(HALF_LIVES)
EVER = RATES - 1
KINDS = 5
STEPS = 8

# A link's counts: the neighbour came next, came later, came before, came after of late;
# and its claim to its place.
NEXT, LATER, BEFORE, LATELY, CLAIM = range(5)

# By half-life: what an event adds to a count now, the sum of the counts, the odds that all items'
# shares have just changed, and how well its shares alone have foreseen the latest events.
UNIT, TOTAL, ALARM, FIT = range(4)

# Where each group of weights begins. The first four go by half-life.
PULL = 0  # of a share on the estimate
PULL_UP = PULL + RATES  # more of that, where the share is clearly higher
PULL_DOWN = PULL_UP + RATES  # or clearly lower
STALENESS = PULL_DOWN + RATES  # how much a share that is past counts against an item
BY_KIND = STALENESS + RATES  # of evidence that one item goes with another
BY_AGE = BY_KIND + KINDS  # of an item in the user's history
BY_EVIDENCE = BY_AGE + HISTORY  # the events of that item, in powers of 4
BY_ABSENCE = BY_EVIDENCE + STEPS  # the events since the user's last, in powers of 4
STEADY = BY_ABSENCE + STEPS  # of what follows
RISING = STEADY + 1  # of what follows, so far as it is more popular than it used to be
SHARPNESS = RISING + 1  # turns scores into chances, for tuning alone
WEIGHTS = SHARPNESS + 1


class Model(NamedTuple):
    """Items go by their slots here, and -1 is none. A candidate is a place in `scratch_slots`."""

    history: Annotated[Codes, "model.history"]  # by user and age
    last_visit: Annotated[Counts, "model.last_visit"]  # by user
    counts: Annotated[
        Floats, "model.counts"
    ]  # by slot and half-life, in units that grow as the past fades
    clocks: Annotated[Floats, "model.clocks"]  # UNIT, TOTAL, ALARM and FIT
    leaders: Annotated[Codes, "model.leaders"]  # the most popular items, in no order
    leading: Annotated[Mask, "model.leading"]  # by slot
    neighbours: Annotated[Codes, "model.neighbours"]  # by slot
    links: Annotated[Singles, "model.links"]  # by slot, count and neighbour
    weights: Annotated[Floats, "model.weights"]
    squares: Annotated[Floats, "model.squares"]  # by weight: its recent squared gradients
    scratch_slots: Codes
    scratch_follows: Floats  # by slot: all zero between calls
    scratch_shares: Singles  # by half-life and candidate
    scratch_longer: Singles  # the same: the estimate that the longer half-lives give
    scratch_estimates: Singles  # by candidate
    scratch_popular: Singles  # by candidate
    scratch_gradient: Floats  # by weight: all zero between calls


def empty(settings: Settings, row: int, room: Room) -> Model:
    clocks = np.zeros((4, RATES))
    clocks[UNIT] = 1
    candidates = room.slots + LEADERS
    return Model(
        history=np.full((room.users, HISTORY), -1, np.int32),
        last_visit=np.zeros(room.users, np.int64),
        counts=np.zeros((room.slots, RATES)),
        clocks=clocks,
        leaders=np.full(LEADERS, -1, np.int32),
        leading=np.zeros(room.slots, np.bool_),
        neighbours=np.full((room.slots, NEIGHBOURS), -1, np.int32),
        links=np.zeros((room.slots, CLAIM + 1, NEIGHBOURS), np.float32),
        weights=_first_weights(),
        squares=np.zeros(WEIGHTS),
        scratch_slots=np.zeros(candidates, np.int32),
        scratch_follows=np.zeros(room.slots),
        scratch_shares=np.zeros((RATES, candidates), np.float32),
        scratch_longer=np.zeros((RATES, candidates), np.float32),
        scratch_estimates=np.zeros(candidates, np.float32),
        scratch_popular=np.zeros(candidates, np.float32),
        scratch_gradient=np.zeros(WEIGHTS),
    )


def _first_weights() -> Floats:
    """A start that leans on popularity, which needs the fewest events. Tuning soon leaves it."""
    weights = np.ones(WEIGHTS)
    weights[PULL:PULL_UP] = 0.2
    weights[PULL_UP:STALENESS] = 0.01
    weights[STALENESS:BY_KIND] = 0.1
    weights[BY_KIND:BY_AGE] = 1 / KINDS
    weights[BY_AGE:BY_EVIDENCE] = 1 / np.arange(1, HISTORY + 1)
    weights[STEADY] = weights[RISING] = 0.05
    return weights
