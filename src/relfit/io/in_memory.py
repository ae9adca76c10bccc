"""Tables that are already in memory: Arrow, pandas, Polars, or a dict of columns."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import pyarrow as pa

from relfit.errors import DataError
from relfit.io.arrow import MAX_ROWS, batch_of, from_bytes, strings, to_bytes
from relfit.io.conversion import conformed, label_of, output_type, printed
from relfit.io.identifiers import exact_type
from relfit.io.levels import declared_levels
from relfit.io.options import Options
from relfit.io.source import RowReader, Segment, Source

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

    def _infer_types(self, columns: list[str]) -> list[pa.DataType]:
        return list(map(self._type, columns))

    def _type(self, name: str) -> pa.DataType:
        column, asked = self._column(name)[0], self._options.types.get(name)
        kind = output_type(_LABEL, name, column.type, asked)
        return kind if asked else exact_type(kind, [column.type], column.chunks)

    def _segments(self, schema: pa.Schema) -> list[Segment]:
        columns = [self._column(name)[0] for name in schema.names]
        if columns:
            table = pa.Table.from_arrays(columns, names=schema.names)
        else:
            table = pa.Table.from_batches([batch_of([], [], self._rows)])
        return [Segment(self._rows, lambda a, b: _Slice(table.slice(a, b - a), schema))]


@dataclass(frozen=True)
class _Slice:
    table: pa.Table
    schema: pa.Schema

    def __call__(self) -> Iterator[pa.RecordBatch]:
        return (conformed(b, self.schema, _LABEL) for b in self.table.to_batches(MAX_ROWS))

    def __reduce__(self) -> tuple[Any, ...]:
        return pickled_with_rows(self)


def pickled_with_rows(run: RowReader) -> tuple[Any, ...]:
    """What `__reduce__` returns for a run whose rows no other process can reach."""
    return partial, (map, from_bytes, [to_bytes(batch) for batch in run()])


def from_arrow(table: pa.Table, options: Options) -> Source:
    return InMemory(table.column_names, table.num_rows, lambda i: table.select([i]), options)


def from_polars(frame: Any, options: Options) -> Source:
    def column(i: int) -> pa.Table:
        series = frame.to_series(i)
        return _column(series.name, series, options)

    return InMemory(frame.columns, frame.height, column, options)


def exportable(frame: Any, options: Options) -> Any:
    """A Polars frame, lazy or not, without the 128-bit integers that Arrow lacks."""
    import polars

    def stand_in(name: str) -> Any:
        asked = options.types.get(name, "")
        return {"text": polars.String, "number": polars.Float64}.get(asked, polars.Decimal(38, 0))

    types = frame.collect_schema().items()
    wide = (name for name, kind in types if kind in (polars.Int128, polars.UInt128))
    return frame.cast({name: stand_in(name) for name in wide})


def from_pandas(frame: Any, options: Options) -> Source:
    names = [str(name) for name in frame.columns]
    # A shallow copy, so that columns added or dropped later do not shift the positions.
    frame = frame.copy(deep=False)
    return InMemory(
        names, len(frame), lambda i: _column(names[i], frame.iloc[:, i], options), options
    )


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
    return InMemory(names, rows, lambda i: _column(names[i], values[i], options), options)


def _column(name: str, values: Any, options: Options) -> pa.Table:
    if type(values).__module__.startswith("polars"):
        if not values.dtype.is_object():
            return _polars_column(name, values, options)
        values = values.to_list()
    try:
        return pa.Table.from_arrays([_array(values)], names=[name])
    except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
        raise DataError(
            f"column {name!r} must hold only numbers, only text, only logicals or only dates: "
            f"{error}"
        ) from None


def _polars_column(name: str, series: Any, options: Options) -> pa.Table:
    import polars

    try:
        frame = exportable(series.to_frame(name), options)
    except polars.exceptions.PolarsError:
        raise DataError(
            f"column {name!r} has whole numbers too long to keep exactly. "
            f'Give types={{"{name}": "text"}} for codes, or "number" to round them'
        ) from None
    return pa.RecordBatchReader.from_stream(frame).read_all()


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
    try:
        return pa.array(values, from_pandas=True)
    except OverflowError:  # Python's integers may be longer than 64 bits.
        return pa.array(values, pa.decimal256(76, 0), from_pandas=True)


def _category(value: Any) -> str:
    if not hasattr(value, "closed_left"):
        return label_of(value) or ""
    opening, closing = "[" if value.closed_left else "(", "]" if value.closed_right else ")"
    return f"{opening}{printed(value.left)},{printed(value.right)}{closing}"
