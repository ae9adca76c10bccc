"""Link functions, one entry each: eta = link(mu).

As in R, an inverse keeps mu a rounding error away from the edge of its range, so that variances
stay positive. An eta outside the link's range gives a mu that is not finite.
The SQL forms bound eta too, because PostgreSQL raises an error where EXP overflows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from relfit.arrays import Floats

EPSILON = float(np.finfo(np.float64).eps)
_LOGIT_EDGE = -float(np.log(EPSILON))
PROBIT_EDGE = -float(special.ndtri(EPSILON))

Curve = Callable[[Floats], Floats]


@dataclass(frozen=True)
class Link:
    name: str
    link: Curve
    inverse: Curve
    slope: Callable[[Floats, Floats], Floats]
    """d mu / d eta, from eta and mu."""
    sql: str | None
    """The inverse of `a` in DuckDB's SQL, or None if databases lack a function for it."""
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
    mu = np.asarray(np.clip(eta, -_LOGIT_EDGE, _LOGIT_EDGE))
    np.exp(np.negative(mu, out=mu), out=mu)
    mu += 1
    return np.reciprocal(mu, out=mu)


LINKS = {
    link.name: link
    for link in (
        Link("identity", lambda mu: mu, lambda eta: eta, lambda eta, mu: np.ones_like(eta), "a"),
        Link("log", np.log, lambda eta: _floored(np.exp(eta)), lambda eta, mu: mu, "EXP(a)"),
        Link("sqrt", np.sqrt, np.square, lambda eta, mu: 2 * eta, "POWER(a, 2)", positive_eta=True),
        Link("inverse", np.reciprocal, np.reciprocal, lambda eta, mu: -(mu**2), "1 / NULLIF(a, 0)"),
        Link(
            "1/mu^2",
            lambda mu: mu**-2,
            lambda eta: eta**-0.5,
            lambda eta, mu: -(mu**3) / 2,
            "CASE WHEN a > 0 THEN 1 / SQRT(a) END",
        ),
        Link(
            "logit",
            lambda mu: np.log(mu / (1 - mu)),
            _logistic,
            lambda eta, mu: mu * (1 - mu),
            "CASE WHEN a IS NOT NULL THEN 1 / (1 + EXP(-LEAST(GREATEST(a, -36), 36))) END",
        ),
        Link(
            "probit",
            special.ndtri,
            lambda eta: _inside(special.ndtr(eta)),
            lambda eta, mu: _floored(np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi)),
            None,
        ),
        Link(
            "cauchit",
            lambda mu: np.tan(np.pi * (mu - 0.5)),
            lambda eta: _inside(np.arctan2(1, -eta) / np.pi),
            lambda eta, mu: 1 / (np.pi * (1 + eta**2)),
            "ATAN2(1, -a) / PI()",
        ),
        Link(
            "cloglog",
            lambda mu: np.log(-np.log1p(-mu)),
            lambda eta: _inside(-np.expm1(-np.exp(eta))),
            lambda eta, mu: _floored(np.exp(eta - np.exp(eta))),
            "CASE WHEN a IS NOT NULL THEN 1 - EXP(-EXP(LEAST(GREATEST(a, -36), 4))) END",
        ),
    )
}
