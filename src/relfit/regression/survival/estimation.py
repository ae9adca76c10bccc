"""From loaded rows to a `CoxResult`."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from relfit.arrays import Floats, Mask
from relfit.errors import FitError
from relfit.regression.inference.wald import Hypothesis
from relfit.regression.likelihood_fit import warn_about_solution
from relfit.regression.likelihoods.interface import LossAtPoint, LossRequest
from relfit.regression.matrix.cholesky import InverseCholesky, inverse_cholesky
from relfit.regression.result import FitInfo
from relfit.regression.solvers import null_space
from relfit.regression.solvers.basis import Basis, find_basis
from relfit.regression.solvers.irls import irls
from relfit.regression.solvers.problem import FitProblem, Solution
from relfit.regression.survival.centring import Centres, find_centres
from relfit.regression.survival.concordance import concordance
from relfit.regression.survival.likelihood import CoxLikelihood, cox_of
from relfit.regression.survival.result import Baseline, CoxResult
from relfit.regression.survival.risk_sets import Hazard
from relfit.regression.survival.robust import meat
from relfit.regression.survival.timeline import Timeline

# The information is a difference of sums. These are shares of what it was taken from.
_MIN_INFORMATION = 1e-11
_ZERO_EIGENVALUE = 1e-14
# A risk set that is this small a share of the sums behind it keeps about six digits.
_MAX_CANCELLATION = 1e10
_MAX_HALVINGS = 40


class NullFit(NamedTuple):
    """At β = 0."""

    hazard: Hazard
    system: LossAtPoint
    cholesky: InverseCholesky


def fit_cox(problem: FitProblem, robust: bool, cluster_by: str | None) -> CoxResult:
    cox, basis = cox_of(problem), find_basis(problem)
    estimability = null_space.from_basis(basis)
    solution, null = maximise(basis)
    solved, aliased = solution.problem, solution.aliased
    (hazard,) = cox.hazards(solved, [LossRequest(solution.beta)])
    if hazard.cancellation > _MAX_CANCELLATION and not solution.diverging.any():
        raise FitError(
            "the risk of the rows that enter late is over 1e10 times that of earlier rows, which "
            "are lost in rounding. Subtract the trend in time from the variable that has one."
        )
    warn_about_solution(solution, "Newton's method")
    # The intercept takes up a shift in eta, which a change of basis may bring.
    parameters = solved.to_design_basis(solution.beta.copy())
    shift, parameters[0] = hazard.point.shift - parameters[0], 0
    own = problem.from_design_basis(parameters)
    centres, rank = find_centres(problem, own, cox.timeline.has_entries), int((~aliased).sum())
    assert solution.vcov_root is not None
    root = solved.to_design_basis(solution.vcov_root.copy())[1:]
    nobs, deviance = cox.observations(problem.response), hazard.deviance + cox.saturated_deviance
    fit = CoxResult(
        design=problem.design,
        likelihood=CoxLikelihood(cox.ties, cox.budget),
        info=FitInfo("irls", solution.iterations, problem.frame.dropped),
        beta=np.where(aliased, np.nan, parameters)[1:],
        null_deviance=null.hazard.deviance + cox.saturated_deviance,
        df_residual=nobs - rank,
        nobs=nobs,
        rows=problem.response.nobs,
        converged=bool(solution.converged and not solution.at_boundary),
        deviance=deviance,
        aic=deviance + 2 * rank,
        vcov_root=root,
        estimability=estimability,
        fingerprint=basis.fingerprint,
        centres=centres.strata,
        baseline=_baseline(cox.timeline, hazard, shift, centres),
        concordance=concordance(problem, cox, problem.matrix.pack(own)),
        score_test=float(null.system.score @ null.cholesky.solve(null.system.score)),
        cluster_by=cluster_by,
    )
    return _with_robust_errors(fit, solution, hazard, null) if robust and rank else fit


def maximise(basis: Basis) -> tuple[Solution, NullFit]:
    """The first step is taken here, as the score test needs the null model's information too."""
    problem, cox = basis.problem, cox_of(basis.problem)
    (hazard,) = cox.hazards(problem, [LossRequest(np.zeros(problem.width))])
    if not math.isfinite(hazard.deviance):
        raise FitError("the fit cannot start: the offsets, or the weights, are too extreme")
    system, gross = cox.derivatives(problem, [(hazard, "full"), (hazard, "diagonal")])
    cholesky = _factor(system.curvature, gross.curvature[1], cox.held_at_zero(basis.aliased))
    step = cholesky.solve(system.score)
    for _ in range(_MAX_HALVINGS):
        if cox.hazards(problem, [LossRequest(step)])[0].deviance <= hazard.deviance:
            break
        step /= 2
    solution = irls(replace(basis, aliased=~cholesky.kept, beta=step))
    return solution, NullFit(hazard, system, cholesky)


def _factor(information: Floats, squares: Floats, aliased: Mask) -> InverseCholesky:
    """It skips too the columns that are constant within each risk set, as a stratum's own are."""
    min_pivots = np.where(aliased, np.inf, _MIN_INFORMATION * squares)
    while True:
        cholesky = inverse_cholesky(information.copy(), min_pivots)
        # A pivot has the rounding error of every column that was taken from it.
        noise = cholesky.kept * (squares @ cholesky.inverse**2) * _MIN_INFORMATION > 1
        if not noise.any():
            return cholesky
        min_pivots[noise.argmax()] = np.inf


def _baseline(timeline: Timeline, hazard: Hazard, shift: float, centres: Centres) -> Baseline:
    """`hazard` is that of a row whose eta, in the design's basis, is `shift`."""
    ends, firsts = timeline.ends[1:], timeline.ends[timeline.starts[:-1]]
    has_begun, is_tied = (
        ends > np.repeat(firsts, np.diff(timeline.starts)),
        np.diff(timeline.ends) > 1,
    )
    with np.errstate(all="ignore"):
        scale = np.exp(centres.sample + centres.offset - shift)
        cumulative = np.where(has_begun, hazard.cumulative[ends] * scale, 0)
        spared = np.where(is_tied, (hazard.per_risk * hazard.steps)[ends] * scale, 0)
    return Baseline(timeline.times, timeline.starts, cumulative, spared, *centres[:2])


def _with_robust_errors(
    fit: CoxResult, solution: Solution, hazard: Hazard, null: NullFit
) -> CoxResult:
    problem, cox, bread = solution.problem, cox_of(solution.problem), solution.vcov_root
    assert bread is not None
    clusters = len(problem.frame.group_levels)
    if clusters == 1:
        raise FitError("clustered errors need 2 or more clusters")
    root = bread @ _square_root(bread.T @ meat(problem, cox, hazard) @ bread)
    # In units of the null model's information, where rounding is the same in every direction.
    units = null.cholesky.inverse[:, null.cholesky.kept]
    score, null_meat = null.system.score @ units, units.T @ meat(problem, cox, null.hazard) @ units
    score_test = Hypothesis(np.ones(len(score), bool)).chi_square(score, _square_root(null_meat))
    return replace(
        fit,
        info=replace(fit.info, robust=f"in {clusters:,} clusters" if clusters else "by row"),
        vcov_root=problem.to_design_basis(root)[1:],
        naive_vcov_root=fit.vcov_root,
        robust_score_test=score_test,
    )


def _square_root(matrix: Floats) -> Floats:
    """Few clusters leave a covariance singular, and tests must be able to tell."""
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray(vectors * np.sqrt(values * (values > _ZERO_EIGENVALUE * values.max())))
