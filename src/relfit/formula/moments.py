"""Counts, ranges, means and sums of squares, which merge across batches without cancellation."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from relfit.arrays import Floats, Indices


@dataclass(frozen=True)
class Moments:
    """Of the known values in each column of a matrix. A vector is one column."""

    known: Indices
    missing: Indices
    low: Floats
    high: Floats
    mean: Floats
    squares: Floats
    """The sum of squares about the mean."""

    @classmethod
    def of(cls, values: Floats) -> Self:
        values = np.atleast_2d(values)
        absent = np.isnan(values)
        missing = absent.sum(axis=1)
        known = values.shape[1] - missing
        low = np.fmin.reduce(values, axis=1, initial=np.inf)
        high = np.fmax.reduce(values, axis=1, initial=-np.inf)
        total = np.where(absent, 0, values).sum(axis=1)
        # A constant's mean must be that constant, or its spread would not be 0.
        mean = np.where(low == high, low, total / np.maximum(known, 1))
        squares = (np.where(absent, 0, values - mean[:, None]) ** 2).sum(axis=1)
        return cls(known, missing, low, high, mean, squares)

    def __add__(self, other: Self) -> "Moments":
        known, step = self.known + other.known, other.mean - self.mean
        share = other.known / np.maximum(known, 1)
        return Moments(
            known,
            self.missing + other.missing,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            self.mean + step * share,
            self.squares + other.squares + step**2 * self.known * share,
        )

    @property
    def range(self) -> Floats:
        return np.concatenate([self.low, self.high])

    def variance(self, centre: Floats | None = None) -> Floats:
        """The mean square about `centre`, by default the mean, with the divisor n - 1."""
        shift = 0 if centre is None else self.known * (self.mean - centre) ** 2
        variance: Floats = (self.squares + shift) / np.maximum(self.known - 1, 1)
        return variance
