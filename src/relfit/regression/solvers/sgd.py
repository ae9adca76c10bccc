"""Minibatch stochastic gradient descent, with a proximal step for the penalty."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from relfit.arguments import number, whole
from relfit.arrays import Floats
from relfit.errors import FitError
from relfit.regression.solvers.objective import Point, Query, Search
from relfit.regression.solvers.penalty import Penalty, shrink

_STAGE = 50
_BLOWN_UP = 1.5
# Shares of the null loss that the best single coordinate could still gain.
_FINISHED = 1e-9
_CONVERGED = 1e-4


@dataclass(frozen=True)
class Schedule:
    step_size: float | None
    batch_size: int
    steps: int
    seed: int

    def __post_init__(self) -> None:
        for name, least in (("batch_size", 1), ("steps", 1), ("seed", 0)):
            whole(name, getattr(self, name), least)
        if self.step_size is not None and not 0 < number("step_size", self.step_size) < math.inf:
            raise FitError(f"step_size must be above 0, not {self.step_size}")


def sgd(point: Point, penalty: Penalty, schedule: Schedule, rows: int) -> Search[Point]:
    """θ ← θ - step × minibatch gradient, on columns scaled to unit curvature.

    The step holds for half of the run, and then falls to zero in a straight line. Between
    stages an exact pass looks at the loss: a stage that blew up is undone, and the step halved.
    """
    random = np.random.default_rng(schedule.seed)
    batches = _batches(rows, schedule.batch_size, random)
    scale = point.loss
    free = np.isfinite(penalty.l1)
    units = np.where(free, 1 / np.maximum(point.curvature, 1e-300), 0)
    l1 = np.where(free, penalty.l1, 0)

    def moved(theta: Floats, gradient: Floats, step: float) -> Floats:
        rates = step * units
        with np.errstate(all="ignore"):
            return shrink(theta - rates * gradient, rates * l1) / (1 + rates * penalty.l2)

    step_size = schedule.step_size or (yield from _stable_step(point, units, random))
    taken = 0
    while taken < schedule.steps and _gain(point, penalty, units) > _FINISHED * scale:
        theta = point.theta
        for batch in itertools.islice(batches, min(_STAGE, schedule.steps - taken)):
            estimate = yield Query(theta, batch=batch)
            step = step_size * min(1, 2 * (1 - taken / schedule.steps))
            theta, taken = moved(theta, estimate.gradient, step), taken + 1
        trial = yield Query(theta)
        with np.errstate(all="ignore"):
            stable = trial.loss + penalty(theta) < _BLOWN_UP * scale
        point, step_size = (trial, step_size) if stable else (point, step_size / 2)
    if l1.any():
        # Noise leaves no coefficient at exactly zero. One step on the exact gradient does.
        point = yield Query(moved(point.theta, point.gradient, step_size))
    converged = _gain(point, penalty, units) <= _CONVERGED * scale
    return replace(point, iterations=taken, converged=converged)


def _gain(point: Point, penalty: Penalty, units: Floats) -> float:
    return float((penalty.steepest(point.theta, point.gradient) ** 2 * units).max(initial=0))


def _batches(rows: int, size: int, random: np.random.Generator) -> Iterator[tuple[int, int]]:
    """Every m-th row, from each start in a new order each epoch, however rows are partitioned."""
    count = math.ceil(rows / size)
    # A prime stride does not fall in step with a pattern in the rows, such as days of the week.
    while any(count % divisor == 0 for divisor in range(2, math.isqrt(count) + 1)):
        count += 1
    while True:
        yield from ((int(index), count) for index in random.permutation(count))


def _stable_step(point: Point, units: Floats, random: np.random.Generator) -> Search[float]:
    """Half the inverse of the largest curvature, by power iteration on gradient differences."""
    roots, nudge = np.sqrt(units), 1e-4 * math.sqrt(point.loss)
    vector, largest = random.standard_normal(len(units)), 1.0
    for _ in range(8 if nudge and units.any() else 0):
        vector /= np.linalg.norm(vector)
        moved = yield Query(point.theta + nudge * roots * vector)
        vector = roots * (moved.gradient - point.gradient) / nudge
        largest = max(largest, float(np.linalg.norm(vector)))
    return 0.5 / largest
