"""The values of a compiled loop, and the LLVM code for arithmetic on them.

A value is an LLVM number or vector, a `Span`, an `ArrayValue`, or a Python constant. As in NumPy,
a constant takes the type of the other operand, and a number spreads over the lanes of a vector.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir

BOOL, BYTE, INT32, INT = (ir.IntType(bits) for bits in (1, 8, 32, 64))
FLOAT, DOUBLE = ir.FloatType(), ir.DoubleType()
_WHOLE = {code: ir.IntType(8 * np.dtype(code).itemsize) for code in "ilLqQ"}
ELEMENTS = {"?": BYTE, "f": FLOAT, "d": DOUBLE, **_WHOLE}
"""By NumPy's type codes. On Windows, "l" has 32 bits."""
BYTES = {BYTE: 1, INT32: 4, INT: 8, FLOAT: 4, DOUBLE: 8}
_WIDENING = [BOOL, BYTE, INT32, INT, FLOAT, DOUBLE]

# For constants, for whole numbers, and for floats. `>>` shifts zeros in.
_ARITHMETIC: dict[str, tuple[Callable[[Any, Any], Any], str, str]] = {
    "+": (operator.add, "add", "fadd"),
    "-": (operator.sub, "sub", "fsub"),
    "*": (operator.mul, "mul", "fmul"),
    "/": (operator.truediv, "", "fdiv"),
    "&": (operator.and_, "and_", ""),
    "|": (operator.or_, "or_", ""),
    "^": (operator.xor, "xor", ""),
    ">>": (operator.rshift, "lshr", ""),
}


@dataclass(frozen=True)
class Span:
    """`count` neighbouring indices. In a loop, all but the last span have `step` of them."""

    start: Any
    count: int
    step: int


@dataclass(eq=False)
class ArrayValue:
    """A contiguous array. Its sizes are constants, but for the first.

    One that `is_repeated` has a single number in memory, as `np.broadcast_to` makes it.
    """

    pointer: Any
    element: Any
    shape: tuple[Any, ...]
    is_repeated: bool = False
    is_written: bool = False


def element_of(value: Any) -> Any:
    return getattr(value.type, "element", value.type)


def lanes_of(value: Any) -> int:
    """0 for a number."""
    return int(getattr(getattr(value, "type", value), "count", 0))


class VectorBuilder:
    """Writes operations on values with `builder`."""

    def __init__(self, builder: Any, contracts: bool):
        self.builder, self._flags = builder, ["contract"] * contracts

    def cast(self, value: Any, element: Any) -> Any:
        if isinstance(value, Span):
            offsets = ir.VectorType(element, value.count)(list(range(value.count)))
            return self.arithmetic("+", self.cast(value.start, element), offsets)
        if not isinstance(value, ir.Value):
            return element(int(value) if isinstance(element, ir.IntType) else float(value))
        if (old := element_of(value)) == element:
            return value
        widens = _WIDENING.index(old) < _WIDENING.index(element)
        if not isinstance(old, ir.IntType):
            name = "fptosi" if isinstance(element, ir.IntType) else "fpext" if widens else "fptrunc"
        elif not isinstance(element, ir.IntType):
            name = "uitofp" if old == BOOL else "sitofp"
        else:
            name = "trunc" if not widens else "zext" if old == BOOL else "sext"
        lanes = lanes_of(value)
        return getattr(self.builder, name)(
            value, ir.VectorType(element, lanes) if lanes else element
        )

    def typed(self, value: Any) -> Any:
        if isinstance(value, ir.Value):
            return value
        kind = BOOL if isinstance(value, bool) else DOUBLE if isinstance(value, float) else INT
        return self.cast(value, kind)

    def splat(self, value: Any, lanes: int) -> Any:
        if not lanes or lanes_of(value):
            return value
        single = self.builder.insert_element(ir.VectorType(value.type, 1)(None), value, INT32(0))
        return self.shuffle(single, single, [0] * lanes)

    def shuffle(self, first: Any, second: Any, lanes: Sequence[int]) -> Any:
        """The second vector's lanes are numbered after the first's."""
        mask = ir.VectorType(INT32, len(lanes))(list(lanes))
        return self.builder.shuffle_vector(first, second, mask)

    def alike(self, *values: Any) -> list[Any]:
        """The values in one type."""
        elements = [element_of(x) for x in values if isinstance(x, ir.Value)]
        if not {FLOAT, DOUBLE} & {*elements}:
            elements += [element_of(self.typed(x)) for x in values]
        element, lanes = max(elements, key=_WIDENING.index), max(map(lanes_of, values))
        return [self.splat(self.cast(x, element), lanes) for x in values]

    def arithmetic(self, name: str, left: Any, right: Any) -> Any:
        on_constants, on_whole, on_floats = _ARITHMETIC[name]
        if isinstance(left, int | float) and isinstance(right, int | float):
            return on_constants(left, right)
        if name == "+" and isinstance(right, Span) and not lanes_of(left):
            return Span(self.arithmetic("+", left, right.start), right.count, right.step)
        left, right = self.alike(left, right)
        if isinstance(element_of(left), ir.IntType):
            return getattr(self.builder, on_whole)(left, right)
        return getattr(self.builder, on_floats)(left, right, flags=self._flags)

    def negative(self, value: Any) -> Any:
        if not isinstance(value, ir.Value):
            return -value
        is_whole = isinstance(element_of(value), ir.IntType)
        return self.arithmetic("-", 0, value) if is_whole else self.builder.fneg(value)

    def compare(self, name: str, left: Any, right: Any) -> Any:
        left, right = self.alike(left, right)
        if isinstance(element_of(left), ir.IntType):
            return self.builder.icmp_signed(name, left, right)
        test = self.builder.fcmp_unordered if name == "!=" else self.builder.fcmp_ordered
        return test(name, left, right)

    def select(self, test: Any, then: Any, otherwise: Any) -> Any:
        then, otherwise = (self.splat(x, lanes_of(test)) for x in self.alike(then, otherwise))
        return self.builder.select(test, then, otherwise)

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        """One of LLVM's own functions."""
        module, kind = self.builder.module, ir.FunctionType(result, [x.type for x in arguments])
        function = module.globals.get(name) or ir.Function(module, kind, name)
        return self.builder.call(function, arguments)

    # Memory

    def address(self, array: ArrayValue, index: Sequence[Any], lane: int = 0) -> Any:
        offset = 0
        for size, place in zip((0, *array.shape[1:]), index, strict=True):
            own = self.arithmetic("+", place.start, lane) if isinstance(place, Span) else place
            offset = self.arithmetic("+", self.arithmetic("*", offset, size), own)
        place = self.cast(0 if array.is_repeated else offset, INT)
        return self.builder.gep(array.pointer, [place], True, source_etype=array.element)

    def load(self, array: ArrayValue, index: Sequence[Any]) -> Any:
        builder, lanes = self.builder, max(map(lanes_of, index))
        kind = ir.VectorType(array.element, lanes) if lanes else array.element
        if _is_contiguous(index) and not (lanes and array.is_repeated):
            value = builder.load(self.address(array, index), typ=kind, align=1)
        else:
            value = kind(None)
            for lane in range(lanes):
                own = builder.load(self.address(array, index, lane), typ=array.element, align=1)
                value = builder.insert_element(value, own, INT32(lane))
        return self.compare("!=", value, 0) if array.element == BYTE else value

    def store(self, array: ArrayValue, index: Sequence[Any], value: Any) -> None:
        builder, lanes, array.is_written = self.builder, max(map(lanes_of, index)), True
        value = self.splat(self.cast(value, array.element), lanes)
        assert lanes_of(value) == lanes
        if _is_contiguous(index):
            builder.store(value, self.address(array, index), align=1)
            return
        for lane in range(lanes):
            own = builder.extract_element(value, INT32(lane))
            builder.store(own, self.address(array, index, lane), align=1)


def _is_contiguous(index: Sequence[Any]) -> bool:
    return not any(isinstance(place, Span) for place in index[:-1])
