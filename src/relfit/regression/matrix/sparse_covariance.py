"""The covariance of a model with one wide factor, which would not fit in memory as a matrix."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from relfit.arrays import Floats

_CHUNK_NUMBERS = 1 << 21


@dataclass(frozen=True, eq=False)
class SparseCovariance:
    """F F', with F = own + loadings @ mixing @ shared. Only `mixing` is dense.

    There are p coefficients, of which q are not the wide factor's, and r independent sources of
    noise. `own` is a level's noise were those q known, and the rest is the noise that they add.
    """

    own: Any
    """(p, r)."""
    loadings: Any
    """(p, q)."""
    mixing: Floats
    """(q, q)."""
    shared: Any
    """(q, r)."""

    def errors_of(self, rows: Any) -> Floats:
        """The standard error of x'beta, for each row x of a sparse (m, p) array."""
        variances, step = np.empty(rows.shape[0]), _CHUNK_NUMBERS // (1 + len(self.mixing))
        for low in range(0, len(variances), step):
            own, loadings = (rows[low : low + step] @ x for x in (self.own, self.loadings))
            sums = own.power(2).sum(axis=1) + loadings.multiply(loadings @ self._core).sum(axis=1)
            if (overlap := own @ self._shared_by_source).nnz:
                sums += 2 * overlap.multiply(loadings @ self.mixing).sum(axis=1)
            variances[low : low + step] = sums
        return np.sqrt(np.maximum(variances, 0))

    @cached_property
    def errors(self) -> Floats:
        """Of the coefficients."""
        from scipy import sparse

        return self.errors_of(sparse.eye_array(self.own.shape[0], format="csr"))

    def scaled(self, factor: float) -> Self:
        """With each standard error multiplied by `factor`."""
        return replace(self, own=self.own * factor, mixing=self.mixing * factor)

    @cached_property
    def _shared_by_source(self) -> Any:
        return self.shared.T.tocsr()

    @cached_property
    def _core(self) -> Floats:
        return np.asarray(self.mixing @ ((self.shared @ self._shared_by_source) @ self.mixing.T))
