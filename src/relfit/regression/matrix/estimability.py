"""Which predictions the training rows determine.

Where columns are collinear, X n = 0 for some null vectors n, and beta + n fits as well as beta. So
the prediction x'beta of a new row is arbitrary unless x'n = 0 too.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from relfit.arrays import Floats, Mask
from relfit.formula import Block
from relfit.regression.matrix.operator import MatrixOperator

RELATIVE_TOLERANCE = 1e-10


@dataclass(frozen=True)
class Estimability:
    """A row x is estimable if |x'n| <= RELATIVE_TOLERANCE Σ|x n| + slack, for each vector n.

    A few random combinations stand for all the null vectors, of which there may be thousands.
    """

    vectors: Floats
    """(k, columns), laid out like the coefficients."""
    slack: Floats
    """(k,): a bound on the rounding error in x'n, which every training row is well within."""

    def is_estimable(self, matrix: MatrixOperator, block: Block) -> Mask:
        packed = matrix.pack(self.vectors)
        with np.errstate(all="ignore"):
            magnitudes = matrix.matvec(replace(block, values=np.abs(block.values)), np.abs(packed))
            bounds = RELATIVE_TOLERANCE * magnitudes + self.slack[:, None]
            estimable: Mask = np.all(np.abs(matrix.matvec(block, packed)) <= bounds, axis=0)
        return estimable

    def is_estimable_contrast(self, contrasts: Any) -> Mask:
        """For sparse differences of rows, over the first of the columns or all."""
        vectors = self.vectors[:, : contrasts.shape[1]].T
        bounds = RELATIVE_TOLERANCE * (abs(contrasts) @ np.abs(vectors)) + 2 * self.slack
        estimable: Mask = (np.abs(contrasts @ vectors) <= bounds).all(axis=1)
        return estimable
