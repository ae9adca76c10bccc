"""Formulas without a model: R's model matrix, and a transformer like Spark's."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa

from relfit.arrays import Floats, Mask
from relfit.errors import DataError, Error, FormulaError
from relfit.formula import arrow
from relfit.formula.blocks import Block, BlockLayout
from relfit.formula.design import Design, Response, require_columns
from relfit.formula.frame import ModelFrame, learn, open_for
from relfit.formula.labels import Coded
from relfit.formula.spec import ModelSpec
from relfit.formula.syntax import parse
from relfit.formula.terms import expand
from relfit.io import Data, Source
from relfit.runtime import SpillBuffer, Threads, format_size

_MEMORY_LIMIT = 1_000_000_000
_MAX_BYTES = 16_000_000_000


@dataclass(frozen=True)
class ModelMatrix:
    """What `model_matrix` returns."""

    names: list[str]
    """R's name for each column."""
    values: Floats
    """The matrix, of shape (complete rows, columns)."""


def model_matrix(
    formula: str, data: Data, *, contrasts: Mapping[str, Any] | None = None
) -> ModelMatrix:
    """R's `model.matrix`: a dense matrix of the complete rows. The formula may be one-sided.

    `contrasts` is as for `glm`.

    >>> import pyarrow as pa
    >>> x = model_matrix("~ dose * arm", pa.table({"dose": [1, 2, 3], "arm": ["a", "b", "b"]}))
    >>> x.names
    ['(Intercept)', 'dose', 'armb', 'dose:armb']
    >>> x.values[2]
    array([1., 3., 1., 3.])
    """
    with _learn(formula, data, contrasts) as frame:
        _check_size(frame.design, frame.rows)
        values = np.empty((frame.rows, frame.design.layout.width))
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
        """The formula, as it was given."""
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
        response's columns: a factor gives its code from 0, and a logical 0 or 1. A response
        that is itself called `label` is replaced.
        """
        design = self._fitted()
        source = design.open(data)
        require_columns(design.columns(), source.names)
        y = design.response
        added = {"features": _features(design, source)}
        if y and set(design.variables.source_columns([y.label])) <= set(source.names):
            added["label"] = _labels(design, y, source)
        table = data
        if not isinstance(table, pa.Table):
            table = pa.Table.from_batches(source.batches(), source.schema())
        for name, column in added.items():
            if y and name == y.label == "label":
                table = table.drop_columns(name)
            if name in table.column_names:
                raise DataError(f"the table already has a column {name!r}; rename it")
            table = table.append_column(name, column)
        return table

    def _fitted(self) -> Design:
        if self._design is None:
            raise Error("this RFormula is not fitted yet: call fit(data) first")
        return self._design


def _learn(formula: str, data: Data, contrasts: Any = None) -> ModelFrame:
    if expand(parse(formula), ()).absorbed:
        raise FormulaError("absorbed effects have no columns. For a logical or, write I(a | b).")
    spec = ModelSpec.of(formula, contrasts=contrasts)
    return learn(spec, open_for(spec, data), Threads(), memory_limit=_MEMORY_LIMIT, response=False)


def _check_size(design: Design, rows: int) -> None:
    if (size := 8 * rows * design.layout.width) > _MAX_BYTES:
        widest = max(design.terms, key=lambda term: len(term.columns))
        raise DataError(
            f"a dense matrix would take {format_size(size)} or more, most of all for "
            f"{widest.label}. glm() fits such a design without building it."
        )


def _fill(values: Floats, layout: BlockLayout, buffer: SpillBuffer[Block]) -> None:
    for block in buffer:
        values[block.start : block.start + len(block)] = layout.matrix(block)


def _features(design: Design, source: Source) -> pa.ChunkedArray:
    (part,) = source._parts(design.columns(), 1)
    _check_size(design, part.rows)
    width, chunks = design.layout.width - design.intercept, []
    for batch in part.batches():
        block, complete = design.encode(batch)
        values = np.zeros((len(batch), width))
        values[complete] = design.layout.matrix(block)[:, design.intercept :]
        chunks.append(_nullable(pa.list_(pa.float64(), width), values, complete))
    return pa.chunked_array(chunks, pa.list_(pa.float64(), width))


def _labels(design: Design, y: Response, source: Source) -> pa.ChunkedArray:
    type_, chunks = pa.list_(pa.float64(), y.width) if y.width > 1 else pa.float64(), []
    for batch in source.batches(design.variables.source_columns([y.label])):
        with np.errstate(all="ignore"):
            values = design.variables.expressions[y.label].evaluate(batch)
        if isinstance(coded := values, Coded):
            values = np.full(len(batch), np.nan)
            values[coded.codes >= 0] = design.codes(y.label, coded[coded.codes >= 0])
        values = np.atleast_2d(values).T
        chunks.append(_nullable(type_, values, ~np.isnan(values).any(axis=1)))
    return pa.chunked_array(chunks, type_)


def _nullable(type_: pa.DataType, values: Floats, known: Mask) -> pa.Array:
    flat, valid = arrow.from_numpy(values.ravel()), arrow.bitmap(known)
    if type_ == pa.float64():
        return pa.Array.from_buffers(type_, len(values), [valid, flat.buffers()[1]])
    return pa.Array.from_buffers(type_, len(values), [valid], children=[flat])
