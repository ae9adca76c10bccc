"""Fit a model in which one factor has too many levels for X'WX to be dense.

That factor's block of X'WX is diagonal, so it is eliminated as an absorbed effect would be. Its
reference level is held at 0, so each level's effect is its coefficient.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from relfit.arrays import Floats, Indices
from relfit.regression.likelihoods.glm import GlmLikelihood
from relfit.regression.matrix.effects import EffectCodes, Effects, EffectView
from relfit.regression.matrix.operator import MatrixOperator
from relfit.regression.matrix.rows import prior_weights
from relfit.regression.matrix.sparse_covariance import SparseCovariance
from relfit.regression.solvers.elimination import Elimination, eliminate
from relfit.regression.solvers.memory import MemoryBudget
from relfit.regression.solvers.problem import FitProblem, LocalProblem, Solution
from relfit.runtime import Sums

_BYTES_PER_ENTRY = 60  # Of D'WX: a number and an index, in five copies.


@dataclass(frozen=True)
class WideFactor:
    """A problem of p columns, as one of the q other columns with the factor as its effect."""

    whole: FitProblem
    narrow: FitProblem
    columns: Indices
    """The whole problem's column for each of the q columns, and then each level; or -1."""

    @classmethod
    def find(cls, problem: FitProblem, budget: MemoryBudget) -> Self | None:
        """If X'WX is too large, but would not be without the widest factor. Reserves memory."""
        layout = problem.matrix.layout
        slots = [slot for slot in layout.slots if slot.value == 0 and slot.contrasts is None]
        is_glm = isinstance(problem.likelihood, GlmLikelihood) and not problem.effects
        if not slots or not is_glm or budget.gram_bytes(problem) <= budget.solver_bytes:
            return None
        slot = max(slots, key=lambda slot: np.count_nonzero(slot.columns >= 0))
        others = np.setdiff1d(np.arange(layout.width), slot.columns)
        codes, narrow_layout = EffectCodes.of([slot.code], [slot.cells]), layout.only(others)
        narrow = replace(
            problem,
            matrix=MatrixOperator(narrow_layout, rows=problem.frame.rows),
            scaling=replace(problem.scaling, columns=problem.scaling.columns[others]),
            view=EffectView(codes),
        )
        crossed = (min(problem.frame.rows, slot.cells * x.cells) for x in narrow_layout.slots)
        entries = slot.cells * (len(layout.dense) + 1) + sum(crossed)
        needed = 2 * budget.gram_bytes(narrow) + _BYTES_PER_ENTRY * entries
        if needed > budget.solver_bytes:
            return None
        budget.spill(problem, needed)
        present = narrow.sum(_count_rows, codes)["counts"].round() > 0
        free = present & (slot.columns >= 0)
        effects = Effects(codes, codes.beside(narrow_layout), present, free, 0, is_sparse=True)
        effects = replace(effects, design_columns=others)
        narrow = replace(narrow, effects=effects, absorbed_rank=int(free.sum()))
        return cls(problem, narrow, np.append(others, slot.columns))

    @property
    def others(self) -> Indices:
        return self.columns[: self.narrow.width]

    def narrowed(self, beta: Floats) -> Floats:
        """The whole problem's coefficients, as the narrow one's slopes and then its effects."""
        return np.append(beta, 0).take(self.columns)

    def widened(self, solution: Solution) -> Solution:
        """The narrow problem's solution as the whole one's."""
        from scipy import sparse

        problem, order, width = solution.problem, self._order, self.narrow.width
        assert problem.effects is not None
        assert solution.vcov_root is not None
        at, levels = eliminate(problem, problem.stack(solution.beta)), problem.effects.codes.size
        own = sparse.diags_array(
            np.sqrt(at.variances()) * problem.effects.free, shape=(levels, levels + width)
        )
        shared = sparse.eye_array(width, levels + width, k=levels)
        estimability = solution.estimability
        return replace(
            solution,
            problem=replace(self.whole, likelihood=problem.likelihood),
            beta=problem.undo_substitutions(problem.stack(solution.beta))[order],
            aliased=np.append(solution.aliased, ~problem.effects.free)[order],
            vcov_root=None,
            covariance=self.covariance(problem, at, own, solution.vcov_root, shared),
            diverging=solution.diverging[order] if len(solution.diverging) else solution.diverging,
            estimability=estimability
            and replace(estimability, vectors=estimability.vectors[:, order]),
            fingerprint=None,
        )

    def covariance(
        self, problem: FitProblem, at: Elimination, own: Any, mixing: Floats, shared: Any
    ) -> SparseCovariance:
        """In the design's basis, from parts in that of `problem`. `own` is the levels' rows."""
        from scipy import sparse

        width, size = problem.width, len(self.columns)
        substituted = np.unique([j for columns, _ in problem.substitutions for j in columns])
        identity = sparse.eye_array(width, format="csr")
        loadings = sparse.vstack([identity, -at.projection], format="csr")
        if len(substituted):
            units = sparse.eye_array(size, width, format="csc")[:, substituted].toarray()
            changes = problem.undo_substitutions(units.copy()) - units
            loadings += sparse.csr_array(changes) @ identity[substituted]
        own = sparse.vstack([sparse.csr_array((width, own.shape[1])), own], format="csr")
        scales = sparse.diags_array(self.whole.scaling.response / self.whole.scaling.columns)
        own, loadings = ((scales @ x[self._order]).tocsr() for x in (own, loadings))
        shared = shared.tocsr()
        sources = np.union1d(own.indices, shared.indices)
        return SparseCovariance(own[:, sources], loadings, mixing, shared[:, sources])

    @property
    def _order(self) -> Indices:
        """Where each of the whole problem's columns stands in `columns`."""
        return np.argsort(self.columns)[np.count_nonzero(self.columns < 0) :]


def _count_rows(local: LocalProblem, codes: EffectCodes) -> Sums:
    """The rows with weight at each level."""
    counts = np.zeros(codes.size)
    for block in local.blocks:
        np.add.at(counts, codes.levels(block)[0], np.sign(prior_weights(block)))
    return {"counts": counts}
