"""The back end whose blocks lie on workers. It records a task for each kernel call."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial, reduce
from math import prod
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from relfit.tensor.backends import blocks as kernels
from relfit.tensor.backends.base import Backend, OutOfRangeError, Value, check_alike, cut
from relfit.tensor.backends.lazy import Products
from relfit.tensor.backends.numpy import NumpyBackend
from relfit.tensor.backends.steps import UnevenError, steps_of
from relfit.tensor.columns.column import Block, Numbers, Operand, Store, Tensors
from relfit.tensor.columns.rows import Groups, Rows
from relfit.tensor.ops.call import CallTree
from relfit.tensor.ops.function import Kernel
from relfit.tensor.ops.shapes import SIZES
from relfit.tensor.ops.signature import Role
from relfit.tensor.sharding.batch_kernels import BatchOperation
from relfit.tensor.sharding.batched import Batched
from relfit.tensor.sharding.batching import Batching, measured_dtype
from relfit.tensor.sharding.task_graph import BlockRef, TaskGraph
from relfit.tensor.types import Array, Shape, TensorError, Type

_THRESHOLD = 4 << 20
# A task costs about as much as a small block's arithmetic. So a column that is large only by having
# many rows goes in batches, for compiled loops to work on. Those loops suit vectors best.
_MAX_BLOCKS_AT_THRESHOLD = {0: 1, 1: 8, 2: 64}
_MAX_SMALL_TASKS = 4096


class _Extent(NamedTuple):
    """A column's distinct rows, and the rank and the bytes of its first."""

    rows: int
    rank: int
    each: int

    @classmethod
    def of(cls, rows: int, shape: Shape, dtype: Any) -> "_Extent":
        return cls(rows, len(shape), prod(shape) * np.dtype(dtype).itemsize)


class Sharded(Store):
    """Blocks that lie on workers. Asking for `data` brings them all to the driver."""

    is_remote = True

    def __init__(self, backend: "ShardedBackend", blocks: Sequence[BlockRef]):
        self.backend, self.blocks, self.owned = backend, blocks, False
        self.shapes = [block.shape for block in blocks]

    def __len__(self) -> int:
        return len(self.blocks)

    @cached_property
    def _data(self) -> list[Array]:  # type: ignore[override]
        return self.backend.tasks.fetch(self.blocks)

    def joined(self, columns: Sequence[Tensors]) -> Tensors:
        return self.backend.tensors([x for each in columns for x in self.backend.blocks(each)])


class ShardedBackend(Backend):
    """Moves a column of `threshold` bytes to the workers, with all that is made from it.

    That is for large blocks. `batching` has the columns of many small tensors, `local` the rest.
    """

    def __init__(self, tasks: TaskGraph, memory_limit: int | None, local: NumpyBackend):
        self.tasks, self.local = tasks, local
        self.batching = Batching(tasks, memory_limit)
        self.spread_from(None)
        self.uploads: WeakKeyDictionary[Store, dict[int, BlockRef]] = WeakKeyDictionary()

    def spread_from(self, nbytes: int | None) -> None:
        """By default small tensors wait for a larger size, since each of their steps is shorter."""
        usual = self.batching.usual_threshold
        self.threshold = min(_THRESHOLD, usual) if nbytes is None else nbytes
        self.batching.threshold = usual if nbytes is None else nbytes

    def launch(
        self, kernel: Kernel, rows: Sequence[Sequence[Any]], shapes: Sequence[Shape], dtype: Any
    ) -> list[Block]:
        shared = {x.key for x in rows[0] if isinstance(x, BlockRef)} if len(rows) > 1 else set()
        for row in rows[1:]:
            shared &= {x.key for x in row if isinstance(x, BlockRef)}
        record = partial(self.tasks.record, partial(_as_array, kernel), shared=shared)
        return [
            record(row, shape, dtype, self._shard(k, len(rows)))
            for k, (row, shape) in enumerate(zip(rows, shapes, strict=True))
        ]

    def blocks(self, column: Operand) -> list[Block]:
        """A block for each row, or None. Those of the driver are sent once, and then stay."""
        if isinstance(column, Numbers):
            return column.items()
        column = self.batching.fetched(column)
        store, rows = column.store, column.index.tolist()
        if isinstance(store, Sharded):
            return [store.blocks[row] if row >= 0 else None for row in rows]
        store.owned = False
        sent = self.uploads.setdefault(store, {})
        for row in sorted(set(rows) - sent.keys() - {-1}):
            sent[row] = self.tasks.upload(store.data[row], self._shard(row, len(store)))
        return list(map(sent.get, rows))

    def column(self, blocks: list[Block], kind: Type) -> Operand:
        if kind.rank:
            return self.tensors(blocks)
        return Numbers(np.array(self.tasks.fetch(blocks, are_numbers=True), kind.dtype))

    def tensors(self, blocks: Sequence[BlockRef | None]) -> Tensors:
        present = Rows.where(np.array([block is not None for block in blocks], bool))
        return Tensors(Sharded(self, list(filter(None, blocks)))).take(present.undone(len(blocks)))

    def update(
        self, base: Tensors, rows: Rows, change: Tensors, scales: Numbers, overwrite: bool
    ) -> Tensors:
        if self.wants([base, change]):
            return super().update(base, rows, change, scales, False)
        if base.shape and base.shape == change.shape and self.batching.wants([base, change]):
            return self.batching.update(base, rows, change, scales)
        base, change = map(self.batching.fetched, (base, change))
        return self.local.update(base, rows, change, scales, overwrite and base.store.owned)

    def zero_filled(self, column: Tensors, like: Tensors, kind: Type) -> Tensors:
        if self.wants([column, like]):
            return super().zero_filled(column, like, kind)
        if isinstance(column.store, Batched) and column.shape == like.shape:
            return self.batching.zero_filled(column)
        return self.local.zero_filled(self.batching.fetched(column), like, kind)

    def collect(self, column: Operand, groups: Groups, dtype: Any) -> Tensors:
        if not isinstance(column, Tensors) or not isinstance(store := column.store, Batched):
            return super().collect(column, groups, dtype)
        sizes = groups.sizes
        is_small = sizes[0] * store.row_bytes <= self.batching.batch_bytes
        if is_small and (sizes == sizes[0]).all() and store.dtype is dtype:
            return self.batching.collect(column, groups, dtype)
        return cut(store.read(column.index[groups.order]).astype(dtype, copy=False), groups)

    def wants(self, columns: Sequence[Any], results: Sequence[_Extent] = ()) -> bool:
        """Whether to record an operation on these columns as a task for each block."""
        tensors = [column for column in columns if isinstance(column, Tensors)]
        if any(isinstance(column.store, Batched) for column in tensors):
            return False
        extents = [*results, *filter(None, map(_extent, tensors))]
        large = [x for x in extents if x.each * _MAX_BLOCKS_AT_THRESHOLD[x.rank] >= self.threshold]
        if any(column.store.is_remote for column in tensors):
            return bool(large) or max(map(len, tensors)) <= _MAX_SMALL_TASKS
        return any(x.rows * x.each >= self.threshold for x in large)

    def _evaluate(
        self, term: CallTree, columns: Sequence[Operand], count: int, groups: Groups | None
    ) -> Operand:
        if term.call.name in SIZES or term.is_on_numbers:
            return self.local._evaluate(term, columns, count, groups)
        results = _extents(term, columns, count)
        if results is not None and self.wants(columns, results):
            return super()._evaluate(term, columns, count, groups)
        rows = count if groups is None else groups.count
        nbytes = results[0].each * rows if results and results[0].rank else 0
        if results is not None and self.batching.wants(columns, nbytes):
            with suppress(UnevenError):
                # The driver must hear of a subscript past the end, since that row is NULL.
                shape = steps_of(term, columns).shape
                aggregate = None if groups is None else "sum"
                operation = self._operation(term, aggregate, term.call.result)
                return self.batching.evaluate(operation, shape, columns, count, groups)
        return self.local._evaluate(term, list(map(self.batching.fetched, columns)), count, groups)

    def _operation(
        self, term: CallTree | None, aggregate: str | None, kind: Type
    ) -> BatchOperation:
        threads = self.local.threads if self.tasks.group.is_local else 1
        return BatchOperation(term, aggregate, kind, threads)

    def _apply(self, term: CallTree, value: Value) -> Operand:
        """Arithmetic on numbers is not worth a task."""
        if term.call.result.rank or Role.TENSOR in term.call.roles:
            return super()._apply(term, value)
        return self.local._apply(term, value)

    def _products(self, term: CallTree, value: Value, groups: Groups | None) -> Tensors:
        """Each product is a task of its own, so that it can run where its factors lie."""
        products = super()._products(term, value, None).store
        assert isinstance(products, Products)
        column = self.tensors(self.multiply(products))
        if groups is None:
            return column
        if len(column) != len(groups):
            column = column.take(Rows.repeated(len(groups)))
        return self._totals("sum", column, groups)

    def _reduce(self, name: str, column: Operand, kind: Type, groups: Groups) -> Operand:
        if isinstance(column, Tensors) and column.store.is_remote and self.wants([column]):
            return self._totals(name, column, groups)
        if column.shape and self.batching.wants([column]):
            operation = self._operation(None, name, kind)
            return self.batching.evaluate(operation, column.shape, [column], len(column), groups)
        return self.local._reduce(name, column, kind, groups)

    def _totals(self, name: str, column: Tensors, groups: Groups) -> Tensors:
        blocks = self.blocks(column)
        if groups.count < self.tasks.group.size:
            # Terms that could go anywhere would follow their sums to a few workers.
            for block in blocks:
                self.tasks.settle(block)
        terms = ([blocks[row] for row in members] for members in groups.members)
        return self.tensors(
            [self._total(name, own, self._shard(k, groups.count)) for k, own in enumerate(terms)]
        )

    def _total(self, name: str, terms: Sequence[BlockRef], fallback: int) -> BlockRef:
        """Each shard adds up its own blocks, and only those partial sums travel."""
        shape = check_alike(name, [term.shape for term in terms])
        record = partial(self.tasks.record, shape=shape, dtype=terms[0].dtype, fallback=fallback)
        by_shard = defaultdict[int | None, list[BlockRef]](list)
        for term in terms:
            by_shard[self.tasks.task(term).shard].append(term)

        def combine(shard: int | None, a: BlockRef, b: BlockRef) -> BlockRef:
            return record(kernels.AGGREGATES[name], (a, b), shard=shard, shared={a.key, b.key})

        parts = [reduce(partial(combine, shard), own) for shard, own in by_shard.items()]
        return reduce(partial(combine, fallback), parts)

    def _shard(self, row: int, count: int) -> int:
        """Adjacent rows lie together. A table in the order of its keys is thus cut by the first."""
        return row * self.tasks.group.size // count


def _extent(column: Tensors) -> _Extent | None:
    if (shape := column.first_shape) is None:
        return None
    store = column.store
    dtype = store.blocks[0].dtype if isinstance(store, Sharded) else measured_dtype(store)
    return _Extent.of(min(len(column), len(store)), shape, dtype)


def _extents(term: CallTree, columns: Sequence[Operand], count: int) -> list[_Extent] | None:
    """What each part of a term makes, by its first row. None if only its kernel can tell."""
    firsts = [
        Tensors(Store([BlockRef(0, x.first_shape or (), np.float64)]))
        if isinstance(x, Tensors)
        else x.take(Rows.repeated(1))
        for x in columns
    ]
    try:
        step = steps_of(term, firsts)
    except (TensorError, OutOfRangeError):
        return []  # The operation itself will say what is wrong.
    if -1 in step.shape:
        return None
    return [_Extent.of(count, step.shape, term.call.dtype)]


def _as_array(kernel: Kernel, *values: Any) -> Array:
    return np.asarray(kernel(*values))
