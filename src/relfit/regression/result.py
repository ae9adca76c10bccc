"""What a fit found, as plain data. Summaries, tests, plots, scoring and saving read these."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from relfit.arrays import Floats, Indices, Mask
from relfit.errors import FitError
from relfit.formula import Design, Term
from relfit.regression.likelihoods.base import Family
from relfit.regression.likelihoods.glm import GlmLikelihood
from relfit.regression.likelihoods.interface import Likelihood
from relfit.regression.matrix.estimability import Estimability
from relfit.regression.matrix.scaling import signed_norms
from relfit.regression.matrix.sparse_covariance import SparseCovariance

_CHUNK_NUMBERS = 1 << 21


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
    infinite_levels: int = 0
    """How many absorbed levels were dropped, as their effects would be infinite."""
    infinite_rows: int = 0
    bounded_rank: bool = False
    """Whether more absorbed levels may be redundant than were counted."""


class RobustOptions(NamedTuple):
    type: str
    cluster_by: tuple[str, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class RegressionResult:
    """One fit of p coefficients, of any kind. `Regression` describes the scalars."""

    design: Design
    likelihood: Likelihood
    info: FitInfo
    beta: Floats
    """(p,), with NaN for an aliased column."""
    null_deviance: float
    df_residual: float
    nobs: float
    rows: int
    """How many rows have a weight above 0."""
    converged: bool
    deviance: float = math.nan
    aic: float = math.nan
    vcov_root: Floats | None = None
    """F, with F F' the covariance. Unlike that, F keeps ill-conditioned fits accurate."""
    vcov_signs: Floats | None = None
    """s, if the covariance is F diag(s) F'. Clustering in several ways can leave it indefinite."""
    sparse_covariance: SparseCovariance | None = None
    """With one wide factor, this stands in for `vcov_root`."""
    effects: Floats | None = None
    """Of each level in `Design.effects`: 0 if it is redundant, and NaN if it has no rows."""
    estimability: Estimability | None = None
    """Over the columns of `Design.layout_with_effects`. None if every row is estimable."""
    fingerprint: Floats | None = None
    """A number for each column, on which fits to the same rows agree. See `Basis.fingerprint`."""
    robust_options: RobustOptions | None = None
    """For refits of a robust model. It is not saved, since they need the training data."""

    @property
    def aliased(self) -> Mask:
        return np.isnan(self.beta)

    @property
    def rank(self) -> int:
        """How many coefficients were estimated, with any absorbed effects."""
        return round(self.likelihood.free_values(self.nobs, self.rows) - self.df_residual)

    @property
    def cluster_columns(self) -> tuple[str, ...]:
        """Those that its robust errors need, beside the formula's."""
        return self.robust_options.cluster_by if self.robust_options else ()

    @property
    def names(self) -> list[str]:
        return self.likelihood.names(self.design)

    @property
    def parameters(self) -> Floats:
        """The likelihood's own, for the design's columns, with 0 where they are aliased."""
        return self.likelihood.to_parameters(np.nan_to_num(self.beta))

    @property
    def stacked(self) -> Floats:
        """`parameters`, and then any absorbed effects, with 0 for NaN."""
        if self.effects is None:
            return self.parameters
        return np.append(self.parameters, np.nan_to_num(self.effects))

    @property
    def has_errors(self) -> bool:
        return self.vcov_root is not None or self.sparse_covariance is not None

    @property
    def columns(self) -> Indices:
        """The design's column for each coefficient; negative for one that has none, as a cut."""
        numbers = self.likelihood.per_parameter(np.arange(1.0, self.design.layout.width + 1))
        return self.likelihood.to_coefficients(numbers).astype(np.intp) - 1

    def coefficients_of(self, term: Term) -> Mask:
        return np.isin(self.columns, term.columns)

    def std_errors(self) -> Floats:
        """NaN where aliased. Raises if the fit has none."""
        sparse = self.sparse_covariance
        errors = (
            sparse.errors if sparse else signed_norms(self.require_vcov_root(), self.vcov_signs)
        )
        return np.where(self.aliased, np.nan, errors)

    def errors_of(self, rows: Any) -> Floats:
        """The standard error of x'beta, for each row x of an (m, p) array, dense or sparse."""
        if self.sparse_covariance:
            from scipy import sparse

            return self.sparse_covariance.errors_of(sparse.csr_array(rows))
        root = self.require_vcov_root()
        step = max(1, _CHUNK_NUMBERS // max(1, len(root)))
        chunks = (rows[low : low + step] @ root for low in range(0, rows.shape[0], step))
        return np.concatenate([[], *(signed_norms(x, self.vcov_signs) for x in chunks)])

    @property
    def log_likelihood(self) -> float:
        return -self.deviance / 2

    @property
    def test_df(self) -> float:
        """Of a coefficient's t test; infinite for a z test."""
        return math.inf

    def require_vcov_root(self) -> Floats:
        if self.vcov_root is not None:
            return self.vcov_root
        if self.sparse_covariance:
            term = max(self.design.terms, key=lambda term: len(term.columns))
            crossed = f"interaction({', '.join(sorted(term.variables))})"
            widest = crossed if len(term.variables) > 1 else term.label
            raise FitError(
                f"this needs the dense covariance of {len(self.beta):,} coefficients, which does "
                f"not fit in memory_limit. Raise the limit, or absorb the factor: ... | {widest}"
            )
        if self.info.lambda_:
            raise FitError("a penalised fit has no standard errors or tests")
        raise FitError("this fit has no standard errors: X'WX did not fit. Raise memory_limit.")

    def refuse_effects(self, what: str) -> None:
        if self.effects is not None:
            raise FitError(
                f"{what} needs the variance of absorbed effects, which the fit does not estimate. "
                "Enter them as factors."
            )

    def penalised(self, lambda_: float, beta: Floats, deviance: float) -> Self:
        """Another fit on the same path."""
        df = self.likelihood.free_values(self.nobs, self.rows) - int(np.count_nonzero(beta))
        info = replace(self.info, lambda_=lambda_)
        return replace(self, info=info, beta=beta, df_residual=df, deviance=deviance)


@dataclass(frozen=True, eq=False, kw_only=True)
class FitResult(RegressionResult):
    """A GLM's."""

    family: Family
    df_residual: int
    nobs: int
    dispersion: float = math.nan
    likelihood: Likelihood = field(init=False)
    rows: int = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "likelihood", GlmLikelihood(self.family))
        object.__setattr__(self, "rows", self.nobs)

    @property
    def log_likelihood(self) -> float:
        scales = self.family.has_scale + self.family.estimates_theta
        return self.nobs - self.df_residual + scales - self.aic / 2

    @property
    def test_df(self) -> float:
        return math.inf if self.family.fixed_dispersion else self.df_residual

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

    def penalised(self, lambda_: float, beta: Floats, deviance: float) -> Self:
        fit = super().penalised(lambda_, beta, deviance)
        df = fit.df_residual
        dispersion = deviance / df if self.family.least_squares and df > 0 else math.nan
        return replace(fit, dispersion=1.0 if self.family.fixed_dispersion else dispersion)


class CrossValidation(NamedTuple):
    """The mean held-out deviance at each lambda, and its standard error."""

    mean: Floats
    std_error: Floats


@dataclass(frozen=True, eq=False)
class PathResult:
    """A fit at each of m decreasing lambdas."""

    template: RegressionResult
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

    def at(self, index: int) -> RegressionResult:
        lambda_ = float(self.lambdas[index])
        fit = self.template.penalised(lambda_, self.betas[index], float(self.deviances[index]))
        return fit if lambda_ else replace(fit, estimability=self.unpenalised_estimability)

    def slopes(self) -> tuple[list[str], Floats]:
        """The names and the values, (m, any), of the coefficients that are no intercepts."""
        likelihood, design = self.template.likelihood, self.design
        is_slope = np.arange(design.layout.width) >= design.intercept
        kept = likelihood.to_coefficients(likelihood.per_parameter(is_slope * 1.0)) != 0
        names = [name for name, keep in zip(self.template.names, kept, strict=True) if keep]
        return names, self.betas[:, kept]
