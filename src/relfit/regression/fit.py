"""`glm` and `lm`: from a formula and data to a model."""

from relfit.arguments import choice
from relfit.formula.spec import ContrastsArgument, ModelSpec
from relfit.io import Data
from relfit.regression.building.call import updatable
from relfit.regression.glm_fit import fit_problem
from relfit.regression.likelihoods.families import make_family
from relfit.regression.likelihoods.glm import GlmLikelihood
from relfit.regression.model import Model
from relfit.regression.solvers.dispatch import SOLVERS, Solver, Start
from relfit.regression.solvers.penalty import ElasticNet, PenaltyFactors, checked_lambda
from relfit.regression.solvers.sgd import SgdOptions
from relfit.regression.training_data import TrainingData
from relfit.runtime import Runtime


@updatable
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


@updatable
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
