"""How every kernel is compiled. Importing this loads Numba, so do it only where it pays."""

from collections.abc import Callable
from typing import TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., object])


def kernel(function: Function) -> Function:
    """Compile on first use, keep the result on disk, and run without Python's lock."""
    return cast(Function, numba.njit(cache=True, nogil=True, fastmath={"contract"})(function))


def summing_kernel(function: Function) -> Function:
    """A kernel that may add in any order, so that its sums use the vector units."""
    options = {"contract", "reassoc"}
    return cast(Function, numba.njit(cache=True, nogil=True, fastmath=options)(function))
