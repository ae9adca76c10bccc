"""A model as one SQL expression."""

import math

import numpy as np
from numpy.polynomial import chebyshev, polynomial
from scipy.special import erfcx
from sqlglot import exp
from sqlglot.dialects.dialect import Dialect
from sqlglot.errors import ErrorLevel, SqlglotError

from relfit.arrays import Floats
from relfit.errors import FitError
from relfit.formula import Design
from relfit.formula.templates import add, fill, fold
from relfit.regression.links import PROBIT_EDGE, Link


def scoring_sql(design: Design, beta: Floats, link: Link, dialect: str) -> str:
    if not isinstance(dialect, str):
        raise FitError(f"dialect must be a name such as 'postgres', not {dialect!r}")
    try:
        target = Dialect.get_or_raise({"postgresql": "postgres"}.get(dialect, dialect))
    except ValueError as error:
        raise FitError(f"{error} Name one such as 'duckdb', 'postgres' or 'sqlite'.") from error
    if target.normalization_strategy.name.startswith("CASE_INSENSITIVE"):
        _require_distinct_without_case(design.columns(), dialect)
    eta = design.linear_sql(beta)
    mu = _normal_probability(eta) if link.sql is None else fill(link.sql, eta)
    try:
        return mu.sql(target, copy=False, unsupported_level=ErrorLevel.RAISE)
    except SqlglotError as error:
        raise FitError(f"this model cannot be written in {dialect}: {error}") from error


def _require_distinct_without_case(columns: list[str], dialect: str) -> None:
    firsts: dict[str, str] = {}
    for name in columns:
        if (first := firsts.setdefault(name.lower(), name)) != name:
            raise FitError(f"{dialect} takes {first!r} and {name!r} for one column. Rename one.")


def _normal_probability(eta: exp.Expr) -> exp.Expr:
    """Φ(eta) to 1e-12 of itself, for databases that have no erf.

    With t = 1 / (1 + |eta| / 4), the tail is exp(P(t) - eta² / 2) for a polynomial P. That uses
    eta many times, so a subquery names it.
    """
    lowest = 1 / (1 + PROBIT_EDGE / 4)
    middle, half = (1 + lowest) / 2, (1 - lowest) / 2

    nodes = chebyshev.chebpts1(19)
    distances = 4 * (1 / (middle + half * nodes) - 1)
    powers = polynomial.polyfit(nodes, np.log(erfcx(distances / math.sqrt(2)) / 2), len(nodes) - 1)
    named = exp.column("eta", table="linear_predictor")
    distance = fill("LEAST(ABS(a), b)", named, PROBIT_EDGE)
    u = fill("(1 / (1 + a / 4) - b) / c", distance, middle, half)
    terms = [fill("a * POWER(b, c)", float(c), u, k) for k, c in enumerate(powers)]
    tail = fill("EXP(a - b * b / 2)", fold(add, terms), distance)
    probability = fill("CASE WHEN a < 0 THEN b WHEN a >= 0 THEN 1 - b END", named, tail)
    source = exp.select(exp.alias_(eta, "eta", copy=False)).subquery("linear_predictor")
    return exp.select(probability).from_(source).subquery()
