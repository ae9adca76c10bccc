"""A model as one SQL expression: its linear predictor, through the inverse of its link."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from relfit.formula.sql import Dialect, Predictor, dialect_named
from relfit.formula.sql.predictor import Sum
from relfit.formula.sql.values import LARGEST, guarded, literal
from relfit.regression.likelihoods.links import EPSILON, MAX_LOGIT, MAX_PROBIT
from relfit.regression.matrix.estimability import RELATIVE_TOLERANCE
from relfit.regression.result import FitResult, RegressionResult

# Φ(-x) to 1e-12 of itself, from 0 to MAX_PROBIT. The second factor is a least-squares rational
# fit of erfcx(x / √2) / 2, in partial fractions, which use x fewer times than a polynomial would.
_NORMAL_TAIL = (
    "EXP(-POWER({x}, 2) / 2) * ("
    "4.829037944140865e0 / ({x} + 2.6572695411520555e0)"
    " + (-4.667570037669313e0 * {x} - 8.628072311461782e0)"
    " / (POWER({x} + 2.626608017406377e0, 2) + 0.8085715467669089e0)"
    " + (0.20044184651839325e0 * {x} - 2.1525106853335974e0)"
    " / (POWER({x} + 2.534799474500693e0, 2) + 3.4878451141679e0)"
    " + (0.03703293640280059e0 * {x} + 0.28508908047945214e0)"
    " / (POWER({x} + 2.3772997048773723e0, 2) + 9.147669798383355e0))"
)


def scoring_sql(fit: FitResult, dialect: str) -> str:
    target = dialect_named(dialect)
    predictor = Predictor(fit.design, target)
    total = predictor.linear(fit.stacked)
    guards = [*total.guards, *inestimable(fit, predictor)]
    return inverse_link_sql(fit.family.link.name, total, target, guards)


def inestimable(fit: RegressionResult, predictor: Predictor) -> list[str]:
    """Guards for the rows whose prediction the training rows do not determine."""
    if (check := fit.estimability) is None:
        return []
    return predictor.not_orthogonal(check.vectors, RELATIVE_TOLERANCE, check.slack)


def inverse_link_sql(link: str, total: Sum, target: Dialect, guards: Sequence[str] = ()) -> str:
    """NULL where `total` is, or where a guard is true."""
    eta = ScaledEta(target, total.sql, total.scale)
    if link == "identity":
        return guarded(guards, _identity(eta))
    # Φ uses eta nine times, so there it gets a name if the database allows that.
    bind = target.bind if link == "probit" else None
    named = replace(eta, sql="relfit_eta") if bind else eta
    missing = [target.missing.format(a=named.sql)] if target.least_skips_null else []
    mu = _INVERSE_LINKS[link](named)
    if bind:
        return guarded(guards, bind.format(a=eta.sql, b=guarded(missing, mu)))
    return guarded([*guards, *missing], mu)


@dataclass(frozen=True)
class ScaledEta:
    """eta = `scale` × `sql`. They are multiplied only where the product cannot overflow."""

    dialect: Dialect
    sql: str
    scale: float

    @property
    def value(self) -> str:
        return self._unscaled(self.sql)

    @property
    def infinity(self) -> str:
        return self.dialect.infinity or "NULL"

    def bound(self, value: float) -> str:
        """The literal that `sql` equals when eta is `value`."""
        return literal(value / self.scale)

    def clipped(self, low: float, high: float | None = None) -> str:
        sql = f"{self.dialect.greatest}({self.sql}, {self.bound(low)})"
        if high is not None:
            sql = f"{self.dialect.least}({sql}, {self.bound(high)})"
        return self._unscaled(sql)

    def _unscaled(self, sql: str) -> str:
        return sql if self.scale == 1 else f"({literal(self.scale)} * {sql})"


def _identity(eta: ScaledEta) -> str:
    if eta.scale == 1:
        # Terms that overflow to opposite infinities make NaN.
        return f"NULLIF({eta.sql}, {eta.dialect.nan})" if eta.dialect.nan else eta.sql
    beyond = f"{eta.sql} * {eta.infinity}" if eta.dialect.infinity else "NULL"
    return f"CASE WHEN ABS({eta.sql}) > {eta.bound(LARGEST)} THEN {beyond} ELSE {eta.value} END"


def _exp(eta: ScaledEta) -> str:
    mu, edge = f"EXP({eta.clipped(math.log(EPSILON))})", eta.bound(math.log(LARGEST))
    if not eta.dialect.overflow_raises:
        return mu
    return f"CASE WHEN {eta.sql} > {edge} THEN {eta.infinity} ELSE {mu} END"


def _square(eta: ScaledEta) -> str:
    return (
        f"CASE WHEN ABS({eta.sql}) > {eta.bound(math.sqrt(LARGEST))} THEN {eta.infinity} "
        f"WHEN ABS({eta.sql}) <= {eta.bound(3e-162)} THEN 0e0 ELSE POWER({eta.value}, 2) END"
    )


def _reciprocal(eta: ScaledEta) -> str:
    beyond = f"CASE WHEN {eta.sql} < 0 THEN -{eta.infinity} ELSE {eta.infinity} END"
    return (
        f"CASE WHEN ABS({eta.sql}) <= {eta.bound(5.6e-309)} "
        f"THEN {beyond if eta.dialect.infinity else 'NULL'} "
        f"WHEN ABS({eta.sql}) > {eta.bound(LARGEST)} THEN 0e0 ELSE 1 / {eta.value} END"
    )


def _reciprocal_sqrt(eta: ScaledEta) -> str:
    return (
        f"CASE WHEN ABS({eta.sql}) > {eta.bound(LARGEST)} THEN 0e0 "
        f"WHEN {eta.sql} > 0 THEN 1 / SQRT({eta.value}) WHEN {eta.sql} = 0 THEN {eta.infinity} END"
    )


def _logistic(eta: ScaledEta) -> str:
    return f"(1 / (1 + EXP(-{eta.clipped(-MAX_LOGIT, MAX_LOGIT)})))"


def _cauchy_cdf(eta: ScaledEta) -> str:
    edge = 1 / (math.pi * EPSILON)
    return f"(ATAN2(1, -{eta.clipped(-edge, edge)}) / {literal(math.pi)})"


def _gumbel_cdf(eta: ScaledEta) -> str:
    """1 - exp(-exp(eta)), which would lose its digits where it is small."""
    rate = f"EXP({eta.clipped(math.log(EPSILON), math.log(MAX_LOGIT))})"
    return (
        f"CASE WHEN {eta.sql} < {eta.bound(-11)} THEN {rate} * (1 - {rate} / 2) "
        f"ELSE 1 - EXP(-{rate}) END"
    )


def _normal_cdf(eta: ScaledEta) -> str:
    """Φ(eta), for databases that have no erf."""
    x = f"ABS({eta.clipped(-MAX_PROBIT, MAX_PROBIT)})"
    # The small addend keeps products from underflowing.
    tail = _NORMAL_TAIL.format(x=f"({x} + 1e-99)" if eta.dialect.underflow_raises else x)
    return f"ABS(CASE WHEN {eta.sql} < 0 THEN 0 ELSE 1 END - {tail})"


_INVERSE_LINKS: dict[str, Callable[[ScaledEta], str]] = {
    "log": _exp,
    "sqrt": _square,
    "inverse": _reciprocal,
    "1/mu^2": _reciprocal_sqrt,
    "logit": _logistic,
    "probit": _normal_cdf,
    "cauchit": _cauchy_cdf,
    "cloglog": _gumbel_cdf,
}
