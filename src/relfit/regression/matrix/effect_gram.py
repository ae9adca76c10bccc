"""Solve D'WD a = b, for the indicator columns D of absorbed effects.

The largest effect's block of D'WD is diagonal, so it is eliminated exactly:

    D'WD = [A  N]        S = C - N' A⁻¹ N
           [N' C]

The Schur complement S has a row for each level of the other effects. It is factored if it is small,
and otherwise solved by preconditioned conjugate gradients.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from relfit.arrays import Floats, Mask
from relfit.errors import FitError
from relfit.regression.matrix.cholesky import cholesky
from relfit.regression.matrix.effects import effect_kernels
from relfit.runtime import Placed

MAX_DENSE_LEVELS = 2_000
_NULL_TOLERANCE = 1e-13
# Shares of the diagonal. The last two keep a preconditioner positive where S is singular.
_MIN_PIVOT = 1e-13
_MIN_PRECONDITIONER = 1e-8
_RIDGE = 1e-11
_PATIENCE = 100
"""Iterations before a better preconditioner is sought."""
_MAX_FACTOR_ENTRIES = 10_000_000


class EffectGram(ABC):
    """D'WD on the `free` levels. The first `size` levels are those of the largest effect."""

    def __init__(self, diagonal: Floats, free: Mask, size: int):
        self.diagonal, self.size = diagonal, size
        self.free = free & (diagonal > 0)
        self.inverse_diagonal = self.free / np.where(self.free, diagonal, 1)

    def solve(self, sums: Floats, tolerance: float, floor: Floats | float = 0.0) -> Floats:
        """(D'WD)⁻¹ sums, (levels, c), with 0 at the levels that are not free.

        Each column's residual falls to `tolerance` of its size or to its `floor`, in the norm of
        the inverse diagonal.
        """
        solution, size = sums * self.inverse_diagonal[:, None], self.size
        if self.free[size:].any():
            targets = np.maximum(tolerance**2 * _dots(sums, solution), np.square(floor))
            reduced = sums[size:] - self.from_largest(solution[:size])
            solution[size:] = self.solve_schur(reduced * self.free[size:, None], targets)
            solution[:size] -= self.to_largest(solution[size:])
        return solution

    def null_vectors(self, random: np.random.Generator, count: int) -> Floats:
        """The parts of `count` random vectors that lie in the null space, (levels, count)."""
        free = self.free[self.size :, None]
        start = random.standard_normal((len(free), count)) * free
        targets = _NULL_TOLERANCE**2 * (self.diagonal[self.size :] @ start**2)
        rest = start - self.conjugate_gradients(self.schur_matvec(start) * free, targets)
        return np.vstack([-self.to_largest(rest), rest])

    @abstractmethod
    def to_largest(self, rest: Floats) -> Floats:
        """A⁻¹ N rest."""

    @abstractmethod
    def from_largest(self, largest: Floats) -> Floats:
        """N' largest."""

    @abstractmethod
    def schur_matvec(self, rest: Floats) -> Floats:
        """S rest."""

    def preconditioner(self, is_slow: bool) -> Callable[[Floats], Floats]:
        return lambda residual: residual * self.inverse_diagonal[self.size :, None]

    def solve_schur(self, sums: Floats, targets: Floats) -> Floats:
        return self.conjugate_gradients(sums, targets)

    def conjugate_gradients(self, sums: Floats, targets: Floats) -> Floats:
        """S⁻¹ sums, for all columns at once, until each one's squared residual is on target."""
        free, scales = self.free[self.size :, None], self.inverse_diagonal[self.size :, None]
        solution, residual = np.zeros_like(sums), sums.copy()
        # In exact arithmetic there is at most one iteration for each level.
        for is_slow, limit in (False, _PATIENCE), (True, 10 * len(sums)):
            precondition = self.preconditioner(is_slow)
            direction, before = np.zeros_like(sums), np.ones(len(targets))
            for _ in range(limit):
                active = _dots(residual, residual * scales) > targets
                if not active.any():
                    return solution
                preconditioned = precondition(residual)
                current = _dots(residual, preconditioned)
                direction = preconditioned + _ratios(current, before, active) * direction
                product, before = self.schur_matvec(direction) * free, current
                step = _ratios(current, _dots(direction, product), active)
                solution += step * direction
                residual -= step * product
        raise FitError(
            "the absorbed effects could not be solved for: their levels are too weakly connected, "
            "or the weights too unequal. Absorb fewer effects, or merge rare levels."
        )


class TabulatedGram(EffectGram):
    """From `upper`: the sparse upper triangle of D'WD, less the largest effect's columns."""

    def __init__(self, diagonal: Floats, free: Mask, size: int, upper: Any, placed: Placed[Any]):
        from scipy import sparse

        super().__init__(diagonal, free, size)
        self._placed, end = placed, upper.indptr[size]
        parts = upper.data[:end], upper.indices[:end], upper.indptr[: size + 1]
        self._crossed = sparse.csr_array(parts, shape=(size, upper.shape[1]), copy=False)
        self._rest = upper[size:] + upper[size:].T + sparse.diags_array(diagonal[size:])

    def to_largest(self, rest: Floats) -> Floats:
        product: Floats = self._crossed @ rest
        product *= self.inverse_diagonal[: self.size, None]
        return product

    def from_largest(self, largest: Floats) -> Floats:
        return np.asarray(self._crossed.T @ largest)

    def schur_matvec(self, rest: Floats) -> Floats:
        return np.asarray(self._rest @ rest - self.from_largest(self.to_largest(rest)))

    def solve_schur(self, sums: Floats, targets: Floats) -> Floats:
        # Where most levels meet most others, S is dear to form, and few iterations are needed.
        if len(sums) > MAX_DENSE_LEVELS or self._products > _PATIENCE * self._crossed.nnz:
            return self.conjugate_gradients(sums, targets)
        return self._solve_dense(sums)

    @cached_property
    def _products(self) -> float:
        """How many multiplications it takes to form S."""
        return float(np.square(np.diff(self._crossed.indptr), dtype=float).sum())

    def _solve_dense(self, sums: Floats) -> Floats:
        factor, kept = self._dense_factor
        half = solve_triangular(factor, sums, "T", check_finite=False)
        return np.asarray(solve_triangular(factor, half * kept[:, None], check_finite=False))

    @cached_property
    def _dense_factor(self) -> tuple[Floats, Mask]:
        """R with R'R = S, and the levels that it keeps."""
        schur, crossed, size = self._rest.toarray(), self._crossed, self.size
        entries = crossed.indptr, crossed.indices, crossed.data
        subtract = partial(effect_kernels().subtract_outer_products, schur, *entries)
        # Row i of a triangle has work in proportion to n - i.
        owners = (self._placed.threads * np.linspace(1, 0, len(schur) + 1)[1:] ** 2).astype(int)
        scales = self.inverse_diagonal[:size]
        self._placed.together([partial(subtract, scales, owners == x) for x in np.unique(owners)])
        # A row of the identity for each level that is held at 0 keeps LAPACK's fast path open.
        held = np.flatnonzero(~self.free[size:])
        schur[held], schur[:, held], schur[held, held] = 0, 0, 1
        min_pivots = _MIN_PIVOT * self.diagonal[size:] * self.free[size:]
        return schur, self.free[size:] & (cholesky(schur, min_pivots) > min_pivots)

    def preconditioner(self, is_slow: bool) -> Callable[[Floats], Floats]:
        """The diagonal of S. Long chains of levels make that slow, but have a sparse factor."""
        if is_slow and len(self.free) - self.size <= MAX_DENSE_LEVELS:
            return self._solve_dense
        if is_slow and self._sparse_factor:
            return self._sparse_factor
        eliminated = self._crossed.power(2).T @ self.inverse_diagonal[: self.size]
        own = self.diagonal[self.size :]
        diagonal = np.maximum(own - eliminated, _MIN_PRECONDITIONER * own)
        scales = _ratios(np.ones(len(own)), diagonal, self.free[self.size :])[:, None]
        return lambda residual: residual * scales

    @cached_property
    def _sparse_factor(self) -> Callable[[Floats], Floats] | None:
        """S⁻¹, if an order of the levels bounds the size of its factor."""
        from scipy import sparse
        from scipy.sparse.csgraph import reverse_cuthill_mckee
        from scipy.sparse.linalg import splu

        if self._products > 2 * _MAX_FACTOR_ENTRIES:
            return None
        scaled = sparse.diags_array(self.inverse_diagonal[: self.size]) @ self._crossed
        ridge = sparse.diags_array(_RIDGE * self.diagonal[self.size :])
        free = np.flatnonzero(self.free[self.size :])
        schur = (self._rest + ridge - self._crossed.T @ scaled).tocsr()[free][:, free]
        order = reverse_cuthill_mckee(schur, symmetric_mode=True)
        schur, order = schur[order][:, order].sorted_indices(), free[order]
        envelope = np.sum(np.arange(len(order)) - schur.indices[schur.indptr[:-1]])
        if envelope > _MAX_FACTOR_ENTRIES:
            return None
        factor = splu(schur.tocsc(), "NATURAL", diag_pivot_thresh=0)

        def solve(residual: Floats) -> Floats:
            solution = np.zeros_like(residual)
            solution[order] = factor.solve(residual[order])
            return solution

        return solve


def _dots(left: Floats, right: Floats) -> Floats:
    dots: Floats = np.einsum("ij,ij->j", left, right)
    return dots


def _ratios(numerators: Floats, denominators: Floats, wanted: Mask) -> Floats:
    zeros = np.zeros_like(numerators)
    return np.divide(numerators, denominators, out=zeros, where=wanted & (denominators > 0))
