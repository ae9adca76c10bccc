"""Compiled kernels and matrix products for the processor."""

import numpy as np

from relfit.tensor.types import Array

WORTH_COMPILING = 1 << 15
"""Below this many elements, loading Numba would cost more than it saves."""


def read_only(array: Array) -> Array:
    """Numba would compile again for an array that can be written, or that is not contiguous."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
