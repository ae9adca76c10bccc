"""The blend's arrays. A user or an item takes a fixed number of bytes."""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from relfit.arrays import Codes, Floats, Mask
from relfit.recommend.rankers.blend import weights
from relfit.recommend.rankers.blend.weights import HISTORY, RATES
from relfit.recommend.state.interactions import Counts
from relfit.recommend.state.settings import Capacity, RecommenderSettings

Floats32 = NDArray[np.float32]

NEIGHBOURS = 64
LINK_ROWS = 5  # see `transitions`
LEADERS = 256  # the most popular items, which are candidates for every list
# In events, so that no unit of time matters. A mix of two stands for any half-life between them.
HALF_LIVES = np.array([2.0**4, 2.0**6, 2.0**8, 2.0**10, 2.0**12, 2.0**14, 2.0**17, np.inf])
EVER = RATES - 1  # the infinite half-life

# The rows of `decay`: what an event adds to a count, the sum of the counts, the odds that all
# items' shares have just changed, and the recent log-likelihood of the events under the shares.
UNIT, TOTAL, ALARM, LOG_LIKELIHOOD = range(4)


class BlendState(NamedTuple):
    """Items are slots here, and -1 is none. A candidate is a position in `scratch_slots`."""

    history: Annotated[Codes, "model.history"]  # (users, HISTORY), the latest first
    last_event: Annotated[Counts, "model.last_visit"]  # (users,): `trends.event_count` at that time
    counts: Annotated[Floats, "model.counts"]  # (slots, RATES): decayed counts, times the UNIT
    decay: Annotated[Floats, "model.clocks"]  # (4, RATES)
    leaders: Annotated[Codes, "model.leaders"]  # (LEADERS,), in no order
    is_leader: Annotated[Mask, "model.leading"]  # (slots,)
    neighbours: Annotated[Codes, "model.neighbours"]  # (slots, NEIGHBOURS)
    links: Annotated[Floats32, "model.links"]  # (slots, LINK_ROWS, NEIGHBOURS)
    weights: Annotated[Floats, "model.weights"]
    squared_gradients: Annotated[Floats, "model.squares"]  # by weight: a decayed sum, for AdaGrad
    scratch_slots: Codes  # (candidates,)
    scratch_follows: Floats  # (slots,): all zero between calls
    scratch_shares: Floats32  # (RATES, candidates)
    scratch_longer: Floats32  # (RATES, candidates): the estimate from the longer half-lives
    scratch_estimates: Floats32  # (candidates,)
    scratch_popular: Floats32  # (candidates,)
    scratch_gradient: Floats  # by weight: all zero between calls


def new_state(settings: RecommenderSettings, row: int, capacity: Capacity) -> BlendState:
    decay = np.zeros((4, RATES))
    decay[UNIT] = 1
    candidates = capacity.slots + LEADERS
    return BlendState(
        history=np.full((capacity.users, HISTORY), -1, np.int32),
        last_event=np.zeros(capacity.users, np.int64),
        counts=np.zeros((capacity.slots, RATES)),
        decay=decay,
        leaders=np.full(LEADERS, -1, np.int32),
        is_leader=np.zeros(capacity.slots, np.bool_),
        neighbours=np.full((capacity.slots, NEIGHBOURS), -1, np.int32),
        links=np.zeros((capacity.slots, LINK_ROWS, NEIGHBOURS), np.float32),
        weights=weights.initial(),
        squared_gradients=np.zeros(weights.SIZE),
        scratch_slots=np.zeros(candidates, np.int32),
        scratch_follows=np.zeros(capacity.slots),
        scratch_shares=np.zeros((RATES, candidates), np.float32),
        scratch_longer=np.zeros((RATES, candidates), np.float32),
        scratch_estimates=np.zeros(candidates, np.float32),
        scratch_popular=np.zeros(candidates, np.float32),
        scratch_gradient=np.zeros(weights.SIZE),
    )
