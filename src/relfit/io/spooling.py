"""Results that arrive as a stream. They are spooled, so that they can be cut and read again."""

import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from relfit.errors import DataError
from relfit.io.arrow import MAX_BYTES, MAX_ROWS, from_bytes, rebatched, to_bytes
from relfit.io.conversion import conformed, output_type
from relfit.io.identifiers import exact_type
from relfit.io.in_memory import exportable, pickled_with_rows
from relfit.io.levels import declared_levels
from relfit.io.options import Options
from relfit.io.source import Segment, Source

Stream = Callable[[list[int]], pa.RecordBatchReader]
"""Starts a stream that has at least the columns at these positions, under their names."""


class Spool:
    """Batches in a temporary file that has no name, and so cannot be left behind."""

    def __init__(self, schema: pa.Schema, batches: Iterable[pa.RecordBatch]):
        self.schema = schema
        self.rows: list[int] = []
        self._offsets = [0]
        self._lock = threading.Lock()
        self._file = tempfile.SpooledTemporaryFile(MAX_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        for batch in batches:
            self._offsets.append(self._offsets[-1] + self._file.write(to_bytes(batch)))
            self.rows.append(batch.num_rows)

    def batch(self, index: int) -> pa.RecordBatch:
        with self._lock:
            self._file.seek(self._offsets[index])
            return from_bytes(self._file.read(self._offsets[index + 1] - self._offsets[index]))

    def column(self, name: str) -> Iterator[pa.Array]:
        return (self.batch(index)[name] for index in range(len(self.rows)))


class Streamed(Source):
    """`stream` runs on first use, and again only for a column that its last run left out."""

    def __init__(self, label: str, names: Sequence[str], stream: Stream, options: Options):
        super().__init__(label, names, options)
        self._positions = {name: i for i, name in enumerate(names)}
        self._stream = stream
        self._spool: Spool | None = None

    @property
    def size_hint(self) -> int | None:
        return sum(self._spool.rows) if self._spool else None

    def levels(self, column: str) -> list[str] | None:
        self._check([column])
        spool = self._spooled([column])
        field = spool.schema.field(column)
        if not pa.types.is_dictionary(field.type):
            return None
        if self._options.types.get(column, "text") != "text":
            return None
        return declared_levels(field, (values.dictionary for values in spool.column(column)))

    def _infer_types(self, columns: list[str]) -> list[pa.DataType]:
        spool = self._spooled(columns)
        return [self._type(spool, name) for name in columns]

    def _type(self, spool: Spool, name: str) -> pa.DataType:
        stored, asked = spool.schema.field(name).type, self._options.types.get(name)
        kind = output_type(self._label, name, stored, asked)
        return kind if asked else exact_type(kind, [stored], spool.column(name))

    def _segments(self, schema: pa.Schema) -> list[Segment]:
        spool = self._spooled(schema.names)
        return [
            Segment(rows, partial(_Spooled, spool, index, schema, self._label))
            for index, rows in enumerate(spool.rows)
        ]

    def _spooled(self, columns: list[str]) -> Spool:
        held = set(self._spool.schema.names) if self._spool else set()
        if self._spool is None or not held.issuperset(columns):
            # All the columns come from one run, as two runs may order the rows differently.
            positions = sorted(self._positions[name] for name in held.union(columns)) or [0]
            try:
                reader = self._stream(positions)
                self._spool = Spool(reader.schema, _compacted(reader))
            except DataError:
                raise
            except Exception as error:  # Each producer has exception types of its own.
                raise DataError(f"cannot read {self._label}: {error}") from error
        return self._spool


def _compacted(reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    def without_views(kind: pa.DataType) -> pa.DataType:
        return pa.large_string() if kind == pa.string_view() else kind

    # A slice of string views would be stored with all the text of the whole column.
    schema = pa.schema([field.with_type(without_views(field.type)) for field in reader.schema])
    batches = reader if schema == reader.schema else (batch.cast(schema) for batch in reader)
    if any(pa.types.is_dictionary(kind) for kind in schema.types):
        # Arrow cannot join every kind of dictionary.
        return (piece for batch in batches for piece in rebatched([batch]))
    return rebatched(batches)


@dataclass(frozen=True)
class _Spooled:
    spool: Spool
    index: int
    schema: pa.Schema
    label: str
    start: int
    stop: int

    def __call__(self) -> Iterator[pa.RecordBatch]:
        batch = self.spool.batch(self.index).slice(self.start, self.stop - self.start)
        yield conformed(batch, self.schema, self.label)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickled_with_rows(self)


def from_reader(label: str, reader: pa.RecordBatchReader, options: Options) -> Source:
    """A stream that can be read only once."""
    unread = [reader]

    def stream(positions: list[int]) -> pa.RecordBatchReader:
        if not unread:
            raise DataError(f"{label} failed part of the way through, and cannot be read again")
        return unread.pop()

    return Streamed(label, reader.schema.names, stream, options)


def from_stream(producer: Any, options: Options) -> Source:
    options.allow("an Arrow stream")
    try:
        reader = pa.RecordBatchReader.from_stream(producer)
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"this {type(producer).__name__} gives no table: {error}") from None
    return from_reader("the Arrow stream", reader, options)


def from_duckdb(relation: Any, options: Options) -> Source:
    import duckdb

    options.allow("a DuckDB relation")
    try:
        names, types = relation.columns, list(map(str, relation.types))
    except duckdb.Error as error:
        raise DataError(f"cannot read the DuckDB relation: {error}") from error

    def column(position: int) -> str:
        # By position, because DuckDB takes `a` and `A` for one name.
        if types[position] not in ("UHUGEINT", "BIGNUM"):
            return f"#{position + 1}"
        # Arrow has no such types: one would arrive wrapped round, and the other as bytes.
        asked = options.types.get(names[position])
        return f"#{position + 1}::VARCHAR" + ("" if asked else "::HUGEINT")

    def stream(positions: list[int]) -> pa.RecordBatchReader:
        reader = relation.project(", ".join(map(column, positions))).to_arrow_reader(MAX_ROWS)
        wanted = [names[i] for i in positions]
        schema = pa.schema(map(pa.Field.with_name, reader.schema, wanted))
        return pa.RecordBatchReader.from_batches(schema, (b.rename_columns(wanted) for b in reader))

    return Streamed("the DuckDB relation", names, stream, options)


def from_lazy_polars(frame: Any, options: Options) -> Source:
    import polars

    options.allow("a Polars LazyFrame")
    try:
        names = frame.collect_schema().names()
    except (polars.exceptions.PolarsError, OSError) as error:
        raise DataError(f"cannot read the LazyFrame: {error}") from error

    def stream(positions: list[int]) -> pa.RecordBatchReader:
        chosen = exportable(frame.select(polars.nth(positions)), options)
        schema = pa.RecordBatchReader.from_stream(chosen.clear().collect()).schema
        frames = chosen.collect_batches(chunk_size=MAX_ROWS)
        batches = (batch for each in frames for batch in pa.RecordBatchReader.from_stream(each))
        return pa.RecordBatchReader.from_batches(schema, batches)

    return Streamed("the LazyFrame", names, stream, options)
