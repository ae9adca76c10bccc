"""A function's type and shape rule, written as in `(m,k),(k,n)->(m,n)`."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cache
from typing import NamedTuple

import numpy as np

from relfit.tensor.types import INTEGER, Shape, TensorError, Type, described


class Role(Enum):
    """What an argument is for, and the pattern that spells it."""

    NUMBER = r"\(\)"
    TENSOR = r"\((\w+)(?:,(\w+))?\)"
    WHOLE = r"int"
    KEYS = r"key\.\.\."
    SIZE = r"([a-z]\w*)"


class Parameter(NamedTuple):
    role: Role
    sizes: tuple[str, ...]

    @property
    def rank(self) -> int:
        return len(self.sizes) if self.role is Role.TENSOR else 0

    def accepts(self, given: Type) -> bool:
        if self.role in (Role.NUMBER, Role.TENSOR):
            return given.rank == self.rank
        return given == INTEGER

    def __str__(self) -> str:
        if self.role in (Role.NUMBER, Role.TENSOR):
            return str(Type(self.rank, np.float64))
        return {Role.KEYS: "key, ...", Role.SIZE: "size"}.get(self.role, "whole number")


@dataclass(frozen=True)
class Signature:
    """One way to call a function. A letter stands for the same size wherever it appears.

    `()` is a number, `(n)` a vector and `(m,n)` a matrix. `int` is a whole number, and a bare
    `n` one that gives a size. `key...` is one or more whole numbers that select a random draw.

    >>> Signature.parse("(m,k),(k,n)->(m,n)").shape("matmul", [(2, 3), (3, 5)])
    (2, 5)
    """

    parameters: tuple[Parameter, ...]
    result: Parameter
    text: str

    @classmethod
    def parse(cls, text: str) -> "Signature":
        left, _, right = text.replace(" ", "").partition("->")
        parts = [_parameter(part) for part in [*re.split(r",(?![^(]*\))", left), right]]
        known = [part for part in parts if part]
        if (
            len(known) < len(parts)
            or known[-1].role not in (Role.NUMBER, Role.TENSOR, Role.WHOLE)
            or any(parameter.role is Role.KEYS for parameter in known[:-2])
        ):
            raise TensorError(f"cannot read the signature {text!r}: write it as '(m,n),(n)->(m)'")
        return cls(tuple(known[:-1]), known[-1], f"{left}->{right}")

    @property
    def is_random(self) -> bool:
        return self.parameters[-1].role is Role.KEYS

    def accepts(self, types: Sequence[Type]) -> bool:
        extra = len(types) - len(self.parameters)
        if extra < 0 or (extra and not self.is_random):
            return False
        parameters = self.parameters + self.parameters[-1:] * extra
        return all(p.accepts(given) for p, given in zip(parameters, types, strict=True))

    def shape(self, name: str, shapes: Sequence[Shape]) -> Shape:
        """The result's shape, with -1 for a size that only the kernel knows.

        `shapes` has each tensor's shape, `(n,)` for a size n, and `()` for anything else.
        """
        sizes: dict[str, int] = {}
        for parameter, shape in zip(self.parameters, shapes, strict=True):
            for letter, size in zip(parameter.sizes, shape, strict=False):
                if size < 0:
                    raise TensorError(f"{name} needs a size of 0 or more, not {size}")
                if sizes.setdefault(letter, int(letter) if letter.isdigit() else size) != size:
                    given = " and ".join(described(shape) for shape in shapes if shape)
                    raise TensorError(f"mismatched shapes: {name} cannot take {given}")
        return tuple(int(x) if x.isdigit() else sizes.get(x, -1) for x in self.result.sizes)


@cache
def by_element(arity: int) -> tuple[Signature, ...]:
    """A number spreads over a tensor, and a vector over a matrix's rows."""
    return tuple(
        Signature.parse(f"{','.join(arguments)}->{max(arguments, key=len)}")
        for arguments in itertools.product(("()", "(n)", "(m,n)"), repeat=arity)
    )


def _parameter(text: str) -> Parameter | None:
    for role in Role:
        if match := re.fullmatch(role.value, text):
            return Parameter(role, tuple(size for size in match.groups() if size))
    return None
