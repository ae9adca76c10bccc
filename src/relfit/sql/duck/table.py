"""Tables in memory. They pass to and from DuckDB as Arrow, and to the array engine as NumPy."""

from collections.abc import Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from relfit.sql.duck import types
from relfit.sql.duck.types import FIELDS, FLOATS, TENSORS, WHOLE, Schema
from relfit.tensor.columns import arrow
from relfit.tensor.columns.column import Numbers, Store, Tensors, concatenated
from relfit.tensor.columns.rows import Rows
from relfit.tensor.types import Type, UnsupportedError

_ARROW = {
    "TINYINT": pa.int8(),
    "SMALLINT": pa.int16(),
    "INTEGER": pa.int32(),
    "HUGEINT": pa.decimal128(38, 0),
    "UTINYINT": pa.uint8(),
    "USMALLINT": pa.uint16(),
    "UINTEGER": pa.uint32(),
}
UHUGEINT = pa.decimal256(39, 0)
"""The type that a result gives to one. DuckDB does not read it."""


class Opaque:
    """A column of text, dates or anything else that the array engine carries but cannot compute."""

    def __init__(self, array: pa.Array):
        self.array = array
        self.memo: dict[str, Any] = {}

    def __len__(self) -> int:
        return len(self.array)

    rows = None

    @property
    def values(self) -> NoReturn:
        raise UnsupportedError(f"a value of type {self.array.type}")

    bounds = values

    @property
    def nulls(self) -> Any:
        return _nulls(self.array)

    def take(self, rows: Rows) -> "Opaque":
        if rows.whole:
            return self
        return Opaque(self.array.take(pa.array(rows.index, mask=rows.missing)))


Column: TypeAlias = Numbers | Tensors | Opaque


class Table:
    """Holds `columns` or `arrays`, and makes one from the other when it is first asked for.

    `saved` has the columns again, and after them what a backward rule will read.
    """

    __slots__ = ("_arrays", "_columns", "count", "saved", "schema")

    def __init__(
        self,
        schema: Schema,
        count: int,
        columns: Sequence[Column] | None = None,
        arrays: Sequence[pa.Array] | None = None,
        saved: Sequence[Any] = (),
    ):
        self.saved = saved
        self.schema, self.count, self._columns, self._arrays = schema, count, columns, arrays

    @classmethod
    def of(cls, schema: Schema, table: pa.Table) -> "Table":
        arrays = [whole(column) for column in table.columns]
        return cls(schema, table.num_rows, arrays=arrays)

    @property
    def columns(self) -> Sequence[Column]:
        if self._columns is None:
            self._columns = list(map(from_arrow, self.arrays, self.schema.types))
        return self._columns

    @property
    def arrays(self) -> Sequence[pa.Array]:
        if self._arrays is None:
            self._arrays = list(map(to_arrow, self.columns, self.schema.types))
        return self._arrays

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays)

    def renamed(self, names: tuple[str, ...]) -> "Table":
        schema = types.schema(names, self.schema.types)
        return Table(schema, self.count, self._columns, self._arrays)

    def picked(self, names: Sequence[str]) -> "Table":
        places = [self.schema.names.index(name) for name in names]
        schema = types.schema(tuple(names), tuple(self.schema.types[k] for k in places))
        return Table(schema, self.count, None, [self.arrays[k] for k in places])

    def stores(self) -> list[Store]:
        return [x.store for x in self.saved or self._columns or () if isinstance(x, Tensors)]

    def protect(self) -> None:
        """See that no update overwrites this table's tensors."""
        for store in self.stores():
            store.owned = False

    def exported(self) -> pa.Table:
        return exported(pa.table(list(self.arrays), names=self.schema.names))


def whole(column: pa.ChunkedArray | pa.Array) -> pa.Array:
    if isinstance(column, pa.Array):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _nulls(array: pa.Array) -> Any:
    return array.is_null().to_numpy(zero_copy_only=False) if array.null_count else None


def from_arrow(array: pa.Array, name: str) -> Column:
    if kind := TENSORS.get(name):
        return arrow.from_lists(array.flatten()[0], kind)
    if name not in WHOLE and name not in FLOATS and name != "BOOLEAN":
        return Opaque(array)
    try:
        numbers = array.cast(pa.int64()) if name in WHOLE else array
    except pa.ArrowInvalid:
        return Opaque(array)
    if numbers.null_count:
        numbers = numbers.fill_null(False if name == "BOOLEAN" else 0)
    return Numbers(numbers.to_numpy(zero_copy_only=False), _nulls(array))


def to_arrow(column: Column, name: str) -> pa.Array:
    if isinstance(column, Opaque):
        return column.array
    if isinstance(column, Tensors):
        return _wrapped(arrow.to_lists(column, TENSORS[name]), TENSORS[name].rank)
    array = pa.array(column.values, mask=column.nulls)
    return array.cast(_ARROW[name]) if name in _ARROW else array


def _wrapped(lists: pa.Array, rank: int) -> pa.Array:
    mask = lists.is_null() if lists.null_count else None
    return pa.StructArray.from_arrays([lists], [FIELDS[rank]], mask=mask)


def joined(name: str, *columns: Any) -> Column:
    """The rows of each column in turn."""
    if name in TENSORS:
        return concatenated(columns)
    if any(isinstance(column, Opaque) for column in columns):
        return Opaque(pa.concat_arrays([to_arrow(column, name) for column in columns]))
    nulls = None
    if any(column.nulls is not None for column in columns):
        masks = [np.zeros(len(c), bool) if c.nulls is None else c.nulls for c in columns]
        nulls = np.concatenate(masks)
    return Numbers(np.concatenate([column.values for column in columns]), nulls)


def stacked(tables: Sequence[Table]) -> Table:
    """The rows of each table in turn. They must have the same types."""
    if len(tables) == 1:
        tables[0].protect()
        return tables[0]
    schema = tables[0].schema
    columns = list(map(joined, schema.types, *(table.columns for table in tables)))
    return Table(schema, sum(table.count for table in tables), columns)


def exported(table: pa.Table) -> pa.Table:
    """A result as users get it: tensors become lists, marked so that they can be registered."""
    for k, field in enumerate(table.schema):
        if types.has_tensors(str(field.type)):
            array = _unwrapped(whole(table.column(k)))
            mark = arrow.MARK if _is_tensor(field.type) else None
            table = table.set_column(k, pa.field(field.name, array.type, metadata=mark), array)
    return table


def _is_tensor(kind: pa.DataType) -> bool:
    return bool(pa.types.is_struct(kind) and len(kind) == 1 and kind[0].name in FIELDS.values())


def _unwrapped(array: pa.Array) -> pa.Array:
    kind = array.type
    if _is_tensor(kind):
        return array.flatten()[0]
    if pa.types.is_struct(kind):
        children = [_unwrapped(child) for child in array.flatten()]
        return pa.StructArray.from_arrays(children, kind.names, mask=array.is_null())
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        offsets = np.append(0, array.value_lengths().fill_null(0).to_numpy().cumsum())
        return pa.ListArray.from_arrays(offsets, _unwrapped(array.flatten()), mask=array.is_null())
    return array


def _as_uhugeint(decimals: pa.Array) -> pa.Array:
    """The low half of each, as DuckDB's own type, unless some value needs more."""
    halves = decimals.view(pa.binary(32))
    low, high = pc.binary_slice(halves, 0, 16), pc.binary_slice(halves, 16, 32)
    if pc.any(pc.not_equal(high, pa.scalar(bytes(16), high.type))).as_py():
        return decimals
    return pa.opaque(low.type, "uhugeint", "DuckDB").wrap_array(low)


def imported(table: pa.Table) -> pa.Table:
    """The reverse of `exported`. It also widens 16-bit floats, which DuckDB refuses."""
    for k, field in enumerate(table.schema):
        if field.type == pa.float16():
            table = table.set_column(k, field.name, table.column(k).cast(pa.float32()))
        elif field.type == UHUGEINT:
            table = table.set_column(k, field.name, _as_uhugeint(whole(table.column(k))))
        elif arrow.MARK.items() <= (field.metadata or {}).items():
            rank, item = 0, field.type
            while hasattr(item, "value_type"):
                rank, item = rank + 1, item.value_type
            if rank in FIELDS:
                kind = Type(rank, np.float32 if item == pa.float32() else np.float64)
                lists = whole(table.column(k).cast(arrow.list_type(kind)))
                table = table.set_column(k, field.name, _wrapped(lists, rank))
    return table
