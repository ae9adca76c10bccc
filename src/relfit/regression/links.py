"""Link functions, one entry each: eta = link(mu).

As in R, an inverse keeps mu a rounding error away from the edge of its range, so that variances
stay positive. An eta outside the link's range gives a mu that is not finite.
Each inverse has its SQL in `sql.py`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from relfit.arrays import Floats

EPSILON = float(np.finfo(np.float64).eps)
LOGIT_EDGE = -float(np.log(EPSILON))
PROBIT_EDGE = -float(special.ndtri(EPSILON))

Curve = Callable[[Floats], Floats]


@dataclass(frozen=True)
class Link:
    name: str
    link: Curve
    inverse: Curve
    slope: Callable[[Floats, Floats], Floats]
    """d mu / d eta, from eta and mu."""
    positive_eta: bool = False

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self.name,)


def _named(name: str) -> Link:
    return LINKS[name]


def _inside(mu: Floats) -> Floats:
    return np.clip(mu, EPSILON, 1 - EPSILON)


def _floored(values: Floats) -> Floats:
    return np.maximum(values, EPSILON)


def _logistic(eta: Floats) -> Floats:
    mu = np.asarray(np.clip(eta, -LOGIT_EDGE, LOGIT_EDGE))
    np.exp(np.negative(mu, out=mu), out=mu)
    mu += 1
    return np.reciprocal(mu, out=mu)


LINKS = {
    link.name: link
    for link in (
        Link("identity", lambda mu: mu, lambda eta: eta, lambda eta, mu: np.ones_like(eta)),
        Link("log", np.log, lambda eta: _floored(np.exp(eta)), lambda eta, mu: mu),
        Link("sqrt", np.sqrt, np.square, lambda eta, mu: 2 * eta, positive_eta=True),
        Link("inverse", np.reciprocal, np.reciprocal, lambda eta, mu: -(mu**2)),
        Link(
            "1/mu^2",
            lambda mu: mu**-2,
            lambda eta: eta**-0.5,
            lambda eta, mu: -(mu**3) / 2,
        ),
        Link(
            "logit",
            lambda mu: np.log(mu / (1 - mu)),
            _logistic,
            lambda eta, mu: mu * (1 - mu),
        ),
        Link(
            "probit",
            special.ndtri,
            lambda eta: _inside(special.ndtr(eta)),
            lambda eta, mu: _floored(np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi)),
        ),
        Link(
            "cauchit",
            lambda mu: np.tan(np.pi * (mu - 0.5)),
            lambda eta: _inside(np.arctan2(1, -eta) / np.pi),
            lambda eta, mu: 1 / (np.pi * (1 + eta**2)),
        ),
        Link(
            "cloglog",
            lambda mu: np.log(-np.log1p(-mu)),
            lambda eta: _inside(-np.expm1(-np.exp(eta))),
            lambda eta, mu: _floored(np.exp(eta - np.exp(eta))),
        ),
    )
}
