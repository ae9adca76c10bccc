"""A quadratic plus the elastic-net penalty, minimised exactly."""

import numpy as np
from scipy.linalg import lapack

from relfit.arrays import Floats, Indices
from relfit.kernels.jit import kernel
from relfit.regression.solvers.penalty import Penalty

_MAX_ROUNDS = 2_000


def minimise_quadratic(
    hessian: Floats, gradient: Floats, start: Floats, penalty: Penalty
) -> Floats:
    """The θ that minimises `gradient' d + d' hessian d / 2 + penalty(θ)`, with `d = θ - start`.

    Each round screens out the zeros that meet the optimality conditions, and sweeps the rest.
    Sweeps find the signs quickly but converge slowly on correlated columns, so a linear solve
    finishes. The conditions are then checked on every column.
    """
    theta, gradient = start.copy(), gradient.copy()
    scale = np.abs(gradient).max(initial=0)
    for _ in range(_MAX_ROUNDS):
        tolerance = 1e-13 * np.abs(hessian.diagonal() * theta).max(initial=scale)
        if np.abs(penalty.subgradient(theta, gradient)).max(initial=0) <= tolerance:
            break
        screened = np.flatnonzero((theta != 0) | (np.abs(gradient) > penalty.l1))
        sweeps = max(10, len(screened) // 10)  # About the cost of one solve.
        if not _sweep(
            hessian, gradient, theta, penalty.l1, penalty.l2, screened, sweeps, tolerance
        ):
            _solve_active_set(hessian, gradient, theta, penalty)
    return theta


@kernel
def _sweep(
    hessian: Floats,
    gradient: Floats,
    theta: Floats,
    l1: Floats,
    l2: Floats,
    columns: Indices,
    sweeps: int,
    tolerance: float,
) -> bool:
    """Minimise over each coordinate in turn, in place. Returns whether the sweeps converged."""
    for _ in range(sweeps):
        largest = 0.0
        for j in columns:
            curvature = hessian[j, j] + l2[j]
            if curvature <= 0:
                continue
            correlation = hessian[j, j] * theta[j] - gradient[j]
            best = (correlation - min(max(correlation, -l1[j]), l1[j])) / curvature
            change = best - theta[j]
            if change != 0:
                theta[j] = best
                for k in range(len(gradient)):
                    gradient[k] += change * hessian[j, k]
                largest = max(largest, abs(change) * curvature)
        if largest <= tolerance / 100:
            return True
    return False


def _solve_active_set(hessian: Floats, gradient: Floats, theta: Floats, penalty: Penalty) -> None:
    """Move the nonzero coordinates towards their joint optimum, until one reaches zero."""
    active = np.flatnonzero(theta)
    if not len(active):
        return
    rows = hessian[active]
    system = rows[:, active]
    # The small ridge makes dependent columns solvable, and the step still descends.
    np.fill_diagonal(system, system.diagonal() * (1 + 1e-12) + penalty.l2[active])
    _, step, failed = lapack.dposv(system, -penalty.subgradient(theta, gradient)[active])
    if failed:
        return
    current = theta[active]
    crossing = np.flatnonzero((penalty.l1[active] > 0) & (current * (current + step) < 0))
    if len(crossing):
        first = crossing[np.argmin(-current[crossing] / step[crossing])]
        step *= -current[first] / step[first]
        step[first] = -current[first]
    theta[active] += step
    gradient += step @ rows
