"""Wald tests, on whatever covariance a model has."""

import math
from dataclasses import dataclass

import numpy as np

from relfit.arrays import Floats, Mask
from relfit.regression.units import lengths

_SINGULAR = 1e-12


@dataclass(frozen=True)
class Hypothesis:
    """That `beta[columns] = centre + directions @ g` for some g; by default, that they are 0."""

    columns: Mask
    directions: Floats | None = None
    centre: Floats | float = 0.0

    def chi_square(self, beta: Floats, root: Floats) -> float:
        """Wald's statistic, under the covariance `root @ root.T`.

        It is NaN where that is singular, as with fewer clusters than coefficients to test.
        """
        errors = lengths(root[self.columns])
        if not np.isfinite(errors).all():
            return math.nan
        errors[errors == 0] = 1
        gap, root = (
            (beta[self.columns] - self.centre) / errors,
            root[self.columns] / errors[:, None],
        )
        if self.directions is not None:
            axes = np.linalg.qr(self.directions / errors[:, None], "complete").Q
            across = axes[:, self.directions.shape[1] :].T
            gap, root = across @ gap, across @ root
        # The shortest u with F u = gap has u'u = gap' (F F')⁻¹ gap.
        shortest, _, rank, _ = np.linalg.lstsq(root, gap, rcond=_SINGULAR)
        return float(shortest @ shortest) if rank == len(gap) else math.nan
