"""One Parquet file: its footer, and its rows, read a row group at a time."""

import base64
import threading
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.parquet as pq

from relfit.errors import DataError
from relfit.io.arrow import batch_of, between, is_text, rows_per_batch
from relfit.io.conversion import conformed
from relfit.io.parquet.bundles import SharedBundles, bundle_size
from relfit.io.parquet.julian import from_julian, julian_columns
from relfit.io.source import RowReader, Segment, mapped
from relfit.io.storage.files import Disk, File

Origin: TypeAlias = "str | pa.Array"
"""Where a column comes from: its name in the file, or an array of the one value of all rows."""

# Streaming holds about this much a column, in pages and a dictionary. A smaller one is read whole.
_STREAMING_BYTES = 2_400_000
_SMALL_GROUP_BYTES = 24_000_000
_ALLOCATOR_SLACK = 1.4  # Pages come and go in many sizes.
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
    spooled: bool = False
    """Whether the columns go through a temporary file, so that few are decoded at once."""
    _shared: "weakref.ref[SharedBundles] | None" = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "metadata": None, "_shared": None}

    @property
    def rows(self) -> int:
        return self.stored_rows if self.live is None else int(self.live.true_count)

    def segment(self, schema: pa.Schema) -> Segment:
        segment, columns = Segment(self.rows, partial(self._reader, schema)), len(self._names)
        by_column = _ALLOCATOR_SLACK * min(self._bytes / max(columns, 1), _STREAMING_BYTES)
        bundle = by_column * bundle_size(columns, self._bytes)
        if self.spooled:
            return replace(segment, held=bundle)
        lean = replace(self, spooled=True).segment(schema) if columns > 1 else None
        if self._streams:
            return replace(segment, held=by_column * columns, lean=lean)
        return replace(segment, held=bundle, shared=self._bytes, lean=lean)

    @cached_property
    def _names(self) -> list[str]:
        return [origin for origin in self.columns.values() if isinstance(origin, str)]

    @property
    def _bytes(self) -> float:
        return 8 * self.values_a_row * self.stored_rows

    @property
    def _streams(self) -> bool:
        whole = max(_STREAMING_BYTES * len(self._names), _SMALL_GROUP_BYTES)
        return not self.spooled and self._bytes > whole

    def _reader(self, schema: pa.Schema, start: int, stop: int) -> RowReader:
        return mapped(partial(conformed, schema, self.file.label), partial(self.read, start, stop))

    def read(self, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        """Live rows `start` to `stop`, under the table's names and in the file's types."""
        is_plain = not self.julian and self._names == list(self.columns)
        for batch in between(self._live(), start, stop):
            if is_plain and batch.schema.names == self._names:
                yield batch
                continue
            columns = [self._column(batch, origin) for origin in self.columns.values()]
            yield batch_of(columns, list(self.columns), batch.num_rows)

    def _column(self, batch: pa.RecordBatch, origin: Origin) -> pa.Array:
        if not isinstance(origin, str):
            return pa.repeat(origin[0], batch.num_rows)
        return from_julian(batch[origin]) if origin in self.julian else batch[origin]

    def _live(self) -> Iterator[pa.RecordBatch]:
        if not self._names:
            step = rows_per_batch(8 * len(self.columns))
            for start in range(0, self.rows, step):
                yield batch_of([], [], min(step, self.rows - start))
            return
        first = 0
        for batch in self._stored():
            rows = batch.num_rows
            yield batch if self.live is None else batch.filter(self.live.slice(first, rows))
            first += rows

    def _stored(self) -> Iterator[pa.RecordBatch]:
        step = rows_per_batch(8 * self.values_a_row)
        with self._opened(len(self._names)) as parquet:
            rows = step if self._streams or self.spooled else self.stored_rows
            read = partial(parquet.iter_batches, rows, [self.index], use_threads=False)
            if self._streams:
                yield from read(self._names)
                return
            with _joining:
                shared = self._shared and self._shared()
                size = bundle_size(len(self._names), self._bytes)
                shared = shared or SharedBundles(self._names, size, self.spooled)
                self._shared = weakref.ref(shared)
            shared.decode(read)
        yield from shared.batches(step)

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
