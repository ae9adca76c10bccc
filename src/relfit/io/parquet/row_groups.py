"""One Parquet file: its footer, and its rows, read a row group at a time."""

import base64
import itertools
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.parquet as pq

from relfit.errors import DataError
from relfit.io.arrow import batch_of, between, is_text, rows_per_batch
from relfit.io.conversion import conformed
from relfit.io.parquet.julian import from_julian, julian_columns
from relfit.io.source import RowReader, mapped
from relfit.io.storage.files import Disk, File

Origin: TypeAlias = "str | pa.Array"
"""Where a column comes from: its name in the file, or an array of the one value of all rows."""

# Streaming holds about this much a column, in pages and a dictionary. A smaller one is read whole.
_STREAMING_BYTES = 2_400_000
# Arrow cannot decode these straight to a dictionary.
_DELTA_ENCODINGS = {"DELTA_LENGTH_BYTE_ARRAY", "DELTA_BYTE_ARRAY"}
_joining = threading.Lock()
# In nanoseconds, which is the default, Spark's INT96 would wrap round outside 1677 to 2262.
_open_parquet = partial(pq.ParquetFile, coerce_int96_timestamp_unit="us")


class Footer:
    """A Parquet file's metadata and schema."""

    def __init__(self, file: File):
        self.file = file
        with file.opened() as stream:
            try:
                parquet = _open_parquet(stream)
            except pa.ArrowInvalid:
                if file.starts_as_parquet:
                    raise
                problem = "does not start as a Parquet file does" if file.size else "is empty"
                raise DataError(f"{file.label} {problem}: write it again, or remove it") from None
            self.metadata, self.schema = parquet.metadata, parquet.schema_arrow
            self.properties: dict[bytes, bytes] = self.metadata.metadata or {}
            # Only the writer's own schema remembers a categorical whose values are not text.
            self.written = self.schema
            if written := self.properties.get(b"ARROW:schema"):
                self.written = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(written)))

    @cached_property
    def names_by_id(self) -> dict[int, str]:
        """The columns that have a field id, which stays with a column when it is renamed."""
        ids = ((each.metadata or {}).get(b"PARQUET:field_id") for each in self.schema)
        return {int(i): name for i, name in zip(ids, self.schema.names, strict=True) if i}

    def groups(self, columns: Mapping[str, Origin], live: pa.Array | None) -> Iterator["RowGroup"]:
        """The row groups that have rows. `live` is false for each deleted row of the file."""
        stored = [origin for origin in columns.values() if isinstance(origin, str)]
        wanted = set(stored)
        leaves = [self.metadata.schema.column(i) for i in range(self.metadata.num_columns)]
        paths = [leaf.path for leaf in leaves]
        lists = [i for i, p in enumerate(paths) if p.rsplit(".", 2)[0] in wanted and "." in p]
        texts = [i for i, p in enumerate(paths) if p in wanted and self.holds_text(p)]
        julian = julian_columns(self.properties, leaves)
        first = 0
        for index in range(self.metadata.num_row_groups):
            group = self.metadata.row_group(index)
            if not (rows := group.num_rows):
                continue
            # A copy, as a slice would be pickled with the mask of the whole file.
            kept = None if live is None else pa.concat_arrays([live.slice(first, rows)])
            first += rows
            values = len(stored) + sum(group.column(i).num_values for i in lists) / rows
            text = [
                paths[i] for i in texts if _DELTA_ENCODINGS.isdisjoint(group.column(i).encodings)
            ]
            yield RowGroup(
                self.file, index, rows, columns, text, julian, kept, values, self.metadata
            )

    def holds_text(self, name: str) -> bool:
        kind = self.schema.field(name).type
        return is_text(kind) or kind == pa.string_view()


@lru_cache(maxsize=8)
def _metadata(file: File) -> Any:
    """A worker's cache of footers, which are not pickled with the row groups."""
    with file.opened() as stream:
        return pq.read_metadata(stream)


@dataclass
class RowGroup:
    file: File
    index: int
    stored_rows: int
    columns: Mapping[str, Origin]
    as_dictionary: list[str]
    julian: list[str]
    live: pa.Array | None
    values_a_row: float
    metadata: Any = field(repr=False)
    _shared: "weakref.ref[_SharedColumns] | None" = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "metadata": None, "_shared": None}

    @property
    def rows(self) -> int:
        return self.stored_rows if self.live is None else int(self.live.true_count)

    def reader(self, schema: pa.Schema, start: int, stop: int) -> RowReader:
        return mapped(partial(conformed, schema, self.file.label), partial(self.read, start, stop))

    def read(self, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        """Live rows `start` to `stop`, under the table's names and in the file's types."""
        for batch in between(self._live(), start, stop):
            columns = [self._column(batch, origin) for origin in self.columns.values()]
            yield batch_of(columns, list(self.columns), batch.num_rows)

    def _column(self, batch: pa.RecordBatch, origin: Origin) -> pa.Array:
        if not isinstance(origin, str):
            return pa.repeat(origin[0], batch.num_rows)
        return from_julian(batch[origin]) if origin in self.julian else batch[origin]

    def _live(self) -> Iterator[pa.RecordBatch]:
        if not (names := [origin for origin in self.columns.values() if isinstance(origin, str)]):
            step = rows_per_batch(8 * len(self.columns))
            for start in range(0, self.rows, step):
                yield batch_of([], [], min(step, self.rows - start))
            return
        first = 0
        for batch in self._stored(names):
            rows = batch.num_rows
            yield batch if self.live is None else batch.filter(self.live.slice(first, rows))
            first += rows

    def _stored(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        step = rows_per_batch(8 * self.values_a_row)
        if 8 * self.values_a_row * self.stored_rows <= _STREAMING_BYTES * len(names):
            with _joining:
                shared = (self._shared and self._shared()) or _SharedColumns(names)
                self._shared = weakref.ref(shared)
            with self._opened(len(names)) as parquet:
                table = shared.read(partial(parquet.read_row_group, self.index, use_threads=False))
            yield from table.to_batches(step)
        else:
            with self._opened(len(names)) as parquet:
                yield from parquet.iter_batches(
                    step, row_groups=[self.index], columns=names, use_threads=False
                )

    @contextmanager
    def _opened(self, columns: int) -> Iterator[pq.ParquetFile]:
        # Without a buffer size, and with pre-buffering, Arrow holds a whole row group at once.
        local = isinstance(self.file.store, Disk)
        with self.file.opened() as stream:
            yield _open_parquet(
                stream,
                metadata=self.metadata or _metadata(self.file),
                read_dictionary=self.as_dictionary,
                pre_buffer=False,
                buffer_size=1 << 16 if local else max(1 << 16, (32 << 20) // columns),
                page_checksum_verification=True,
            )


class _SharedColumns:
    """A row group that is decoded once, a few columns at a time, by all threads that want it."""

    def __init__(self, columns: list[str]):
        self._bundles = [columns[start : start + 8] for start in range(0, len(columns), 8)]
        self._locks = [threading.Lock() for _ in self._bundles]
        self._decoded: dict[int, pa.Table] = {}

    def read(self, decode: Callable[[list[str]], pa.Table]) -> pa.Table:
        for wait, (index, lock) in itertools.product((False, True), enumerate(self._locks)):
            if lock.acquire(blocking=wait):
                try:
                    if index not in self._decoded:
                        self._decoded[index] = decode(self._bundles[index])
                finally:
                    lock.release()
        tables = [self._decoded[index] for index in range(len(self._bundles))]
        columns = [column for table in tables for column in table.columns]
        return pa.table(columns, [name for table in tables for name in table.column_names])
