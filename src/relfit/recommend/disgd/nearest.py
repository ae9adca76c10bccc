"""A queue of numbers by their distance from 0, for a caller that wants only the first few.

Its first line holds the distances, and its second the least of each block of them. They are kept
as their bits, which order as the floats do, since the least of integers is far quicker to find.
"""

import numpy as np
from numpy.typing import NDArray

from relfit.arrays import Codes
from relfit.kernels.jit import inline_kernel
from relfit.recommend.scanning import find, least

_BLOCK = 64
_GONE = np.float32(np.inf).view(np.int32)  # NaN's bits are greater still


def with_room(size: int) -> Codes:
    return np.zeros((2, size + _BLOCK), np.int32)


@inline_kernel
def arrange(queue: Codes, numbers: NDArray[np.float32], size: int) -> None:
    distances, blocks = queue[0], -(-size // _BLOCK)
    for place in range(size):
        distances[place] = np.float32(abs(numbers[place])).view(np.int32)
    distances[size : blocks * _BLOCK] = _GONE
    for block in range(blocks):
        queue[1, block] = least(distances[block * _BLOCK :], _BLOCK)


@inline_kernel
def pop(queue: Codes, size: int) -> tuple[int, float]:
    """Take out the nearest number, and give its place, or -1, and its distance."""
    blocks = -(-size // _BLOCK)
    nearest = least(queue[1], blocks)
    if nearest >= _GONE:
        return -1, np.inf
    block = find(queue[1], blocks, nearest)
    distances = queue[0, block * _BLOCK :]
    place = find(distances, _BLOCK, nearest)
    distances[place] = _GONE
    queue[1, block] = least(distances, _BLOCK)
    return block * _BLOCK + place, float(np.int32(nearest).view(np.float32))
