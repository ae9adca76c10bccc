"""The loss that penalised and first-order solvers minimise, for all rows and for each fold.

The loss is half the weighted mean deviance, as a function of θ: the coefficients of centred and
scaled columns. A solver is a generator that yields the points it wants evaluated, so that one
pass over the data can serve the solvers of all folds.
"""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np

from relfit.arrays import Floats
from relfit.formula.blocks import Block
from relfit.regression.families import Family
from relfit.regression.matrix import Products
from relfit.regression.problem import Problem
from relfit.regression.rows import prior_weights, take, with_offset, working
from relfit.runtime import SpillBuffer, Sums

Curvature = Literal["diagonal", "full"]
Result = TypeVar("Result")

_QUERIES_A_PASS = 16


@dataclass(frozen=True)
class Query:
    theta: Floats
    curvature: Curvature | None = None
    batch: tuple[int, int] | None = None
    """(i, m): estimate from the rows whose number is i modulo m."""


@dataclass(frozen=True)
class Point:
    theta: Floats
    loss: float
    gradient: Floats
    curvature: Floats
    """The expected Hessian or its diagonal, maybe from a point nearby; or empty."""
    iterations: int = 0
    converged: bool = True


Search = Generator[Query, Point, Result]


@dataclass(frozen=True)
class Objective:
    """The loss on all rows but those of the fold `held_out`."""

    held_out: int | None
    weight: float
    centres: Floats
    """All zero without an intercept, which is otherwise column 0."""
    scales: Floats

    def beta(self, theta: Floats) -> Floats:
        beta = theta / self.scales
        beta[:1] -= self.centres @ beta
        return beta

    def point(self, products: Products, query: Query, sums: Sums) -> Point:
        """Turn a pass's sums, which are packed and about beta, into a point."""
        weight = self.weight / (query.batch[1] if query.batch else 1)
        centres, scales = self.centres, self.scales
        score = products.unpack(sums["score"])
        gradient = (centres * score[:1] - score) / (scales * weight)
        curvature = np.empty(0)
        if query.curvature == "full":
            curvature = products.unpack_gram(sums["curvature"])
            curvature -= np.outer(centres, curvature[0])
            curvature -= np.outer(curvature[:, 0], centres)
            curvature /= np.outer(scales, scales * weight)
        elif query.curvature == "diagonal":
            first, second = products.unpack(sums["curvature"])
            centred = second - 2 * centres * first + centres**2 * first[:1]
            curvature = np.maximum(centred, 1e-14 * second) / (scales**2 * weight)
        return Point(query.theta, float(sums["deviance"]) / (2 * weight), gradient, curvature)


def run_together(
    problem: Problem, objectives: Sequence[Objective], searches: Sequence[Search[Result]]
) -> list[Result]:
    """Run each search on its objective, to the end."""
    results: dict[int, Result] = {}
    queries: dict[int, Query] = {}

    def resume(index: int, answer: Point | None) -> None:
        try:
            search = searches[index]
            queries[index] = next(search) if answer is None else search.send(answer)
        except StopIteration as finished:
            results[index] = finished.value

    for index in range(len(searches)):
        resume(index, None)
    while queries:
        served = {index: queries.pop(index) for index in list(queries)[:_QUERIES_A_PASS]}
        answers = _evaluate(problem, [objectives[i] for i in served], list(served.values()))
        for index, answer in zip(served, answers, strict=True):
            resume(index, answer)
    return [results[index] for index in range(len(searches))]


def _evaluate(problem: Problem, objectives: list[Objective], queries: list[Query]) -> list[Point]:
    pairs = list(zip(objectives, queries, strict=True))
    packed = problem.products.pack(np.array([o.beta(query.theta) for o, query in pairs]))
    wanted = [(objective.held_out, query.curvature) for objective, query in pairs]
    batch = queries[0].batch
    sums = problem.sum(_sum_losses, packed, wanted, batch, exact=batch is None)
    with np.errstate(all="ignore"):
        return [
            objective.point(
                problem.products,
                query,
                {
                    "deviance": sums["deviance"][k],
                    "score": sums["score"][k],
                    "curvature": sums[f"curvature {k}"],
                },
            )
            for k, (objective, query) in enumerate(pairs)
        ]


def _sum_losses(
    products: Products,
    family: Family,
    packed: Floats,
    wanted: list[tuple[int | None, Curvature | None]],
    batch: tuple[int, int] | None,
    buffer: SpillBuffer[Block],
) -> Sums:
    deviance, score = np.zeros(len(packed)), np.zeros_like(packed)
    curvatures = [no_curvature(products, kind) for _, kind in wanted]
    for block in buffer:
        if batch:
            index, stride = batch
            block = take(block, np.arange((index - block.start) % stride, len(block), stride))
            if not len(block):
                continue
        prior = prior_weights(block)
        per_row = with_offset(block, products.times(block, packed))
        for k, (held_out, kind) in enumerate(wanted):
            weights = prior if held_out is None else prior * (block.groups != held_out)
            rows = working(family, block.response[0], weights, per_row[k])
            deviance[k] += rows.deviance
            per_row[k] = rows.scores
            add_curvature(products, kind, curvatures[k], block, rows.weights)
        score += products.transposed_times(block, per_row)
    named = {f"curvature {k}": curvature for k, curvature in enumerate(curvatures)}
    return {"deviance": deviance, "score": score, **named}


def no_curvature(products: Products, kind: Curvature | None) -> Floats:
    """Zeros for `add_curvature` to add to."""
    if kind == "diagonal":
        return np.zeros((2, len(products.columns)))
    return np.zeros(products.gram_size if kind else 0)


def add_curvature(
    products: Products, kind: Curvature | None, total: Floats, block: Block, weights: Floats
) -> None:
    if kind == "full":
        products.add_gram(total, block, weights)
    elif kind == "diagonal":
        total += products.moments(block, weights)
