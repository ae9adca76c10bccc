"""Compiled learning and listing for any ranker, which is chosen at compile time by its state."""

from collections.abc import Callable
from typing import Any

from numba.extending import overload

from relfit.arrays import Codes
from relfit.kernels.jit import NO_ALLOC, as_int64, no_alloc_kernel
from relfit.recommend.rankers import RANKERS
from relfit.recommend.rankers.candidates import ListRequest, TopN, clear, sort
from relfit.recommend.state.interactions import InteractionIndex, has_capacity, record

# The columns of an array of events. USER is the user's local code.
ROW, COLUMN, USER, ITEM = range(4)


def _dispatched(name: str) -> Callable[..., Any]:
    """A function that compiles to the kernel `name` of the ranker whose state it is given."""
    kernels = {ranker.state_type: getattr(ranker, name) for ranker in RANKERS.values()}

    def call(state: Any, *arguments: Any) -> Any:
        return kernels[type(state)](state, *arguments)

    @overload(call, jit_options=NO_ALLOC | {"forceinline": True})
    def _compiled(state, *arguments):  # type: ignore[no-untyped-def]
        kernel = kernels[state.instance_class]
        return lambda state, *arguments: kernel(state, *arguments)

    return call


_learn, _score_candidates = _dispatched("learn"), _dispatched("score_candidates")
knows_user, is_outranked = _dispatched("knows_user"), _dispatched("is_outranked")


@no_alloc_kernel
def learn_one(
    state: Any, index: InteractionIndex, top: TopN, column: int, user: int, item: int
) -> bool:
    """Learn an event, or return false if the arrays might have to grow first."""
    if not has_capacity(index, column, user, item):
        return False
    _learn(state, index, top, column, user, item)
    record(index, column, user, item)
    return True


@no_alloc_kernel
def learn(state: Any, index: InteractionIndex, top: TopN, events: Codes) -> None:
    for event in events:
        column, user, item = as_int64(event[COLUMN]), as_int64(event[USER]), as_int64(event[ITEM])
        learn_one(state, index, top, column, user, item)


@no_alloc_kernel
def top_n(
    state: Any, index: InteractionIndex, top: TopN, user: int, n: int, column: int, seen: bool
) -> int:
    """Put a user's list into `top`, and return its length."""
    clear(top, n)
    _score_candidates(state, index, top, ListRequest(user, n, column, seen))
    return sort(top, n)
