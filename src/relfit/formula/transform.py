"""Formulas without a model: R's model matrix, and a transformer like Spark's."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa

from relfit.arrays import Floats, Mask
from relfit.cluster import Shelf, Threads, format_size
from relfit.data import Data, read
from relfit.errors import DataError, Error
from relfit.formula import arrow
from relfit.formula.blocks import Block, Layout
from relfit.formula.design import Design, require_columns
from relfit.formula.frame import Frame, learn
from relfit.formula.labels import Coded
from relfit.formula.syntax import parse

_MEMORY_LIMIT = 1_000_000_000
_MAX_NUMBERS = 4_000_000_000


@dataclass(frozen=True)
class ModelMatrix:
    names: list[str]
    values: Floats
    """(complete rows, columns)."""


def model_matrix(formula: str, data: Data) -> ModelMatrix:
    """R's `model.matrix`: a dense matrix of the complete rows. The formula may be one-sided.

    >>> import pyarrow as pa
    >>> x = model_matrix("~ dose * arm", pa.table({"dose": [1, 2, 3], "arm": ["a", "b", "b"]}))
    >>> x.names
    ['(Intercept)', 'dose', 'armb', 'dose:armb']
    >>> x.values[2]
    array([1., 3., 1., 3.])
    """
    with _learn(formula, data) as frame:
        values = _allocate(frame.design, frame.rows)
        frame.placed.gather(partial(_fill, values, frame.design.layout))
        return ModelMatrix(frame.design.names, values)


class RFormula:
    """Turns a table into `features` and a `label`, with what `fit` learned from another.

    >>> import pyarrow as pa
    >>> table = pa.table({"y": [1, 0, 1], "x": [0.5, None, 2.0], "arm": ["a", "b", "b"]})
    >>> transformer = RFormula("y ~ x + arm").fit(table)
    >>> transformer.names
    ['x', 'armb']
    >>> transformer.transform(table)["features"].to_pylist()
    [[0.5, 0.0], None, [2.0, 1.0]]
    """

    def __init__(self, formula: str):
        self.formula = parse(formula).text
        self._design: Design | None = None

    @property
    def names(self) -> list[str]:
        """The name of each feature. The intercept is not one."""
        design = self._fitted()
        return design.names[design.intercept :]

    def fit(self, data: Data) -> Self:
        """Learn levels, knots and centres."""
        with _learn(self.formula, data) as frame:
            self._design = frame.design
        return self

    def transform(self, data: Data) -> pa.Table:
        """Every row and column of `data`, then `features` and `label`.

        `features` is null where a predictor is missing. `label` is added if `data` has the
        response's columns: a factor gives its code from 0, and a logical 0 or 1.
        """
        design, source = self._fitted(), read(data)
        require_columns(design.columns(), source.names)
        y = design.response
        labelled = y and set(design.variables.source_columns([y.label])) <= set(source.names)
        # A response that is itself called label gives way to its own encoding.
        kept = [n for n in source.names if not (y and n == y.label == "label")]
        if clash := {"features", *(["label"] if labelled else [])}.intersection(kept):
            raise DataError(f"the table already has a column {min(clash)!r}; rename it")
        table = pa.concat_tables(
            [pa.Table.from_batches([batch]) for batch in source.batches(list(source.names))]
            or [source.schema(list(source.names)).empty_table()]
        )
        batches = table.to_batches() or [pa.RecordBatch.from_pylist([], table.schema)]
        features = _allocate(design, len(table))[:, design.intercept :].copy()
        complete, start = np.zeros(len(table), bool), 0
        for batch in batches:
            rows = slice(start, start := start + len(batch))
            block, complete[rows] = design.encode(batch)
            features[rows][complete[rows]] = design.layout.matrix(block)[:, design.intercept :]
        table = table.select(kept).append_column("features", _lists(features, complete))
        if labelled:
            table = table.append_column(
                "label", pa.chunked_array([_label(design, b) for b in batches])
            )
        return table

    def _fitted(self) -> Design:
        if self._design is None:
            raise Error("this RFormula is not fitted yet: call fit(data) first")
        return self._design


def _learn(formula: str, data: Data) -> Frame:
    return learn(formula, read(data), Threads(), memory_limit=_MEMORY_LIMIT, response=False)


def _allocate(design: Design, rows: int) -> Floats:
    if (count := rows * design.layout.width) > _MAX_NUMBERS:
        widest = max(design.terms, key=lambda term: len(term.columns))
        raise DataError(
            f"a dense matrix would take {format_size(8 * count)}, most of all for {widest.label}. "
            "glm() fits such a design without building it."
        )
    return np.zeros((rows, design.layout.width))


def _fill(values: Floats, layout: Layout, shelf: Shelf[Block]) -> None:
    for block in shelf:
        values[block.start : block.start + len(block)] = layout.matrix(block)


def _label(design: Design, batch: pa.RecordBatch) -> pa.Array:
    label = str(design.variables.terms.response)
    with np.errstate(all="ignore"):
        y = design.variables.expressions[label].evaluate(batch)
    if isinstance(y, Coded):
        known, codes = y.codes >= 0, np.full(len(batch), np.nan)
        codes[known] = design.codes(label, y[known])
        y = codes
    values = np.ascontiguousarray(np.atleast_2d(y).T)
    known = ~np.isnan(values).any(axis=1)
    if values.shape[1] > 1:
        return _lists(values, known)
    return pa.Array.from_buffers(
        pa.float64(), len(values), [arrow.bitmap(known), pa.py_buffer(values)]
    )


def _lists(values: Floats, known: Mask) -> pa.Array:
    type_, flat = pa.list_(pa.float64(), values.shape[1]), arrow.from_numpy(values.ravel())
    return pa.Array.from_buffers(type_, len(values), [arrow.bitmap(known)], children=[flat])
