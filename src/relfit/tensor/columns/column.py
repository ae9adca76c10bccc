"""Columns of numbers and of tensors."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from relfit.arrays import Mask
from relfit.tensor.columns.rows import Rows
from relfit.tensor.types import Array, Shape

# More rows than this, each with no more elements than that, are computed as one array.
FEW_ROWS = 16
SMALL = 65_536
# Below this many elements, loading Numba would cost more than it saves.
WORTH_COMPILING = 1 << 15


class Numbers:
    """An immutable column of int64, floats or booleans. `memo` keeps facts derived from it."""

    __slots__ = ("memo", "nulls", "values")

    def __init__(self, values: Array, nulls: Mask | None = None):
        self.values = values
        self.nulls = nulls
        self.memo: dict[str, Any] = {}

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Rows) -> "Numbers":
        if rows.whole:
            return self
        if not len(self):
            return Numbers(np.zeros(len(rows), self.values.dtype), rows.missing)
        nulls = None if self.nulls is None else self.nulls.take(rows.index)
        taken = Numbers(self.values.take(rows.index), either(nulls, rows.missing))
        if "bounds" in self.memo:
            taken.memo["bounds"] = self.memo["bounds"]
        return taken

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


class Store:
    """The tensors behind a column: one array with a row for each, or a list of arrays.

    A store is `owned` while one column alone can reach its memory. Only then may it be
    overwritten, by the last reader of that column.
    """

    def __init__(self, data: Array | list[Array], owned: bool = True):
        self._data = data
        self.owned = owned

    def __len__(self) -> int:
        return len(self._data)

    @property
    def data(self) -> Array | list[Array]:
        return self._data

    @property
    def reads(self) -> "Sequence[Store]":
        """The stores that must stay as they are until this one has been used."""
        return (self,)

    is_remote = False

    def peek(self, row: int) -> Any:
        """Something with a row's `shape` and `nbytes`, or None if that would take work."""
        return self.data[row]

    def joined(self, columns: "Sequence[Tensors]") -> "Tensors":
        """For a store that `is_remote`: the rows of each column in turn, left where they are."""
        raise NotImplementedError

    def stack(self) -> Array | None:
        """One array, if the tensors are alike and it is cheap to make."""
        data = self.data
        if not isinstance(data, list):
            return data
        if len(data) == 1:
            return data[0][None]
        if not data or data[0].size > SMALL or len({item.shape for item in data}) > 1:
            return None
        self._data = np.stack(data)
        return self._data


class Tensors:
    """A column of tensors: some `rows` of a store, or all of it. Taking rows copies nothing."""

    __slots__ = ("_layout", "rows", "store")

    def __init__(self, store: Store, rows: Rows | None = None, layout: str | None = None):
        self.store = store
        self.rows = rows
        self._layout = layout

    @classmethod
    def of(cls, items: Sequence[Array | None], owned: bool = True) -> "Tensors":
        present = [item for item in items if item is not None]
        column = cls(Store(present, owned))
        if len(present) == len(items):
            return column
        rows = Rows.where(np.array([item is not None for item in items]))
        return column.take(rows.undone(len(items)))

    def __len__(self) -> int:
        return len(self.store if self.rows is None else self.rows)

    @property
    def nulls(self) -> Mask | None:
        return None if self.rows is None else self.rows.missing

    @property
    def index(self) -> Array:
        return np.arange(len(self.store)) if self.rows is None else self.rows.index

    @property
    def first(self) -> Any:
        """Something with the shape and the size of the first tensor, or None."""
        if not len(self) or not len(self.store):
            return None
        return self.store.peek(0 if self.rows is None else max(self.rows.index[0], 0))

    def take(self, rows: Rows) -> "Tensors":
        if rows.whole:
            return self
        return Tensors(self.store, rows if self.rows is None else self.rows.then(rows))

    def items(self) -> list[Any]:
        """An array for each row, or None."""
        data = self.store.data
        if self.rows is None:
            return list(data)
        return [data[row] if row >= 0 else None for row in self.rows.listed]

    def blocks(self) -> Array | list[Any]:
        """As `items`, but with no new list if the store can stand for it."""
        return self.store.data if self.rows is None else self.items()

    @property
    def is_distinct(self) -> bool:
        return self.rows is None or self.rows.distinct

    @property
    def layout(self) -> str:
        """Text that is the same for two columns only if each row has the same shape in both."""
        if self._layout is None:
            data = self.store.data
            if isinstance(data, list) or self.nulls is not None:
                self._layout = str([None if item is None else item.shape for item in self.items()])
            else:
                self._layout = f"{len(self)} of {data.shape[1:]}"
        return self._layout

    def stack(self) -> Array | None:
        """The rows as one array, if the store has one. There must be no NULL."""
        stack = self.store.stack()
        return stack if stack is None or self.rows is None else stack.take(self.rows.index, 0)

    def compacted(self) -> "Tensors":
        """The same column, without the rest of a much larger store."""
        if self.rows is None or 2 * len(self) > len(self.store):
            return self
        if self.store.is_remote:
            return self.store.joined([self])
        if isinstance(self.store.data, list):
            self.store.owned = False
            return Tensors.of(self.items(), owned=False)
        present = Rows.where(self.rows.index >= 0)
        packed = Tensors(Store(self.store.data.take(self.rows.index[present.index], 0)))
        return packed if present.whole else packed.take(present.undone(len(self)))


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


def is_small(shape: Shape) -> bool:
    return math.prod(shape) <= SMALL


def concatenated(columns: Sequence[Tensors]) -> Tensors:
    """The rows of each column in turn."""
    for column in columns:
        if column.store.is_remote:
            return column.store.joined(columns)
    if sum(map(len, columns)) > FEW_ROWS:
        stacks = [column.store.stack() for column in columns if len(column.store)]
        shapes = {None if stack is None else stack.shape[1:] for stack in stacks}
        if len(shapes) == 1 and (shape := shapes.pop()) is not None and is_small(shape):
            present = [Rows.where(column.index >= 0) for column in columns]
            parts = [c.take(rows).stack() for c, rows in zip(columns, present, strict=True) if rows]
            if parts:
                packed = Tensors(Store(np.concatenate(parts)))  # type: ignore[arg-type]
                rows = Rows.where(np.concatenate([column.index >= 0 for column in columns]))
                return packed if rows.whole else packed.take(rows.undone(sum(map(len, columns))))
    for column in columns:
        column.store.owned = False
    return Tensors.of([item for column in columns for item in column.items()], owned=False)
