"""`drop1` and `add1`: a model beside each that differs from it by one term."""

import math
from typing import Any

import numpy as np
import pyarrow as pa

from relfit import progress
from relfit.arguments import number
from relfit.arrays import Floats, Mask
from relfit.errors import FitError
from relfit.formula import Term
from relfit.regression.building import terms as scopes
from relfit.regression.building.refitter import Refitter
from relfit.regression.building.scope import Scope, open_scope
from relfit.regression.inference.refits import Submodel, refit, refit_wide, reload, require_refits
from relfit.regression.inference.wald import NO_TEST, Hypothesis, chi_square_test, uses_f
from relfit.regression.result import FitResult, RegressionResult
from relfit.regression.solvers.basis import find_basis
from relfit.regression.solvers.problem import FitProblem


def drop1(model: Refitter, scope: object, test: str | None, k: float) -> pa.Table:
    """The table of `Regression.drop1`."""
    use_f, design = _check(model.fit, test, k), model.fit.design
    terms = scopes.droppable(design)
    if scope is not None:
        terms = scopes.find_terms(design, scopes.named_terms(design, scope))
    return _table(model.fit, _drop_each(model, terms), use_f, k)


def add1(model: Refitter, scope: object, test: str | None, k: float) -> pa.Table:
    """The table of `Regression.add1`."""
    fit, models = model.fit, []
    use_f, terms = _check(fit, test, k), scopes.named_terms(fit.design, scope)
    terms = scopes.addable(fit.design, terms) if scopes.is_formula(scope) else terms
    if not terms:
        raise FitError("the scope has no term that the model lacks. Write it as '~ . + a:b'.")
    with (
        open_scope(model, map(scopes.written, terms)) as rows,
        progress.task("Adding terms", len(terms)) as advance,
    ):
        for term in terms:
            models.append(_add(fit, rows, term))
            advance(1)
    return _table(fit, models, use_f, k)


def criterion(fit: RegressionResult, k: float, other: Submodel | None = None) -> float:
    """R's `extractAIC`; or what its `add1` and `drop1` infer from that for another model."""
    if other:
        ratio = _likelihood_ratio(fit, other.deviance - fit.deviance)
        return criterion(fit, k) + ratio + k * (other.rank - fit.rank)
    if fit.info.linear and fit.deviance:
        return fit.nobs * math.log(fit.deviance / fit.nobs) + k * fit.rank
    has_theta = isinstance(fit, FitResult) and fit.family.estimates_theta
    return fit.aic - 2 * has_theta + (k - 2) * fit.rank


def _likelihood_ratio(fit: RegressionResult, rise: float) -> float:
    """The rise in -2 log-likelihood that goes with one in deviance."""
    if not isinstance(fit, FitResult):
        return rise
    with np.errstate(all="ignore"):
        if fit.family.name == "gaussian":
            return float(fit.nobs * np.log1p(np.float64(rise) / fit.deviance))
        return float(np.float64(rise) / fit.dispersion)


def check_k(k: float) -> None:
    if not 0 <= number("k", k) < math.inf:
        raise FitError(f"k must be 0 or more: 2 for AIC, or log(nobs) for BIC. It is {k}.")


def _check(fit: RegressionResult, test: str | None, k: float) -> bool:
    """Returns whether the test is F."""
    require_refits(fit)
    check_k(k)
    if test == "F" and not isinstance(fit, FitResult):
        raise FitError("the F test is for lm and glm. Use test='Chisq'.")
    return uses_f(fit, test)


def _table(fit: RegressionResult, models: list[Submodel], use_f: bool, k: float) -> pa.Table:
    first = {"term": "<none>", "df": None, "deviance": fit.deviance, "aic": criterion(fit, k)}
    rows: list[dict[str, Any]] = [first | NO_TEST]
    for model in models:
        df, rise = abs(model.rank - fit.rank), model.deviance - fit.deviance
        sign, df_residual = np.sign(fit.rank - model.rank), fit.nobs - max(fit.rank, model.rank)
        with np.errstate(all="ignore"):
            scaled = sign * _likelihood_ratio(fit, rise)
            if use_f:
                scaled = sign * rise / min(fit.deviance, model.deviance) * df_residual
        scaled = scaled if model.wald is None else model.wald
        row = {"term": model.label, "df": df, "deviance": model.deviance}
        row["aic"] = criterion(fit, k, model)
        rows.append(row | chi_square_test(max(scaled, 0), df, df_residual, use_f))
    table = pa.Table.from_pylist(rows)
    return table.set_column(1, "df", table["df"].cast(pa.int64()))


def _add(fit: RegressionResult, scope: Scope, term: scopes.Labels) -> Submodel:
    formula = scope.formula(fit.design, f"~ . + {scopes.written(term)}")
    model = scope.submodel(formula, ":".join(term))
    if not fit.info.robust:
        return model
    larger = scope.fit(formula, robust=True)
    tested = larger.coefficients_of(*scopes.find_terms(larger.design, [term])) & ~larger.aliased
    # The test is of the term's own coefficients, so they must be what the model gains.
    is_gain = tested.sum() == model.rank - fit.rank > 0
    return model._replace(wald=Hypothesis(tested).statistic(larger) if is_gain else math.nan)


def _drop_each(model: Refitter, terms: list[Term]) -> list[Submodel]:
    """As in R, a term's columns go, and the others are coded as before."""
    fit, models = model.fit, []
    with (
        reload(fit, model.training) as problem,
        progress.task("Dropping terms", len(terms)) as advance,
    ):
        null_vectors = _null_vectors(problem) if fit.info.robust and fit.aliased.any() else {}
        for term in terms:
            omitted = np.isin(np.arange(problem.width), term.columns)
            if fit.sparse_covariance:
                smaller = refit_wide(problem, term.label, omitted, model.training)
            else:
                smaller, solution = refit(problem, term.label, omitted, model.maximise)
                if fit.info.robust:
                    smaller = smaller._replace(wald=_wald(fit, solution.aliased, null_vectors))
            models.append(smaller)
            advance(1)
    return models


def _wald(fit: RegressionResult, held: Mask, null_vectors: dict[int, Floats]) -> float:
    """Of the smaller model that holds these parameters at 0. It has one predictor."""
    shown = fit.likelihood.to_coefficients(np.arange(len(held), dtype=float)).astype(int)
    # An aliased column may take the place of one that was dropped.
    tested, unaliased = held[shown] & ~fit.aliased, shown[fit.aliased & ~held[shown]].tolist()
    if not null_vectors.keys() >= set(unaliased):
        return math.nan
    free = [null_vectors[j][shown][tested] for j in unaliased]
    return Hypothesis(tested, np.transpose(free) if free else None).statistic(fit)


def _null_vectors(problem: FitProblem) -> dict[int, Floats]:
    """The null vector of each aliased column that is not empty, in the design's basis."""
    basis = find_basis(problem)
    columns = np.flatnonzero(basis.aliased & (basis.rms > 0)).tolist()
    return dict(zip(columns, basis.problem.to_design_basis(basis.null_vectors).T, strict=True))
