"""Columns of numbers and of tensors."""

import math
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from relfit.arrays import Mask
from relfit.tensor.columns.rows import Rows
from relfit.tensor.types import Array, Shape, UnsupportedError

# More rows than this, each with fewer elements than that, are computed as one array.
FEW_ROWS = 16
LARGE = 16_384
_WORTH_PUTTING_OFF = 2048
_ROWS_IN_A_PIECE, _MAX_BYTES = 2048, 1 << 32

Block: TypeAlias = Any
"""One row's value: an array or a number, or a back end's handle for one, with its `shape`."""


class Numbers:
    """An immutable column of int64, floats or booleans. `memo` keeps facts derived from it."""

    __slots__ = ("__weakref__", "memo", "nulls", "values")
    rows: Rows | None = None
    shape: Shape = ()
    is_remote = False

    def __init__(self, values: Array, nulls: Mask | None = None):
        self.values = values
        self.nulls = nulls
        self.memo: dict[str, Any] = {}

    def __len__(self) -> int:
        return len(self.values)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype if self.rows is None else self.source.dtype

    @property
    def source(self) -> "Numbers":
        """The column of which this one is some `rows`."""
        return self

    def items(self) -> list[Block]:
        items: list[Block] = self.values.tolist()
        return items

    def take(self, rows: Rows) -> "Numbers":
        if rows.whole:
            return self
        if rows.is_repeated and len(self) > 1:
            return self.take(Rows(rows.index[:1].copy())).take(Rows.repeated(len(rows)))
        if not len(self):
            return Numbers(np.zeros(len(rows), self.values.dtype), rows.missing)
        nulls = either(None if self.nulls is None else self.nulls.take(rows.index), rows.missing)
        if len(rows) >= _WORTH_PUTTING_OFF:
            taken: Numbers = GatheredNumbers(self, rows, nulls)
        else:
            taken = Numbers(self.values.take(rows.index), nulls)
        if "bounds" in self.memo:
            taken.memo["bounds"] = self.memo["bounds"]
        return taken

    def lies_in(self, low: int, high: int) -> bool:
        """Whether all values are from `low` to `high`. Its `bounds` may be wider than they are."""
        if low <= self.bounds[0] and self.bounds[1] <= high:
            return True
        return bool(low <= self.values.min(initial=low) and self.values.max(initial=high) <= high)

    def as_rows(self) -> Rows:
        """Whole numbers from 0, taken for row numbers. A join and a grouping thus share work."""
        if "as rows" not in self.memo:
            self.memo["as rows"] = Rows(self.values)
        rows: Rows = self.memo["as rows"]
        return rows

    @property
    def bounds(self) -> tuple[int, int]:
        """Whole numbers between which all values lie, even those under a NULL."""
        if "bounds" not in self.memo:
            values = self.values
            if len(values) > FEW_ROWS:
                self.memo["bounds"] = int(values.min()), int(values.max())
            else:
                listed = values.tolist() or [0]
                self.memo["bounds"] = min(listed), max(listed)
        bounds: tuple[int, int] = self.memo["bounds"]
        return bounds


class GatheredNumbers(Numbers):
    """Some rows of another column, copied when first read. A compiled loop needs no copy."""

    rows: Rows

    def __init__(self, source: Numbers, rows: Rows, nulls: Mask | None):
        self._source, self.rows, self.nulls, self.memo = source, rows, nulls, {}

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def source(self) -> Numbers:
        return self._source

    @cached_property
    def values(self) -> Array:  # type: ignore[override]
        values, index = self._source.values, self.rows.index
        return (
            np.full(len(index), values[index[0]]) if self.rows.is_repeated else values.take(index)
        )

    def take(self, rows: Rows) -> Numbers:
        if rows.whole:
            return self
        if "values" not in vars(self) or 2 * len(self._source) <= len(rows):
            return self._source.take(self.rows.then(rows))
        copy = Numbers(self.values, self.nulls)
        copy.memo = self.memo
        return copy.take(rows)


class Store:
    """The tensors behind a column: one array with a row for each, or a list of blocks.

    A store is `owned` while one column alone can reach its memory. Only then may it be
    overwritten, by the last reader of that column.
    """

    is_remote = False
    is_pending = False
    is_product = False

    def __init__(self, data: Array | list[Block], owned: bool = True):
        self._data = data
        self.owned = owned

    def __len__(self) -> int:
        return len(self._data)

    @property
    def data(self) -> Array | list[Block]:
        return self._data

    @property
    def reads(self) -> "Sequence[Store]":
        """The stores that must stay as they are until this one has been used."""
        return (self,)

    @cached_property
    def shapes(self) -> Sequence[Shape]:
        return [block.shape for block in self.data]

    @cached_property
    def shape(self) -> Shape | None:
        """The shape of every tensor, if they have the same."""
        if isinstance(data := vars(self).get("_data"), np.ndarray):
            shape: Shape = data.shape[1:]
            return shape
        return self.shapes[0] if len(set(self.shapes)) == 1 else None

    def compute(self) -> None:
        """Do now whatever work it has put off."""
        _ = self.data

    def joined(self, columns: "Sequence[Tensors]") -> "Tensors":
        """For a store that `is_remote`: the rows of each column in turn, left where they are."""
        raise NotImplementedError

    def stack(self) -> Array:
        """One array, for tensors of one shape."""
        data = self.data
        if not isinstance(data, list):
            return data
        if len(data) == 1:
            stack: Array = data[0][None]
            return stack
        self._data = np.stack(data)
        return self._data


class Tensors:
    """A column of tensors: some `rows` of a store, or all of it. Taking rows copies nothing."""

    __slots__ = ("rows", "store")

    def __init__(self, store: Store, rows: Rows | None = None):
        self.store = store
        self.rows = rows

    @classmethod
    def of(cls, items: Sequence[Block | None], owned: bool = True) -> "Tensors":
        present = [item for item in items if item is not None]
        column = cls(Store(present, owned))
        if len(present) == len(items):
            return column
        rows = Rows.where(np.array([item is not None for item in items]))
        return column.take(rows.undone(len(items)))

    def __len__(self) -> int:
        return len(self.store if self.rows is None else self.rows)

    @property
    def source(self) -> "Tensors":
        """The column of which this one is some `rows`."""
        return Tensors(self.store)

    @property
    def nulls(self) -> Mask | None:
        return None if self.rows is None else self.rows.missing

    @property
    def index(self) -> Array:
        return (Rows.all(len(self.store)) if self.rows is None else self.rows).index

    @property
    def shape(self) -> Shape | None:
        """The shape of every tensor in its store, if they have the same."""
        return self.store.shape

    def shapes(self) -> list[Any]:
        """A shape for each row, or None."""
        shape = self.store.shape
        if shape is not None and self.nulls is None:
            return [shape] * len(self)
        shapes = self.store.shapes if shape is None else [shape] * len(self.store)
        return [shapes[row] if row >= 0 else None for row in self.index.tolist()]

    @property
    def first_shape(self) -> Shape | None:
        if not len(self) or not len(self.store):
            return None
        return self.store.shape or self.store.shapes[max(self.index[0], 0)]

    def take(self, rows: Rows) -> "Tensors":
        if rows.whole:
            return self
        return Tensors(self.store, rows if self.rows is None else self.rows.then(rows))

    def items(self) -> list[Block]:
        """A block for each row, or None. A row that repeats has the same object."""
        data = self.store.data
        if self.rows is None:
            return list(data)
        if isinstance(data, list) or self.rows.distinct:
            return [data[row] if row >= 0 else None for row in self.rows.listed]
        views = {row: data[row] for row in self.rows.listed if row >= 0}
        return list(map(views.get, self.rows.listed))

    @property
    def is_distinct(self) -> bool:
        return self.rows is None or self.rows.distinct

    @property
    def layout(self) -> Hashable:
        """Equal for two columns only if their rows are alike in shape, in NULLs and in repeats."""
        store, rows = self.store, self.rows
        if rows is None:
            return len(store), store.shape if store.shape else tuple(store.shapes)
        is_plain = rows.distinct and not rows.outer
        return len(rows) if is_plain else rows, store.shape or tuple(self.shapes())

    def stack(self) -> Array:
        """The rows as one array. They must have one shape, and no NULL."""
        stack = self.store.stack()
        return stack if self.rows is None else stack.take(self.rows.index, 0)

    def compacted(self) -> "Tensors":
        """The same column, without the rest of a much larger store."""
        if self.rows is None or 2 * len(self) > len(self.store):
            return self
        if self.store.is_remote:
            return self.store.joined([self])
        if isinstance(self.store.data, list):
            self.store.owned = False
            return Tensors.of(self.items(), owned=False)
        if not self.rows.outer:
            return Tensors(Store(self.store.data.take(self.rows.index, 0)))
        present = self.rows.present
        return Tensors(Store(self.take(present).stack())).take(present.undone(len(self)))


Operand: TypeAlias = Numbers | Tensors


def either(first: Mask | None, second: Mask | None) -> Mask | None:
    """The rows that are NULL in one column or the other."""
    if first is None or second is None:
        return second if first is None else first
    return first | second


def common_length(columns: Sequence[Any]) -> int:
    """A column of one row stands for a constant, and spreads over the rows of the others."""
    for column in columns:
        if (count := len(column)) != 1:
            return count
    return 1


def check_room(shape: Shape, dtype: Any) -> None:
    """A stacked result for each pair of a large join is for DuckDB to stream."""
    if shape[0] > _ROWS_IN_A_PIECE and math.prod(shape) * np.dtype(dtype).itemsize > _MAX_BYTES:
        raise UnsupportedError(f"{shape[0]:,} tensors of this size are too many to hold at once")


def new_stack(shape: Shape, dtype: Any) -> Array:
    check_room(shape, dtype)
    return np.empty(shape, dtype)


def is_small(shape: Shape | None) -> bool:
    return shape is not None and math.prod(shape) < LARGE


def concatenated(columns: Sequence[Tensors]) -> Tensors:
    """The rows of each column in turn."""
    for column in columns:
        if column.store.is_remote:
            return column.store.joined(columns)
    count = sum(map(len, columns))
    shapes = {column.shape for column in columns if len(column.store)}
    if count > FEW_ROWS and len(shapes) == 1 and is_small(shapes.pop()):
        return _stacked(columns)
    for column in columns:
        column.store.owned = False
    return Tensors.of([item for column in columns for item in column.items()], owned=False)


def _stacked(columns: Sequence[Tensors]) -> Tensors:
    """A column with more rows than its store is not written out: its store is copied instead."""
    parts, places, size = [], [], 0
    for column in columns:
        if column.rows is not None and 0 < len(column) < len(column.store):
            present = column.rows.present
            column = Tensors(Store(column.take(present).stack())).take(present.undone(len(column)))
        places.append(np.where(column.index < 0, -1, column.index + size))
        if len(column) and len(column.store):
            parts.append(column.store.stack())
            size += len(column.store)
    packed, index = Tensors(Store(np.concatenate(parts) if parts else [])), np.concatenate(places)
    is_whole = len(index) == size and bool((index == np.arange(size)).all())
    return packed if is_whole else packed.take(Rows.checked(index))
