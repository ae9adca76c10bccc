"""SIMD intrinsics for Numba kernels. Importing this loads Numba.

The compiler finds vector instructions by itself in a long, plain loop. These are for the rest:
sums held in registers, rows a few numbers long, and searches that stop early.

Offsets count the elements of a C-contiguous array from its start, and none is checked.
"""

import math
import operator
from collections.abc import Callable
from functools import wraps
from typing import Any

import numba
from llvmlite import ir
from numba import int64, intp, types, void
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import models, overload, register_model

from relfit.kernels.jit import llvm_intrinsic

_CHOSEN = numba.config.CPU_FEATURES
_BYTES = 64 if "+avx512f" in (_CHOSEN if _CHOSEN is not None else get_host_cpu_features()) else 32
DOUBLES, SINGLES = _BYTES // 8, _BYTES // 4
"""How many lanes a register has, for numbers of 64 and of 32 bits."""

_INT = ir.IntType(32)


class Vector(types.Type):  # type: ignore[misc]
    """A register full of floats. `+`, `-` and `*` work lane by lane."""

    def __init__(self, dtype: Any):
        self.dtype, self.count = dtype, 8 * _BYTES // dtype.bitwidth
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vec: Vector):
        element = manager.lookup(vec.dtype).get_value_type()
        super().__init__(manager, vec, ir.VectorType(element, vec.count))


class _Emitter:
    """Writes the LLVM code of one call. `kinds` are its arguments' Numba types."""

    def __init__(self, context: Any, builder: Any, signature: Any):
        self.context, self.builder, self.kinds = context, builder, signature.args
        self.result = context.get_value_type(signature.return_type)

    def pointer(self, array: Any, offset: Any, to: Any, position: int = 0) -> Any:
        """The address of an offset in `array`, which is the argument at `position`."""
        data = self.context.make_array(self.kinds[position])(self.context, self.builder, array).data
        return self.builder.bitcast(self.builder.gep(data, [offset]), to.as_pointer())

    def call(self, name: str, result: Any, arguments: list[Any], **options: Any) -> Any:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.{name}")
        return self.builder.call(function, arguments, **options)

    def broadcast(self, value: Any, count: int) -> Any:
        empty = ir.VectorType(value.type, count)(ir.Undefined)
        first = self.builder.insert_element(empty, value, _INT(0))
        return self.builder.shuffle_vector(first, first, ir.VectorType(_INT, count)(None))


def _intrinsic(signature: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make an intrinsic of `write(emitter, *llvm_values)`. `signature` types a call to it."""

    def decorate(write: Callable[..., Any]) -> Callable[..., Any]:
        def generate(context: Any, builder: Any, called: Any, values: Any) -> Any:
            return write(_Emitter(context, builder, called), *values)

        return llvm_intrinsic(wraps(write)(lambda _, *kinds: (signature(*kinds), generate)))

    return decorate


def _suffix(vector: Any) -> str:
    return f"v{vector.count}{vector.element.intrinsic_name}"


@_intrinsic(lambda array, _: Vector(array.dtype)(array, intp))
def load(emit: _Emitter, array: Any, offset: Any) -> Any:
    """The numbers from `offset` on."""
    return emit.builder.load(emit.pointer(array, offset, emit.result), align=1)


@_intrinsic(lambda array, *_: Vector(array.dtype)(array, intp, intp))
def masked_load(emit: _Emitter, array: Any, offset: Any, wanted: Any) -> Any:
    """As `load`, but lanes past the first `wanted` are NaN, and their offsets are not read."""
    builder, vector = emit.builder, emit.result
    numbers = ir.VectorType(_INT, vector.count)(list(range(vector.count)))
    most = emit.broadcast(builder.trunc(wanted, _INT), vector.count)
    mask = builder.icmp_signed("<", numbers, most)
    arguments = [emit.pointer(array, offset, vector), _INT(1), mask, vector(math.nan)]
    return emit.call(f"masked.load.{_suffix(vector)}.p0", vector, arguments)


@_intrinsic(lambda array, *_: void(array, intp, Vector(array.dtype)))
def store(emit: _Emitter, array: Any, offset: Any, vec: Any) -> None:
    """Write the lanes from `offset` on."""
    emit.builder.store(vec, emit.pointer(array, offset, vec.type), align=1)


@_intrinsic(lambda *kinds: void(kinds[0], intp, intp, kinds[3], intp, intp))
def transpose(
    emit: _Emitter, source: Any, offset: Any, stride: Any, target: Any, at: Any, target_stride: Any
) -> None:
    """Copy a square a register wide, whose rows lie `stride` apart, and transpose it."""
    builder, vector = emit.builder, emit.context.get_value_type(Vector(emit.kinds[0].dtype))
    count = vector.count

    def rows(position: int, array: Any, first: Any, stride: Any) -> list[Any]:
        offsets = (builder.add(first, builder.mul(stride, stride.type(k))) for k in range(count))
        return [emit.pointer(array, each, vector, position) for each in offsets]

    square = [builder.load(row, align=1) for row in rows(0, source, offset, stride)]
    for bit in range(count.bit_length() - 1):
        # Exchange this bit of each element's row with the same bit of its column.
        step = 1 << bit
        upper = [k - step + count if k & step else k for k in range(count)]
        masks = [ir.VectorType(_INT, count)([k + shift for k in upper]) for shift in (0, step)]
        square = [
            builder.shuffle_vector(square[k & ~step], square[k | step], masks[k >> bit & 1])
            for k in range(count)
        ]
    for turned, row in zip(square, rows(3, target, at, target_stride), strict=True):
        builder.store(turned, row, align=1)


def _prefetcher(locality: int) -> Callable[..., Any]:
    @_intrinsic(lambda array, _: void(array, intp))
    def prefetch(emit: _Emitter, array: Any, offset: Any) -> None:
        pointer, for_reading, data = emit.pointer(array, offset, ir.IntType(8)), _INT(0), _INT(1)
        emit.call("prefetch.p0", ir.VoidType(), [pointer, for_reading, _INT(locality), data])

    return prefetch


prefetch = _prefetcher(3)
"""Start to fetch the cache line of an offset, which may lie outside the array."""
prefetch_l2 = _prefetcher(2)
"""The same, but only as far as the second cache, so that the first keeps what is in use."""


@_intrinsic(lambda number: Vector(number)(number))
def splat(emit: _Emitter, number: Any) -> Any:
    """One float in every lane."""
    return emit.broadcast(number, emit.result.count)


@_intrinsic(lambda vec: vec.dtype(vec))
def reduce_add(emit: _Emitter, vec: Any) -> Any:
    """The sum of the lanes."""
    name = f"vector.reduce.fadd.{_suffix(vec.type)}"
    return emit.call(name, emit.result, [emit.result(-0.0), vec], fastmath=["reassoc"])


@_intrinsic(lambda left, _: left(left, left))
def minimum(emit: _Emitter, left: Any, right: Any) -> Any:
    """The lower number of each lane. Where one is NaN, that of `left`."""
    return emit.builder.select(emit.builder.fcmp_ordered("<", right, left), right, left)


@_intrinsic(lambda vec, _: int64(vec, vec.dtype))
def abs_at_most(emit: _Emitter, vec: Any, bound: Any) -> Any:
    """A bit mask, in which bit i is set if |lane i| <= bound."""
    builder, count = emit.builder, vec.type.count
    sizes = emit.call(f"fabs.{_suffix(vec.type)}", vec.type, [vec])
    found = builder.fcmp_ordered("<=", sizes, emit.broadcast(bound, count))
    return builder.zext(builder.bitcast(found, ir.IntType(count)), emit.result)


@_intrinsic(lambda _: int64(int64))
def trailing_zeros(emit: _Emitter, bits: Any) -> Any:
    """The index of the lowest bit that is set."""
    return emit.builder.cttz(bits, cgutils.false_bit)


@_intrinsic(lambda vec, _: vec.dtype(vec, intp))
def extract(emit: _Emitter, vec: Any, lane: Any) -> Any:
    """The number in one lane."""
    return emit.builder.extract_element(vec, lane)


def _define_arithmetic(operation: Callable[[Any, Any], Any], name: str) -> None:
    @_intrinsic(lambda left, right: left(left, right))
    def apply(emit: _Emitter, left: Any, right: Any) -> Any:
        return getattr(emit.builder, name)(left, right, flags=["contract"])

    @overload(operation)
    def _(left, right):  # type: ignore[no-untyped-def]
        if isinstance(left, Vector) and left == right:
            return lambda left, right: apply(left, right)
        return None


_define_arithmetic(operator.add, "fadd")
_define_arithmetic(operator.sub, "fsub")
_define_arithmetic(operator.mul, "fmul")
