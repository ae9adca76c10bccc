"""How much memory the solvers need, and whether X'WX fits."""

from dataclasses import dataclass
from functools import partial

from relfit.errors import FitError
from relfit.regression.solvers.lbfgs import HISTORY_SIZE
from relfit.regression.solvers.problem import FitProblem
from relfit.runtime import SpillBuffer, format_size

# A limit set low to test spilling should not change the solver of a small model.
MIN_SOLVER_BYTES = 64_000_000


@dataclass(frozen=True)
class MemoryBudget:
    limit: int
    """The user's `memory_limit`, in bytes."""
    sum_copies: int
    """How many copies of a pass's sums exist at once."""

    @property
    def solver_bytes(self) -> int:
        return max(self.limit, MIN_SOLVER_BYTES)

    def lbfgs_bytes(self, columns: int, positions: int, lambdas: int = 1) -> int:
        """What L-BFGS, the leanest solver, needs for a fit at each of some lambdas."""
        return 8 * (columns * (lambdas + 4 * HISTORY_SIZE) + 4 * self.sum_copies * positions)

    def gram_bytes(
        self, problem: FitProblem, penalised: bool = False, fits: int = 1, lambdas: int = 1
    ) -> int:
        """What the solvers that sum X'WX need. Where that is too much, it may be a lower bound."""
        width = problem.size
        needed = 8 * width * (width * (2 * fits + 3 if penalised else 2) + fits * lambdas)
        if needed > self.solver_bytes:
            return needed
        return needed + 8 * fits * self.sum_copies * problem.likelihood.curvature_size(
            problem.matrix
        )

    def spill(self, problem: FitProblem, needed: int) -> None:
        """Leave so many bytes free of rows."""
        if needed > MIN_SOLVER_BYTES / 2:
            share = 1 - needed / self.solver_bytes
            problem.frame.placed.update(partial(SpillBuffer.shrink, share=share))

    def reserve(
        self, problem: FitProblem, solver: str, penalised: bool, fits: int = 1, lambdas: int = 1
    ) -> bool:
        """Spill enough rows to leave memory for `fits` solvers that run side by side.

        Returns whether X'WX fits as well. Raises if `solver` cannot do without it.
        """
        width, allowed, nobs = problem.size, self.solver_bytes, problem.response.nobs
        positions = problem.likelihood.size(problem.matrix.positions)
        without_gram = fits * self.lbfgs_bytes(width, positions, lambdas)
        with_gram = self.gram_bytes(problem, penalised, fits, lambdas)
        has_gram = with_gram <= allowed

        if not has_gram and solver == "irls":
            raise self._too_wide(problem, with_gram, "Raise the limit, or use solver='lbfgs'.")
        if not has_gram and not penalised and width >= nobs:
            advice = f"With only {nobs:,} rows it also needs a penalty (lambda_)."
            raise self._too_wide(problem, with_gram, advice)
        if not has_gram and without_gram > allowed:
            advice = "Raise the limit" + (", or use fewer folds." if fits > 1 else ".")
            raise self._too_wide(problem, without_gram, advice)
        self.spill(problem, with_gram if has_gram else without_gram)
        return has_gram

    def _too_wide(self, problem: FitProblem, needed: int, advice: str) -> FitError:
        widest = max(problem.design.terms, key=lambda term: len(term.columns))
        each = f", with {problem.size:,} coefficients," if problem.size > problem.width else ""
        return FitError(
            f"the model is too wide for memory_limit={format_size(self.limit)}: its "
            f"{problem.width:,} columns{each} need {format_size(needed)}. The term {widest.label} "
            f"makes {len(widest.columns):,} of them; drop it, or merge its levels. {advice}"
        )
