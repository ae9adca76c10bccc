"""A multiplicative model as a tariff: a base rate, times a factor from each of some tables.

There is a table for each set S of inputs that share a term. Its log at a cell is the alternating
sum, over the subsets T of S, of eta with the inputs in T at the cell and all others at their base.
So the tables multiply to the prediction, whatever the contrasts, and each is 1 at a base.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from relfit.arguments import choice
from relfit.arrays import Floats, Indices
from relfit.errors import DataError, FitError
from relfit.formula import Design
from relfit.formula.columns import column
from relfit.formula.deparse import value_label
from relfit.formula.inputs import ModelInput, model_inputs
from relfit.regression.inference.wald import interval_df, quantile
from relfit.regression.matrix.operator import MatrixOperator
from relfit.regression.prediction.batches import ScoringData
from relfit.regression.prediction.scoring import score_batches
from relfit.regression.pricing.groups import ColumnSample
from relfit.regression.result import FitResult
from relfit.regression.training_data import TrainingData

_MAX_VALUES = 100
_QUANTILES = 21
_MAX_CELLS = 1_000_000
_MAX_INPUTS = 8
PER_UNIT = "per unit"


class RatingFactor(NamedTuple):
    name: str
    values: list[Any]
    """Those to show, and then the base."""
    labels: list[str]
    """Of those to show."""
    is_numeric: bool


class RatingTable(NamedTuple):
    factors: tuple[RatingFactor, ...]
    numbers: Floats
    """The relativity, lower and upper: (3, labels of the first factor, of the second, ...)."""


def rating_tables(
    fit: FitResult, training: TrainingData | None, at: object, base: object, level: float
) -> list[RatingTable]:
    """The base rate comes first, as a table of no factors, unless effects are absorbed."""
    if fit.family.link.name not in ("log", "logit"):
        raise FitError(
            f"relativities need the log link, or the logit for odds. Under the "
            f"{fit.family.link.name} link effects do not multiply: see marginal_effects()."
        )
    half_width, inputs = quantile(level, interval_df(fit)), model_inputs(fit.design)
    at, base = _by_input("at", at, inputs), _by_input("base", base, inputs)
    unlisted = [x.name for x in inputs.values() if not (x.levels or x.is_plain or x.name in at)]
    samples = _samples(fit, training, unlisted)
    factors = [
        _rating_factor(x, at.get(name), base.get(name), samples.get(name))
        for name, x in inputs.items()
    ]
    rows, tables = _CellRows(fit.design, list(inputs.values()), factors), []
    for members in _sets(fit.design, list(inputs.values()))[fit.effects is not None :]:
        contrasts = rows.contrasts(members)
        logs = contrasts @ fit.parameters
        if fit.estimability:
            logs[~fit.estimability.is_estimable_contrast(contrasts)] = np.nan
        errors = fit.errors_of(contrasts) if fit.has_errors else np.full_like(logs, np.nan)
        with np.errstate(over="ignore"):
            numbers = np.exp([logs, logs - half_width * errors, logs + half_width * errors])
        own = tuple(factors[i] for i in members)
        tables.append(RatingTable(own, numbers.reshape(3, *(len(x.labels) for x in own))))
    return tables


def relativities_table(tables: Sequence[RatingTable]) -> pa.Table:
    """The table of `Model.relativities`."""
    terms, levels = [], list[str | None]()
    for factors, numbers in tables:
        for cell in np.ndindex(numbers.shape[1:]):
            labels = [x.labels[i] for x, i in zip(factors, cell, strict=True)]
            terms.append(":".join(x.name for x in factors) or "(base)")
            levels.append(":".join(labels) if factors else None)
    columns = np.hstack([np.empty((3, 0)), *(table.numbers.reshape(3, -1) for table in tables)])
    texts = pa.array(terms, pa.string()), pa.array(levels, pa.string())
    return pa.table([*texts, *columns], ["term", "level", "relativity", "lower", "upper"])


def _by_input(role: str, given: object, inputs: Mapping[str, ModelInput]) -> dict[str, Any]:
    if given is not None and not isinstance(given, Mapping):
        example = "[20, 40, 60]" if role == "at" else "40"
        raise FitError(f"{role} must be a dict by rating factor, such as {{'age': {example}}}")
    # A column that is only made a factor may go by its own name.
    names = {re.sub(r"^(as\.)?factor\((.*)\)$", r"\2", name): name for name in inputs}
    names |= {name: name for name in inputs}
    return {names[choice("rating factor", name, names)]: x for name, x in (given or {}).items()}


def _samples(
    fit: FitResult, training: TrainingData | None, names: list[str]
) -> dict[str, ColumnSample]:
    """Of these columns, in the rows that were fitted."""
    for name in names:
        if not training or fit.design.variables.columns[name].kind not in ("numeric", "integer"):
            raise FitError(f"give the values of {name} to show, as in at={{{name!r}: [...]}}")
    samples = {name: ColumnSample(_MAX_VALUES) for name in names}
    if training and names:
        for rows in score_batches(fit, ScoringData(training.source, True, True), response=True):
            for name, sample in samples.items():
                sample.add(rows.batch[name].filter(rows.mask))
    return samples


def _rating_factor(x: ModelInput, at: Any, base: Any, sample: ColumnSample | None) -> RatingFactor:
    if at is not None:
        at = list(at) if isinstance(at, Iterable) and not isinstance(at, str) else [at]
        if not at:
            raise FitError(f"at lists no value of {x.name}")
    if x.levels:
        given = [_label(value) for value in (*(at or ()), *([] if base is None else [base]))]
        known = dict.fromkeys(x.levels)
        given = [choice(f"level of {x.name} called", label, known) for label in given]
        shown = given[: len(at)] if at else list(x.levels)
        return RatingFactor(x.name, [*shown, shown[0] if base is None else given[-1]], shown, False)
    if sample:
        quantiles = np.quantile(sample.values, np.linspace(0, 1, _QUANTILES), method="lower")
        at = (np.unique(quantiles) if sample.distinct is None else sample.distinct).tolist()
        base = quantiles[_QUANTILES // 2] if base is None else base
    if at is None:
        if not isinstance(base := 0 if base is None else base, int | float | np.number):
            raise FitError(f"to make {base!r:.80} the base of {x.name}, list its values in at=")
        return RatingFactor(x.name, [base + 1, base], [PER_UNIT], False)
    is_numeric = all(isinstance(value, int | float | np.number) for value in at)
    values = [*at, at[0] if base is None else base]
    return RatingFactor(x.name, values, list(map(_label, at)), is_numeric)


def _label(value: Any) -> str:
    if isinstance(value, bool | np.bool_):
        return value_label("logical", float(value))
    return value_label("integer", float(value)) if isinstance(value, float) else str(value)


def _sets(design: Design, inputs: list[ModelInput]) -> list[tuple[int, ...]]:
    """The sets of inputs that share a term, the smallest first."""
    found: dict[tuple[int, ...], None] = {(): None}
    for term in design.terms:
        own = [i for i, x in enumerate(inputs) if term.variables.intersection(x.variables)]
        if len(own) > _MAX_INPUTS:
            raise FitError(f"{term.label} joins {len(own)} columns, too many for a table")
        found |= dict.fromkeys(x for size in range(len(own)) for x in combinations(own, size + 1))
    return sorted(found, key=len)


class _CellRows:
    """Rows of the model matrix, made from the rating factors' values and not from a table."""

    def __init__(self, design: Design, inputs: list[ModelInput], factors: list[RatingFactor]):
        self._factors, self._matrix = factors, MatrixOperator(design.layout, rows=0)
        self._design = copy(design)
        variables = self._design.variables = copy(design.variables)
        # A factor is read from a column of its levels. Offsets are 0, and effects play no part.
        fixed: dict[str, Any] = dict.fromkeys(variables.terms.offsets, 0.0)
        fixed |= {label: design.levels[label][0] for label in variables.terms.groupings}
        read = {label: column(label, "text" if x != 0 else "numeric") for label, x in fixed.items()}
        read |= {x.variables[0]: column(x.name, "text") for x in inputs if x.levels}
        read |= {
            x.variables[0]: column(x.name, "numeric")
            for x, factor in zip(inputs, factors, strict=True)
            if factor.labels == [PER_UNIT] and x.is_plain
        }
        variables.expressions = variables.expressions | read
        self._columns = {label: pa.array([value]) for label, value in fixed.items()}
        for factor in factors:
            try:
                self._columns[factor.name] = pa.array(factor.values)
            except (pa.ArrowException, OverflowError):
                raise FitError(f"the values of {factor.name} must be of one type") from None

    def contrasts(self, members: tuple[int, ...]) -> Any:
        """For each cell of these factors, the row c with c'beta its log: sparse, (cells, p)."""
        from scipy import sparse

        own = [self._factors[i] for i in members]
        if (count := math.prod(len(x.labels) for x in own)) > _MAX_CELLS:
            names = ":".join(x.name for x in own)
            raise FitError(f"the table of {names} would have {count:,} rows. List fewer in at=.")
        grid = np.indices([len(x.labels) for x in own]).reshape(len(own), count)
        cells = {x.name: row for x, row in zip(own, grid, strict=True)}
        total = sum(
            (-1) ** (len(own) - size) * self._rows({name: cells[name] for name in names}, count)
            for size in range(len(own) + 1)
            for names in combinations(cells, size)
        )
        off_base = np.ones(count)
        for x in own:
            off_base *= np.array([value != x.values[-1] for value in x.values])[cells[x.name]]
        return (sparse.diags_array(off_base) @ total @ self._matrix.layout.packing()).tocsr()

    def _rows(self, cells: dict[str, Indices], count: int) -> Any:
        """With each factor that is not in `cells` at its base."""
        columns = {
            name: values.take(cells.get(name, np.full(count, len(values) - 1)))
            for name, values in self._columns.items()
        }
        batch = pa.record_batch(columns or {"": np.zeros(count)})
        block, complete = self._design.encode(batch)
        if not complete.all():
            row = batch.select([x.name for x in self._factors]).filter(~complete).to_pylist()[0]
            raise DataError(f"the formula has no value at {row}. Change at= or base=.")
        return self._matrix.sparse(block)
