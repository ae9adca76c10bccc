"""A design as JSON: the formula's text, the kinds of its columns, and what training learned."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from relfit.errors import FormulaError, StoreError
from relfit.formula.binding import check_names
from relfit.formula.coding import Levels
from relfit.formula.columns import KINDS, Column, column
from relfit.formula.expressions import TEXTS
from relfit.formula.labels import MAX_COLUMNS
from relfit.formula.syntax import parse
from relfit.formula.terms import expand
from relfit.formula.variables import Variables

Built = TypeVar("Built")
_VERSION = 2


def write(variables: Variables, levels: Levels) -> dict[str, Any]:
    return {
        "version": 1 if variables.legacy else _VERSION,
        "formula": variables.formula,
        "dot": list(variables.terms.dot),
        "columns": {name: _write_column(x) for name, x in variables.columns.items()},
        "learned": {
            call: {name: list(values) for name, values in found.items()}
            for call, found in variables.learned.items()
        },
        "levels": {label: list(found) for label, found in levels.items()},
    }


def read(data: Any, build: Callable[[Variables, Levels], Built]) -> Built:
    try:
        text = _field(data, "formula", str)
        if (version := data.get("version", 1)) not in (1, _VERSION):
            raise ValueError(f"its version is {version!r:.20}")
        formula = parse(text, legacy=version == 1)
        terms = expand(formula, _texts(data, "dot"))
        columns = {
            name: replace(_read_column(name, stored), legacy=formula.legacy)
            for name, stored in _field(data, "columns", dict).items()
        }
        for node in terms.variables.values():
            check_names(formula.text, node, columns)
        learned = _field(data, "learned", dict)
        for call in learned:
            for name in _field(learned, call, dict):
                if {type(v) for v in _field(learned[call], name, list)} - {int, float}:
                    _texts(learned[call], name)
        variables = Variables(formula, terms, columns, learned)
        levels = {x: _texts(_field(data, "levels", dict), x) for x in variables.factors}
        if few := [label for label, found in levels.items() if len(found) < 2]:
            raise ValueError(f"{few[0]} has fewer than two levels")
        if terms.response and variables.expressions[terms.response].kind in TEXTS:
            levels[terms.response] = _texts(_field(data, "levels", dict), terms.response)
        return build(variables, levels)
    except (FormulaError, ValueError, OverflowError) as error:
        raise StoreError(f"the stored design is damaged: {error}") from None


def _write_column(x: Column) -> dict[str, Any]:
    levels = {"levels": list(x.levels)} if x.kind == "factor" else {}
    return {"kind": x.kind, **levels, **({"width": x.width} if x.kind == "matrix" else {})}


def _read_column(name: str, data: Any) -> Column:
    kind = _field(data, "kind", str)
    width = _field(data, "width", int) if kind == "matrix" else 1
    if kind not in KINDS or not 0 < width <= MAX_COLUMNS:
        raise ValueError(f"column {name!r} is of no known kind")
    levels = _texts(data, "levels") if kind == "factor" else ()
    return column(name, kind, width=width, levels=levels)


def _field(data: Any, name: str, type_: type) -> Any:
    if not isinstance(data, dict) or not isinstance(data.get(name), type_):
        raise ValueError(f"{name!r} is missing, or is not a {type_.__name__}")
    return data[name]


def _texts(data: Any, name: str) -> tuple[str, ...]:
    texts = _field(data, name, list)
    if not all(isinstance(text, str) for text in texts) or len(set(texts)) < len(texts):
        raise ValueError(f"{name!r} must be distinct texts")
    return tuple(texts)
