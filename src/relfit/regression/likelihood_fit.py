"""From any likelihood but a GLM's to its result. `multinom` and `polr` are calls of this."""

import math
from dataclasses import replace

import numpy as np

from relfit.errors import some_of, warn
from relfit.regression.likelihoods.response import response_of
from relfit.regression.result import FitInfo, RegressionResult
from relfit.regression.solvers.dispatch import Solver, solve, solve_penalised
from relfit.regression.solvers.irls import null_fit
from relfit.regression.solvers.problem import FitProblem, Solution
from relfit.regression.training_data import TrainingData


def fit_likelihood(
    problem: FitProblem, data: TrainingData, solver: Solver, lambda_: float = 0.0
) -> RegressionResult:
    """Fit rows that are already loaded."""
    solver = solver.prepare(problem, data.budget, penalised=lambda_ > 0)
    solution = solve_penalised(problem, solver, lambda_) if lambda_ else solve(problem, solver)
    warn_about_solution(solution, solver.name)
    info = FitInfo(solver.name, solution.iterations, problem.frame.dropped)
    if lambda_:
        info = replace(info, lambda_=lambda_, alpha=float(solver.elastic_net.alpha))
    return _to_result(solution, solver, replace(info, unknown_rank=solution.unknown_rank))


def _to_result(solution: Solution, solver: Solver, info: FitInfo) -> RegressionResult:
    problem, likelihood = solution.problem, solution.problem.likelihood
    deviance = solution.deviance or problem.evaluate(solution.beta, None).deviance
    null_deviance = (
        likelihood.null_deviance(problem) or problem.evaluate(null_fit(problem), None).deviance
    )
    parameters = problem.to_design_basis(solution.beta.copy())
    if info.lambda_:
        factors = solver.elastic_net.factors(problem.design)
        parameters = likelihood.canonical_solution(parameters, info.alpha, factors)
    beta = likelihood.to_coefficients(np.where(solution.aliased, np.nan, parameters))
    rank = int(np.count_nonzero(beta if info.lambda_ else ~solution.aliased))
    if (root := solution.vcov_root) is not None:
        root = likelihood.to_coefficients(problem.to_design_basis(root))
    nobs = likelihood.observations(problem.response)
    return RegressionResult(
        design=problem.design,
        likelihood=likelihood,
        info=info,
        beta=beta,
        null_deviance=null_deviance,
        df_residual=likelihood.free_values(nobs, problem.response.nobs) - rank,
        nobs=nobs,
        rows=problem.response.nobs,
        converged=bool(solution.converged),
        deviance=deviance,
        aic=math.nan if info.lambda_ or info.unknown_rank else deviance + 2 * rank,
        vcov_root=root,
        estimability=solution.estimability,
        fingerprint=solution.fingerprint,
    )


def warn_about_solution(solution: Solution, solver: str) -> None:
    design, likelihood = solution.problem.design, solution.problem.likelihood
    if solution.diverging.any():
        marked = np.isnan(likelihood.to_coefficients(np.where(solution.diverging, np.nan, 0)))
        names = [name for name, mark in zip(likelihood.names(design), marked, strict=True) if mark]
        warn(
            f"separation: the columns predict part of {response_of(design).label} perfectly. The "
            f"estimates of {some_of(names)} run off to infinity, and their tests mean nothing. "
            "Merge rare levels, or drop the term."
        )
    if not solution.converged or solution.at_boundary:
        warn(
            f"{solver} did not converge in {solution.iterations:,} iterations. "
            "Columns may be nearly collinear, or may predict the response perfectly."
        )
