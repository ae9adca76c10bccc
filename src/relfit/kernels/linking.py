"""Kernels that are compiled once, and that other kernels call through a pointer.

Numba copies a callee's code into each caller and optimises it again there, at each level of calls.
For a large kernel under a few levels, that takes minutes.
"""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import intrinsic, overload

from relfit.kernels.jit import NO_ALLOC, Function, no_alloc_kernel


class _Linked:
    def __init__(self, function: Callable[..., Any]):
        self.symbol = f"{function.__module__}.{function.__name__}"
        self.kernel: Any = no_alloc_kernel(function)
        self.entry, self.signature = self.kernel, cast(Any, None)
        self.address = np.zeros(1, np.int64)
        binding.add_symbol(self.symbol, self.address.ctypes.data)

    def generate(self, context: Any, builder: Any, called: Any, values: Any) -> Any:
        given = zip(cgutils.unpack_tuple(builder, values[0]), called.args[0], strict=True)
        result, wanted = self.signature.return_type, self.signature.args
        arguments = [context.cast(builder, *x, to) for x, to in zip(given, wanted, strict=True)]
        if (cell := builder.module.globals.get(self.symbol)) is None:
            cell = ir.GlobalVariable(builder.module, ir.IntType(64), self.symbol)
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, address := builder.load(cell))):
            context.call_conv.return_user_exc(builder, RuntimeError, (f"link {self.symbol}",))
        pointer = context.call_conv.get_function_type(result, wanted).as_pointer()
        function = builder.inttoptr(address, pointer)
        status, value = context.call_conv.call_function(
            builder, function, result, wanted, arguments
        )
        with cgutils.if_unlikely(builder, status.is_error):
            context.call_conv.return_status_propagate(builder, status)
        return value


_LINKED: dict[Callable[..., Any], _Linked] = {}


def linked_kernel(function: Function) -> Function:
    """A `no_alloc_kernel` of one signature. `link` it before any of its callers is used.

    From then on, a call from Python does not check its arguments' types.
    """
    linked = _Linked(function)

    def call(*arguments: Any) -> Any:
        return linked.entry(*arguments)

    @intrinsic  # type: ignore[untyped-decorator]
    def through_pointer(typing: Any, arguments: Any) -> Any:
        return linked.signature.return_type(arguments), linked.generate

    @overload(call, jit_options=NO_ALLOC | {"forceinline": True})
    def _compiled(*arguments):  # type: ignore[no-untyped-def]
        return lambda *arguments: through_pointer(arguments)

    _LINKED[call] = linked
    return cast(Function, call)


def link(function: Callable[..., Any], *examples: Any) -> None:
    """Compile a `linked_kernel` for the types of `examples`, or load it from the cache."""
    linked, types = _LINKED[function], tuple(map(numba.typeof, examples))
    linked.entry = linked.kernel.compile(types)
    compiled = linked.kernel.overloads[types]
    linked.signature = compiled.signature
    linked.address[0] = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
