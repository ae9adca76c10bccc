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
from relfit.kernels import simd
from relfit.kernels.jit import as_int64, inline_kernel
from relfit.recommend.rankers.disgd import search
from relfit.recommend.rankers.disgd.state import DisgdState, Vectors, new_state
from relfit.recommend.rankers.interface import Ranker
from relfit.recommend.state.interactions import Interaction, InteractionIndex, assign_slot, hash64

_INITIAL_SD = 0.1
_MAX_FACTORS = 1024


@inline_kernel
def learn(state: DisgdState, index: InteractionIndex, event: Interaction) -> None:
    """One SGD step on (1 − u·i)² + regularization·(|u|² + |i|²), on the event's worker.

    The paper has no kinds. A kind's weight scales the step, and a negative one aims at 0, not 1.
    """
    column, item = event.column, event.item
    if assign_slot(index, column, item):
        i = state.items[column, :, index.locations[item, 1]]
        _initialize(i, state, column, 2 * index.column_events[column] + 1)
    _step(state, index, event, True)
    search.sort_by_norm(state, index, column, item)


@inline_kernel
def adopt(state: DisgdState, index: InteractionIndex, event: Interaction) -> None:
    if index.locations[event.item, 1] >= 0:
        _step(state, index, event, False)


@inline_kernel
def prefetch(state: DisgdState, event: Interaction) -> None:
    own, factors = event.user * state.users.shape[1] + event.column, state.users.shape[2]
    simd.prefetch(state.known, own)
    simd.prefetch(state.users, own * factors)
    simd.prefetch(state.users, (own + 1) * factors - 1)


@inline_kernel
def _step(state: DisgdState, index: InteractionIndex, event: Interaction, moves_item: bool) -> None:
    column, user, weight = event.column, event.user, index.kind_weights[event.kind]
    u, i = state.users[user, column], state.items[column, :, index.locations[event.item, 1]]
    if not state.known[user, column]:
        state.known[user, column] = True
        _initialize(u, state, column, 2 * index.column_events[column])
    error, rate = 1.0 if weight > 0 else 0.0, state.learning_rate * abs(weight)
    for f in range(len(u)):
        error -= u[f] * i[f]
    for f in range(len(u)):
        u[f] += rate * (error * i[f] - state.regularization * u[f])  # equation 3
        if moves_item:
            i[f] += rate * (error * u[f] - state.regularization * i[f])  # equation 4


def similar(state: DisgdState, index: InteractionIndex, item: int) -> tuple[Codes, Floats]:
    """Cosines with the items of the same worker, since others' vectors lie in other spaces."""
    column, slot = index.locations[item]
    size = index.table_sizes[column]
    vectors = np.nan_to_num(state.items[column, :, :size]).astype(float)
    vectors /= np.maximum(np.linalg.norm(vectors, axis=0), np.finfo(float).tiny)
    return index.slot_items[column, :size], vectors[:, slot] @ vectors


def forget(state: DisgdState, index: InteractionIndex, user: int) -> None:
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
    adopt=adopt,
    score_candidates=search.score_candidates,
    knows_user=search.knows_user,
    is_outranked=search.is_outranked,
    prefetch=prefetch,
    state_type=DisgdState,
    new_state=new_state,
    similar=similar,
    forget=forget,
    table_per_column=True,
    has_shortcut=True,
    options={
        "factors": (10, partial(whole, least=1, most=_MAX_FACTORS)),
        "learning_rate": (0.05, partial(number, within=(0, 1))),
        "regularization": (0.01, partial(number, within=(0, 1))),
        "init": ("random", partial(choice, known=("random", "shared"))),
    },
)
