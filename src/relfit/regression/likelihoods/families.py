"""The exponential families, one class each, and their look-up by name."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import gammaln

from relfit.arguments import choice, number
from relfit.arrays import Floats, Mask
from relfit.errors import FitError, some_of, suggest
from relfit.regression.likelihoods.base import Family
from relfit.regression.likelihoods.links import LINKS

_TINY = 1e-290


def _y_log_ratio(y: Floats, mu: Floats) -> Floats:
    """y log(y / mu), which is 0 at y = 0."""
    return y * np.log(np.maximum(y, _TINY) / mu)


def _is_binary(y: Floats) -> bool:
    return bool(((y == 0) | (y == 1)).all())


def _bernoulli_log_pmf(y: Floats, mu: Floats) -> Floats:
    """log P(y) for y in {0, 1}. It works in place, since three arrays would overflow the cache."""
    signed = 1 - y - mu
    return np.log(np.abs(signed, out=signed), out=signed)


def _tabulated(function: Callable[[Floats], Floats], y: Floats) -> Floats:
    """`function(y)`, from a table if y holds only small whole numbers."""
    largest = y.max(initial=0)
    if largest < len(y) / 4 and ((counts := y.astype(np.intp)) == y).all():
        return function(np.arange(largest + 1)).take(counts)
    return function(y)


class Gaussian(Family):
    name = "gaussian"
    links = ("identity", "log", "inverse", "sqrt")
    canonical = "identity"
    mean_range = (-math.inf, math.inf)
    has_scale = True

    def variance(self, mu: Floats) -> Floats:
        return np.ones_like(mu)

    def deviance(self, y: Floats, mu: Floats) -> Floats:
        return (y - mu) ** 2

    def log_likelihood(self, y: Floats, mu: Floats, weights: Floats, trials: Floats) -> Floats:
        return np.log(weights) / 2

    def scale_terms(self, deviance: float, nobs: int, weight: float) -> float:
        return float(-nobs / 2 * (np.log(2 * np.pi * deviance / nobs) + 1))


class QuasiBinomial(Family):
    name = "quasibinomial"
    links = ("logit", "probit", "cloglog", "cauchit", "log", "identity")
    canonical = "logit"
    support = "between 0 and 1"
    mean_range = (0, 1)
    can_separate = True

    def variance(self, mu: Floats) -> Floats:
        return mu * (1 - mu)

    def deviance(self, y: Floats, mu: Floats) -> Floats:
        if not _is_binary(y):
            return 2 * (_y_log_ratio(y, mu) + _y_log_ratio(1 - y, 1 - mu))
        return -2 * _bernoulli_log_pmf(y, mu)

    def supports(self, y: Floats) -> Mask:
        return (y >= 0) & (y <= 1)

    def initial_mu(self, y: Floats, weights: Floats) -> Floats:
        return (weights * y + 0.5) / (weights + 1)


class Binomial(QuasiBinomial):
    name = "binomial"
    fixed_dispersion = True

    def log_likelihood(self, y: Floats, mu: Floats, weights: Floats, trials: Floats) -> Floats:
        if (trials == 1).all() and _is_binary(y):
            return weights * _bernoulli_log_pmf(y, mu)
        n, k = np.round(trials), np.round(trials * y)
        choose = gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1) if n.max(initial=0) > 1 else 0
        log_pmf: Floats = choose + k * np.log(mu) + (n - k) * np.log(1 - mu)
        return weights / trials * log_pmf


class _NonNegative(Family):
    support = "0 or more"
    can_separate = True

    def supports(self, y: Floats) -> Mask:
        return y >= 0

    def initial_mu(self, y: Floats, weights: Floats) -> Floats:
        return y + 0.1


class QuasiPoisson(_NonNegative):
    name = "quasipoisson"
    links = ("log", "identity", "sqrt", "inverse")
    canonical = "log"

    def variance(self, mu: Floats) -> Floats:
        return mu

    def deviance(self, y: Floats, mu: Floats) -> Floats:
        return 2 * (_y_log_ratio(y, mu) - (y - mu))


class Poisson(QuasiPoisson):
    name = "poisson"
    fixed_dispersion = True

    def log_likelihood(self, y: Floats, mu: Floats, weights: Floats, trials: Floats) -> Floats:
        return weights * (y * np.log(mu) - mu - _tabulated(lambda k: gammaln(k + 1), y))


class _Positive(Family):
    support = "above 0"
    has_scale = True

    def supports(self, y: Floats) -> Mask:
        return y > 0


class Gamma(_Positive):
    name = "Gamma"
    links = ("inverse", "log", "identity", "sqrt")

    def variance(self, mu: Floats) -> Floats:
        return mu**2

    def deviance(self, y: Floats, mu: Floats) -> Floats:
        return 2 * ((y - mu) / mu - np.log(y / mu))

    def log_likelihood(self, y: Floats, mu: Floats, weights: Floats, trials: Floats) -> Floats:
        return -weights * np.log(y)

    def scale_terms(self, deviance: float, nobs: int, weight: float) -> float:
        shape = np.divide(weight, deviance)
        return float(weight * (shape * np.log(shape) - gammaln(shape) - shape - 0.5))


class InverseGaussian(_Positive):
    name = "inverse.gaussian"
    links = ("1/mu^2", "log", "inverse", "identity")

    def variance(self, mu: Floats) -> Floats:
        return mu**3

    def deviance(self, y: Floats, mu: Floats) -> Floats:
        return (y - mu) ** 2 / (y * mu**2)

    def log_likelihood(self, y: Floats, mu: Floats, weights: Floats, trials: Floats) -> Floats:
        return -1.5 * weights * np.log(y)

    def scale_terms(self, deviance: float, nobs: int, weight: float) -> float:
        return float(-weight / 2 * (np.log(2 * np.pi * deviance / weight) + 1))


@dataclass(frozen=True)
class Tweedie(_NonNegative):
    power: float

    name = "tweedie"
    links = ("log", "identity", "sqrt", "inverse")
    support = "0 or more (above 0 from power 2 on)"

    def supports(self, y: Floats) -> Mask:
        return y >= 0 if self.power < 2 else y > 0

    def variance(self, mu: Floats) -> Floats:
        return mu**self.power

    def deviance(self, y: Floats, mu: Floats) -> Floats:
        if self.power in (1, 2):
            return (QuasiPoisson if self.power == 1 else Gamma)(self.link).deviance(y, mu)
        a, b = 1 - self.power, 2 - self.power
        return 2 * (y**b / (a * b) + mu**a * (mu / b - y / a))


@dataclass(frozen=True)
class NegativeBinomial(_NonNegative):
    theta: float
    estimated: bool = False

    name = "negative.binomial"
    links = ("log", "identity", "sqrt")

    @property
    def estimates_theta(self) -> bool:
        return self.estimated

    def variance(self, mu: Floats) -> Floats:
        return mu + mu**2 / self.theta

    def deviance(self, y: Floats, mu: Floats) -> Floats:
        return 2 * (_y_log_ratio(y, mu) - (y + self.theta) * np.log1p((y - mu) / (mu + self.theta)))

    def log_likelihood(self, y: Floats, mu: Floats, weights: Floats, trials: Floats) -> Floats:
        theta = self.theta
        constant = _tabulated(lambda k: gammaln(theta + k) - gammaln(theta) - gammaln(k + 1), y)
        return weights * (constant + y * np.log(mu / (theta + mu)) - theta * np.log1p(mu / theta))


class Quasi(Family):
    """R's `quasi`: any link, with the variance and the deviance of another family."""

    name = "quasi"
    has_scale = False
    variance_name: ClassVar[str]

    def log_likelihood(self, y: Floats, mu: Floats, weights: Floats, trials: Floats) -> Floats:
        return np.full_like(y, np.nan)

    def parameters(self) -> dict[str, Any]:
        return {**super().parameters(), "variance": self.variance_name}


class _QuasiConstant(Quasi, Gaussian):
    """The default, which stands for all of them in `FAMILIES`."""

    variance_name = "constant"
    links = tuple(LINKS)  # type: ignore[assignment]


class _QuasiProportion(Quasi, QuasiBinomial):
    variance_name = "mu(1-mu)"


class _QuasiMean(Quasi, QuasiPoisson):
    variance_name = "mu"


class _QuasiSquare(Quasi, _NonNegative):
    """At y = 0 the deviance is infinite, so R counts it from 1 there, and reports none below 0."""

    variance_name = "mu^2"
    can_separate = False

    def variance(self, mu: Floats) -> Floats:
        return mu**2

    def deviance(self, y: Floats, mu: Floats) -> Floats:
        return np.maximum(self.loss(y, mu), 0)

    def loss(self, y: Floats, mu: Floats) -> Floats:
        return 2 * ((y - mu) / mu - np.log(np.where(y == 0, 1, y) / mu))


class _QuasiCube(Quasi, InverseGaussian):
    variance_name = "mu^3"


QUASI_VARIANCES = {kind.variance_name: kind for kind in Quasi.__subclasses__()}
FAMILIES: dict[str, type[Family]] = {
    kind.name: kind
    for kind in (
        Gaussian,
        Binomial,
        Poisson,
        Gamma,
        InverseGaussian,
        QuasiBinomial,
        QuasiPoisson,
        _QuasiConstant,
        Tweedie,
        NegativeBinomial,
    )
}


def make_family(
    family: str,
    link: str | None = None,
    *,
    power: float | None = None,
    theta: float | None = None,
    variance: str | None = None,
    estimated: bool = False,
) -> Family:
    """The family of that name, in any letter case, with `_` or a space for R's dot."""
    spelling = str(family).lower().replace("_", ".").replace(" ", ".")
    kind = next((kind for name, kind in FAMILIES.items() if name.lower() == spelling), None)
    if spelling == "multinomial":
        raise FitError("glm has no multinomial family. Use multinom, or glmnet for a penalty.")
    if kind is None:
        raise FitError(f"there is no family {family!r}. {suggest(str(family), FAMILIES)}")
    if link is not None and link not in kind.links:
        raise FitError(
            f"the {kind.name} family has no link {link!r}. It takes {some_of(kind.links, 9)}."
        )
    if power is not None and kind is not Tweedie:
        raise FitError("power belongs to family='tweedie'")
    if theta is not None and kind is not NegativeBinomial:
        raise FitError("theta belongs to family='negative.binomial'")
    chosen = LINKS[link or kind.links[0]]
    if kind is _QuasiConstant:
        spelling = "constant" if variance is None else str(variance).replace(" ", "")
        kind = QUASI_VARIANCES[choice("variance", spelling, tuple(QUASI_VARIANCES))]
    elif variance is not None:
        raise FitError("variance belongs to family='quasi'")
    if kind is Tweedie:
        if power is None or not 1 <= number("power", power) < math.inf:
            raise FitError(f"the tweedie family needs a power of 1 or more, such as 1.5: {power=}")
        return Tweedie(chosen, float(power))
    if kind is NegativeBinomial:
        if theta is not None and not 0 < number("theta", theta) < math.inf:
            raise FitError(f"theta must be above 0, or left out to estimate it, not {theta}")
        return NegativeBinomial(chosen, float(theta or 1), estimated or theta is None)
    return kind(chosen)
