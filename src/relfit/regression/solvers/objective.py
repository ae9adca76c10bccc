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
from relfit.regression.matrix.operator import Curvature, MatrixOperator
from relfit.regression.matrix.rows import prior_weights, take
from relfit.regression.solvers.problem import FitProblem, LocalProblem
from relfit.runtime import Sums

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


SolverRun = Generator[EvaluationRequest, Iterate, Outcome]


@dataclass(frozen=True)
class Objective:
    """The loss on all rows but those of the fold `held_out`."""

    held_out: int | None
    weight: float
    centres: Floats
    """All zero without an intercept, which is otherwise column 0."""
    scales: Floats

    def beta(self, theta: Floats) -> Floats:
        """The coefficients of the problem's columns, from θ."""
        beta = theta / self.scales
        beta[:1] -= self.centres @ beta
        return beta

    def iterate(self, matrix: MatrixOperator, request: EvaluationRequest, sums: Sums) -> Iterate:
        """Convert a pass's sums, which are packed and in terms of beta, to terms of θ."""
        weight = self.weight / (request.batch[1] if request.batch else 1)
        centres, scales = self.centres, self.scales
        score = matrix.unpack(sums["score"])
        gradient = (centres * score[:1] - score) / (scales * weight)
        curvature = np.empty(0)
        if request.curvature == "full":
            curvature = matrix.unpack_gram(sums["curvature"])
            curvature -= np.outer(centres, curvature[0])
            curvature -= np.outer(curvature[:, 0], centres)
            curvature /= np.outer(scales, scales * weight)
        elif request.curvature == "diagonal":
            first, second = matrix.unpack_moments(sums["curvature"])
            centred = second - 2 * centres * first + centres**2 * first[:1]
            curvature = np.maximum(centred, 1e-14 * second) / (scales**2 * weight)
        return Iterate(request.theta, float(sums["deviance"]) / (2 * weight), gradient, curvature)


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
    packed = problem.matrix.pack(np.array([o.beta(request.theta) for o, request in pairs]))
    wanted = [(objective.held_out, request.curvature) for objective, request in pairs]
    batch = requests[0].batch
    sums = problem.sum(_sum_losses, packed, wanted, batch, exact=batch is None)
    iterates = []
    for k, (objective, request) in enumerate(pairs):
        own = {"deviance": sums["deviance"][k], "score": sums["score"][k]}
        own["curvature"] = sums[f"curvature {k}"]
        with np.errstate(all="ignore"):
            iterates.append(objective.iterate(problem.matrix, request, own))
    return iterates


def _sum_losses(
    local: LocalProblem,
    packed: Floats,
    wanted: list[tuple[int | None, Curvature]],
    batch: tuple[int, int] | None,
) -> Sums:
    matrix, family, blocks = local
    deviance, score = np.zeros(len(packed)), np.zeros_like(packed)
    curvatures = [matrix.zero_curvature(kind) for _, kind in wanted]
    for block in blocks:
        if batch:
            index, stride = batch
            block = take(block, np.arange((index - block.start) % stride, len(block), stride))
            if not len(block):
                continue
        prior = prior_weights(block)
        per_row = matrix.eta(block, packed)
        for k, (held_out, kind) in enumerate(wanted):
            weights = prior if held_out is None else prior * (block.groups != held_out)
            working = family.working(block.response[0], weights, per_row[k])
            deviance[k] += working.deviance
            per_row[k] = working.scores
            matrix.add_curvature(kind, curvatures[k], block, working.weights)
        score += matrix.transpose_matvec(block, per_row)
    named = {f"curvature {k}": curvature for k, curvature in enumerate(curvatures)}
    return {"deviance": deviance, "score": score, **named}
