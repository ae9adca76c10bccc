"""Results that arrive as a stream. They are spooled, so that they can be cut and read again."""

import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from relfit.errors import DataError
from relfit.io.arrow import MAX_BYTES, MAX_ROWS, from_bytes, rebatched, to_bytes
from relfit.io.in_memory import ArrowSource, exportable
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
            self.append(batch)

    def append(self, batch: pa.RecordBatch) -> int:
        """Returns the batch's index. Any thread may call it."""
        stored = to_bytes(batch)
        with self._lock:
            self._file.seek(self._offsets[-1])
            self._offsets.append(self._offsets[-1] + self._file.write(stored))
            self.rows.append(batch.num_rows)
            return len(self.rows) - 1

    def batch(self, index: int) -> pa.RecordBatch:
        with self._lock:
            self._file.seek(self._offsets[index])
            return from_bytes(self._file.read(self._offsets[index + 1] - self._offsets[index]))

    def table(self, index: int) -> pa.Table:
        return pa.Table.from_batches([self.batch(index)])


class Streamed(ArrowSource):
    """`stream` runs on first use, and again only for a column that its last run left out."""

    def __init__(self, label: str, names: Sequence[str], stream: Stream, options: Options):
        super().__init__(label, names, options)
        self._positions = {name: i for i, name in enumerate(names)}
        self._stream = stream
        self._spool: Spool | None = None

    @property
    def size_hint(self) -> int | None:
        return sum(self._spool.rows) if self._spool else None

    def _stored(self, name: str) -> tuple[pa.Field, Iterable[pa.Array]]:
        spool = self._spooled([name])
        chunks = (spool.batch(index)[name] for index in range(len(spool.rows)))
        return spool.schema.field(name), chunks

    def _infer_types(self, columns: list[str]) -> list[pa.DataType]:
        self._spooled(columns)  # One run of the stream, in place of one for each column.
        return super()._infer_types(columns)

    def _segments(self, schema: pa.Schema) -> list[Segment]:
        spool = self._spooled(schema.names)
        return [self._segment(n, partial(spool.table, i), schema) for i, n in enumerate(spool.rows)]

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


def from_stream(producer: Any, options: Options) -> Source:
    """An Arrow stream, which can be read only once."""
    options.allow("an Arrow stream")
    try:
        unread = [pa.RecordBatchReader.from_stream(producer)]
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"this {type(producer).__name__} gives no table: {error}") from None
    label = "the Arrow stream"

    def stream(positions: list[int]) -> pa.RecordBatchReader:
        if not unread:
            raise DataError(f"{label} failed part of the way through, and cannot be read again")
        return unread.pop()

    return Streamed(label, unread[0].schema.names, stream, options)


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
