"""How the kernels that run for every event are compiled.

They neither make nor return arrays, and so need not count references to them. Counting them for
each of a model's arrays, in each call, would take most of an event's time.
"""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from numba.extending import register_jitable

from relfit.compiling import Function

LEAN = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_SOURCES = zlib.crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.rglob("*.py")))))

wide = cast(Callable[[Any], int], np.int64)
"""Any integer as one type, so that the kernel that takes it is compiled once."""


def lean_kernel(function: Function) -> Function:
    """A kernel that Python calls."""
    # Numba's cache watches the kernel's own file alone, and files it under this name.
    function.__qualname__ += f"_{_SOURCES:08x}"
    return cast(Function, numba.njit(cache=True, nogil=True, **LEAN)(function))


def inner_kernel(function: Function) -> Function:
    """A part of other kernels. With no entry for Python, it compiles far sooner."""
    return cast(Function, register_jitable(forceinline=True, **LEAN)(function))


def entry_point(function: Any, *examples: Any) -> Callable[..., Any]:
    """A kernel for arguments of exactly these types, which it then takes on trust.

    Finding the types of a model's arrays again in each call would take longer than the call.
    """
    types = tuple(map(numba.typeof, examples))
    return cast(Callable[..., Any], function.compile(types))
