"""Tables that are already in memory: Arrow, pandas, Polars, or a dict of columns."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import pyarrow as pa

from relfit.data.arrow import MOST_ROWS, batch_of, from_bytes, strings, to_bytes
from relfit.data.options import Options
from relfit.data.source import Run, Source, Stretch
from relfit.data.typed import conformed, declared_levels, output_type, printed
from relfit.errors import DataError

_LABEL = "the table"


class InMemory(Source):
    """`column(i)` gives column i as a table. It is called only for the columns that are used."""

    def __init__(
        self, names: Sequence[str], rows: int, column: Callable[[int], pa.Table], options: Options
    ):
        options.allow("a table in memory")
        super().__init__(_LABEL, names, options)
        self._rows = rows
        positions = {name: i for i, name in enumerate(names)}
        self._column = cache(lambda name: column(positions[name]))

    @property
    def size_hint(self) -> int:
        return self._rows

    def levels(self, column: str) -> list[str] | None:
        self._check([column])
        table = self._column(column)
        if not pa.types.is_dictionary(table.field(0).type):
            return None
        if self._options.types.get(column, "text") != "text":
            return None
        return declared_levels(table.field(0), (chunk.dictionary for chunk in table[0].chunks))

    def _settle(self, columns: list[str]) -> list[pa.DataType]:
        asked = self._options.types
        return [output_type(_LABEL, n, self._column(n)[0].type, asked.get(n)) for n in columns]

    def _stretches(self, schema: pa.Schema) -> list[Stretch]:
        columns = [self._column(name)[0] for name in schema.names]
        if columns:
            table = pa.Table.from_arrays(columns, names=schema.names)
        else:
            table = pa.Table.from_batches([batch_of([], [], self._rows)])
        return [Stretch(self._rows, lambda a, b: _Slice(table.slice(a, b - a), schema))]


@dataclass(frozen=True)
class _Slice:
    table: pa.Table
    schema: pa.Schema

    def __call__(self) -> Iterator[pa.RecordBatch]:
        return (conformed(b, self.schema, _LABEL) for b in self.table.to_batches(MOST_ROWS))

    def __reduce__(self) -> tuple[Any, ...]:
        return shipped(self)


def shipped(run: Run) -> tuple[Any, ...]:
    """What `__reduce__` returns for a run whose rows no other process can reach."""
    return partial, (map, from_bytes, [to_bytes(batch) for batch in run()])


def from_arrow(table: pa.Table, options: Options) -> Source:
    return InMemory(table.column_names, table.num_rows, lambda i: table.select([i]), options)


def from_polars(frame: Any, options: Options) -> Source:
    def column(i: int) -> pa.Table:
        series = frame.to_series(i)
        if series.dtype.is_object():
            return _column(series.name, series.to_list())
        if str(series.dtype) in ("Int128", "UInt128"):
            series = series.cast(float)
        return pa.RecordBatchReader.from_stream(series.to_frame()).read_all()

    return InMemory(frame.columns, frame.height, column, options)


def from_pandas(frame: Any, options: Options) -> Source:
    names = [str(name) for name in frame.columns]
    # A shallow copy, so that columns added or dropped later do not shift the positions.
    frame = frame.copy(deep=False)
    return InMemory(names, len(frame), lambda i: _column(names[i], frame.iloc[:, i]), options)


def from_dict(columns: Mapping[Any, Any], options: Options) -> Source:
    names, values = [str(name) for name in columns], list(columns.values())
    for name, column in zip(names, values, strict=True):
        scalar = isinstance(column, str | bytes | Mapping | set) or not getattr(column, "ndim", 1)
        if scalar or not hasattr(column, "__len__"):
            raise DataError(f"column {name!r} must be a list or an array, not {column!r}")
        if len(column) != len(values[0]):
            raise DataError(
                f"column {name!r} has {len(column):,} values, "
                f"but column {names[0]!r} has {len(values[0]):,}"
            )
    rows = len(values[0]) if values else 0
    return InMemory(names, rows, lambda i: _column(names[i], values[i]), options)


def _column(name: str, values: Any) -> pa.Table:
    if hasattr(values, "to_frame") and not hasattr(values, "iloc"):
        return pa.RecordBatchReader.from_stream(values.to_frame()).read_all()
    try:
        return pa.Table.from_arrays([_array(values)], names=[name])
    except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
        raise DataError(
            f"column {name!r} must hold only numbers, only text, only logicals or only dates: "
            f"{error}"
        ) from None


def _array(values: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if getattr(values, "ndim", 1) == 2:
        return pa.FixedSizeListArray.from_arrays(pa.array(values.ravel()), values.shape[1])
    if str(getattr(values, "dtype", "")) == "category":
        categorical = getattr(values, "array", values)
        labels = strings(map(_category, categorical.categories.tolist()))
        return pa.DictionaryArray.from_arrays(categorical.codes, labels, mask=categorical.codes < 0)
    if hasattr(values, "sparse"):
        values = values.sparse.to_dense()
    return pa.array(values, from_pandas=True)


def _category(value: Any) -> str:
    if not hasattr(value, "closed_left"):
        return printed(value) or ""
    opening, closing = "[" if value.closed_left else "(", "]" if value.closed_right else ")"
    return f"{opening}{printed(value.left)},{printed(value.right)}{closing}"
