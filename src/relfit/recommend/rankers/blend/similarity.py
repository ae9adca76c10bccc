"""Similar items: those in the same baskets, or near in the same histories, as this one.

The score is a cosine, co-occurrences(i, j) / √(events(i) · events(j)), in which rare items are
discounted. The co-occurrences add the item's transitions to what the histories of its last users
show, since an item of a large basket meets more others than it has room to keep as neighbours.
"""

import numpy as np

from relfit.arrays import Codes, Floats
from relfit.kernels.jit import as_int64, inline_kernel, no_alloc_kernel
from relfit.recommend.rankers.blend import state as s
from relfit.recommend.rankers.blend import transitions
from relfit.recommend.rankers.blend.state import EVER, BlendState
from relfit.recommend.state import history
from relfit.recommend.state.interactions import InteractionIndex

_PRIOR_EVENTS = 40.0
_MOST_BASKETS = 3.0
_NEAR = 4  # the events on each side of one that is alone at its time


def similar(state: BlendState, index: InteractionIndex, item: int) -> tuple[Codes, Floats]:
    slot = index.locations[item, 1]
    count = _gather(state, index, item)
    others, together = state.scratch_slots[:count], state.scratch_parts[0, :count].astype(float)
    events = state.counts[others, EVER] + _PRIOR_EVENTS
    apart = np.sqrt(events * (state.counts[slot, EVER] + _PRIOR_EVENTS))
    return index.slot_items[0, others], together / apart


@no_alloc_kernel
def _gather(state: BlendState, index: InteractionIndex, item: int) -> int:
    """List the items that occur with this one in `scratch_slots`, and return their number."""
    slot, count = index.locations[item, 1], as_int64(0)
    links, fans = state.links[slot], min(state.fan_counts[slot], s.FANS)
    for k in range(s.NEIGHBOURS):
        amount = links[transitions.NEXT, k] + links[transitions.LATER, k]
        count = _add(state, state.neighbours[slot, k], amount + links[transitions.BEFORE, k], count)
    for k in range(fans):
        scale = state.fan_counts[slot] / fans
        count = _add_history(state, index, as_int64(state.fans[slot, k]), item, scale, count)
    for k in range(count):
        state.scratch_places[state.scratch_slots[k]] = 0
    return count


@inline_kernel
def _add_history(
    state: BlendState, index: InteractionIndex, user: int, item: int, scale: float, count: int
) -> int:
    """Add a user's baskets that have the item. However many, they weigh as `_MOST_BASKETS`."""
    path, length, found, net = state.scratch_recalled, as_int64(0), 0, 0.0
    entry = as_int64(index.chains[user, history.FIRST])
    while entry >= 0 and length < len(path):
        path[length], length = entry, length + 1
        if index.entries[entry, history.ITEM] == item:
            weight = index.kind_weights[index.entries[entry, history.KIND]]
            found, net = found + (weight > 0), net + weight
        entry = as_int64(index.entries[entry, history.OLDER])
    if net <= 0:
        return count
    scale *= min(net, _MOST_BASKETS) / found
    for k in range(length):
        own, time = index.entries[path[k]], index.entry_times[path[k]]
        if own[history.ITEM] != item or index.kind_weights[own[history.KIND]] <= 0:
            continue
        first, stop = k, k + 1
        while first and index.entry_times[path[first - 1]] == time:
            first -= 1
        while stop < length and index.entry_times[path[stop]] == time:
            stop += 1
        is_alone = stop - first == 1
        if is_alone:
            first, stop = max(k - _NEAR, 0), min(k + 1 + _NEAR, length)
        for j in range(first, stop):
            other = index.entries[path[j]]
            weight = scale * index.kind_weights[other[history.KIND]]
            if other[history.ITEM] != item:
                nearness = 0.5 / abs(j - k) if is_alone else 1.0
                count = _add(
                    state, index.locations[other[history.ITEM], 1], weight * nearness, count
                )
    return count


@inline_kernel
def _add(state: BlendState, slot: int, amount: float, count: int) -> int:
    if slot < 0 or amount <= 0:
        return count
    if not state.scratch_places[slot]:
        state.scratch_slots[count], state.scratch_parts[0, count] = slot, 0
        count = state.scratch_places[slot] = count + 1
    state.scratch_parts[0, state.scratch_places[slot] - 1] += amount
    return count
