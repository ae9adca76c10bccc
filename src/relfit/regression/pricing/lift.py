"""How well a model ranks risks: lift and Gini's index, from totals by predicted rate."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from relfit.arguments import whole
from relfit.arrays import Floats
from relfit.errors import DataError, FitError
from relfit.regression.prediction.batches import ScoringData
from relfit.regression.pricing.exposure import axis_labels, row_totals
from relfit.regression.report import formatting
from relfit.regression.result import FitResult

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_RATES = 500_000
_MAX_BINS = 10_000
_CURVE_POINTS = 501
# Rates that agree but for so many last bits are ties, which rounding must not put in order.
_NOISY_BITS = 20


@dataclass(frozen=True, eq=False, repr=False)
class Lift:
    """What `Model.lift` returns."""

    table: pa.Table
    """A row for each bin, from the lowest predicted rate up: bin, weight, actual, expected."""
    gini: float
    """1 less twice the area under the curve of the actual total's share against the exposure's."""
    _curve: Floats
    _fit: FitResult
    _exposure: str | None

    def plot(self) -> Figure:
        """Actual and expected in each bin, and the Lorenz curve."""
        from relfit.regression.pricing import plots

        labels = axis_labels(self._fit, self._exposure)
        return plots.lift(self._fit, self.table, self._curve, self.gini, labels)

    def __repr__(self) -> str:
        bins = (columns := self.table.to_pydict()).pop("bin")
        texts: dict[str, Any] = {
            name: formatting.format_column(x, 4) for name, x in columns.items()
        }
        return "\n".join([*formatting.table(list(map(str, bins)), texts), f"Gini: {self.gini:.4f}"])


def lift(fit: FitResult, data: ScoringData, exposure: str | None, bins: int) -> Lift:
    whole("bins", bins, 1, _MAX_BINS)
    sums = np.pad(_totals_by_rate(fit, data, exposure).cumsum(axis=1), ((0, 0), (1, 0)))
    if not sums[0, -1] > 0:
        raise FitError("the data has no complete rows with any exposure")
    shares = sums[0] / sums[0, -1]
    # Rows of one rate that straddle a bin's edge are shared out in proportion.
    weight, actual, expected = np.diff(
        [np.interp(np.arange(bins + 1) / bins, shares, x) for x in sums]
    )
    columns = {"bin": np.arange(1, bins + 1), "weight": weight}
    table = pa.table(columns | {"actual": actual / weight, "expected": expected / weight})
    lorenz = sums[1] / sums[1, -1] if sums[1, -1] > 0 else np.full(len(shares), np.nan)
    gini = float(1 - np.diff(shares) @ (lorenz[1:] + lorenz[:-1]))
    curve = np.interp(np.linspace(0, 1, _CURVE_POINTS), shares, lorenz)
    return Lift(table, gini, curve, fit, exposure)


def _totals_by_rate(fit: FitResult, data: ScoringData, exposure: str | None) -> Floats:
    """Weight, actual and expected, (3, rates), from the lowest rate up.

    Where there are too many rates, neighbours merge: their last bits are dropped.
    """
    keys, totals, dropped = [np.empty(0, np.int64)], [np.empty((3, 0))], _NOISY_BITS
    for _, *sums in row_totals(fit, data, exposure):
        weight, actual, expected = sums
        if actual[weight == 0].any():
            raise DataError(f"a row has a response, but its exposure {exposure} is 0")
        kept = weight > 0
        bits = (expected[kept] / weight[kept]).view(np.int64)
        # Doubles sort as their bits do, but the negative ones in reverse.
        keys.append(np.where(bits < 0, np.iinfo(np.int64).min - bits, bits))
        totals.append(np.compress(kept, sums, axis=1))
        if sum(map(len, keys)) > 2 * _MAX_RATES:
            keys, totals = _merged(keys, totals, dropped)
            while len(keys[0]) > _MAX_RATES:
                keys, totals = _merged(keys, totals, dropped := dropped + 1)
    return _merged(keys, totals, dropped)[1][0]


def _merged(
    keys: list[NDArray[np.int64]], totals: list[Floats], dropped: int
) -> tuple[list[NDArray[np.int64]], list[Floats]]:
    # A small shift keeps a round rate, such as 0.5, off the edge between two keys.
    coarse = (np.concatenate(keys) + (1 << _NOISY_BITS - 1)) >> dropped
    distinct, index = np.unique(coarse, return_inverse=True)
    sums = [np.bincount(index, row, len(distinct)) for row in np.hstack(totals)]
    return [distinct << dropped], [np.array(sums, float)]
