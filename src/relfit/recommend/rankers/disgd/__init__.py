"""DISGD: incremental matrix factorisation on a grid of workers that share nothing.

Hazem, Awad, Hassan and Sakr, "DISGD: A Distributed Shared-nothing Matrix Factorization for Large
Scale Online Recommender Systems", EDBT 2020. This is the loop of its Algorithm 1, for the workers
of one row. `WorkerGrid` is its distributing function, and `evaluation.prequential` its Algorithm 2.
Where the paper is silent or differs, this follows the authors' code.
"""

import math
from functools import partial

import numpy as np

from relfit.arguments import choice, number, whole
from relfit.arrays import Codes, Floats
from relfit.kernels.jit import as_int64, inline_kernel
from relfit.recommend.rankers.candidates import TopN
from relfit.recommend.rankers.disgd import search
from relfit.recommend.rankers.disgd.state import DisgdState, Vectors, new_state
from relfit.recommend.rankers.interface import Ranker
from relfit.recommend.state.interactions import InteractionIndex, assign_slot, hash64

_INITIAL_SD = 0.1
_MAX_FACTORS = 1024


@inline_kernel
def learn(
    state: DisgdState, index: InteractionIndex, top: TopN, column: int, user: int, item: int
) -> None:
    """One SGD step on (1 − u·i)² + regularization·(|u|² + |i|²), on the event's worker."""
    is_new = assign_slot(index, column, item)
    u, i = state.users[user, column], state.items[column, :, index.locations[item, 1]]
    if not state.known[user, column]:
        state.known[user, column] = True
        _initialize(u, state, column, 2 * index.column_events[column])
    if is_new:
        _initialize(i, state, column, 2 * index.column_events[column] + 1)

    error = 1.0
    for f in range(len(u)):
        error -= u[f] * i[f]
    for f in range(len(u)):
        u[f] += state.learning_rate * (error * i[f] - state.regularization * u[f])  # equation 3
        i[f] += state.learning_rate * (error * u[f] - state.regularization * i[f])  # equation 4
    search.sort_by_norm(state, index, column, item)


def similar(state: DisgdState, index: InteractionIndex, item: int) -> tuple[Codes, Floats]:
    """Cosines with the items of the same worker, since others' vectors lie in other spaces."""
    column, slot = index.locations[item]
    size = index.table_sizes[column]
    vectors = np.nan_to_num(state.items[column, :, :size]).astype(float)
    vectors /= np.maximum(np.linalg.norm(vectors, axis=0), np.finfo(float).tiny)
    return index.slot_items[column, :size], vectors[:, slot] @ vectors


def forget(state: DisgdState, user: int) -> None:
    state.users[user] = 0
    state.known[user] = False


@inline_kernel
def _initialize(vector: Vectors, state: DisgdState, column: int, draw: int) -> None:
    """Fill a vector from N(0, 0.1²) by Box-Muller. With `shared_init`, every draw is the same."""
    key = state.seeds[0] << 31 if state.shared_init else (state.seeds[column] << 31) + draw
    for f in range(len(vector)):
        bits = hash64(as_int64(hash64(key)) + f)
        radius = math.sqrt(-2 * math.log(((bits >> np.uint64(32)) + 0.5) / 2**32))
        angle = 2 * math.pi * (bits & np.uint64(2**32 - 1)) / 2**32
        vector[f] = _INITIAL_SD * radius * math.cos(angle)


DISGD = Ranker(
    learn=learn,
    score_candidates=search.score_candidates,
    knows_user=search.knows_user,
    is_outranked=search.is_outranked,
    state_type=DisgdState,
    new_state=new_state,
    similar=similar,
    forget=forget,
    table_per_column=True,
    options={
        "factors": (10, partial(whole, least=1, most=_MAX_FACTORS)),
        "learning_rate": (0.05, partial(number, within=(0, 1))),
        "regularization": (0.01, partial(number, within=(0, 1))),
        "init": ("random", partial(choice, known=("random", "shared"))),
    },
)
