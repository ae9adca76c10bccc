"""The operations on columns of many small tensors, as tasks on batches of their rows."""

from collections.abc import Iterator, Sequence
from functools import partial
from math import prod
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from relfit.arrays import Indices
from relfit.tensor.backends.lazy import Scattered, WithZero
from relfit.tensor.columns.column import Numbers, Operand, Store, Tensors, concatenated
from relfit.tensor.columns.rows import Groups, Rows
from relfit.tensor.sharding import batch_kernels as kernels
from relfit.tensor.sharding.batch_kernels import BatchOperation
from relfit.tensor.sharding.batched import Batched, assembled
from relfit.tensor.sharding.exchange import shares
from relfit.tensor.sharding.placement import MIN_BATCHES, Placement, batch_count, members, numbered
from relfit.tensor.sharding.task_graph import BlockRef, TaskGraph
from relfit.tensor.types import Array, Shape

_BATCH_BYTES, _BUNDLE_BYTES = 32 << 20, 512 << 20
# A result of less than this share of the threshold, such as a total, comes to the driver.
_FETCHED_SHARE = 64
# A table of more batches is dealt in runs of rows, or each batch would be a pass over its file.
_MAX_PASSES, _RUN_BYTES = 16, 1 << 16


class Batching:
    """Moves a column of `threshold` bytes to the workers, in batches of about `batch_bytes`."""

    def __init__(self, tasks: TaskGraph, memory_limit: int | None):
        limit = memory_limit or 4 * _BUNDLE_BYTES
        self.tasks, self._bundle_bytes = tasks, min(_BUNDLE_BYTES, -(-limit // 4))
        self.batch_bytes = min(_BATCH_BYTES, -(-limit // 8))
        # In one process, batches gain nothing until memory is short.
        self.usual_threshold = -(-limit // 8) if tasks.group.is_local else self.batch_bytes
        self.threshold = self.usual_threshold
        self.uploads: WeakKeyDictionary[Store, Batched] = WeakKeyDictionary()

    def wants(self, columns: Sequence[Operand], result_bytes: int = 0) -> bool:
        stores = [column.store for column in columns if isinstance(column, Tensors)]
        if any(isinstance(store, Batched) or self._is_large(store) for store in stores):
            return True
        return result_bytes >= max(self.threshold, 1)

    def evaluate(
        self,
        operation: BatchOperation,
        shape: Shape,
        columns: Sequence[Operand],
        count: int,
        groups: Groups | None,
    ) -> Operand:
        """The columns have `count` rows or one, and no NULL. Each result has this `shape`."""
        row_bytes = _nbytes(shape, operation.result.dtype)
        batches, placement = self._recorded(operation, shape, columns, count, groups)
        if not shape:
            return Numbers(assembled(self.tasks.fetch(batches, are_numbers=True), placement))
        store = Batched(self, batches, placement)
        is_small = len(store) * row_bytes * _FETCHED_SHARE < self.threshold
        return Tensors(Store(store.data) if is_small else store)

    def update(self, base: Tensors, rows: Rows, change: Tensors, scales: Numbers) -> Tensors:
        """It costs the rows that change, since a worker adds to a batch that has no other use."""
        base = self._batched(base)
        if not base.is_distinct:
            base = self._copied(base)
        store, factors = _batched(base), np.broadcast_to(scales.values, len(rows))
        if np.isfinite(factors).all():
            used, change = _without_zeros(change)
            rows, factors = rows.then(used), factors[used.index]
        batches, placement, changed = list(store.batches), store.placement, base.index[rows.index]
        homes = Groups(placement.batches.ids[changed], len(batches))
        for home, own, *terms in self._changes(change, homes, placement.shards):
            block, shard = batches[home], int(placement.shards[home])
            given = block, placement.slots[changed[own]], factors[own], *terms
            batches[home] = self.tasks.pinned(
                kernels.add, given, block.shape, block.dtype, shard, True
            )
        return Tensors(Batched(self, batches, placement), base.rows)

    def zero_filled(self, column: Tensors) -> Tensors:
        store = _batched(column)
        shape, placement = (1, *store.shape), store.placement
        zero = self.tasks.pinned(partial(np.zeros, shape, store.dtype), (), shape, store.dtype, 0)
        ids = np.append(placement.batches.ids, len(store.batches))
        placement = Placement.of(ids, np.append(placement.shards, 0))
        filled = Batched(self, [*store.batches, zero], placement, zero=len(store))
        return Tensors(filled, Rows(np.where(column.index < 0, len(store), column.index)))

    def joined(self, columns: Sequence[Tensors]) -> Tensors:
        """The rows of each column in turn. Only those of a much larger store are copied."""
        kept = [column.take(_present(column)) for column in columns]
        kept = [column for column in kept if len(column)]
        if len({column.shape for column in kept}) != 1 or kept[0].shape is None:
            return concatenated([self.fetched(column) for column in columns])
        kept = [self._trimmed(self._batched(column)) for column in kept]
        stores = list(map(_batched, kept))
        batches = [batch for store in stores for batch in store.batches]
        ids = _shifted([x.placement.batches.ids for x in stores], [len(x.batches) for x in stores])
        placement = Placement.of(ids, np.concatenate([x.placement.shards for x in stores]))
        index = _shifted([column.index for column in kept], list(map(len, stores)))
        present = Rows.where(np.concatenate([column.index for column in columns]) >= 0)
        joined = Tensors(Batched(self, batches, placement), Rows(index))
        return joined.take(present.undone(sum(map(len, columns))))

    def fetched(self, column: Any) -> Any:
        """The column in the driver, for what the workers cannot do."""
        if not isinstance(column, Tensors) or not isinstance(column.store, Batched):
            return column
        if not len(present := _present(column)):
            return Tensors(Store([])).take(present.undone(len(column)))
        own = self._trimmed(column.take(present))
        return Tensors(Store(own.store.data, False), own.rows).take(present.undone(len(column)))

    def dealt(self, column: Tensors, placement: Placement) -> Tensors:
        """A copy of the column in these batches."""
        store, present = _batched(column), _present(column)
        own = Placement.of(placement.batches.ids[present.index], placement.shards)
        copy = BatchOperation(None, None, store.kind, 1)
        batches, own = self._computed(copy, store.shape, [column.take(present)], own, None)
        return Tensors(Batched(self, batches, own)).take(present.undone(len(column)))

    def collect(self, column: Tensors, groups: Groups, dtype: Any) -> Tensors:
        """Each group's vectors as a matrix. The groups have one size."""
        column, size = self._batched(column), int(groups.sizes[0])
        shape = size, *_batched(column).shape
        row_bytes = _nbytes(shape, _batched(column).dtype)
        homes = self._hashed(groups.labels, row_bytes).capped(max(1, self.batch_bytes // row_bytes))
        rows = Placement.of(homes.batches.ids.repeat(size), homes.shards)
        parts = _batched(self.dealt(column.take(groups.sorting), rows)).batches
        batches = [
            self.tasks.pinned(kernels.stacked, [part, size], (count, *shape), dtype, shard)
            for part, count, shard in zip(
                parts, homes.batches.sizes.tolist(), homes.shards.tolist(), strict=True
            )
        ]
        return Tensors(Batched(self, batches, homes))

    # Planning

    def _recorded(
        self,
        operation: BatchOperation,
        shape: Shape,
        columns: Sequence[Operand],
        count: int,
        groups: Groups | None,
    ) -> tuple[list[BlockRef], Placement]:
        """Rows are computed beside their largest column, and sums wherever less must travel."""
        columns = [self._operand(column, count) for column in columns]
        row_bytes = _nbytes(shape, operation.result.dtype)
        anchor, anchor_bytes = self._anchor(columns)
        compute = partial(self._computed, operation, shape)
        if groups is None:
            # Results that outweigh what they read would pile up beside a row that many share.
            if anchor is None or count * row_bytes > anchor_bytes:
                anchor = self._hashed(np.arange(count), row_bytes)
            return compute(columns, anchor, None)
        homes = self._hashed(groups.labels, row_bytes)
        if anchor is None or groups.count * row_bytes > anchor_bytes:
            return compute(columns, homes, groups)
        both = anchor.batches.ids * groups.count + groups.ids
        pairs, ids = numbered(both, anchor.batches.count * groups.count)
        batch, group = np.divmod(pairs, groups.count)
        if len(pairs) == groups.count:
            return compute(columns, Placement.of(batch[group.argsort()], anchor.shards), groups)
        if len(pairs) * row_bytes > anchor_bytes and shape:
            return compute(columns, homes, groups)
        parts = compute(columns, Placement.of(batch, anchor.shards), Groups(ids, len(pairs)))
        partial_sums = [Tensors(Batched(self, *parts))]
        total = operation._replace(term=None)
        return self._computed(total, shape, partial_sums, homes, Groups(group, groups.count))

    def _computed(
        self,
        operation: BatchOperation,
        shape: Shape,
        columns: Sequence[Operand],
        placement: Placement,
        groups: Groups | None,
    ) -> tuple[list[BlockRef], Placement]:
        dtype = operation.result.dtype
        placement = placement.capped(max(1, 2 * self.batch_bytes // _nbytes(shape, dtype)))
        homes, slots = placement.batches, placement.slots
        sizes, kernel = homes.sizes.tolist(), partial(kernels.compute, operation)
        if groups is not None:
            homes, slots = Groups(homes.ids[groups.ids], homes.count), slots[groups.ids]
        tensors = [column for column in columns if isinstance(column, Tensors)]
        results: list[Any] = [None] * homes.count
        for home, rows, reads in self._shares(tensors, homes, placement.shards):
            given, read = [results[home], sizes[home], slots[rows]], iter(reads)
            for column in columns:
                if isinstance(column, Tensors):
                    given += next(read)
                else:
                    given += column.values if len(column) == 1 else column.values[rows], None
            shard = int(placement.shards[home])
            results[home] = self.tasks.pinned(
                kernel, given, (sizes[home], *shape), dtype, shard, True
            )
        return results, placement

    def _shares(self, columns: Sequence[Tensors], homes: Groups, shards: Indices) -> Iterator[Any]:
        return shares(self.tasks, columns, homes, shards, self._bundle_bytes)

    def _changes(self, change: Tensors, homes: Groups, shards: Indices) -> Iterator[Any]:
        """A home, some of its rows, what has their changes, and the rows of that."""
        store = change.store
        if not len(change):
            return
        if isinstance(store, Scattered) and store.is_pending and change.is_distinct:
            parts = members(homes)
            pieces = _split(store, [change.index[own] for _, own in parts])
            for (home, own), piece in zip(parts, pieces, strict=True):
                yield home, own, piece, np.arange(len(own))
        else:
            for home, own, [read] in self._shares([self._batched(change)], homes, shards):
                yield home, own, *read

    def _anchor(self, columns: Sequence[Operand]) -> tuple[Placement | None, int]:
        """Where the rows of the largest column lie, and the bytes that are read of it.

        A column in too few batches would leave workers idle, and one in too many waste tasks.
        """
        best, most = None, 0
        for column in columns:
            if isinstance(column, Tensors):
                store = _batched(column)
                usual = batch_count(len(store) * store.row_bytes, self.batch_bytes)
                read = len(numbered(column.index, len(store))[0]) * store.row_bytes
                if read > most and MIN_BATCHES // 2 <= len(store.batches) <= 4 * usual:
                    best, most = column, read
        if best is None:
            return None, 0
        placement = _batched(best).placement
        if best.rows is None:
            return placement, most
        return Placement.of(placement.batches.ids[best.index], placement.shards), most

    def _hashed(self, keys: Indices, row_bytes: int) -> Placement:
        batches = batch_count(len(keys) * row_bytes, self.batch_bytes)
        return Placement.hashed(keys, batches, self.tasks.group.size)

    # Moving columns

    def _is_large(self, store: Store) -> bool:
        if store.is_remote or store.shape is None or len(store) < MIN_BATCHES:
            return False
        return len(store) * _nbytes(store.shape, measured_dtype(store)) >= self.threshold

    def _operand(self, column: Operand, count: int) -> Operand:
        """Tensors on the workers, with `count` rows. Numbers that are all the same, with one."""
        if isinstance(column, Numbers):
            is_constant = len(column.source) == 1 or (column.rows and column.rows.is_repeated)
            return column.take(Rows.repeated(1)) if is_constant else column
        column = self._batched(column)
        return column if len(column) == count else column.take(Rows.repeated(count))

    def _batched(self, column: Tensors) -> Tensors:
        """A large store is sent once, and then stays. Of a small one, only these rows are sent."""
        store = column.store
        if isinstance(store, Batched):
            return column
        if self._is_large(store):
            if store not in self.uploads:
                store.owned, self.uploads[store] = False, self._uploaded(store)
            return Tensors(self.uploads[store], column.rows)
        read, index = numbered(column.index, len(store))
        own = column.source.take(Rows(read)).compacted()
        stack = own.stack() if own.shape and not store.is_remote else np.stack(own.items())
        placement = Placement.of(np.zeros(len(read), np.intp), np.zeros(1, np.intp))
        return Tensors(Batched(self, [self._sent(stack, 0)], placement), Rows(index))

    def _uploaded(self, store: Store) -> Batched:
        assert store.shape is not None
        dtype = measured_dtype(store)
        row_bytes = _nbytes(store.shape, dtype)
        keys = np.arange(len(store))
        if len(store) * row_bytes > _MAX_PASSES * self.batch_bytes:
            keys //= max(1, _RUN_BYTES // row_bytes)
        placement = self._hashed(keys, row_bytes)
        parts, batches = [rows for _, rows in members(placement.batches)], []
        shards = placement.shards.tolist()
        if isinstance(store, Scattered) and store.is_pending:
            for piece, shard in zip(_split(store, parts), shards, strict=True):
                shape = len(piece), *store.shape
                batches.append(self.tasks.pinned(kernels.dense, [piece], shape, dtype, shard))
        else:
            for rows, shard in zip(parts, shards, strict=True):
                batches.append(self._sent(Tensors(store, Rows(rows)).stack(), shard))
                self.tasks.end_frame()  # Or the driver would hold a second copy of them all.
        return Batched(self, batches, placement)

    def _sent(self, stack: Array, shard: int) -> BlockRef:
        return self.tasks.pinned(np.copy, [stack], stack.shape, stack.dtype.type, shard)

    def _copied(self, column: Tensors) -> Tensors:
        store = _batched(column)
        copy = BatchOperation(None, None, store.kind, 1)
        batches, placement = self._recorded(copy, store.shape, [column], len(column), None)
        return Tensors(Batched(self, batches, placement))

    def _trimmed(self, column: Tensors) -> Tensors:
        """The same rows, without the rest of a much larger store."""
        read, index = numbered(column.index, len(column.store))
        if 2 * len(read) > len(column.store):
            return column
        return self._copied(column.source.take(Rows(read))).take(Rows(index))


def _batched(column: Tensors) -> Batched:
    assert isinstance(column.store, Batched)
    return column.store


def _nbytes(shape: Shape, dtype: Any) -> int:
    return max(1, prod(shape) * np.dtype(dtype).itemsize)


def measured_dtype(store: Store) -> Any:
    """One that has yet to be computed is only measured, and may as well count as 32 bits."""
    if isinstance(store, Scattered):
        return store.dtype.type
    return np.float32 if store.is_pending else store.data[0].dtype.type


def _present(column: Tensors) -> Rows:
    return Rows.all(len(column)) if column.rows is None else column.rows.present


def _shifted(indices: Sequence[Indices], counts: Sequence[int]) -> Indices:
    """Each index in turn, counted from the end of the items of the one before."""
    starts = np.cumsum([0, *counts[:-1]])
    return np.concatenate([index + start for index, start in zip(indices, starts, strict=True)])


def _without_zeros(change: Tensors) -> tuple[Rows, Tensors]:
    """The rows that are not known to be zeros, and their tensors."""
    store = change.store
    if isinstance(store, WithZero):
        used = Rows.where(change.index < len(store.values))
        return used, Tensors(store.values, Rows(change.index[used.index]))
    used = Rows.where(change.index != (store.zero if isinstance(store, Batched) else -1))
    return used, change.take(used)


def _split(store: Scattered, parts: Sequence[Indices]) -> Iterator[Scattered]:
    """A store for each part's rows. No row is in two parts."""
    assert store.shape is not None
    part, slot = np.full(len(store), len(parts)), np.zeros(len(store), np.intp)
    for number, rows in enumerate(parts):
        part[rows], slot[rows] = number, np.arange(len(rows))
    groups = Groups(part[store.rows], len(parts) + 1)
    for rows, own in zip(parts, np.split(groups.order, groups.starts[1:]), strict=False):
        entries = [[positions[own], values[own]] for positions, values in store.entries]
        yield Scattered(len(rows), store.shape[0], slot[store.rows[own]], entries)
