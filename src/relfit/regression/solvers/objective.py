"""The loss that penalised and first-order solvers minimise, for all rows and for each fold.

The loss is half the weighted mean deviance, as a function of θ: the coefficients of centred and
scaled columns. A solver is a generator that yields the points it wants evaluated, so that one
pass over the data can serve the solvers of all folds.
"""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from relfit.arrays import Floats
from relfit.regression.likelihoods.interface import Likelihood, LossAtPoint, LossRequest
from relfit.regression.matrix.operator import Curvature, MatrixOperator
from relfit.regression.solvers.problem import FitProblem

Outcome = TypeVar("Outcome")

_REQUESTS_PER_PASS = 16


@dataclass(frozen=True)
class EvaluationRequest:
    theta: Floats
    curvature: Curvature = None
    batch: tuple[int, int] | None = None
    """(i, m): estimate from the rows whose number is i modulo m."""


@dataclass(frozen=True)
class Iterate:
    theta: Floats
    loss: float
    gradient: Floats
    curvature: Floats
    """The expected Hessian or its diagonal, maybe from a point nearby; or empty."""
    iterations: int = 0
    converged: bool = True
    mu_total: float = 0.0


SolverRun = Generator[EvaluationRequest, Iterate, Outcome]


@dataclass(frozen=True)
class Objective:
    """The loss on all rows but those of the fold `held_out`."""

    likelihood: Likelihood
    held_out: int | None
    weight: float
    centres: Floats
    """Of the columns. All zero without an intercept, which is otherwise column 0."""
    scales: Floats

    def beta(self, theta: Floats) -> Floats:
        """The likelihood's parameters in the problem's basis, from θ."""
        coefficients, extras = self.likelihood.split(theta)
        return np.append(self.uncentred(coefficients), extras)

    def uncentred(self, theta: Floats) -> Floats:
        """As `beta`, for the coefficients of single predictors, (..., columns)."""
        beta = theta / self.scales
        beta[..., :1] -= (beta @ self.centres)[..., None]
        return beta

    def iterate(
        self, matrix: MatrixOperator, request: EvaluationRequest, found: LossAtPoint
    ) -> Iterate:
        """Convert an evaluation, which is in terms of beta, to terms of θ."""
        weight = self.weight / (request.batch[1] if request.batch else 1)
        centres, parts = self.centres, self.likelihood.slices(len(self.centres))
        scales = self.likelihood.per_parameter(self.scales, 1)
        gradient = -found.score
        for part in parts:
            gradient[part] -= centres * gradient[part][:1]
        gradient /= scales * weight
        curvature = np.empty(0)
        if request.curvature:
            curvature = self.likelihood.unpack_curvature(matrix, request.curvature, found.curvature)
        if request.curvature == "full":
            for part in parts:
                curvature[part] -= np.outer(centres, curvature[part.start])
                curvature[:, part] -= np.outer(curvature[:, part.start], centres)
            curvature /= np.outer(scales, scales * weight)
        elif request.curvature == "diagonal":
            first, second = curvature[0], curvature[1]
            centred = second.copy()
            for part in parts:
                centred[part] += centres * (centres * first[part][:1] - 2 * first[part])
            curvature = np.maximum(centred, 1e-14 * second) / (scales**2 * weight)
        loss = found.deviance / (2 * weight)
        return Iterate(request.theta, loss, gradient, curvature, mu_total=found.mu_total)


def run_solvers(
    problem: FitProblem, objectives: Sequence[Objective], runs: Sequence[SolverRun[Outcome]]
) -> list[Outcome]:
    """Run each solver on its objective to the end, with their requests sharing passes."""
    results: dict[int, Outcome] = {}
    requests: dict[int, EvaluationRequest] = {}

    def resume(index: int, answer: Iterate | None) -> None:
        try:
            run = runs[index]
            requests[index] = next(run) if answer is None else run.send(answer)
        except StopIteration as finished:
            results[index] = finished.value

    for index in range(len(runs)):
        resume(index, None)
    while requests:
        served = {index: requests.pop(index) for index in list(requests)[:_REQUESTS_PER_PASS]}
        answers = _evaluate(problem, [objectives[i] for i in served], list(served.values()))
        for index, answer in zip(served, answers, strict=True):
            resume(index, answer)
    return [results[index] for index in range(len(runs))]


def _evaluate(
    problem: FitProblem, objectives: list[Objective], requests: list[EvaluationRequest]
) -> list[Iterate]:
    pairs = list(zip(objectives, requests, strict=True))
    wanted = [LossRequest(o.beta(x.theta), x.curvature, o.held_out, x.batch) for o, x in pairs]
    found = problem.likelihood.evaluate(problem, wanted)
    with np.errstate(all="ignore"):
        return [o.iterate(problem.matrix, x, y) for (o, x), y in zip(pairs, found, strict=True)]
