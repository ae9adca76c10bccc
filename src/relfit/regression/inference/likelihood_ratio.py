"""Likelihood-ratio tests between models that have no dispersion, in the table of `relfit.anova`."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from relfit.errors import FitError
from relfit.regression.inference.nesting import nesting_hypothesis
from relfit.regression.inference.refits import Maximiser, refit
from relfit.regression.inference.wald import NO_TEST, chi_square_test
from relfit.regression.likelihoods.response import response_of
from relfit.regression.result import RegressionResult
from relfit.regression.solvers.irls import irls
from relfit.regression.training_data import TrainingData, require_training

_Row = tuple[str, float, float]
"""A label, the residual degrees of freedom, and the deviance."""


def anova(
    fits: Sequence[RegressionResult],
    trainings: Sequence[TrainingData | None],
    test: str | None,
    traits: dict[str, list[object]],
    maximise: Maximiser = irls,
) -> pa.Table:
    """`traits` has what else the fits must share, by its name in the plural."""
    _check_comparable(fits, test, traits)
    if len(fits) == 1:
        return _table(
            "term", _add_terms_in_order(fits[0], require_training(trainings[0]), maximise)
        )
    for pair in pairwise(zip(fits, trainings, strict=True)):
        (large, training), (small, _) = sorted(pair, key=lambda each: each[0].df_residual)
        if large.df_residual < small.df_residual:
            nesting_hypothesis(small, large, training)
    return _table("model", [(fit.design.formula, fit.df_residual, fit.deviance) for fit in fits])


def _check_comparable(
    fits: Sequence[RegressionResult], test: str | None, more: dict[str, list[object]]
) -> None:
    if test not in (None, "Chisq", "LRT"):
        raise FitError(f"the test of these models is 'Chisq', not {test!r}")
    for fit in fits:
        fit.require_vcov_root()
        if fit.info.robust:
            raise FitError(
                f"{fit.design.formula!r} has robust errors, under which a likelihood-ratio test "
                "does not hold. Test its terms with wald()."
            )
    traits: dict[str, list[object]] = {
        "numbers of rows (a missing value drops a row)": [fit.rows for fit in fits],
        "responses": [response_of(fit.design).label for fit in fits],
        "weights": [fit.design.spec.weights for fit in fits],
    }
    for trait, values in (traits | more).items():
        if len(set(values)) > 1:
            listed = " and ".join(map(str, dict.fromkeys(values)))
            raise FitError(f"models with different {trait} cannot be compared: {listed}")


def _add_terms_in_order(
    fit: RegressionResult, training: TrainingData, maximise: Maximiser
) -> list[_Row]:
    likelihood, terms = fit.likelihood, fit.design.terms
    values = fit.df_residual + fit.rank
    slopes = np.arange(fit.design.layout.width) >= fit.design.intercept
    rows = [("NULL", values - int((~likelihood.held_at_zero(slopes)).sum()), fit.null_deviance)]
    with training.reload(fit) as problem:
        for term in terms[:-1]:
            later = np.arange(problem.width) >= term.columns.stop
            model, _ = refit(problem, term.label, later, maximise)
            rows.append((term.label, values - model.rank, model.deviance))
    return rows + [(term.label, fit.df_residual, fit.deviance) for term in terms[-1:]]


def _table(heading: str, models: Sequence[_Row]) -> pa.Table:
    rows: list[dict[str, Any]] = []
    for before, (label, df_residual, deviance) in zip([None, *models], models, strict=False):
        row = {heading: label, "df_residual": df_residual, "residual_deviance": deviance}
        row |= {"df": None, "deviance": math.nan, **NO_TEST}
        if before:
            df, change = round(before[1] - df_residual), before[2] - deviance
            row |= {"df": df, "deviance": change}
            row |= chi_square_test(max(change * np.sign(df), 0), abs(df), math.inf, use_f=False)
        rows.append(row)
    return pa.Table.from_pylist(rows)
