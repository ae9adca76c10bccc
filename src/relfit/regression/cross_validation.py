"""Folds, and the held-out deviance along a path, as `cv.glmnet` computes it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from relfit.arrays import Floats
from relfit.errors import FitError
from relfit.formula.blocks import Block
from relfit.regression.families import Family
from relfit.regression.matrix import Products
from relfit.regression.problem import Problem
from relfit.regression.rows import prior_weights, take, with_offset
from relfit.regression.solvers.lambda_path import Walk
from relfit.runtime import SpillBuffer, Sums

MAX_FOLDS = 1_000
_ROWS_AT_ONCE = 2_048
_SUREST = 1e-5  # cv.glmnet keeps a held-out probability this far from 0 and 1.


@dataclass(frozen=True)
class Curve:
    """The mean held-out deviance at each lambda, and its standard error."""

    mean: Floats
    std_error: Floats


def assign_folds(problem: Problem, folds: int | str | None, seed: int) -> list[str]:
    """Make `Block.groups` hold each row's fold, and return the folds' names."""
    if not isinstance(folds, int | np.integer | str | None):
        raise FitError(
            f"folds must be a count, a column's name or None, not {type(folds).__name__}"
        )
    if not folds:
        return []
    count = len(problem.frame.group_levels) if isinstance(folds, str) else folds
    most = min(problem.frame.rows, MAX_FOLDS)
    if not 2 <= count <= most:
        raise FitError(f"this data allows 2 to {most:,} folds, but folds={folds!r} makes {count:,}")
    if isinstance(folds, str):
        return [f"{folds} = {level}" for level in problem.frame.group_levels]
    problem.frame.placed.update(
        partial(SpillBuffer.map, change=partial(_deal, int(folds), int(seed)))
    )
    return [str(fold + 1) for fold in range(folds)]


def _deal(folds: int, seed: int, block: Block) -> Block:
    """Give each run of `folds` rows one row of every fold, from a random first fold on.

    A row's fold depends on its number alone, not on how the table was cut into blocks.
    """
    first, skip = divmod(block.start, folds)
    runs = -(-(skip + len(block)) // folds)
    turns = np.random.PCG64(seed).advance(first).random_raw(runs) % folds
    dealt = (turns.astype(int)[:, None] + np.arange(folds)) % folds
    return replace(block, groups=dealt.ravel()[skip : skip + len(block)].astype(np.int32))


def held_out_curve(problem: Problem, lambdas: Floats, walks: Sequence[Walk]) -> Curve:
    """Score each fold by the path that left it out."""
    packed = [problem.products.pack(_interpolated(walk, lambdas)) for walk in walks]
    sums = problem.sum(_sum_held_out, packed)
    weights, total = sums["weight"], sums["weight"].sum()
    mean = sums["deviance"].sum(axis=0) / total
    rows = problem.frame.rows
    if rows < 3 * len(walks):
        # Means of one or two rows say little, so the spread is taken over rows instead.
        variance = (sums["square"].sum(axis=0) / total - mean**2) / (rows - 1)
    else:
        used = weights > 0
        by_fold = sums["deviance"][used] / weights[used, None]
        variance = weights[used] @ (by_fold - mean) ** 2 / total / (used.sum() - 1)
    return Curve(*problem.units.deviance(np.array([mean, np.sqrt(np.maximum(variance, 0))])))


def _interpolated(walk: Walk, lambdas: Floats) -> Floats:
    """A fold's default path has lambdas of its own. Between them, glmnet draws straight lines."""
    position = np.interp(-lambdas, -walk.lambdas, np.arange(len(walk.lambdas)))
    above, share = np.floor(position).astype(int), (position % 1)[:, None]
    betas: Floats = (1 - share) * walk.betas[above] + share * walk.betas[
        np.ceil(position).astype(int)
    ]
    return betas


def _sum_held_out(
    products: Products, family: Family, packed: list[Floats], buffer: SpillBuffer[Block]
) -> Sums:
    weight = np.zeros(len(packed))
    deviance, square = np.zeros((2, len(packed), len(packed[0])))
    for whole in buffer:
        for fold, betas in enumerate(packed):
            rows = np.flatnonzero(whole.groups == fold)
            for low in range(0, len(rows), _ROWS_AT_ONCE):
                block = take(whole, rows[low : low + _ROWS_AT_ONCE])
                mu = family.link.inverse(with_offset(block, products.times(block, betas)))
                if family.name == "binomial" and family.link.name == "logit":
                    mu = np.clip(mu, _SUREST, 1 - _SUREST)
                losses, prior = family.deviance(block.response[0], mu), prior_weights(block)
                weight[fold] += prior.sum()
                deviance[fold] += losses @ prior
                square[fold] += losses**2 @ prior
    return {"weight": weight, "deviance": deviance, "square": square}
