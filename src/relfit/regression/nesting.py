"""Whether one model lies within another, on the same rows, and as what hypothesis."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from relfit.errors import DataError, FitError, some_of
from relfit.formula import Block, BlockLayout, Design, ModelFrame
from relfit.formula.columns import Column
from relfit.formula.frame import weights_column
from relfit.io import Part
from relfit.regression.budget import make_room
from relfit.regression.measures import measure
from relfit.regression.problem import Problem
from relfit.regression.solvers.basis import ALIASED, find_basis
from relfit.regression.wald import Hypothesis
from relfit.runtime import SpillBuffer

if TYPE_CHECKING:
    from relfit.regression.model import Model

_WITHIN_SPAN = 1e-7**2  # R's tolerance in lm
_ROUNDING = 1e-9


def restriction(small: Model, large: Model) -> Hypothesis:
    """What `small` claims of the coefficients of `large`. Raises unless it is a special case."""
    return _by_names(small, large) or _by_rows(small, large)


def _by_names(small: Model, large: Model) -> Hypothesis | None:
    """The usual case, which needs no data: the same columns of the same rows, and some more."""
    ours, theirs = small._design, large._design
    if set(ours.variables.terms.offsets) != set(theirs.variables.terms.offsets):
        return None
    if not {term.variables for term in ours.terms} <= {term.variables for term in theirs.terms}:
        return None
    if not ours.variables.learned.items() <= theirs.variables.learned.items():
        return None
    places = {name: j for j, name in enumerate(_column_keys(theirs))}
    kept, tested = ~np.isnan(small._beta), ~np.isnan(large._beta)
    shared = np.array([places.get(name, -1) for name in _column_keys(ours)], int)[kept]
    if len(places) < len(tested) or (shared < 0).any() or not tested[shared].all():
        return None
    comparable = ours.intercept == theirs.intercept and small.theta == large.theta
    if comparable and not math.isclose(small.null_deviance, large.null_deviance, rel_tol=1e-6):
        return None
    if small._signature is not None and large._signature is not None:
        signatures = small._signature[kept], large._signature[shared]
        if not np.allclose(*signatures, rtol=_ROUNDING, atol=_ROUNDING):
            return None
    tested[shared] = False
    return Hypothesis(tested)


def _column_keys(design: Design) -> list[frozenset[str]]:
    """The columns' names, but with a:b the same as b:a."""
    return [frozenset(name.split(":")) for name in design.names]


def _by_rows(small: Model, large: Model) -> Hypothesis:
    """Regress the small model's columns, and the difference in offsets, on the large model's."""
    if large._inputs is None:
        raise _refusal(
            small,
            large,
            "their terms or their rows differ, and a loaded model has no data in which to check "
            "that one is a special case of the other. Fit the larger one again",
        )
    first, kept = len(large._beta), ~np.isnan(large._beta)
    with _side_by_side(small, large) as problem:
        beta = np.concatenate([np.zeros(first), np.nan_to_num(small._beta), [1]])
        deviance = measure(problem, problem.from_design_basis(beta), 0, 0.0).deviance
        noise = _ROUNDING**2 * small.null_deviance
        if not math.isclose(deviance, small.deviance, rel_tol=1e-6, abs_tol=noise):
            raise _other_rows(small, large)
        excluded = np.isnan(np.concatenate([large._beta, small._beta, [0]]))
        is_small = np.arange(problem.width) >= first
        basis = find_basis(problem, excluded, np.where(is_small, _WITHIN_SPAN, ALIASED))
    if outside := np.flatnonzero(~basis.aliased[first:]).tolist():
        names = some_of([*small._design.names, "its offset"][j] for j in outside)
        raise _refusal(
            small,
            large,
            f"they are not nested, as the second cannot reproduce {names} of the first. "
            "Compare their aic, or test each against a model that has the terms of both",
        )
    vectors = basis.problem.unsubstituted(basis.null_vectors) / problem.units.columns[:, None]
    # The columns of `vectors` end with the offsets', unless the two models have the same.
    count = small.nobs - small.df_residual
    has_offset = vectors.shape[1] > count
    centre = -vectors[:first, -1][kept] / vectors[-1, -1] if has_offset else 0.0
    return Hypothesis(kept, vectors[:first, :count][kept], centre)


@contextmanager
def _side_by_side(small: Model, large: Model) -> Iterator[Problem]:
    """The large model's rows, with its columns, the small one's, and the offsets' difference."""
    inputs, designs = large._required_inputs(), (large._design, small._design)
    columns = [*designs[0].columns(response=True), *designs[1].columns(), inputs.weights]
    names = list(dict.fromkeys(filter(None, columns)))
    if not set(names) <= set(inputs.source.names):
        raise _other_rows(small, large)
    load = partial(_load, *designs, weights_column(inputs.source, inputs.weights))
    loaders = [
        partial(load, part) for part in inputs.source._parts(names, inputs.threads.partitions)
    ]
    try:
        placed = inputs.threads.place(loaders, memory_limit=inputs.memory_limit)
    except DataError as error:
        raise _other_rows(small, large) from error
    with placed:
        found = placed.gather(lambda buffer: [(len(block), block.magnitudes()) for block in buffer])
        blocks = [block for part in found for block in part]
        if not blocks:
            raise _other_rows(small, large)
        rows, magnitudes = zip(*blocks, strict=True)
        frame = ModelFrame(large._design, placed, sum(rows), 0, [], np.max(magnitudes, axis=0))
        problem = Problem.of(frame, small._family, _joint_layout(*designs))
        make_room(problem, inputs, "irls", penalised=False)
        yield problem


def _load(
    large: Design, small: Design, weights: Column | None, part: Part, buffer: SpillBuffer[Block]
) -> SpillBuffer[Block]:
    for batch in part.batches():
        block, complete = large.encode(batch, response=True, weights=weights)
        if not len(block):
            continue
        other, complete = small.encode(batch.filter(complete))
        if not complete.all():
            raise DataError("the smaller model's columns are missing in some of these rows")
        ours, theirs = (
            np.zeros(len(block)) if x.offset is None else x.offset for x in (other, block)
        )
        gap = np.where(np.isclose(ours, theirs, rtol=1e-12, atol=1e-14), 0, ours - theirs)
        values, codes = np.vstack([block.values, other.values, gap]), [block.codes, other.codes]
        buffer.append(replace(block, values=values, codes=np.vstack(codes)))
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


def _other_rows(small: Model, large: Model) -> FitError:
    return _refusal(
        small,
        large,
        "they were not fitted to the same rows. Fit both to one table, without the rows in which "
        "a variable of either is missing",
    )


def _refusal(small: Model, large: Model, reason: str) -> FitError:
    return FitError(f"{small.formula!r} and {large.formula!r} cannot be compared: {reason}.")
