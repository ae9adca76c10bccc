"""A design as JSON: the formula's text, the kinds of its columns, and what training learned."""

import math
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any, TypeVar

from relfit.errors import DataError, FormulaError, StoreError
from relfit.formula.binding import check_names
from relfit.formula.coding import Levels
from relfit.formula.columns import KINDS, Column, Ranges, column
from relfit.formula.contrasts import NAMES, Contrasts
from relfit.formula.expressions import TEXTS
from relfit.formula.labels import MAX_COLUMNS
from relfit.formula.spec import ModelSpec
from relfit.formula.syntax import parse
from relfit.formula.terms import expand
from relfit.formula.variables import Variables

Built = TypeVar("Built")
_VERSION = 2


def write(variables: Variables, levels: Levels, ranges: Ranges) -> dict[str, Any]:
    return {
        "version": 1 if variables.legacy else _VERSION,
        "formula": variables.formula,
        "subset": variables.spec.subset,
        "weights": variables.spec.weights,
        "contrasts": {label: asdict(x) for label, x in variables.spec.contrasts.items()},
        **({"classes": True} if variables.spec.classes else {}),
        "dot": list(variables.terms.dot),
        "columns": {name: _write_column(x) for name, x in variables.columns.items()},
        "learned": {
            call: {name: list(values) for name, values in found.items()}
            for call, found in variables.learned.items()
        },
        "levels": {label: list(found) for label, found in levels.items()},
        **({"ranges": {name: list(ends) for name, ends in ranges.items()}} if ranges else {}),
    }


def read(data: Any, build: Callable[[Variables, Levels, Ranges], Built]) -> Built:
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
        contrasts = {x: _read_contrasts(given) for x, given in data.get("contrasts", {}).items()}
        spec = ModelSpec.of(text, data.get("subset"), data.get("weights"), contrasts)
        spec = replace(spec, classes=data.get("classes") is True)
        for node in terms.variables.values():
            check_names(formula.text, node, columns)
        for parsed in spec.row_expressions(columns).values():
            check_names(parsed.text, parsed.right, columns)
        learned = _field(data, "learned", dict)
        for call in learned:
            for name in _field(learned, call, dict):
                if {type(v) for v in _field(learned[call], name, list)} - {int, float}:
                    _texts(learned[call], name)
        variables = Variables(spec, formula, terms, columns, learned)
        levels = {x: _texts(_field(data, "levels", dict), x) for x in variables.factors}
        if few := [
            x for x, found in levels.items() if len(found) < 1 + (x in variables.predictors)
        ]:
            raise ValueError(f"{few[0]} has too few levels")
        if terms.response and variables.expressions[terms.response].kind in TEXTS:
            levels[terms.response] = _texts(_field(data, "levels", dict), terms.response)
        return build(variables, levels, _read_ranges(data) if "ranges" in data else {})
    except (FormulaError, DataError, ValueError, TypeError, OverflowError) as error:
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


def _read_ranges(data: Any) -> Ranges:
    stored = _field(data, "ranges", dict)
    ranges = {name: (float(low), float(high)) for name, (low, high) in stored.items()}
    if not all(-math.inf < low <= high < math.inf for low, high in ranges.values()):
        raise ValueError("a column's range is impossible")
    return ranges


def _read_contrasts(data: Any) -> Contrasts:
    contrasts = Contrasts(**data)
    if contrasts.name not in (*NAMES, "matrix"):
        raise ValueError(f"it has the contrasts {contrasts.name!r:.40}")
    rows = tuple(tuple(map(float, row)) for row in contrasts.rows)
    names = {name: _texts(data, name) for name in ("row_names", "column_names")}
    return Contrasts(**data | names | {"rows": rows, "scores": tuple(contrasts.scores)})


def _field(data: Any, name: str, type_: type) -> Any:
    if not isinstance(data, dict) or not isinstance(data.get(name), type_):
        raise ValueError(f"{name!r} is missing, or is not a {type_.__name__}")
    return data[name]


def _texts(data: Any, name: str) -> tuple[str, ...]:
    texts = _field(data, name, list)
    if not all(isinstance(text, str) for text in texts) or len(set(texts)) < len(texts):
        raise ValueError(f"{name!r} must be distinct texts")
    return tuple(texts)
