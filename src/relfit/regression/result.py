"""What a fit found, as plain data. Summaries, tests, plots, scoring and saving read these."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from relfit.arrays import Floats, Mask
from relfit.errors import FitError
from relfit.formula import Design
from relfit.regression.likelihoods.base import Family
from relfit.regression.matrix.estimability import Estimability


@dataclass(frozen=True)
class FitInfo:
    """How a model was fitted. The fields' names are keys in saved files."""

    solver: str
    iterations: int
    dropped: int
    """How many rows were incomplete."""
    lambda_: float = 0.0
    alpha: float = 0.0
    linear: bool = False
    """Whether `lm` fitted it, and not `glm`."""
    theta_std_error: float | None = None
    robust: str | None = None
    """A description of the covariance, if it is robust."""
    unknown_rank: bool = False
    """Whether columns are collinear that are not marked as aliased."""


class RobustOptions(NamedTuple):
    type: str
    cluster_by: str | None


@dataclass(frozen=True, eq=False, kw_only=True)
class FitResult:
    """One fit of p coefficients. `Model` describes the scalars."""

    design: Design
    family: Family
    info: FitInfo
    beta: Floats
    """(p,), with NaN for an aliased column."""
    null_deviance: float
    df_residual: int
    nobs: int
    converged: bool
    deviance: float = math.nan
    aic: float = math.nan
    dispersion: float = math.nan
    vcov_root: Floats | None = None
    """F, (p, p), with F F' the covariance. Unlike that, F keeps ill-conditioned fits accurate."""
    estimability: Estimability | None = None
    """None if every row is estimable."""
    fingerprint: Floats | None = None
    """(p,): numbers on which two fits to the same rows agree. See `Basis.fingerprint`."""
    robust_options: RobustOptions | None = None
    """For refits of a robust model. It is not saved, since they need the training data."""

    @property
    def aliased(self) -> Mask:
        return np.isnan(self.beta)

    @property
    def theta(self) -> float | None:
        return getattr(self.family, "theta", None)

    @property
    def r_squared(self) -> float:
        return 1 - self.deviance / self.null_deviance if self.null_deviance else math.nan

    @property
    def has_exposure(self) -> bool:
        """Whether the mean is a rate times exp(offset)."""
        return self.family.link.name == "log" and self.design.has_offset

    def require_vcov_root(self) -> Floats:
        if self.vcov_root is not None:
            return self.vcov_root
        if self.info.lambda_:
            raise FitError("a penalised fit has no standard errors or tests")
        raise FitError("this fit has no standard errors: X'WX did not fit. Raise memory_limit.")


class CrossValidation(NamedTuple):
    """The mean held-out deviance at each lambda, and its standard error."""

    mean: Floats
    std_error: Floats


@dataclass(frozen=True, eq=False)
class PathResult:
    """A fit at each of m decreasing lambdas."""

    template: FitResult
    """All that the fits share, with the first one's coefficients."""
    lambdas: Floats
    betas: Floats
    """(m, p)."""
    deviances: Floats
    cv: CrossValidation | None
    unpenalised_estimability: Estimability | None
    """For a lambda of 0, where no penalty identifies collinear columns."""

    @property
    def design(self) -> Design:
        return self.template.design

    def chosen(self) -> dict[str, int]:
        """The indices of "lambda_min" and "lambda_1se"."""
        if self.cv is None:
            raise FitError(
                "this path was not cross-validated. Name a lambda, or fit with folds=10."
            )
        mean, std_error = self.cv
        if np.isnan(mean).all():
            raise FitError("no lambda has a held-out deviance. Name one, or choose other folds.")
        best = int(np.nanargmin(mean))
        within_1se = mean <= mean[best] + std_error[best]
        return {"lambda_min": best, "lambda_1se": int(np.argmax(within_1se))}

    def at(self, index: int) -> FitResult:
        fit, lambda_, deviance = self.template, self.lambdas[index], float(self.deviances[index])
        df = fit.nobs - int(np.count_nonzero(self.betas[index]))
        dispersion = deviance / df if fit.family.least_squares and df > 0 else math.nan
        return replace(
            fit,
            info=replace(fit.info, lambda_=float(lambda_)),
            beta=self.betas[index],
            df_residual=df,
            deviance=deviance,
            dispersion=1.0 if fit.family.fixed_dispersion else dispersion,
            estimability=fit.estimability if lambda_ else self.unpenalised_estimability,
        )
