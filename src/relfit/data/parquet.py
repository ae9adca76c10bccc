"""Parquet files, read a row group at a time."""

import base64
import itertools
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from relfit.data.arrow import TEXT, batch_of, between, constant, is_text, rows_per_batch
from relfit.data.files import File
from relfit.data.options import Options
from relfit.data.source import Run, Source, Stretch, all_names
from relfit.data.typed import Conformed, common_type, declared_levels, output_type
from relfit.errors import DataError

_NO_KEY = "__HIVE_DEFAULT_PARTITION__"
# Streaming holds about this much a column, in pages and a dictionary. A smaller one is read whole.
_STREAMING_BYTES = 2_400_000
_joining = threading.Lock()


class _Footer:
    """What a file says about itself, and what its `key=value` folders say about it."""

    def __init__(self, file: File):
        self.file = file
        with file.opened() as stream:
            parquet = pq.ParquetFile(stream)
            self.metadata, self.schema = parquet.metadata, parquet.schema_arrow
            # Only the writer's own schema remembers a categorical whose values are not text.
            written = (self.metadata.metadata or {}).get(b"ARROW:schema")
            self.written = self.schema
            if written:
                self.written = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(written)))
        stored = [name for name in self.schema.names if not name.startswith("__index_level_")]
        folders = (folder.partition("=") for folder in file.folders)
        self.keys = {unquote(k): unquote(v) for k, mark, v in folders if mark and k not in stored}
        self.names = [*stored, *self.keys]

    def is_categorical(self, name: str) -> bool:
        index = self.written.get_field_index(name)
        return bool(index >= 0 and pa.types.is_dictionary(self.written.field(index).type))

    def type_of(self, name: str) -> pa.DataType:
        if name in self.keys:
            value = self.keys[name]
            whole = value.removeprefix("-").isdecimal() and value.isascii() and len(value) < 19
            return pa.null() if value == _NO_KEY else pa.int64() if whole else TEXT
        stored = self.schema.field(name).type
        text = is_text(stored) or stored == pa.string_view()
        return TEXT if text or self.is_categorical(name) else stored

    def groups(self, columns: list[str]) -> Iterator["_RowGroup"]:
        keys = {name: self.keys[name] for name in columns if name in self.keys}
        stored = [name for name in columns if name not in keys]
        text = [name for name in stored if self.type_of(name) == TEXT]
        wanted = set(stored)
        paths = (self.metadata.schema.column(i).path for i in range(self.metadata.num_columns))
        lists = [i for i, p in enumerate(paths) if p.rsplit(".", 2)[0] in wanted and "." in p]
        for index in range(self.metadata.num_row_groups):
            group = self.metadata.row_group(index)
            if rows := group.num_rows:
                values = len(stored) + sum(group.column(i).num_values for i in lists) / rows
                yield _RowGroup(self.file, index, rows, stored, text, keys, values, self.metadata)


@lru_cache(maxsize=8)
def _metadata(file: File) -> Any:
    """The footer, for a worker: it gets none with its row groups, and should read it but once."""
    with file.opened() as stream:
        return pq.read_metadata(stream)


@dataclass
class _RowGroup:
    file: File
    index: int
    rows: int
    columns: list[str]
    text: list[str]
    keys: dict[str, str]
    values_a_row: float
    metadata: Any = field(repr=False)
    _shared: "weakref.ref[_SharedColumns] | None" = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "metadata": None, "_shared": None}

    def run(self, schema: pa.Schema, start: int, stop: int) -> Run:
        return Conformed(partial(self.read, start, stop), schema, self.file.label)

    def read(self, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        for batch in between(self._stored(), start, stop):
            for name, value in self.keys.items():
                key = pa.nulls(1)[0] if value == _NO_KEY else constant(value, pa.string())
                batch = batch.append_column(name, pa.repeat(key, batch.num_rows))
            yield batch

    def _stored(self) -> Iterator[pa.RecordBatch]:
        step = rows_per_batch(8 * self.values_a_row)
        if not self.columns:
            yield batch_of([], [], self.rows)
        elif 8 * self.values_a_row * self.rows <= _STREAMING_BYTES * len(self.columns):
            with _joining:
                shared = (self._shared and self._shared()) or _SharedColumns(self.columns)
                self._shared = weakref.ref(shared)
            with self._opened() as parquet:
                table = shared.read(partial(parquet.read_row_group, self.index, use_threads=False))
            yield from table.to_batches(step)
        else:
            with self._opened() as parquet:
                yield from parquet.iter_batches(
                    step, row_groups=[self.index], columns=self.columns, use_threads=False
                )

    @contextmanager
    def _opened(self) -> Iterator[pq.ParquetFile]:
        # Without a buffer size, and with pre-buffering, Arrow holds a whole row group at once.
        remote = self.file.address.startswith("s3://")
        buffer_size = max(1 << 16, (32 << 20) // len(self.columns)) if remote else 1 << 16
        with self.file.opened() as stream:
            yield pq.ParquetFile(
                stream,
                metadata=self.metadata or _metadata(self.file),
                read_dictionary=self.text,
                pre_buffer=False,
                buffer_size=buffer_size,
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


class Parquet(Source):
    def __init__(self, label: str, files: list[File], options: Options):
        options.allow("Parquet")
        self._footers = [_Footer(file) for file in files]
        self._levels: dict[str, list[str] | None] = {}
        super().__init__(label, all_names([footer.names for footer in self._footers]), options)

    @property
    def size_hint(self) -> int:
        return sum(footer.metadata.num_rows for footer in self._footers)

    def levels(self, column: str) -> list[str] | None:
        if column not in self._levels:
            text = self.schema([column]).types == [TEXT]
            footers = [footer for footer in self._footers if footer.is_categorical(column)]
            levels = (level for footer in footers for level in _levels(footer, column))
            self._levels[column] = None
            if text and footers:
                others = (f for f in self._footers if not f.is_categorical(column))
                extra = sorted({level for footer in others for level in _levels(footer, column)})
                self._levels[column] = list(dict.fromkeys([*levels, *extra]))
        found = self._levels[column]
        return None if found is None else list(found)

    def _settle(self, columns: list[str]) -> list[pa.DataType]:
        for footer in self._footers:
            present = set(footer.names)
            if missing := [name for name in columns if name not in present]:
                raise DataError(
                    f"{footer.file.label} has no column {missing[0]!r}, unlike the other files"
                )
        return [self._type(name) for name in columns]

    def _type(self, name: str) -> pa.DataType:
        kind, first = pa.null(), self._footers[0].file.label
        for footer in self._footers:
            label = footer.file.label
            own = output_type(label, name, footer.type_of(name), self._options.types.get(name))
            if kind == pa.null():
                kind, first = own, label
            elif (both := common_type(kind, own)) is not None:
                kind = both
            elif name in footer.keys:
                kind = TEXT
            else:
                here, there = ("text" if is_text(each) else each for each in (own, kind))
                raise DataError(
                    f"column {name!r} is {here} in {label} but {there} in {first}: "
                    f'choose with types={{"{name}": "text"}} or "number"'
                )
        return kind

    def _stretches(self, schema: pa.Schema) -> list[Stretch]:
        groups = (group for footer in self._footers for group in footer.groups(schema.names))
        return [Stretch(group.rows, partial(group.run, schema)) for group in groups]


def _levels(footer: _Footer, name: str) -> list[str]:
    batches = (batch for group in footer.groups([name]) for batch in group.read(0, group.rows))
    columns = (batch[name] for batch in batches)
    stored = footer.schema.field(name)
    if is_text(stored.type) or stored.type == pa.string_view():
        return declared_levels(stored, (column.dictionary for column in columns))
    # Parquet keeps no order for categories that are not text, so they go from least to greatest.
    distinct = pa.chunked_array([pc.unique(column) for column in columns], stored.type).unique()
    return declared_levels(stored, [distinct.sort()])
