"""Source columns: the kind that each has in training, and how a batch is read as that kind."""

from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from relfit.arrays import Floats
from relfit.errors import DataError
from relfit.formula import arrow
from relfit.formula.expressions import NUMBERS, TEXTS, Expression
from relfit.formula.integers import large_integers, refuse_rounded_ids
from relfit.formula.labels import Coded, composed, distinct, other_spellings
from relfit.io import Source

KINDS = {
    "numeric": "numbers",
    "integer": "numbers",
    "logical": "logicals",
    "date": "dates",
    "timestamp": "timestamps",
    "text": "text",
    "factor": "text",
    "matrix": "lists of numbers",
    "other": "values of a type that formulas cannot use",
}
Ranges = dict[str, tuple[float, float]]
"""By column, the least and the greatest finite value."""
_DOUBLE = pa.float64()
_TICKS_A_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


@dataclass(frozen=True, eq=False)
class Column(Expression):
    name: str
    legacy: bool = field(default=False, kw_only=True)
    """As `Formula.legacy`."""

    def columns(self) -> list[str]:
        return [self.name]

    def presence(self) -> Expression:
        """A column that is missing where this one is, and is cheaper to read."""
        return self if self.kind in NUMBERS else Presence("numeric", (), self.name)

    @cached_property
    def aliases(self) -> dict[str, str]:
        """For a categorical of numbers or logicals, the level that each other spelling means."""
        return other_spellings(self.levels)

    def evaluate(self, batch: pa.RecordBatch) -> Any:
        array = batch.column(self.name)
        if self.kind == "numeric" and array.type == _DOUBLE:
            return arrow.to_floats(array)
        values = self._read(array)
        if not self.aliases:
            return values
        labels = [self.aliases.get(label, label) for label in values.labels.to_pylist()]
        return Coded.of_codes(values.codes, arrow.from_strings(labels))

    def large_integers(self, batch: pa.RecordBatch) -> pa.Array | None:
        if self.kind != "integer" or self.legacy:
            return None
        return large_integers(self.name, batch.column(self.name))

    def labelled(self, batch: pa.RecordBatch) -> Any:
        if self.kind == "numeric" and not self.legacy:
            refuse_rounded_ids(self.name, self.evaluate(batch))
        if self.kind == "integer" and (coded := Coded.of_range(batch.column(self.name))):
            return coded
        return super().labelled(batch)

    def _read(self, array: pa.Array) -> Any:
        if array.null_count == len(array):
            return self._missing(len(array))
        if pa.types.is_dictionary(array.type) and _kind(array.type) != "text":
            array = array.dictionary_decode()
        found = _kind(array.type)
        if found == "text" and self.kind in TEXTS:
            return Coded.of_text(array) if self.legacy else Coded.of_text(array).composed()
        if self.kind in TEXTS and not self.legacy and large_integers(self.name, array) is not None:
            return Coded.of_integers(array)
        if found == "text" and self.kind in ("date", "timestamp"):
            return self._temporal(array)
        if found == "matrix" == self.kind:
            return self._matrix(array)
        if found in NUMBERS:
            return self._convert(found, _numbers(array))
        raise self._mismatch(KINDS[found])

    def _convert(self, found: str, values: Floats) -> Any:
        if KINDS[found] == KINDS[self.kind] or (
            found == "logical" and KINDS[self.kind] == "numbers"
        ):
            return values
        if self.kind in TEXTS:
            return Coded.of_numbers("integer" if found == "numeric" else found, values)
        if (found, self.kind) == ("date", "timestamp"):
            return values * 86400
        if (found, self.kind) == ("timestamp", "date"):
            return np.floor(values / 86400)
        known = values[~np.isnan(values)]
        if not len(known):
            return self._missing(len(values))
        if self.kind == "logical" and np.isin(known, (0, 1)).all():
            return values
        raise self._mismatch(KINDS[found])

    def _missing(self, rows: int) -> Any:
        if self.kind in TEXTS:
            return Coded(np.full(rows, -1, np.int32), arrow.from_strings([]))
        return np.full((self.width, rows) if self.kind == "matrix" else rows, np.nan)

    def _temporal(self, array: pa.Array) -> Floats:
        try:
            return parse_temporal(array, self.kind)
        except pa.ArrowInvalid:
            raise self._mismatch("other text") from None

    def _matrix(self, array: pa.Array) -> Floats:
        present = arrow.present(array)
        lengths = arrow.to_codes(pc.list_value_length(array))[present]
        if len(other := lengths[lengths != self.width]):
            raise DataError(
                f"column {self.name!r} must hold lists of {self.width} numbers, "
                f"but one has {other[0]}"
            )
        matrix: Floats = self._missing(len(array))
        matrix[:, present] = arrow.to_floats(array.flatten()).reshape(-1, self.width).T
        return matrix

    def _mismatch(self, found: str) -> DataError:
        return DataError(
            f"column {self.name!r} held {KINDS[self.kind]} in training, but holds {found} here"
        )


@dataclass(frozen=True, eq=False)
class Presence(Column):
    def evaluate(self, batch: pa.RecordBatch) -> Any:
        return np.where(arrow.present(batch.column(self.name)), 0.0, np.nan)


def describe(source: Source, names: list[str]) -> dict[str, Column]:
    """The named columns of a training table."""
    fields = source.schema(names) if names else []
    return {each.name: _describe(source, each.name, each.type) for each in fields}


def column(name: str, kind: str, *, width: int = 1, levels: tuple[str, ...] = ()) -> Column:
    return Column(kind, (), name, suffixes=("",) * width, levels=levels)


def widen(ranges: Ranges, more: Ranges) -> None:
    """Make `ranges` cover `more` too."""
    for name, (low, high) in more.items():
        least, most = ranges.get(name, (low, high))
        ranges[name] = min(least, low), max(most, high)


def parse_temporal(text: pa.Array, kind: str) -> Floats:
    """ISO dates as days, or ISO timestamps as seconds, since 1970."""
    return _numbers(
        text.cast(pa.string()).cast(pa.date32() if kind == "date" else pa.timestamp("us"))
    )


def _describe(source: Source, name: str, type_: pa.DataType) -> Column:
    kind = _kind(type_)
    if (levels := source.levels(name)) is not None:
        labels = distinct([composed(arrow.from_strings(levels))])
        return column(name, "factor", levels=tuple(labels.to_pylist()))
    if kind != "matrix":
        return column(name, kind)
    for batch in source.batches([name]):
        lengths = arrow.to_codes(pc.list_value_length(batch.column(0)))
        if lengths.max(initial=0) > 0:
            return column(name, kind, width=int(lengths[lengths > 0][0]))
    raise DataError(f"column {name!r} holds no numbers")


@cache
def _kind(type_: pa.DataType) -> str:
    types = pa.types
    if types.is_dictionary(type_):
        return _kind(type_.value_type)
    if types.is_string(type_) or types.is_large_string(type_) or types.is_string_view(type_):
        return "text"
    if types.is_boolean(type_) or types.is_null(type_):
        return "logical"
    if types.is_integer(type_):
        return "integer"
    if types.is_date(type_):
        return "date"
    if types.is_timestamp(type_):
        return "timestamp"
    if types.is_floating(type_) or types.is_decimal(type_):
        return "numeric"
    if types.is_duration(type_) or types.is_time(type_):
        return "numeric"
    if types.is_list(type_) or types.is_large_list(type_) or types.is_fixed_size_list(type_):
        return "matrix" if _kind(type_.value_type) in ("numeric", "integer", "logical") else "other"
    return "other"


def _numbers(array: pa.Array) -> Floats:
    """Dates count in days, and every other kind of time in seconds."""
    if not pa.types.is_temporal(array.type):
        return arrow.to_floats(array)
    if pa.types.is_date(array.type):
        return arrow.to_floats(array.cast(pa.date32(), safe=False).view(pa.int32()))
    ticks = array.view(pa.int64() if array.type.bit_width == 64 else pa.int32())
    return arrow.to_floats(ticks) / _TICKS_A_SECOND[array.type.unit]
