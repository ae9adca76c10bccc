"""Cholesky factorisation that keeps the columns' order and passes over dependent ones."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack, solve_triangular

from relfit.arrays import Floats, Mask

_PANEL = 256


@dataclass(frozen=True)
class InverseRoot:
    """For a Gram matrix X'WX, an upper triangular F whose kept columns make W^½ X F orthonormal.

    Column j of F is a multiple of the recipe for what is left of column j of X once the kept
    columns before it are taken out. Where j is not kept, that multiple is 1.
    """

    matrix: Floats
    kept: Mask
    pivots: Floats
    """The squared length of what is left of each column."""

    def solve(self, score: Floats) -> Floats:
        """(X'WX)⁻¹ score over the kept columns, and 0 elsewhere."""
        return self.matrix @ np.where(self.kept, score @ self.matrix, 0.0)

    def variances(self) -> Floats:
        """The diagonal of (X'WX)⁻¹ over the kept columns."""
        variances: Floats = np.einsum("ij,ij,j->i", self.matrix, self.matrix, self.kept)
        return variances


def inverse_root(gram: Floats, floors: Floats) -> InverseRoot:
    """Factor `gram` in place, keeping each column whose pivot is above its floor."""
    size = len(gram)
    pivots = np.empty(size)
    for low in range(0, size, _PANEL):
        high = min(low + _PANEL, size)
        rows = gram[low:high]
        rows[:, :low] = 0
        if low:
            rows[:, low:] -= gram[:low, low:high].T @ gram[:low, low:]
        pivots[low:high] = _factor_panel(rows[:, low:high], floors[low:high])
        if high < size:
            rest = solve_triangular(rows[:, low:high], rows[:, high:], "T", check_finite=False)
            rows[:, high:] = rest * (pivots[low:high] > floors[low:high])[:, None]
    inverse = lapack.dtrtri(gram.T, lower=True, overwrite_c=True)[0].T if size else gram
    return InverseRoot(inverse, pivots > floors, pivots)


def _factor_panel(panel: Floats, floors: Floats) -> Floats:
    """Overwrite `panel` with its upper factor. A column passed over gets a row of the identity."""
    factor, failed = lapack.dpotrf(panel, clean=True)
    pivots: Floats = np.diag(factor) ** 2
    if not failed and (pivots > floors).all():
        panel[:] = factor
        return pivots
    for j, row in enumerate(panel):
        row[:j] = 0
        row[j:] -= panel[:j, j] @ panel[:j, j:]
        pivots[j] = row[j]
        if pivots[j] > floors[j]:
            row /= np.sqrt(pivots[j])
        else:
            row[:] = 0
            row[j] = 1
    return pivots
