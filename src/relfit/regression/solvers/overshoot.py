"""Shorten a step of Fisher scoring that would send some means far past the optimum.

Under the log link, the step for a group's eta is s = mean(y / mu) - 1, where the exact one is
log(1 + s). A Poisson deviance rises steeply beyond that, so halving mends the step. A Gamma's rises
slowly, and an inverse Gaussian's levels off, so a step of hundreds can pass for progress.
"""

import math

import numpy as np

from relfit.arrays import Floats
from relfit.regression.likelihoods.glm import GlmLikelihood
from relfit.regression.matrix.effects import EffectCodes
from relfit.regression.matrix.rows import distinct_rows, prior_weights
from relfit.regression.solvers.objective import Iterate
from relfit.regression.solvers.problem import FitProblem, LocalProblem

_MAX_RISE = 3  # This overshoots by 1.6, which two iterations undo.
_MAX_GROWTH = math.exp(_MAX_RISE)


def can_overshoot(problem: FitProblem) -> bool:
    glm = problem.likelihood
    return isinstance(glm, GlmLikelihood) and glm.family.can_overshoot


def safe_share(problem: FitProblem, step: Floats) -> float:
    """How much of a stacked step to take. It costs a pass."""
    slopes, effects = np.split(step, [problem.size])
    by_level = (problem.effects.codes, effects[:, None]) if problem.effects else None
    rise = max(problem.gather(_largest_rise, problem.matrix.pack(slopes[None]), by_level))
    return math.log1p(rise) / rise if _MAX_RISE < rise < math.inf else 1


def means_have_jumped(point: Iterate, trial: Iterate) -> bool:
    """A test that needs no pass, for solvers that start from the null model.

    From there only a mean far above the others can overshoot, and then the total shows it.
    """
    return trial.mu_total > _MAX_GROWTH * point.mu_total


def _largest_rise(
    local: LocalProblem, packed: Floats, by_level: tuple[EffectCodes, Floats] | None
) -> float:
    rise = 0.0
    for block in distinct_rows(local.blocks):
        change = local.matrix.matvec(block, packed)[0]
        if by_level:
            change += by_level[0].matvec(block, by_level[1])[0]
        rise = max(rise, change.max(initial=0, where=prior_weights(block) > 0))
    return rise
