"""Matrix products that accumulate.

NumPy cannot add a product to a matrix in place, so these call SciPy's BLAS. With AVX-512, large
products go to `crew` and `panels` instead, which are a quarter faster there. Each library has its
own threads, which spin while another works: every large product must therefore come here.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from relfit.kernels.processor import chosen_target
from relfit.runtime.threads import Threads, blas_threads
from relfit.tensor.types import Array

if TYPE_CHECKING:
    from relfit.tensor.cpu.blas.crew import Crew

# Up to this many multiplications BLAS is quick and stays on one thread, and Numba is not needed.
_SMALL_PRODUCT = 1_000_000
_NARROWEST = 8


@dataclass
class _Allowance:
    threads: int
    endings: ExitStack
    crews: "dict[np.dtype[Any], Crew]" = field(default_factory=dict)


class _OfThisThread(threading.local):
    """Outside `limited`, as on a worker or on a thread of DuckDB's, a crew has no helpers."""

    def __init__(self) -> None:
        self.allowance = _Allowance(1, ExitStack())


_current = _OfThisThread()


@contextmanager
def limited(threads: int) -> Iterator[None]:
    """Let the products of this thread use so many threads inside a block."""
    with ExitStack() as endings:
        if threads != Threads().partitions:
            endings.enter_context(blas_threads(threads))
        endings.callback(setattr, _current, "allowance", _current.allowance)
        _current.allowance = _Allowance(threads, endings)
        yield


def _crew(dtype: np.dtype[Any]) -> "Crew":
    allowance = _current.allowance
    if dtype not in allowance.crews:
        from relfit.tensor.cpu.blas.crew import Crew

        allowance.crews[dtype] = Crew(allowance.threads, dtype)
        if allowance.threads > 1:
            allowance.endings.enter_context(blas_threads(1))
            allowance.endings.callback(allowance.crews[dtype].close)
    return allowance.crews[dtype]


@cache
def has_wide_registers() -> bool:
    """Whether the processor has AVX-512, and Numba has not been told to compile for another."""
    features = chosen_target()[1]
    if features is not None and "+avx512f" not in features:
        return False
    extensions = np.show_config("dicts")["SIMD Extensions"]
    return "X86_V4" in [*extensions.get("baseline", ()), *extensions.get("found", ())]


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
    is_large = rows * depth * columns > _SMALL_PRODUCT and min(rows, depth, columns) >= _NARROWEST
    if is_large and into.flags.carray and has_wide_registers():
        crew = _crew(into.dtype)
        crew.gemm(_plain(a, into.dtype), _plain(b, into.dtype), into, scale, adds)
    elif a.size and b.size:
        # BLAS stores by column, so it is asked for the transpose, b' a'.
        flip_a, flip_b = not a.flags.c_contiguous, not b.flags.c_contiguous
        _routine("gemm", into.dtype)(
            scale, b if flip_b else b.T, a if flip_a else a.T, adds, into.T, flip_b, flip_a, True
        )
    return into


def _plain(matrix: Array, dtype: np.dtype[Any]) -> Array:
    return matrix if matrix.flags.forc and matrix.dtype == dtype else np.array(matrix, dtype)


def axpy(source: Array, into: Array, scale: float) -> None:
    """`into += scale * source`, without the copy."""
    if not scale:
        into += scale * source
    elif into.size:
        _routine("axpy", into.dtype)(source.reshape(-1), into.reshape(-1), into.size, scale)
