"""Which predictions the training rows determine.

Where columns are collinear, X n = 0 for some null vectors n, and beta + n fits as well as beta. So
the prediction x'beta of a new row is arbitrary unless x'n = 0 too.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from relfit import store
from relfit.arrays import Floats, Mask
from relfit.formula.blocks import Block
from relfit.regression.matrix import Products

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

    def holds(self, products: Products, block: Block) -> Mask:
        """Which rows of a block are estimable."""
        packed = products.pack(self.vectors)
        with np.errstate(all="ignore"):
            sizes = products.times(replace(block, values=np.abs(block.values)), np.abs(packed))
            bounds = RELATIVE_TOLERANCE * sizes + self.slack[:, None]
            estimable: Mask = np.all(np.abs(products.times(block, packed)) <= bounds, axis=0)
        return estimable

    def to_arrays(self, name: str) -> dict[str, Floats]:
        return {f"{name}_vectors": self.vectors, f"{name}_slack": self.slack}

    @classmethod
    def from_record(cls, record: store.Record, name: str, width: int) -> Self | None:
        if f"{name}_vectors" not in record.arrays:
            return None
        count = len(record.arrays[f"{name}_vectors"])
        vectors = record.floats(f"{name}_vectors", count, width)
        return cls(vectors, record.floats(f"{name}_slack", count))
