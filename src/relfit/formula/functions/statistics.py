"""Functions of a whole column. Prediction uses the values that training found."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from relfit.formula.column_statistics import ColumnStatistics
from relfit.formula.expressions import BindError, Constant, Expression, Scale
from relfit.formula.functions.arguments import Arguments, FormulaFunction
from relfit.formula.operators import constant, require_numbers, vector

_Statistic = Callable[[ColumnStatistics, Expression], Any]


def _variance(statistics: ColumnStatistics, x: Expression) -> Any:
    moments = statistics.moments(x)
    return np.where(moments.known > 1, moments.variance(), np.nan)


def _summary(statistic: _Statistic, call: Arguments, count: int = 1) -> Expression:
    return constant(_learn(statistic, call, call.column(), "value", count), _kind(call, call["x"]))


def _learn(statistic: _Statistic, call: Arguments, x: Expression, name: str, count: int) -> Any:
    def find(statistics: ColumnStatistics) -> Any:
        if statistics.moments(x).missing.any() and not skips_missing:
            raise BindError(
                f"{call.function}() meets missing values; add na.rm = TRUE to skip them"
            )
        return statistic(statistics, x)

    skips_missing = call.flag("na.rm", False)
    return call.learn_numbers(name, find, count)


def _kind(call: Arguments, x: Expression) -> str:
    is_temporal = x.kind in ("date", "timestamp") and call.function not in ("sd", "var")
    return x.kind if is_temporal else "numeric"


def _quantile(call: Arguments) -> Expression:
    probabilities = call.numbers("probs") if "probs" in call else np.arange(5) / 4
    if not len(probabilities) or (np.abs(probabilities - 0.5) > 0.5 + 1e-14).any():
        raise BindError("probs of quantile() must lie from 0 to 1")
    call.whole("type", 7, 7, 7)
    probabilities = probabilities.clip(0, 1)
    return _summary(
        lambda statistics, x: statistics.quantiles(x, probabilities), call, len(probabilities)
    )


def _extreme(call: Arguments) -> Expression:
    require_numbers(*call.rest)
    values: list[float] = []
    skips_missing = call.flag("na.rm", False)
    for index, x in enumerate(call.rest, 1):
        if isinstance(x, Constant):
            values.extend(v for v in x.values if v == v or not skips_missing)
        else:
            values.extend(
                _learn(lambda s, x: s.moments(x).range, call, vector(x), f"range {index}", 2)
            )
    if not values:
        raise BindError(f"{call.function}() needs something to compare")
    low, high = np.min(values), np.max(values)
    chosen = {"min": low, "max": high, "range": [low, high]}[call.function]
    return constant(chosen, _kind(call, call.rest[0]))


def _scale(call: Arguments) -> Expression:
    x = call["x"] if call["x"].kind == "matrix" else call.column()

    def setting(name: str, find: Callable[[ColumnStatistics], Any], neutral: float) -> Any:
        if name in call and call[name].kind != "logical":
            return call.numbers(name, count=x.width)
        if not call.flag(name, True):
            return np.full(x.width, neutral)
        return call.learn_numbers(name, find, x.width)

    centre = setting("center", lambda statistics: statistics.moments(x).mean, 0.0)
    scale = setting(
        "scale", lambda statistics: np.sqrt(statistics.moments(x).variance(centre)), 1.0
    )
    if not scale.all():
        raise BindError("scale() cannot divide by 0: the column is constant, or too small")
    return Scale("matrix", (x,), centre, scale, suffixes=x.suffixes)


def _summarising(statistic: _Statistic) -> FormulaFunction:
    return FormulaFunction(
        "x ... na.rm", lambda call: _summary(statistic, _without_rest(call)), True
    )


def _without_rest(call: Arguments) -> Arguments:
    if call.rest:
        raise BindError(f"{call.function}() takes one column, and na.rm by name")
    return call


FUNCTIONS = {
    **dict.fromkeys(["max", "min", "range"], FormulaFunction("... na.rm", _extreme, learns=True)),
    "mean": _summarising(lambda statistics, x: statistics.moments(x).mean),
    "median": FormulaFunction(
        "x na.rm", partial(_summary, lambda s, x: s.quantiles(x, np.array([0.5]))), learns=True
    ),
    "quantile": FormulaFunction("x probs na.rm names type", _quantile, learns=True),
    "scale": FormulaFunction("x center scale", _scale, learns=True),
    "sd": FormulaFunction(
        "x na.rm", partial(_summary, lambda s, x: np.sqrt(_variance(s, x))), learns=True
    ),
    "var": _summarising(_variance),
}
