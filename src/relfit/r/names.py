"""R's names for a design's columns and terms.

They differ from the engine's where R evaluated a call, or put a value in place of a name.
"""

from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np

from relfit.formula import Design
from relfit.formula.contrasts import Contrasts
from relfit.formula.deparse import deparse
from relfit.formula.syntax import parse_expression
from relfit.regression.result import RegressionResult

Aliases = Mapping[str, list[str]]
"""By a variable's text: what R calls it, and then what R calls its columns, if it has several."""


def describe_design(fit: RegressionResult, aliases: Aliases | None) -> dict[str, Any]:
    design, variables = fit.design, fit.design.variables
    renamed = {deparse(parse_expression(text).right): x for text, x in (aliases or {}).items()}

    def in_r(label: str) -> str:
        return renamed.get(label, [label])[0]

    def pieces(term: tuple[str, ...], label: str) -> list[str]:
        suffixes = renamed.get(label, [label])[1:] or design.coding.suffixes(term, label)
        return [in_r(label) + suffix for suffix in suffixes]

    intercept = variables.terms.intercept_column
    columns, assign = ["(Intercept)"] * intercept, [0] * intercept
    terms = {}
    for term, fitted in zip(variables.fitted, design.terms, strict=True):
        terms[":".join(map(in_r, term))] = fitted.label
        # The first variable varies fastest.
        cells = product(*(pieces(term, label) for label in reversed(term)))
        columns += [":".join(reversed(cell)) for cell in cells]
        assign += [len(terms)] * (len(columns) - len(assign))
    factors = [label for label in variables.predictors if variables.is_factor(label)]
    texts = [label for label in factors if variables.expressions[label].kind != "logical"]
    return {
        "names": _coefficient_names(fit, columns),
        "column_names": columns,
        "assign": np.array(assign),
        "terms": terms,
        "columns": design.columns(),
        "xlevels": {in_r(label): design.levels[label] for label in texts},
        "contrasts": {in_r(label): _describe_contrasts(design, label) for label in factors},
        "has_counts": bool(design.response and design.response.width > 1),
        "has_weights": bool(variables.weights),
        "has_learned": bool(variables.learned),
    }


def _coefficient_names(fit: RegressionResult, columns: list[str]) -> list[str]:
    """A coefficient may have a class in front of its column's name, or belong to no column."""
    ours = fit.design.names
    return [
        name if j < 0 else name.removesuffix(ours[j]) + columns[j]
        for name, j in zip(fit.names, fit.columns.tolist(), strict=True)
    ]


def _describe_contrasts(design: Design, label: str) -> str | dict[str, Any]:
    contrasts, levels = design.variables.contrasts.get(label, Contrasts()), design.levels[label]
    if contrasts == Contrasts(contrasts.name):
        return f"contr.{contrasts.name}"
    matrix, names = contrasts.matrix(label, levels)
    return {"matrix": matrix.toarray(), "levels": levels, "names": names}
