"""`compare`: models of any kind, side by side."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from relfit.arguments import choice, whole
from relfit.errors import FitError
from relfit.regression.base import Regression
from relfit.regression.report.comparison import Comparison
from relfit.regression.result import RegressionResult


def compare(
    models: Mapping[str, Regression[Any]] | Sequence[Regression[Any]],
    *,
    terms: Sequence[str] | None = None,
    digits: int = 3,
) -> Comparison:
    """A table of estimates and standard errors, with a column for each model.

    `models` is a dict by heading, or a list. `terms` names the coefficients or the terms to show.

    >>> from relfit import lm
    >>> data = {"x": [1, 2, 3, 4, 5], "y": [1.0, 4.2, 8.9, 16.3, 24.8]}
    >>> print(compare({"line": lm("y ~ x", data)}).to_markdown().splitlines()[5])
    |  | (0.652) |
    """
    if isinstance(models, Sequence):
        models = {f"({i})": model for i, model in enumerate(models, 1)}
    given = list(models.values()) if isinstance(models, Mapping) else []
    if not given or not all(isinstance(model, Regression) for model in given):
        raise FitError("compare takes a dict or a list of fitted models: compare({'base': model})")
    names = dict.fromkeys(name for model in given for name in model.coef)
    if terms is not None:
        listed = terms if isinstance(terms, list | tuple) else [terms]
        meanings: dict[str, list[str]] = {}
        for key, name in (pair for model in given for pair in _aliases(model._result)):
            meanings.setdefault(key, []).append(name)
        chosen = (meanings[choice("coefficient or term", key, meanings)] for key in listed)
        names = dict.fromkeys(name for each in chosen for name in each)
    fits = {str(heading): model._result for heading, model in models.items()}
    return Comparison(fits, list(names), whole("digits", digits, 1, 17))


def _aliases(fit: RegressionResult) -> Iterator[tuple[str, str]]:
    """Each coefficient under its own name, its column's and its term's."""
    columns = fit.design.names
    labels = {j: term.label for term in fit.design.terms for j in term.columns}
    for name, j in zip(fit.names, fit.columns.tolist(), strict=True):
        column = columns[j] if j >= 0 else name
        yield from ((key, name) for key in (name, column, labels.get(j, column)))
