"""Draws a position in proportion to its weight. Importing this loads LLVM."""

import numpy as np

from relfit.tensor.cpu.jit import compiled_kernel
from relfit.tensor.cpu.jit.intrinsics import (
    bit_mask,
    cast_like,
    highest_bit,
    lane_sum,
    lowest_bit,
    running_sum,
    span,
    spans,
)
from relfit.tensor.types import Array, Shape


def pick(runs: Array, ends: Array, level: float) -> int:
    """The position at which the running sum passes `level` of the total; -1 for bad weights.

    The sum is taken over whole runs of weights, and then inside one run. `runs` has a row for
    each, padded with zeros. `ends` is room for a row of one more number, of which the first is 0.
    """
    whole, negative = 0.0, 0
    for run in range(ends.shape[1] - 1):
        weights = runs[run, span(0, runs.shape[1])]
        negative |= bit_mask(weights < 0)
        whole += lane_sum(weights)
        ends[0, run + 1] = whole
    target, chosen = level * whole, 0
    for run in range(1, ends.shape[1] - 1):
        chosen += ends[0, run] <= target
    weights = runs[chosen, span(0, runs.shape[1])]
    # Rounding must not land on a weight of zero.
    positive = bit_mask(weights > 0)
    passed = positive & bit_mask(
        running_sum(weights) > cast_like(target - ends[0, chosen], weights)
    )
    place = lowest_bit(passed) if passed != 0 else highest_bit(positive)
    return chosen * runs.shape[1] + place if negative == 0 and whole > 0 and whole < np.inf else -1


def room_to_pick(width: int) -> tuple[Shape, Shape]:
    """The shapes of `runs` and of `ends`."""
    run = 16 if width <= 16 else 32 if width <= 256 else 64
    count = max(1, -(-width // run))
    return (count, run), (1, count + 1)


def pick_each(weights: Array, levels: Array) -> Array:
    """`pick` for each level, from its own row of weights or from the only one."""
    picks, (runs, ends) = np.empty(len(levels), np.int64), room_to_pick(weights.shape[1])
    _pick_each(picks, weights, levels, np.zeros(runs, weights.dtype), np.zeros(ends))
    return picks


@compiled_kernel
def _pick_each(picks: Array, weights: Array, levels: Array, runs: Array, ends: Array) -> None:
    for row in range(len(levels)):
        if row < len(weights):
            for k in spans(weights.shape[1], 16):
                runs[0, k] = weights[row, k]
        picks[row] = pick(runs, ends, levels[row])
