"""The compiled loop that tests each event and then learns it: Algorithm 2 of the DISGD paper."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from relfit.arrays import Codes
from relfit.kernels.jit import as_int64, no_alloc_kernel
from relfit.recommend.rankers import dispatch, popular
from relfit.recommend.rankers.candidates import ALL_COLUMNS, ListRequest, TopN, contains
from relfit.recommend.rankers.dispatch import COLUMN, ITEM, ROW, USER
from relfit.recommend.state import popularity
from relfit.recommend.state.interactions import Counts, InteractionIndex

Outcomes = NDArray[np.int8]
"""(events, 2), for the ranker and for popularity: 1 for a hit, 0 for a miss, or `UNTESTED`."""
UNTESTED = -1


@no_alloc_kernel
def evaluate(
    state: Any,
    index: InteractionIndex,
    top: TopN,
    popular_items: Counts,
    events: Codes,
    row: int,
    n: int,
    merged: bool,
    outcomes: Outcomes,
) -> None:
    """Test and learn the events of `row`. Those of other rows only update `popular_items`."""
    done = hidden = 0
    for is_hidden in index.hidden:
        hidden += is_hidden
    for event in events:
        column, user, item = as_int64(event[COLUMN]), as_int64(event[USER]), as_int64(event[ITEM])
        if event[ROW] == row:
            is_known = index.user_events[user] > 0
            if is_known and (merged or dispatch.knows_user(state, column, user)):
                scope = ALL_COLUMNS if merged else column
                request = ListRequest(user, n, scope, False)
                outcomes[done, 0] = 0
                if not dispatch.is_outranked(state, index, request, item):
                    length = dispatch.top_n(state, index, top, user, n, scope, request.seen)
                    length = popular.fill(top, length, popular_items, index, request)
                    outcomes[done, 0] = contains(top, length, item)
                bound = hidden + index.user_events[user] if merged else popular_items.shape[1]
                outcomes[done, 1] = popular.is_listed(popular_items, index, request, item, bound)
            dispatch.learn_one(state, index, top, column, user, item)
            done += 1
        popularity.count(popular_items, item)
