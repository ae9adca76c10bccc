"""Remember how a model was fitted, so that `update` can fit it again."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from relfit.errors import FitError, suggest
from relfit.formula.spec import contrasts_for
from relfit.formula.syntax import parse
from relfit.formula.terms import expand
from relfit.formula.update import update_formula
from relfit.regression.result import RegressionResult
from relfit.regression.training_data import TrainingData, require_training

Parameters = ParamSpec("Parameters")
Fitted = TypeVar("Fitted")

_PARTS_OF_FAMILY = ("link", "power", "theta", "variance")


def updatable(function: Callable[Parameters, Fitted]) -> Callable[Parameters, Fitted]:
    """For a fitting function, which takes `formula`, `data` and then keywords."""

    @wraps(function)
    def fit(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Fitted:
        model: Any = function(*arguments, **keywords)
        given = inspect.signature(function).bind(*arguments, **keywords).arguments
        model._training.call = fit, {k: x for k, x in given.items() if k not in ("formula", "data")}
        return model  # type: ignore[no-any-return]

    return fit


def fit_again(
    fit: RegressionResult, training: TrainingData | None, change: str | None, new: dict[str, Any]
) -> Any:
    """The model of `Regression.update`."""
    training = require_training(training)
    if training.call is None:
        raise FitError("a model from a path cannot be updated. Call glmnet or glm again.")
    function, old = training.call
    known = inspect.signature(function).parameters
    for name in new:
        if name not in known:
            raise FitError(f"{function.__name__} has no option {name!r}. {suggest(name, known)}")
    formula, dot = fit.design.formula, fit.design.variables.terms.dot
    if change is not None or (dot and "data" in new):
        formula = update_formula(formula, "~ ." if change is None else change, dot)
    stale = {"start", *(_PARTS_OF_FAMILY if "family" in new else ())}
    options = {name: x for name, x in old.items() if name not in stale}
    if options.get("contrasts"):
        terms = expand(parse(formula), dot).terms
        options["contrasts"] = contrasts_for(terms, options["contrasts"])
    if options.get("cluster") and options["cluster"].closed:
        options["cluster"] = None
    return function(formula, **{"data": training.source, **options, **new})
