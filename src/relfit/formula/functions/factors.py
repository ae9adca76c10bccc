"""Functions that make factors, and those that convert between kinds."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from relfit.arrays import Floats
from relfit.errors import suggest
from relfit.formula.contrasts import NAMES, Contrasts
from relfit.formula.expressions import (
    TEXTS,
    Bin,
    BindError,
    Choose,
    Constant,
    Expression,
    IsIn,
    Lookup,
    Parse,
    Position,
    Text,
)
from relfit.formula.functions.arguments import Arguments, FormulaFunction
from relfit.formula.functions.vectors import evenly
from relfit.formula.labels import MAX_CHARACTERS, MAX_COLUMNS, parse_number
from relfit.formula.operators import (
    MAX_VECTOR,
    apply,
    as_factor,
    as_temporal,
    as_text,
    constant,
    vector,
)

_TRUTHS = ("FALSE", "TRUE", "F", "T", "false", "true", "False", "True")


def labelled(position: Expression, labels: Sequence[str]) -> Expression:
    return Lookup("factor", (position,), tuple(labels), levels=tuple(dict.fromkeys(labels)))


def check_labels(count: int, longest: int) -> None:
    if count > MAX_COLUMNS or count * longest > MAX_CHARACTERS:
        raise BindError(
            f"this factor is too large: it would have {count:,} levels, "
            f"of up to {longest:,} characters each"
        )


def _factor(call: Arguments) -> Expression:
    if "exclude" in call:
        raise BindError("factor() takes no exclude: give levels, or write addNA()")
    is_ordered = call.flag("ordered", call.function == "ordered" or call["x"].ordered)
    return replace(_unordered_factor(call), ordered=is_ordered)


def _as_ordered(call: Arguments) -> Expression:
    return _retagged(as_factor(call["x"]), ordered=True)


def _retagged(x: Expression, **tags: Any) -> Expression:
    drops_unused = isinstance(x, Text) and x.drops_unused
    return Text("factor", (x,), drops_unused, levels=x.levels, by_number=x.by_number, **tags)


def _with_contrasts(call: Arguments) -> Expression:
    x = as_factor(call["object"])
    given = "poly" if x.ordered else "treatment"
    if "contr" in call:
        if call["contr"].kind not in ("text", "symbol") or len(call.texts("contr")) != 1:
            raise BindError("C() takes the name of some contrasts. Give a matrix in contrasts=.")
        [given] = call.texts("contr")
    if (name := given.removeprefix("contr.")) not in NAMES:
        raise BindError(f"there are no contrasts {given}. {suggest(name, NAMES)}")
    for option, owner in ("base", "treatment"), ("scores", "poly"):
        if option in call and name != owner:
            raise BindError(f"{option} of C() is for {owner} contrasts")
    # Where R calls the function itself, it gives only the number of levels, and not their names.
    is_function = given != name and call["contr"].kind == "symbol"
    contrasts = Contrasts(
        name,
        base=call.whole("base", 1, MAX_COLUMNS, 1),
        scores=tuple(call.numbers("scores").tolist()) if "scores" in call else (),
        count=call.whole("how.many", 1, MAX_COLUMNS) if "how.many" in call else None,
        names_levels=not (is_function or "base" in call or "how.many" in call),
    )
    return _retagged(x, ordered=x.ordered, contrasts=contrasts)


def _unordered_factor(call: Arguments) -> Expression:
    x = as_factor(call["x"])
    x = Text("factor", (x,), drops_unused=True, levels=x.levels, by_number=x.by_number)
    if "levels" not in call and "labels" not in call:
        return x
    levels = tuple(call.texts("levels")) if "levels" in call else call.levels(x)
    if len(set(levels)) < len(levels) or not levels:
        raise BindError("levels of factor() must be one or more distinct values")
    labels = call.texts("labels") if "labels" in call else list(levels)
    if len(labels) == 1 < len(levels):
        check_labels(len(levels), len(labels[0]))
        labels = [f"{labels[0]}{number}" for number in range(1, len(levels) + 1)]
    if len(labels) != len(levels):
        raise BindError(f"factor() has {len(levels)} levels, but is given {len(labels)} labels")
    return labelled(Position("integer", (x,), levels, closed="levels" not in call), labels)


def _add_na(call: Arguments) -> Expression:
    x = as_factor(call["x"])
    return with_na_level(x, call.levels(x))


def with_na_level(x: Expression, levels: tuple[str, ...]) -> Expression:
    if "NA" in levels:
        raise BindError("this would merge the missing values with the level 'NA'; rename that")
    missing = IsIn("logical", (x,), (), or_missing=True)
    filled = Choose("text", (missing, Constant("text", (), ("NA",)), x))
    return Text("factor", (filled,), levels=(*levels, "NA"))


def _relevel(call: Arguments) -> Expression:
    if call["x"].kind not in TEXTS:
        raise BindError("relevel() needs a factor: write relevel(factor(x), ref = ...)")
    if (x := as_factor(call["x"])).ordered:
        raise BindError("relevel() takes no ordered factor")
    levels = call.levels(x)
    if call["ref"].kind != "text":
        reference = levels[call.whole("ref", 1, len(levels)) - 1]
    elif len(given := call.texts("ref")) != 1:
        raise BindError("ref of relevel() must be one level")
    elif (reference := given[0]) not in levels:
        raise BindError(f"{reference!r} is not a level. {suggest(reference, levels[:10_000])}")
    return Text("factor", (x,), levels=tuple(dict.fromkeys([reference, *levels])))


def _interaction(call: Arguments) -> Expression:
    factors = [as_factor(x) for x in call.rest]
    if not factors:
        raise BindError("interaction() needs factors")
    levels = [call.levels(x, f"levels {number}") for number, x in enumerate(factors, 1)]
    separator = "".join(call.texts("sep")) if "sep" in call else "."
    longest = sum(max(map(len, among), default=0) + len(separator) for among in levels)
    check_labels(math.prod(map(len, levels)), longest)
    order = slice(None, None, 1 if call.flag("lex.order", False) else -1)
    cell: Expression = constant(0)
    for x, among in list(zip(factors, levels, strict=True))[order]:
        position = Position("integer", (x,), among, closed=True)
        cell = apply("+", apply("*", cell, constant(len(among))), position)
    x = labelled(cell, [separator.join(c[order]) for c in itertools.product(*levels[order])])
    return Text("factor", (x,), drops_unused=call.flag("drop", False), levels=x.levels)


def _cut(call: Arguments) -> Expression:
    x = _intervals_of(call)
    return replace(x, ordered=x.kind == "factor" and call.flag("ordered_result", False))


def _intervals_of(call: Arguments) -> Expression:
    x = call.column()
    if x.kind in ("date", "timestamp"):
        raise BindError("cut() takes numbers; write cut(as.numeric(x), ...) for days or seconds")
    breaks = np.sort(call.numbers("breaks", finite=False))
    if len(breaks) < 2:
        count = call.whole("breaks", 2, MAX_VECTOR)
        breaks = _even_breaks(call.learn_numbers("range", lambda s: s.moments(x).range, 2), count)
    if (breaks[1:] == breaks[:-1]).any():
        raise BindError("breaks of cut() must be distinct; wrap them in unique()")
    right, lowest = call.flag("right", True), call.flag("include.lowest", False)
    position = Bin("integer", (x,), tuple(breaks.tolist()), right, lowest)
    if "labels" not in call:
        return labelled(
            position, _intervals(breaks, call.whole("dig.lab", 1, 50, 3), right, lowest)
        )
    if call["labels"].kind == "logical" and call.texts("labels") == ["FALSE"]:
        return apply("+", position, constant(1, "integer"))
    if len(labels := call.texts("labels")) != len(breaks) - 1:
        raise BindError(
            f"cut() makes {len(breaks) - 1} intervals, but is given {len(labels)} labels"
        )
    return labelled(position, labels)


def _find_interval(call: Arguments) -> Expression:
    if call.rest:
        raise BindError("findInterval() takes x, vec, and left.open by name")
    x, ends = call.column(), call.numbers("vec")
    if (np.diff(ends) < 0).any():
        raise BindError("vec of findInterval() must be in increasing order")
    breaks = (-math.inf, *ends.tolist(), math.inf)
    return Bin("integer", (x,), breaks, call.flag("left.open", False), include_lowest=True)


def _even_breaks(ends: Floats, count: int) -> Floats:
    low, high = ends
    margin = (high - low or abs(low) or 1) / 1000
    if low == high:
        return evenly(low - margin, high + margin, count + 1)
    return np.array([low - margin, *evenly(low, high, count + 1)[1:-1], high + margin])


def _intervals(breaks: Floats, digits: int, right: bool, lowest: bool) -> list[str]:
    infinities = {-math.inf: "-Inf", math.inf: " Inf" if breaks[0] == -math.inf else "Inf"}
    for precision in range(digits, max(digits, 12) + 1):
        ends = [infinities.get(end, f"{end + 0.0:.{precision}g}") for end in breaks.tolist()]
        if len(set(ends)) == len(ends):
            break
    else:
        return [f"Range_{number}" for number in range(1, len(breaks))]
    labels = [f"({a},{b}]" if right else f"[{a},{b})" for a, b in itertools.pairwise(ends)]
    if lowest:
        index = 0 if right else -1
        labels[index] = f"[{labels[index][1:-1]}]"
    return labels


def _as_numeric(call: Arguments) -> Expression:
    x = call["x"]
    if x.kind not in TEXTS:
        return apply("same", vector(x))
    if isinstance(x, Constant):
        return constant([parse_number(text or "") for text in x.values])
    origin = x
    while isinstance(origin, Text):
        origin = origin.inputs[0]
    if x.kind == "text" and origin.kind in ("numeric", "integer"):
        return apply("same", origin)
    levels = call.levels(x)
    spelled = [not math.isnan(parse_number(level)) for level in levels]
    # R gives the codes of a factor, but the numbers that a text spells. A column of text could
    # be either there, so its values decide.
    is_column = x.kind == "text" and not x.inputs
    if is_column and any(spelled) and not all(spelled):
        raise BindError(
            f"column {x.columns()[0]!r} mixes numbers with text such as "
            f"{levels[spelled.index(False)]!r}. Write as.numeric(as.character(x)) for the "
            "numbers, or as.numeric(factor(x)) for the codes of the levels."
        )
    if x.kind == "factor" or (is_column and not any(spelled)):
        return apply("+", Position("numeric", (x,), levels, closed=True), constant(1))
    return Parse("numeric", (x,))


def _unclass(call: Arguments) -> Expression:
    """A text column is taken for a factor, since a file keeps no difference between the two."""
    x = call["x"]
    if x.kind not in TEXTS or isinstance(x, Constant):
        return apply("same", x)
    return apply("+", Position("numeric", (x,), call.levels(x), closed=True), constant(1))


def _as_logical(call: Arguments) -> Expression:
    x = call["x"]
    if x.kind in TEXTS:
        x = apply("%%", Position("integer", (as_factor(x),), _TRUTHS, closed=False), constant(2))
    return apply("!=", vector(x), constant(0))


def _as_date(call: Arguments) -> Expression:
    x = as_temporal(call["x"], "date")
    if x.kind == "timestamp":
        return apply("floor", apply("/", x, constant(86400)), kind="date")
    if x.kind != "date":
        raise BindError("as.Date() takes a date, a timestamp, or a constant such as '2024-01-31'")
    return x


FUNCTIONS = {
    "addNA": FormulaFunction("x", _add_na, learns=True),
    "as.character": FormulaFunction("x", lambda call: as_text(call["x"])),
    "as.Date": FormulaFunction("x", _as_date),
    "as.double": FormulaFunction("x", _as_numeric, learns=True),
    "as.factor": FormulaFunction("x", lambda call: as_factor(call["x"])),
    "as.integer": FormulaFunction(
        "x", lambda call: apply("trunc", _as_numeric(call), kind="integer"), learns=True
    ),
    "as.logical": FormulaFunction("x", _as_logical),
    "as.numeric": FormulaFunction("x", _as_numeric, learns=True),
    "as.ordered": FormulaFunction("x", _as_ordered),
    "C": FormulaFunction("object contr how.many base scores", _with_contrasts),
    "cut": FormulaFunction(
        "x breaks labels include.lowest right dig.lab ordered_result", _cut, learns=True
    ),
    "droplevels": FormulaFunction("x", _factor),
    "factor": FormulaFunction("x levels labels exclude ordered", _factor, learns=True),
    "findInterval": FormulaFunction("x vec ... left.open", _find_interval),
    "interaction": FormulaFunction("... drop sep lex.order", _interaction, learns=True),
    "ordered": FormulaFunction("x levels labels", _factor, learns=True),
    "relevel": FormulaFunction("x ref", _relevel, learns=True),
    "unclass": FormulaFunction("x", _unclass, learns=True),
}
