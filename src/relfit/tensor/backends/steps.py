"""A term on given columns, with the one shape that each of its parts has in every row."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, Literal

import numpy as np

from relfit.arrays import Indices
from relfit.tensor.backends.base import OutOfRangeError, keyed
from relfit.tensor.columns.column import Numbers, Operand, Tensors
from relfit.tensor.columns.rows import Groups, Rows
from relfit.tensor.ops.call import Call, CallTree, built_in
from relfit.tensor.ops.signature import Role
from relfit.tensor.types import Array, Shape

Origin = Groups | Literal["constant", "own"]
"""What a value varies with: nothing, the groups of rows that repeat one of a shorter column, or
each row."""


class UnevenError(Exception):
    """The rows differ in shape. Those of one class are more alike."""

    def __init__(self, classes: Indices):
        self.classes = classes


@dataclass(eq=False)
class Leaf:
    """A column. A constant has one row."""

    column: Any
    shape: Shape
    origin: Origin

    @classmethod
    def of(cls, column: Operand) -> "Leaf":
        if column.shape is None:
            assert isinstance(column, Tensors)
            column = _alike(column)
        assert column.shape is not None
        source = column.source
        if len(source) == 1 or len(column) == 1:
            return cls(source if len(source) == 1 else column, column.shape, "constant")
        if column.rows is not None and column.rows.is_repeated:
            return cls(column.take(Rows.repeated(1)), column.shape, "constant")
        if column.rows is not None and 2 * len(source) <= len(column):
            return cls(column, column.shape, column.rows.grouped(len(source)))
        return cls(column, column.shape, "own")

    def source_values(self) -> Array:
        """The array of which the column has some rows, or all."""
        column = self.column
        values: Array = column.store.stack() if self.shape else column.source.values
        return values


@dataclass(eq=False)
class Step:
    """A call. Where its signature has a size, `arguments` has that number."""

    call: Call
    arguments: "Sequence[Step | Leaf | int]"
    shape: Shape

    @classmethod
    def of(cls, call: Call, *arguments: "Step | Leaf | int") -> "Step":
        shapes = tuple([(x,) if isinstance(x, int) else x.shape for x in arguments])
        return cls(call, arguments, call.shape(shapes))

    @cached_property
    def operands(self) -> "list[Step | Leaf]":
        return [each for each in self.arguments if not isinstance(each, int)]

    @cached_property
    def origin(self) -> Origin:
        origins = {each.origin for each in self.operands} - {"constant"}
        return origins.pop() if len(origins) == 1 else "own" if origins else "constant"

    @cached_property
    def size(self) -> int:
        """The elements of the largest tensor in it that differs between rows."""
        sizes = (
            each.size if isinstance(each, Step) else prod(each.shape)
            for each in self.operands
            if each.origin != "constant"
        )
        return max(1, prod(self.shape), *sizes)

    def parts(self) -> "Iterator[Step | Leaf]":
        """This and all that is inside it, each once."""
        found: dict[Step | Leaf, None] = {self: None}
        for part in (pending := [self]):
            for operand in part.operands:
                if operand not in found and isinstance(operand, Step):
                    pending.append(operand)
                found[operand] = None
        return iter(found)

    def cut(self, leaf: "Callable[[Step | Leaf], Leaf | None]") -> "Step":
        """The same step, with each outermost part for which `leaf` gives one replaced by that."""
        return _cut(self, leaf, {})


def on_sources(part: Step | Leaf, origin: Groups) -> Step | Leaf:
    """The same value, once for each of the rows that are repeated."""

    def shorter(leaf: Step | Leaf) -> Leaf | None:
        if not isinstance(leaf, Leaf) or leaf.origin == "constant":
            return None
        return Leaf.of(leaf.column.source.take(origin.occupied))

    return part.cut(shorter) if isinstance(part, Step) else shorter(part) or part


def _cut(
    step: Step, leaf: Callable[[Step | Leaf], Leaf | None], known: dict[Step | Leaf, Step | Leaf]
) -> Step:
    for part in step.operands:
        if part not in known:
            known[part] = leaf(part) or (
                _cut(part, leaf, known) if isinstance(part, Step) else part
            )
    arguments = [each if isinstance(each, int) else known[each] for each in step.arguments]
    return Step(step.call, arguments, step.shape)


def steps_of(term: CallTree, columns: Sequence[Operand]) -> Step:
    leaves: dict[int, Leaf] = {}
    steps: dict[CallTree, Step] = {}
    for part in term.terms():
        call = part.call
        given = [steps[x] if isinstance(x, CallTree) else columns[x] for x in part.arguments]
        arguments: list[Any] = keyed(call, given)
        if call.function.locate:
            arguments = _located(call, arguments)
        for k, (argument, role) in enumerate(zip(arguments, call.roles, strict=True)):
            if role is Role.SIZE:
                arguments[k] = _size(argument)
            elif not isinstance(argument, Step):
                # The leaf holds its column, so that no other takes the same id.
                if (key := id(argument)) not in leaves:
                    leaves[key], columns = Leaf.of(argument), [*columns, argument]
                arguments[k] = leaves[key]
        steps[part] = _factored(Step.of(call, *arguments))
    return steps[term]


def _factored(step: Step) -> Step:
    """A matrix that many systems share is factored once."""
    call, operands = step.call, step.operands
    if call.name != "solve" or not call.function.is_built_in or call.converts:
        return step
    if operands[0].origin in ("own", step.origin):
        return step
    inverse = Step.of(built_in("inverse", call.arguments[0]), operands[0])
    return Step.of(built_in("matmul", *call.arguments), inverse, operands[1])


def _located(call: Call, arguments: list[Any]) -> list[Any]:
    assert call.function.locate
    tensors, first = int(call.roles[0] is Role.TENSOR), arguments[0]
    shape = (first if isinstance(first, Step) else Leaf.of(first)).shape if tensors else ()
    given = [Leaf.of(column).column for column in arguments[tensors:]]
    found = call.function.locate(shape, *(column.values for column in given))
    if found[0].min() < 0:
        raise OutOfRangeError(found[0] < 0)
    pairs = zip(given, found, strict=True)
    return [*arguments[:tensors], *(x if x.values is new else Numbers(new) for x, new in pairs)]


def _size(column: Numbers) -> int:
    low, high = column.bounds if len(column.source) > 1 else column.source.bounds
    if low != high and (values := column.values).min() != values.max():
        raise UnevenError(values)
    return low if low == high else int(column.values[0])


def _alike(column: Tensors) -> Tensors:
    """The rows of a store of many shapes, if they have but one."""
    numbers: dict[Shape, int] = {}
    shapes = [numbers.setdefault(shape, len(numbers)) for shape in column.store.shapes]
    classes = np.array(shapes)[column.index]
    if classes.min() != classes.max():
        raise UnevenError(classes)
    groups = Groups(column.index, len(column.store))
    used = column.source.take(groups.occupied)
    apart = used.store.joined([used]) if used.store.is_remote else Tensors.of(used.items(), False)
    return apart.take(groups.dense.rows)
