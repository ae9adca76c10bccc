"""Compiled learning and listing for any ranker, which is chosen at compile time by its state."""

from collections.abc import Callable
from typing import Any

from numba.extending import overload

from relfit.arrays import Codes, Floats
from relfit.kernels.jit import NO_ALLOC, as_int64, inline_kernel, no_alloc_kernel
from relfit.kernels.references import fields_of
from relfit.recommend.rankers import RANKERS
from relfit.recommend.rankers.candidates import ListRequest, TopN, clear, sort
from relfit.recommend.state import history, popularity
from relfit.recommend.state.catalog import ItemFilter
from relfit.recommend.state.interactions import (
    Interaction,
    InteractionIndex,
    add_pair,
    prefetch_for,
)
from relfit.recommend.state.popularity import Popularity

# The columns of an array of events. USER is the user's local code. Their times lie beside it.
ROW, COLUMN, USER, ITEM, KEY, KIND = range(6)
_AHEAD = 8  # events


def _dispatched(name: str) -> Callable[..., Any]:
    """A function that compiles to the kernel `name` of the ranker whose state it is given."""
    kernels = {ranker.state_type: getattr(ranker, name) for ranker in RANKERS.values()}

    def call(state: Any, *arguments: Any) -> Any:
        return kernels[type(fields_of(state))](state, *arguments)

    @overload(call, jit_options=NO_ALLOC | {"forceinline": True})
    def _compiled(state, *arguments):  # type: ignore[no-untyped-def]
        kernel = kernels[state.instance_class]
        return lambda state, *arguments: kernel(state, *arguments)

    return call


_learn, _adopt = _dispatched("learn"), _dispatched("adopt")
_score_candidates, _prefetch = _dispatched("score_candidates"), _dispatched("prefetch")
knows_user, is_outranked = _dispatched("knows_user"), _dispatched("is_outranked")


@no_alloc_kernel
def learn_one(
    state: Any,
    index: InteractionIndex,
    column: int,
    user: int,
    item: int,
    key: int,
    kind: int,
    time: float,
) -> bool:
    """Learn an event, or return false if the arrays might have to grow first."""
    if not _has_capacity(index, column, user, item):
        return False
    event = Interaction(column, user, item, key, kind, time)
    _learn(state, index, event)
    _record(index, event)
    index.column_events[column] += 1
    return True


@no_alloc_kernel
def learn(state: Any, index: InteractionIndex, events: Codes, times: Floats) -> None:
    for k in range(len(events)):
        ahead = event_at(events, times, min(k + _AHEAD, len(events) - 1))
        prefetch_for(index, ahead)
        _prefetch(state, ahead)
        column, user, item, key, kind, time = event_at(events, times, k)
        learn_one(state, index, column, user, item, key, kind, time)


@no_alloc_kernel
def adopt(state: Any, index: InteractionIndex, events: Codes, times: Floats) -> None:
    """Give a user events that have been learned as a visitor's."""
    for k in range(len(events)):
        event = event_at(events, times, k)
        _adopt(state, index, event)
        _record(index, event)


@no_alloc_kernel
def count_popular(charts: Popularity, events: Codes, weights: Floats, sifts: bool) -> None:
    for k in range(len(events)):
        popularity.prefetch(charts, as_int64(events[min(k + _AHEAD, len(events) - 1), ITEM]))
        count_event(charts, events[k], weights, sifts)


@no_alloc_kernel
def top_n(
    state: Any,
    index: InteractionIndex,
    top: TopN,
    user: int,
    n: int,
    column: int,
    seen: bool,
    among: ItemFilter,
) -> int:
    """Put a user's list into `top`, and return its length."""
    clear(top, n)
    _score_candidates(state, index, top, ListRequest(user, n, column, seen, among))
    return sort(top, n)


@inline_kernel
def count_event(charts: Popularity, event: Codes, weights: Floats, sifts: bool) -> bool:
    item, user, kind = as_int64(event[ITEM]), as_int64(event[USER]), as_int64(event[KIND])
    return popularity.count(charts, item, as_int64(event[ROW]), user, kind, weights[kind], sifts)


@inline_kernel
def event_at(events: Codes, times: Floats, k: int) -> Interaction:
    column, user, item = events[k, COLUMN], events[k, USER], events[k, ITEM]
    key, kind = as_int64(events[k, KEY]), as_int64(events[k, KIND])
    return Interaction(as_int64(column), as_int64(user), as_int64(item), key, kind, times[k])


@inline_kernel
def _record(index: InteractionIndex, event: Interaction) -> None:
    add_pair(index, event)
    history.add(index, event)
    index.user_events[event.user] += 1
    index.revision[0] += 1


@inline_kernel
def _has_capacity(index: InteractionIndex, column: int, user: int, item: int) -> bool:
    return bool(
        user < len(index.user_events)
        and item < len(index.hidden)
        and index.table_sizes[column % len(index.table_sizes)] < index.slot_items.shape[1]
        and index.counters[history.USED] < len(index.entries)
        and 4 * index.pairs_used[0] < 3 * len(index.pairs)
    )
