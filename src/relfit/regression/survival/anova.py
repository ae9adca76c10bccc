"""Likelihood-ratio tests between Cox models, in the table of `relfit.anova`."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import special

from relfit.errors import FitError
from relfit.regression.inference.nesting import nesting_hypothesis
from relfit.regression.likelihoods.response import response_of
from relfit.regression.solvers.basis import find_basis
from relfit.regression.survival.estimation import maximise
from relfit.regression.survival.result import CoxResult
from relfit.regression.training_data import TrainingData, require_training

_Row = tuple[str, float, float]
"""A label, the residual degrees of freedom, and the deviance."""


def cox_anova(
    fits: Sequence[CoxResult], trainings: Sequence[TrainingData | None], test: str | None
) -> pa.Table:
    _check_comparable(fits, test)
    if len(fits) == 1:
        return _table("term", _add_terms_in_order(fits[0], require_training(trainings[0])))
    for pair in pairwise(zip(fits, trainings, strict=True)):
        (large, training), (small, _) = sorted(pair, key=lambda each: each[0].df_residual)
        if large.df_residual < small.df_residual:
            nesting_hypothesis(small, large, training)
    return _table("model", [(fit.design.formula, fit.df_residual, fit.deviance) for fit in fits])


def _check_comparable(fits: Sequence[CoxResult], test: str | None) -> None:
    if test not in (None, "Chisq", "LRT"):
        raise FitError(f"the test of Cox models is 'Chisq', not {test!r}")
    for fit in fits:
        fit.require_vcov_root()
        if fit.info.robust:
            raise FitError(
                f"{fit.design.formula!r} has robust errors, under which a likelihood-ratio test "
                "does not hold. Test its terms with wald()."
            )
    traits: dict[str, list[object]] = {
        "numbers of rows (a missing value drops a row)": [fit.rows for fit in fits],
        "numbers of events": [fit.nobs for fit in fits],
        "responses": [response_of(fit.design).label for fit in fits],
        "weights": [fit.design.spec.weights for fit in fits],
        "strata": [" + ".join(sorted(x.design.variables.terms.strata)) or None for x in fits],
        "ties": [fit.ties for fit in fits],
    }
    for trait, values in traits.items():
        if len(set(values)) > 1:
            listed = " and ".join(map(str, dict.fromkeys(values)))
            raise FitError(f"models with different {trait} cannot be compared: {listed}")


def _add_terms_in_order(fit: CoxResult, training: TrainingData) -> list[_Row]:
    rows, terms = [("NULL", fit.nobs, fit.null_deviance)], fit.design.terms
    with training.reload(fit) as problem:
        for term in terms[:-1]:
            refit, _ = maximise(find_basis(problem, np.arange(problem.width) >= term.columns.stop))
            deviance = refit.problem.evaluate(refit.beta, None).deviance
            df_residual = fit.nobs - int((~refit.aliased).sum())
            rows.append((term.label, df_residual, deviance + problem.likelihood.saturated_deviance))
    return rows + [(term.label, fit.df_residual, fit.deviance) for term in terms[-1:]]


def _table(heading: str, models: Sequence[_Row]) -> pa.Table:
    rows: list[dict[str, Any]] = []
    for before, (label, df_residual, deviance) in zip([None, *models], models, strict=False):
        row = {heading: label, "df_residual": df_residual, "residual_deviance": deviance}
        row |= {"df": None, "deviance": math.nan, "statistic": math.nan, "p_value": math.nan}
        if before:
            df, change = before[1] - df_residual, before[2] - deviance
            row |= {"df": df, "deviance": change}
            if df:
                statistic = max(change if df > 0 else -change, 0)
                row |= {
                    "statistic": statistic,
                    "p_value": float(special.chdtrc(abs(df), statistic)),
                }
        rows.append(row)
    return pa.Table.from_pylist(rows)
