"""From a GLM's loaded rows to its result."""

import math
from dataclasses import replace

import numpy as np

from relfit.errors import some_of, warn
from relfit.regression.inference.goodness_of_fit import goodness_of_fit
from relfit.regression.likelihoods.response import response_of
from relfit.regression.result import FitInfo, FitResult
from relfit.regression.solvers.dispatch import Solver, solve, solve_penalised
from relfit.regression.solvers.irls import null_intercept
from relfit.regression.solvers.negative_binomial import theta_std_error
from relfit.regression.solvers.problem import FitProblem, Solution
from relfit.regression.training_data import TrainingData

_CONVERGENCE_ADVICE = {
    "irls": "The link may not suit the data, or the classes may be separated.",
    "lbfgs": "Columns may be nearly collinear, or separated; a penalty (lambda_) helps.",
    "sgd": "Raise steps or batch_size, or change step_size.",
}


def fit_problem(
    problem: FitProblem, data: TrainingData, solver: Solver, lambda_: float, linear: bool = False
) -> FitResult:
    """Fit rows that are already loaded."""
    solver = solver.prepare(problem, data.budget, penalised=lambda_ > 0)
    solution = solve_penalised(problem, solver, lambda_) if lambda_ else solve(problem, solver)
    _warn_about_solution(solution, solver.name)
    info = FitInfo(solver.name, solution.iterations, problem.frame.dropped)
    if lambda_:
        info = replace(info, lambda_=lambda_, alpha=float(solver.elastic_net.alpha))
    return _to_result(solution, replace(info, linear=linear, unknown_rank=solution.unknown_rank))


def _to_result(solution: Solution, info: FitInfo) -> FitResult:
    problem, family = solution.problem, solution.problem.family
    estimates = problem.to_design_basis(problem.stack(solution.beta).copy())
    (beta, effects), nobs = np.split(estimates, [problem.width]), problem.response.nobs
    rank = int(np.count_nonzero(beta if info.lambda_ else ~solution.aliased))
    intercept = null_intercept(problem)
    goodness = goodness_of_fit(problem, solution.beta, rank, intercept, solution.deviance)
    if absorbed := problem.effects:
        null = goodness_of_fit(problem.intercept_only(), np.array([intercept]), 1, intercept)
        goodness = goodness._replace(null_deviance=null.null_deviance)
        effects[~absorbed.present] = np.nan
        infinite = absorbed.infinite_levels, absorbed.infinite_rows
        info = replace(info, infinite_levels=infinite[0], infinite_rows=infinite[1])
        info = replace(info, bounded_rank=not absorbed.has_exact_rank)
    if family.estimates_theta:
        info = replace(info, theta_std_error=theta_std_error(problem, solution.beta))
    aic = math.nan if info.lambda_ or solution.unknown_rank else goodness.aic
    if family.name == "gaussian" and nobs < problem.frame.rows and not info.linear:
        aic += math.inf  # R's glm, unlike its lm, counts the log of each zero weight.
    has_dispersion = family.fixed_dispersion or not solution.unknown_rank
    if (root := solution.vcov_root) is not None:
        with np.errstate(all="ignore"):
            root *= goodness.scale
        root = problem.to_design_basis(root)
    return FitResult(
        design=problem.design,
        family=family,
        info=info,
        beta=np.where(solution.aliased, np.nan, beta),
        null_deviance=goodness.null_deviance,
        df_residual=nobs - rank - problem.absorbed_rank,
        nobs=nobs,
        converged=bool(solution.converged),
        deviance=goodness.deviance,
        aic=aic,
        dispersion=goodness.dispersion if has_dispersion else math.nan,
        vcov_root=root,
        sparse_covariance=solution.covariance and solution.covariance.scaled(goodness.scale),
        effects=effects if absorbed else None,
        estimability=solution.estimability,
        fingerprint=solution.fingerprint,
    )


def _warn_about_solution(solution: Solution, solver: str) -> None:
    design, family = solution.problem.design, solution.problem.family
    if solution.diverging.any():
        slopes, levels = np.split(solution.diverging, [len(design.names)])
        names = [design.names[j] for j in np.flatnonzero(slopes)]
        for label, span in design.effects.items():
            names += [f"{label} {design.levels[label][j]}" for j in np.flatnonzero(levels[span])]
        advice = "or drop the term" if design.effects else "drop the term, or set lambda_"
        edge = "0 or 1" if family.mean_range[1] == 1 else "0"
        warn(
            f"separation: {response_of(design).label} is predicted perfectly in some rows, where "
            f"fitted means reach {edge}. The estimates of {some_of(names)} run off to infinity, "
            f"and their tests mean nothing. Merge rare levels, {advice}."
        )
    if (effects := solution.problem.effects) and not effects.has_exact_rank:
        warn(
            "too many of the absorbed levels are redundant to be counted, so df_residual is a "
            "lower bound. The estimates stand, but errors that use it are a little too large."
        )
    if solution.at_boundary:
        warn(
            f"the fit stopped at the boundary of valid {family.name} means, where standard errors "
            f"do not hold. The {family.link.name} link allows that; the default link does not."
        )
    if not solution.converged:
        advice = _CONVERGENCE_ADVICE[solver]
        warn(f"{solver} did not converge in {solution.iterations:,} iterations. {advice}")
