"""The types and shapes of tensors."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from relfit.errors import Error

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]


class TensorError(Error):
    """A function cannot work on these tensors."""


class Type(NamedTuple):
    """What is known of a value before it is computed."""

    rank: int
    dtype: type[np.generic]

    def __str__(self) -> str:
        return "whole number" if self == INTEGER else ("number", "vector", "matrix")[self.rank]


INTEGER = Type(0, np.int64)
NUMBER = Type(0, np.float64)


def described(shape: Shape) -> str:
    if len(shape) == 1:
        return f"a vector of {shape[0]}"
    return f"a {' x '.join(map(str, shape))} matrix" if shape else "a number"


class UnsupportedError(Exception):
    """The array engine has no way to do this, or to be sure of DuckDB's answer. DuckDB will.

    `advice` says how to do without it, for a gradient, which cannot go to DuckDB.
    """

    def __init__(self, reason: str, advice: str = ""):
        super().__init__(reason)
        self.advice = advice
