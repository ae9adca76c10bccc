"""The functions that work by element, on numbers too.

NumPy computes exponentials, logarithms and the like on the vector units, and a compiled loop would
not. So those have no loop.
"""

from typing import Any

import numpy as np

from relfit.tensor.ops.function import Kernel, each
from relfit.tensor.types import Array

MASKS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}
POWERS = ("pow", "power", "**", "^")


def _round(x: Array) -> Any:
    """Halves go away from zero, as in DuckDB."""
    whole = np.trunc(x)
    return whole + np.sign(x) * (np.abs(x - whole) >= 0.5)


def _log_sigmoid(x: Array) -> Any:
    return np.minimum(x, 0) - np.log1p(np.exp(-np.abs(x)))


def _special(name: str) -> Kernel:
    def kernel(*arguments: Any) -> Any:
        from scipy import special

        return getattr(special, name)(*arguments)

    return kernel


# Equal arguments share the gradient.
_SHARES = "g * ((a {0} b) + (a {0}= b)) / 2; g * ((b {0} a) + (b {0}= a)) / 2"
_OF_POWER = "if_else(b, g * b * pow(a, b - 1), 0); if_else(a, g * y * ln(a), 0)"

ELEMENTWISE = [
    each("+", 2, np.add, "g; g", loop="{0} + {1}"),
    each("-", 2, np.subtract, "g; -g", loop="{0} - {1}"),
    each("+", 1, np.positive, "g", loop="{0}"),
    each("-", 1, np.negative, "-g", loop="-{0}"),
    each("*", 2, np.multiply, "g * b; g * a", loop="{0} * {1}"),
    each("/", 2, np.divide, "g / b; -g * y / b", loop="{0} / {1}"),
    each("%", 2, np.fmod, "g; -g * trunc(a / b)"),
    each("fmod", 2, lambda a, b: a - b * np.floor(a / b), "g; -g * floor(a / b)"),
    *(each(name, 2, np.power, _OF_POWER) for name in POWERS),
    *(each(name, 2, test, "0", loop=f"{{0}} {name} {{1}}") for name, test in MASKS.items()),
    each("isnan", 1, np.isnan, "0", loop="{0} != {0}"),
    each(
        "if_else",
        3,
        np.where,
        "0; if_else(a, g, 0); if_else(a, 0, g)",
        loop="{1} if {0} != 0 else {2}",
    ),
    each(
        "_where_chosen",
        2,
        lambda g, term: np.where((g == 0) & np.isnan(term), 0, term),
        "0; g",
        loop="0 if {0} == 0 and np.isnan({1}) else {1}",
    ),
    each("stop_gradient", 1, np.positive, "0", loop="{0}"),
    each("greatest", 2, np.maximum, _SHARES.format(">"), loop="np.maximum({0}, {1})"),
    each("least", 2, np.minimum, _SHARES.format("<"), loop="np.minimum({0}, {1})"),
    each("abs", 1, np.abs, "g * sign(a)", loop="abs({0})"),
    each("sign", 1, np.sign, "0"),
    each("floor", 1, np.floor, "0"),
    each("trunc", 1, np.trunc, "0"),
    *(each(name, 1, np.ceil, "0") for name in ("ceil", "ceiling")),
    each("round", 1, _round, "0"),
    each("round", 2, lambda x, digits: _round(x * 10.0**digits) / 10.0**digits, "0"),
    each("sqrt", 1, np.sqrt, "g / (2 * y)", loop="np.sqrt({0})"),
    each("cbrt", 1, np.cbrt, "g / (3 * y * y)"),
    each("exp", 1, np.exp, "g * y"),
    each("ln", 1, np.log, "g / a"),
    each("log2", 1, np.log2, "g / (a * ln(2))"),
    *(each(name, 1, np.log10, "g / (a * ln(10))") for name in ("log", "log10")),
    each("log", 2, lambda a, b: np.log10(b) / np.log10(a), "-g * y / a / ln(a); g / b / ln(a)"),
    each("sin", 1, np.sin, "g * cos(a)"),
    each("cos", 1, np.cos, "-g * sin(a)"),
    each("tan", 1, np.tan, "g * (1 + y * y)"),
    each("cot", 1, lambda x: 1 / np.tan(x), "-g * (1 + y * y)"),
    each("asin", 1, np.arcsin, "g / sqrt(1 - a * a)"),
    each("acos", 1, np.arccos, "-g / sqrt(1 - a * a)"),
    each("atan", 1, np.arctan, "g / (1 + a * a)"),
    each("atan2", 2, np.arctan2, "g * b / (a * a + b * b); -g * a / (a * a + b * b)"),
    each("sinh", 1, np.sinh, "g * cosh(a)"),
    each("cosh", 1, np.cosh, "g * sinh(a)"),
    each("tanh", 1, np.tanh, "g * (1 - y * y)"),
    each("asinh", 1, np.arcsinh, "g / sqrt(a * a + 1)"),
    each("acosh", 1, np.arccosh, "g / sqrt(a * a - 1)"),
    each("atanh", 1, np.arctanh, "g / (1 - a * a)"),
    each("degrees", 1, np.degrees, "degrees(g)"),
    each("radians", 1, np.radians, "radians(g)"),
    each("gamma", 1, _special("gamma"), "g * y * _digamma(a)"),
    each("lgamma", 1, _special("gammaln"), "g * _digamma(a)"),
    each("_digamma", 1, _special("digamma"), "g * _zeta(2, a)"),
    each("_zeta", 2, _special("zeta"), "0; -g * a * _zeta(a + 1, b)"),
    each("sigmoid", 1, lambda x: 1 / (1 + np.exp(-x)), "g * y * (1 - y)"),
    each("log_sigmoid", 1, _log_sigmoid, "g * sigmoid(-a)"),
    each(
        "relu",
        1,
        lambda x: np.clip(x, 0, np.inf),
        "g * relu_derivative(y)",
        loop="0 if {0} < 0 else {0}",
    ),
    each("relu_derivative", 1, lambda x: x > 0, "0", loop="{0} > 0"),
]
