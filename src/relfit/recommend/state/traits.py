"""How many attribute values an item shares with those that a user has had lately."""

import numpy as np

from relfit.kernels.jit import as_int64, inline_kernel
from relfit.recommend.state import history
from relfit.recommend.state.interactions import TRAITS, InteractionIndex

_DEPTH = 16


@inline_kernel
def set_profile(index: InteractionIndex, user: int, is_wanted: bool) -> bool:
    """Count the traits of the user's last items in `scratch_profile`, or clear them again.

    Returns whether there are any.
    """
    profile, found = index.scratch_profile, False
    entry = as_int64(index.chains[user, history.FIRST] if user >= 0 else -1)
    for _ in range(_DEPTH):
        if entry < 0:
            break
        if index.kind_weights[index.entries[entry, history.KIND]] > 0:
            for trait in index.traits[index.entries[entry, history.ITEM]]:
                if not trait:
                    break
                profile[trait], found = profile[trait] + 1 if is_wanted else 0, True
        entry = as_int64(index.entries[entry, history.OLDER])
    return found


@inline_kernel
def affinity(index: InteractionIndex, item: int) -> np.float32:
    """The values that the item shares with each of the profile's items, on average."""
    shared = 0
    for k in range(TRAITS):
        if not index.traits[item, k]:
            break
        shared += index.scratch_profile[index.traits[item, k]]
    return np.float32(shared / _DEPTH)
