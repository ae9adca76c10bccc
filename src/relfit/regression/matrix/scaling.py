"""Bring very large and very small columns near 1, where their squares neither overflow nor vanish.

The divisors are powers of two, so no digit changes. Ordinary data is left alone.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from relfit.arrays import Floats
from relfit.errors import FitError
from relfit.formula import Block, BlockLayout, ModelFrame
from relfit.runtime import SpillBuffer

_MAX_UNSCALED_EXPONENT = 100
_MAX_EXPONENT_GAP = 965


@dataclass(frozen=True)
class Scaling:
    """The divisors of the model matrix's columns, (p,), and of the response."""

    columns: Floats
    response: float = 1.0
    """The divisor of the response and the offsets, in least squares."""

    def deviance(self, scaled: Floats | float) -> Floats:
        """A sum of squares in the response's own units. It may round to 0 or infinity."""
        with np.errstate(over="ignore"):
            return np.asarray(scaled * np.float64(self.response) * self.response)


def rescale(frame: ModelFrame, layout: BlockLayout, scale_response: bool) -> Scaling:
    """Divide the frame's blocks in place."""
    scaling = scaling_for(frame.magnitudes, layout, scale_response)
    values, response = _divisors(frame.magnitudes)[:-1], scaling.response
    if (values != 1).any() or response != 1:
        frame.placed.update(partial(SpillBuffer.map, change=partial(_divide, values, response)))
    return scaling


def scaling_for(magnitudes: Floats, layout: BlockLayout, scale_response: bool) -> Scaling:
    """Of blocks with these `Block.magnitudes`."""
    divisors = _divisors(magnitudes)
    values, response = divisors[:-1], float(divisors[-1]) if scale_response else 1.0
    columns = np.ones(layout.width + 1)
    columns[layout.dense] = values
    for slot in layout.slots:
        columns[slot.columns] = values[slot.value]
    if (np.abs(np.log2(values) - np.log2(response)) > _MAX_EXPONENT_GAP).any():
        raise FitError(
            "a column and the response differ in size by a factor of 1e290 or more, so a double "
            "cannot hold the coefficient. Rescale one of them."
        )
    return Scaling(columns[:-1], response)


def row_norms(rows: Floats) -> Floats:
    """The Euclidean norm of each row, without overflow or underflow."""
    with np.errstate(all="ignore"):
        norms: Floats = np.sqrt(np.einsum("ij,ij->i", rows, rows))
        extreme = (norms < 1e-140) | (norms > 1e140)
        norms[extreme] = np.hypot.reduce(rows[extreme], axis=1, initial=0)
    return norms


def signed_norms(rows: Floats, signs: Floats | None) -> Floats:
    """√Σ s x² of each row x, and NaN where that sum is negative. No signs s means ones."""
    if signs is None:
        return row_norms(rows)
    return root_of_difference(row_norms(rows[:, signs > 0]), row_norms(rows[:, signs < 0]))


def root_of_difference(a: Floats, b: Floats) -> Floats:
    """√(a² - b²), without overflow."""
    with np.errstate(invalid="ignore"):
        return np.asarray(np.sqrt(a - b) * np.sqrt(a + b))


def _divisors(magnitudes: Floats) -> Floats:
    exponents = np.frexp(magnitudes)[1] - 1
    return np.ldexp(1.0, np.where(np.abs(exponents) > _MAX_UNSCALED_EXPONENT, exponents, 0))


def _divide(values: Floats, response: float, block: Block) -> Block:
    return replace(
        block,
        values=block.values / values[:, None],
        response=block.response / response,
        offset=None if block.offset is None else block.offset / response,
    )
