"""Learning, a basket at a time. An event that shares its time with no other is a basket too.

A user's own list follows each event at once, through the history. What all users share is updated
when the basket closes, at the shard's next event that is not part of it. Its lines are then taken
in an order that owes nothing to their arrival, so that order changes no weight and no count.

One user can move the shared state only so far. An item counts again for a user only with a greater
weight, or after `_REPEAT_GAP` events have counted, and a very busy user's events count for less
in trends and in tuning.
"""

import math

import numpy as np

from relfit.kernels.jit import as_int64, inline_kernel
from relfit.kernels.linking import linked_kernel
from relfit.recommend.rankers.blend import (
    context,
    listing,
    sketches,
    transitions,
    trends,
    tuning,
)
from relfit.recommend.rankers.blend import state as s
from relfit.recommend.rankers.blend.state import LINES, MODES, SHORTLIST, USER, BlendState
from relfit.recommend.rankers.blend.weights import FEATURES, HISTORY
from relfit.recommend.rankers.candidates import ALL_COLUMNS, ListRequest
from relfit.recommend.state import history
from relfit.recommend.state.catalog import ItemFilter
from relfit.recommend.state.history import CLOCK
from relfit.recommend.state.interactions import (
    Interaction,
    InteractionIndex,
    assign_slot,
    has_had,
    has_seen,
)

SAME_BASKET = -1  # the gap of an earlier line of the basket itself

_REPEAT_GAP = 1024  # longer than any history, so that no user can pass it alone
_LOAD_HALF_LIFE = 2048.0
# Beyond such a load, a user's events are discounted so that they add up to as much again.
_TUNING_LOAD, _TREND_LOAD = 384.0, 128.0
_REPEATS_DECAY = 0.9998
_MATES = 4  # the lines on each side that a line is linked with
# Once the weights have had this many baskets, a sample is enough to keep them up to date.
_WARMUP_BASKETS = 1 << 17
_MAX_STRIDE = 8


@linked_kernel
def learn(state: BlendState, index: InteractionIndex, event: Interaction) -> None:
    basket = state.basket
    is_same = basket[USER] == event.user and state.basket_time[0] == event.time
    if not is_same or basket[LINES] == s.MAX_LINES:
        _open(state, index, event)
    assign_slot(index, event.column, event.item)
    adopt(state, index, event)
    _add_line(state, index, event)


@inline_kernel
def adopt(state: BlendState, index: InteractionIndex, event: Interaction) -> None:
    slot = index.locations[event.item, 1]
    if slot >= 0 and not has_had(index.pairs, event.user, event.item):
        state.fans[slot, state.fan_counts[slot] % s.FANS] = event.user
        state.fan_counts[slot] += 1
    clock, user = index.counters[CLOCK], event.user
    if clock > state.load_clocks[user]:
        state.loads[user] *= 0.5 ** ((clock - state.load_clocks[user]) / _LOAD_HALF_LIFE)
        state.load_clocks[user] = clock
    if not event.time < index.latest[user]:
        state.last_event[user] = clock


def forget(state: BlendState, index: InteractionIndex, user: int) -> None:
    if state.basket[USER] == user:
        close(state, index)
        state.line_slots[:] = state.earlier[:] = state.trial_slots[:] = state.trial_sources[:] = -1
        state.line_orders[:] = state.line_weights[:] = state.trial_rows[:] = 0
    state.last_event[user] = state.load_clocks[user] = state.loads[user] = state.leanings[user] = 0


@inline_kernel
def _open(state: BlendState, index: InteractionIndex, event: Interaction) -> None:
    """Close the last basket, and keep the lists that came before this one, to learn from.

    The first is made while the last basket is still open, so it is the list that was served.
    """
    user, time = event.user, event.time
    state.basket[s.BASKETS] += 1
    stride = min(1 + state.basket[s.BASKETS] // _WARMUP_BASKETS, _MAX_STRIDE)
    is_tried = (index.user_events[user] + user) % stride == 0 and not time <= index.latest[user]
    unfiltered = ItemFilter(state.scratch_slots[:0], index.scratch_profile[:0])
    for mode in range(MODES):
        rate = context.repeat_rate(state, mode)
        is_wanted = is_tried and (mode == 0 or rate >= listing.MIN_REPEAT_RATE)
        if is_wanted and (mode or not listing.is_drafted(state, index, user, mode)):
            listing.draft(
                state, index, ListRequest(user, SHORTLIST, ALL_COLUMNS, mode > 0, unfiltered)
            )
        if mode == 0:
            close(state, index)
        _keep_draft(state, mode, is_wanted)
    state.basket[USER], state.basket_time[0] = user, time
    _find_earlier(state, index, user, time)


@inline_kernel
def _keep_draft(state: BlendState, mode: int, is_wanted: bool) -> None:
    for k in range(SHORTLIST):
        state.trial_slots[mode, k] = state.draft_slots[k] if is_wanted else -1
    for row in range(FEATURES + 4 if is_wanted else 0):
        for k in range(SHORTLIST):
            state.trial_rows[mode, row, k] = state.draft_rows[row, k]
    for k in range(HISTORY if is_wanted and mode == 0 else 0):
        state.trial_amounts[k] = state.draft_amounts[k]
        for column in range(3):
            state.trial_sources[k, column] = state.draft_sources[k, column]


@inline_kernel
def _find_earlier(state: BlendState, index: InteractionIndex, user: int, time: float) -> None:
    """The user's last items up to this time, each with the number of items since its basket."""
    entry, gap, last = history.place_of(index, user, time)[1], 0, np.nan
    for k in range(HISTORY):
        state.earlier[k, 0], state.earlier[k, 1], state.earlier_weights[k] = -1, -1, 0
        if entry >= 0:
            own, then = index.entries[entry], index.entry_times[entry]
            gap, last = gap if then == last else k, then
            state.earlier[k, 0] = index.locations[own[history.ITEM], 1]
            state.earlier[k, 1] = SAME_BASKET if then == time else gap
            state.earlier_weights[k] = index.kind_weights[own[history.KIND]]
            entry = as_int64(own[history.OLDER])


@inline_kernel
def _add_line(state: BlendState, index: InteractionIndex, event: Interaction) -> None:
    slots, orders, lines = state.line_slots, state.line_orders, state.line_weights
    slot, count = index.locations[event.item, 1], state.basket[LINES]
    place = as_int64(0)
    while place < count and slots[place] != slot:
        place += 1
    if place == count:
        order = history.basket_order(event.key, event.time)
        while place and orders[place - 1] > order:
            slots[place], orders[place] = slots[place - 1], orders[place - 1]
            for column in range(6):
                lines[place, column] = lines[place - 1, column]
            place -= 1
        slots[place], orders[place], state.basket[LINES] = slot, order, count + 1
        _start_line(index, event, lines[place])
    line, weight = lines[place], index.kind_weights[event.kind]
    line[s.HIGH], line[s.LOW] = max(line[s.HIGH], weight), min(line[s.LOW], weight)


@inline_kernel
def _start_line(index: InteractionIndex, event: Interaction, line: s.Floats32) -> None:
    """Find what has counted already. An item that has left the history never counts again."""
    for column in range(6):
        line[column] = 0
    if not has_had(index.pairs, event.user, event.item):
        return
    line[s.WAS_SEEN] = has_seen(index.pairs, event.user, event.item)
    entry, is_found = as_int64(index.chains[event.user, history.FIRST]), False
    while entry >= 0:
        own = index.entries[entry]
        is_recent = (index.counters[CLOCK] - own[history.STAMP]) & 0xFFFFFFFF < _REPEAT_GAP
        if line[s.WAS_CHOSEN] and not is_recent:
            break
        if own[history.ITEM] == event.item:
            weight, is_found = index.kind_weights[own[history.KIND]], True
            line[s.WAS_CHOSEN] = max(line[s.WAS_CHOSEN], weight > 0)
            if is_recent:
                line[s.COUNTED_HIGH] = max(line[s.COUNTED_HIGH], weight)
                line[s.COUNTED_LOW] = min(line[s.COUNTED_LOW], weight)
        entry = as_int64(own[history.OLDER])
    if not is_found:
        line[s.COUNTED_HIGH], line[s.COUNTED_LOW], line[s.WAS_CHOSEN] = 1, -1, 1


@linked_kernel
def close(state: BlendState, index: InteractionIndex) -> None:
    """Tune the weights on the open basket before the counts include it, and then count it."""
    user, count, time = state.basket[USER], state.basket[LINES], state.basket_time[0]
    if user < 0:
        return
    state.loads[user] += count
    tuning.tune(state, min(_TUNING_LOAD / state.loads[user], 1.0) ** 2)
    influence = min(_TREND_LOAD / state.loads[user], 1.0) ** 2
    age = trends.age_of(state, time)
    for k in range(count):
        slot, line = as_int64(state.line_slots[k]), state.line_weights[k]
        if line[s.HIGH] > 0:
            _count_repeat(state, line, influence)
        amount = max(line[s.HIGH] - line[s.COUNTED_HIGH], 0.0)
        if amount > 0:
            _count_choice(state, index, user, slot, line)
            trends.count(state, index, slot, influence * amount, age, time)
            _link(state, k, amount, age)
        amount = influence * max(line[s.COUNTED_LOW] - line[s.LOW], 0.0)
        if amount > 0:
            trends.discount(state, slot, amount, age)
    state.load_clocks[user] = index.counters[CLOCK]  # Only others' events lighten a load.
    if not time < index.latest[user]:
        state.last_event[user] = index.counters[CLOCK]
    state.basket[USER], state.basket[LINES] = -1, 0
    index.revision[0] += 1


@inline_kernel
def _count_repeat(state: BlendState, line: s.Floats32, influence: float) -> None:
    for mode in range(as_int64(line[s.WAS_SEEN] > 0), MODES):
        amount, repeats = influence * line[s.HIGH], state.repeats[mode]
        kept = 1 - (1 - _REPEATS_DECAY) * amount
        repeats[0] = kept * repeats[0] + amount * line[s.WAS_CHOSEN] + 1e-30
        repeats[1] = kept * repeats[1] + amount


@inline_kernel
def _count_choice(
    state: BlendState, index: InteractionIndex, user: int, slot: int, line: s.Floats32
) -> None:
    facts = state.facts[slot]
    if line[s.WAS_CHOSEN]:
        facts[s.REPEATS] += line[s.COUNTED_HIGH] == 0
        return
    if facts[s.SUPPORTERS] == 0:
        facts[s.BIRTH] = index.counters[CLOCK]
    facts[s.SUPPORTERS] += 1
    sketches.add_user(state.sketches[slot], facts, user, index.user_events[user])


@inline_kernel
def _link(state: BlendState, line: int, amount: float, age: float) -> None:
    """Link a line with the user's earlier items, and with its neighbours in the basket."""
    slot, count = as_int64(state.line_slots[line]), state.basket[LINES]
    for k in range(HISTORY):
        other, gap, weight = state.earlier[k, 0], state.earlier[k, 1], state.earlier_weights[k]
        if other < 0 or other == slot or weight <= 0:
            continue
        company = 0
        for j in range(HISTORY):
            company += state.earlier[j, 0] >= 0 and state.earlier[j, 1] == gap
        share = amount * weight / math.sqrt(company * count)
        if gap == SAME_BASKET:
            transitions.count_mates(state, as_int64(other), slot, share)
        else:
            transitions.count(state, as_int64(other), slot, as_int64(gap), share, age < trends.LATE)
    mates = min(count - 1, _MATES)
    for k in range(mates):
        other = (line + 1 + k) % count
        share = amount * state.line_weights[other, s.HIGH] / math.sqrt(mates)
        if share > 0:
            transitions.count_mates(state, as_int64(state.line_slots[other]), slot, share / 2)
