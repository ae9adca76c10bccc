"""Wald tests and intervals, on whatever covariance a fit has."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from relfit.arguments import number
from relfit.arrays import Floats, Mask
from relfit.errors import FitError
from relfit.regression.matrix.scaling import row_norms
from relfit.regression.result import RegressionResult

_RANK_TOLERANCE = 1e-12


def vcov(fit: RegressionResult) -> Floats:
    root = fit.require_vcov_root()
    with np.errstate(over="ignore"):
        covariance = root @ root.T
    covariance[fit.aliased] = covariance[:, fit.aliased] = np.nan
    return covariance


def coefficient_tests(fit: RegressionResult) -> dict[str, Floats]:
    """The z or t test that each coefficient is 0, as the columns of `Model.tidy`."""
    errors = fit.std_errors() if fit.has_errors else np.full_like(fit.beta, np.nan)
    with np.errstate(all="ignore"):
        # An exact fit leaves no variance to test against, only rounding in the estimates.
        statistics = np.where(errors > 0, fit.beta / errors, np.nan)
    p_values = 2 * special.stdtr(fit.test_df, -np.abs(statistics))
    return {"estimate": fit.beta, "std_error": errors, "statistic": statistics, "p_value": p_values}


def confidence_intervals(fit: RegressionResult, level: float) -> tuple[Floats, Floats]:
    """The lower and upper ends of beta ± quantile × standard error."""
    if not 0 < number("level", level) < 1:
        raise FitError(f"level must lie between 0 and 1, such as 0.95, not {level}")
    quantile = special.stdtrit(fit.df_residual if fit.info.linear else np.inf, (1 + level) / 2)
    margin = quantile * fit.std_errors()
    return fit.beta - margin, fit.beta + margin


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
        errors = row_norms(root[self.columns])
        if not np.isfinite(errors).all():
            return math.nan
        errors[errors == 0] = 1
        gap = (beta[self.columns] - self.centre) / errors
        root = root[self.columns] / errors[:, None]
        if self.directions is not None:
            axes = np.linalg.qr(self.directions / errors[:, None], "complete").Q
            complement = axes[:, self.directions.shape[1] :].T
            gap, root = complement @ gap, complement @ root
        # The shortest u with F u = gap has u'u = gap' (F F')⁻¹ gap.
        shortest, _, rank, _ = np.linalg.lstsq(root, gap, rcond=_RANK_TOLERANCE)
        return float(shortest @ shortest) if rank == len(gap) else math.nan
