"""Bring very large and very small columns near 1, where their squares neither overflow nor vanish.

The divisors are powers of two, so no digit changes. Ordinary data is left alone.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from relfit.arrays import Floats
from relfit.errors import FitError
from relfit.formula import Block, BlockLayout, ModelFrame
from relfit.regression.families import Family
from relfit.runtime import SpillBuffer

_ORDINARY_BITS = 100
_MAX_BITS = 965


@dataclass(frozen=True)
class Units:
    """What the placed rows were divided by."""

    columns: Floats
    response: float = 1.0
    """The divisor of the response and the offsets, in least squares."""

    def of_coefficients(self) -> Floats:
        return self.response / self.columns

    def deviance(self, scaled: Floats | float) -> Floats:
        """A sum of squares in the response's own units. It may round to 0 or infinity."""
        with np.errstate(over="ignore"):
            return np.asarray(scaled * np.float64(self.response) * self.response)


def rescale(frame: ModelFrame, layout: BlockLayout, family: Family) -> Units:
    """Divide the frame's blocks in place."""
    divisors = _divisors(frame.magnitudes)
    values, response = divisors[:-1], float(divisors[-1]) if family.least_squares else 1.0
    if (values != 1).any() or response != 1:
        frame.placed.update(partial(SpillBuffer.map, change=partial(_divided, values, response)))
    columns = np.ones(layout.width + 1)
    columns[layout.dense] = values
    for slot in layout.slots:
        columns[slot.columns] = values[slot.value]
    if (np.abs(np.log2(values) - np.log2(response)) > _MAX_BITS).any():
        raise FitError(
            "a column and the response differ in size by a factor of 1e290 or more, so a double "
            "cannot hold the coefficient. Rescale one of them."
        )
    return Units(columns[:-1], response)


def lengths(rows: Floats) -> Floats:
    """The Euclidean length of each row, at any scale."""
    with np.errstate(all="ignore"):
        found: Floats = np.sqrt(np.einsum("ij,ij->i", rows, rows))
        extreme = (found < 1e-140) | (found > 1e140)
        found[extreme] = np.hypot.reduce(rows[extreme], axis=1, initial=0)
    return found


def _divisors(magnitudes: Floats) -> Floats:
    exponents = np.frexp(magnitudes)[1] - 1
    return np.ldexp(1.0, np.where(np.abs(exponents) > _ORDINARY_BITS, exponents, 0))


def _divided(values: Floats, response: float, block: Block) -> Block:
    return replace(
        block,
        values=block.values / values[:, None],
        response=block.response / response,
        offset=None if block.offset is None else block.offset / response,
    )
