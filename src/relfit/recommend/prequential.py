"""The loops that any model runs in: learn, list, and the paper's Algorithm 2, test then learn."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
from numba.extending import overload
from numpy.typing import NDArray

from relfit.arrays import Codes
from relfit.kernels.jit import NO_ALLOC, as_int64, inline_kernel, no_alloc_kernel
from relfit.recommend import blend, disgd, popularity
from relfit.recommend.ledger import Counts, Ledger, has_room, record
from relfit.recommend.ranking import EVERY_COLUMN, Query, Top, clear, finish, holds

MODELS: dict[str, ModuleType] = {"blend": blend, "disgd": disgd}
Model = blend.Model | disgd.Model

# The fields of an event. A user goes by its place in its row.
ROW, COLUMN, USER, ITEM = range(4)

Outcomes = NDArray[np.int8]
"""For each event, the model's and popularity's: 1 for a hit, 0 for a miss, or `UNCOUNTED`."""
UNCOUNTED = -1


def _of_the_model(name: str) -> Callable[..., Any]:
    """A function that compiles to the kernel `name` of its first argument's model."""
    kernels = {module.Model: getattr(module, name) for module in MODELS.values()}

    def call(model: Any, *arguments: Any) -> Any:
        return kernels[type(model)](model, *arguments)

    @overload(call, jit_options=NO_ALLOC | {"forceinline": True})
    def _compiled(model, *arguments):  # type: ignore[no-untyped-def]
        own = kernels[model.instance_class]
        return lambda model, *arguments: own(model, *arguments)

    return call


_learn, _rank, _knows = map(_of_the_model, ("learn", "rank", "knows"))
_is_outranked = _of_the_model("is_outranked")


@no_alloc_kernel
def learn_one(model: Model, ledger: Ledger, top: Top, column: int, user: int, item: int) -> bool:
    """Learn an event, unless the arrays might have to grow first."""
    if not has_room(ledger, column, user, item):
        return False
    _learn(model, ledger, top, column, user, item)
    record(ledger, column, user, item)
    return True


@no_alloc_kernel
def learn(model: Model, ledger: Ledger, top: Top, events: Codes) -> None:
    for event in events:
        column, user, item = as_int64(event[COLUMN]), as_int64(event[USER]), as_int64(event[ITEM])
        learn_one(model, ledger, top, column, user, item)


@no_alloc_kernel
def best(model: Model, ledger: Ledger, top: Top, user: int, n: int, column: int, seen: bool) -> int:
    """Put a user's list into `top`, and give its length."""
    clear(top, n)
    _rank(model, ledger, top, Query(user, n, column, seen))
    return finish(top, n)


@inline_kernel
def _is_listed(
    model: Model, ledger: Ledger, top: Top, chart: Counts, query: Query, item: int
) -> bool:
    if _is_outranked(model, ledger, query, item):
        return False
    length = best(model, ledger, top, query.user, query.n, query.column, query.seen)
    return holds(top, popularity.fill(top, length, chart, ledger, query), item)


@no_alloc_kernel
def evaluate(
    model: Model,
    ledger: Ledger,
    top: Top,
    chart: Counts,
    events: Codes,
    row: int,
    n: int,
    merged: bool,
    outcomes: Outcomes,
) -> None:
    """Test and then learn the events of this row. The others only move the popularity chart."""
    done = hidden = 0
    for is_hidden in ledger.hidden:
        hidden += is_hidden
    for event in events:
        column, user, item = as_int64(event[COLUMN]), as_int64(event[USER]), as_int64(event[ITEM])
        if event[ROW] == row:
            if ledger.visits[user] > 0 if merged else _knows(model, ledger, column, user):
                query = Query(user, n, EVERY_COLUMN if merged else column, False)
                barred = hidden + ledger.visits[user] if merged else chart.shape[1]
                outcomes[done, 0] = _is_listed(model, ledger, top, chart, query, item)
                outcomes[done, 1] = popularity.lists(chart, ledger, query, item, barred)
            learn_one(model, ledger, top, column, user, item)
            done += 1
        popularity.count(chart, item)
