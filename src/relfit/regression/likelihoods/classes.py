"""What likelihoods share whose response is a class, or a count for each class."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from relfit.arrays import Floats, Mask
from relfit.errors import DataError, FitError, some_of
from relfit.formula import Block, Design, ModelFrame, ModelSpec
from relfit.regression.likelihoods.interface import ModelRows
from relfit.regression.likelihoods.response import ResponseSummary, response_of
from relfit.regression.likelihoods.rowwise import RowLikelihood
from relfit.regression.likelihoods.sample_start import fit_to_sample
from relfit.regression.matrix.rows import chunks, prior_weights, with_offset
from relfit.runtime import SpillBuffer, Sums

# Numbers are measurements if more than this many are distinct, and most occur once or twice.
_MAX_RARE_CLASSES = 30


@dataclass(frozen=True)
class ClassLikelihood(RowLikelihood):
    """`Block.response` holds each row's class, (1, n), or its share of each class, (classes, n)."""

    classes: tuple[str, ...] = ()
    totals: tuple[float, ...] = ()
    """The weight of each class. A loaded model has none."""
    offset_totals: tuple[float, ...] = ()
    """Each class's weighted sum of `own_offsets`, which the start takes out of the intercepts."""

    def spec(self, given: ModelSpec) -> ModelSpec:
        return replace(given, classes=True)

    def for_design(self, design: Design) -> Self:
        """With the design's classes. Raises if this model cannot have such a design."""
        response, expressions = response_of(design), design.variables.expressions
        classes = response.levels
        if response.kind == "matrix":
            names = expressions[response.label].suffixes
            classes = tuple(name or str(k + 1) for k, name in enumerate(names))
            if len(set(classes)) < len(classes):
                raise FitError(f"the columns of {response.label} need distinct names")
        elif response.kind != "factor":
            raise FitError(f"the response {response.label} cannot also stand on the right of ~")
        if len(classes) < 2:
            raise DataError(
                f"the response {response.label} has only the class {classes[0]!r} in the "
                "complete rows, so there is nothing to predict"
            )
        return replace(self, classes=classes)

    def prepare(self, frame: ModelFrame) -> tuple[Self, ResponseSummary]:
        own, response = self.for_design(frame.design), response_of(frame.design)
        label, count = response.label, len(own.classes)
        if response.kind == "matrix":
            frame.placed.update(partial(SpillBuffer.map, change=partial(to_shares, label)))
        sums = frame.placed.sum(own._sum_classes)
        rows, weight = round(float(sums["rows"])), float(sums["totals"].sum())
        if not rows:
            raise DataError("every row has a weight of zero, so there is nothing to fit")
        is_number = frame.design.variables.expressions[label].by_number
        if is_number and count > max(_MAX_RARE_CLASSES, max(rows, weight) / 2):
            raise FitError(
                f"the response {label} has {count:,} values in {rows:,} rows, as a measurement "
                "has. Fit it with lm or glm, or put it in bands with cut()."
            )
        if empty := [own.classes[k] for k in np.flatnonzero(sums["present"].round() == 0)]:
            raise DataError(
                f"in the response {label}, {some_of(empty)} has no weight in any row, so it "
                "cannot be fitted. Leave it out."
            )
        summary = ResponseSummary(rows, weight, 0.0, has_multiple_trials=False, fractional=0)
        totals, offsets = (tuple(sums[name].tolist()) for name in ("totals", "offsets"))
        return replace(own, totals=totals, offset_totals=offsets), summary

    def observations(self, response: ResponseSummary) -> float:
        """The total weight: as in R, weights count cases."""
        whole = round(response.weight)
        return whole if abs(response.weight - whole) < 1e-12 * whole < 1e3 else response.weight

    def first_iterate(self, rows: ModelRows, solved: Floats, aliased: Mask) -> Floats:
        return fit_to_sample(self, rows, self.aliased_parameters(rows, aliased))

    def null_deviance(self, rows: ModelRows) -> float | None:
        design, totals = rows.frame.design, np.array(self.totals)
        if design.has_offset or not design.intercept:
            return None
        return float(-2 * totals @ np.log(totals / totals.sum()))

    @abstractmethod
    def log_probabilities(self, block: Block, eta: Floats, extras: Floats) -> Floats:
        """Of each class, (classes, n), from `eta`, (k, n)."""

    def own_offsets(self, block: Block) -> Floats:
        """What the offset adds to each class's predictor: (classes, n), or (n,) for all."""
        return with_offset(block, np.zeros(len(block)))

    def _sum_classes(self, blocks: SpillBuffer[Block]) -> Sums:
        count = len(self.classes)
        rows, (totals, present, offsets) = 0, np.zeros((3, count))
        for block in blocks:
            weights = prior_weights(block)
            if weights.min() < 0:
                raise DataError(f"weights must not be negative, but one is {weights.min():g}")
            rows += int(np.count_nonzero(weights))
            totals += (own := class_totals(block, count, weights))
            present += own > 0  # Whole counts, so that a gradient code's rounding hides no zero.
            for part in chunks([block], self.chunk_rows()) if block.offset is not None else ():
                offsets += (class_shares(part, count) * self.own_offsets(part)) @ prior_weights(
                    part
                )
        return {"rows": float(rows), "totals": totals, "present": present, "offsets": offsets}


def to_shares(label: str, block: Block) -> Block:
    """Counts become shares of their row's total, which multiplies its weight."""
    if (lowest := block.response.min(initial=0)) < 0:
        raise DataError(f"the response {label} holds a negative count, {lowest:g}")
    trials = block.response.sum(axis=0)
    shares = block.response / np.where(trials > 0, trials, 1)
    return replace(block, response=shares, weights=prior_weights(block) * trials)


def class_shares(block: Block, count: int) -> Floats:
    """(classes, n), with a single 1 for a row that has one class."""
    if len(block.response) > 1:
        return block.response
    shares: Floats = (block.response == np.arange(count)[:, None]).astype(float)
    return shares


def class_totals(block: Block, count: int, weights: Floats) -> Floats:
    if len(block.response) > 1:
        return block.response @ weights
    return np.bincount(block.response[0].astype(np.intp), weights, count).astype(float)
