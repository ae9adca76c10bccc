"""Tensors that are kept as their terms, so that an update can add those straight to its base."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from relfit.tensor.backends.blocks import Layout
from relfit.tensor.columns.column import Block, Store, Tensors
from relfit.tensor.cpu import WORTH_COMPILING
from relfit.tensor.types import Array, Shape


class LazyStore(Store, ABC):
    """Its tensors are computed when they are first read. Their shapes are known before."""

    def __init__(self, count: int):
        self._count, self.owned = count, True

    def __len__(self) -> int:
        return self._count

    @property
    def is_pending(self) -> bool:  # type: ignore[override]
        return "_data" not in vars(self)

    @cached_property
    def _data(self) -> Array | list[Block]:  # type: ignore[override]
        return self._computed()

    @abstractmethod
    def _computed(self) -> Array | list[Block]: ...


class Products(LazyStore):
    """For each of `members`, the sum of those rows' products of `left` and `right`."""

    is_product = True

    def __init__(
        self,
        multiply: "Callable[[Products], list[Block]]",
        left: Tensors,
        right: Tensors,
        layouts: tuple[Layout, ...],
        members: Sequence[Sequence[int]],
        shapes: Sequence[Shape],
    ):
        super().__init__(len(members))
        self._multiply, self.sides, self.layouts = multiply, [left, right], layouts
        self.members, self.shapes = members, shapes

    @property
    def reads(self) -> Sequence[Store]:
        return [self, *(store for side in self.sides for store in side.store.reads)]

    def factors(self, blocks: Callable[[Tensors], list[Block]]) -> list[list[Block]]:
        """For each row, a left and a right factor in turn."""
        left, right = map(blocks, self.sides)
        return [[x for row in rows for x in (left[row], right[row])] for rows in self.members]

    def _computed(self) -> list[Block]:
        blocks = self._multiply(self)
        self.sides = []
        return blocks


class Scattered(LazyStore):
    """Vectors that are zero, but for each entry's values, added at its positions of `rows`.

    With `chosen`, only those items of the arrays count. `add` reads them where they are.
    """

    def __init__(
        self,
        count: int,
        width: int,
        rows: Array,
        entries: Sequence[Sequence[Array]],
        chosen: Array | None = None,
    ):
        super().__init__(count)
        self.shape, self._rows, self._entries, self._chosen = (width,), rows, entries, chosen
        self.dtype = entries[0][1].dtype

    @cached_property
    def rows(self) -> Array:
        return self._rows if self._chosen is None else self._rows[self._chosen]

    @cached_property
    def entries(self) -> Sequence[Sequence[Array]]:
        if self._chosen is None:
            return self._entries
        return [[each[self._chosen] for each in entry] for entry in self._entries]

    @property
    def nbytes(self) -> int:
        """Of its entries."""
        return self.rows.nbytes + sum(each.nbytes for entry in self.entries for each in entry)

    def add(self, target: Array, places: Array, scales: Array) -> None:
        """Add each vector, times its scale, to its own place in `target`, unless that is -1."""
        chosen = np.arange(len(self._rows)) if self._chosen is None else self._chosen
        if len(chosen) * target.shape[1] < WORTH_COMPILING:
            for rows, positions, values in self.cells(places, scales):
                np.add.at(target, (rows, positions), values)
            return
        from relfit.tensor.cpu.compiled import add_entries

        # To deal the entries among threads would take as long as to add them.
        for positions, values in self._entries:
            add_entries(target, places, scales, self._rows, positions, values, chosen)

    def cells(self, places: Array, scales: Array) -> Iterator[tuple[Array, Array, Array]]:
        """For each entry, the rows and the positions to which `add` adds, and the values."""
        used = np.flatnonzero(places[self.rows] >= 0)
        rows = self.rows[used]
        for positions, values in self.entries:
            yield places[rows], positions[used], values[used] * scales[rows]

    def _computed(self) -> Array:
        assert self.shape is not None
        dense = np.zeros((len(self), *self.shape), self.dtype)
        self.add(dense, np.arange(len(dense)), np.ones(len(dense), dense.dtype))
        return dense


class WithZero(LazyStore):
    """The tensors of another store, and after them one of zeros: most rows of a sparse gradient."""

    def __init__(self, values: Store, shape: Shape, dtype: type[np.generic]):
        super().__init__(len(values) + 1)
        self.values, self.shape, self.dtype = values, shape, dtype

    @property
    def reads(self) -> Sequence[Store]:
        return [self, *self.values.reads]

    def _computed(self) -> Array:
        assert self.shape is not None
        zero = np.zeros((1, *self.shape), self.dtype)
        return np.concatenate([self.values.stack(), zero]) if len(self.values) else zero
