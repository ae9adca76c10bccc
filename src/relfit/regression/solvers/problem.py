"""What a solver takes and what it returns."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from relfit.arrays import Floats, Indices, Mask
from relfit.formula import Block, BlockLayout, Design, ModelFrame
from relfit.regression.likelihoods.base import Family
from relfit.regression.likelihoods.glm import GlmLikelihood
from relfit.regression.likelihoods.interface import Likelihood, LossAtPoint, LossRequest
from relfit.regression.likelihoods.response import ResponseSummary
from relfit.regression.matrix.effects import EffectCodes, Effects, EffectView, ViewedBlocks
from relfit.regression.matrix.estimability import Estimability
from relfit.regression.matrix.operator import Curvature, MatrixOperator
from relfit.regression.matrix.scaling import Scaling, rescale
from relfit.regression.matrix.sparse_covariance import SparseCovariance
from relfit.runtime import SpillBuffer, Sums


class LocalProblem(NamedTuple):
    """One partition of a `FitProblem`, as a pass sees it on a worker."""

    matrix: MatrixOperator
    likelihood: Likelihood
    blocks: Iterable[Block]

    @property
    def family(self) -> Family:
        return _family_of(self.likelihood)


@dataclass(frozen=True)
class FitProblem:
    """A likelihood, and the partitioned rows to fit it to.

    Solvers work in the problem's *basis*: the design's columns divided by `scaling`, with some
    replaced by better conditioned combinations that span the same space.

    Absorbed effects are no columns. Their values are added to the offset that a pass sees, so most
    passes need not know of them. Where parameters are *stacked*, the effects follow the slopes.
    """

    frame: ModelFrame
    likelihood: Likelihood
    response: ResponseSummary
    matrix: MatrixOperator
    scaling: Scaling
    substitutions: tuple[tuple[Indices, Floats], ...] = ()
    effects: Effects | None = None
    view: EffectView | None = None
    absorbed_rank: int = 0
    """The degrees of freedom that effects take."""

    @classmethod
    def from_frame(
        cls, frame: ModelFrame, likelihood: Likelihood, layout: BlockLayout | None = None
    ) -> Self:
        """`layout` is that of the frame's blocks, if they hold more than its design."""
        layout = layout or frame.design.layout
        scaling = rescale(frame, layout, scale_response=likelihood.least_squares)
        matrix = MatrixOperator(layout, rows=frame.rows)
        return cls(frame, *likelihood.prepare(frame), matrix, scaling)

    @property
    def design(self) -> Design:
        return self.frame.design

    @property
    def width(self) -> int:
        return self.matrix.layout.width

    @property
    def size(self) -> int:
        """The number of parameters."""
        return self.likelihood.size(self.width)

    @property
    def family(self) -> Family:
        """For code that serves only GLMs."""
        return _family_of(self.likelihood)

    def evaluate(self, beta: Floats, curvature: Curvature = "full") -> LossAtPoint:
        """The deviance, the score and the curvature of all rows."""
        problem, beta = self.split(beta)
        return self.likelihood.evaluate(problem, [LossRequest(beta, curvature)])[0]

    def with_effect_values(self, values: Floats | None) -> Self:
        if self.effects is None:
            return self
        return replace(self, view=EffectView(self.effects.codes, values))

    def split(self, parameters: Floats) -> tuple[Self, Floats]:
        """The problem at the effects among `parameters`, if they are stacked; and the others."""
        if len(parameters) == self.size:
            return self, parameters
        return self.with_effect_values(parameters[self.size :].copy()), parameters[: self.size]

    def stack(self, beta: Floats) -> Floats:
        """`beta`, and then the values that the effects have in this problem."""
        if self.effects is None or self.view is None or self.view.values is None:
            return beta
        return np.concatenate([beta, self.view.values])

    def sum(self, function: Callable[..., Sums], *arguments: Any, exact: bool = True) -> Sums:
        """One pass: the sum over partitions of `function(LocalProblem, *arguments)`."""
        call = partial(_run_pass, function, self.matrix, self.likelihood, self.view, arguments)
        with np.errstate(all="ignore"):
            return self.frame.placed.sum(call, exact=exact)

    def gather(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """As `sum`, for results that do not add up: one for each partition."""
        call = partial(_run_pass, function, self.matrix, self.likelihood, self.view, arguments)
        return self.frame.placed.gather(call)

    def map_blocks(self, change: Callable[[Block], Block]) -> None:
        self.frame.placed.update(partial(SpillBuffer.map, change=change))

    def count_duplicates(self) -> None:
        """Let later passes visit equal rows once, where the table is long enough to gain."""
        if self.matrix.compiled and self.view is None:
            from relfit.regression.matrix.duplicates import count_duplicates

            self.frame.placed.update(count_duplicates)

    def intercept_only(self) -> Self:
        matrix = MatrixOperator(BlockLayout(1, np.zeros(1, np.intp), ()), rows=self.frame.rows)
        scaling = replace(self.scaling, columns=np.ones(1))
        problem = replace(self.with_effect_values(None), effects=None, absorbed_rank=0)
        return replace(problem, matrix=matrix, scaling=scaling, substitutions=())

    def only(self, columns: Indices) -> Self:
        """The problem on some of the columns, of a single predictor. They make whole terms."""
        matrix = MatrixOperator(self.matrix.layout.only(columns), rows=self.frame.rows)
        scaling = replace(self.scaling, columns=self.scaling.columns[columns])
        return replace(self, matrix=matrix, scaling=scaling)

    def indicator_columns(self) -> Mask:
        """Which columns hold only zeros and ones, by construction."""
        indicator = np.zeros(self.width + 1, bool)
        for slot in self.matrix.layout.slots:
            indicator[slot.columns] = slot.is_indicator
        return indicator[:-1]

    def substitute(self, columns: Indices, combinations: Floats) -> Self:
        """The problem with `columns[k]` replaced by `X @ combinations[k]`, which is stacked.

        This problem stays usable, until another substitution is made from it.
        """
        slopes, effects = np.split(combinations, [self.width], axis=1)
        by_level = (self.effects.codes, effects.T.copy()) if self.effects else None
        self.map_blocks(partial(_append_values, self.matrix, self.matrix.pack(slopes), by_level))
        old = self.matrix.layout

        def without_columns(positions: Indices) -> Indices:
            return np.where(np.isin(positions, columns), -1, positions)

        slots = tuple(replace(slot, columns=without_columns(slot.columns)) for slot in old.slots)
        layout = BlockLayout(old.width, np.append(without_columns(old.dense), columns), slots)
        substitutions = (*self.substitutions, (columns, combinations))
        matrix = MatrixOperator(layout, rows=self.frame.rows)
        return replace(self, matrix=matrix, substitutions=substitutions)

    def to_design_basis(self, coefficients: Floats) -> Floats:
        """Convert parameters, a vector or its columns, to the design's columns, in place."""
        for part in self._predictors(coefficients):
            by_column = self.undo_substitutions(coefficients[part]).T
            with np.errstate(over="ignore"):
                by_column *= self.scaling.response / self.divisors(by_column.shape[-1])
        return coefficients

    def undo_substitutions(self, coefficients: Floats) -> Floats:
        """As `to_design_basis` for one predictor's coefficients, but still scaled."""
        for columns, combinations in reversed(self.substitutions):
            weights = coefficients[columns]
            coefficients[columns] = 0
            coefficients += combinations.T[: len(coefficients)] @ weights
        return coefficients

    def from_design_basis(self, beta: Floats) -> Floats:
        beta = beta.copy()
        for part in self._predictors(beta):
            own = beta[part]
            own /= self.scaling.response / self.divisors(len(own))
            for columns, combinations in self.substitutions:
                weights = np.linalg.solve(combinations[:, columns].T, own[columns])
                own -= combinations.T[: len(own)] @ weights
                own[columns] = weights
        return beta

    def divisors(self, length: int) -> Floats:
        """Of the columns, and then 1 for each level of the effects if `length` includes them."""
        return np.pad(self.scaling.columns, (0, length - self.width), constant_values=1)

    def _predictors(self, parameters: Floats) -> list[slice]:
        return [slice(None)] if len(parameters) > self.size else self.likelihood.slices(self.width)


@dataclass(frozen=True)
class Solution:
    """A solver's estimates, still in its problem's basis."""

    problem: FitProblem
    beta: Floats
    """The likelihood's parameters, with 0 for those that are aliased."""
    aliased: Mask
    iterations: int
    converged: bool
    vcov_root: Floats | None = None
    """A square F, such that F F' is the inverse of the curvature, X'WX in a GLM."""
    diverging: Mask = field(default_factory=lambda: np.zeros(0, bool))
    """Parameters that run off to infinity, stacked; empty if the solver did not look."""
    at_boundary: bool = False
    estimability: Estimability | None = None
    unknown_rank: bool = False
    """Whether columns are collinear that are not marked as aliased."""
    fingerprint: Floats | None = None
    deviance: float | None = None
    """At `beta`, if the solver knows it."""
    covariance: SparseCovariance | None = None
    """With one wide factor, this stands in for `vcov_root`. It is in the design's basis."""


def _family_of(likelihood: Likelihood) -> Family:
    assert isinstance(likelihood, GlmLikelihood)
    return likelihood.family


def _run_pass(
    function: Callable[..., Sums],
    matrix: MatrixOperator,
    likelihood: Likelihood,
    view: EffectView | None,
    arguments: tuple[Any, ...],
    blocks: SpillBuffer[Block],
) -> Sums:
    # A step that goes too far overflows. The solver sees that in the deviance, and steps back.
    with np.errstate(all="ignore"):
        seen = blocks if view is None else ViewedBlocks(view, blocks)
        return function(LocalProblem(matrix, likelihood, seen), *arguments)


def _append_values(
    matrix: MatrixOperator,
    packed: Floats,
    by_level: tuple[EffectCodes, Floats] | None,
    block: Block,
) -> Block:
    kept, added = block.values[: len(matrix.layout.dense)], matrix.matvec(block, packed)
    if by_level:
        added += by_level[0].matvec(block, by_level[1])
    return replace(block, values=np.vstack([kept, added]))
