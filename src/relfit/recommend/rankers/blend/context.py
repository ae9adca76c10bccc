"""What a list needs of its user's history: each item once, with its weight and its recency."""

import numpy as np

from relfit.kernels.jit import as_int64, inline_kernel
from relfit.recommend.rankers.blend import state as s
from relfit.recommend.rankers.blend.state import BlendState
from relfit.recommend.state import history
from relfit.recommend.state.interactions import InteractionIndex

RECENT_EVENTS = 48  # as many as are read if the user's own items will not be listed
_SLOW_DECAY, _FAST_DECAY = np.float32(0.97), np.float32(0.75)  # for each basket
_NEGLIGIBLE = np.float32(1e-12)


@inline_kernel
def recall(state: BlendState, index: InteractionIndex, user: int, depth: int) -> tuple[int, int]:
    """Put the items of a user's last `depth` events into `scratch_recalled`, the latest first.

    In `scratch_habits` go the sum of each one's weights (NET), that sum under two decays (SLOW and
    FAST), and, of its last basket, how many baskets and items are later (LAST and POSITION), and
    how many items it adds (COMPANY). Returns the numbers of items and of baskets.
    """
    slots, habits, places = state.scratch_recalled, state.scratch_habits, state.scratch_places
    count = baskets = first = as_int64(0)
    slow, fast, time = 1 / _SLOW_DECAY, 1 / _FAST_DECAY, np.nan
    entry = as_int64(index.chains[user, history.FIRST] if user >= 0 else -1)
    for _ in range(depth):
        if entry < 0:
            break
        own = index.entries[entry]
        slot = index.locations[own[history.ITEM], 1]
        weight = np.float32(index.kind_weights[own[history.KIND]])
        if slot >= 0 and weight != 0:
            if index.entry_times[entry] != time:
                for k in range(first, count):
                    habits[s.COMPANY, k] = count - first
                time, first, baskets = index.entry_times[entry], count, baskets + 1
                slow, fast = slow * _SLOW_DECAY, max(fast * _FAST_DECAY, _NEGLIGIBLE)
            if not places[slot]:
                habits[s.NET, count] = habits[s.SLOW, count] = habits[s.FAST, count] = 0
                habits[s.LAST, count], habits[s.POSITION, count] = baskets - 1, first
                slots[count], places[slot], count = slot, count + 1, count + 1
            k = places[slot] - 1
            habits[s.NET, k] += weight
            habits[s.SLOW, k] += weight * slow
            habits[s.FAST, k] += weight * fast
        entry = as_int64(own[history.OLDER])
    for k in range(first, count):
        habits[s.COMPANY, k] = count - first
    for k in range(count):
        places[slots[k]] = 0
    return count, baskets


@inline_kernel
def liking(state: BlendState, k: int) -> np.float32:
    """From −1 to 1, for the kth recalled item. A return cancels a purchase of the same weight."""
    return np.float32(min(max(state.scratch_habits[s.NET, k], -1), 1))


@inline_kernel
def repeat_rate(state: BlendState, mode: int) -> float:
    """The share of recent choices, among those that a list of this mode allows, of an own item."""
    return float(state.repeats[mode, 0] / (state.repeats[mode, 1] + 1))
