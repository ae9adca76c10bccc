"""The back end of NumPy and Numba, in this process."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from relfit.tensor.backends.base import Backend
from relfit.tensor.backends.batches import BatchEvaluator
from relfit.tensor.backends.blocks import AGGREGATES
from relfit.tensor.backends.lazy import Scattered, WithZero
from relfit.tensor.backends.steps import Leaf, UnevenError, steps_of
from relfit.tensor.columns.column import (
    FEW_ROWS,
    Block,
    Numbers,
    Operand,
    Store,
    Tensors,
    common_length,
    is_small,
)
from relfit.tensor.columns.rows import Groups, Rows
from relfit.tensor.cpu import WORTH_COMPILING
from relfit.tensor.cpu.parallel import in_stretches
from relfit.tensor.ops.call import CallTree
from relfit.tensor.ops.function import Kernel
from relfit.tensor.types import NUMBER, Array, Shape, Type

_FEW_NUMBERS, _CACHED_NUMBERS, _FEW_CALLS = 2048, 1 << 17, 3


def is_batched(columns: Sequence[Operand], count: int) -> bool:
    """Whether to compute many rows at once. Large blocks that few rows share go one by one."""
    if count <= FEW_ROWS:
        return False
    tensors = [column for column in columns if isinstance(column, Tensors)]
    large = [column for column in tensors if not is_small(column.first_shape)]
    own = [x for x in large if len(x.store) * FEW_ROWS > count and not _is_constant(x)]
    return all(map(_is_stacked, own)) if own else len(large) < max(2, len(tensors))


def _is_constant(column: Tensors) -> bool:
    return len(column) == 1 or (column.rows is not None and column.rows.is_repeated)


def _is_stacked(column: Tensors) -> bool:
    if column.store.is_pending:
        return len(column.first_shape or ()) == 1
    return not isinstance(column.store.data, list)


class NumpyBackend(Backend):
    """Its blocks are arrays. Many small tensors are computed together, on up to `threads`."""

    def __init__(self, threads: int = 1):
        self.threads = threads

    def launch(
        self, kernel: Kernel, rows: Sequence[Sequence[Any]], shapes: Sequence[Shape], dtype: Any
    ) -> list[Block]:
        return [kernel(*row) for row in rows]

    def update(
        self, base: Tensors, rows: Rows, change: Tensors, scales: Numbers, overwrite: bool
    ) -> Tensors:
        if not is_batched([base], len(base)) or base.shape is None or change.shape is None:
            return super().update(base, rows, change, scales, overwrite)
        stack = base.stack()
        if base.rows is None and not overwrite:
            stack = stack.copy()
        if len(rows):
            factors = np.broadcast_to(scales.values.astype(stack.dtype), len(rows))
            _add(stack.reshape(len(stack), -1), rows.index, change, factors, self.threads)
        return Tensors(Store(stack))

    def zero_filled(self, column: Tensors, like: Tensors, kind: Type) -> Tensors:
        if not is_batched([like], len(like)) or like.shape is None:
            return super().zero_filled(column, like, kind)
        store = WithZero(column.store, like.shape, kind.dtype)
        return Tensors(store, Rows(np.where(column.index < 0, len(store) - 1, column.index)))

    def _evaluate(
        self,
        term: CallTree,
        columns: Sequence[Operand],
        count: int,
        groups: Groups | None,
        compiles: bool = True,
    ) -> Operand:
        function = term.call.function
        if term.is_on_numbers and groups is None and count <= _FEW_NUMBERS:
            return Numbers(_on_numbers(term, columns))
        if term.is_on_numbers and _is_direct(term, columns, count):
            values = Numbers(_on_numbers(term, columns))
            return values if groups is None else self._reduce("sum", values, NUMBER, groups)
        if not function.stacks or not is_batched(columns, count):
            return super()._evaluate(term, columns, count, groups)
        try:
            step = steps_of(term, columns)
        except UnevenError as error:
            result = self._by_class(
                term, columns, error.classes, partial(self._evaluate, compiles=False)
            )
            return (
                result if groups is None else self._reduce("sum", result, term.call.result, groups)
            )
        batch = BatchEvaluator(count, self.threads, compiles)
        return batch.column(step) if groups is None else batch.sums(step, groups)

    def _reduce(self, name: str, column: Operand, kind: Type, groups: Groups) -> Operand:
        if kind.rank and (column.shape is None or not is_batched([column], len(column))):
            return super()._reduce(name, column, kind, groups)
        if name == "sum":
            return BatchEvaluator(len(column), self.threads).sums(Leaf.of(column), groups)
        assert isinstance(column, Tensors)
        ordered = column.take(Rows(groups.order)).stack()
        return Tensors(Store(AGGREGATES[name].reduceat(ordered, groups.starts)))


def _is_direct(term: CallTree, columns: Sequence[Operand], count: int) -> bool:
    """A few operations on whole columns that fit the cache gain nothing by pieces or by a loop."""
    is_whole = all(column.rows is None for column in columns) and common_length(columns) == count
    return is_whole and FEW_ROWS < count <= _CACHED_NUMBERS and len(term.inner) < _FEW_CALLS


def _on_numbers(term: CallTree, columns: Sequence[Any]) -> Array:
    values: dict[CallTree | int, Array] = {k: column.values for k, column in enumerate(columns)}
    for part in term.terms():
        given = [values[each].astype(np.float64, copy=False) for each in part.arguments]
        values[part] = part.call.run(*given)
    return np.asarray(values[term], np.float64)


def _add(target: Array, rows: Array, change: Tensors, scales: Array, threads: int) -> None:
    """`target[rows] += scales * change`, at the cost of what is not zero in the change."""
    store, picks = change.store, change.index
    if isinstance(store, WithZero) and np.isfinite(scales).all():
        used = np.flatnonzero(picks < len(store.values))
        store, rows, picks, scales = store.values, rows[used], picks[used], scales[used]
    if isinstance(store, Scattered) and store.is_pending and change.rows is None:
        store.add(target, rows, scales)
    elif isinstance(store, Scattered) and store.is_pending and change.is_distinct:
        places, factors = np.full(len(store), -1), np.zeros(len(store), target.dtype)
        places[picks], factors[picks] = rows, scales
        store.add(target, places, factors)
    elif len(rows):
        source = store.stack().reshape(len(store), -1)
        if len(rows) * target.shape[1] < WORTH_COMPILING:
            target[rows] += scales[:, None] * source[picks]
        else:
            from relfit.tensor.cpu.compiled import add_rows

            def add(part: slice) -> None:
                add_rows(target, rows[part], source, picks[part], scales[part])

            in_stretches(add, len(rows), target.shape[1], threads)
