"""Bring the response into the form that a family takes, and check it."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from relfit.errors import DataError, FitError, some_of, warn
from relfit.formula import Block, Design, ModelFrame, Response
from relfit.regression.likelihoods.base import Family
from relfit.regression.likelihoods.families import Binomial, Poisson, QuasiBinomial
from relfit.regression.matrix.rows import prior_weights
from relfit.runtime import SpillBuffer, Sums

_MAX_MEAN = 1e75
_MIN_LOG_MEAN = 1e-13  # As in R, the log link gives no mean below 2e-16.


@dataclass(frozen=True)
class ResponseSummary:
    """Counts and weighted totals of the response, from one pass."""

    nobs: int
    """Rows of positive weight."""
    weight: float
    mean: float
    has_multiple_trials: bool
    """Whether a `cbind` response has a row of more than one trial."""
    fractional: int
    """Rows whose counts should be whole numbers, and are not."""


def summarise_response(frame: ModelFrame, family: Family) -> ResponseSummary:
    """Encode the response in the frame's blocks, check it against the family, and summarise it."""
    response = response_of(frame.design)
    if response.kind == "factor" and not isinstance(family, QuasiBinomial):
        raise FitError(
            f"the response {response.label} is a factor, with levels {some_of(response.levels)}, "
            f"and the {family.name} family needs numbers. For two classes, use the binomial family."
        )
    if response.kind in ("factor", "matrix"):
        frame.placed.update(
            partial(SpillBuffer.map, change=partial(encode_response, response, family))
        )
    return response_totals(frame, family)


def response_totals(frame: ModelFrame, family: Family) -> ResponseSummary:
    """Of a response that is encoded already."""
    response = response_of(frame.design)
    sums = frame.placed.sum(partial(_sum_response, response.label, family))
    if round(sums["nobs"]) == 0:
        raise DataError("every row has a weight of zero, so there is nothing to fit")
    mean = float(sums["total"] / sums["weight"])
    _require_usable_size(response, family, mean)
    return ResponseSummary(
        nobs=round(sums["nobs"]),
        weight=float(sums["weight"]),
        mean=mean,
        has_multiple_trials=round(sums["multiple_trials"]) > 0,
        fractional=round(sums["fractional"]),
    )


def _require_usable_size(response: Response, family: Family, mean: float) -> None:
    """Refuse a mean whose powers would overflow or vanish. Least squares rescales its own."""
    if family.least_squares or isinstance(family, QuasiBinomial) or mean <= 0:
        return
    if not (_MIN_LOG_MEAN if family.link.name == "log" else 1 / _MAX_MEAN) < mean < _MAX_MEAN:
        raise FitError(
            f"the response {response.label} has a mean of {mean:.3g}, at which the {family.name} "
            f"family with the {family.link.name} link cannot compute. Change its unit."
        )


def response_of(design: Design) -> Response:
    if design.response is None:
        raise FitError(f"the formula {design.formula!r} needs a response to the left of its ~")
    return design.response


def warn_about_response(design: Design, family: Family, summary: ResponseSummary) -> None:
    response = response_of(design)
    if response.kind == "factor" and len(response.levels) > 2:
        warn(
            f"the response {response.label} has {len(response.levels)} levels: as in R, "
            f"{response.levels[0]!r} counts as failure and all the others as success"
        )
    if summary.fractional:
        what = "counts" if isinstance(family, Poisson) else "successes (share × weight)"
        warn(
            f"{summary.fractional:,} rows of {response.label} have {what} that are not whole "
            f"numbers. The estimates stand but the AIC does not; quasi{family.name} allows them."
        )


def encode_response(response: Response, family: Family, block: Block) -> Block:
    """A factor becomes 0 and 1. `cbind` becomes (share, trials), with weights × trials."""
    label = response.label
    if response.kind == "factor":
        return replace(block, response=(block.response > 0).astype(np.float64))
    if len(block.response) == 1:
        return block
    if len(block.response) != 2 or not isinstance(family, QuasiBinomial):
        raise FitError(
            f"the response {label} has {len(block.response)} columns. Only a binomial family "
            "takes more than one, as cbind(successes, failures)."
        )
    if (lowest := block.response.min(initial=0)) < 0:
        raise DataError(f"the response {label} holds a negative count, {lowest:g}")
    trials = block.response.sum(axis=0)
    share = block.response[0] / np.where(trials > 0, trials, 1)
    return replace(block, response=np.array([share, trials]), weights=prior_weights(block) * trials)


def _sum_response(label: str, family: Family, blocks: SpillBuffer[Block]) -> Sums:
    sums = dict.fromkeys(("nobs", "weight", "total", "fractional", "multiple_trials"), 0.0)
    for block in blocks:
        y, weights = block.response[0], prior_weights(block)
        if weights.min(initial=0) < 0:
            raise DataError(f"weights must not be negative, but one is {weights.min():g}")
        if len(outside := y[~family.supports(y)]):
            raise DataError(
                f"the {family.name} family needs a response that is {family.support}, but "
                f"{label} holds {outside[0]:g}. Correct the data, or choose another family."
            )
        sums["nobs"] += int(np.count_nonzero(weights))
        sums["weight"] += weights.sum()
        sums["total"] += weights @ y
        sums["multiple_trials"] += bool((block.response[1:] > 1).any())
        if isinstance(family, Binomial | Poisson):
            counts = y if isinstance(family, Poisson) else y * weights
            sums["fractional"] += int(np.count_nonzero(np.abs(counts - counts.round()) > 1e-3))
    return sums
