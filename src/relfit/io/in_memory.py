"""Tables that are already in memory: Arrow, pandas, Polars, or a dict of columns."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import pyarrow as pa

from relfit.errors import DataError
from relfit.io.arrow import MAX_ROWS, batch_of, from_bytes, strings, to_bytes
from relfit.io.conversion import column_type, conformed, label_of, printed
from relfit.io.levels import declared_levels
from relfit.io.options import Options
from relfit.io.source import Segment, Source, Transform


class ArrowSource(Source):
    """A source whose columns this process holds as Arrow arrays."""

    @abstractmethod
    def _stored(self, name: str) -> tuple[pa.Field, Iterable[pa.Array]]:
        """A column's field and its chunks, before any conversion."""

    def levels(self, column: str) -> list[str] | None:
        self._check([column])
        field, chunks = self._stored(column)
        stays_text = self._options.types.get(column, "text") == "text"
        if not (pa.types.is_dictionary(field.type) and stays_text):
            return None
        return declared_levels(field, (chunk.dictionary for chunk in chunks))

    def _infer_types(self, columns: list[str]) -> list[pa.DataType]:
        return list(map(self._type, columns))

    def _type(self, name: str) -> pa.DataType:
        field, chunks = self._stored(name)
        return column_type(self.label, name, field.type, self._options.types.get(name), chunks)

    def _segment(self, rows: int, load: Callable[[], pa.Table], schema: pa.Schema) -> Segment:
        return Segment(rows, partial(_LocalRows, load, partial(conformed, schema, self.label)))


@dataclass(frozen=True)
class _LocalRows:
    """A `RowReader` of rows that no other process can reach, so pickling it copies them."""

    load: Callable[[], pa.Table]
    convert: Transform
    start: int
    stop: int

    def __call__(self) -> Iterator[pa.RecordBatch]:
        rows = self.load().slice(self.start, self.stop - self.start)
        return map(self.convert, rows.to_batches(MAX_ROWS))

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (map, from_bytes, list(map(to_bytes, self())))


class InMemory(ArrowSource):
    """`column(i)` gives column i as a table. It is called only for the columns that are used."""

    def __init__(
        self, names: Sequence[str], rows: int, column: Callable[[int], pa.Table], options: Options
    ):
        options.allow("a table in memory")
        super().__init__("the table", names, options)
        self._rows = rows
        positions = {name: i for i, name in enumerate(names)}
        self._column = cache(lambda name: column(positions[name]))

    @property
    def size_hint(self) -> int:
        return self._rows

    def _stored(self, name: str) -> tuple[pa.Field, Iterable[pa.Array]]:
        return self._column(name).field(0), self._column(name)[0].chunks

    def _segments(self, schema: pa.Schema) -> list[Segment]:
        columns = [self._column(name)[0] for name in schema.names]
        if columns:
            table = pa.Table.from_arrays(columns, names=schema.names)
        else:
            table = pa.Table.from_batches([batch_of([], [], self._rows)])
        return [self._segment(self._rows, lambda: table, schema)]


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
