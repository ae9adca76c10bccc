"""Matrix products that accumulate.

NumPy cannot add a product to a matrix in place, so these call SciPy's BLAS. Each library has its
own threads, which spin while the other works: every large product must therefore come here.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from relfit.tensor.signature import Array


@cache
def _routine(name: str, dtype: np.dtype[Any]) -> Callable[..., Any]:
    from scipy.linalg import get_blas_funcs

    routine: Callable[..., Any] = get_blas_funcs(name, dtype=dtype)
    return routine


def gemm(a: Array, b: Array, into: Array | None = None, scale: float = 1.0) -> Array:
    """`scale * a @ b`, added to `into` if that is given. A transposed view costs nothing."""
    kept = 1.0
    if into is not None and not scale:  # BLAS would skip the product, and with it any NaN.
        axpy(gemm(a, b), into, scale)
        return into
    if into is None:
        if not a.size:
            return np.zeros((a.shape[0], b.shape[1]), a.dtype)
        into, kept = np.empty((a.shape[0], b.shape[1]), a.dtype), 0.0
    if a.size and b.size:
        # BLAS stores by column, so it is asked for the transpose, b' a'.
        flip_a, flip_b = not a.flags.c_contiguous, not b.flags.c_contiguous
        _routine("gemm", into.dtype)(
            scale, b if flip_b else b.T, a if flip_a else a.T, kept, into.T, flip_b, flip_a, True
        )
    return into


def axpy(source: Array, into: Array, scale: float) -> None:
    """`into += scale * source`, without the copy."""
    if not scale:
        into += scale * source
    elif into.size:
        _routine("axpy", into.dtype)(source.reshape(-1), into.reshape(-1), into.size, scale)


@cache
def _libraries() -> ThreadpoolController:
    _routine("gemm", np.dtype(np.float64))  # A library that is not yet loaded cannot be limited.
    return ThreadpoolController()


def limited(threads: int) -> AbstractContextManager[object]:
    """Hold BLAS to so many threads inside a block."""
    limit: AbstractContextManager[object] = _libraries().limit(limits=threads, user_api="blas")
    return limit
