"""R's arithmetic on vectors. Logicals are the floats 0 and 1, and NaN is missing.

Each operation has its SQL in `sql/functions.py`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from relfit.arrays import Floats


@dataclass(frozen=True)
class Operation:
    compute: Callable[..., Any]
    kind: str = "numeric"
    """Of the result. An "integer" operation gives integers only if it is given them."""
    folds: bool = False
    """Whether it takes any number of operands, two at a time from the left."""
    parameters: str = "x"
    """In `MATHEMATICS`, R's names for the operands."""


def _comparison(compare: Callable[..., Any]) -> Operation:
    def compute(a: Floats, b: Floats) -> Floats:
        return np.where(np.isnan(a) | np.isnan(b), np.nan, compare(a, b))

    return Operation(compute, "logical")


def _both(a: Floats, b: Floats) -> Floats:
    return np.where((a == 0) | (b == 0), 0.0, np.abs(np.sign(a) * np.sign(b)))


def _either(a: Floats, b: Floats) -> Floats:
    return _not(_both(_not(a), _not(b)))


def _not(a: Floats) -> Floats:
    return 1 - np.abs(np.sign(a))


def _ifelse(test: Floats, yes: Floats, no: Floats) -> Floats:
    return np.where(np.isnan(test), np.nan, np.where(test != 0, yes, no))


def _round(x: Floats, digits: Floats) -> Floats:
    # R takes the nearer of the two candidates as they are stored, and the even one of a tie.
    scale = 10.0 ** np.floor(digits + 0.5)
    down = np.floor(x * scale)
    below, above = x - down / scale, np.ceil(x * scale) / scale - x
    up = (above < below) | ((above == below) & (down % 2 == 1))
    return np.where(np.abs(x * scale) > 1e15, x, np.where(up, np.ceil(x * scale), down) / scale)


OPERATIONS = {
    "+": Operation(np.add, "integer", folds=True),
    "*": Operation(np.multiply, "integer", folds=True),
    "/": Operation(np.divide),
    "%%": Operation(np.mod, "integer"),
    "%/%": Operation(lambda a, b: np.where(b == 0, a / b, np.floor_divide(a, b)), "integer"),
    "^": Operation(np.power),
    "negate": Operation(np.negative, "integer"),
    "==": _comparison(np.equal),
    "!=": _comparison(np.not_equal),
    "<": _comparison(np.less),
    "<=": _comparison(np.less_equal),
    ">": _comparison(np.greater),
    ">=": _comparison(np.greater_equal),
    "&": Operation(_both, "logical", folds=True),
    "|": Operation(_either, "logical", folds=True),
    "!": Operation(_not, "logical"),
    "is.na": Operation(lambda a: np.isnan(a).astype(float), "logical"),
    "ifelse": Operation(_ifelse, "integer"),
    "same": Operation(np.positive),
    "pmin": Operation(np.minimum, "integer", folds=True),
    "pmax": Operation(np.maximum, "integer", folds=True),
    "fmin": Operation(np.fmin, "integer", folds=True),
    "fmax": Operation(np.fmax, "integer", folds=True),
    "log": Operation(np.log),
    "round": Operation(_round, "integer"),
}

# A formula calls these by name, with no further code.
MATHEMATICS = {
    "abs": Operation(np.abs, "integer"),
    "sqrt": Operation(np.sqrt),
    "exp": Operation(np.exp),
    "expm1": Operation(np.expm1),
    "log2": Operation(np.log2),
    "log10": Operation(np.log10),
    "log1p": Operation(np.log1p),
    "floor": Operation(np.floor),
    "ceiling": Operation(np.ceil),
    "trunc": Operation(np.trunc),
    "sign": Operation(np.sign),
    "sin": Operation(np.sin),
    "cos": Operation(np.cos),
    "tan": Operation(np.tan),
    "asin": Operation(np.arcsin),
    "acos": Operation(np.arccos),
    "atan": Operation(np.arctan),
    "atan2": Operation(np.arctan2, parameters="y x"),
    "tanh": Operation(np.tanh),
    "asinh": Operation(np.arcsinh),
}
OPERATIONS |= MATHEMATICS
