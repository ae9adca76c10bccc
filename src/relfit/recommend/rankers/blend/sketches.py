"""Two sums of random ±1 vectors for each item, whose cosines tell which items go together.

In the first, a vector stands for a user, so a cosine estimates that of two items' sets of users. In
the second, it stands for a stretch of a user's history, and earlier users fade. So it is high for
items that have lately been chosen near each other, at a longer range than `transitions` can keep.
Dot products are of integers, so they are the same in any order, and on any processor.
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
_NEGLIGIBLE = 0.05
_WORDS = SKETCH // 32
_STRETCHES = 4 * 1.5 ** np.arange(_WORDS)  # their lengths in events, for each word of a sketch
_FADING, _STEP = np.float32(0.9), 16
_ROUNDED_LENGTH = 2047


@inline_kernel
def add_user(sketches: Sketches, facts: s.Floats32, user: int, position: int) -> None:
    """Add a user for whom the item is the event at this position."""
    users, stretches, largest = sketches[0], sketches[1], 0
    for word in range(_WORDS):
        own = user * _WORDS + word + 1
        stretch = as_int64(position / _STRETCHES[word] + word * 0.37) + 1
        bits, near = np.uint32(hash64(own)), np.uint32(hash64(own + (stretch << 40)))
        for bit in range(32):
            k = 32 * word + bit
            users[k] += 2 * (bits >> bit & 1) - 1
            faded = np.int32(np.rint(np.float32(stretches[k]) * _FADING))
            stretches[k] = min(max(faded + _STEP * (2 * (near >> bit & 1) - 1), -127), 127)
    for k in range(SKETCH):
        largest = max(largest, abs(users[k]))
    for k in range(SKETCH if largest >= 127 else 0):
        users[k] = int(users[k] / 2)
    for which in range(s.SKETCHES):
        square, sketch = np.int32(0), sketches[which]
        for k in range(SKETCH):
            square = np.int32(square + np.int32(sketch[k]) * np.int32(sketch[k]))
        facts[s.INVERSE_NORMS + which] = 1 / math.sqrt(max(int(square), 1))


@inline_kernel
def set_tastes(state: BlendState, which: int, recalled: int) -> None:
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
            weight *= context.liking(state, item) * state.facts[slot, s.INVERSE_NORMS + which]
            sketch = state.sketches[slot, which]
            for k in range(SKETCH):
                sums[k] += weight * np.float32(sketch[k])
        # Their length is at most `_DEPTH`, so its square fits 32 bits.
        square = np.int32(0)
        for k in range(SKETCH):
            coarse = np.int32(sums[k] * np.float32(1024))
            square = np.int32(square + coarse * coarse)
        scale = np.float32(_ROUNDED_LENGTH * 1024 / math.sqrt(max(int(square), SKETCH)))
        for k in range(SKETCH):
            rounded[k] = np.int32(sums[k] * scale)


@inline_kernel
def cosine(state: BlendState, which: int, slot: int, taste: int) -> np.float32:
    sketch, rounded, dot = state.sketches[slot, which], state.scratch_rounded[taste], np.int32(0)
    for k in range(SKETCH):
        dot = np.int32(dot + np.int32(sketch[k]) * np.int32(rounded[k]))
    scale: np.float32 = state.facts[slot, s.INVERSE_NORMS + which] / np.float32(_ROUNDED_LENGTH)
    return np.float32(dot) * scale
