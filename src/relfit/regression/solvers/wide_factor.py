"""Fit a model in which one factor, or interaction, has too many cells for X'WX to be dense.

The block of X'WX that belongs to the cells' indicators is diagonal, so they are eliminated as an
absorbed effect would be. `CellCoding` turns their effects into the model's coefficients.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from relfit.arrays import Floats, Indices
from relfit.regression.likelihoods.glm import GlmLikelihood
from relfit.regression.matrix.cell_coding import CellCoding
from relfit.regression.matrix.effects import EffectCodes, Effects, EffectView
from relfit.regression.matrix.rows import prior_weights
from relfit.regression.matrix.sparse_covariance import SparseCovariance
from relfit.regression.solvers.elimination import Elimination, eliminate
from relfit.regression.solvers.memory import MemoryBudget
from relfit.regression.solvers.problem import FitProblem, LocalProblem, Solution
from relfit.runtime import Sums

BYTES_PER_ENTRY = 60  # Of a sparse D'WX: a number and an index, in five copies.
_DENSE_COPIES = 4  # Of a dense one, beside a pass's sums.
_MAX_DENSE_WASTE = 4


@dataclass(frozen=True)
class WideFactor:
    """A problem of p columns, as one of the q other columns with an effect for each cell."""

    whole: FitProblem
    narrow: FitProblem
    others: Indices
    """The whole problem's column for each of the q."""
    coding: CellCoding

    @classmethod
    def find(cls, problem: FitProblem, budget: MemoryBudget) -> Self | None:
        """If X'WX is too large, but would not be without the widest factor. Reserves memory."""
        layout = problem.matrix.layout
        slots = [slot for slot in layout.slots if slot.is_indicator]
        is_glm = isinstance(problem.likelihood, GlmLikelihood) and not problem.effects
        if not slots or not is_glm or budget.gram_bytes(problem) <= budget.solver_bytes:
            return None
        slot = max(slots, key=lambda slot: (slot.cells, np.count_nonzero(slot.columns >= 0)))
        codes = EffectCodes.of([slot.code], [slot.cells])
        present = problem.sum(_count_rows, codes)["counts"].round() > 0
        coding = CellCoding.of(problem.design, layout, slot, present)
        others = np.setdiff1d(np.arange(layout.width), coding.columns, assume_unique=True)
        narrow = replace(problem.only(others), view=EffectView(codes))
        narrow_layout = narrow.matrix.layout
        room = budget.solver_bytes - 2 * budget.gram_bytes(narrow)
        crossed = (min(problem.frame.rows, slot.cells * x.cells) for x in narrow_layout.slots)
        sparse_bytes = BYTES_PER_ENTRY * (slot.cells * (len(layout.dense) + 1) + sum(crossed))
        numbers = slot.cells * (narrow.matrix.positions + 1)
        dense_bytes = 8 * (budget.sum_copies + _DENSE_COPIES) * numbers
        is_sparse = dense_bytes > min(room, _MAX_DENSE_WASTE * sparse_bytes)
        if (spare := room - (sparse_bytes if is_sparse else dense_bytes)) < 0:
            return None
        budget.spill(problem, budget.solver_bytes - spare)
        free = present & coding.has_column
        effects = Effects(codes, codes.beside(narrow_layout), present, free, numbers)
        effects = replace(effects, is_sparse=is_sparse, design_columns=others)
        narrow = replace(narrow, effects=effects, absorbed_rank=int(free.sum()))
        return cls(problem, narrow, others, coding)

    def narrowed(self, beta: Floats) -> Floats:
        """The whole problem's coefficients, as the narrow one's slopes and then its effects."""
        return np.append(beta[self.others], self.coding.to_cells @ beta[self.coding.columns])

    def widened(self, solution: Solution) -> Solution:
        """The narrow problem's solution as the whole one's."""
        from scipy import sparse

        problem, width, widening = solution.problem, self.narrow.width, self.widening
        assert problem.effects is not None
        assert solution.vcov_root is not None
        at, levels = eliminate(problem, problem.stack(solution.beta)), problem.effects.codes.size
        own = sparse.diags_array(
            np.sqrt(at.variances()) * problem.effects.free, shape=(levels, levels + width)
        )
        shared = sparse.eye_array(width, levels + width, k=levels)
        if estimability := solution.estimability:
            vectors = estimability.vectors @ self._widening(self.coding).T
            estimability = replace(estimability, vectors=vectors)
        diverging = solution.diverging
        return replace(
            solution,
            problem=replace(self.whole, likelihood=problem.likelihood),
            beta=widening @ problem.undo_substitutions(problem.stack(solution.beta)),
            aliased=abs(widening) @ np.append(~solution.aliased, problem.effects.free) == 0,
            vcov_root=None,
            covariance=self.covariance(problem, at, own, solution.vcov_root, shared),
            diverging=abs(widening) @ diverging > 0 if len(diverging) else diverging,
            estimability=estimability,
            fingerprint=None,
        )

    def covariance(
        self, problem: FitProblem, at: Elimination, own: Any, mixing: Floats, shared: Any
    ) -> SparseCovariance:
        """In the design's basis, from parts in that of `problem`. `own` is the cells' rows."""
        from scipy import sparse

        width, size = problem.width, self.widening.shape[1]
        substituted = np.unique([j for columns, _ in problem.substitutions for j in columns])
        identity = sparse.eye_array(width, format="csr")
        loadings = sparse.vstack([identity, -sparse.csr_array(at.projection)], format="csr")
        if len(substituted):
            units = sparse.eye_array(size, width, format="csc")[:, substituted].toarray()
            changes = problem.undo_substitutions(units.copy()) - units
            loadings += sparse.csr_array(changes) @ identity[substituted]
        own = sparse.vstack([sparse.csr_array((width, own.shape[1])), own], format="csr")
        scales = sparse.diags_array(self.whole.scaling.response / self.whole.scaling.columns)
        own, loadings = ((scales @ self.widening @ x).tocsr() for x in (own, loadings))
        shared = shared.tocsr()
        sources = np.flatnonzero(np.bincount(np.append(own.indices, shared.indices)))
        return SparseCovariance(own[:, sources], loadings, mixing, shared[:, sources])

    @cached_property
    def widening(self) -> Any:
        """Sparse (p, q + cells): the coefficients from the slopes and the effects of full cells."""
        assert self.narrow.effects is not None
        return self._widening(self.coding.without(~self.narrow.effects.present))

    def _widening(self, coding: CellCoding) -> Any:
        from scipy import sparse

        parts = sparse.eye_array(len(self.others)), coding.from_cells
        order = np.argsort(np.append(self.others, coding.columns))
        return sparse.block_diag(parts, format="csr")[order]


def _count_rows(local: LocalProblem, codes: EffectCodes) -> Sums:
    """The rows with weight at each level."""
    counts = np.zeros(codes.size)
    for block in local.blocks:
        np.add.at(counts, codes.levels(block)[0], np.sign(prior_weights(block)))
    return {"counts": counts}
