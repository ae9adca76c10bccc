"""A query's rows as they stream in: in memory if they are few, and else in temporary files."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from relfit.runtime.mapped import MappedArrays
from relfit.runtime.spill import SpilledArray, SpillFile
from relfit.sql.duck.table import Column, Table, from_arrow, joined
from relfit.sql.duck.types import TENSORS, Schema
from relfit.tensor.columns.column import Numbers, Store, Tensors
from relfit.tensor.types import Array, UnsupportedError

MIN_SPILLED_BYTES = 64 << 20


class Spiller:
    """A table of over `threshold` bytes goes to disk, but for columns of text or with NULLs."""

    def __init__(self, threshold: int):
        self.threshold, self.files = max(threshold, MIN_SPILLED_BYTES), MappedArrays()

    def is_large(self, table: Table) -> bool:
        """Whether its keys and numbers, at 8 bytes each, are past the threshold."""
        columns = sum(kind not in TENSORS for kind in table.schema.types)
        return 8 * columns * table.count > self.threshold

    def table(self, schema: Schema, fields: pa.Schema, batches: Iterator[pa.RecordBatch]) -> Table:
        held, nbytes = [], 0
        for batch in batches:
            held.append(batch)
            if (nbytes := nbytes + batch.nbytes) > self.threshold:
                break
        else:
            return Table.of(schema, pa.Table.from_batches(held, fields))
        writers, count = [_ColumnWriter(kind) for kind in schema.types], 0
        try:
            for batch in itertools.chain(_emptying(held), batches):
                count += len(batch)
                for writer, array in zip(writers, batch.columns, strict=True):
                    writer.append(array)
            return Table(schema, count, [writer.column(self.files) for writer in writers])
        finally:
            for writer in writers:
                writer.file.close()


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
        self.file, self._kind = SpillFile(alignment=1), kind
        self._parts: list[Column | SpilledArray] = []

    def append(self, array: pa.Array) -> None:
        part = from_arrow(array, self._kind)
        values = _plain(part)
        self._parts.append(part if values is None else self.file.write(values))

    def column(self, files: MappedArrays) -> Column:
        written = [part for part in self._parts if isinstance(part, SpilledArray)]
        if not written:
            return joined(self._kind, *self._parts)
        data, first = files.of(self.file), written[0]
        if len(written) == len(self._parts) and len({x.shape[1:] for x in written}) == 1:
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
