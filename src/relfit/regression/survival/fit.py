"""`coxph`: from a formula and data to a Cox model."""

from relfit.arguments import choice, column_name
from relfit.errors import FitError
from relfit.formula.spec import ContrastsArgument, ModelSpec
from relfit.io import Data
from relfit.regression.building.call import updatable
from relfit.regression.likelihood_fit import fit_likelihood
from relfit.regression.solvers.dispatch import Solver
from relfit.regression.solvers.problem import FitProblem
from relfit.regression.survival.likelihood import TIES, CoxLikelihood, cox_of
from relfit.regression.survival.model import CoxModel
from relfit.regression.survival.result import CoxResult, as_cox_result
from relfit.regression.training_data import TrainingData
from relfit.runtime import Runtime, format_size


@updatable
def coxph(
    formula: str,
    data: Data,
    *,
    ties: str = "efron",
    cluster_by: str | None = None,
    robust: bool | None = None,
    subset: str | None = None,
    weights: str | None = None,
    contrasts: ContrastsArgument = None,
    memory_limit: str | int = "1GB",
    threads: int | None = None,
    cluster: Runtime | None = None,
) -> CoxModel:
    """Fit Cox's proportional hazards, with the results of `coxph` in R's survival package.

    A row's hazard is h(t) exp(x'β), where each stratum has a baseline h of its own.

    Args:
        formula: such as `"Surv(time, status) ~ age + strata(site)"`. The response may also be
            `Surv(start, stop, status)`.
        ties: "efron" or "breslow".
        cluster_by: a column. Rows that share its value may be correlated, as with `cluster(id)`
            in the formula.
        robust: whether the errors are a sandwich. By default they are if there are clusters, or
            if any weight is not whole.

    The other arguments are as for `glm`.

    >>> trial = {"weeks": [4, 3, 1, 1, 2, 2, 3], "died": [1, 1, 1, 0, 1, 1, 0]}
    >>> model = coxph("Surv(weeks, died) ~ dose", trial | {"dose": [0, 2, 1, 1, 1, 0, 0]})
    >>> round(model.coef["dose"], 4), model.nobs
    (0.4608, 5)
    """
    from relfit.regression.survival.estimation import fit_cox

    if ties == "exact":
        raise FitError(
            "ties='exact' is not supported. 'efron' is close to it unless ties are many."
        )
    if robust is not None and not isinstance(robust, bool):
        raise FitError(f"robust must be True, False or None, not {robust!r:.80}")
    choice("ties", ties, TIES)
    column_name("cluster_by", cluster_by)
    spec = ModelSpec.of(formula, subset, weights, contrasts)
    training = TrainingData(spec, data, memory_limit, threads, cluster, cluster_by)
    with training.load(spec, CoxLikelihood(ties, training.budget), cluster_by) as problem:
        _require_memory(problem, training)
        return CoxModel(fit_cox(problem, _is_robust(problem, robust), cluster_by), training)


def refit_cox(problem: FitProblem, data: TrainingData, solver: Solver, lambda_: float) -> CoxResult:
    """At a lambda off `glmnet`'s path. Without a penalty, that is `coxph`'s fit."""
    from relfit.regression.survival.estimation import fit_cox

    if lambda_:
        return as_cox_result(fit_likelihood(problem, data, solver, lambda_))
    _require_memory(problem, data)
    return fit_cox(problem, _is_robust(problem, None), None)


def _is_robust(problem: FitProblem, wanted: bool | None) -> bool:
    timeline, has_clusters = cox_of(problem).timeline, bool(problem.frame.group_levels)
    if wanted is False and has_clusters:
        raise FitError(
            "clusters serve only for robust errors. Leave out the clusters, or robust=False."
        )
    if wanted and timeline.has_entries and not has_clusters:
        raise FitError(
            "with start times, one subject may have several rows, so robust errors need to know "
            "the subjects. Name their column in cluster_by."
        )
    return has_clusters or timeline.has_fractional_weights if wanted is None else wanted


def _require_memory(problem: FitProblem, training: TrainingData) -> None:
    budget = training.budget
    if (needed := budget.gram_bytes(problem)) > budget.solver_bytes:
        widest = max(problem.design.terms, key=lambda term: len(term.columns))
        raise FitError(
            f"the model is too wide for memory_limit={format_size(training.memory_limit)}. The "
            f"term {widest.label} makes {len(widest.columns):,} of its columns: put it in "
            "strata(), merge its levels, or raise the limit."
        )
    budget.spill(problem, needed)
