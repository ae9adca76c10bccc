"""Analysis of deviance: `anova` and `drop1`, with R's tests."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy import special

from relfit.errors import FitError
from relfit.regression.budget import make_room
from relfit.regression.measures import measure
from relfit.regression.response import response_of
from relfit.regression.solvers.basis import find_basis
from relfit.regression.solvers.irls import irls

if TYPE_CHECKING:
    from relfit.regression.model import Model


class _Fit(NamedTuple):
    label: str
    df_residual: int
    deviance: float
    aic: float


def anova(*models: Model, test: str | None = None) -> pa.Table:
    """Compare nested models, each with the one before; or add one model's terms in order.

    The columns are model (or term), df_residual, residual_deviance, df, deviance, statistic and
    p_value. `test` is "Chisq" or "F"; by default F wherever the dispersion is estimated.

    >>> from relfit import lm
    >>> data = {"x": [1, 2, 3, 4, 5], "y": [1.0, 4.2, 8.9, 16.3, 24.8]}
    >>> anova(lm("y ~ x", data), lm("y ~ x + I(x^2)", data))["df"].to_pylist()
    [None, 1]
    """
    _check_comparable(models)
    largest = min(models, key=lambda model: model.df_residual)
    use_f = _uses_f(largest, test)
    if len(models) > 1:
        fits = [_Fit(m.formula, m.df_residual, m.deviance, m.aic) for m in models]
    else:
        terms = largest._design.terms
        labels = ["NULL", *(term.label for term in terms)]
        tails = [range(term.columns.start, len(largest._beta)) for term in terms]
        fits = _refit(largest, labels, [*tails, range(0)])
    # Each negative binomial model has its own theta, so likelihoods compare but deviances do not.
    by_likelihood = len({model.theta for model in models}) > 1

    rows: list[dict[str, Any]] = []
    for before, fit in zip([None, *fits], fits, strict=False):
        row = {"model" if len(models) > 1 else "term": fit.label, "df_residual": fit.df_residual}
        row |= {"residual_deviance": fit.deviance, "df": None}
        row |= dict.fromkeys(("deviance", "statistic", "p_value"), math.nan)
        if before:
            df = before.df_residual - fit.df_residual
            gain = (
                before.aic - fit.aic + 2 * df if by_likelihood else before.deviance - fit.deviance
            )
            scaled = gain * np.sign(df) / largest.dispersion if largest.dispersion else math.inf
            freedom = math.inf if largest._family.fixed_dispersion else largest.df_residual
            row |= {"df": df, "deviance": gain, **_test(scaled, abs(df), freedom, use_f)}
        rows.append(row)
    return pa.Table.from_pylist(rows)


def drop1(model: Model, test: str | None) -> pa.Table:
    _check_comparable([model])
    use_f, terms = _uses_f(model, test), model._design.terms
    free = [term for term in terms if not any(term.variables < t.variables for t in terms)]
    aic = _selection_aic(model)
    nothing = {"df": None, "deviance": model.deviance, "aic": aic}
    rows: list[dict[str, Any]] = [
        {"term": "<none>", **nothing, "statistic": math.nan, "p_value": math.nan}
    ]
    for fit in _refit(model, [term.label for term in free], [term.columns for term in free]):
        df, loss = fit.df_residual - model.df_residual, np.float64(fit.deviance - model.deviance)
        with np.errstate(all="ignore"):
            if model.family == "gaussian":
                ratio = model.nobs * np.log1p(loss / model.deviance)
            else:
                ratio = loss / model.dispersion
            scaled = loss / model.deviance * model.df_residual if use_f else ratio
        row = {"term": fit.label, "df": df, "deviance": fit.deviance}
        row["aic"] = aic + ratio - 2 * df
        rows.append(row | _test(max(scaled, 0), df, model.df_residual, use_f))
    return pa.Table.from_pylist(rows)


def _selection_aic(model: Model) -> float:
    """The AIC of R's model selection, which differs by a constant from that of some summaries."""
    if model._notes.linear and model.deviance:
        rank = model.nobs - model.df_residual
        return model.nobs * math.log(model.deviance / model.nobs) + 2 * rank
    return model.aic - 2 * (model.theta is not None and model._family.fixed_dispersion)


def _refit(model: Model, labels: Sequence[str], omitted: Sequence[range]) -> list[_Fit]:
    """Fit the same rows again without each range of columns."""
    inputs, fits = model._required_inputs(), []
    with inputs.revisiting(model._design, model._family, model.nobs) as problem:
        make_room(problem, inputs, "irls", penalised=False)
        problem.count_repeats()
        for label, columns in zip(labels, omitted, strict=True):
            if not columns:
                fits.append(_Fit(label, model.df_residual, model.deviance, model.aic))
                continue
            solution = irls(find_basis(problem, np.isin(np.arange(problem.width), columns)))
            rank = int(np.count_nonzero(~solution.aliased))
            measures = measure(solution.problem, solution.beta, rank, 0.0)
            fits.append(_Fit(label, model.nobs - rank, measures.deviance, measures.aic))
    return fits


def _test(scaled: float, df: int, freedom: float, use_f: bool) -> dict[str, float]:
    """The test of a scaled fall in deviance, on `df` degrees of freedom."""
    if df == 0 or not scaled >= 0:
        return {"statistic": math.nan, "p_value": math.nan}
    chance = special.chdtrc(df, scaled)
    if use_f and freedom < math.inf:
        chance = special.fdtrc(df, freedom, scaled / df)
    return {"statistic": float(scaled / df if use_f else scaled), "p_value": float(chance)}


def _uses_f(model: Model, test: str | None) -> bool:
    if test not in (None, "F", "Chisq", "LRT"):
        raise FitError(f"test must be 'Chisq' or 'F', not {test!r}")
    return test == "F" if test else not model._family.fixed_dispersion


def _check_comparable(models: Sequence[Model]) -> None:
    if not models or not all(hasattr(model, "df_residual") for model in models):
        raise FitError("anova takes one or more fitted models, as in anova(small, large)")
    for model in models:
        model._required_root()
    traits: dict[str, list[object]] = {
        "numbers of rows (a missing value drops a row)": [model.nobs for model in models],
        "responses": [response_of(model._design).label for model in models],
        "weights": [model._notes.weights for model in models],
        "families": [_family_label(model) for model in models],
    }
    for trait, values in traits.items():
        if len(set(values)) > 1:
            listed = " and ".join(map(str, dict.fromkeys(values)))
            raise FitError(f"models with different {trait} cannot be compared: {listed}")


def _family_label(model: Model) -> str:
    parameters = model._family.parameters()
    given = None if parameters.get("estimated") else parameters.get("power", model.theta)
    return f"{model.family}({model.link}{f', {given:g}' if given else ''})"
