"""A priority queue of floats by absolute value, for a caller that pops only the first few.

Row 0 holds the absolute values, and row 1 the minimum of each block of them. They are kept as
their bits, which order as the floats do, since the minimum of integers is far quicker to find.
"""

import numpy as np
from numpy.typing import NDArray

from relfit.arrays import Codes
from relfit.kernels.jit import inline_kernel
from relfit.recommend.state.search import find, minimum

_BLOCK = 64
_POPPED = np.float32(np.inf).view(np.int32)  # NaN's bits are greater still


def new_queue(size: int) -> Codes:
    return np.zeros((2, size + _BLOCK), np.int32)


@inline_kernel
def build(queue: Codes, numbers: NDArray[np.float32], size: int) -> None:
    distances, blocks = queue[0], -(-size // _BLOCK)
    for position in range(size):
        distances[position] = np.float32(abs(numbers[position])).view(np.int32)
    distances[size : blocks * _BLOCK] = _POPPED
    for block in range(blocks):
        queue[1, block] = minimum(distances[block * _BLOCK :], _BLOCK)


@inline_kernel
def pop(queue: Codes, size: int) -> tuple[int, float]:
    """Remove the number nearest to 0. Returns its position, or -1, and its absolute value."""
    blocks = -(-size // _BLOCK)
    nearest = minimum(queue[1], blocks)
    if nearest >= _POPPED:
        return -1, np.inf
    block = find(queue[1], blocks, nearest)
    distances = queue[0, block * _BLOCK :]
    position = find(distances, _BLOCK, nearest)
    distances[position] = _POPPED
    queue[1, block] = minimum(distances, _BLOCK)
    return block * _BLOCK + position, float(np.int32(nearest).view(np.float32))
