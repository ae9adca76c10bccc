"""The elastic net's penalty, as glmnet defines it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self, TypeGuard

import numpy as np

from relfit.arguments import number
from relfit.arrays import Floats, Mask
from relfit.errors import FitError, suggest
from relfit.formula import Design

PenaltyFactors = Mapping[str, float] | Sequence[float] | Floats


@dataclass(frozen=True)
class Penalty:
    """Σ l1 |θ| + Σ l2 θ² / 2. An infinite l1 holds a coefficient at zero."""

    l1: Floats
    l2: Floats

    @classmethod
    def fixing(cls, columns: Mask) -> Self:
        """No penalty, but these coefficients stay at zero."""
        return cls(np.where(columns, np.inf, 0), np.zeros(len(columns)))

    def __call__(self, theta: Floats) -> float:
        used = theta != 0
        return float(self.l1[used] @ np.abs(theta[used]) + self.l2 @ theta**2 / 2)

    def subgradient(self, theta: Floats, gradient: Floats) -> Floats:
        """The least-norm subgradient of loss plus penalty, which is zero only at the optimum."""
        smooth = gradient + self.l2 * theta
        return np.where(
            theta == 0, soft_threshold(smooth, self.l1), smooth + np.copysign(self.l1, theta)
        )


def soft_threshold(values: Floats, thresholds: Floats) -> Floats:
    """sign(value) max(|value| - threshold, 0)."""
    return values - np.clip(values, -thresholds, thresholds)


@dataclass(frozen=True)
class ElasticNet:
    """The user's options for the penalty, except lambda."""

    alpha: float = 0.0
    standardize: bool = True
    penalty_factor: PenaltyFactors | None = None

    def __post_init__(self) -> None:
        if not 0 <= number("alpha", self.alpha) <= 1:
            raise FitError(f"alpha must lie from 0 (ridge) to 1 (lasso), not at {self.alpha}")

    def factors(self, design: Design) -> Floats:
        """A factor for each column: 0 for the intercept, and the others with a mean of 1."""
        factors = np.ones(len(design.names))
        given, first = self.penalty_factor, int(design.intercept)
        if _is_by_name(given):
            columns = {name: range(j, j + 1) for j, name in enumerate(design.names) if j >= first}
            columns |= {term.label: term.columns for term in design.terms}
            for name, factor in given.items():
                if name not in columns:
                    raise FitError(
                        f"penalty_factor names {name!r}, which is neither a term nor a column "
                        f"of the model. {suggest(str(name), columns)}"
                    )
                factors[columns[name]] = number("penalty_factor", factor)
        elif given is not None:
            if np.asarray(given, object).shape != factors[first:].shape:
                raise FitError(
                    f"penalty_factor needs {len(factors) - first} numbers, one for each column "
                    "but the intercept, or else a dict by term"
                )
            factors[first:] = [number("penalty_factor", factor) for factor in given]
        factors[:first] = 0
        if not (factors >= 0).all():
            raise FitError(f"a penalty_factor must be 0 or more, not {factors.min()}")
        if len(factors) == first:
            return factors
        # As in glmnet, an excluded column counts as 1 in the mean.
        mean = np.where(np.isinf(factors), 1, factors)[first:].mean()
        if mean == 0:
            raise FitError("every penalty_factor is 0, so nothing would be penalised")
        return factors / float(mean)


def _is_by_name(given: object) -> TypeGuard[Mapping[str, float]]:
    """A pandas Series with names counts too."""
    return hasattr(given, "items") and all(isinstance(name, str) for name, _ in given.items())


def checked_lambda(value: float) -> float:
    if not 0 <= number("lambda", value) < math.inf:
        raise FitError(f"lambda must be finite and not negative, but is {value}")
    return float(value)
