"""Functions that build constant vectors, and matrices from columns."""

import math

import numpy as np

from relfit.arrays import Floats
from relfit.formula.expressions import BindError, Constant, Expression
from relfit.formula.functions.arguments import Arguments, FormulaFunction
from relfit.formula.operators import (
    MAX_VECTOR,
    binary,
    constant,
    require_numbers,
    require_scalars,
    stack,
    texts,
)


def evenly(first: float, last: float, count: int) -> Floats:
    """`count` numbers from `first` to `last`, rounded as R's `seq` rounds them."""
    numbers = first + np.arange(count) * ((last - first) / max(count - 1, 1))
    if count > 1:
        numbers[-1] = last
    return numbers


def _c(call: Arguments) -> Expression:
    parts = [x for x in call.rest if isinstance(x, Constant)]
    if len(parts) < len(call.rest):
        raise BindError("c() joins constants. To set columns side by side, use cbind().")
    if sum(len(x.values) for x in parts) > MAX_VECTOR:
        raise BindError(f"a vector holds at most {MAX_VECTOR:,} values")
    kinds = {x.kind for x in parts}
    if "text" in kinds:
        return Constant("text", (), tuple(text for x in parts for text in texts(x)))
    widest = (k for k in ("date", "timestamp", "numeric", "integer", "logical") if k in kinds)
    return Constant(next(widest, "null"), (), tuple(value for x in parts for value in x.values))


def _seq(call: Arguments) -> Expression:
    if "length.out" in call:
        count = call.whole("length.out", 1, MAX_VECTOR)
        if "from" in call and "to" in call and "by" not in call:
            return constant(evenly(call.number("from"), call.number("to"), count))
        if "from" in call and "to" in call:
            raise BindError("seq() takes at most three of from, to, by and length.out")
        step = call.number("by", 1)
        first = call.number("to") - (count - 1) * step if "to" in call else call.number("from", 1)
        return constant(first + np.arange(count) * step)
    if "to" not in call and "by" not in call:
        return binary(":", constant(1), call["from"])
    first, last = call.number("from", 1), call.number("to", 1)
    if "by" not in call or first == last:
        return binary(":", constant(first), constant(last))
    step = call.number("by")
    if not step or not 0 <= (last - first) / step < MAX_VECTOR:
        raise BindError(
            f"by of seq() must lead from {first:g} to {last:g} in under {MAX_VECTOR:,} steps"
        )
    numbers = first + np.arange(math.floor((last - first) / step + 1e-10) + 1) * step
    return constant(np.clip(numbers, min(first, last), max(first, last)))


def _cbind(call: Arguments) -> Expression:
    require_numbers(*call.rest)
    require_scalars(*call.rest)
    if all(isinstance(x, Constant) for x in call.rest):
        raise BindError("cbind() needs a column")
    names = [
        suffix
        for x, name in zip(call.rest, call.rest_names, strict=True)
        for suffix in (x.suffixes if x.kind == "matrix" else [name])
    ]
    return stack(call.rest, names)


def _unique(call: Arguments) -> Expression:
    x = call.constant("x")
    return Constant(x.kind, (), tuple(dict.fromkeys(x.values)))


FUNCTIONS = {
    "c": FormulaFunction("...", _c, named_rest=True),
    "cbind": FormulaFunction("...", _cbind, named_rest=True),
    "seq": FormulaFunction("from to by length.out", _seq),
    "unique": FormulaFunction("x", _unique),
}
