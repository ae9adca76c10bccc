"""Which items come near each other in users' histories: a fixed number of neighbours an item."""

from relfit.recommend.blend.state import NEIGHBOURS, Model
from relfit.recommend.compiling import inner_kernel

# A link's counts: the neighbour came next, came later, came before; and its claim to its place.
NEXT, LATER, BEFORE, CLAIM = range(4)


@inner_kernel
def count(model: Model, earlier: int, later: int, between: int) -> None:
    """Count two items of one user, with `between` others between them. Nearer counts for more."""
    nearness = 1 / (1 + between)
    _link(model, earlier, later, LATER if between else NEXT, nearness)
    _link(model, later, earlier, BEFORE, nearness)


@inner_kernel
def _link(model: Model, slot: int, other: int, kind: int, amount: float) -> None:
    """A newcomer takes over the weakest claim, as in Space-Saving (Metwally et al., 2005).

    So claims keep rising: a frequent neighbour is sure of a place, and a stale one loses it.
    """
    neighbours, links = model.neighbours, model.links
    found = -1
    for place in range(NEIGHBOURS):
        found = max(found, place if neighbours[slot, place] == other else -1)
    if found < 0:
        found, least = 0, links[slot, CLAIM, 0]
        for place in range(NEIGHBOURS):
            if links[slot, CLAIM, place] < least:
                found, least = place, links[slot, CLAIM, place]
        neighbours[slot, found] = other
        links[slot, NEXT, found] = links[slot, LATER, found] = links[slot, BEFORE, found] = 0
    links[slot, kind, found] += amount
    links[slot, CLAIM, found] += amount
