"""Columns that lie on a device. Reading their `data` or their `values` brings a copy back."""

from collections.abc import Callable, Sequence
from functools import cached_property
from math import prod
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch

from relfit.tensor.backends.lazy import Products, Scattered, WithZero
from relfit.tensor.backends.torch.device import DTYPES, Device, Tensor
from relfit.tensor.columns.column import (
    FEW_ROWS,
    Block,
    GatheredNumbers,
    Numbers,
    Operand,
    Store,
    Tensors,
    is_small,
)
from relfit.tensor.columns.rows import Rows
from relfit.tensor.types import Array, Shape


class OnDevice(Store):
    """`blocks` is one tensor with a row for each, or a list. It is made when it is first read."""

    is_remote = True
    is_lasting = False
    """Whether it stays for the whole statement, so that a view of it holds no more memory."""

    def __init__(
        self,
        memory: "DeviceMemory",
        make: Callable[[], Any],
        count: int,
        shapes: Shape | Sequence[Shape],
        owned: bool = True,
    ):
        """`shapes` is a list, or the one shape of all."""
        self.memory, self._make, self._count, self.owned = memory, make, count, owned
        if isinstance(shapes, list):
            self.shapes = shapes
        else:
            self.shape = shapes  # type: ignore[assignment]

    def __len__(self) -> int:
        return self._count

    @cached_property
    def blocks(self) -> Any:
        blocks = self._make()
        del self._make
        return blocks

    @cached_property
    def shapes(self) -> Sequence[Shape]:
        assert self.shape is not None
        return [self.shape] * len(self)

    @cached_property
    def _data(self) -> Array | list[Block]:  # type: ignore[override]
        return self.memory.fetched(self)

    def compute(self) -> None:
        _ = self.blocks

    def joined(self, columns: Sequence[Tensors]) -> Tensors:
        return self.memory.joined(columns)

    def stacked(self) -> Tensor:
        """One tensor, for blocks of one shape."""
        if isinstance(self.blocks, list):
            if len(self) == 1:
                return self.blocks[0][None]
            self.blocks = torch.stack(self.blocks)
        return self.blocks


class DeviceProducts(OnDevice, Products):
    def __init__(self, memory: "DeviceMemory", *arguments: Any):
        Products.__init__(self, *arguments)
        self.memory = memory

    @cached_property
    def blocks(self) -> Any:
        return self._computed()

    @property
    def is_pending(self) -> bool:  # type: ignore[override]
        return "blocks" not in vars(self)


class DeviceNumbers(Numbers):
    """A store of tensors with no axes. It has no NULL."""

    is_remote = True

    def __init__(self, store: OnDevice, dtype: Any):
        self.store, self.nulls, self.memo = store, None, {}
        self._dtype: np.dtype[Any] = np.dtype(dtype)

    def __len__(self) -> int:
        return len(self.store)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    @cached_property
    def values(self) -> Array:  # type: ignore[override]
        values = self.store.memory.device.download(self.store.stacked())
        return values.astype(self._dtype, copy=False)

    def take(self, rows: Rows) -> Numbers:
        return self if rows.whole else GatheredNumbers(self, rows, rows.missing)


class DeviceMemory:
    """Makes columns on a device. What it has sent stays there for as long as the original lasts."""

    def __init__(self, device: Device):
        self.device = device
        self._copies: WeakKeyDictionary[Store, OnDevice] = WeakKeyDictionary()
        self._key = f"on {device.handle}"

    def column(self, blocks: Any, owned: bool = True) -> Any:
        """The column of a tensor's rows, or of a list of blocks."""
        shapes: Any = (
            [tuple(x.shape) for x in blocks] if isinstance(blocks, list) else (*blocks.shape[1:],)
        )
        store = OnDevice(self, lambda: blocks, len(blocks), shapes, owned)
        store.compute()
        if store.shape != ():
            return Tensors(store)
        dtype = (blocks[0] if isinstance(blocks, list) else blocks).dtype
        return DeviceNumbers(store, next(own for own in DTYPES if DTYPES[own] is dtype))

    def store(self, store: Store) -> OnDevice:
        """The same tensors, on the device."""
        if isinstance(store, OnDevice):
            return store
        if store not in self._copies:
            self._copies[store] = self.column(self._sent(store)).store
        return self._copies[store]

    def adopted(self, store: Store) -> OnDevice:
        """A table's store, which is sent whole when any of it is first needed."""
        shapes = list(store.shapes) if store.shape is None else store.shape
        adopted = OnDevice(self, lambda: self._sent(store), len(store), shapes, owned=False)
        adopted._data, adopted.is_lasting = store.data, True
        return adopted

    def index(self, rows: Rows) -> Tensor:
        """The rows must have no -1."""
        if self._key not in rows.memo:
            rows.memo[self._key] = self.device.constant(rows.index.astype(np.int64, copy=False))
        return rows.memo[self._key]

    def source(self, column: Operand) -> Tensor:
        """The tensor of which a column has some rows, or all."""
        source = column.source
        if isinstance(source, Tensors | DeviceNumbers):
            return self.store(source.store).stacked()
        if self._key not in source.memo:
            values = source.values
            if len(values) > 1:
                source.memo[self._key] = self.device.constant(values)
            else:
                dtype = torch.float64 if values.dtype.kind == "f" else torch.int64
                number = values[0] if values.dtype == np.uint64 else values.item()
                source.memo[self._key] = self.device.scalar(number, dtype)[None]
        return source.memo[self._key]

    def stack(self, column: Operand, piece: slice = slice(None)) -> Tensor:
        """Rows of one shape, with no NULL. It is a view if the column is all of its source."""
        rows = column.rows
        if rows is None:
            return self.source(column)[piece]
        if rows.is_repeated or len(rows) == 1:
            row, count = int(rows.index[0]), len(rows.index[piece])
            if isinstance(column, Tensors):
                block = self.store(column.store).blocks[row]
            else:
                block = self.source(column)[row]
            return block.expand(count, *block.shape).clone(memory_format=torch.contiguous_format)
        return self.source(column).index_select(0, self.index(rows)[piece])

    def blocks(self, column: Operand) -> list[Block]:
        """A block for each row, or None. A row that repeats has the same object."""
        source = column.source
        if isinstance(source, Numbers) and not (source.is_remote and source.dtype.kind == "f"):
            return column.items()
        if not len(source):
            return [None] * len(column)
        blocks = self.store(source.store).blocks  # type: ignore[union-attr]
        if column.rows is None:
            return list(blocks)
        views = {row: blocks[row] for row in column.rows.listed if row >= 0}
        return list(map(views.get, column.rows.listed))

    def joined(self, columns: Sequence[Tensors]) -> Tensors:
        """The rows of each column in turn, with no hold on the rest of a larger tensor."""
        shapes = {column.shape for column in columns if len(column.store)}
        if sum(map(len, columns)) > FEW_ROWS and len(shapes) == 1 and is_small(shapes.pop()):
            return self._stacked(columns)
        items = []
        for column in columns:
            own = self.blocks(column)
            store = self.store(column.store)
            if store.is_lasting or isinstance(store.blocks, list) or 2 * len(own) > len(store):
                column.store.owned = False
                items += own
            else:
                items += [x if x is None else x.clone() for x in own]
        present = Rows.where(np.array([x is not None for x in items], bool))
        joined: Tensors = self.column([x for x in items if x is not None], owned=False)
        return joined.take(present.undone(len(items)))

    def _stacked(self, columns: Sequence[Tensors]) -> Tensors:
        """A column with more rows than its store is not written out: its store is copied."""
        parts, places, size = [], [], 0
        for column in columns:
            rows = column.rows
            if rows is None or len(rows) > len(column.store):
                index, taken = column.index, column.source
            else:
                index, taken = rows.present.undone(len(rows)).index, column.take(rows.present)
            places.append(np.where(index < 0, -1, index + size))
            if len(taken):
                parts.append(self.stack(taken))
                size += len(taken)
        index = np.concatenate(places)
        packed: Tensors = self.column(torch.cat(parts) if parts else [])
        is_whole = np.array_equal(index, np.arange(size))
        return packed if is_whole else packed.take(Rows.checked(index))

    def add_scattered(self, store: Scattered, target: Tensor, places: Array, scales: Array) -> None:
        """As `Scattered.add`."""
        for rows, positions, values in store.cells(places, scales):
            cells = self.device.upload(rows * target.shape[1] + positions)
            target.view(-1).index_add_(0, cells, self.device.upload(values).to(target.dtype))

    def _sent(self, store: Store) -> Any:
        if isinstance(store, Scattered | WithZero) and store.is_pending:
            assert store.shape is not None
            dtype, count = DTYPES[np.dtype(store.dtype).type], len(store)
            stack = torch.zeros((count, *store.shape), dtype=dtype, device=self.device.handle)
            if isinstance(store, Scattered):
                self.add_scattered(store, stack, np.arange(count), np.ones(count, store.dtype))
            elif count > 1:
                stack[:-1] = self.store(store.values).stacked()
            return stack
        if not len(store):
            return []
        if store.shape is not None and (is_small(store.shape) or not isinstance(store.data, list)):
            return self.device.upload(store.stack())
        if len(store) <= FEW_ROWS or not is_small(store.shapes[0]):
            return list(map(self.device.upload, store.data))
        flat = self.device.upload(np.concatenate([block.ravel() for block in store.data]))
        parts = flat.split(list(map(prod, store.shapes)))
        return [part.view(shape) for part, shape in zip(parts, store.shapes, strict=True)]

    def fetched(self, store: OnDevice) -> Array | list[Block]:
        blocks = store.blocks
        if not isinstance(blocks, list):
            return self.device.download(blocks)
        if len(blocks) <= FEW_ROWS or not is_small(store.shapes[0]):
            return list(map(self.device.download, blocks))
        flat = self.device.download(torch.cat([block.reshape(-1) for block in blocks]))
        parts = np.split(flat, np.cumsum(list(map(prod, store.shapes)))[:-1])
        return [part.reshape(shape) for part, shape in zip(parts, store.shapes, strict=True)]
