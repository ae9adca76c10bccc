"""An item's sketch is the sum of its users' random ±1 vectors.

The cosine of two sketches estimates that of the two sets of users, to about 1 / √SKETCH. The sums
are of integers, so they are the same in any order, and on any processor.
"""

import math

import numpy as np
from numpy.typing import NDArray

from relfit.kernels.jit import as_int64, inline_kernel
from relfit.recommend.rankers.blend import context
from relfit.recommend.rankers.blend import state as s
from relfit.recommend.rankers.blend.state import SKETCH, TASTES, BlendState
from relfit.recommend.state.interactions import hash64

Sketches = NDArray[np.int8]

_DECAYS = np.array([0.3, 0.8, 0.97])  # of a taste, for each later item
_DEPTH = 32
_WEIGHTS = (_DECAYS[:, None] ** np.arange(_DEPTH)).astype(np.float32)
_NEGLIGIBLE = 0.01
_ROUNDED_LENGTH = 2047


@inline_kernel
def add_user(sketch: Sketches, user: int) -> float:
    """Returns 1 / its length. One that would overflow is halved, and so follows its new users."""
    largest = 0
    for word in range(SKETCH // 64):
        bits = as_int64(hash64(user * (SKETCH // 64) + word + 1))
        for bit in range(64):
            sketch[64 * word + bit] += 2 * (bits >> bit & 1) - 1
    for k in range(SKETCH):
        largest = max(largest, abs(sketch[k]))
    for k in range(SKETCH if largest >= 127 else 0):
        sketch[k] = int(sketch[k] / 2)
    square = np.int32(0)
    for k in range(SKETCH):
        square = np.int32(square + np.int32(sketch[k]) * np.int32(sketch[k]))
    return 1 / math.sqrt(max(int(square), 1))


@inline_kernel
def set_tastes(state: BlendState, recalled: int) -> None:
    """Three moving averages of the recalled items' unit sketches, each scaled to one length."""
    for taste in range(TASTES):
        sums, rounded = state.scratch_tastes[taste], state.scratch_rounded[taste]
        for k in range(SKETCH):
            sums[k] = 0
        for item in range(min(recalled, _DEPTH)):
            weight = _WEIGHTS[taste, int(state.scratch_habits[s.POSITION, item])]
            if weight < _NEGLIGIBLE:
                break
            slot = state.scratch_recalled[item]
            weight *= context.liking(state, item) * state.facts[slot, s.INVERSE_NORM]
            sketch = state.sketches[slot]
            for k in range(SKETCH):
                sums[k] += weight * np.float32(sketch[k])
        # No sum exceeds `_DEPTH` in size, nor does their length.
        square = np.int32(0)
        for k in range(SKETCH):
            coarse = np.int32(sums[k] * np.float32(1024))
            square = np.int32(square + coarse * coarse)
        scale = np.float32(_ROUNDED_LENGTH * 1024 / math.sqrt(max(int(square), SKETCH)))
        for k in range(SKETCH):
            rounded[k] = np.int32(sums[k] * scale)


@inline_kernel
def cosines(state: BlendState, slot: int) -> tuple[np.float32, np.float32, np.float32]:
    sketch, tastes = state.sketches[slot], state.scratch_rounded
    first = second = third = np.int32(0)
    for k in range(SKETCH):
        value = np.int32(sketch[k])
        first = np.int32(first + value * np.int32(tastes[0, k]))
        second = np.int32(second + value * np.int32(tastes[1, k]))
        third = np.int32(third + value * np.int32(tastes[2, k]))
    scale = state.facts[slot, s.INVERSE_NORM] / np.float32(_ROUNDED_LENGTH)
    return np.float32(first) * scale, np.float32(second) * scale, np.float32(third) * scale
