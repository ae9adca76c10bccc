"""Analysis of deviance: `anova` and `drop1`, with R's tests, or Wald's after `robust`."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy import special

from relfit.arrays import Floats, Mask
from relfit.errors import FitError
from relfit.formula import Term
from relfit.regression.inference.goodness_of_fit import goodness_of_fit
from relfit.regression.inference.nesting import nesting_hypothesis
from relfit.regression.inference.robust import robust_vcov_root
from relfit.regression.inference.wald import Hypothesis
from relfit.regression.likelihoods.base import Family
from relfit.regression.likelihoods.response import response_of
from relfit.regression.result import FitResult
from relfit.regression.solvers.basis import find_basis
from relfit.regression.solvers.irls import irls
from relfit.regression.solvers.problem import FitProblem, Solution
from relfit.regression.training_data import TrainingData, require_training

TrainingByFit = Mapping[FitResult, TrainingData | None]

_NO_TEST = {"statistic": math.nan, "p_value": math.nan}


class _Submodel(NamedTuple):
    label: str
    df_residual: int
    deviance: float
    aic: float
    wald: float | None = None
    """The chi-square that stands in for the change in deviance, under a robust covariance."""


def anova(fits: Sequence[FitResult], training: TrainingByFit, test: str | None) -> pa.Table:
    """The table of `relfit.anova`."""
    _check_comparable(fits)
    largest = min(fits, key=lambda fit: fit.df_residual)
    use_f = _uses_f(largest, test)
    if len(fits) > 1:
        walds = [None, *(_compare(*pair, training) for pair in pairwise(fits))]
        models = [_submodel(x, x.design.formula, wald) for x, wald in zip(fits, walds, strict=True)]
    else:
        models = _add_terms_in_order(largest, training[largest])
    # Each negative binomial model has its own theta, so likelihoods compare but deviances do not.
    by_likelihood = len({fit.theta for fit in fits}) > 1

    rows: list[dict[str, Any]] = []
    for before, model in zip([None, *models], models, strict=False):
        row = {"model" if len(fits) > 1 else "term": model.label, "df_residual": model.df_residual}
        row |= {"residual_deviance": model.deviance, "df": None, "deviance": math.nan, **_NO_TEST}
        if before:
            df, change = before.df_residual - model.df_residual, before.deviance - model.deviance
            if by_likelihood:
                change = before.aic - model.aic + 2 * df
            with np.errstate(all="ignore"):
                scaled = float(np.float64(change) * np.sign(df) / largest.dispersion)
            df_residual = math.inf if largest.family.fixed_dispersion else largest.df_residual
            if model.wald is not None:
                scaled, df_residual = model.wald, min(before.df_residual, model.df_residual)
            row |= {"df": df, "deviance": change, **_test(scaled, abs(df), df_residual, use_f)}
        rows.append(row)
    return pa.Table.from_pylist(rows)


def drop1(fit: FitResult, training: TrainingData | None, test: str | None) -> pa.Table:
    """The table of `Model.drop1`."""
    fit.require_vcov_root()
    use_f, terms, aic = _uses_f(fit, test), fit.design.terms, _extract_aic(fit)
    droppable = [term for term in terms if not any(term.variables < t.variables for t in terms)]
    row: dict[str, Any] = {"term": "<none>", "df": None, "deviance": fit.deviance, "aic": aic}
    rows = [row | _NO_TEST]
    for model in _drop_each(fit, training, droppable):
        df, change = model.df_residual - fit.df_residual, np.float64(model.deviance - fit.deviance)
        with np.errstate(all="ignore"):
            if fit.family.name == "gaussian":
                likelihood_ratio = fit.nobs * np.log1p(change / fit.deviance)
            else:
                likelihood_ratio = change / fit.dispersion
            scaled = change / fit.deviance * fit.df_residual if use_f else likelihood_ratio
        scaled = scaled if model.wald is None else model.wald
        row = {"term": model.label, "df": df, "deviance": model.deviance}
        row["aic"] = aic + likelihood_ratio - 2 * df
        rows.append(row | _test(max(scaled, 0), df, fit.df_residual, use_f))
    return pa.Table.from_pylist(rows)


def _extract_aic(fit: FitResult) -> float:
    """R's `extractAIC`, which differs by a constant from the AIC of some summaries."""
    if fit.info.linear and fit.deviance:
        return fit.nobs * math.log(fit.deviance / fit.nobs) + 2 * (fit.nobs - fit.df_residual)
    return fit.aic - 2 * fit.family.estimates_theta


def _compare(first: FitResult, second: FitResult, training: TrainingByFit) -> float | None:
    """Check that two models are nested. Returns Wald's statistic if the larger is robust."""
    if first.df_residual == second.df_residual:
        return None
    large, small = sorted((first, second), key=lambda fit: fit.df_residual)
    if small.info.robust and not large.info.robust:
        raise FitError(
            f"{small.design.formula!r} has robust errors, but the test rests on the covariance of "
            f"the larger model. Call robust() on {large.design.formula!r} too."
        )
    if large.info.robust and set(small.design.effects) != set(large.design.effects):
        raise FitError(
            "a robust test compares models that absorb the same effects, as it has no covariance "
            "for those. Test the effects without robust(), or enter them as factors."
        )
    hypothesis = nesting_hypothesis(small, large, training[large])
    return _wald(large, hypothesis) if large.info.robust else None


def _add_terms_in_order(fit: FitResult, training: TrainingData | None) -> list[_Submodel]:
    """The null model, and then each term added. A Wald test is in the model that ends with it."""
    terms, columns, options = fit.design.terms, np.arange(len(fit.beta)), fit.robust_options
    labels = ["NULL", *(term.label for term in terms)]
    bounds = pairwise([0, *(term.columns.start for term in terms), len(columns)])
    models = []
    with _reload(fit, training) as problem:
        for label, (start, end) in zip(labels, bounds, strict=True):
            model, beta, root = _submodel(fit, label), fit.beta, fit.require_vcov_root()
            if end < len(columns):
                model, refit = _refit(problem, label, columns >= end)
                if options:
                    root, _ = robust_vcov_root(refit.problem, refit.beta, refit.aliased, options)
                    beta = refit.problem.to_design_basis(refit.beta)
            if options:
                added = (start <= columns) & (columns < end) & ~fit.aliased
                model = model._replace(wald=Hypothesis(added).chi_square(beta, root))
            models.append(model)
    return models


def _drop_each(fit: FitResult, training: TrainingData | None, terms: list[Term]) -> list[_Submodel]:
    models, aliased, columns = [], fit.aliased, np.arange(len(fit.beta))
    with _reload(fit, training) as problem:
        null_vectors = _null_vectors(problem) if fit.robust_options and aliased.any() else {}
        for term in terms:
            model, refit = _refit(problem, term.label, np.isin(columns, term.columns))
            if fit.robust_options:
                # An aliased column may take the place of one that was dropped.
                tested, unaliased = refit.aliased & ~aliased, aliased & ~refit.aliased
                free = [null_vectors[j][tested] for j in np.flatnonzero(unaliased).tolist()]
                hypothesis = Hypothesis(tested, np.transpose(free) if free else None)
                model = model._replace(wald=_wald(fit, hypothesis))
            models.append(model)
    return models


def _null_vectors(problem: FitProblem) -> dict[int, Floats]:
    """The null vector of each aliased column that is not empty, in the design's basis."""
    basis = find_basis(problem)
    columns = np.flatnonzero(basis.aliased & (basis.rms > 0)).tolist()
    return dict(zip(columns, basis.problem.to_design_basis(basis.null_vectors).T, strict=True))


@contextmanager
def _reload(fit: FitResult, training: TrainingData | None) -> Iterator[FitProblem]:
    training = require_training(training)
    groups = fit.robust_options.cluster_by if fit.robust_options else None
    with training.reload(fit, groups) as problem:
        training.budget.reserve(problem, "irls", penalised=False)
        problem.count_duplicates()
        yield problem


def _refit(problem: FitProblem, label: str, omitted: Mask) -> tuple[_Submodel, Solution]:
    solution = irls(find_basis(problem, omitted))
    rank = int(np.count_nonzero(~solution.aliased))
    goodness = goodness_of_fit(solution.problem, solution.beta, rank, 0.0)
    df_residual = problem.response.nobs - rank - problem.absorbed_rank
    return _Submodel(label, df_residual, goodness.deviance, goodness.aic), solution


def _submodel(fit: FitResult, label: str, wald: float | None = None) -> _Submodel:
    return _Submodel(label, fit.df_residual, fit.deviance, fit.aic, wald)


def _wald(fit: FitResult, hypothesis: Hypothesis) -> float:
    return hypothesis.chi_square(fit.beta, fit.require_vcov_root())


def _test(scaled: float, df: int, df_residual: float, use_f: bool) -> dict[str, float]:
    """The chi-square or F test of a change in deviance over the dispersion."""
    if df == 0 or not scaled >= 0:
        return _NO_TEST
    p_value = special.chdtrc(df, scaled)
    if use_f and df_residual < math.inf:
        p_value = special.fdtrc(df, df_residual, scaled / df)
    return {"statistic": float(scaled / df if use_f else scaled), "p_value": float(p_value)}


def _uses_f(fit: FitResult, test: str | None) -> bool:
    if test not in (None, "F", "Chisq", "LRT"):
        raise FitError(f"test must be 'Chisq' or 'F', not {test!r}")
    return test == "F" if test else not fit.family.fixed_dispersion


def _check_comparable(fits: Sequence[FitResult]) -> None:
    for fit in fits:
        fit.require_vcov_root()
    traits: dict[str, list[object]] = {
        "numbers of rows (a missing value drops a row)": [fit.nobs for fit in fits],
        "responses": [response_of(fit.design).label for fit in fits],
        "weights": [fit.design.spec.weights for fit in fits],
        "families": [_family_label(fit.family) for fit in fits],
    }
    for trait, values in traits.items():
        if len(set(values)) > 1:
            listed = " and ".join(map(str, dict.fromkeys(values)))
            raise FitError(f"models with different {trait} cannot be compared: {listed}")


def _family_label(family: Family) -> str:
    options = family.parameters()
    given = None if family.estimates_theta else options.get("power", options.get("theta"))
    details = family.link.name, given and f"{given:g}", options.get("variance")
    return f"{family.name}({', '.join(filter(None, details))})"
