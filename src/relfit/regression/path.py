"""`glmnet`: the elastic net along a path of lambdas, with cross-validation."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from relfit import progress, store
from relfit.arguments import choice, number, whole
from relfit.arrays import Floats
from relfit.errors import FitError, warn
from relfit.formula.spec import ContrastsArgument, ModelSpec
from relfit.io import Data
from relfit.regression import records
from relfit.regression.base import Regression
from relfit.regression.classes import MultinomialModel, refit_multinomial
from relfit.regression.glm_fit import fit_problem
from relfit.regression.likelihoods.families import make_family
from relfit.regression.likelihoods.glm import GlmLikelihood
from relfit.regression.likelihoods.interface import Likelihood
from relfit.regression.likelihoods.multinomial import MultinomialLikelihood
from relfit.regression.model import Model
from relfit.regression.report import summary
from relfit.regression.report.formatting import PrintedText
from relfit.regression.result import FitInfo, FitResult, PathResult, RegressionResult
from relfit.regression.solvers import null_space
from relfit.regression.solvers.cross_validation import assign_folds, cross_validate
from relfit.regression.solvers.dispatch import SOLVERS, Solver, penalised_estimability
from relfit.regression.solvers.lambda_path import LambdaGrid, solve_path
from relfit.regression.solvers.objective import run_solvers
from relfit.regression.solvers.penalty import ElasticNet, PenaltyFactors, checked_lambda
from relfit.regression.solvers.problem import FitProblem
from relfit.regression.solvers.training_sets import penalised_training_sets
from relfit.regression.survival.fit import refit_cox
from relfit.regression.survival.likelihood import CoxLikelihood
from relfit.regression.survival.model import CoxModel
from relfit.regression.survival.result import CoxResult
from relfit.regression.training_data import TrainingData
from relfit.runtime import Runtime

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_LAMBDAS = 10_000
_PRINTED_PRECISION = 1e-3
_MIN_DEVIANCE = 1e-280


class _PathKind(NamedTuple):
    """How the models on a path are made."""

    model: type[Regression[Any]]
    fit: Callable[[FitProblem, TrainingData, Solver, float], RegressionResult]
    likelihood: Likelihood | None = None
    """Before it has seen the response. A GLM's comes from its options."""
    result: type[RegressionResult] = RegressionResult


_GLM = _PathKind(Model, fit_problem)
_OTHER_FAMILIES = {
    "multinomial": _PathKind(
        MultinomialModel, refit_multinomial, MultinomialLikelihood(symmetric=True)
    ),
    "cox": _PathKind(CoxModel, refit_cox, CoxLikelihood("breslow"), CoxResult),
}


@dataclass(frozen=True, eq=False, repr=False)
class LambdaPath:
    """What `glmnet` returns: a fit at each lambda, from the largest down."""

    _result: PathResult
    _training: TrainingData | None = None
    _solver: Solver | None = None
    """For lambdas off the path. Like `_training`, it is None in a loaded path."""

    @property
    def lambdas(self) -> Floats:
        """The lambdas that were fitted, from the largest down."""
        return self._result.lambdas

    @property
    def lambda_min(self) -> float:
        """The lambda with the least cross-validated deviance."""
        return float(self.lambdas[self._result.chosen()["lambda_min"]])

    @property
    def lambda_1se(self) -> float:
        """The largest lambda within one standard error of that."""
        return float(self.lambdas[self._result.chosen()["lambda_1se"]])

    def model(self, lambda_: float | None = None) -> Any:
        """The fit at `lambda_`, by default `lambda_1se`. One off the path is fitted anew."""
        lambda_ = checked_lambda(self.lambda_1se if lambda_ is None else lambda_)
        index = int(np.argmin(np.abs(self.lambdas - lambda_)))
        nearest = float(self.lambdas[index])
        # Without a penalty there are standard errors, which the path has not kept.
        is_kept = lambda_ > 0 and math.isclose(nearest, lambda_, rel_tol=1e-12)
        if not is_kept and self._training and self._solver:
            with self._training.reload(self._result.template) as problem:
                fit = self._kind.fit(problem, self._training, self._solver, lambda_)
            return self._kind.model(fit, self._training)
        if not math.isclose(nearest, lambda_, rel_tol=_PRINTED_PRECISION):
            raise FitError(
                f"{lambda_:g} is not on this path, and a loaded path has no data to fit it to. "
                f"The nearest is lambdas[{index}], {nearest:g}."
            )
        return self._kind.model(self._result.at(index), self._training)

    def tidy(self) -> pa.Table:
        """A row for each lambda: nonzero, deviance_ratio, and cv_deviance with its cv_std_error."""
        return summary.path_table(self._result)

    def summary(self) -> PrintedText:
        """The two lambdas that cross-validation chose or, without folds, the whole path."""
        return summary.path_summary(self._result)

    def plot(self) -> Figure:
        """The coefficients along the path, and the cross-validation curve beside them."""
        from relfit.regression.report import plots

        return plots.path(self._result)

    def save(self, path: store.FilePath) -> None:
        """Write the path to one file, atomically. `relfit.load` opens it."""
        store.save(path, self._to_record())

    def _to_record(self) -> store.Record:
        template = self._kind.model(self._result.template)._to_record()
        return records.path_to_record(self._result, template)

    @property
    def _kind(self) -> _PathKind:
        return _OTHER_FAMILIES.get(self._result.template.likelihood.name, _GLM)

    def __repr__(self) -> str:
        return f"<relfit {summary.path_heading(self._result)}>"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_training": None}  # As a copy of a `Model`.

    @classmethod
    def _from_record(cls, record: store.Record) -> Self:
        kind = _OTHER_FAMILIES[own["name"]] if (own := record.fields.get("likelihood")) else _GLM
        return cls(records.path_from_record(record, kind.model._from_record(record)._result))


def glmnet(
    formula: str,
    data: Data,
    *,
    family: str = "gaussian",
    link: str | None = None,
    subset: str | None = None,
    weights: str | None = None,
    contrasts: ContrastsArgument = None,
    power: float | None = None,
    theta: float | None = None,
    variance: str | None = None,
    alpha: float = 1.0,
    standardize: bool = True,
    penalty_factor: PenaltyFactors | None = None,
    lambdas: int | Sequence[float] | Floats = 100,
    lambda_min_ratio: float | None = None,
    folds: int | str | None = 10,
    seed: int = 0,
    solver: str = "auto",
    memory_limit: str | int = "1GB",
    threads: int | None = None,
    cluster: Runtime | None = None,
) -> LambdaPath:
    """Fit the elastic net along a path of lambdas, with the results of R's `cv.glmnet`.

    Friedman, Hastie and Tibshirani (2010), Regularization Paths for Generalized Linear Models
    via Coordinate Descent. Other arguments are as in `glm`.

    Args:
        family: one of `glm`'s; "multinomial", with a response as in `multinom`; or "cox", with a
            formula as in `coxph`.
        lambdas: the lambdas themselves, or the most that the default path may have.
        lambda_min_ratio: where the default path ends, as a share of its largest lambda.
        folds: how many folds to draw from `seed`, or the column that gives them, or None.

    >>> data = {"x": [1, 2, 3, 4], "z": [1, -1, -1, 1], "y": [2.1, 3.9, 6.2, 7.9]}
    >>> path = glmnet("y ~ x + z", data, lambdas=[1.0, 0.1], folds=None)
    >>> path.model(1.0).coef["z"]
    0.0
    """
    likelihood = _likelihood(family, link=link, power=power, theta=theta, variance=variance)
    elastic_net = ElasticNet(alpha, standardize, penalty_factor)
    grid = _grid(lambdas, lambda_min_ratio)
    whole("seed", seed, 0)
    method = Solver(choice("solver", solver, SOLVERS), elastic_net)
    if solver == "sgd":
        raise FitError("a path needs exact fits, so its solver is 'auto', 'irls' or 'lbfgs'")
    groups = folds if isinstance(folds, str) else None
    spec = likelihood.spec(ModelSpec.of(formula, subset, weights, contrasts))
    training = TrainingData(spec, data, memory_limit, threads, cluster, groups)
    if isinstance(likelihood, CoxLikelihood):
        likelihood = replace(likelihood, budget=training.budget)
    with training.load(spec, likelihood, groups) as problem:
        fold_names = assign_folds(problem, folds, seed)
        return LambdaPath(_fit_path(problem, training, method, grid, fold_names), training, method)


def _likelihood(family: str, **options: Any) -> Likelihood:
    own = _OTHER_FAMILIES.get(str(family).lower(), _GLM).likelihood
    if own is None:
        return GlmLikelihood(make_family(family, **options))
    if given := [name for name, value in options.items() if value is not None]:
        raise FitError(f"the {own.name} family takes no {given[0]}")
    return own


def _fit_path(
    problem: FitProblem, data: TrainingData, solver: Solver, grid: LambdaGrid, fold_names: list[str]
) -> PathResult:
    fits = len(fold_names) + 1
    solver = solver.prepare(problem, data.budget, penalised=True, fits=fits, lambdas=grid.count)
    problem, sets = penalised_training_sets(problem, solver.curvature, fold_names)
    with progress.task("Fitting the path", fits * grid.count) as advance:
        runs = [solve_path(problem, train, solver, grid, advance) for train in sets]
        full, *folds = run_solvers(problem, [train.objective for train in sets], runs)
    cv = cross_validate(problem, full.lambdas, folds) if folds else None
    factors, unpenalised = solver.elastic_net.factors(problem.design), None
    if not full.lambdas[-1]:
        unpenalised, _ = null_space.from_conjugate_gradients(problem, sets[0], np.isfinite(factors))
    if not _MIN_DEVIANCE < full.null_deviance < math.inf:
        raise FitError(
            "the response is so large or small that its deviance cannot be held. Rescale it."
        )
    if not all(path.converged for path in (full, *folds)):
        warn("some fits on the path did not converge. Raise lambda_min_ratio to end it sooner.")
    likelihood, alpha = problem.likelihood, float(solver.elastic_net.alpha)
    solved = problem.to_design_basis(full.betas.T).T
    betas = [likelihood.canonical_solution(beta, alpha, factors) for beta in solved]
    betas = [likelihood.to_coefficients(beta) for beta in betas]
    nobs = likelihood.observations(problem.response)
    shared: dict[str, Any] = {
        "design": problem.design,
        "info": FitInfo(solver.name, 0, problem.frame.dropped, alpha=alpha),
        "beta": betas[0],
        "null_deviance": float(full.null_deviance),
        "df_residual": likelihood.free_values(nobs, problem.response.nobs),
        "nobs": nobs,
        "converged": bool(full.converged),
        "estimability": penalised_estimability(problem, sets[0], factors),
    }
    template = (
        FitResult(family=likelihood.family, **shared)
        if isinstance(likelihood, GlmLikelihood)
        else _OTHER_FAMILIES[likelihood.name].result(
            likelihood=likelihood, rows=problem.response.nobs, **shared
        )
    )
    return PathResult(template, full.lambdas, np.array(betas), full.deviances, cv, unpenalised)


def _grid(lambdas: int | Sequence[float] | Floats, min_ratio: float | None) -> LambdaGrid:
    if min_ratio is not None and not 0 < number("lambda_min_ratio", min_ratio) < 1:
        raise FitError(f"lambda_min_ratio must lie between 0 and 1, not at {min_ratio}")
    if isinstance(lambdas, int | np.integer):
        grid = LambdaGrid(None, int(lambdas), min_ratio)
    else:
        listed = np.asarray(lambdas, object).ravel()
        given = np.unique([checked_lambda(value) for value in listed])[::-1]
        grid = LambdaGrid(given, len(given), min_ratio)
    if not 1 <= grid.count <= _MAX_LAMBDAS:
        raise FitError(f"a path has 1 to {_MAX_LAMBDAS:,} lambdas, not {grid.count:,}")
    return grid
