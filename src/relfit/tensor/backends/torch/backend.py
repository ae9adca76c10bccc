"""The back end whose tensors lie on a device, and stay there from one version to the next."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from relfit.tensor.backends.base import Backend
from relfit.tensor.backends.lazy import Products, Scattered, WithZero
from relfit.tensor.backends.numpy import NumpyBackend
from relfit.tensor.backends.steps import Leaf, UnevenError, steps_of
from relfit.tensor.backends.torch.batches import DeviceBatch
from relfit.tensor.backends.torch.blocks import TorchKernels
from relfit.tensor.backends.torch.device import DTYPES, Device, Gpu, Tensor
from relfit.tensor.backends.torch.functions import RefusedError
from relfit.tensor.backends.torch.graphs import DeviceBacklog
from relfit.tensor.backends.torch.stores import DeviceMemory, DeviceProducts
from relfit.tensor.columns.column import FEW_ROWS, Block, Numbers, Operand, Tensors, is_small
from relfit.tensor.columns.rows import Groups, Rows
from relfit.tensor.ops.call import CallTree
from relfit.tensor.ops.function import Kernel
from relfit.tensor.types import Shape, Type


class TorchBackend(Backend):
    """`local` computes users' functions, and numbers that have not come from a tensor."""

    kernels: TorchKernels

    def __init__(self, device: str, local: NumpyBackend):
        self.device = Device() if device == "torch-cpu" else Gpu(device)
        self.kernels, self._memory = TorchKernels(self.device), DeviceMemory(self.device)
        self._local = local

    def backlog(self) -> DeviceBacklog:
        return DeviceBacklog(self._memory, self.kernels)

    def adopt(self, columns: Sequence[object]) -> None:
        """Have a table's tensors sent once, and not a batch of them for each version."""
        for column in columns:
            if isinstance(column, Tensors) and len(column.store) and not column.store.is_remote:
                column.store = self._memory.adopted(column.store)

    def launch(
        self, kernel: Kernel, rows: Sequence[Sequence[Any]], shapes: Sequence[Shape], dtype: Any
    ) -> list[Block]:
        return [kernel(*row) for row in rows]

    def dtype(self, block: Block) -> type[np.generic]:
        return np.float32 if block.dtype is torch.float32 else np.float64

    def blocks(self, column: Operand) -> list[Block]:
        return self._memory.blocks(column)

    def column(self, blocks: list[Block], kind: Type) -> Operand:
        column: Operand = self._memory.column(blocks)
        return column

    def products(self, *arguments: Any) -> Products:
        return DeviceProducts(self._memory, self.multiply, *arguments)

    def collect(self, column: Operand, groups: Groups, dtype: Any) -> Tensors:
        if not _is_on_device([column]) or column.shape is None:
            return super().collect(column, groups, dtype)
        values = self._memory.stack(column.take(groups.sorting)).to(DTYPES[dtype], copy=True)
        if (groups.sizes == groups.sizes[0]).all():
            blocks = values.reshape(groups.count, int(groups.sizes[0]), *values.shape[1:])
        else:
            blocks = list(values.split(groups.sizes.tolist()))
        collected: Tensors = self._memory.column(blocks)
        return collected

    def update(
        self, base: Tensors, rows: Rows, change: Tensors, scales: Numbers, overwrite: bool
    ) -> Tensors:
        if not _is_batched([base], len(base)) or base.shape is None or change.shape is None:
            return super().update(base, rows, change, scales, overwrite)
        stack = self._memory.stack(base)
        if base.rows is None and not overwrite:
            stack = stack.clone()
        self._add(stack, rows, change, scales)
        updated: Tensors = self._memory.column(stack)
        return updated

    def _add(self, target: Tensor, rows: Rows, change: Tensors, scales: Numbers) -> None:
        """`target[rows] += scales * change`, at the cost of what is not zero in the change."""
        memory, store, is_known = self._memory, change.store, not scales.source.is_remote
        if isinstance(store, WithZero) and is_known and np.isfinite(scales.values).all():
            assert change.rows is not None
            if (key := f"below {len(store.values)}") not in change.rows.memo:
                change.rows.memo[key] = Rows.where(change.index < len(store.values))
            used, store = change.rows.memo[key], store.values
            rows, change = rows.then(used), Tensors(store, change.rows.then(used))
            scales = scales.take(used) if len(scales) > 1 else scales
        if not len(rows):
            return
        if isinstance(store, Scattered) and store.is_pending and is_known and change.is_distinct:
            places, factors = np.full(len(store), -1), np.zeros(len(store), store.dtype)
            places[change.index], factors[change.index] = rows.index, scales.values
            memory.add_scattered(store, target, places, factors)
            return
        weights = memory.stack(scales).to(target.dtype).reshape(-1, *[1] * (target.ndim - 1))
        if rows.whole:
            target.addcmul_(memory.stack(change), weights)
        else:
            target.index_add_(0, memory.index(rows), torch.mul(memory.stack(change), weights))

    def zero_filled(self, column: Tensors, like: Tensors, kind: Type) -> Tensors:
        if not _is_batched([like], len(like)) or like.shape is None or column.rows is None:
            return super().zero_filled(column, like, kind)
        store, rows = WithZero(column.store, like.shape, kind.dtype), column.rows
        if (key := f"filled with {len(column.store)}") not in rows.memo:
            rows.memo[key] = Rows(np.where(rows.index < 0, len(column.store), rows.index))
        return Tensors(store, rows.memo[key])

    def _evaluate(
        self, term: CallTree, columns: Sequence[Operand], count: int, groups: Groups | None
    ) -> Operand:
        calls = [part.call for part in term.terms()]
        has_tensors = _is_on_device(columns) or any(call.result.rank for call in calls)
        if not has_tensors or not all(call.function.is_built_in for call in calls):
            return self._local._evaluate(term, columns, count, groups)
        if not term.call.function.stacks or not _is_batched(columns, count):
            return super()._evaluate(term, columns, count, groups)
        try:
            step = steps_of(term, columns)
        except UnevenError as error:
            result = self._by_class(term, columns, error.classes, self._evaluate)
            kind = term.call.result
            return result if groups is None else self._reduce("sum", result, kind, groups)
        batch = DeviceBatch(self._memory, count)
        try:
            return batch.column(step) if groups is None else batch.reduce("sum", step, groups)
        except RefusedError:
            return self._local._evaluate(term, columns, count, groups)

    def _reduce(self, name: str, column: Operand, kind: Type, groups: Groups) -> Operand:
        if not _is_on_device([column]):
            return self._local._reduce(name, column, kind, groups)
        if column.shape is None or not _is_batched([column], len(column)):
            return super()._reduce(name, column, kind, groups)
        return DeviceBatch(self._memory, len(column)).reduce(name, Leaf.of(column), groups)


def _is_on_device(columns: Sequence[Operand]) -> bool:
    return any(isinstance(x, Tensors) or x.source.is_remote for x in columns)


def _is_batched(columns: Sequence[Operand], count: int) -> bool:
    """Large matrices go one by one, which copies none, unless many small tensors share them."""
    if count <= FEW_ROWS:
        return False
    tensors = [column for column in columns if isinstance(column, Tensors)]
    large = [x for x in tensors if len(shape := x.first_shape or ()) == 2 and not is_small(shape)]
    is_own = any(len(x.store) * FEW_ROWS > count and not _is_constant(x) for x in large)
    return not is_own and len(large) < max(2, len(tensors))


def _is_constant(column: Tensors) -> bool:
    return len(column) == 1 or (column.rows is not None and column.rows.is_repeated)
