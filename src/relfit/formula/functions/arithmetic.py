"""Functions that work row by row."""

import math
from functools import partial, reduce

from relfit.formula.expressions import TEXTS, BindError, Choose, Constant, Expression, IsIn
from relfit.formula.functions.arguments import Arguments, FormulaFunction
from relfit.formula.operations import MATHEMATICS
from relfit.formula.operators import (
    apply,
    as_text,
    constant,
    require_numbers,
    require_scalars,
    vector,
)

_MAX_COMPARED = 2_000


def _mathematics(call: Arguments) -> Expression:
    names = MATHEMATICS[call.function].parameters.split()
    return apply(call.function, *(call[name] for name in names))


def _log(call: Arguments) -> Expression:
    if "base" not in call:
        return apply("log", call["x"])
    base = call["base"]
    # These two are exact at powers of the base, which floor(log(x, 10)) relies on.
    if isinstance(base, Constant) and base.values in ((2,), (10,)):
        return apply(f"log{base.values[0]:.0f}", call["x"])
    return apply("/", apply("log", call["x"]), apply("log", base))


def _round(call: Arguments) -> Expression:
    return apply("round", call["x"], constant(call.whole("digits", -300, 300, 0), "integer"))


def _parallel(call: Arguments) -> Expression:
    if not call.rest:
        raise BindError(f"{call.function}() needs something to compare")
    operation = call.function.replace("p", "f") if call.flag("na.rm", False) else call.function
    if len(call.rest) > _MAX_COMPARED:
        raise BindError(f"{call.function}() compares at most {_MAX_COMPARED:,} values")
    return reduce(partial(apply, operation), call.rest)


def _ifelse(call: Arguments) -> Expression:
    test, yes, no = call["test"], call["yes"], call["no"]
    if yes.kind in TEXTS or no.kind in TEXTS:
        require_numbers(test)
        require_scalars(test, yes, no)
        return Choose("text", (vector(test), as_text(yes), as_text(no)))
    logical = yes.kind == no.kind == "logical"
    return apply("ifelse", test, yes, no, kind="logical" if logical else None)


def _is_na(call: Arguments) -> Expression:
    x = call["x"]
    if x.kind not in TEXTS:
        return apply("is.na", x)
    require_scalars(x)
    return IsIn("logical", (x,), (), or_missing=True)


def _offset(call: Arguments) -> Expression:
    return call["object"] if call["object"].width > 1 else call.column("object")


def _plogis(call: Arguments) -> Expression:
    one = constant(1)
    return apply("/", one, apply("+", one, apply("exp", apply("negate", call["q"]))))


def _qlogis(call: Arguments) -> Expression:
    p = call["p"]
    return apply("log", apply("/", p, apply("+", constant(1), apply("negate", p))))


CONSTANTS = {"T": constant(1, "logical"), "F": constant(0, "logical"), "pi": constant(math.pi)}

FUNCTIONS = {
    **{
        name: FormulaFunction(entry.parameters, _mathematics) for name, entry in MATHEMATICS.items()
    },
    "I": FormulaFunction("x", lambda call: call["x"]),
    "ifelse": FormulaFunction("test yes no", _ifelse),
    "is.na": FormulaFunction("x", _is_na),
    "log": FormulaFunction("x base", _log),
    "offset": FormulaFunction("object", _offset),
    "plogis": FormulaFunction("q", _plogis),
    "pmax": FormulaFunction("... na.rm", _parallel),
    "pmin": FormulaFunction("... na.rm", _parallel),
    "qlogis": FormulaFunction("p", _qlogis),
    "round": FormulaFunction("x digits", _round),
}
