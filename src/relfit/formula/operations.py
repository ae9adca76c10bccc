"""R's arithmetic on vectors, each operation with its SQL.

Logicals are the floats 0 and 1, and NaN is missing; in SQL they are the doubles 0 and 1, and NULL.
A template's `a`, `b` and `c` are the operands. Outside its domain an operation gives NULL, since
databases raise an error there.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from relfit.arrays import Floats

_TRUTH = "WHEN TRUE THEN 1 WHEN FALSE THEN 0 END"


@dataclass(frozen=True)
class Operation:
    compute: Callable[..., Any]
    sql: str
    kind: str = "numeric"
    """Of the result. An "integer" operation gives integers only if it is given them."""
    folds: bool = False
    """Whether it takes any number of operands, two at a time from the left."""
    parameters: str = "x"
    """In `MATHEMATICS`, R's names for the operands."""


def _comparison(compare: Callable[..., Any], sql: str) -> Operation:
    def compute(a: Floats, b: Floats) -> Floats:
        return np.where(np.isnan(a) | np.isnan(b), np.nan, compare(a, b))

    return Operation(compute, f"CASE a {sql} b {_TRUTH}", "logical")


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


def _log_sql(base: int) -> str:
    """Exact at powers of the base, which not every database's own function is."""
    log = f"LN({_POSITIVE}) / LN({base})"
    whole = f"FLOOR({log} + 0.5)"
    return f"CASE WHEN a = POWER({base}, {whole}) THEN {whole} ELSE {log} END"


_POSITIVE = "CASE WHEN a > 0 THEN a END"
_SCALE = "POWER(10.0, FLOOR(b + 0.5))"
_DOWN, _UP = f"FLOOR(a * {_SCALE})", f"CEIL(a * {_SCALE})"
_BELOW, _ABOVE = f"a - {_DOWN} / {_SCALE}", f"{_UP} / {_SCALE} - a"

OPERATIONS = {
    "+": Operation(np.add, "a + b", "integer", folds=True),
    "*": Operation(np.multiply, "a * b", "integer", folds=True),
    "/": Operation(np.divide, "a / NULLIF(b, 0)"),
    "%%": Operation(np.mod, "a - b * FLOOR(a / NULLIF(b, 0))", "integer"),
    "%/%": Operation(
        lambda a, b: np.where(b == 0, a / b, np.floor_divide(a, b)),
        "FLOOR(a / NULLIF(b, 0))",
        "integer",
    ),
    "^": Operation(
        np.power,
        "CASE WHEN a = 1 OR b = 0 THEN 1.0 "
        "WHEN a > 0 OR (a = 0 AND b > 0) OR (a < 0 AND b = FLOOR(b)) THEN POWER(a, b) END",
    ),
    "negate": Operation(np.negative, "-a", "integer"),
    "==": _comparison(np.equal, "="),
    "!=": _comparison(np.not_equal, "<>"),
    "<": _comparison(np.less, "<"),
    "<=": _comparison(np.less_equal, "<="),
    ">": _comparison(np.greater, ">"),
    ">=": _comparison(np.greater_equal, ">="),
    "&": Operation(_both, f"CASE (a <> 0 AND b <> 0) {_TRUTH}", "logical", folds=True),
    "|": Operation(_either, f"CASE (a <> 0 OR b <> 0) {_TRUTH}", "logical", folds=True),
    "!": Operation(_not, f"CASE a = 0 {_TRUTH}", "logical"),
    "is.na": Operation(
        lambda a: np.isnan(a).astype(float), "CASE WHEN a IS NULL THEN 1.0 ELSE 0.0 END", "logical"
    ),
    "ifelse": Operation(_ifelse, "CASE a <> 0 WHEN TRUE THEN b WHEN FALSE THEN c END", "integer"),
    "same": Operation(np.positive, "a"),
    "pmin": Operation(np.minimum, "CASE WHEN a <= b THEN a WHEN a > b THEN b END", "integer", True),
    "pmax": Operation(np.maximum, "CASE WHEN a >= b THEN a WHEN a < b THEN b END", "integer", True),
    "fmin": Operation(np.fmin, "CASE WHEN a <= b OR b IS NULL THEN a ELSE b END", "integer", True),
    "fmax": Operation(np.fmax, "CASE WHEN a >= b OR b IS NULL THEN a ELSE b END", "integer", True),
    "log": Operation(np.log, f"LN({_POSITIVE})"),
    "round": Operation(
        _round,
        f"CASE WHEN {_ABOVE} < {_BELOW} THEN {_UP} WHEN {_ABOVE} > {_BELOW} THEN {_DOWN} "
        f"WHEN {_DOWN} = 2 * FLOOR({_DOWN} / 2) THEN {_DOWN} ELSE {_UP} END / {_SCALE}",
        "integer",
    ),
}

# An entry here is all that a function of numbers needs, for fitting, for scoring and for SQL.
MATHEMATICS = {
    "abs": Operation(np.abs, "ABS(a)", "integer"),
    "sqrt": Operation(np.sqrt, "SQRT(CASE WHEN a >= 0 THEN a END)"),
    "exp": Operation(np.exp, "CASE WHEN a < -708 THEN 0.0 WHEN a < 709.78 THEN EXP(a) END"),
    "expm1": Operation(
        np.expm1,
        "CASE WHEN ABS(a) < 1e-5 THEN a * (1 + a / 2) WHEN a < -708 THEN -1.0 "
        "WHEN a < 709.78 THEN EXP(a) - 1 END",
    ),
    "log2": Operation(np.log2, _log_sql(2)),
    "log10": Operation(np.log10, _log_sql(10)),
    "log1p": Operation(
        np.log1p, "CASE WHEN ABS(a) < 1e-5 THEN a * (1 - a / 2) WHEN a > -1 THEN LN(1 + a) END"
    ),
    "floor": Operation(np.floor, "FLOOR(a)"),
    "ceiling": Operation(np.ceil, "CEIL(a)"),
    "trunc": Operation(np.trunc, "SIGN(a) * FLOOR(ABS(a))"),
    "sign": Operation(np.sign, "CAST(SIGN(a) AS DOUBLE)"),
    "sin": Operation(np.sin, "SIN(a)"),
    "cos": Operation(np.cos, "COS(a)"),
    "tan": Operation(np.tan, "TAN(a)"),
    "asin": Operation(np.arcsin, "ASIN(CASE WHEN ABS(a) <= 1 THEN a END)"),
    "acos": Operation(np.arccos, "ACOS(CASE WHEN ABS(a) <= 1 THEN a END)"),
    "atan": Operation(np.arctan, "ATAN(a)"),
    "atan2": Operation(np.arctan2, "ATAN2(a, b)", parameters="y x"),
    "tanh": Operation(np.tanh, "TANH(a)"),
    "asinh": Operation(np.arcsinh, "ASINH(a)"),
}
OPERATIONS |= MATHEMATICS
