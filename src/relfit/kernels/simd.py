"""SIMD intrinsics for Numba kernels. Importing this loads Numba.

The compiler finds vector instructions by itself in a long, plain loop. These are for the rest:
sums held in registers, rows a few numbers long, and searches that stop early.

Offsets count the elements of a C-contiguous array from its start, and none is checked.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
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
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vec: Vector):
        element = manager.lookup(vec.dtype).get_value_type()
        super().__init__(manager, vec, ir.VectorType(element, vec.count))


def _pointer(context: Any, builder: Any, kind: Any, arguments: Any, to: Any) -> Any:
    """The address of an offset, where `arguments` start with the array and that offset."""
    array, offset, *_ = arguments
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), to.as_pointer())


def _llvm(builder: Any, name: str, result: Any, arguments: list[Any], **options: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}")
    return builder.call(function, arguments, **options)


def _broadcast(builder: Any, value: Any, count: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, count)(ir.Undefined), value, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, count)(None))


def _suffix(vec: Vector) -> str:
    return f"v{vec.count}f{vec.dtype.bitwidth}"


@llvm_intrinsic
def lane_count(_: Any, array: Any) -> Any:
    """How many of this array's numbers fill a register."""

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.get_constant(types.intp, Vector(array.dtype).count)

    return types.intp(array), write


@llvm_intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """The numbers from `offset` on."""

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        return builder.load(_pointer(context, builder, array, arguments, vector), align=1)

    return Vector(array.dtype)(array, types.intp), write


@llvm_intrinsic
def masked_load(_: Any, array: Any, offset: Any, wanted: Any) -> Any:
    """As `load`, but lanes past the first `wanted` are NaN, and their offsets are not read."""

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        numbers = ir.VectorType(_INT, vector.count)(list(range(vector.count)))
        most = _broadcast(builder, builder.trunc(arguments[2], _INT), vector.count)
        mask = builder.icmp_signed("<", numbers, most)
        pointer, rest = _pointer(context, builder, array, arguments, vector), vector(math.nan)
        name = f"masked.load.{_suffix(signature.return_type)}.p0"
        return _llvm(builder, name, vector, [pointer, _INT(1), mask, rest])

    return Vector(array.dtype)(array, types.intp, types.intp), write


@llvm_intrinsic
def store(_: Any, array: Any, offset: Any, vec: Any) -> Any:
    """Write the lanes from `offset` on."""

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _pointer(context, builder, array, arguments, arguments[2].type)
        builder.store(arguments[2], pointer, align=1)

    return types.void(array, types.intp, Vector(array.dtype)), write


@llvm_intrinsic
def transpose(
    _: Any, source: Any, offset: Any, stride: Any, target: Any, new_offset: Any, new_stride: Any
) -> Any:
    """Copy a square a register wide, whose rows lie `stride` apart, and transpose it."""

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = context.get_value_type(Vector(source.dtype))
        count = vector.count

        def rows(kind: Any, array: Any, offset: Any, stride: Any) -> list[Any]:
            offsets = (
                builder.add(offset, builder.mul(stride, stride.type(k))) for k in range(count)
            )
            return [_pointer(context, builder, kind, (array, each), vector) for each in offsets]

        square = [builder.load(row, align=1) for row in rows(source, *arguments[:3])]
        for bit in range(count.bit_length() - 1):
            # Exchange this bit of each element's row with the same bit of its column.
            step = 1 << bit
            upper = [k - step + count if k & step else k for k in range(count)]
            masks = [ir.VectorType(_INT, count)([k + shift for k in upper]) for shift in (0, step)]
            square = [
                builder.shuffle_vector(square[k & ~step], square[k | step], masks[k >> bit & 1])
                for k in range(count)
            ]
        for turned, row in zip(square, rows(target, *arguments[3:]), strict=True):
            builder.store(turned, row, align=1)

    return types.void(source, types.intp, types.intp, target, types.intp, types.intp), write


def _prefetcher(locality: int) -> Callable[..., Any]:
    @llvm_intrinsic
    def prefetch(_: Any, array: Any, offset: Any) -> Any:
        def write(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            pointer = _pointer(context, builder, array, arguments, ir.IntType(8))
            for_reading, data = _INT(0), _INT(1)
            _llvm(
                builder, "prefetch.p0", ir.VoidType(), [pointer, for_reading, _INT(locality), data]
            )

        return types.void(array, types.intp), write

    return prefetch


prefetch = _prefetcher(3)
"""Start to fetch the cache line of an offset, which may lie outside the array."""
prefetch_l2 = _prefetcher(2)
"""The same, but only as far as the second cache, so that the first keeps what is in use."""


@llvm_intrinsic
def splat(_: Any, number: Any) -> Any:
    """One float in every lane."""

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _broadcast(builder, arguments[0], signature.return_type.count)

    return Vector(number)(number), write


@llvm_intrinsic
def reduce_add(_: Any, vec: Any) -> Any:
    """The sum of the lanes."""

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        element, name = arguments[0].type.element, f"vector.reduce.fadd.{_suffix(vec)}"
        return _llvm(builder, name, element, [element(-0.0), *arguments], fastmath=["reassoc"])

    return vec.dtype(vec), write


@llvm_intrinsic
def minimum(_: Any, left: Any, right: Any) -> Any:
    """The lower number of each lane. Where one is NaN, that of `left`."""

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        old, new = arguments
        return builder.select(builder.fcmp_ordered("<", new, old), new, old)

    return left(left, left), write


@llvm_intrinsic
def abs_at_most(_: Any, vec: Any, bound: Any) -> Any:
    """A bit mask, in which bit i is set if |lane i| <= bound."""

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sizes = _llvm(builder, f"fabs.{_suffix(vec)}", arguments[0].type, [arguments[0]])
        found = builder.fcmp_ordered("<=", sizes, _broadcast(builder, arguments[1], vec.count))
        return builder.zext(builder.bitcast(found, ir.IntType(vec.count)), ir.IntType(64))

    return types.int64(vec, vec.dtype), write


@llvm_intrinsic
def trailing_zeros(_: Any, bits: Any) -> Any:
    """The index of the lowest bit that is set."""

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.false_bit)

    return types.int64(types.int64), write


@llvm_intrinsic
def extract(_: Any, vec: Any, offset: Any) -> Any:
    """The number in one lane."""

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.extract_element(*arguments)

    return vec.dtype(vec, types.intp), write


def _define_arithmetic(operation: Callable[[Any, Any], Any], name: str) -> None:
    @llvm_intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, name)(*arguments, flags=["contract"])

        return left(left, right), write

    @overload(operation)
    def _(left, right):  # type: ignore[no-untyped-def]
        if isinstance(left, Vector) and left == right:
            return lambda left, right: apply(left, right)
        return None


_define_arithmetic(operator.add, "fadd")
_define_arithmetic(operator.sub, "fsub")
_define_arithmetic(operator.mul, "fmul")
