"""What a family makes of one block's rows. Everything here runs on the workers."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from relfit.arrays import Floats, Indices
from relfit.formula.blocks import Block
from relfit.regression.families import Family
from relfit.regression.links import EPSILON

_EDGE = 2 * EPSILON


@dataclass(frozen=True)
class Working:
    """The quantities of iteratively reweighted least squares, a value a row."""

    mu: Floats
    deviance: float
    """Their total; NaN if a mean lies outside the family's range."""
    weights: Floats
    scores: Floats
    """Minus half the derivative of a row's deviance by its eta."""


def working(family: Family, y: Floats, prior: Floats | None, eta: Floats) -> Working:
    """Linearise the family at `eta`, which includes the offset. No `prior` means ones."""
    link = family.link
    with np.errstate(all="ignore"):
        mu = link.inverse(eta)
        variance = family.variance(mu)
        if link.name == family.canonical:
            weights, scores = variance, y - mu
        else:
            slope = link.slope(eta, mu)
            gain = slope / variance
            weights, scores = gain * slope, gain * (y - mu)
        if prior is not None:
            weights, scores = prior * weights, prior * scores
        (low, high), least, most = family.mean_range, mu.min(), mu.max()
        if family.separable and (least < low + _EDGE or most > high - _EDGE):
            # The link holds these means off the edge. Their pull would be an artefact of that,
            # and enough of them would fake a finite optimum where the classes are separated.
            fitted = ((y == low) | (y == high)) & (np.abs(y - mu) < _EDGE)
            weights, scores = np.where(fitted, 0, weights), np.where(fitted, 0, scores)
        valid = low < least and most < high and not (link.positive_eta and eta.min() <= 0)
        deviance = weighted_sum(prior, family.deviance(y, mu)) if valid else np.nan
        return Working(mu, deviance, weights, scores)


def weighted_sum(weights: Floats | None, values: Floats) -> float:
    return float(values.sum() if weights is None else weights @ values)


def counted_weights(block: Block, copies: Floats | int) -> Floats | None:
    """How much each row of `distinct` counts, or None if each counts once."""
    if isinstance(copies, int):
        return block.weights
    return copies if block.weights is None else block.weights * copies


def prior_weights(block: Block) -> Floats:
    return np.ones(len(block)) if block.weights is None else block.weights


def with_offset(block: Block, eta: Floats) -> Floats:
    return eta if block.offset is None else eta + block.offset


def distinct(block: Block) -> tuple[Block, Floats | int]:
    """The rows that a sum must visit, and how many times each counts."""
    if block.copies is None:
        return block, 1
    firsts = np.flatnonzero(block.copies)
    return take(block, firsts), block.copies[firsts].astype(float)


def take(block: Block, rows: Indices) -> Block:
    """These rows of a block."""
    arrays: dict[str, Any] = {
        name: value.take(rows, axis=-1)
        for name, value in vars(block).items()
        if isinstance(value, np.ndarray)
    }
    return replace(block, **arrays)
