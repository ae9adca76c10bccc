"""How the kernels that run for every event are compiled."""

from collections.abc import Callable
from typing import Any, cast

import numba

from relfit.compiling import Function


def lean_kernel(function: Function) -> Function:
    """A `kernel` that neither makes nor returns arrays, and so need not count references to them.

    Counting them for each of a model's arrays, in each call, would take most of an event's time.
    """
    options = {"error_model": "numpy", "_nrt": False, "forceinline": True}
    return cast(Function, numba.njit(cache=True, nogil=True, **options)(function))


def entry_point(function: Any, *examples: Any) -> Callable[..., Any]:
    """A kernel for arguments of exactly these types, which it then takes on trust.

    Finding the types of a model's arrays again in each call would take longer than the call.
    """
    types = tuple(map(numba.typeof, examples))
    return cast(Callable[..., Any], function.compile(types))
