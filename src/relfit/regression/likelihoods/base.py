"""The interface of a family, and its linearisation for IRLS."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from relfit.arrays import Floats, Mask
from relfit.regression.likelihoods.links import EPSILON, LinkFunction

_EDGE = 2 * EPSILON


class WorkingValues(NamedTuple):
    deviance: float
    """Σ w d(y, mu); NaN if a mean lies outside the family's range."""
    weights: Floats
    """w (d mu / d eta)² / V(mu), for each row."""
    scores: Floats
    """w (d mu / d eta) (y - mu) / V(mu), which is minus half the deviance's derivative by eta."""


@dataclass(frozen=True)
class Family(ABC):
    """An error distribution with its link. Methods map arrays of (rows,) to (rows,)."""

    link: LinkFunction

    name: ClassVar[str]
    links: ClassVar[tuple[str, ...]]
    """The links on offer, the default first."""
    canonical: ClassVar[str | None] = None
    """The link for which d mu / d eta is the variance, which simplifies `working`."""
    support: ClassVar[str] = "finite"
    mean_range: ClassVar[tuple[float, float]] = (0, math.inf)
    can_separate: ClassVar[bool] = False
    """Whether y may lie on the edge of that range, where estimates can diverge."""
    has_scale: ClassVar[bool] = False
    """Whether the likelihood has a scale parameter, which AIC counts."""

    @property
    def estimates_theta(self) -> bool:
        return False

    @property
    def fixed_dispersion(self) -> bool:
        return self.estimates_theta

    @property
    def least_squares(self) -> bool:
        return self.name == "gaussian" and self.link.name == "identity"

    @property
    def can_overshoot(self) -> bool:
        """Whether a step far past the optimum may still lower the deviance. See `overshoot`."""
        return self.link.name == "log" != self.canonical

    @abstractmethod
    def variance(self, mu: Floats) -> Floats: ...

    @abstractmethod
    def deviance(self, y: Floats, mu: Floats) -> Floats:
        """The unit deviance d(y, mu)."""

    def loss(self, y: Floats, mu: Floats) -> Floats:
        """What solvers minimise: the unit deviance, but for a term in y alone."""
        return self.deviance(y, mu)

    def supports(self, y: Floats) -> Mask:
        return np.isfinite(y)

    def initial_mu(self, y: Floats, weights: Floats) -> Floats:
        """IRLS's starting means, as R's `mustart`."""
        return y

    def log_likelihood(self, y: Floats, mu: Floats, weights: Floats, trials: Floats) -> Floats:
        """Each row's log-likelihood as R's AIC counts it, less the terms that hold the scale."""
        return np.full_like(y, np.nan)

    def scale_terms(self, deviance: float, nobs: int, weight: float) -> float:
        """The rest of the log-likelihood, at the scale that R estimates from the deviance."""
        return 0.0

    def parameters(self) -> dict[str, Any]:
        """The arguments of `make_family` that give this family."""
        return {**vars(self), "family": self.name, "link": self.link.name}

    def total_deviance(self, y: Floats, mu: Floats, weights: Floats | None) -> float:
        return _total(self.deviance(y, mu), weights)

    def working(self, y: Floats, prior: Floats | None, eta: Floats) -> WorkingValues:
        """Linearise at `eta`, which includes the offset. No `prior` weights w means ones."""
        link = self.link
        mu = link.inverse(eta)
        variance = self.variance(mu)
        if link.name == self.canonical:
            weights, scores = variance, y - mu
        else:
            mu_eta = link.mu_eta(eta, mu)
            ratio = mu_eta / variance
            weights, scores = ratio * mu_eta, ratio * (y - mu)
        if prior is not None:
            weights, scores = prior * weights, prior * scores
        (low, high), min_mu, max_mu = self.mean_range, mu.min(), mu.max()
        if self.can_separate and (min_mu < low + _EDGE or max_mu > high - _EDGE):
            # The link clips these means, so their scores are an artefact. Enough of them would
            # fake a finite optimum where the classes are separated.
            clipped = ((y == low) | (y == high)) & (np.abs(y - mu) < _EDGE)
            weights, scores = np.where(clipped, 0, weights), np.where(clipped, 0, scores)
        valid = low < min_mu and max_mu < high and not (link.positive_eta and eta.min() <= 0)
        deviance = _total(self.loss(y, mu), prior) if valid else np.nan
        return WorkingValues(deviance, weights, scores)


def _total(values: Floats, weights: Floats | None) -> float:
    return float(values.sum() if weights is None else weights @ values)
