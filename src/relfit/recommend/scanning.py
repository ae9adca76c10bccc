"""Searches of arrays. `least` and `find` have no early exit, so as to run on the vector units."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from relfit.arrays import Codes
from relfit.kernels.jit import inline_kernel

_LARGEST = np.int32(2**31 - 1)


@inline_kernel
def least(values: Codes, count: int) -> np.int32:
    found = _LARGEST
    for place in range(count):
        found = min(found, values[place])
    return found


@inline_kernel
def find(values: Codes, count: int, wanted: np.int32) -> int:
    """The first place of a value, or -1."""
    found = _LARGEST
    for place in range(count):
        found = min(found, np.int32(place) if values[place] == wanted else _LARGEST)
    return -1 if found == _LARGEST else int(found)


@inline_kernel
def leading(falling: NDArray[Any], count: int, bound: int) -> int:
    """How many of the first `count` values reach a bound, given that they never rise."""
    first, last = 0, count
    while first < last:
        middle = (first + last) // 2
        if falling[middle] >= bound:
            first = middle + 1
        else:
            last = middle
    return first
