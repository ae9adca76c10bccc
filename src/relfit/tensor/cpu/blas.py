"""Matrix products that accumulate.

NumPy cannot add a product to a matrix in place, so these call SciPy's BLAS. Each library has its
own threads, which spin while another works: every large product must therefore come here.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import numpy as np

from relfit.runtime.threads import Threads, blas_threads
from relfit.tensor.types import Array


def limited(threads: int) -> AbstractContextManager[None]:
    """Let products use so many threads inside a block."""
    return nullcontext() if threads == Threads().partitions else blas_threads(threads)


@cache
def _routine(name: str, dtype: np.dtype[Any]) -> Callable[..., Any]:
    from scipy.linalg import get_blas_funcs

    routine: Callable[..., Any] = get_blas_funcs(name, dtype=dtype)
    return routine


def gemm(a: Array, b: Array, into: Array | None = None, scale: float = 1.0) -> Array:
    """`scale * a @ b`, added to `into` if that is given. A transposed view costs nothing."""
    (rows, depth), columns, adds = a.shape, b.shape[1], into is not None
    if into is not None and not scale:  # BLAS would skip the product, and with it any NaN.
        axpy(gemm(a, b), into, scale)
        return into
    if into is None:
        into = (np.empty if depth else np.zeros)((rows, columns), a.dtype)
    if a.size and b.size:
        # BLAS stores by column, so it is asked for the transpose, b' a'.
        flip_a, flip_b = not a.flags.c_contiguous, not b.flags.c_contiguous
        _routine("gemm", into.dtype)(
            scale, b if flip_b else b.T, a if flip_a else a.T, adds, into.T, flip_b, flip_a, True
        )
    return into


def axpy(source: Array, into: Array, scale: float) -> None:
    """`into += scale * source`, without the copy."""
    if not scale:
        into += scale * source
    elif into.size:
        _routine("axpy", into.dtype)(source.reshape(-1), into.reshape(-1), into.size, scale)
