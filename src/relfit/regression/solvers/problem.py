"""What a solver takes and what it returns."""

from collections.abc import Callable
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
from relfit.regression.matrix.estimability import Estimability
from relfit.regression.matrix.operator import Curvature, MatrixOperator
from relfit.regression.matrix.scaling import Scaling, rescale
from relfit.runtime import SpillBuffer, Sums


class LocalProblem(NamedTuple):
    """One partition of a `FitProblem`, as a pass sees it on a worker."""

    matrix: MatrixOperator
    likelihood: Likelihood
    blocks: SpillBuffer[Block]

    @property
    def family(self) -> Family:
        return _family_of(self.likelihood)


@dataclass(frozen=True)
class FitProblem:
    """A likelihood, and the partitioned rows to fit it to.

    Solvers work in the problem's *basis*: the design's columns divided by `scaling`, with some
    replaced by better conditioned combinations that span the same space.
    """

    frame: ModelFrame
    likelihood: Likelihood
    response: ResponseSummary
    matrix: MatrixOperator
    scaling: Scaling
    substitutions: tuple[tuple[Indices, Floats], ...] = ()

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
        return self.likelihood.evaluate(self, [LossRequest(beta, curvature)])[0]

    def sum(self, function: Callable[..., Sums], *arguments: Any, exact: bool = True) -> Sums:
        """One pass: the sum over partitions of `function(LocalProblem, *arguments)`."""
        call = partial(_run_pass, function, self.matrix, self.likelihood, arguments)
        with np.errstate(all="ignore"):
            return self.frame.placed.sum(call, exact=exact)

    def map_blocks(self, change: Callable[[Block], Block]) -> None:
        self.frame.placed.update(partial(SpillBuffer.map, change=change))

    def count_duplicates(self) -> None:
        """Let later passes visit equal rows once, where the table is long enough to gain."""
        if self.matrix.compiled:
            from relfit.regression.matrix.duplicates import count_duplicates

            self.map_blocks(count_duplicates)

    def intercept_only(self) -> Self:
        matrix = MatrixOperator(BlockLayout(1, np.zeros(1, np.intp), ()), rows=self.frame.rows)
        scaling = replace(self.scaling, columns=np.ones(1))
        return replace(self, matrix=matrix, scaling=scaling, substitutions=())

    def indicator_columns(self) -> Mask:
        """Which columns hold only zeros and ones, by construction."""
        indicator = np.zeros(self.width + 1, bool)
        for slot in self.matrix.layout.slots:
            indicator[slot.columns] = slot.value == 0 and slot.contrasts is None
        return indicator[:-1]

    def substitute(self, columns: Indices, combinations: Floats) -> Self:
        """The problem with `columns[k]` replaced by `X @ combinations[k]`.

        This problem stays usable, until another substitution is made from it.
        """
        self.map_blocks(partial(_append_values, self.matrix, self.matrix.pack(combinations)))
        old = self.matrix.layout

        def without_columns(positions: Indices) -> Indices:
            return np.where(np.isin(positions, columns), -1, positions)

        slots = tuple(replace(slot, columns=without_columns(slot.columns)) for slot in old.slots)
        layout = BlockLayout(old.width, np.append(without_columns(old.dense), columns), slots)
        substitutions = (*self.substitutions, (columns, combinations))
        matrix = MatrixOperator(layout, rows=self.frame.rows)
        return replace(self, matrix=matrix, substitutions=substitutions)

    def to_design_basis(self, coefficients: Floats) -> Floats:
        """Convert parameters, (size,) or (size, m), to the design's columns, in place."""
        for part in self.likelihood.slices(self.width):
            by_column = self.undo_substitutions(coefficients[part]).T
            with np.errstate(over="ignore"):
                by_column *= self.scaling.response / self.scaling.columns
        return coefficients

    def undo_substitutions(self, coefficients: Floats) -> Floats:
        """As `to_design_basis` for one predictor's coefficients, but still scaled."""
        for columns, combinations in reversed(self.substitutions):
            weights = coefficients[columns]
            coefficients[columns] = 0
            coefficients += combinations.T @ weights
        return coefficients

    def from_design_basis(self, beta: Floats) -> Floats:
        beta = beta.copy()
        for part in self.likelihood.slices(self.width):
            own = beta[part]
            own /= self.scaling.response / self.scaling.columns
            for columns, combinations in self.substitutions:
                weights = np.linalg.solve(combinations[:, columns].T, own[columns])
                own -= combinations.T @ weights
                own[columns] = weights
        return beta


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
    """Parameters that run off to infinity; empty if the solver did not look."""
    at_boundary: bool = False
    estimability: Estimability | None = None
    unknown_rank: bool = False
    """Whether columns are collinear that are not marked as aliased."""
    fingerprint: Floats | None = None


def _family_of(likelihood: Likelihood) -> Family:
    assert isinstance(likelihood, GlmLikelihood)
    return likelihood.family


def _run_pass(
    function: Callable[..., Sums],
    matrix: MatrixOperator,
    likelihood: Likelihood,
    arguments: tuple[Any, ...],
    blocks: SpillBuffer[Block],
) -> Sums:
    # A step that goes too far overflows. The solver sees that in the deviance, and steps back.
    with np.errstate(all="ignore"):
        return function(LocalProblem(matrix, likelihood, blocks), *arguments)


def _append_values(matrix: MatrixOperator, packed: Floats, block: Block) -> Block:
    kept = block.values[: len(matrix.layout.dense)]
    return replace(block, values=np.vstack([kept, matrix.matvec(block, packed)]))
