"""Link functions, one entry each: eta = link(mu).

As in R, an inverse keeps mu a rounding error away from the edge of its range, so that variances
stay positive. An eta outside the link's range gives a mu that is not finite.
Each inverse has its SQL in `prediction/sql.py`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from relfit.arrays import Floats

EPSILON = float(np.finfo(np.float64).eps)
MAX_LOGIT = -float(np.log(EPSILON))
MAX_PROBIT = -float(special.ndtri(EPSILON))

_clip_probability = partial(np.clip, a_min=EPSILON, a_max=1 - EPSILON)
_clip_positive = partial(np.maximum, EPSILON)


@dataclass(frozen=True)
class LinkFunction:
    name: str
    link: Callable[[Floats], Floats]
    inverse: Callable[[Floats], Floats]
    mu_eta: Callable[[Floats, Floats], Floats]
    """d mu / d eta, from eta and mu."""
    positive_eta: bool = False

    def __reduce__(self) -> tuple[Any, ...]:
        return _link_named, (self.name,)  # Lambdas cannot be pickled.


def _link_named(name: str) -> LinkFunction:
    return LINKS[name]


def _logistic(eta: Floats) -> Floats:
    mu = np.asarray(np.clip(eta, -MAX_LOGIT, MAX_LOGIT))
    np.exp(np.negative(mu, out=mu), out=mu)
    mu += 1
    return np.reciprocal(mu, out=mu)


LINKS = {
    link.name: link
    for link in (
        LinkFunction("identity", lambda mu: mu, lambda eta: eta, lambda eta, mu: np.ones_like(eta)),
        LinkFunction("log", np.log, lambda eta: _clip_positive(np.exp(eta)), lambda eta, mu: mu),
        LinkFunction("sqrt", np.sqrt, np.square, lambda eta, mu: 2 * eta, positive_eta=True),
        LinkFunction("inverse", np.reciprocal, np.reciprocal, lambda eta, mu: -(mu**2)),
        LinkFunction(
            "1/mu^2", lambda mu: mu**-2, lambda eta: eta**-0.5, lambda eta, mu: -(mu**3) / 2
        ),
        LinkFunction(
            "logit", lambda mu: np.log(mu / (1 - mu)), _logistic, lambda eta, mu: mu * (1 - mu)
        ),
        LinkFunction(
            "probit",
            special.ndtri,
            lambda eta: _clip_probability(special.ndtr(eta)),
            lambda eta, mu: _clip_positive(np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi)),
        ),
        LinkFunction(
            "cauchit",
            lambda mu: np.tan(np.pi * (mu - 0.5)),
            lambda eta: _clip_probability(np.arctan2(1, -eta) / np.pi),
            lambda eta, mu: 1 / (np.pi * (1 + eta**2)),
        ),
        LinkFunction(
            "cloglog",
            lambda mu: np.log(-np.log1p(-mu)),
            lambda eta: _clip_probability(-np.expm1(-np.exp(eta))),
            lambda eta, mu: _clip_positive(np.exp(eta - np.exp(eta))),
        ),
    )
}
