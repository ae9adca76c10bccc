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
NO_TEST = {"statistic": math.nan, "p_value": math.nan}


def vcov(fit: RegressionResult) -> Floats:
    root = fit.require_vcov_root()
    with np.errstate(over="ignore"):
        covariance = (root if fit.vcov_signs is None else root * fit.vcov_signs) @ root.T
    covariance[fit.aliased] = covariance[:, fit.aliased] = np.nan
    return covariance


def coefficient_tests(fit: RegressionResult) -> dict[str, Floats]:
    """The z or t test that each coefficient is 0, as the columns of `Model.tidy`."""
    errors = fit.std_errors() if fit.has_errors else np.full_like(fit.beta, np.nan)
    return zero_tests(fit.beta, errors, fit.test_df)


def zero_tests(estimates: Floats, errors: Floats, df: float) -> dict[str, Floats]:
    with np.errstate(all="ignore"):
        # An exact fit leaves no variance to test against, only rounding in the estimates.
        statistics = np.where(errors > 0, estimates / errors, np.nan)
    p_values = 2 * special.stdtr(df, -np.abs(statistics))
    return {
        "estimate": estimates,
        "std_error": errors,
        "statistic": statistics,
        "p_value": p_values,
    }


def confidence_intervals(fit: RegressionResult, level: float) -> tuple[Floats, Floats]:
    """The lower and upper ends of beta ± quantile × standard error."""
    margin = quantile(level, interval_df(fit)) * fit.std_errors()
    return fit.beta - margin, fit.beta + margin


def interval_df(fit: RegressionResult) -> float:
    """R's intervals use t for `lm`, and otherwise z."""
    return fit.df_residual if fit.info.linear else math.inf


def quantile(level: float, df: float) -> float:
    """The half-width, in standard errors, of a two-sided t interval."""
    if not 0 < number("level", level) < 1:
        raise FitError(f"level must lie between 0 and 1, such as 0.95, not {level}")
    return float(special.stdtrit(df, (1 + level) / 2))


def uses_f(fit: RegressionResult, test: str | None) -> bool:
    """By default, wherever the dispersion is estimated."""
    if test not in (None, "F", "Chisq", "LRT"):
        raise FitError(f"test must be 'Chisq' or 'F', not {test!r}")
    return test == "F" if test else fit.test_df < math.inf


def chi_square_test(scaled: float, df: int, df_residual: float, use_f: bool) -> dict[str, float]:
    """The test of a chi-square statistic, as itself or as F."""
    if df == 0 or not scaled >= 0:
        return NO_TEST
    p_value = special.chdtrc(df, scaled)
    if use_f and df_residual < math.inf:
        p_value = special.fdtrc(df, df_residual, scaled / df)
    return {"statistic": float(scaled / df if use_f else scaled), "p_value": float(p_value)}


@dataclass(frozen=True)
class Hypothesis:
    """That `beta[columns] = centre + directions @ g` for some g; by default, that they are 0."""

    columns: Mask
    directions: Floats | None = None
    centre: Floats | float = 0.0

    def statistic(self, fit: RegressionResult) -> float:
        return self.chi_square(fit.beta, fit.require_vcov_root(), fit.vcov_signs)

    def chi_square(self, beta: Floats, root: Floats, signs: Floats | None = None) -> float:
        """Wald's statistic, under the covariance `(root * signs) @ root.T`.

        It is NaN unless that is positive definite, as with fewer clusters than coefficients.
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
        if signs is not None:
            variances, axes = np.linalg.eigh((root * signs) @ root.T)
            root = axes * np.sqrt(np.where(variances > _RANK_TOLERANCE, variances, 0))
        # The shortest u with F u = gap has u'u = gap' (F F')⁻¹ gap.
        shortest, _, rank, _ = np.linalg.lstsq(root, gap, rcond=_RANK_TOLERANCE)
        return float(shortest @ shortest) if rank == len(gap) else math.nan
