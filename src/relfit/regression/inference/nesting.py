"""Check that one model is nested in another, on the same rows."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from relfit.arrays import Floats
from relfit.errors import DataError, FitError, some_of
from relfit.formula import Block, BlockLayout, Design, ModelFrame
from relfit.formula.reading import place_rows
from relfit.io import Part
from relfit.regression.inference.goodness_of_fit import goodness_of_fit
from relfit.regression.inference.wald import Hypothesis
from relfit.regression.matrix.operator import MatrixOperator
from relfit.regression.matrix.rows import with_offset
from relfit.regression.result import FitResult, RegressionResult
from relfit.regression.solvers.absorption import absorb
from relfit.regression.solvers.basis import ALIAS_TOLERANCE, find_basis
from relfit.regression.solvers.problem import FitProblem
from relfit.regression.training_data import TrainingData
from relfit.runtime import SpillBuffer

_SPAN_TOLERANCE = 1e-7**2  # R's tolerance in lm
_ROUNDING = 1e-9
_DIFFERENT_ROWS = (
    "they were not fitted to the same rows. Fit both to one table, without the rows in which "
    "a variable of either is missing"
)


class _IncomparableError(Exception):
    """Holds the reason."""


def nesting_hypothesis(
    small: RegressionResult, large: RegressionResult, training: TrainingData | None
) -> Hypothesis:
    """The constraint on `large`'s coefficients that gives `small`. Raises if there is none."""
    try:
        return _by_names(small, large) or _by_rows(small, large, training)
    except _IncomparableError as reason:
        formulas = f"{small.design.formula!r} and {large.design.formula!r}"
        raise FitError(f"{formulas} cannot be compared: {reason}.") from reason.__cause__


def _by_names(small: RegressionResult, large: RegressionResult) -> Hypothesis | None:
    """The usual case, which needs no data: `large` has the columns of `small`, and more."""
    ours, theirs = small.design, large.design
    if set(ours.variables.terms.offsets) != set(theirs.variables.terms.offsets):
        return None
    if not {term.variables for term in ours.terms} <= {term.variables for term in theirs.terms}:
        return None
    if set(ours.effects) != set(theirs.effects):
        return None
    if not ours.variables.learned.items() <= theirs.variables.learned.items():
        return None
    indices = {name: j for j, name in enumerate(_column_keys(theirs))}
    kept, tested = (~np.isnan(_by_column(fit)) for fit in (small, large))
    shared = np.array([indices.get(name, -1) for name in _column_keys(ours)], int)[kept]
    if len(indices) < len(tested) or (shared < 0).any() or not tested[shared].all():
        return None
    thetas = {getattr(fit, "theta", None) for fit in (small, large)}
    comparable = ours.intercept == theirs.intercept and len(thetas) == 1
    if comparable and not math.isclose(small.null_deviance, large.null_deviance, rel_tol=1e-6):
        return None
    if small.fingerprint is not None and large.fingerprint is not None:
        fingerprints = small.fingerprint[kept], large.fingerprint[shared]
        if not np.allclose(*fingerprints, rtol=_ROUNDING, atol=_ROUNDING):
            return None
    tested[shared] = False
    return Hypothesis(tested)


def _by_column(fit: RegressionResult) -> Floats:
    """A coefficient for each column of the design, as the last predictor has them."""
    by_predictor: Floats = fit.likelihood.split(fit.likelihood.to_parameters(fit.beta))[0]
    return by_predictor[-1, :]


def _column_keys(design: Design) -> list[frozenset[str]]:
    """The columns' names, but with a:b the same as b:a."""
    return [frozenset(name.split(":")) for name in design.names]


def _by_rows(
    small: RegressionResult, large: RegressionResult, training: TrainingData | None
) -> Hypothesis:
    """Regress the small model's columns, and the difference in offsets, on the large model's.

    The small model's absorbed effects count among its offsets.
    """
    if training is None:
        raise _IncomparableError(
            "their terms or their rows differ, and a loaded model has no data in which to check "
            "that one is a special case of the other. Fit the larger one again"
        )
    if large.sparse_covariance:
        raise _IncomparableError(
            "their terms or their rows differ, and the second is too wide to check that the first "
            "is a special case of it. "
            "Absorb a factor that both have, as in y ~ x | firm, or raise memory_limit"
        )
    offsets = [(fit.design, fit.design.variables.terms.offsets) for fit in (small, large)]
    has_matrix = any(x.variables.expressions[y].width > 1 for x, labels in offsets for y in labels)
    if has_matrix and offsets[0][1] != offsets[1][1]:
        raise _IncomparableError("their offsets differ. Give both the same")
    ours, theirs = _by_column(small), _by_column(large)
    first, kept = len(theirs), ~np.isnan(theirs)
    with _joint_problem(small, large, training) as problem:
        coefficients, extras = small.likelihood.split(small.parameters)
        beta = np.pad(coefficients, [(0, 0), (first, 1)])
        beta[-1, -1] = 1
        beta = problem.from_design_basis(np.append(beta, extras))
        if isinstance(small, FitResult):
            deviance = goodness_of_fit(problem, beta, 0, 0.0).deviance
        else:
            deviance = problem.evaluate(beta, None).deviance + problem.likelihood.saturated_deviance
        noise = _ROUNDING**2 * abs(small.null_deviance)
        if not math.isclose(deviance, small.deviance, rel_tol=1e-6, abs_tol=noise):
            raise _IncomparableError(_DIFFERENT_ROWS)
        excluded = np.isnan(np.concatenate([theirs, ours, [0]]))
        is_small = np.arange(problem.width) >= first
        basis = find_basis(problem, excluded, np.where(is_small, _SPAN_TOLERANCE, ALIAS_TOLERANCE))
    if outside := np.flatnonzero(~basis.aliased[first:]).tolist():
        last = "the effects or offset" if small.design.effects else "its offset"
        names = some_of([*small.design.names, last][j] for j in outside)
        raise _IncomparableError(
            f"they are not nested, as the second cannot reproduce {names} of the first. "
            "Compare their aic, or test each against a model that has the terms of both"
        )
    vectors = basis.problem.undo_substitutions(basis.null_vectors)
    vectors /= problem.scaling.columns[:, None]
    # The columns of `vectors` end with the offsets', unless the two models have the same.
    count = np.count_nonzero(~np.isnan(ours))
    has_offset = vectors.shape[1] > count
    centre = -vectors[:first, -1][kept] / vectors[-1, -1] if has_offset else 0.0
    return Hypothesis(kept, vectors[:first, :count][kept], centre)


@contextmanager
def _joint_problem(
    small: RegressionResult, large: RegressionResult, training: TrainingData
) -> Iterator[FitProblem]:
    """The large model's rows, with its columns, the small one's, and the offsets' difference."""
    designs = large.design, small.design
    source = large.design.training_source(training.source)
    columns = large.design.columns(response=True), large.design.subset_columns()
    names = list(dict.fromkeys(chain(*columns, small.design.columns())))
    if not set(names) <= set(source.names):
        raise _IncomparableError(_DIFFERENT_ROWS)
    load = partial(_load_joint_blocks, large.design, small)
    try:
        placed = place_rows(source, names, load, training.threads, training.memory_limit)
    except DataError as error:
        raise _IncomparableError(_DIFFERENT_ROWS) from error
    with placed:
        found = placed.gather(lambda buffer: [(len(block), block.magnitudes()) for block in buffer])
        blocks = [block for part in found for block in part]
        if not blocks:
            raise _IncomparableError(_DIFFERENT_ROWS)
        rows, magnitudes = zip(*blocks, strict=True)
        frame = ModelFrame(large.design, placed, sum(rows), 0, [], np.max(magnitudes, axis=0))
        problem = FitProblem.from_frame(frame, small.likelihood, _joint_layout(*designs))
        problem = absorb(problem, training.budget)
        training.budget.reserve(problem, "irls", penalised=False)
        yield problem


def _load_joint_blocks(
    large: Design, small: RegressionResult, index: int, part: Part, buffer: SpillBuffer[Block]
) -> SpillBuffer[Block]:
    matrix = MatrixOperator(small.design.layout_with_effects, rows=0)
    levels = np.empty(0) if small.effects is None else np.nan_to_num(small.effects)
    effects = matrix.pack(np.append(np.zeros(small.design.layout.width), levels)[None])
    for whole in part.batches():
        batch = whole.filter(large.variables.selected(whole))
        block, complete = large.encode(batch, response=True)
        if not len(block):
            continue
        other, complete = small.design.encode(batch.filter(complete))
        if not complete.all():
            raise DataError("the smaller model's columns are missing in some of these rows")
        ours, theirs = (
            matrix.eta(other, effects)[0],
            with_offset(block, np.zeros((1, len(block))))[0],
        )
        offset_gap = np.where(np.isclose(ours, theirs, rtol=1e-12, atol=1e-14), 0, ours - theirs)
        values = np.vstack([block.values, other.values, offset_gap])
        buffer.append(replace(block, values=values, codes=np.vstack([block.codes, other.codes])))
    return buffer


def _joint_layout(large: Design, small: Design) -> BlockLayout:
    first, second = large.layout, small.layout
    codes, values = len(large.coding.cells.combinations), len(first.dense)
    slots = [
        replace(
            slot,
            code=slot.code + codes,
            value=slot.value + values if slot.value else 0,  # Row 0 is ones, and marks a dummy.
            columns=np.where(slot.columns < 0, -1, slot.columns + first.width),
        )
        for slot in second.slots
    ]
    width = first.width + second.width
    dense = np.append(first.dense, np.where(second.dense < 0, -1, second.dense + first.width))
    return BlockLayout(width + 1, np.append(dense, width), (*first.slots, *slots))
