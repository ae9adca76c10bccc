"""The compiled loop that tests each event and then learns it: Algorithm 2 of the DISGD paper.

All the lines of a basket are tested on the list made before the first, so their order is no help.
"""

from typing import Any, NamedTuple

import numpy as np

from relfit.arrays import Codes, Floats, Mask
from relfit.kernels.jit import as_int64, inline_kernel, no_alloc_kernel
from relfit.recommend.rankers import dispatch, popular
from relfit.recommend.rankers.candidates import ALL_COLUMNS, ListRequest, TopN
from relfit.recommend.rankers.dispatch import ITEM, KIND, ROW, USER
from relfit.recommend.rankers.popular import MISSED
from relfit.recommend.state import history
from relfit.recommend.state.catalog import ItemFilter
from relfit.recommend.state.interactions import InteractionIndex
from relfit.recommend.state.popularity import EVER, Popularity

UNTESTED = -1
# Most of `disgd`'s tests are settled in a tenth of the time of a list. Coverage needs lists, so
# all are made during this many events of an evaluation, and then one in `_COVERAGE_STRIDE`.
FULL_COVERAGE_EVENTS = 20_000
_COVERAGE_STRIDE = 16


class Protocol(NamedTuple):
    n: int
    merged: bool
    seen: bool
    baselines: int  # how many of `popularity.HALF_LIVES` are tested
    done: int  # the events of the evaluation so far


class Trials(NamedTuple):
    """One row's events, and what their tests find."""

    events: Codes
    times: Floats
    next_lines: Codes  # the next event of the same basket, or -1
    is_first_line: Mask
    ranks: Codes  # (events, 1 + baselines): from 1, or MISSED, or UNTESTED
    is_listed: Mask  # by item. It may be empty, if coverage is not wanted
    floors: Floats  # (slots, 1 + baselines): see `_floors_slot`


def new_trials(events: Codes, times: Floats, protocol: Protocol, items: int) -> Trials:
    """The paper's protocol knows no baskets."""
    next_lines, is_first = np.full(len(events), -1, np.int32), np.ones(len(events), np.bool_)
    if protocol.merged and not (times[1:] > times[:-1]).all() and not np.isnan(times).all():
        order = np.lexsort((events[:, USER], times))
        same = (np.diff(events[order, USER]) == 0) & (times[order[1:]] == times[order[:-1]])
        next_lines[order[:-1][same]], is_first[order[1:][same]] = order[1:][same], False
    ranks = np.full((len(events), 1 + protocol.baselines), UNTESTED, np.int32)
    floors = np.zeros((len(events) // 8 + 1, 1 + protocol.baselines))
    return Trials(events, times, next_lines, is_first, ranks, np.zeros(items, np.bool_), floors)


@no_alloc_kernel
def evaluate(
    state: Any,
    index: InteractionIndex,
    top: TopN,
    charts: Popularity,
    events: Codes,
    row: int,
    protocol: Protocol,
    trials: Trials,
    everything: ItemFilter,
) -> None:
    """Test and learn the events of `row`, which are `trials`. Others only update `charts`."""
    own = 0
    for k in range(len(events)):
        if events[k, ROW] == row:
            event = dispatch.event_at(trials.events, trials.times, own)
            if protocol.merged:
                is_tested = not history.has_basket(index, event.user, event.time)
            else:
                is_tested = dispatch.knows_user(state, event.column, event.user)
            if is_tested and trials.is_first_line[own] and index.user_events[event.user]:
                scope = ALL_COLUMNS if protocol.merged else event.column
                request = ListRequest(event.user, protocol.n, scope, protocol.seen, everything)
                done = protocol.done + k
                is_sampled = done < FULL_COVERAGE_EVENTS or done % _COVERAGE_STRIDE == 0
                _test_basket(state, index, top, charts, request, trials, own, is_sampled)
            column, user, item, key, kind, time = event
            dispatch.learn_one(state, index, column, user, item, key, kind, time)
            floors = trials.floors[_floors_slot(trials, user), 1:]
            for baseline in range(protocol.baselines):
                if charts.counts[EVER + baseline, item] >= floors[baseline] or not protocol.merged:
                    floors[baseline] = 0  # The item may be one of those that reach the floor.
            own += 1
        if dispatch.count_event(charts, events[k], index.kind_weights, True):
            for slot in range(len(trials.floors)):
                trials.floors[slot, 0] = -1


@inline_kernel
def _floors_slot(trials: Trials, user: int) -> int:
    """The row of a user's floors: for each baseline, a count that n eligible items reach.

    Counts only grow, so an item below it is missed, and most are. Users may share a row, whose
    first column says who has it.
    """
    slot = user % len(trials.floors)
    if trials.floors[slot, 0] != user:
        for column in range(trials.floors.shape[1]):
            trials.floors[slot, column] = 0 if column else user
    return slot


@inline_kernel
def _test_basket(
    state: Any,
    index: InteractionIndex,
    top: TopN,
    charts: Popularity,
    request: ListRequest,
    trials: Trials,
    line: int,
    is_sampled: bool,
) -> None:
    """Test the lines of positive weight, from this one on."""
    covers, length = len(trials.is_listed) > 0, as_int64(-1)
    while line >= 0:
        item = as_int64(trials.events[line, ITEM])
        if index.kind_weights[trials.events[line, KIND]] > 0:
            if length < 0 and (
                (covers and is_sampled) or not dispatch.is_outranked(state, index, request, item)
            ):
                user, n, column, seen, among = request
                length = dispatch.top_n(state, index, top, user, n, column, seen, among)
                length = popular.fill(top, length, charts, index, request)
                for rank in range(length if covers else 0):
                    trials.is_listed[top.items[rank]] = True
            ranks = trials.ranks[line]
            ranks[0] = MISSED
            for rank in range(length):
                ranks[0] = rank + 1 if top.items[rank] == item else ranks[0]
            floors = trials.floors[_floors_slot(trials, request.user), 1:]
            for baseline in range(len(floors)):
                chart, rank = EVER + baseline, as_int64(MISSED)
                if charts.counts[chart, item] >= floors[baseline]:
                    rank, floor = popular.rank_of(charts, chart, index, request, item)
                    floors[baseline] = max(floors[baseline], floor)
                ranks[1 + baseline] = rank
        line = as_int64(trials.next_lines[line])
