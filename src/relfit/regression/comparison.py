"""Analysis of deviance: `anova` and `drop1`, with R's tests, or Wald's after `robust`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy import special

from relfit.arrays import Floats, Mask
from relfit.errors import FitError
from relfit.formula import Term
from relfit.regression.budget import make_room
from relfit.regression.measures import measure
from relfit.regression.nesting import restriction
from relfit.regression.problem import Problem
from relfit.regression.response import response_of
from relfit.regression.solvers.basis import find_basis
from relfit.regression.solvers.irls import irls
from relfit.regression.solvers.solution import Solution
from relfit.regression.wald import Hypothesis

if TYPE_CHECKING:
    from relfit.regression.model import Model


class _Fit(NamedTuple):
    label: str
    df_residual: int
    deviance: float
    aic: float
    wald: float | None = None
    """The chi-square that stands in for the change in deviance, under a robust covariance."""


def anova(*models: Model, test: str | None = None) -> pa.Table:
    """Compare nested models, each with the one before; or add one model's terms in order.

    The columns are model (or term), df_residual, residual_deviance, df, deviance, statistic and
    p_value. `test` is "Chisq" or "F"; by default F wherever the dispersion is estimated.
    Where the larger of two models is `robust`, the test is Wald's, on its covariance.

    >>> from relfit import lm
    >>> data = {"x": [1, 2, 3, 4, 5], "y": [1.0, 4.2, 8.9, 16.3, 24.8]}
    >>> anova(lm("y ~ x", data), lm("y ~ x + I(x^2)", data))["df"].to_pylist()
    [None, 1]
    """
    _check_comparable(models)
    largest = min(models, key=lambda model: model.df_residual)
    use_f = _uses_f(largest, test)
    if len(models) > 1:
        walds = [None, *map(_compare, models, models[1:])]
        fits = [_as_fit(m, m.formula, wald) for m, wald in zip(models, walds, strict=True)]
    else:
        fits = _terms_in_order(largest)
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
            with np.errstate(all="ignore"):
                scaled = float(np.float64(gain) * np.sign(df) / largest.dispersion)
            freedom = math.inf if largest._family.fixed_dispersion else largest.df_residual
            if fit.wald is not None:
                scaled, freedom = fit.wald, min(before.df_residual, fit.df_residual)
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
    for fit in _without_each(model, free):
        df, loss = fit.df_residual - model.df_residual, np.float64(fit.deviance - model.deviance)
        with np.errstate(all="ignore"):
            if model.family == "gaussian":
                ratio = model.nobs * np.log1p(loss / model.deviance)
            else:
                ratio = loss / model.dispersion
            scaled = loss / model.deviance * model.df_residual if use_f else ratio
        scaled = scaled if fit.wald is None else fit.wald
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


def _compare(first: Model, second: Model) -> float | None:
    """Check that two models are nested, and give Wald's statistic if the test is to be that."""
    if first.df_residual == second.df_residual:
        return None
    large, small = sorted((first, second), key=lambda model: model.df_residual)
    if small._notes.robust and not large._notes.robust:
        raise FitError(
            f"{small.formula!r} has robust errors, but the test rests on the covariance of the "
            f"larger model. Call robust() on {large.formula!r} too."
        )
    hypothesis = restriction(small, large)
    return _wald(large, hypothesis) if large._notes.robust else None


def _terms_in_order(model: Model) -> list[_Fit]:
    """The null model, and then each term added. A Wald test is in the model that ends with it."""
    terms, everything = model._design.terms, range(len(model._beta))
    labels = ["NULL", *(term.label for term in terms)]
    ends = [term.columns.start for term in terms]
    fits, start = [], None
    with _revisiting(model) as problem:
        for label, end in zip(labels, [*ends, len(everything)], strict=True):
            added = _mask(model, everything[start:end]) & ~np.isnan(model._beta)
            fit, beta, root = _as_fit(model, label), model._beta, model._root
            if end < len(everything):
                fit, solution = _refit(problem, label, _mask(model, everything[end:]))
                if model._sandwich:
                    root, _ = model._sandwich.at(solution.problem, solution.beta, solution.aliased)
                    beta = solution.problem.to_design_basis(solution.beta)
            if model._sandwich and root is not None:
                fit = fit._replace(wald=Hypothesis(added).chi_square(beta, root))
            fits.append(fit)
            start = end
    return fits


def _without_each(model: Model, terms: Sequence[Term]) -> list[_Fit]:
    fits, aliased = [], np.isnan(model._beta)
    with _revisiting(model) as problem:
        null_vectors = _null_vectors(problem) if model._sandwich and aliased.any() else {}
        for term in terms:
            fit, solution = _refit(problem, term.label, _mask(model, term.columns))
            if model._sandwich:
                # An aliased column may take the place of one that was dropped.
                tested, revived = solution.aliased & ~aliased, aliased & ~solution.aliased
                free = [null_vectors[j][tested] for j in np.flatnonzero(revived).tolist()]
                hypothesis = Hypothesis(tested, np.transpose(free) if free else None)
                fit = fit._replace(wald=_wald(model, hypothesis))
            fits.append(fit)
    return fits


def _null_vectors(problem: Problem) -> dict[int, Floats]:
    """By aliased column."""
    basis = find_basis(problem)
    columns = np.flatnonzero(basis.aliased & (basis.sizes > 0)).tolist()
    return dict(zip(columns, basis.problem.to_design_basis(basis.null_vectors).T, strict=True))


@contextmanager
def _revisiting(model: Model) -> Iterator[Problem]:
    inputs = model._required_inputs()
    groups = model._sandwich.cluster_by if model._sandwich else None
    with inputs.revisiting(model._design, model._family, model.nobs, groups) as problem:
        make_room(problem, inputs, "irls", penalised=False)
        problem.count_repeats()
        yield problem


def _refit(problem: Problem, label: str, omitted: Mask) -> tuple[_Fit, Solution]:
    solution = irls(find_basis(problem, omitted))
    rank = int(np.count_nonzero(~solution.aliased))
    measures = measure(solution.problem, solution.beta, rank, 0.0)
    return _Fit(label, problem.survey.nobs - rank, measures.deviance, measures.aic), solution


def _as_fit(model: Model, label: str, wald: float | None = None) -> _Fit:
    return _Fit(label, model.df_residual, model.deviance, model.aic, wald)


def _mask(model: Model, columns: range) -> Mask:
    return np.isin(np.arange(len(model._beta)), columns)


def _wald(model: Model, hypothesis: Hypothesis) -> float:
    return hypothesis.chi_square(model._beta, model._required_root())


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
