"""Counts of items that co-occur in users' histories, for a fixed number of neighbours an item."""

import numpy as np

from relfit.kernels.jit import inline_kernel
from relfit.recommend.rankers.blend.state import LINK_ROWS, NEIGHBOURS, BlendState, Floats32
from relfit.recommend.state.search import find, minimum

# The rows of an item's `links`: how often a neighbour came directly after it, further after,
# before, and after its last `_RECENT_EVENTS` events; and the neighbour's priority against eviction.
NEXT, LATER, BEFORE, RECENT, PRIORITY = range(LINK_ROWS)

_RECENT_EVENTS = 16.0
_MIN_RECENT = np.float32(1e-6)


@inline_kernel
def count(
    state: BlendState, earlier: int, later: int, between: int, amount: float, is_recent: bool
) -> None:
    """Count two items of one user, by amount / (1 + the number of items `between`)."""
    nearness, recent = 1 / (1 + between), state.links[earlier, RECENT]
    decay = np.float32(1 - amount / _RECENT_EVENTS)
    for k in range(NEIGHBOURS if is_recent and not between else 0):
        recent[k] = recent[k] * decay if recent[k] > _MIN_RECENT else np.float32(0)
    position = _add_link(state, earlier, later, LATER if between else NEXT, amount * nearness)
    recent[position] += is_recent * amount * nearness**2
    _add_link(state, later, earlier, BEFORE, amount * nearness)


@inline_kernel
def count_mates(state: BlendState, one: int, other: int, amount: float) -> None:
    """Count two items of one basket, each as both before and after the other."""
    for slot, mate in (one, other), (other, one):
        position = _add_link(state, slot, mate, LATER, amount)
        state.links[slot, BEFORE, position] += amount
        state.links[slot, PRIORITY, position] += amount


@inline_kernel
def link_features(links: Floats32, k: int, events: float) -> tuple[np.float32, ...]:
    """The kth neighbour's four counts, and its co-occurrences beyond one, which may be chance.

    The recent count is scaled up to all the `events` of the item that has the links.
    """
    following, later, before = links[NEXT, k], links[LATER, k], links[BEFORE, k]
    recent = links[RECENT, k] * np.float32(1 + events / _RECENT_EVENTS)
    repeated = max(following + later + before - np.float32(1), np.float32(0))
    return following, later, before, recent, repeated


@inline_kernel
def _add_link(state: BlendState, slot: int, other: int, row: int, amount: float) -> int:
    """Add to a link's count, and return its position among the item's neighbours.

    A new neighbour evicts the one of least priority and inherits that, as in Space-Saving (Metwally
    et al., 2005). So a frequent neighbour is sure to stay, and a stale one is evicted in time.
    """
    neighbours, links = state.neighbours[slot], state.links[slot]
    position = find(neighbours, NEIGHBOURS, np.int32(other))
    if position < 0:
        # The bits of floats that are not negative order as the floats do.
        priorities = links[PRIORITY].view(np.int32)
        position = find(priorities, NEIGHBOURS, minimum(priorities, NEIGHBOURS))
        neighbours[position] = other
        for cleared in range(PRIORITY):
            links[cleared, position] = 0
    links[row, position] += amount
    links[PRIORITY, position] += amount
    return position
