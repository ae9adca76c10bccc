"""Folds, and the held-out deviance along a path, as `cv.glmnet` computes it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from relfit.arrays import Floats
from relfit.errors import FitError
from relfit.formula import Block
from relfit.regression.result import CrossValidation
from relfit.regression.solvers.lambda_path import PathSolution
from relfit.regression.solvers.problem import FitProblem

MAX_FOLDS = 1_000


def assign_folds(problem: FitProblem, folds: int | str | None, seed: int) -> list[str]:
    """Make `Block.groups` hold each row's fold, and return the folds' names."""
    if not isinstance(folds, int | np.integer | str | None):
        raise FitError(
            f"folds must be a count, a column's name or None, not {type(folds).__name__}"
        )
    if not folds:
        return []
    count = len(problem.frame.group_levels) if isinstance(folds, str) else folds
    limit = min(problem.frame.rows, MAX_FOLDS)
    if not 2 <= count <= limit:
        raise FitError(
            f"this data allows 2 to {limit:,} folds, but folds={folds!r} makes {count:,}"
        )
    if isinstance(folds, str):
        return [f"{folds} = {level}" for level in problem.frame.group_levels]
    problem.map_blocks(partial(_assign_block, int(folds), int(seed)))
    return [str(fold + 1) for fold in range(folds)]


def _assign_block(folds: int, seed: int, block: Block) -> Block:
    """Give each run of `folds` rows one row of every fold, from a random first fold on.

    A row's fold depends on its number alone, not on how the table was cut into blocks.
    """
    first, skip = divmod(block.start, folds)
    runs = -(-(skip + len(block)) // folds)
    rotations = np.random.PCG64(seed).advance(first).random_raw(runs) % folds
    assigned = (rotations.astype(int)[:, None] + np.arange(folds)) % folds
    return replace(block, groups=assigned.ravel()[skip : skip + len(block)].astype(np.int32))


def cross_validate(
    problem: FitProblem, lambdas: Floats, paths: Sequence[PathSolution]
) -> CrossValidation:
    """Score each fold by the path that left it out."""
    fits = [_interpolate(path, lambdas) for path in paths]
    weights, deviances, squares = problem.likelihood.held_out_loss(problem, fits)
    total, rows = weights.sum(), problem.frame.rows
    mean = deviances.sum(axis=0) / total
    if rows < 3 * len(paths) and squares is not None:
        # Means of one or two rows say little, so the variance is taken over rows instead.
        variance = (squares.sum(axis=0) / total - mean**2) / (rows - 1)
    else:
        used = weights > 0
        by_fold = deviances[used] / weights[used, None]
        variance = weights[used] @ (by_fold - mean) ** 2 / total / (used.sum() - 1)
    std_error = np.sqrt(np.maximum(variance, 0))
    return CrossValidation(problem.scaling.deviance(mean), problem.scaling.deviance(std_error))


def _interpolate(path: PathSolution, lambdas: Floats) -> Floats:
    """A fold's coefficients at `lambdas`, linear between its own lambdas, as in glmnet."""
    position = np.interp(-lambdas, -path.lambdas, np.arange(len(path.lambdas)))
    above, below = np.floor(position).astype(int), np.ceil(position).astype(int)
    share = (position % 1)[:, None]
    betas: Floats = (1 - share) * path.betas[above] + share * path.betas[below]
    return betas
