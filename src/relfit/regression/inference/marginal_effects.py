"""Average marginal effects, with the delta method's standard errors.

Each is a weighted sum of the means of changed rows: at a level less at the first, or a central
difference. So its gradient is the same sum of d mu / d eta times those rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from relfit.arguments import choice
from relfit.arrays import Floats
from relfit.errors import FitError
from relfit.formula import Block, Design
from relfit.formula.columns import KINDS
from relfit.formula.inputs import ModelInput, model_inputs
from relfit.regression.inference.wald import zero_tests
from relfit.regression.matrix.operator import MatrixOperator
from relfit.regression.matrix.rows import prior_weights
from relfit.regression.prediction.batches import ScoringData
from relfit.regression.prediction.scoring import score_batches
from relfit.regression.result import FitResult

_STEP = 1e-4
_MIN_STEP = 1e-9
_JUMP = 0.01
_MAX_LEVELS = 1_000
_CHOOSE = "Name the others in variables=."


def marginal_effects(fit: FitResult, data: ScoringData, variables: object) -> pa.Table:
    """The table of `Model.marginal_effects`."""
    if fit.family.link.name != "identity":
        fit.refuse_effects("a marginal effect's standard error, under this link,")
    inputs, means = _chosen(fit.design, variables), _ChangedMeans(fit, data.source.size_hint or 0)
    names = [name for x in inputs for name in _names(x)]
    totals, weight = np.zeros((len(names), 1 + means.matrix.positions)), 0.0
    for rows in score_batches(fit, data, response=data.is_training):
        if len(rows.block) and inputs:
            batch, weights = rows.batch.filter(rows.mask), prior_weights(rows.block)
            totals += [row for x in inputs for row in means.effects(x, batch, rows.block, weights)]
        weight += prior_weights(rows.block).sum()
    if not weight:
        raise FitError("the data has no complete rows to average over")
    estimates, gradients = totals[:, 0] / weight, means.matrix.unpack(totals[:, 1:] / weight)
    errors = np.full(len(names), np.nan)
    if fit.has_errors:
        errors = np.where(np.isnan(estimates), np.nan, fit.errors_of(gradients[:, : len(fit.beta)]))
    tests = zero_tests(estimates, errors, fit.test_df)
    return pa.table({"term": pa.array(names, pa.string()), **tests})


def _names(x: ModelInput) -> list[str]:
    return [x.variables[0] + level for level in x.levels[1:]] if x.levels else [x.name]


def _chosen(design: Design, names: object) -> list[ModelInput]:
    known = model_inputs(design)
    given = known if names is None else names if isinstance(names, list | tuple) else [names]
    inputs, variables = [known[choice("variable", name, known)] for name in given], design.variables
    for x in inputs:
        if x.levels and len(x.levels) > _MAX_LEVELS:
            raise FitError(
                f"{x.name} has {len(x.levels):,} levels, too many to contrast. {_CHOOSE}"
            )
        if x.levels:
            continue
        if any(map(variables.is_factor, x.variables)):
            raise FitError(
                f"{x.name} enters as {' and '.join(x.variables)}, so it has neither a slope nor "
                f"the levels of one factor. {_CHOOSE}"
            )
        if (kind := variables.columns[x.name].kind) not in ("numeric", "integer"):
            raise FitError(f"a slope needs numbers, and {x.name} holds {KINDS[kind]}. {_CHOOSE}")
    return inputs


class _ChangedMeans:
    """Sums of a batch's means after a change. Each is a vector: the sum, and then its gradient."""

    def __init__(self, fit: FitResult, rows: int):
        self._fit, self.matrix = fit, MatrixOperator(fit.design.layout, rows=rows)
        self._whole = MatrixOperator(fit.design.layout_with_effects, rows=rows)
        self._packed = self._whole.pack(fit.stacked[None])

    def effects(
        self, x: ModelInput, batch: pa.RecordBatch, block: Block, weights: Floats
    ) -> Sequence[Floats]:
        with np.errstate(all="ignore"):
            if x.levels is None:
                return [self._slope(x.name, batch, weights)]
            changed = _at_each_level(self._fit.design, x.variables[0], block)
            first, *others = (self._total(each, weights)[0] for each in changed)
            return [total - first for total in others]

    def _slope(self, name: str, batch: pa.RecordBatch, weights: Floats) -> Floats:
        """By Richardson's extrapolation from central differences of two widths."""
        design, index = self._fit.design, batch.schema.get_field_index(name)
        values = design.variables.columns[name].evaluate(batch)
        # Steps shrink towards 0, where a logarithm bends fastest.
        sizes = np.abs(values)
        spread = float(values.std() or sizes.max() or 1)
        least = sizes.min(where=sizes > 0, initial=spread)
        steps = np.maximum(_STEP * np.clip(sizes, least, spread), _MIN_STEP * spread)
        steps = np.maximum(steps, 4 * np.spacing(sizes))
        totals, slopes = np.zeros((2, 1 + self.matrix.positions)), np.zeros((2, len(values)))
        for i, step in enumerate((steps, 2 * steps)):
            width = (values + step) - (values - step)
            for sign in 1, -1:
                moved = batch.set_column(index, name, pa.array(values + sign * step))
                block, complete = design.encode(moved)
                if not complete.all():
                    raise FitError(
                        f"there is no slope where {name} is {values[~complete][0]:g}. {_CHOOSE}"
                    )
                total, mu = self._total(block, sign * weights / width)
                totals[i] += total
                slopes[i] += sign * mu / width
        rounding = 1e-12 * np.abs(mu / width).sum()
        if np.abs(slopes[0] - slopes[1]).sum() > _JUMP * np.abs(slopes[0]).sum() + rounding:
            raise FitError(f"the model jumps as {name} changes, so it has no slope. {_CHOOSE}")
        return np.asarray((4 * totals[0] - totals[1]) / 3)

    def _total(self, block: Block, weights: Floats) -> tuple[Floats, Floats]:
        """Σ w mu with its packed gradient, and mu. A row that is not estimable makes it NaN."""
        link, check = self._fit.family.link, self._fit.estimability
        eta = self._whole.eta(block, self._packed)[0]
        mu = link.inverse(eta)
        gradient = self.matrix.transpose_matvec(block, (weights * link.mu_eta(eta, mu))[None])
        is_known = not check or (check.is_estimable(self._whole, block) | (weights == 0)).all()
        return np.append(weights @ mu if is_known else np.nan, gradient), mu


def _at_each_level(design: Design, label: str, block: Block) -> Iterator[Block]:
    factor, count = design.variables.factors.index(label), len(design.levels[label])
    combinations = design.coding.cells.combinations
    strides = np.array([dict(cells).get(factor, 0) for cells in combinations], np.int32)[:, None]
    first = block.codes - block.codes // np.maximum(strides, 1) % count * strides
    for level in range(count):
        yield replace(block, codes=first + level * strides)
