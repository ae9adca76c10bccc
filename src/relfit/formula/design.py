"""A trained formula: all that is needed to turn new rows into the same columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from relfit.arrays import Codes, Mask
from relfit.errors import DataError, suggest
from relfit.formula import arrow, stored
from relfit.formula.blocks import Block, BlockLayout
from relfit.formula.coding import Coding, Levels, Term
from relfit.formula.columns import Ranges
from relfit.formula.expressions import TEXTS, unseen
from relfit.formula.labels import Coded, composed, lookup
from relfit.formula.spec import ModelSpec
from relfit.formula.variables import EvaluatedRows, Variables
from relfit.io import Data, Source, read
from relfit.io.letter_case import respelled, spellings
from relfit.io.row_numbers import ROW_NUMBER, Numbered


@dataclass(frozen=True)
class Response:
    label: str
    kind: str
    """One of numeric, logical, factor and matrix."""
    levels: tuple[str, ...]
    """Of a factor: `Block.response` holds an index into them."""
    width: int


class Design:
    """The columns of a model matrix, and what training learned in order to make them."""

    def __init__(self, variables: Variables, levels: Levels, ranges: Ranges):
        self.variables = variables
        self.ranges = ranges
        """Of `Variables.measured_columns`, in the fitted rows. Older saved models have none."""
        self.levels = {label: tuple(found) for label, found in levels.items()}
        self.labels = {label: arrow.from_strings(found) for label, found in levels.items()}
        self.coding = Coding(variables, self.levels)

    @property
    def formula(self) -> str:
        return self.variables.formula

    @property
    def spec(self) -> ModelSpec:
        return self.variables.spec

    @property
    def code_rows(self) -> dict[str, int]:
        """For each variable that groups the rows, its row of `Block.codes`."""
        return self.coding.code_rows

    @cached_property
    def names(self) -> list[str]:
        """R's name for each column."""
        return self.coding.names()

    @property
    def layout(self) -> BlockLayout:
        return self.coding.layout

    @property
    def intercept(self) -> bool:
        """Whether column 0 is the intercept."""
        return self.variables.terms.intercept_column

    @cached_property
    def effects(self) -> dict[str, slice]:
        """Where each absorbed effect's levels stand among those of all, the largest first."""
        labels = sorted(self.variables.terms.absorbed, key=lambda label: -len(self.levels[label]))
        ends = accumulate((len(self.levels[label]) for label in labels), initial=0)
        return {label: slice(*span) for label, span in zip(labels, pairwise(ends), strict=True)}

    @cached_property
    def layout_with_effects(self) -> BlockLayout:
        """`layout`, followed by a column for each level of `effects`."""
        return self.layout.with_indicators(
            (self.code_rows[label], len(self.levels[label])) for label in self.effects
        )

    @property
    def terms(self) -> Sequence[Term]:
        """In order, without the intercept."""
        return self.coding.terms

    @property
    def has_offset(self) -> bool:
        return bool(self.variables.terms.offsets)

    @property
    def response(self) -> Response | None:
        if (label := self.variables.terms.response) is None:
            return None
        y = self.variables.expressions[label]
        if y.kind in TEXTS:
            return Response(label, "factor", self.levels[label], 1)
        kind = "matrix" if y.width > 1 else "logical" if y.kind == "logical" else "numeric"
        return Response(label, kind, (), y.width)

    def columns(self, *, response: bool = False) -> list[str]:
        """The source columns that `encode` needs.

        With `response`, they include those of the weights, and of removed terms: R drops a row in
        which one of those is missing.
        """
        variables = self.variables
        weights = variables.weights.columns() if response and variables.weights else []
        return list(dict.fromkeys(variables.source_columns(variables.labels(response)) + weights))

    def subset_columns(self) -> list[str]:
        """The columns that `Variables.selected` needs, of a source that `training_source` gave."""
        return self.variables.subset.columns() if self.variables.subset else []

    def training_source(self, source: Source) -> Source:
        """The source, with its rows numbered if the subset lists rows."""
        return numbered_for(self.variables, source)

    def open(self, data: Data) -> Source:
        """New data. A file's column is text if it was text in training, whatever it looks like."""
        source, columns = read(data), self.variables.columns
        own = spellings(source.names, columns)
        kinds = {own.get(name, name): x.kind for name, x in columns.items()}
        texts = [name for name in source.names if kinds.get(name) in TEXTS]
        numbers = [name for name in source.names if kinds.get(name) in ("integer", "numeric")]
        return respelled(source._as_written(texts, numbers), columns)

    def encode(self, batch: pa.RecordBatch, *, response: bool = False) -> tuple[Block, Mask]:
        """The complete rows of a batch, and which they are."""
        require_columns(self.columns(response=response), batch.schema.names)
        rows = self.variables.evaluate(batch, response)
        return self._block(rows), rows.complete

    def encode_known(self, batch: pa.RecordBatch) -> tuple[Block, Mask]:
        """As `encode`, but a row with an unseen level counts as incomplete.

        Training data has such rows where a level occurs only beside a missing response.
        """
        rows = self.variables.evaluate(batch, False)
        unknown = np.zeros(rows.values.shape[1], bool)
        for label, coded in zip(self.variables.factors, rows.factors, strict=True):
            unknown |= coded.among(self.labels[label]) < 0
        if not unknown.any():
            return self._block(rows), rows.complete
        known = rows.complete.copy()
        known[known] = ~unknown
        return self.encode(batch.filter(known))[0], known

    def to_json(self) -> dict[str, Any]:
        """Plain data, from which `from_json` makes the same design."""
        return stored.write(self.variables, self.levels, self.ranges)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        """Raises `StoreError` if the data is not a whole design."""
        return stored.read(data, cls)

    def _block(self, rows: EvaluatedRows) -> Block:
        factors = list(map(self.codes, self.variables.factors, rows.factors))
        codes = self.coding.cells.codes(factors, rows.values.shape[1])
        response = rows.response
        if isinstance(response, Coded):
            response = self.codes(str(self.variables.terms.response), response)[None].astype(float)
        return Block(rows.values, codes, response, rows.offset, rows.weights)

    def codes(self, label: str, coded: Coded) -> Codes:
        """The position of each row's label among a factor's levels."""
        codes = coded.among(self.labels[label])
        if self.variables.legacy and codes.min(initial=0) < 0:
            # Its levels were not composed, and two of them may be spellings of one text.
            alike = pc.index_in(composed(coded.labels), value_set=composed(self.labels[label]))
            codes = np.where(codes < 0, lookup(arrow.to_codes(alike), coded.codes, -1), codes)
        if codes.min(initial=0) < 0:
            level = coded.label(int(np.argmin(codes)))
            raise unseen(self.variables.expressions[label], level, self.levels[label])
        return codes


def numbered_for(variables: Variables, source: Source) -> Source:
    lists_rows = variables.subset is not None and ROW_NUMBER in variables.subset.columns()
    return Numbered(source) if lists_rows and ROW_NUMBER not in source.names else source


def require_columns(needed: Sequence[str], present: Sequence[str]) -> None:
    known = set(present)
    for name in needed:
        if name not in known:
            raise DataError(f"the table has no column {name!r}. {suggest(name, present)}")
