"""`glm` and `lm`: from a formula and data to a model."""

import math
from dataclasses import replace

import numpy as np

from relfit.arguments import choice
from relfit.errors import some_of, warn
from relfit.io import Data
from relfit.regression.budget import make_room, refuse_ids
from relfit.regression.families import NegativeBinomial, make_family
from relfit.regression.inputs import Inputs
from relfit.regression.measures import measure
from relfit.regression.model import Model, Notes
from relfit.regression.problem import Problem
from relfit.regression.response import response_of
from relfit.regression.solvers.choice import SOLVERS, Method, solve, solve_penalised
from relfit.regression.solvers.irls import null_intercept
from relfit.regression.solvers.negative_binomial import theta_std_error
from relfit.regression.solvers.penalty import Net, PenaltyFactors, checked_lambda
from relfit.regression.solvers.sgd import Schedule
from relfit.regression.solvers.solution import Solution
from relfit.runtime import Runtime


def glm(
    formula: str,
    data: Data,
    *,
    family: str = "gaussian",
    link: str | None = None,
    weights: str | None = None,
    power: float | None = None,
    theta: float | None = None,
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
        data: a path, a glob, a table, or `relfit.read(...)`.
        family, link: R's names; also "tweedie" and "negative.binomial".
        weights: the column of prior weights.
        power: the Tweedie family's variance power.
        theta: the negative binomial's theta. It is estimated if left out.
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
    distribution = make_family(family, link, power=power, theta=theta)
    net, lambda_ = Net(alpha, standardize, penalty_factor), checked_lambda(lambda_)
    schedule = Schedule(step_size, batch_size, steps, seed)
    choice("solver", solver, SOLVERS)
    inputs = Inputs.of(formula, data, weights, memory_limit, threads, cluster)
    with inputs.learning(formula, distribution) as problem:
        return fitted(problem, inputs, solver, net, lambda_, schedule)


def lm(
    formula: str,
    data: Data,
    *,
    weights: str | None = None,
    memory_limit: str | int = "1GB",
    threads: int | None = None,
    cluster: Runtime | None = None,
) -> Model:
    """Fit by least squares: the gaussian `glm`, with R² and F in its summary.

    >>> model = lm("y ~ x", {"x": [1, 2, 3, 4], "y": [2, 4, 5, 8]})
    >>> round(model.coef["x"], 6), round(model.r_squared, 4)
    (1.9, 0.9627)
    """
    inputs = Inputs.of(formula, data, weights, memory_limit, threads, cluster)
    with inputs.learning(formula, make_family("gaussian")) as problem:
        return fitted(problem, inputs, "auto", Net(0, True, None), 0, linear=True)


def fitted(
    problem: Problem,
    inputs: Inputs,
    solver: str,
    net: Net,
    lambda_: float,
    schedule: Schedule | None = None,
    linear: bool = False,
) -> Model:
    """The model of rows that are already placed."""
    has_gram = make_room(problem, inputs, solver, penalised=lambda_ > 0)
    refuse_ids(problem, penalised=lambda_ > 0)
    method = Method.chosen(solver, has_gram, schedule)
    solution = solve_penalised(problem, method, net, lambda_) if lambda_ else solve(problem, method)
    _warn_of_trouble(solution, method)
    notes = Notes(
        method.name, solution.iterations, problem.frame.dropped, inputs.weights, linear=linear
    )
    if lambda_:
        notes = replace(notes, lambda_=lambda_, alpha=float(net.alpha))
    return _model(solution, notes, inputs)


def _model(solution: Solution, notes: Notes, inputs: Inputs) -> Model:
    problem, family = solution.problem, solution.problem.family
    beta = problem.to_design_basis(solution.beta.copy())
    rank = int(np.count_nonzero(beta if notes.lambda_ else ~solution.aliased))
    measures = measure(problem, solution.beta, rank, null_intercept(problem))
    if isinstance(family, NegativeBinomial) and family.estimated:
        notes = replace(notes, theta_std_error=theta_std_error(problem, solution.beta))
    aic = math.nan if notes.lambda_ else measures.aic
    if family.name == "gaussian" and problem.survey.nobs < problem.frame.rows and not notes.linear:
        aic += math.inf  # R's glm, unlike its lm, counts the log of each zero weight.
    dispersion = measures.dispersion
    if solution.unknown_rank:
        notes = replace(notes, unknown_rank=True)
        aic, dispersion = math.nan, dispersion if family.fixed_dispersion else math.nan
    root = solution.root
    if root is not None:
        with np.errstate(all="ignore"):
            root *= measures.scale
        root = problem.to_design_basis(root)
    return Model(
        deviance=measures.deviance,
        null_deviance=measures.null_deviance,
        aic=aic,
        dispersion=dispersion,
        df_residual=problem.survey.nobs - rank,
        nobs=problem.survey.nobs,
        converged=bool(solution.converged),
        _design=problem.design,
        _family=family,
        _beta=np.where(solution.aliased, np.nan, beta),
        _root=root,
        _notes=notes,
        _inputs=inputs,
        _estimability=solution.estimability,
        _signature=solution.signature,
    )


def _warn_of_trouble(solution: Solution, method: Method) -> None:
    design, family = solution.problem.design, solution.problem.family
    if solution.diverging is not None and solution.diverging.any():
        names = [design.names[j] for j in np.flatnonzero(solution.diverging)]
        edge = "0 or 1" if family.mean_range[1] == 1 else "0"
        warn(
            f"separation: {response_of(design).label} is predicted perfectly in some rows, where "
            f"fitted means reach {edge}. The estimates of {some_of(names)} run off to infinity, "
            "and their tests mean nothing. Merge rare levels, drop the term, or set lambda_."
        )
    if solution.at_boundary:
        warn(
            f"the fit stopped at the boundary of valid {family.name} means, where standard errors "
            f"do not hold. The {family.link.name} link allows that; the default link does not."
        )
    if not solution.converged:
        advice = {
            "irls": "The link may not suit the data, or the classes may be separated.",
            "lbfgs": "Columns may be nearly collinear, or separated; a penalty (lambda_) helps.",
            "sgd": "Raise steps or batch_size, or change step_size.",
        }[method.name]
        warn(f"{method.name} did not converge in {solution.iterations:,} iterations. {advice}")
