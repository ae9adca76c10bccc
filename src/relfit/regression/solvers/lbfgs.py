"""L-BFGS, orthant by orthant under an L1 penalty (OWL-QN). It needs only gradient sums."""

from collections import deque
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from relfit.arrays import Floats, Mask
from relfit.regression.solvers.objective import Point, Query, Search
from relfit.regression.solvers.penalty import Penalty

HISTORY = 20
_MAX_ITERATIONS = 5_000
_MAX_HALVINGS = 40
_PATIENCE = 30


def lbfgs(point: Point, penalty: Penalty, *, tolerance: float) -> Search[Point]:
    """Stop when no coordinate can gain more than `tolerance`² of the loss.

    The Hessian's diagonal is the preconditioner: it evens out rare and common levels.
    """
    history: deque[tuple[Floats, Floats]] = deque(maxlen=HISTORY)
    values = deque([point.loss + penalty(point.theta)], maxlen=_PATIENCE)
    scale, kinked = abs(values[0]), penalty.l1 > 0
    for iteration in range(_MAX_ITERATIONS):
        theta, diagonal = point.theta, np.maximum(point.curvature + penalty.l2, 1e-300)
        steepest = penalty.steepest(theta, point.gradient)
        gain = (steepest**2 / diagonal).max(initial=0)
        stalled = len(values) == _PATIENCE and values[0] - values[-1] <= 1e-15 * scale
        if gain <= tolerance**2 * scale or stalled:
            return replace(point, iterations=iteration, converged=True)

        direction = -_inverse_hessian_times(
            steepest, diagonal, history, moving=(theta != 0) | (steepest != 0) | ~kinked
        )
        orthant = np.where(theta != 0, np.sign(theta), -np.sign(steepest))
        refresh = iteration < 8 or iteration % 4 == 0
        for _ in range(_MAX_HALVINGS):
            target = theta + direction
            target[kinked & (np.sign(target) != orthant)] = 0
            trial = yield Query(target, "diagonal" if refresh else None)
            value, slope = trial.loss + penalty(target), steepest @ (target - theta)
            # Near the optimum the loss drowns in rounding, and the gradient must judge the step.
            bend = (trial.gradient - point.gradient) @ (target - theta)
            level = abs(value - values[-1]) <= 1e-13 * scale
            if slope < 0 and (bend < -2 * slope if level else value <= values[-1] + 1e-4 * slope):
                break
            direction /= 2
        else:
            if not history:
                break
            history.clear()
            continue
        step = target - theta
        history.append((step, trial.gradient - point.gradient + penalty.l2 * step))
        values.append(value)
        point = trial if refresh else replace(trial, curvature=point.curvature)
    return replace(point, iterations=iteration, converged=bool(gain <= 1e-12 * scale))


def _inverse_hessian_times(
    vector: Floats, diagonal: Floats, history: Iterable[tuple[Floats, Floats]], *, moving: Mask
) -> Floats:
    """The two-loop recursion, on the coordinates that are free to move."""
    if not moving.all():
        history = [(step * moving, change * moving) for step, change in history]
    pairs = [(s, y, bend) for s, y in history if (bend := s @ y) > 0]
    result, shares = vector.copy(), []
    for step, change, bend in reversed(pairs):
        shares.append(step @ result / bend)
        result -= shares[-1] * change
    result /= diagonal
    if pairs:
        _, change, bend = pairs[-1]
        result *= bend / (change @ (change / diagonal))
    for step, change, bend in pairs:
        result += (shares.pop() - change @ result / bend) * step
    return result
