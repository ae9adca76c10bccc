"""The decorators that compile kernels. Importing this loads Numba, which takes about a second."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numba.extending import intrinsic, register_jitable

from relfit.kernels.cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., object])

NO_ALLOC = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

as_int64 = cast(Callable[[Any], int], np.int64)
"""Casts any integer to int64, so that a kernel that takes it is compiled for one type."""


def kernel(function: Function) -> Function:
    """Compile on first use, keep the result on disk, and release the GIL."""
    return _compiled(function, fastmath={"contract"})


def reassociating_kernel(function: Function) -> Function:
    """A kernel that may add in any order, so that its sums are vectorised."""
    return _compiled(function, fastmath={"contract", "reassoc"})


def no_alloc_kernel(function: Function) -> Function:
    """A kernel that neither makes nor returns arrays, and so need not count references to them.

    Counting them for each of a model's arrays, in each call, would take most of an event's time.
    """
    return _compiled(function, **NO_ALLOC)


def cached_jit(function: Function, package: str, **options: Any) -> Function:
    """A kernel that is kept on disk until the source of `relfit.<package>` changes."""
    dispatcher = numba.njit(nogil=True, **options)(function)
    dispatcher._cache = KernelCache(function, package, options)
    return cast(Function, dispatcher)


def _compiled(function: Function, **options: Any) -> Function:
    return cached_jit(function, function.__module__.split(".")[1], **options)


def inline_kernel(function: Function) -> Function:
    """A helper that is inlined into kernels. Python cannot call it, so it compiles sooner."""
    return cast(Function, register_jitable(forceinline=True, **NO_ALLOC)(function))


def llvm_intrinsic(define: Callable[..., Any]) -> Callable[..., Any]:
    """`define` maps the arguments' types to a signature, and a function that writes LLVM code."""
    return cast(Callable[..., Any], intrinsic(define))


def specialized(function: Any, *examples: Any) -> Callable[..., Any]:
    """A kernel compiled for the types of `examples`. It does not check its arguments' types.

    Finding the types of a model's arrays again in each call would take longer than the call.
    """
    types = tuple(map(numba.typeof, examples))
    return cast(Callable[..., Any], function.compile(types))


class _Notice(event.Listener):  # type: ignore[misc]
    """Says once, on a terminal, that compiling has begun: it takes long enough to look hung."""

    told = False

    def on_start(self, started: Any) -> None:
        is_slow = NO_ALLOC.items() <= started.data["dispatcher"].targetoptions.items()
        watched = sys.stderr and (sys.stderr.isatty() or "ipykernel" in sys.modules)
        if is_slow and watched and not _Notice.told:
            _Notice.told = True
            notice = "relfit is compiling this model for its first use. That takes some seconds."
            print(notice, file=sys.stderr, flush=True)

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _Notice())
