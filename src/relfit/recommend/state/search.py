"""Searches of an array's first `count` values. The linear ones never exit early, to vectorise."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from relfit.arrays import Codes
from relfit.kernels.jit import inline_kernel

_LARGEST = np.int32(2**31 - 1)


@inline_kernel
def minimum(values: Codes, count: int) -> np.int32:
    found = _LARGEST
    for position in range(count):
        found = min(found, values[position])
    return found


@inline_kernel
def find(values: Codes, count: int, wanted: np.int32) -> int:
    """The first position of a value, or -1."""
    found = _LARGEST
    for position in range(count):
        found = min(found, np.int32(position) if values[position] == wanted else _LARGEST)
    return -1 if found == _LARGEST else int(found)


@inline_kernel
def count_at_least(descending: NDArray[Any], count: int, bound: int) -> int:
    """How many of the values are at least `bound`, by binary search."""
    first, last = 0, count
    while first < last:
        middle = (first + last) // 2
        if descending[middle] >= bound:
            first = middle + 1
        else:
            last = middle
    return first
