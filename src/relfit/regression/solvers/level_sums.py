"""The passes that sum by the levels of absorbed effects: D'WD, D'WX and D'r."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from relfit.arrays import Floats
from relfit.formula import Block, BlockLayout
from relfit.regression.likelihoods.glm import GlmLikelihood
from relfit.regression.matrix.effect_gram import EffectGram, TabulatedGram
from relfit.regression.matrix.effects import EffectCodes, Effects, LevelPairs, effect_kernels
from relfit.regression.matrix.operator import MatrixOperator
from relfit.regression.matrix.rows import prior_weights
from relfit.regression.solvers.problem import FitProblem, LocalProblem
from relfit.runtime import Sums


class Weigher(NamedTuple):
    """Gives a worker each row's working weight w and score r."""

    packed: Floats | None
    """The slopes. None stands for IRLS's starting means."""
    mean: float
    kind: Literal["working", "unit", "squared scores"] = "working"
    """Which weights."""

    def rows(self, local: LocalProblem) -> Iterator[tuple[Block, Floats, Floats]]:
        likelihood = local.likelihood
        assert isinstance(likelihood, GlmLikelihood)
        for block in local.blocks:
            if self.kind == "unit":
                yield block, np.ones(len(block)), np.zeros(len(block))
            elif self.packed is None:
                yield block, *likelihood.initial_working(block, self.mean)[0][1:]
            else:
                eta = local.matrix.eta(block, self.packed)[0]
                _, weights, scores = likelihood.working(block.response[0], block.weights, eta)
                yield block, weights if self.kind == "working" else scores**2, scores

    def weights(self, local: LocalProblem) -> Iterator[tuple[Block, Floats]]:
        if local.likelihood.least_squares and self.kind == "working":
            return ((block, prior_weights(block)) for block in local.blocks)
        return (row[:2] for row in self.rows(local))


@dataclass(frozen=True)
class WorkingRows:
    """The rows of a problem with effects, at one iterate."""

    problem: FitProblem
    weigher: Weigher

    @classmethod
    def at(cls, problem: FitProblem, parameters: Floats | None) -> Self:
        if parameters is None:
            return cls(problem.with_effect_values(None), Weigher(None, problem.response.mean))
        problem, beta = problem.split(parameters)
        return cls(problem, Weigher(problem.matrix.pack(beta[None]), 0.0))

    @classmethod
    def unweighted(cls, problem: FitProblem) -> Self:
        """With weights of 1, and no columns but the effects'."""
        matrix = MatrixOperator(BlockLayout(0, np.array([-1]), ()), rows=0)
        return cls(replace(problem, matrix=matrix), Weigher(None, 0.0, "unit"))

    @property
    def effects(self) -> Effects:
        assert self.problem.effects is not None
        return self.problem.effects

    def sum(self, function: Callable[..., Sums], *arguments: Any) -> Sums:
        return self.problem.sum(function, self.weigher, self.effects.codes, *arguments)


class StreamedGram(EffectGram):
    """Multiplies by D'WD in passes over the rows, where its entries do not fit in memory."""

    def __init__(self, diagonal: Floats, rows: WorkingRows):
        super().__init__(diagonal, rows.effects.free, int(rows.effects.codes.starts[1]))
        self._rows = rows

    def to_largest(self, rest: Floats) -> Floats:
        product: Floats = self._rows.sum(_sum_products, None, rest, True)["product"]
        product *= self.inverse_diagonal[: self.size, None]
        return product

    def from_largest(self, largest: Floats) -> Floats:
        return np.asarray(self._rows.sum(_sum_products, largest, None, False)["product"])

    def schur_matvec(self, rest: Floats) -> Floats:
        largest = self.to_largest(-rest)
        return np.asarray(self._rows.sum(_sum_products, largest, rest, False)["product"])


def level_sums(rows: WorkingRows) -> tuple[EffectGram, Any, Floats]:
    """D'WD; D'WX, which unless it is sparse has D'r as one more column; and D'r."""
    from scipy import sparse

    effects, matrix, size = rows.effects, rows.problem.matrix, rows.effects.codes.size
    if effects.is_sparse:
        packed: Any = sum(rows.problem.gather(_sparse_sums, rows.weigher, effects.codes))
        diagonal, score = packed[:, [0, matrix.positions]].toarray().T
        return StreamedGram(diagonal, rows), packed[:, :-1] @ matrix.layout.packing(), score
    cross, diagonal = np.empty((size, matrix.layout.width + 1)), np.empty(size)
    count = max(1, effects.numbers_per_pass // (matrix.positions + 1))
    for first in reversed(range(0, size, count)):
        levels = slice(first, min(first + count, size))
        sums = rows.sum(_sum_by_level, levels, None if first else effects.pairs)
        cross[levels, -1], diagonal[levels] = sums["levels"][:, :2].T
        cross[levels, :-1] = matrix.unpack(sums["levels"][:, 1:])
    if effects.pairs is None:
        return StreamedGram(diagonal, rows), cross, cross[:, -1].copy()
    largest = int(effects.codes.starts[1])
    entries = sums["pairs"], effects.pairs.columns - np.int32(largest), effects.pairs.starts
    upper = sparse.csr_array(entries, shape=(size, size - largest))
    gram = TabulatedGram(diagonal, effects.free, largest, upper, rows.problem.frame.placed)
    return gram, cross, cross[:, -1].copy()


def level_scores(rows: WorkingRows) -> Floats:
    """D'r."""
    return np.asarray(rows.sum(_sum_scores)["scores"][:, 0])


def _sum_by_level(
    local: LocalProblem,
    weigher: Weigher,
    codes: EffectCodes,
    wanted: slice,
    pairs: LevelPairs | None,
) -> Sums:
    """For the levels wanted, Σ r and then Σ w x at each packed position; and each pair's Σ w."""
    kernels, matrix, numeric = effect_kernels(), local.matrix, len(local.matrix.layout.dense)
    sums = np.zeros((wanted.stop - wanted.start, 1 + matrix.positions))
    by_pair = np.zeros(len(pairs.columns) if pairs else 0)
    for block, weights, scores in weigher.rows(local):
        levels, values = codes.levels(block), np.empty((1 + numeric, len(block)))
        values[0] = scores
        np.multiply(block.values[:numeric], weights, out=values[1:])
        kernels.scatter_levels(sums, wanted.start, levels, values)
        for positions, numbers in matrix.slot_entries(block):
            kernels.scatter_entries(sums, wanted.start, levels, 1 + positions, weights * numbers)
        if pairs:
            kernels.add_pair_weights(by_pair, *pairs, levels, weights)
    return {"levels": sums, "pairs": by_pair}


def _sparse_sums(local: LocalProblem, weigher: Weigher, codes: EffectCodes) -> Any:
    """For each level of the one effect, Σ w x at each packed position, and then Σ r."""
    from scipy import sparse

    total = sparse.csr_array((codes.size, local.matrix.positions + 1))
    for block, weights, scores in weigher.rows(local):
        levels, rows = codes.levels(block)[0], np.arange(len(block))
        weighted = sparse.csr_array((weights, (levels, rows)), shape=(codes.size, len(block)))
        by_level = sparse.csr_array(np.bincount(levels, scores, codes.size)[:, None])
        total += sparse.hstack([weighted @ local.matrix.sparse(block), by_level], format="csr")
    return total


def _sum_scores(local: LocalProblem, weigher: Weigher, codes: EffectCodes) -> Sums:
    sums = np.zeros((codes.size, 1))
    for block, _, scores in weigher.rows(local):
        effect_kernels().scatter_levels(sums, 0, codes.levels(block), scores[None])
    return {"scores": sums}


def _sum_products(
    local: LocalProblem,
    weigher: Weigher,
    codes: EffectCodes,
    largest: Floats | None,
    rest: Floats | None,
    of_largest: bool,
) -> Sums:
    """D'WD a, at the largest effect's levels or at the rest. A part of a that is None is 0."""
    kernels, size = effect_kernels(), int(codes.starts[1])
    parts = [(x, own) for x, own in ((largest, slice(1)), (rest, slice(1, None))) if x is not None]
    tables = [(np.ascontiguousarray(table), own) for table, own in parts]
    sums = np.zeros((size if of_largest else codes.size - size, tables[0][0].shape[1]))
    for block, weights in weigher.weights(local):
        levels, values = codes.levels(block), np.zeros((sums.shape[1], len(block)))
        levels[1:] -= size
        for table, own in tables:
            kernels.gather_levels(values, levels[own], table)
        values *= weights
        kernels.scatter_levels(sums, 0, levels[:1] if of_largest else levels[1:], values)
    return {"product": sums}
