"""`compare`: models of any kind, side by side."""

from collections.abc import Mapping, Sequence
from typing import Any

from relfit.arguments import choice, whole
from relfit.errors import FitError
from relfit.regression.base import Regression
from relfit.regression.report.comparison import Comparison


def compare(
    models: Mapping[str, Regression[Any]] | Sequence[Regression[Any]],
    *,
    terms: Sequence[str] | None = None,
    digits: int = 3,
) -> Comparison:
    """A table of estimates and standard errors, with a column for each model.

    `models` is a dict by heading, or a list. `terms` names the coefficients to show, in order.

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
        names = dict.fromkeys(choice("coefficient", name, names) for name in listed)
    fits = {str(heading): model._result for heading, model in models.items()}
    return Comparison(fits, list(names), whole("digits", digits, 1, 17))
