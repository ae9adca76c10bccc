"""A formula's variables, evaluated on a batch: R's model frame."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from relfit.arrays import Floats, Mask
from relfit.errors import DataError, FormulaError, suggest
from relfit.formula import arrow
from relfit.formula.binding import Binder, Learned
from relfit.formula.column_statistics import ColumnStatistics
from relfit.formula.columns import Column
from relfit.formula.contrasts import Contrasts
from relfit.formula.deparse import deparse
from relfit.formula.expressions import NUMBERS, TEXTS, Expression
from relfit.formula.labels import MAX_COLUMNS, Coded
from relfit.formula.operators import as_factor
from relfit.formula.row_selection import as_subset, as_weights
from relfit.formula.spec import ORDERED, UNORDERED, ModelSpec
from relfit.formula.syntax import Formula, Name, Node
from relfit.formula.terms import Terms

LOGICAL_LEVELS = ("FALSE", "TRUE")
_CACHED_NUMBERS = 1 << 16


@dataclass(frozen=True)
class EvaluatedRows:
    """The complete rows of a batch, with factors still as labels."""

    complete: Mask
    missing: dict[str, int]
    """How many rows of the batch each variable lacks."""
    values: Floats
    factors: list[Coded]
    response: Floats | Coded
    offset: Floats | None
    weights: Floats | None
    extremes: Floats
    """(2, v): the least and the most in each row of `values`; NaN where they were not needed."""


class Variables:
    """A formula bound to columns: all of a design but the levels of its factors."""

    def __init__(
        self,
        spec: ModelSpec,
        formula: Formula,
        terms: Terms,
        columns: Mapping[str, Column],
        learned: Learned,
        statistics: ColumnStatistics | None = None,
    ):
        self.spec = spec
        self.formula = formula.text
        self.legacy = formula.legacy
        self.terms = terms
        self.columns = columns
        self.learned = learned
        # R codes the other terms as if the response's own term were there, and then drops it.
        # It does the same with strata.
        dropped = {(label,) for label in (terms.response, *terms.strata)}
        self.fitted = [term for term in terms.terms if term not in dropped]
        self.predictors = list(dict.fromkeys(label for term in self.fitted for label in term))
        self.expressions = self._bind(Binder(formula, columns, learned, statistics))
        self.factors = [label for label in self.predictors if self.is_factor(label)]
        self.contrasts = self._contrasts()
        """Of the factors that do not have the default."""
        self.factors += [label for label in terms.groupings if label not in self.factors]
        bound = {
            role: Binder(parsed, columns, learned, statistics).bind(parsed.right)
            for role, parsed in spec.row_expressions(columns).items()
        }
        self.subset = as_subset(spec.subset, bound["subset"]) if "subset" in bound else None
        self.weights = as_weights(spec.weights, bound["weights"]) if "weights" in bound else None
        self.products: dict[tuple[str, ...], range] = {(): range(1)}
        """The rows of `Block.values` that hold each product of numeric variables."""
        self.height = 1
        for term in self.fitted:
            self._add_product(term)

    def is_factor(self, label: str) -> bool:
        return self.expressions[label].kind in ("text", "factor", "logical")

    def split(self, term: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """A term's numeric variables, and its factors."""
        factors = tuple(filter(self.is_factor, term))
        return tuple(label for label in term if label not in factors), factors

    def labels(self, response: bool) -> list[str]:
        """The variables in use. As in R, those of removed terms decide which rows are fitted."""
        if response:
            return list(self.expressions)
        return list(dict.fromkeys([*self.predictors, *self.terms.offsets, *self.terms.groupings]))

    def source_columns(self, labels: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(c for label in labels for c in self.expressions[label].columns()))

    @cached_property
    def measured_columns(self) -> list[Column]:
        """The columns of numbers and times that a prediction needs."""
        columns = (self.columns[name] for name in self.source_columns(self.labels(False)))
        return [x for x in columns if x.kind in NUMBERS and x.kind != "logical"]

    def selected(self, batch: pa.RecordBatch) -> Mask:
        """The rows that the subset keeps. Where it is missing, it keeps none."""
        if self.subset is None:
            return np.ones(len(batch), bool)
        with np.errstate(all="ignore"):
            kept: Mask = self.subset.evaluate(batch) == 1
        return kept

    def evaluate(self, batch: pa.RecordBatch, response: bool) -> EvaluatedRows:
        """With the response come the weights. The subset is not applied."""
        weights = self.weights if response else None
        with np.errstate(all="ignore"):
            expressions = {label: self.expressions[label] for label in self.labels(response)}
            if weights:
                expressions[f"the weight {self.spec.weights}"] = weights
            values = np.empty((self.height, len(batch)))
            extremes = self._copy_plain_columns(batch, values)
            is_finite = (np.isfinite(extremes[0]) & np.isfinite(extremes[1])).tolist()
            copied = {x: values[row] for x, row in self.plain_rows.items() if is_finite[row]}
            frame = _CompleteRows(expressions, batch, copied, scoring=not response)
            return EvaluatedRows(
                complete=frame.complete,
                missing=frame.missing,
                values=self._values(frame, values),
                factors=[frame.factor(label) for label in self.factors],
                response=self._response(frame, self.terms.response if response else None),
                offset=frame.total(self.terms.offsets),
                weights=frame.total(list(expressions)[-1:] if weights else []),
                extremes=np.full_like(extremes, np.nan) if frame.missing else extremes,
            )

    @cached_property
    def plain_rows(self) -> dict[str, int]:
        """The rows of `Block.values` that hold a column of numbers as it is, by label."""
        singles = ((k[0], rows[0]) for k, rows in self.products.items() if len(k) == 1 and rows)
        return {
            label: row
            for label, row in singles
            if type(x := self.expressions[label]) is Column and x.kind in ("numeric", "integer")
        }

    def _copy_plain_columns(self, batch: pa.RecordBatch, values: Floats) -> Floats:
        """Returns `EvaluatedRows.extremes`, found while each few rows are still in the cache."""
        extremes, plain = np.full((2, self.height), np.nan), list(self.plain_rows.items())
        step = max(1, _CACHED_NUMBERS // max(len(batch), 1))
        for first in range(0, len(plain) if len(batch) else 0, step):
            for label, row in (some := plain[first : first + step]):
                values[row] = self.expressions[label].evaluate(batch)
            low, high = some[0][1], some[-1][1] + 1
            for rows in [slice(low, high)] if high - low == len(some) else dict(some).values():
                extremes[:, rows] = values[rows].min(axis=-1), values[rows].max(axis=-1)
        return extremes

    def _bind(self, binder: Binder) -> dict[str, Expression]:
        expressions: dict[str, Expression] = {}
        used = {*self.labels(response=False), self.terms.response}
        for label, node in self.terms.variables.items():
            if label not in used and isinstance(node, Name) and node.name in self.columns:
                expressions[label] = self.columns[node.name].presence()
                continue
            expressions[label] = binder.bind(node)
            if not expressions[label].columns():
                message = f"{label} is the same in every row: a variable must use a column"
                raise FormulaError(message, self.formula, node.position)
            if label in self.terms.groupings:
                expressions[label] = self._grouping(label, expressions[label], node)
            elif label in self.terms.offsets and expressions[label].width > 1:
                self._allow_offset_matrix(expressions[label], node)
        if self.spec.classes and (y := self.terms.response) and y not in self.predictors:
            is_number = expressions[y].width == 1 and expressions[y].kind not in TEXTS
            expressions[y] = as_factor(expressions[y]) if is_number else expressions[y]
        return expressions

    def _allow_offset_matrix(self, x: Expression, node: Node) -> None:
        if not self.spec.classes:
            message = f"expected one value a row, not a matrix of {x.width} columns"
            raise FormulaError(message, self.formula, node.position)
        if len(self.terms.offsets) > 1:
            message = "a matrix must be the only offset: add the others to its columns"
            raise FormulaError(message, self.formula, node.position)

    def _grouping(self, label: str, x: Expression, node: Node) -> Expression:
        is_number = x.kind not in ("text", "factor", "logical")
        if x.width > 1 or (is_number and label in (*self.predictors, self.terms.response)):
            message = f"{label} cannot group the rows, as it is also used as numbers"
            raise FormulaError(message, self.formula, node.position)
        return as_factor(x) if is_number else x

    def _contrasts(self) -> dict[str, Contrasts]:
        given, named = {}, dict(self.spec.contrasts)
        unordered = named.pop(UNORDERED, Contrasts())
        ordered = named.pop(ORDERED, Contrasts("poly"))
        for name, contrasts in named.items():
            label = name if name in self.factors else deparse(Name(name))
            if label not in self.factors:
                hint = suggest(name, self.factors) if self.factors else ""
                raise FormulaError(f"contrasts names {name!r}, which is no factor here. {hint}")
            given[label] = contrasts
        for label in self.factors:
            x = self.expressions[label]
            given.setdefault(label, x.contrasts or (ordered if x.ordered else unordered))
        return {label: contrasts for label, contrasts in given.items() if contrasts != Contrasts()}

    def _add_product(self, term: tuple[str, ...]) -> None:
        numbers = self.split(term)[0]
        if numbers not in self.products:
            count = math.prod(self.expressions[label].width for label in numbers)
            self.products[numbers] = range(self.height, self.height + count)
            self.height += count
            if self.height > MAX_COLUMNS:
                raise too_wide(":".join(term), count)

    def _values(self, frame: "_CompleteRows", values: Floats) -> Floats:
        """`values` holds the copied variables already, but of every row."""
        if frame.missing:
            values = np.empty((self.height, frame.count))
        values[0] = 1
        for labels, rows in list(self.products.items())[1:]:
            if len(labels) == 1 and not frame.missing and labels[0] in frame.copied:
                continue
            product = frame.numbers(labels[0])
            for label in labels[1:]:
                other = frame.numbers(label)
                product = (other[:, None] * product).reshape(len(other) * len(product), frame.count)
            if len(labels) > 1 and not np.isfinite(product).all():
                raise DataError(f"{':'.join(labels)} overflows; rescale its variables")
            values[rows.start : rows.stop] = product
        return values

    def _response(self, frame: "_CompleteRows", label: str | None) -> Floats | Coded:
        if label is None:
            return np.empty((0, frame.count))
        if self.expressions[label].kind in ("text", "factor"):
            return frame.factor(label)
        return frame.numbers(label).copy()


def too_wide(label: str, count: int) -> FormulaError:
    return FormulaError(
        f"the design would have more than {MAX_COLUMNS:,} columns or cells, and {label} alone "
        f"makes {count:,} or more. Remove that term, or merge its levels."
    )


class _CompleteRows:
    """Variables on the rows where none is missing. In `scoring`, infinity counts as missing.

    The `copied` variables are at hand, and known to be finite.
    """

    def __init__(
        self,
        expressions: dict[str, Expression],
        batch: pa.RecordBatch,
        copied: dict[str, Floats],
        scoring: bool,
    ):
        self._values: dict[str, Any] = {
            k: x.evaluate(batch) for k, x in expressions.items() if k not in copied
        }
        self.copied = copied
        self.suspect: set[str] = set()
        self.missing: dict[str, int] = {}
        self.complete = np.ones(len(batch), bool)
        for label, value in self._values.items():
            if isinstance(value, Coded):
                absent = value.codes < 0
            elif np.isfinite(value).all():
                continue
            else:
                self.suspect.add(label)
                unusable = ~np.isfinite(value) if scoring else np.isnan(value)
                absent = np.logical_or.reduce(np.atleast_2d(unusable))
            if count := int(np.count_nonzero(absent)):
                self.missing[label] = count
                self.complete &= ~absent
        self._values |= copied
        self.count = int(np.count_nonzero(self.complete))

    def numbers(self, label: str) -> Floats:
        """(width, rows)."""
        values = np.atleast_2d(self._values[label])
        if self.missing:
            values = values.compress(self.complete, axis=1)
        if label in self.suspect and np.isinf(values).any():
            raise DataError(
                f"{label} is infinite in some rows, as log(0) or x/0 would be. "
                "Remove those rows, or make them NA with ifelse()."
            )
        return values

    def total(self, labels: Iterable[str]) -> Floats | None:
        """(rows,), or (width, rows) for a matrix."""
        parts = [x if len(x) > 1 else x[0] for x in map(self.numbers, labels)]
        return sum(parts[1:], parts[0].copy()) if parts else None

    def factor(self, label: str) -> Coded:
        value = self._values[label]
        if isinstance(value, Coded):
            return value[self.complete] if self.missing else value
        return Coded(self.numbers(label)[0].astype(np.int32), _LOGICAL_LABELS)


_LOGICAL_LABELS = arrow.from_strings(LOGICAL_LEVELS)
