"""The rows of a query or of a union: in memory if they are few, and else in temporary files."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from typing import Any
from weakref import WeakKeyDictionary

import pyarrow as pa

from relfit.runtime.mapped import MappedArrays
from relfit.runtime.spill import SpilledArray, SpillFile
from relfit.sql.duck.table import Column, Table, joined, stacked
from relfit.sql.duck.types import TENSORS, Schema
from relfit.tensor.columns.column import Numbers, Store, Tensors
from relfit.tensor.types import Array, UnsupportedError

MIN_SPILLED_BYTES = 64 << 20
# A table of under this share of the threshold stays in memory, however many there are.
_KEPT_SHARE = 8
# Each holds a file descriptor, and macOS allows a process 256.
_MAX_OPTIONAL_FILES = 96


class Spiller:
    """Tables past `threshold` bytes in all go to disk, but for columns of text or with NULLs."""

    def __init__(self, threshold: int):
        self.threshold, self.files = max(threshold, MIN_SPILLED_BYTES), MappedArrays()
        self._held: WeakKeyDictionary[Column | Store, int] = WeakKeyDictionary()

    def is_large(self, table: Table) -> bool:
        """Whether its keys and numbers, at 8 bytes each, are past the threshold."""
        return _key_bytes(table) > self.threshold

    def table(self, schema: Schema, fields: pa.Schema, batches: Iterator[pa.RecordBatch]) -> Table:
        held, nbytes, room = [], 0, self._room()
        for batch in batches:
            held.append(batch)
            if (nbytes := nbytes + batch.nbytes) > room:
                rest = itertools.chain(_emptying(held), batches)
                return self._written(schema, (Table(schema, len(x), None, x.columns) for x in rest))
        table = Table.of(schema, pa.Table.from_batches(held, fields))
        if nbytes > self.threshold // _KEPT_SHARE:
            # Later versions keep the columns that they pass on, and not the table.
            parts = (x.store if isinstance(x, Tensors) else x for x in table.columns)
            self._held.update(dict.fromkeys(parts, nbytes // len(schema.types)))
        return table

    def stacked(self, tables: Sequence[Table]) -> Table:
        """The rows of each table in turn. Tensors are left where they are, for they spill apart."""
        if len(tables) == 1 or sum(map(_key_bytes, tables)) <= self.threshold:
            return stacked(tables)
        schema = tables[0].schema
        columns = [
            joined(kind, *parts) if kind in TENSORS else self._joined_on_disk(kind, parts)
            for kind, *parts in zip(schema.types, *(x.columns for x in tables), strict=True)
        ]
        return Table(schema, sum(table.count for table in tables), columns)

    def _room(self) -> int:
        if len(self.files) >= _MAX_OPTIONAL_FILES:
            return self.threshold
        return max(self.threshold - sum(self._held.values()), self.threshold // _KEPT_SHARE)

    def _written(self, schema: Schema, parts: Iterable[Table]) -> Table:
        with ExitStack() as stack:
            writers = [stack.enter_context(closing(_ColumnWriter(kind))) for kind in schema.types]
            count = 0
            for part in parts:
                count += part.count
                for writer, column in zip(writers, part.columns, strict=True):
                    writer.append(column)
            return Table(schema, count, [writer.column(self.files) for writer in writers])

    def _joined_on_disk(self, kind: str, parts: Iterable[Column]) -> Column:
        with closing(_ColumnWriter(kind)) as writer:
            for part in filter(len, parts):
                writer.append(part)
            return writer.column(self.files)


def _key_bytes(table: Table) -> int:
    return 8 * table.count * sum(kind not in TENSORS for kind in table.schema.types)


def limited(
    batches: Iterable[pa.RecordBatch], counted: Iterable[int], most_bytes: float
) -> Iterator[pa.RecordBatch]:
    """The batches, for as long as their `counted` columns are within `most_bytes`."""
    columns = list(counted)
    for batch in batches:
        if (most_bytes := most_bytes - batch.select(columns).nbytes) < 0:
            raise UnsupportedError("a table too large to hold in memory")
        yield batch


class _ColumnWriter:
    def __init__(self, kind: str):
        self._file, self._kind = SpillFile(alignment=1), kind
        self._parts: list[Column | SpilledArray] = []

    def append(self, part: Column) -> None:
        values = _plain(part)
        self._parts.append(part if values is None else self._file.write(values))

    def close(self) -> None:
        self._file.close()

    def column(self, files: MappedArrays) -> Column:
        written = [part for part in self._parts if isinstance(part, SpilledArray)]
        if not written:
            return joined(self._kind, *self._parts)
        data, first = files.of(self._file), written[0]
        is_alike = len({(x.dtype, x.shape[1:]) for x in written}) == 1
        if len(written) == len(self._parts) and is_alike:
            return _column(data.view(first.dtype).reshape(-1, *first.shape[1:]))

        def read(part: Any) -> Column:
            if not isinstance(part, SpilledArray):
                return part  # type: ignore[no-any-return]
            own = data[part.position : part.position + part.nbytes]
            return _column(own.view(part.dtype).reshape(part.shape))

        return joined(self._kind, *map(read, self._parts))


def _plain(column: Column) -> Array | None:
    """The column as one array, if it is no more than that."""
    if not isinstance(column, Numbers | Tensors) or column.nulls is not None:
        return None
    values = column.values if isinstance(column, Numbers) else column.store.data
    return None if isinstance(values, list) or not values.size else values


def _column(values: Array) -> Column:
    return Numbers(values) if values.ndim == 1 else Tensors(Store(values, owned=False))


def _emptying(batches: list[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    while batches:
        yield batches.pop(0)
