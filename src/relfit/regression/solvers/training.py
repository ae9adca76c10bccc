"""One pass that sets up every training set: its scales, its penalty and its starting point."""

from dataclasses import dataclass

import numpy as np

from relfit.arrays import Floats, Mask
from relfit.errors import FitError
from relfit.formula.blocks import Block
from relfit.regression.families import Family, QuasiBinomial
from relfit.regression.matrix import Products
from relfit.regression.problem import Problem
from relfit.regression.response import response_of
from relfit.regression.rows import prior_weights, take, with_offset, working
from relfit.regression.solvers.irls import null_intercept
from relfit.regression.solvers.objective import (
    Curvature,
    Objective,
    Point,
    Query,
    add_curvature,
    no_curvature,
)
from relfit.regression.solvers.penalty import Net, Penalty
from relfit.regression.units import Units
from relfit.runtime import SpillBuffer, Sums

# Ratios of a variance to the mean square that it was computed from.
_CONSTANT = 1e-12
_OFF_CENTRE = 1e-5


@dataclass(frozen=True)
class Training:
    """All rows, or all but a fold."""

    objective: Objective
    rows: int
    start: Point
    constant: Mask
    """Columns other than the intercept that do not vary."""
    empty: Mask
    means: Floats
    """Of each column in all rows, before it was centred."""
    units: Units
    response_varies: bool
    response_scale: float
    """glmnet divides the ridge penalty by this: for least squares the response's deviation."""

    def penalty(self, net: Net, factors: Floats, lambda_: float) -> Penalty:
        held = self.constant | np.isinf(factors)
        strength = lambda_ / self.units.response * np.where(held, 0, factors)
        spreads = 1 if net.standardize else self.objective.scales * self.units.columns
        with np.errstate(over="ignore"):
            l1 = net.alpha * strength / spreads
            l2 = (1 - net.alpha) * strength / spreads / spreads / self.response_scale
        held |= np.isinf(l2)
        return Penalty(np.where(held, np.inf, l1), np.where(held, 0, l2))


def training_sets(
    problem: Problem, curvature: Curvature, folds: int = 0
) -> tuple[Problem, list[Training]]:
    """All rows, and then the rest of each fold, in a problem whose columns are near centred."""
    theta = np.zeros(problem.width)
    theta[:1] = null_intercept(problem)
    query = Query(theta, curvature)

    def sum_folds() -> list[Sums]:
        parts = problem.sum(_sum_folds, theta[:1].sum(), problem.survey.mean, curvature, folds)
        members = np.vstack([np.ones(folds), 1 - np.eye(folds)]) if folds else np.ones((1, 1))
        return [{k: np.tensordot(row, part, 1) for k, part in parts.items()} for row in members]

    sets = sum_folds()
    means, squares = problem.products.unpack(sets[0]["moments"]) / sets[0]["response"][0]
    off_centre = (squares - means**2 < _OFF_CENTRE * squares) & ~problem.indicators()
    columns = 1 + np.flatnonzero(off_centre[1:])
    if problem.design.intercept and len(columns):
        recipes = np.zeros((len(columns), problem.width))
        recipes[:, 0], recipes[np.arange(len(columns)), columns] = -means[columns], 1
        problem = problem.substituted(columns, recipes)
        sets = sum_folds()
    pairs = zip([None, *range(folds)], sets, strict=True)
    return problem, [_training(problem, query, means, *pair) for pair in pairs]


def require_varying_response(problem: Problem, sets: list[Training], folds: list[str]) -> None:
    """Refuse a training set that leaves a penalised fit nothing to explain."""
    label = response_of(problem.design).label
    state = "has one class only" if isinstance(problem.family, QuasiBinomial) else "is constant"
    if not sets[0].response_varies:
        raise FitError(f"a penalised fit needs a response that varies, but {label} {state}")
    for fold, training in zip(folds, sets[1:], strict=True):
        if not training.response_varies:
            raise FitError(
                f"with fold {fold} held out, the response {label} {state}. "
                "Choose folds that share its values among them."
            )


def _training(
    problem: Problem, query: Query, own_means: Floats, held_out: int | None, sums: Sums
) -> Training:
    intercept = problem.design.intercept
    weight, shifted, shifted_square = sums["response"]
    if weight <= 0:
        raise FitError("all the rows of positive weight lie in one fold. Choose other folds.")
    means, squares = problem.products.unpack(sums["moments"]) / weight
    variances = squares - means**2
    constant = variances <= _CONSTANT * squares
    scales = np.sqrt(np.where(constant, 1, variances))
    centres = np.where(constant | (not intercept), 0, means)
    constant[:1] &= not intercept
    objective = Objective(held_out, weight, centres, scales)

    spread = shifted_square / weight - (shifted / weight) ** 2
    varies = spread > _CONSTANT * shifted_square / weight
    if not intercept:
        spread += (shifted / weight + problem.survey.mean) ** 2
    scale = np.sqrt(spread) if problem.family.least_squares and varies else 1.0
    if not np.isfinite(sums["deviance"]):
        raise FitError(
            f"this solver starts from the null model, which has no valid {problem.family.name} "
            f"means under the {problem.family.link.name} link. Add an intercept, or change link=."
        )
    start = objective.point(problem.products, query, sums)
    rows, empty = round(float(sums["rows"])), squares == 0
    return Training(
        objective, rows, start, constant, empty, own_means, problem.units, varies, scale
    )


def _sum_folds(
    products: Products,
    family: Family,
    intercept: float,
    shift: float,
    curvature: Curvature,
    folds: int,
    buffer: SpillBuffer[Block],
) -> Sums:
    count, places = max(folds, 1), len(products.columns)
    sums = {
        "rows": np.zeros(count),
        "response": np.zeros((count, 3)),
        "moments": np.zeros((count, 2, places)),
        "deviance": np.zeros(count),
        "score": np.zeros((count, places)),
        "curvature": np.array([no_curvature(products, curvature)] * count),
    }
    in_gram = family.least_squares and curvature == "full"
    for whole in buffer:
        for fold in range(count):
            block = take(whole, np.flatnonzero(whole.groups == fold)) if folds else whole
            if not len(block):
                continue
            y, prior = block.response[0], prior_weights(block)
            rows = working(family, y, prior, with_offset(block, np.full(len(block), intercept)))
            shifted = y - shift
            if family.least_squares and block.offset is not None:
                shifted -= block.offset
            sums["rows"][fold] += len(block)
            sums["response"][fold] += prior.sum(), prior @ shifted, prior @ shifted**2
            if not in_gram:
                sums["moments"][fold] += products.moments(block, prior)
            sums["deviance"][fold] += rows.deviance
            sums["score"][fold] += products.transposed_times(block, rows.scores[None])[0]
            add_curvature(products, curvature, sums["curvature"][fold], block, rows.weights)
    if in_gram:
        sums["moments"][:] = [products.moments_in(gram) for gram in sums["curvature"]]
    return sums
