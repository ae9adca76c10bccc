"""Random draws that depend on a seed and on keys, and on nothing else.

The generator is SplitMix64 used by counter: a draw is a hash of its keys. So no state passes from
one row to the next, and any plan or number of threads gives the same numbers.
"""

import math
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from relfit.tensor.cpu import WORTH_COMPILING
from relfit.tensor.types import Array, TensorError

STEP = 0x9E3779B97F4A7C15
ROUNDS = (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)
_STEP = np.uint64(STEP)
BAD_WEIGHTS = "categorical needs finite weights of 0 or more, not all of them 0"


def states(seed: int, function: str, keys: Iterable[Array]) -> Array:
    """64 random bits for each row of `keys`. Each function has a stream of its own."""
    state = _mixed(np.array([seed % 2**64], np.uint64)) ^ np.uint64(zlib.crc32(function.encode()))
    for key in keys:
        if len(key) < WORTH_COMPILING:
            state = _absorbed(state, key.view(np.uint64))
        else:
            from relfit.tensor.cpu.jit import compiled_kernel

            old, state = np.broadcast_to(state, len(key)), np.empty(len(key), np.uint64)
            compiled_kernel(_absorb_each)(state, old, key)
    return state


def _absorbed(state: Any, key: Any) -> Array:
    return _mixed(state + (key + np.uint64(1)) * _STEP)


def _absorb_each(new: Array, old: Array, keys: Array) -> None:
    for row in range(len(new)):
        new[row] = _absorbed(old[row], keys[row])


def uniform(state: Array, *shape: int) -> Array:
    """Numbers in [0, 1): a tensor of `shape` for each state."""
    if shape:
        counters = np.arange(1, math.prod(shape) + 1, dtype=np.uint64) * _STEP
        state = _mixed(np.add.outer(state, counters)).reshape(np.shape(state) + shape)
    return np.asarray((state >> np.uint64(11)).view(np.int64) * 2.0**-53)


def normal(state: Array, *shape: int) -> Array:
    from scipy.special import ndtri

    return np.asarray(ndtri(np.maximum(uniform(state, *shape), 2.0**-54)))


def integer(count: Array, state: Array) -> Array:
    if np.min(count) < 1:
        raise TensorError(f"random_integer needs a count of 1 or more, not {np.min(count)}")
    return np.asarray((uniform(state) * count).astype(np.int64))


def categorical(weights: Array, state: Array) -> Array:
    from relfit.tensor.cpu.picking import pick_each

    levels = np.atleast_1d(uniform(state))
    stack = np.ascontiguousarray(np.atleast_2d(weights))
    picks = pick_each(stack, levels if len(levels) >= len(stack) else levels.repeat(len(stack)))
    if picks.min() < 0:
        raise TensorError(BAD_WEIGHTS)
    return picks if weights.ndim > 1 else np.asarray(picks[0])


def _mixed(bits: Array) -> Array:
    """SplitMix64's finaliser. It overwrites its argument."""
    for places, factor in ROUNDS:
        bits ^= bits >> np.uint64(places)
        bits *= np.uint64(factor)
    bits ^= bits >> np.uint64(31)
    return bits
