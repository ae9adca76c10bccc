"""Minibatch stochastic gradient descent, with a proximal step for the penalty."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from relfit.arguments import number, whole
from relfit.arrays import Floats
from relfit.errors import FitError
from relfit.regression.solvers.objective import EvaluationRequest, Iterate, SolverRun
from relfit.regression.solvers.penalty import Penalty, soft_threshold

_STEPS_PER_CHECK = 50
_MAX_LOSS_RATIO = 1.5
# Bounds on `best_decrease`, as shares of the null loss.
_STOP_TOLERANCE = 1e-9
_CONVERGED_TOLERANCE = 1e-4


@dataclass(frozen=True)
class SgdOptions:
    step_size: float | None
    batch_size: int
    steps: int
    seed: int

    def __post_init__(self) -> None:
        for name, minimum in (("batch_size", 1), ("steps", 1), ("seed", 0)):
            whole(name, getattr(self, name), minimum)
        if self.step_size is not None and not 0 < number("step_size", self.step_size) < math.inf:
            raise FitError(f"step_size must be above 0, not {self.step_size}")


def sgd(point: Iterate, penalty: Penalty, options: SgdOptions, rows: int) -> SolverRun[Iterate]:
    """θ ← θ - step × minibatch gradient, on columns scaled to unit curvature.

    The step holds for half of the run, and then falls linearly to zero. At intervals an exact
    pass checks the loss: if it has diverged, those steps are undone and the step size is halved.
    """
    random = np.random.default_rng(options.seed)
    batches = _batches(rows, options.batch_size, random)
    null_loss = point.loss
    free = np.isfinite(penalty.l1)
    inv_curvature = np.where(free, 1 / np.maximum(point.curvature, 1e-300), 0)
    l1 = np.where(free, penalty.l1, 0)

    def proximal_step(theta: Floats, gradient: Floats, step: float) -> Floats:
        rates = step * inv_curvature
        with np.errstate(all="ignore"):
            return soft_threshold(theta - rates * gradient, rates * l1) / (1 + rates * penalty.l2)

    def best_decrease(point: Iterate) -> float:
        """Twice the most that a step in one coordinate could lower the loss."""
        squares = penalty.subgradient(point.theta, point.gradient) ** 2
        return float((squares * inv_curvature).max(initial=0))

    step_size = options.step_size or (yield from _default_step_size(point, inv_curvature, random))
    taken = 0
    while taken < options.steps and best_decrease(point) > _STOP_TOLERANCE * null_loss:
        theta = point.theta
        for batch in itertools.islice(batches, min(_STEPS_PER_CHECK, options.steps - taken)):
            estimate = yield EvaluationRequest(theta, batch=batch)
            step = step_size * min(1, 2 * (1 - taken / options.steps))
            theta, taken = proximal_step(theta, estimate.gradient, step), taken + 1
        trial = yield EvaluationRequest(theta)
        with np.errstate(all="ignore"):
            stable = trial.loss + penalty(theta) < _MAX_LOSS_RATIO * null_loss
        point, step_size = (trial, step_size) if stable else (point, step_size / 2)
    if l1.any():
        # Noise leaves no coefficient at exactly zero. One step on the exact gradient does.
        point = yield EvaluationRequest(proximal_step(point.theta, point.gradient, step_size))
    converged = best_decrease(point) <= _CONVERGED_TOLERANCE * null_loss
    return replace(point, iterations=taken, converged=converged)


def _batches(rows: int, size: int, random: np.random.Generator) -> Iterator[tuple[int, int]]:
    """Every m-th row, from each start in a new order each epoch, however rows are partitioned."""
    count = math.ceil(rows / size)
    # A prime stride does not fall in step with a pattern in the rows, such as days of the week.
    while any(count % divisor == 0 for divisor in range(2, math.isqrt(count) + 1)):
        count += 1
    while True:
        yield from ((int(index), count) for index in random.permutation(count))


def _default_step_size(
    point: Iterate, inv_curvature: Floats, random: np.random.Generator
) -> SolverRun[float]:
    """Half the inverse of the largest curvature, by power iteration on gradient differences."""
    roots, delta = np.sqrt(inv_curvature), 1e-4 * math.sqrt(point.loss)
    vector, largest = random.standard_normal(len(inv_curvature)), 1.0
    for _ in range(8 if delta and inv_curvature.any() else 0):
        vector /= np.linalg.norm(vector)
        probe = yield EvaluationRequest(point.theta + delta * roots * vector)
        vector = roots * (probe.gradient - point.gradient) / delta
        largest = max(largest, float(np.linalg.norm(vector)))
    return 0.5 / largest
