"""Tables' keys and numbers: in memory while they are few, and else in temporary files."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any
from weakref import WeakKeyDictionary

import pyarrow as pa

from relfit.runtime.mapped import MappedArrays
from relfit.runtime.spill import SpilledArray, SpillFile
from relfit.sql.duck.table import Column, Table, from_arrow, joined, stacked
from relfit.sql.duck.types import TENSORS, Schema
from relfit.tensor.columns.column import Numbers, Store, Tensors
from relfit.tensor.columns.rows import Rows
from relfit.tensor.types import Array, UnsupportedError

MIN_SPILLED_BYTES = 64 << 20
_MIN_COUNTED_ROWS = 1 << 17


class Spiller:
    """What is past `threshold` bytes goes to disk, but for columns of text or with NULLs."""

    def __init__(self, threshold: int):
        self.threshold, self.files = max(threshold, MIN_SPILLED_BYTES), MappedArrays()
        # What has a long array in memory, from the oldest, and the name of that array.
        self._held: WeakKeyDictionary[Numbers | Rows, str] = WeakKeyDictionary()

    def is_large(self, table: Table) -> bool:
        """Whether its keys and numbers, at 8 bytes each, are past the threshold."""
        return _key_bytes(table) > self.threshold

    def table(self, schema: Schema, fields: pa.Schema, batches: Iterator[pa.RecordBatch]) -> Table:
        """A query's rows, as they stream in."""
        held, nbytes = [], 0
        for batch in batches:
            held.append(batch)
            if (nbytes := nbytes + batch.nbytes) > self.threshold:
                return self._streamed(schema, itertools.chain(_emptying(held), batches))
        return Table.of(schema, pa.Table.from_batches(held, fields))

    def stacked(self, tables: Sequence[Table]) -> Table:
        """The rows of each table in turn. Tensors are left where they are, for they spill apart."""
        if len(tables) == 1 or sum(map(_key_bytes, tables)) <= self.threshold:
            return stacked(tables)
        schema = tables[0].schema
        columns = [
            joined(kind, *parts) if kind in TENSORS else self._joined(kind, filter(len, parts))
            for kind, *parts in zip(schema.types, *(x.columns for x in tables), strict=True)
        ]
        return Table(schema, sum(table.count for table in tables), columns)

    def admitted(self, version: Table) -> Table:
        """The same rows. Their numbers count with other versions', of which the oldest spill.

        A column stays the same object when it spills, since joins are remembered by their columns.
        """
        if version.count < _MIN_COUNTED_ROWS:
            return version
        for owner, name in (each for column in version.columns for each in _arrays_of(column)):
            array = getattr(owner, name)
            if len(array) >= _MIN_COUNTED_ROWS and array.strides[0] and not self.files.has(array):
                self._held.setdefault(owner, name)
        held = list(self._held.items())
        excess = sum(getattr(*each).nbytes for each in held) - self.threshold
        for owner, name in held:
            if excess <= 0:
                break
            excess -= (array := getattr(owner, name)).nbytes
            setattr(owner, name, self.files.copy_of(array))
            del self._held[owner]
        # Arrow's form of the columns would keep their memory.
        return Table(version.schema, version.count, version.columns, saved=version.saved)

    def _streamed(self, schema: Schema, batches: Iterable[pa.RecordBatch]) -> Table:
        """All goes to one file first: a wide table could not have one open for each column."""
        with closing(SpillFile()) as file:
            rows, count = [], 0
            for batch in batches:
                count += len(batch)
                parts = map(from_arrow, batch.columns, schema.types)
                rows.append([_written(file, part) for part in parts])
            columns = [
                self._joined(kind, (_read(file, part) for part in parts))
                for kind, *parts in zip(schema.types, *rows, strict=True)
            ]
        return Table(schema, count, columns)

    def _joined(self, kind: str, columns: Iterable[Column]) -> Column:
        """As `joined`, but in a file if all the columns are plain and alike."""
        with closing(SpillFile(alignment=1)) as file:
            parts = [_written(file, column) for column in columns]
            forms = {isinstance(x, SpilledArray) and (x.dtype, x.shape[1:]) for x in parts}
            if len(forms) > 1 or not (form := forms.pop()):
                return joined(kind, *(_read(file, part) for part in parts))
            return _column(self.files.of(file).view(form[0]).reshape(-1, *form[1]))


def limited(
    batches: Iterable[pa.RecordBatch], counted: Iterable[int], most_bytes: float
) -> Iterator[pa.RecordBatch]:
    """The batches, for as long as their `counted` columns are within `most_bytes`."""
    columns = list(counted)
    for batch in batches:
        if (most_bytes := most_bytes - batch.select(columns).nbytes) < 0:
            raise UnsupportedError("a table too large to hold in memory")
        yield batch


def _key_bytes(table: Table) -> int:
    return 8 * table.count * sum(kind not in TENSORS for kind in table.schema.types)


def _arrays_of(column: Column) -> Iterator[tuple[Any, str]]:
    if not isinstance(column, Numbers):
        return
    if column.rows is not None:
        yield column.rows, "index"
        yield from _arrays_of(column.source)
    if column.rows is None or "values" in vars(column):
        yield column, "values"


def _written(file: SpillFile, column: Column) -> Column | SpilledArray:
    """A column goes to the file if it is no more than one array."""
    if not isinstance(column, Numbers | Tensors) or column.nulls is not None:
        return column
    values = column.values if isinstance(column, Numbers) else column.store.data
    return column if isinstance(values, list) or not values.size else file.write(values)


def _read(file: SpillFile, part: Column | SpilledArray) -> Column:
    return _column(file.read(part)) if isinstance(part, SpilledArray) else part


def _column(values: Array) -> Column:
    return Numbers(values) if values.ndim == 1 else Tensors(Store(values, owned=False))


def _emptying(batches: list[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    while batches:
        yield batches.pop(0)
