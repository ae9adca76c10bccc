"""A function at one choice of argument types, applied to whole columns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any

import numpy as np

from relfit.errors import Error
from relfit.tensor.columns.column import (
    FEW_ROWS,
    Numbers,
    Operand,
    Store,
    Tensors,
    common_length,
    either,
)
from relfit.tensor.columns.rows import Rows
from relfit.tensor.ops import draws
from relfit.tensor.ops.functions import Function
from relfit.tensor.ops.signature import Role, Signature
from relfit.tensor.types import INTEGER, NUMBER, Array, Shape, TensorError, Type, described

# Stacked rows are computed in pieces of this many elements, which stay in the cache.
_PIECE = 1 << 17
_ROWS_IN_A_PIECE, _MAX_BYTES = 2048, 1 << 32
_MAX_ELEMENTS = 2**31 - 1


@dataclass(frozen=True)
class Call:
    """`dtype` is the precision in which the function computes. A NULL argument gives NULL."""

    function: Function
    signature: Signature
    arguments: tuple[Type, ...]
    dtype: type[np.generic]
    seed: int
    _shapes: dict[tuple[Shape, ...], Shape] = field(default_factory=dict, compare=False)

    @cached_property
    def result(self) -> Type:
        result = self.signature.result
        if result.rank:
            return Type(result.rank, self.dtype)
        return NUMBER if result.role is Role.NUMBER else INTEGER

    @cached_property
    def roles(self) -> tuple[Role, ...]:
        return tuple(parameter.role for parameter in self.signature.parameters)

    def shape(self, shapes: tuple[Shape, ...]) -> Shape:
        """The result's shape, as `Signature.shape` gives it."""
        shape = self._shapes.get(shapes)
        if shape is None:
            shape = self.signature.shape(self.function.name, shapes)
            if math.prod(size or 1 for size in shape) > _MAX_ELEMENTS:
                raise TensorError(f"{described(shape)} is too large for one value: use blocks")
            if len(self._shapes) < 1024:
                self._shapes[shapes] = shape
        return shape

    def keyed(self, columns: Sequence[Any]) -> Sequence[Any]:
        """The arguments, with a random function's keys turned into one column of states."""
        if not self.signature.is_random:
            return columns
        first = len(self.roles) - 1
        keys = [column.values for column in columns[first:]]
        return [*columns[:first], Numbers(draws.states(self.seed, self.function.name, keys))]

    def __call__(self, *columns: Operand) -> Operand:
        count = common_length(columns)
        present, taken = without_nulls(columns, count)
        if present is None:
            return self._apply(columns, count)
        return self._apply(taken, len(present)).take(present.undone(count))

    def _apply(self, columns: Sequence[Operand], count: int) -> Operand:
        rank, dtype = self.result
        if not count:
            return Tensors(Store([])) if rank else Numbers(np.empty(0, dtype))
        columns = self.keyed(columns)
        try:
            stacked = None
            if self.function.stacks and (count > FEW_ROWS or self._is_scalar):
                stacked = self._stacked(columns, count)
            if stacked is not None:
                return Tensors(Store(stacked)) if rank else Numbers(stacked)
            items = self._by_row(columns, count)
            return Tensors(Store(items)) if rank else Numbers(np.array(items, dtype))
        except Error:
            raise
        except Exception as error:
            raise self.failure(error) from error

    def failure(self, error: Exception) -> TensorError:
        """What the user is told when the kernel raises."""
        return TensorError(f"{self.function.name} failed: {type(error).__name__}: {error}")

    @cached_property
    def _is_scalar(self) -> bool:
        return not self.result.rank and Role.TENSOR not in self.roles

    def _by_row(self, columns: Sequence[Any], count: int) -> list[Any]:
        values, shapes = [], []
        for column, role, given in zip(columns, self.roles, self.arguments, strict=False):
            if role is Role.TENSOR:
                items = column.items()
                if given.dtype is not self.dtype:
                    items = [item.astype(self.dtype) for item in items]
                sizes = [item.shape for item in items]
            else:
                items = list(column.values) if role is Role.KEYS else column.values.tolist()
                sizes = [(item,) if role is Role.SIZE else () for item in items]
            values.append(items if len(items) == count else items * count)
            shapes.append(sizes if len(sizes) == count else sizes * count)
        expected = list(map(self.shape, zip(*shapes, strict=True)))
        dtype = self.result.dtype
        results = [np.asarray(x, dtype, order="C") for x in map(self.function.kernel, *values)]
        for result, shape in zip(results, expected, strict=True):
            if result.shape != shape:
                self.check_result(result.shape, shape)
        return results

    def check_result(self, given: Shape, wanted: Shape) -> None:
        alike = all(size in (found, -1) for found, size in zip(given, wanted, strict=False))
        if len(given) != len(wanted) or not alike:
            raise TensorError(
                f"{self.function.name} gave {described(given)}, but its signature promises "
                + described(wanted).replace("-1", "any")
            )

    def _stacked(self, columns: Sequence[Any], count: int) -> Array | None:
        """The result as one array. None if the rows differ in shape."""
        sources: list[Any] = []
        shapes: list[Shape] = []
        for column, role in zip(columns, self.roles, strict=True):
            if role is Role.TENSOR:
                if (stack := column.store.stack()) is None:
                    return None
                sources.append(stack)
                shapes.append(stack.shape[1:])
            elif role is Role.SIZE:
                if (column.values != column.values[0]).any():
                    return None
                sources.append(int(column.values[0]))
                shapes.append((sources[-1],))
            else:
                sources.append(column.values)
                shapes.append(())
        shape = self.shape(tuple(shapes))
        step = max(1, _PIECE // max(1, *map(math.prod, [shape, *shapes])))
        result = new_column((count, *shape), self.result.dtype)
        for start in range(0, count, step):
            piece = slice(start, start + step)
            triples = zip(sources, columns, self.roles, strict=True)
            result[piece] = self.function.kernel(*(self._piece(*each, piece) for each in triples))
        return result

    def _piece(self, source: Any, column: Operand, role: Role, piece: slice) -> Any:
        if role is Role.SIZE:
            return source
        if len(source) > 1 and isinstance(column, Tensors) and column.rows is not None:
            source = source.take(column.rows.index[piece if len(column) > 1 else slice(1)], 0)
        elif len(source) > 1:
            source = source[piece]
        if role in (Role.TENSOR, Role.NUMBER):
            source = source.astype(self.dtype, copy=False)
        if self.function.spreads and (spare := self.result.rank + 1 - source.ndim):
            source = source.reshape(len(source), *[1] * spare, *source.shape[1:])
        return source


def without_nulls(columns: Sequence[Operand], count: int) -> tuple[Rows | None, Sequence[Operand]]:
    """The rows in which no column is NULL, or None for all of them, and the columns at those."""
    nulls = reduce(either, [column.nulls for column in columns])
    if nulls is None or not count:
        return None, columns
    present = Rows.where(~np.broadcast_to(nulls, count))
    return present, [each.take(present) if len(each) == count else each for each in columns]


def new_column(shape: Shape, dtype: type[np.generic]) -> Array:
    """Room for a stacked result. One for each pair of a large join must be made in pieces."""
    if shape[0] > _ROWS_IN_A_PIECE and math.prod(shape) * np.dtype(dtype).itemsize > _MAX_BYTES:
        raise TensorError(f"{shape[0]:,} tensors of this size are too many to compute at once")
    return np.empty(shape, dtype)


def resolve(
    functions: Sequence[Function], types: Sequence[Type], adaptable: Sequence[bool], seed: int
) -> Call | None:
    """The call that takes these types, if there is one.

    It computes in 32 bits if its tensors all have 32. An `adaptable` tensor, such as `zeros(3)`,
    has no say, just as a number has none.
    """
    for function in functions:
        for signature in function.signatures:
            if signature.accepts(types):
                pairs = zip(types, adaptable, strict=True)
                firm = {given.dtype for given, adapts in pairs if given.rank and not adapts}
                single = firm == {np.float32} and function.precision == "arguments"
                dtype = np.float32 if single or function.precision == "32" else np.float64
                return Call(function, signature, tuple(types), dtype, seed)
    return None
