"""Which items come near each other in users' histories: a fixed number of neighbours an item."""

import numpy as np

from relfit.kernels.jit import inline_kernel
from relfit.recommend.blend.state import BEFORE, CLAIM, LATELY, LATER, NEIGHBOURS, NEXT, Model
from relfit.recommend.scanning import find, least

SPAN = 16.0
"""`LATELY` counts what came after about this many of an item's last events."""
_FADING = np.float32(1 - 1 / SPAN)
_FORGOTTEN = np.float32(1e-6)


@inline_kernel
def count(model: Model, earlier: int, later: int, between: int) -> None:
    """Count two items of one user, with `between` others between them. Nearer counts for more."""
    nearness, lately = 1 / (1 + between), model.links[earlier, LATELY]
    for place in range(0 if between else NEIGHBOURS):
        lately[place] = lately[place] * _FADING if lately[place] > _FORGOTTEN else np.float32(0)
    place = _link(model, earlier, later, LATER if between else NEXT, nearness)
    lately[place] += nearness**2
    _link(model, later, earlier, BEFORE, nearness)


@inline_kernel
def _link(model: Model, slot: int, other: int, kind: int, amount: float) -> int:
    """A newcomer takes over the weakest claim, as in Space-Saving (Metwally et al., 2005).

    So claims keep rising: a frequent neighbour is sure of a place, and a stale one loses it.
    """
    neighbours, links = model.neighbours[slot], model.links[slot]
    place = find(neighbours, NEIGHBOURS, np.int32(other))
    if place < 0:
        # The bits of floats that are not negative order as the floats do.
        claims = links[CLAIM].view(np.int32)
        place = find(claims, NEIGHBOURS, least(claims, NEIGHBOURS))
        neighbours[place] = other
        for own in range(CLAIM):
            links[own, place] = 0
    links[kind, place] += amount
    links[CLAIM, place] += amount
    return place
