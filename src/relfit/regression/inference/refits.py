"""Fit the rows of a model again with fewer columns, for tests and for AIC."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from relfit.arrays import Mask
from relfit.errors import warn
from relfit.regression.inference.goodness_of_fit import goodness_of_fit
from relfit.regression.inference.robust import robust_covariance
from relfit.regression.inference.wald import Hypothesis
from relfit.regression.likelihoods.glm import GlmLikelihood
from relfit.regression.result import RegressionResult, RobustOptions
from relfit.regression.solvers.basis import Basis, find_basis
from relfit.regression.solvers.irls import irls
from relfit.regression.solvers.problem import FitProblem, Solution
from relfit.regression.solvers.wide_factor import WideFactor
from relfit.regression.training_data import TrainingData, require_training

Maximiser = Callable[[Basis], Solution]


class Submodel(NamedTuple):
    label: str
    rank: int
    """With any absorbed effects."""
    deviance: float
    wald: float | None = None
    """The chi-square that stands in for the change in deviance, under a robust covariance."""


@contextmanager
def reload(fit: RegressionResult, training: TrainingData | None) -> Iterator[FitProblem]:
    """The fit's rows, and any clusters, ready for refits."""
    training = require_training(training)
    with training.reload(fit, fit.cluster_columns) as rows:
        if not fit.sparse_covariance:
            training.budget.reserve(rows, "irls", penalised=False)
            rows.count_duplicates()
        yield rows


def require_refits(fit: RegressionResult) -> None:
    """Raise unless `fit` can be tested against fits to fewer of its terms."""
    if fit.info.robust or not fit.sparse_covariance:
        fit.require_vcov_root()


def refit(
    problem: FitProblem, label: str, omitted: Mask | None = None, maximise: Maximiser = irls
) -> tuple[Submodel, Solution]:
    """A negative binomial keeps its theta."""
    solution = maximise(find_basis(problem, omitted))
    if not solution.converged:
        warn(f"the refit for {label} did not converge, so its deviance may be too high")
    rank = int(np.count_nonzero(~solution.aliased))
    if isinstance(problem.likelihood, GlmLikelihood):
        deviance = goodness_of_fit(solution.problem, solution.beta, rank, 0.0).deviance
    else:
        deviance = solution.problem.evaluate(solution.beta, None).deviance
        deviance += problem.likelihood.saturated_deviance
    return Submodel(label, rank + problem.absorbed_rank, deviance), solution


def refit_wide(
    problem: FitProblem, label: str, omitted: Mask, training: TrainingData | None
) -> Submodel:
    """As `refit`, where X'WX of all the columns does not fit in memory."""
    problem, budget = problem.only(np.flatnonzero(~omitted)), require_training(training).budget
    if wide := WideFactor.find(problem, budget):
        return refit(wide.narrow, label)[0]
    budget.reserve(problem, "irls", penalised=False)
    return refit(problem, label)[0]


def robust_wald(solution: Solution, columns: Mask, options: RobustOptions) -> float:
    """The test that a refit's coefficients of these columns are 0."""
    problem = solution.problem
    root, signs, _ = robust_covariance(problem, solution.beta, solution.aliased, options)
    beta = problem.to_design_basis(solution.beta.copy())
    return Hypothesis(columns & ~solution.aliased).chi_square(beta, root, signs)
