"""Computes a step for many rows at once on a device, in pieces of a bounded size."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from relfit.tensor.backends.evaluator import StepEvaluator
from relfit.tensor.backends.steps import Leaf, Step, on_sources
from relfit.tensor.backends.torch.blocks import own_copy
from relfit.tensor.backends.torch.device import Tensor
from relfit.tensor.backends.torch.functions import compute, matmul, result_type
from relfit.tensor.backends.torch.stores import DeviceMemory
from relfit.tensor.columns.column import Operand, check_room, is_small
from relfit.tensor.columns.rows import Groups
from relfit.tensor.ops.linear_algebra import PRODUCTS

# The elements of each value in a piece: enough to fill a GPU, and at most 256 MB.
_PIECE = 1 << 25
# 32 bits would lose the later terms of a longer sum.
_MAX_SINGLE_TERMS = 16_384
# A call for each group costs less than a copy of its matrix for so many rows.
_ROWS_TO_A_CALL = 256
_REDUCTIONS = {"min": "amin", "max": "amax"}


class DeviceBatch(StepEvaluator):
    """`count` rows."""

    def __init__(self, memory: DeviceMemory, count: int):
        super().__init__(count)
        self._memory = memory

    def reduce(self, name: str, part: Step | Leaf, groups: Groups) -> Operand:
        """The sum, the least or the greatest of each group."""
        total = self._sums_of_products(part, groups) if name == "sum" else None
        if total is None:
            total = self._reduced(name, part if part.origin == "own" else self._leaf(part), groups)
        column: Operand = self._memory.column(total)
        return column

    def _reduced(self, name: str, part: Step | Leaf, groups: Groups) -> Tensor:
        is_long = self._count > _MAX_SINGLE_TERMS and groups.sizes.max() > _MAX_SINGLE_TERMS
        start, total = {"sum": 0, "min": np.inf, "max": -np.inf}[name], None
        for piece, values in self._pieces(part):
            if total is None:
                wide = torch.float64 if is_long or not part.shape else values.dtype
                total = values.new_full((groups.count, *part.shape), start, dtype=wide)
            if name == "sum" and groups.count == 1:
                total += values.sum(0, dtype=wide)
                continue
            ids = self._memory.index(groups.rows)[piece]
            if name == "sum":
                total.index_add_(0, ids, values.to(wide))
            else:
                cells = ids.reshape(-1, *[1] * len(part.shape)).expand(values.shape)
                total.scatter_reduce_(0, cells, values.to(wide), _REDUCTIONS[name])
        assert total is not None
        return total.to(values.dtype) if part.shape else total

    def _computed(self, step: Step) -> Any:
        """What varies with a shorter column alone is computed on that column."""
        memory, origin = self._memory, step.origin
        if origin == "constant" and self._count > 1:
            return DeviceBatch(memory, 1).column(step)
        if isinstance(origin, Groups):
            shorter = DeviceBatch(memory, len(origin.occupied)).column(on_sources(step, origin))
            return shorter.take(origin.dense.rows)
        check_room((self._count, *step.shape), step.call.result.dtype)
        if self._shared_side(step) is not None:
            return memory.column(self._product_by_group(step))
        if self._count * step.size <= _PIECE:
            ((_, values),) = self._pieces(step)
            return memory.column(own_copy(step.call, values))
        out = self._empty(self._count, step)
        for piece, values in self._pieces(step):
            out[piece] = values
        return memory.column(out)

    def _empty(self, count: int, step: Step) -> Tensor:
        device = self._memory.device.handle
        return torch.empty((count, *step.shape), dtype=result_type(step.call), device=device)

    def _pieces(self, root: Step | Leaf) -> Iterator[tuple[slice, Tensor]]:
        if isinstance(root, Step):
            root = root.cut(self._outside_pieces)
        rows = max(1, _PIECE // (root.size if isinstance(root, Step) else np.prod(root.shape) or 1))
        for start in range(0, self._count, int(rows)):
            piece = slice(start, min(start + int(rows), self._count))
            yield piece, self._on_piece(root, piece, {}).expand(piece.stop - start, *root.shape)

    def _outside_pieces(self, part: Step | Leaf) -> Leaf | None:
        if isinstance(part, Leaf) or self._count == 1:
            return None
        is_apart = part.origin != "own" or self._shared_side(part) is not None
        return self._leaf(part) if is_apart else None

    def _on_piece(self, part: Step | Leaf, piece: slice, known: dict[Step | Leaf, Tensor]) -> Any:
        """The values of some rows, along a leading axis. A constant's has the length 1."""
        if part not in known and isinstance(part, Leaf):
            rows = slice(1) if part.origin == "constant" else piece
            known[part] = self._memory.stack(part.column, rows)
        elif part not in known and isinstance(part, Step):
            given = [
                x if isinstance(x, int) else self._on_piece(x, piece, known) for x in part.arguments
            ]
            known[part] = compute(self._memory.device, part.call, given)
        return known[part]

    # Products that would copy a matrix for each row, or make one

    def _is_worth_a_call_each(self, groups: Groups, shape: tuple[int, ...]) -> bool:
        return not is_small(shape) or self._count >= _ROWS_TO_A_CALL * len(groups.occupied)

    def _members(self, groups: Groups) -> Iterator[Tensor]:
        """The rows of each group."""
        order = self._memory.index(groups.sorting)
        yield from order.split(groups.sizes.tolist())

    def _whole(self, part: Step | Leaf) -> Tensor:
        return self._memory.stack(self.column(part))

    def _shared_side(self, step: Step) -> int | None:
        """The side of a product that has one matrix for each of a few groups of rows."""
        if step.call.name != "matmul" or step.call.converts:
            return None
        for side, (shared, other) in enumerate((step.operands, step.operands[::-1])):
            groups = shared.origin
            is_shared = len(shared.shape) == 2 and isinstance(groups, Groups)
            if is_shared and other.origin == "own":
                assert isinstance(groups, Groups)
                return side if self._is_worth_a_call_each(groups, shared.shape) else None
        return None

    def _product_by_group(self, step: Step) -> Tensor:
        side = self._shared_side(step)
        shared, other = step.operands[:: -1 if side else 1]
        assert isinstance(shared.origin, Groups)
        groups, out = shared.origin.dense, self._empty(self._count, step)
        matrices = self._memory.blocks(self.column(shared).take(groups.samples))
        values = self._whole(other)
        for rows, matrix in zip(self._members(groups), matrices, strict=True):
            sides = matrix[None], values.index_select(0, rows)
            out.index_copy_(0, rows, matmul(*sides[:: -1 if side else 1]))
        return out

    def _sums_of_products(self, step: Step | Leaf, groups: Groups) -> Tensor | None:
        """The sum of many rows' matrices is one GEMM."""
        if isinstance(step, Leaf) or step.call.name not in PRODUCTS or step.call.converts:
            return None
        if len(step.shape) != 2 or 0 in step.shape or step.origin != "own":
            return None
        if groups.count > 1 and not self._is_worth_a_call_each(groups, step.shape):
            return None
        if self._count * sum(int(np.prod(x.shape)) for x in step.operands) > 8 * _PIECE:
            return None
        left, right = map(self._whole, step.operands)
        left, out = left.mT if left.ndim == 3 else left, self._empty(groups.count, step)
        for k, rows in enumerate(self._members(groups) if groups.count > 1 else [slice(None)]):
            a, b = left[rows].flatten(0, -2), right[rows].flatten(0, -2)
            torch.mm(a.T, b, out=out[k])
        return out
