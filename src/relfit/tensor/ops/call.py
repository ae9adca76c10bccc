"""A function at one choice of argument types, and expressions made of such calls."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from relfit.errors import Error
from relfit.tensor.ops.function import Function
from relfit.tensor.ops.functions import BUILT_IN
from relfit.tensor.ops.signature import Role, Signature
from relfit.tensor.types import INTEGER, NUMBER, Shape, TensorError, Type, described

_MAX_ELEMENTS = 2**31 - 1


@dataclass(frozen=True)
class Call:
    """`dtype` is the precision in which the function computes. A NULL argument gives NULL."""

    function: Function
    signature: Signature
    arguments: tuple[Type, ...]
    dtype: type[np.generic]
    seed: int = 0
    _shapes: dict[tuple[Shape, ...], Shape] = field(default_factory=dict, compare=False, repr=False)

    @property
    def name(self) -> str:
        return self.function.name

    @cached_property
    def result(self) -> Type:
        result = self.signature.result
        if result.rank:
            return Type(result.rank, self.dtype)
        return NUMBER if result.role is Role.NUMBER else INTEGER

    @cached_property
    def roles(self) -> tuple[Role, ...]:
        return tuple(parameter.role for parameter in self.signature.parameters)

    @cached_property
    def converts(self) -> bool:
        """Whether it takes a tensor of another precision than its own."""
        return any(
            given.rank and given.dtype is not self.dtype and k != self.function.positions
            for k, given in enumerate(self.arguments)
        )

    def shape(self, shapes: tuple[Shape, ...]) -> Shape:
        """The result's shape, as `Signature.shape` gives it."""
        shape = self._shapes.get(shapes)
        if shape is None:
            shape = self.signature.shape(self.name, shapes)
            if self.function.shape:
                shape = self.function.shape(*shapes)
            if math.prod(size or 1 for size in shape) > _MAX_ELEMENTS:
                raise TensorError(f"{described(shape)} is too large for one value: use blocks")
            if len(self._shapes) < 1024:
                self._shapes[shapes] = shape
        return shape

    def shape_for(self, values: Sequence[Any]) -> Shape:
        """The result's shape for one row's values."""
        return self.shape(tuple(map(_shape, values, self.roles)))

    def apply(self, *values: Any) -> Any:
        """One row's result: a new array, or a Python number."""
        if self.converts:
            values = tuple(
                x.astype(self.dtype) if given.rank and k != self.function.positions else x
                for k, (x, given) in enumerate(zip(values, self.arguments, strict=False))
            )
        result = self.run(*values)
        rank, dtype = self.result
        if not self.function.is_built_in:
            self._check_promise(np.shape(result), self.shape_for(values))
        if rank:
            return np.array(result, dtype, order="C", copy=self.function.gives_view or None)
        return int(result) if dtype is np.int64 else float(result)

    def run(self, *values: Any) -> Any:
        """The kernel, with any failure of it explained."""
        try:
            return self.function.kernel(*values)
        except (Error, MemoryError):
            raise
        except Exception as error:
            raise TensorError(f"{self.name} failed: {type(error).__name__}: {error}") from error

    def _check_promise(self, given: Shape, wanted: Shape) -> None:
        alike = all(size in (found, -1) for found, size in zip(given, wanted, strict=False))
        if len(given) != len(wanted) or not alike:
            raise TensorError(
                f"{self.name} gave {described(given)}, but its signature promises "
                + described(wanted).replace("-1", "any")
            )


def _shape(value: Any, role: Role) -> Shape:
    return value.shape if role is Role.TENSOR else (int(value),) if role is Role.SIZE else ()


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
                firm = {
                    given.dtype
                    for k, given in enumerate(types)
                    if given.rank and not adaptable[k] and k != function.positions
                }
                single = firm == {np.float32} and function.precision == "arguments"
                dtype = np.float32 if single or function.precision == "32" else np.float64
                return Call(function, signature, tuple(types), dtype, seed * signature.is_random)
    return None


def built_in(name: str, *types: Any) -> Call:
    """A call that relfit itself makes, on arguments of these types."""
    if (name, types) not in _built_in:
        call = resolve(BUILT_IN[name], types, [False] * len(types), 0)
        assert call is not None, (name, types)
        _built_in[name, types] = call
    return _built_in[name, types]


_built_in: dict[object, Call] = {}


@dataclass(frozen=True, eq=False)
class CallTree:
    """A call whose arguments are other terms, or the numbers of columns.

    Only columns are passed for whole numbers, so every shape is known before anything is computed.
    """

    call: Call
    arguments: "tuple[CallTree | int, ...]"

    @classmethod
    def of(cls, call: Call) -> "CallTree":
        return cls(call, tuple(range(len(call.arguments))))

    @cached_property
    def inner(self) -> "tuple[CallTree, ...]":
        """The terms inside this one, each once, and after its own arguments."""
        parts = (x for own in self.arguments if isinstance(own, CallTree) for x in own.terms())
        return tuple(dict.fromkeys(parts))

    @cached_property
    def is_on_numbers(self) -> bool:
        """Whether it is built-in arithmetic with no tensor in it."""
        calls = [part.call for part in self.terms()]
        return all(
            x.function.is_elementwise and x.function.stacks and not x.result.rank for x in calls
        )

    def terms(self) -> "Iterator[CallTree]":
        yield from self.inner
        yield self
