"""`glm` and `lm`: from a formula and data to a model."""

import math
from dataclasses import replace

import numpy as np

from relfit.arguments import choice
from relfit.errors import some_of, warn
from relfit.formula.spec import ContrastsArgument, ModelSpec
from relfit.io import Data
from relfit.regression.inference.goodness_of_fit import goodness_of_fit
from relfit.regression.likelihoods.families import make_family
from relfit.regression.likelihoods.glm import GlmLikelihood
from relfit.regression.likelihoods.response import response_of
from relfit.regression.model import Model
from relfit.regression.result import FitInfo, FitResult
from relfit.regression.solvers.dispatch import SOLVERS, Solver, Start, solve, solve_penalised
from relfit.regression.solvers.irls import null_intercept
from relfit.regression.solvers.negative_binomial import theta_std_error
from relfit.regression.solvers.penalty import ElasticNet, PenaltyFactors, checked_lambda
from relfit.regression.solvers.problem import FitProblem, Solution
from relfit.regression.solvers.sgd import SgdOptions
from relfit.regression.training_data import TrainingData
from relfit.runtime import Runtime

_CONVERGENCE_ADVICE = {
    "irls": "The link may not suit the data, or the classes may be separated.",
    "lbfgs": "Columns may be nearly collinear, or separated; a penalty (lambda_) helps.",
    "sgd": "Raise steps or batch_size, or change step_size.",
}


def glm(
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
    start: Start = None,
    lambda_: float = 0.0,
    alpha: float = 0.0,
    standardize: bool = True,
    penalty_factor: PenaltyFactors | None = None,
    solver: str = "auto",
    step_size: float | None = None,
    batch_size: int = 1024,
    steps: int = 5000,
    seed: int = 0,
    memory_limit: str | int = "1GB",
    threads: int | None = None,
    cluster: Runtime | None = None,
) -> Model:
    """Fit a generalised linear model, with the results of R's `glm`, or `glmnet` if penalised.

    It minimises `mean deviance / 2 + lambda_ (alpha Σ|β| + (1 - alpha) Σβ² / 2)`, with the
    penalty scaled as glmnet scales it.

    Args:
        formula: an R formula, such as `"claims ~ region * age + offset(log(exposure))"`.
            Fixed effects after a bar, as in `"y ~ x | worker + firm"`, are absorbed.
        data: a path, a glob, a table, or `relfit.read(...)`.
        family, link: R's names; also "tweedie" and "negative.binomial".
        subset: an R expression for the rows to fit, such as `"paid > 0"` or `"1:100"`.
        weights: the prior weights: a column, or an R expression such as `"1 / variance"`.
        contrasts: by factor, "contr.treatment", ".sum", ".helmert", ".poly" or ".SAS", or a
            matrix with a row for each level.
        power: the Tweedie family's variance power.
        theta: the negative binomial's theta. It is estimated if left out.
        variance: the quasi family's: "constant", "mu(1-mu)", "mu", "mu^2" or "mu^3".
        start: where IRLS starts: a coefficient for each column, in order or by name.
        lambda_, alpha, standardize: the elastic net; `alpha` is 0 for ridge and 1 for lasso.
        penalty_factor: a factor by term or column name, or one for each column in order.
        solver: "irls", "lbfgs" or "sgd". "auto" is IRLS wherever X'WX fits in memory.
        step_size, batch_size, steps, seed: for "sgd". The step size is chosen if left out.
        memory_limit: for the encoded rows and the solver. Rows beyond it spill to disk.
        threads, cluster: where the work runs; by default on all the cores of this machine.

    >>> doses = {"dose": [0, 1, 2, 3], "dead": [1, 4, 9, 17], "alive": [19, 16, 11, 3]}
    >>> model = glm("cbind(dead, alive) ~ dose", doses, family="binomial")
    >>> list(model.coef), model.df_residual
    (['(Intercept)', 'dose'], 2)
    """
    distribution = make_family(family, link, power=power, theta=theta, variance=variance)
    elastic_net, lambda_ = ElasticNet(alpha, standardize, penalty_factor), checked_lambda(lambda_)
    sgd = SgdOptions(step_size, batch_size, steps, seed)
    method = Solver(choice("solver", solver, SOLVERS), elastic_net, sgd, start=start)
    spec = ModelSpec.of(formula, subset, weights, contrasts)
    training = TrainingData(spec, data, memory_limit, threads, cluster)
    with training.load(spec, GlmLikelihood(distribution), absorbs=True) as problem:
        return Model(fit_problem(problem, training, method, lambda_), training)


def lm(
    formula: str,
    data: Data,
    *,
    subset: str | None = None,
    weights: str | None = None,
    contrasts: ContrastsArgument = None,
    memory_limit: str | int = "1GB",
    threads: int | None = None,
    cluster: Runtime | None = None,
) -> Model:
    """Fit by least squares: the gaussian `glm`, with R² and F in its summary.

    >>> model = lm("y ~ x", {"x": [1, 2, 3, 4], "y": [2, 4, 5, 8]})
    >>> round(model.coef["x"], 6), round(model.r_squared, 4)
    (1.9, 0.9627)
    """
    spec = ModelSpec.of(formula, subset, weights, contrasts)
    training = TrainingData(spec, data, memory_limit, threads, cluster)
    with training.load(spec, GlmLikelihood(make_family("gaussian")), absorbs=True) as problem:
        fit = fit_problem(problem, training, Solver("auto", ElasticNet()), 0.0, linear=True)
    return Model(fit, training)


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
    goodness = goodness_of_fit(problem, solution.beta, rank, intercept := null_intercept(problem))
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
        edge = "0 or 1" if family.mean_range[1] == 1 else "0"
        warn(
            f"separation: {response_of(design).label} is predicted perfectly in some rows, where "
            f"fitted means reach {edge}. The estimates of {some_of(names)} run off to infinity, "
            "and their tests mean nothing. Merge rare levels, drop the term, or set lambda_."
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
