"""The functions of a compiled loop. A vector's lanes are as many on every processor, and are added
in one order, so that sums do not depend on the width of its registers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir

from relfit.tensor.cpu.jit.values import (
    BOOL,
    BYTES,
    DOUBLE,
    FLOAT,
    INT,
    INT32,
    ArrayValue,
    Span,
    VectorBuilder,
    element_of,
    lanes_of,
)

_CACHE_LINE = 64


@dataclass(frozen=True)
class Intrinsic:
    """`write` takes the emitter, and then the call's arguments."""

    write: Callable[..., Any]

    def __call__(self, *arguments: Any) -> Any:
        raise TypeError("only a compiled loop can call this")


@Intrinsic
def spans(emit: VectorBuilder, stop: Any, step: int) -> tuple[Any, int]:
    """`for k in spans(100, 16)` takes 16 indices at a time, and then 4, so `x[k]` is a vector.

    If `stop` is no constant, the last few are taken one by one.
    """
    return stop, step


@Intrinsic
def span(emit: VectorBuilder, start: Any, count: int) -> Span:
    return Span(start, count, count)


@Intrinsic
def broadcast(emit: VectorBuilder, number: Any, lanes: int) -> Any:
    return emit.splat(number, lanes)


@Intrinsic
def padded(emit: VectorBuilder, value: Any, indices: Span, filler: float) -> Any:
    """The value at these indices, and then `filler` up to a whole step."""
    value, count = emit.splat(value, indices.count), indices.count
    if count == indices.step:
        return value
    fillers = emit.splat(emit.cast(filler, element_of(value)), count)
    return emit.shuffle(value, fillers, [min(lane, count) for lane in range(indices.step)])


@Intrinsic
def cast_like(emit: VectorBuilder, value: Any, other: Any) -> Any:
    return emit.cast(value, element_of(other))


@Intrinsic
def lane_sum(emit: VectorBuilder, vector: Any) -> Any:
    return _folded(emit, vector, lambda left, right: emit.arithmetic("+", left, right))


@Intrinsic
def lane_max(emit: VectorBuilder, vector: Any) -> Any:
    return _folded(emit, vector, lambda left, right: _extreme(emit, ">=", left, right))


def _folded(emit: VectorBuilder, vector: Any, combined: Callable[[Any, Any], Any]) -> Any:
    """The lanes are a power of two."""
    while half := lanes_of(vector) // 2:
        vector = combined(*(emit.shuffle(vector, vector, range(k, k + half)) for k in (0, half)))
    return emit.builder.extract_element(vector, INT32(0))


@Intrinsic
def running_sum(emit: VectorBuilder, vector: Any) -> Any:
    """Each lane, plus those before it."""
    lanes = lanes_of(vector)
    for bit in range((lanes - 1).bit_length()):
        earlier = range(lanes - (1 << bit), 2 * lanes - (1 << bit))
        vector = emit.arithmetic("+", vector, emit.shuffle(vector.type(None), vector, earlier))
    return vector


@Intrinsic
def bit_mask(emit: VectorBuilder, tests: Any) -> Any:
    """A bit for each of up to 64 lanes."""
    bits = emit.builder.bitcast(tests, ir.IntType(lanes_of(tests)))
    return emit.builder.zext(bits, INT)


@Intrinsic
def lowest_bit(emit: VectorBuilder, bits: Any) -> Any:
    return emit.builder.cttz(bits, BOOL(0))


@Intrinsic
def highest_bit(emit: VectorBuilder, bits: Any) -> Any:
    return emit.arithmetic("-", 63, emit.builder.ctlz(bits, BOOL(0)))


@Intrinsic
def preload(emit: VectorBuilder, array: ArrayValue, *index: Any) -> None:
    """Start to fetch `array[index]`. The processor cannot guess a gather's next row."""
    for lane in range(0, lanes_of(index[-1]) or 1, _CACHE_LINE // BYTES[array.element]):
        for_reading, to_keep, as_data = INT32(0), INT32(3), INT32(1)
        place = emit.address(array, index, lane)
        emit.call("llvm.prefetch.p0", ir.VoidType(), place, for_reading, to_keep, as_data)


def _extreme(emit: VectorBuilder, test: str, left: Any, right: Any) -> Any:
    """As in NumPy, a NaN on either side gives NaN."""
    left, right = emit.alike(left, right)
    is_left = emit.arithmetic("|", emit.compare(test, left, right), emit.compare("!=", left, left))
    return emit.select(is_left, left, right)


def _of_floats(name: str) -> Intrinsic:
    def write(emit: VectorBuilder, value: Any) -> Any:
        vector = f"v{lanes_of(value)}" * bool(lanes_of(value))
        suffix = vector + element_of(value).intrinsic_name
        return emit.call(f"llvm.{name}.{suffix}", value.type, value)

    return Intrinsic(write)


def _cast(element: Any) -> Intrinsic:
    return Intrinsic(lambda emit, value: emit.cast(value, element))


STANDARD: dict[object, Intrinsic] = {
    len: Intrinsic(lambda emit, array: array.shape[0]),
    abs: _of_floats("fabs"),
    np.sqrt: _of_floats("sqrt"),
    np.isnan: Intrinsic(lambda emit, value: emit.compare("!=", value, value)),
    **dict.fromkeys((max, np.maximum), Intrinsic(lambda emit, *x: _extreme(emit, ">=", *x))),
    **dict.fromkeys((min, np.minimum), Intrinsic(lambda emit, *x: _extreme(emit, "<=", *x))),
    np.int32: _cast(INT32),
    **dict.fromkeys((np.int64, np.uint64), _cast(INT)),
    np.float32: _cast(FLOAT),
    np.float64: _cast(DOUBLE),
}
"""Those of Python and NumPy."""
