"""Cholesky factorisation that keeps the columns' order and skips linearly dependent ones."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from relfit.arrays import Floats, Mask

_PANEL_COLUMNS = 256


@dataclass(frozen=True)
class InverseCholesky:
    """F = R⁻¹, upper triangular, where X'WX = R'R on the `kept` columns.

    X F[:, j] is the residual of column j after regression on the kept columns before it, scaled to
    length 1 if j is kept. For a skipped column, F[:, j] is thus a null vector of X.
    """

    inverse: Floats
    kept: Mask
    pivots: Floats
    """The squared norm of each column's residual."""

    def solve(self, score: Floats) -> Floats:
        """(X'WX)⁻¹ score over the kept columns, and 0 elsewhere."""
        return self.inverse @ np.where(self.kept, score @ self.inverse, 0.0)

    def variances(self) -> Floats:
        """The diagonal of (X'WX)⁻¹ over the kept columns."""
        variances: Floats = np.einsum("ij,ij,j->i", self.inverse, self.inverse, self.kept)
        return variances


def inverse_cholesky(gram: Floats, min_pivots: Floats) -> InverseCholesky:
    """Factor `gram`, (p, p), in place. Column j is kept if its pivot exceeds `min_pivots[j]`."""
    pivots = cholesky(gram, min_pivots)
    inverse = lapack.dtrtri(gram.T, lower=True, overwrite_c=True)[0].T if len(gram) else gram
    return InverseCholesky(inverse, pivots > min_pivots, pivots)


def cholesky(gram: Floats, min_pivots: Floats) -> Floats:
    """Overwrite `gram` with R, from its upper triangle. Returns the pivots.

    It calls NumPy alone. SciPy has its own BLAS, and the idle threads of each spin for the cores.
    """
    size = len(gram)
    pivots = np.empty(size)
    for low in range(0, size, _PANEL_COLUMNS):
        high = min(low + _PANEL_COLUMNS, size)
        rows = gram[low:high]
        rows[:, :low] = 0
        if low:
            rows[:, low:] -= gram[:low, low:high].T @ gram[:low, low:]
        pivots[low:high] = _factor_panel(rows[:, low:high], min_pivots[low:high])
        if high < size:
            rest = _solve_lower(rows[:, low:high].T, rows[:, high:])
            rows[:, high:] = rest * (pivots[low:high] > min_pivots[low:high])[:, None]
    return pivots


def _solve_lower(lower: Floats, right: Floats) -> Floats:
    """Reversed, the matrix is upper triangular, and LU with pivoting is plain substitution."""
    return np.asarray(np.linalg.solve(lower[::-1, ::-1], right[::-1]), float)[::-1]


def _factor_panel(panel: Floats, min_pivots: Floats) -> Floats:
    """Overwrite `panel` with its upper factor; a skipped column gets a row of the identity."""
    pivots = np.empty(len(panel))
    with suppress(np.linalg.LinAlgError):
        factor = np.linalg.cholesky(panel, upper=True)
        pivots[:] = np.diag(factor) ** 2
        if (pivots > min_pivots).all():
            panel[:] = factor
            return pivots
    for j, row in enumerate(panel):
        row[:j] = 0
        row[j:] -= panel[:j, j] @ panel[:j, j:]
        pivots[j] = row[j]
        if pivots[j] > min_pivots[j]:
            row /= np.sqrt(pivots[j])
        else:
            row[:] = 0
            row[j] = 1
    return pivots
