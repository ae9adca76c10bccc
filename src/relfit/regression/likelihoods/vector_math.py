"""Functions of short arrays, for kernels. Unlike calls of the C library, these are vectorised."""

import math

import numpy as np
from numpy.typing import NDArray

from relfit.arrays import Floats
from relfit.kernels.jit import kernel

_MIN_EXPONENT = -700.0
# ln 2 in two parts, of which the first has so few bits that its multiples are exact.
_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(13, -1, -1))
_ATANH_POWERS = tuple(float(power) for power in range(29, 0, -4))


@kernel
def exp_in_place(x: Floats, bits: NDArray[np.int64]) -> None:
    """For x <= 0, as 2^n exp(r). `bits` is scratch space."""
    for i in range(len(x)):
        value = _MIN_EXPONENT if x[i] < _MIN_EXPONENT else x[i]
        n = np.floor(value * (1 / _LN2_HIGH) + 0.5)
        r, series = value - n * _LN2_HIGH - n * _LN2_LOW, 0.0
        for coefficient in _EXP_SERIES:
            series = series * r + coefficient
        x[i], bits[i] = series, (np.int64(np.int32(n)) + 1023) << 52
    powers = bits.view(np.float64)
    for i in range(len(x)):
        x[i] *= powers[i]


@kernel
def log1p_in_place(x: Floats) -> None:
    """For x from 0 to 1, as 2 atanh(x / (2 + x)). Two short series overlap better than one."""
    for i in range(len(x)):
        s, even, odd = np.divide(x[i], 2 + x[i]), 0.0, 0.0
        square = s * s
        for power in _ATANH_POWERS:
            even = even * (square * square) + np.divide(1, power)
            odd = odd * (square * square) + np.divide(1, power + 2)
        x[i] = 2 * s * (even + square * odd)
