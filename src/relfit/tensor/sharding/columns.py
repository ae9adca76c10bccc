"""Operations on columns of blocks, recorded as tasks. Each gives None if it is not worth that."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from relfit.errors import Error
from relfit.tensor.aggregate import AGGREGATES, check_alike
from relfit.tensor.call import Call, without_nulls
from relfit.tensor.columns.column import Numbers, Operand, Store, Tensors, common_length
from relfit.tensor.columns.rows import Groups, Rows
from relfit.tensor.cpu.blas import gemm
from relfit.tensor.deferred import Gemm, Layout, as_matrix, count_of_pairs
from relfit.tensor.ops.signature import Role
from relfit.tensor.sharding.task_graph import BlockRef, TaskGraph
from relfit.tensor.types import Array, Shape, TensorError

# A task costs about as much as a small block's arithmetic. So a column that is large only by having
# many rows stays whole, for compiled loops to work on. Those loops suit vectors best.
_MAX_BLOCKS_AT_THRESHOLD = {0: 1, 1: 8, 2: 64}
_MAX_SMALL_TASKS = 4096


class _Extent(NamedTuple):
    """A column's distinct rows, and the rank and the bytes of its first."""

    rows: int
    rank: int
    each: int


class Spread(Store):
    """Blocks that lie on workers. Asking for `data` brings them all to the driver."""

    is_remote = True

    def __init__(self, spreader: "Spreader", blocks: Sequence[BlockRef]):
        self.spreader, self.blocks, self.owned = spreader, blocks, False

    def __len__(self) -> int:
        return len(self.blocks)

    @cached_property
    def _data(self) -> list[Array]:  # type: ignore[override]
        return self.spreader.workshop.fetch(self.blocks)

    def peek(self, row: int) -> BlockRef:
        return self.blocks[row]

    def joined(self, columns: Sequence[Tensors]) -> Tensors:
        return self.spreader.column([x for each in columns for x in self.spreader.blocks(each)])


class Spreader:
    """Moves a column of `threshold` bytes to the workers, with all that is made from it."""

    def __init__(self, workshop: TaskGraph, threshold: int):
        self.workshop, self.threshold = workshop, threshold
        self.uploads: WeakKeyDictionary[Store, dict[int, BlockRef]] = WeakKeyDictionary()

    def wants(self, columns: Sequence[Any], result: _Extent | None = None) -> bool:
        """Whether to record an operation on these columns, rather than do it in the driver."""
        tensors = [column for column in columns if isinstance(column, Tensors)]
        extents = filter(None, (result, *map(_extent, tensors)))
        large = [x for x in extents if x.each * _MAX_BLOCKS_AT_THRESHOLD[x.rank] >= self.threshold]
        if any(isinstance(column.store, Spread) for column in tensors):
            return bool(large) or max(map(len, tensors)) <= _MAX_SMALL_TASKS
        return any(x.rows * x.each >= self.threshold for x in large)

    def call(self, call: Call, *columns: Operand) -> Operand | None:
        count = common_length(columns)
        if not count or not self.wants(columns, _result_extent(call, columns, count)):
            return None
        present, taken = without_nulls(columns, count)
        if not (left := count if present is None else len(present)):
            return None
        values = [
            self._arguments(column, role, left)
            for column, role in zip(call.keyed(taken), call.roles, strict=True)
        ]
        rows = list(zip(*values, strict=True))
        shapes = [call.shape(tuple(map(_shape, row, call.roles))) for row in rows]
        if any(-1 in shape for shape in shapes):
            return None
        blocks = self._record(partial(_apply, call), rows, shapes, call.result.dtype)
        result = (
            self.column(blocks)
            if call.result.rank
            else Numbers(np.array(self.workshop.fetch(blocks)))
        )
        return result if present is None else result.take(present.undone(count))

    def gemm(
        self, fused: Gemm, left: Tensors, right: Tensors, groups: Groups | None = None
    ) -> Tensors | None:
        """For columns that `wants` has accepted. A transposed block is never copied."""
        if not count_of_pairs(left, right, groups):
            return None
        rows: list[Any] = list(zip(self.blocks(left), self.blocks(right), strict=True))
        shapes = [fused.call.shape(tuple(map(_read_shape, row, fused.layouts))) for row in rows]
        rows = [(*row, shape) for row, shape in zip(rows, shapes, strict=True)]
        function = partial(_multiply, fused.layouts)
        products = self.column(self._record(function, rows, shapes, fused.call.dtype))
        return products if groups is None else self._reduced("sum", products, groups)

    def aggregate(self, name: str, column: Tensors, groups: Groups) -> Tensors | None:
        if not isinstance(column.store, Spread) or not self.wants([column]):
            return None
        return self._reduced(name, column, groups)

    def blocks(self, column: Tensors) -> list[Any]:
        """A block for each row, or None. Those of the driver are sent once, and then stay."""
        store, rows = column.store, column.index.tolist()
        if isinstance(store, Spread):
            return [store.blocks[row] if row >= 0 else None for row in rows]
        store.owned = False
        sent = self.uploads.setdefault(store, {})
        for row in sorted(set(rows) - sent.keys() - {-1}):
            sent[row] = self.workshop.upload(store.data[row], self._shard(row, len(store)))
        return list(map(sent.get, rows))

    def column(self, blocks: Sequence[BlockRef | None]) -> Tensors:
        present = Rows.where(np.array([block is not None for block in blocks], bool))
        whole = Tensors(Spread(self, list(filter(None, blocks))))
        return whole if present.whole else whole.take(present.undone(len(blocks)))

    def _shard(self, row: int, count: int) -> int:
        """Adjacent rows lie together. A table in the order of its keys is thus cut by the first."""
        return row * self.workshop.group.size // count

    def _arguments(self, column: Any, role: Role, count: int) -> list[Any]:
        if role is Role.TENSOR:
            values = self.blocks(column)
        else:
            values = list(column.values) if role is Role.KEYS else column.values.tolist()
        return values if len(values) == count else values * count

    def _record(
        self, function: Callable[..., Array], rows: list[Any], shapes: list[Shape], dtype: Any
    ) -> list[BlockRef]:
        shared = {x.key for x in rows[0] if isinstance(x, BlockRef)} if len(rows) > 1 else set()
        for row in rows[1:]:
            shared &= {x.key for x in row if isinstance(x, BlockRef)}
        record = partial(self.workshop.record, function, shared=shared)
        return [
            record(row, shape, dtype, self._shard(k, len(rows)))
            for k, (row, shape) in enumerate(zip(rows, shapes, strict=True))
        ]

    def _reduced(self, name: str, column: Tensors, groups: Groups) -> Tensors:
        blocks = self.blocks(column)
        if groups.count < self.workshop.group.size:
            # Terms that could go anywhere would follow their sums to a few workers.
            for block in filter(None, blocks):
                self.workshop.settle(block)
        terms = ([blocks[row] for row in members if blocks[row]] for members in groups.members)
        return self.column(
            [self._total(name, own, self._shard(k, groups.count)) for k, own in enumerate(terms)]
        )

    def _total(self, name: str, terms: Sequence[BlockRef], fallback: int) -> BlockRef | None:
        """Each shard adds up its own blocks, and only those partial sums travel."""
        if not terms:
            return None
        first, by_shard = terms[0], defaultdict[int | None, list[BlockRef]](list)
        record = partial(
            self.workshop.record, shape=first.shape, dtype=first.dtype, fallback=fallback
        )
        for term in terms:
            check_alike(name, first.shape, term.shape)
            by_shard[self.workshop.task(term).shard].append(term)

        def combine(shard: int | None, a: BlockRef, b: BlockRef) -> BlockRef:
            return record(AGGREGATES[name], (a, b), shard=shard, shared={a.key, b.key})

        parts = [reduce(partial(combine, shard), own) for shard, own in by_shard.items()]
        total = reduce(partial(combine, fallback), parts)
        return record(_divide, (total, len(terms))) if name in ("avg", "mean") else total


def _extent(column: Tensors) -> _Extent | None:
    if (first := column.first) is None:
        return None
    return _Extent(min(len(column), len(column.store)), len(first.shape), first.nbytes)


def _result_extent(call: Call, columns: Sequence[Any], count: int) -> _Extent | None:
    firsts = [x.first if isinstance(x, Tensors) else x.values[0] for x in columns]
    if any(first is None for first in firsts):
        return None
    try:
        shape = call.shape(tuple(map(_shape, firsts, call.roles)))
    except TensorError:
        return None  # The row may be NULL. If it is not, the operation will say what is wrong.
    return _Extent(count, len(shape), math.prod(shape) * np.dtype(call.result.dtype).itemsize)


def _shape(value: Any, role: Role) -> Shape:
    return tuple(value.shape) if role is Role.TENSOR else (int(value),) if role is Role.SIZE else ()


def _read_shape(block: BlockRef, layout: Layout) -> Shape:
    return block.shape[::-1] if layout == "transposed" else block.shape


def _apply(call: Call, *values: Any) -> Array:
    pairs = zip(values, call.roles, strict=True)
    given = [x.astype(call.dtype, copy=False) if role is Role.TENSOR else x for x, role in pairs]
    try:
        result = np.asarray(call.function.kernel(*given), call.result.dtype, order="C")
    except Error:
        raise
    except Exception as error:
        raise call.failure(error) from error
    call.check_result(result.shape, call.shape(tuple(map(_shape, values, call.roles))))
    return result


def _multiply(layouts: Sequence[Layout], left: Array, right: Array, shape: Shape) -> Array:
    return gemm(as_matrix(left, layouts[0]), as_matrix(right, layouts[1])).reshape(shape)


def _divide(total: Array, count: int) -> Any:
    return total / total.dtype.type(count)
