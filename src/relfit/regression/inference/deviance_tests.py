"""Analysis of deviance: `anova`, with R's tests, or Wald's after `robust`."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from relfit.errors import FitError
from relfit.regression.inference.nesting import nesting_hypothesis
from relfit.regression.inference.refits import (
    Submodel,
    refit,
    refit_wide,
    reload,
    require_refits,
    robust_wald,
)
from relfit.regression.inference.wald import NO_TEST, Hypothesis, chi_square_test, uses_f
from relfit.regression.likelihoods.base import Family
from relfit.regression.likelihoods.response import response_of
from relfit.regression.result import FitResult
from relfit.regression.training_data import TrainingData

TrainingByFit = Mapping[FitResult, TrainingData | None]


def anova(fits: Sequence[FitResult], training: TrainingByFit, test: str | None) -> pa.Table:
    """The table of `relfit.anova`."""
    _check_comparable(fits)
    largest = min(fits, key=lambda fit: fit.df_residual)
    use_f = uses_f(largest, test)
    if len(fits) > 1:
        walds = [None, *(_compare(*pair, training) for pair in pairwise(fits))]
        models = [_submodel(x, x.design.formula, wald) for x, wald in zip(fits, walds, strict=True)]
    else:
        models = _add_terms_in_order(largest, training[largest])
    # Each negative binomial model has its own theta, so likelihoods compare but deviances do not.
    by_likelihood = len({fit.theta for fit in fits}) > 1

    rows: list[dict[str, Any]] = []
    for i, (before, model) in enumerate(zip([None, *models], models, strict=False)):
        row: dict[str, Any] = {"model" if len(fits) > 1 else "term": model.label}
        row |= {"df_residual": largest.nobs - model.rank, "residual_deviance": model.deviance}
        row |= {"df": None, "deviance": math.nan, **NO_TEST}
        if before:
            df, change = model.rank - before.rank, before.deviance - model.deviance
            if by_likelihood:
                change = fits[i - 1].aic - fits[i].aic + 2 * df
            with np.errstate(all="ignore"):
                scaled = float(np.float64(change) * np.sign(df) / largest.dispersion)
            df_residual = largest.test_df
            if model.wald is not None:
                scaled, df_residual = model.wald, largest.nobs - max(before.rank, model.rank)
            row |= {"df": df, "deviance": change}
            row |= chi_square_test(scaled, abs(df), df_residual, use_f)
        rows.append(row)
    return pa.Table.from_pylist(rows)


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
    return hypothesis.statistic(large) if large.info.robust else None


def _add_terms_in_order(fit: FitResult, training: TrainingData | None) -> list[Submodel]:
    """The null model, and then each term added. A Wald test is in the model that ends with it."""
    terms, columns, options = fit.design.terms, np.arange(len(fit.beta)), fit.robust_options
    labels = ["NULL", *(term.label for term in terms)]
    bounds = pairwise([0, *(term.columns.start for term in terms), len(columns)])
    models = []
    with reload(fit, training) as problem:
        for label, (start, end) in zip(labels, bounds, strict=True):
            added = (start <= columns) & (columns < end) & ~fit.aliased
            if end < len(columns) and fit.sparse_covariance:
                model, wald = refit_wide(problem, label, columns >= end, training), None
            elif end < len(columns):
                model, solution = refit(problem, label, columns >= end)
                wald = robust_wald(solution, added, options) if options else None
            else:
                model, wald = (
                    _submodel(fit, label),
                    Hypothesis(added).statistic(fit) if options else None,
                )
            models.append(model._replace(wald=wald))
    return models


def _submodel(fit: FitResult, label: str, wald: float | None = None) -> Submodel:
    return Submodel(label, fit.rank, fit.deviance, wald)


def _check_comparable(fits: Sequence[FitResult]) -> None:
    for fit in fits:
        require_refits(fit)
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
