"""`Surv`, `strata` and `cluster`, as in R's survival package."""

import itertools
import math

import numpy as np

from relfit.arrays import Floats
from relfit.errors import some_of
from relfit.formula.column_statistics import ColumnStatistics
from relfit.formula.deparse import deparse
from relfit.formula.expressions import TEXTS, BindError, Expression, Position
from relfit.formula.functions.arguments import Arguments, FormulaFunction
from relfit.formula.functions.factors import check_labels, labelled, with_na_level
from relfit.formula.operators import apply, as_factor, binary, constant, stack, vector

_STATUSES_SHOWN = 6


def _surv(call: Arguments) -> Expression:
    """The columns (time, status), or (start, stop, status). A status is 1 for an event."""
    given = [name for name in ("time2", "event") if name in call]
    kind = "counting" if len(given) == 2 else "right"
    if "type" in call and call.texts("type") != [kind]:
        raise BindError(
            "Surv() takes right-censored times, as Surv(time, status) or Surv(start, stop, "
            "status). Left and interval censoring, and multi-state responses, are not supported."
        )
    origin = constant(call.number("origin", 0))
    times = [_time(call, name) for name in ("time", *given[:-1])]
    times = [binary("-", x, origin) for x in times] if "origin" in call else times
    status = _status(call, given[-1]) if given else apply("==", times[0], times[0])
    return stack([*times, status], ("start", "stop", "status")[-len(times) - 1 :])


def _time(call: Arguments, name: str) -> Expression:
    if (x := call.column(name)).kind not in ("numeric", "integer"):
        raise BindError(
            f"{name} of Surv() must be numbers. For a date, give the time since some origin, as "
            "in as.numeric(left - joined)."
        )
    return x


def _status(call: Arguments, name: str) -> Expression:
    if call[name].kind in TEXTS:
        raise BindError(
            "the status of Surv() is text or a factor, which to R means a multi-state response. "
            "Those are not supported. Say which value is the event, as in status == 'died'."
        )
    if (x := call.column(name)).kind == "logical":
        return x

    def find(statistics: ColumnStatistics) -> list[float]:
        found = statistics.reduce(x, _few_values, _few_values)
        return [] if found is None else [float(value) for value in found]

    values = set(call.learn("statuses", find))
    if values <= {0, 1}:
        return x
    if values <= {1, 2}:
        return binary("-", x, constant(1))
    raise BindError(
        f"the status of Surv() must be 0 and 1, or 1 and 2, or logical, but it holds "
        f"{some_of([f'{value:g}' for value in sorted(values)])}. Say which value is the event, as "
        "in status == 2."
    )


def _few_values(*parts: Floats) -> Floats:
    values = np.unique(np.concatenate(parts))
    return values[~np.isnan(values)][:_STATUSES_SHOWN]


def _strata(call: Arguments) -> Expression:
    """A factor of the combinations, with R's labels, such as "sex=1, site=a"."""
    if not call.rest:
        raise BindError("strata() needs one or more variables")
    is_plain = all(x.kind in TEXTS for x in call.rest) and not any(call.rest_keywords)
    is_short, separator = call.flag("shortlabel", is_plain), ", "
    if "sep" in call:
        separator = "".join(call.texts("sep"))
    cell: Expression = constant(0)
    labels: list[list[str]] = []
    for number, given in enumerate(call.rest):
        x = as_factor(given)
        levels = call.levels(x, f"levels {number + 1}")
        if call.flag("na.group", False):
            levels = (x := with_na_level(x, levels)).levels
        position = Position("integer", (x,), levels, closed=True)
        cell = apply("+", apply("*", cell, constant(len(levels))), position) if number else position
        name = call.rest_keywords[number] or deparse(call.rest_nodes[number])
        # R pads the labels of every variable but the first to one width.
        width = max(map(len, levels), default=0) if number else 0
        labels.append([x if is_short else f"{name}={x.ljust(width)}" for x in levels])
    longest = sum(max(map(len, own), default=0) + len(separator) for own in labels)
    check_labels(math.prod(map(len, labels)), longest)
    combinations = list(map(separator.join, itertools.product(*labels)))
    if len(set(combinations)) < len(combinations):
        raise BindError(f"two strata would have one label, as levels hold {separator!r}. Set sep.")
    return labelled(cell, combinations)


FUNCTIONS = {
    "cluster": FormulaFunction("x", lambda call: vector(call["x"])),
    "strata": FormulaFunction("... na.group shortlabel sep", _strata, learns=True, named_rest=True),
    "Surv": FormulaFunction("time time2 event type origin", _surv, learns=True),
}
