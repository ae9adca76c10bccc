"""Computes a step for many rows at once, each part of it in the way that suits its shapes.

What varies with a shorter column alone is computed on that column. A product with a matrix that
many rows share is one GEMM. Arithmetic on small tensors is one compiled loop. NumPy does the rest,
in pieces that stay in the cache.
"""

from math import prod
from typing import Any

import numpy as np

from relfit.tensor.backends.evaluator import StepEvaluator
from relfit.tensor.backends.looping import run_loop
from relfit.tensor.backends.steps import Leaf, Step, on_sources
from relfit.tensor.columns.column import Numbers, Operand, Store, Tensors, new_stack
from relfit.tensor.columns.rows import Groups, Rows
from relfit.tensor.cpu import WORTH_COMPILING
from relfit.tensor.cpu.blas import gemm
from relfit.tensor.cpu.parallel import WORTH_A_THREAD, in_parallel
from relfit.tensor.ops.linear_algebra import PRODUCTS
from relfit.tensor.ops.signature import Role
from relfit.tensor.types import Array

_PIECE = 1 << 16
# BLAS beats a plain loop on a product of more multiplications, given enough rows to a call.
_SMALL_PRODUCT, _ROWS_TO_A_CALL = 256, 16
# NumPy's cost for each row is small beside its arithmetic on a tensor of more elements.
_SMALL_TENSOR = 256


class BatchEvaluator(StepEvaluator):
    """`count` rows. With `compiles` false, only a very large step is worth a loop of its own."""

    def __init__(self, count: int, threads: int, compiles: bool = True):
        super().__init__(count)
        self._threads, self._compiles = threads, compiles

    def sums(self, part: Step | Leaf, groups: Groups) -> Operand:
        if isinstance(part, Step) and part.origin == "own":
            if (sums := self._sums_of_products(part, groups)) is not None:
                return sums
            is_looped = part.call.function.writes or self._is_looped(part)
            if is_looped and self._is_worth_compiling(part.size):
                return self._loop(part, groups)
        leaf = self._leaf(part)
        if not leaf.shape and leaf.column.rows is None:
            values = np.broadcast_to(leaf.column.values, self._count)
            if groups.count == 1:
                return Numbers(values.sum(dtype=np.float64, keepdims=True))
            return Numbers(np.bincount(groups.ids, values, groups.count))
        if self._is_worth_compiling(prod(leaf.shape)):
            return self._loop(leaf, groups)
        values = self._values(leaf)
        totals = np.add.reduceat(values[groups.order], groups.starts, dtype=np.float64)
        return _column(totals.astype(values.dtype, copy=False))

    def _values(self, part: Step | Leaf, rows: Array | None = None) -> Array:
        column = self.column(part) if rows is None else self.column(part).take(Rows(rows))
        if isinstance(column, Numbers):
            return column.values
        # In a cross join, the rows that meet one matrix are all of the other side.
        is_whole = rows is not None and np.array_equal(column.index, np.arange(len(column.store)))
        return (column.source if is_whole else column).stack()

    def _computed(self, step: Step) -> Operand:
        origin = step.origin
        if origin == "constant" and self._count > 1:
            return BatchEvaluator(1, self._threads, self._compiles).column(step)
        if isinstance(origin, Groups):
            batch, shorter = self._on_sources(step, origin)
            return batch.column(shorter).take(origin.dense.rows)
        if (product := self._shared_product(step)) is not None:
            return _column(product)
        if self._is_looped(step) and self._is_worth_compiling(step.size) and _gains_by_loop(step):
            return self._loop(step, None)
        return _column(self._in_pieces(step))

    def _on_sources(
        self, part: Step | Leaf, origin: Groups
    ) -> "tuple[BatchEvaluator, Step | Leaf]":
        batch = BatchEvaluator(len(origin.occupied), self._threads, self._compiles)
        return batch, on_sources(part, origin)

    # Products

    def _shared_product(self, step: Step) -> Array | None:
        """A product in which one matrix serves many rows."""
        if step.call.name != "matmul" or not _is_large_product(step):
            return None
        left, right = step.operands
        if len(right.shape) == 2 and right.origin != "own":
            shared, other = self._leaf(right), left
        elif len(right.shape) == 1 and left.origin != "own":
            shared, other = self._leaf(left), right
        else:
            return None
        groups = shared.origin.dense if isinstance(shared.origin, Groups) else None
        if groups is not None and self._count < _ROWS_TO_A_CALL * groups.count:
            return None
        matrices = shared.column

        def product(rows: Array, matrix: Array) -> Array:
            flat = rows.reshape(prod(rows.shape[:-1]), rows.shape[-1])
            return gemm(flat, matrix if other is left else matrix.T).reshape(-1, *step.shape)

        if groups is None:
            return product(self._values(other), matrices.items()[0])
        result = new_stack((self._count, *step.shape), step.call.dtype)
        parts = np.split(groups.order, groups.starts[1:])
        for rows, matrix in zip(parts, matrices.take(groups.samples).items(), strict=True):
            result[rows] = product(self._values(other, rows), matrix)
        return result

    def _sums_of_products(self, step: Step, groups: Groups) -> Operand | None:
        """A product is linear in each side, so rows that share one can add up the other first."""
        if step.call.name not in PRODUCTS or not _is_large_product(step):
            return None
        left, right = step.operands
        for k, (shared, other) in enumerate(((left, right), (right, left))):
            rows = shared.origin
            if rows == "constant":
                batch, inner = BatchEvaluator(groups.count, self._threads, self._compiles), groups
            elif isinstance(rows, Groups) and groups.count == 1:
                (batch, shared), inner = self._on_sources(shared, rows), rows.dense
            else:
                continue
            sides = [shared, Leaf.of(self.sums(other, inner))]
            product = Step.of(step.call, *sides[:: -1 if k else 1])
            if rows == "constant":
                return batch.column(product)
            return batch.sums(product, Groups(np.zeros(inner.count, np.intp), 1))
        if self._count < _ROWS_TO_A_CALL * groups.count or len(step.shape) != 2:
            return self._sums_over_shared(step, groups)
        is_transposed = isinstance(left, Step) and left.call.name == "t" and not left.call.converts
        left = left.operands[0] if isinstance(left, Step) and is_transposed else left

        def total(rows: Array | None) -> Array:
            a, b = self._values(left, rows), self._values(right, rows)
            a = a.mT if a.ndim == 3 and not is_transposed else a
            return gemm(a.reshape(-1, step.shape[0]).T, b.reshape(-1, step.shape[1]))

        parts = np.split(groups.order, groups.starts[1:]) if groups.count > 1 else [None]
        return Tensors(Store([total(rows) for rows in parts]))

    def _sums_over_shared(self, step: Step, groups: Groups) -> Operand | None:
        """If each group meets each of a few matrices once, their products make one GEMM."""
        left, right = step.operands
        if len(right.shape) != 2 or left.origin != "own" or not isinstance(right.origin, Groups):
            return None
        shared = right.origin.dense
        if groups.count < _ROWS_TO_A_CALL or self._count != groups.count * shared.count:
            return None
        order = np.full((groups.count, shared.count), -1)
        order[groups.ids, shared.ids] = np.arange(self._count)
        if order.min() < 0:
            return None
        values = self._values(left, order.ravel()).reshape(*order.shape, -1, right.shape[0])
        side_by_side = values.swapaxes(1, 2).reshape(-1, shared.count * right.shape[0])
        matrices = self._values(right, shared.samples.index).reshape(-1, right.shape[1])
        return _column(gemm(side_by_side, matrices).reshape(groups.count, *step.shape))

    # Compiled loops

    def _is_worth_compiling(self, size: int) -> bool:
        least = WORTH_COMPILING if self._compiles else WORTH_A_THREAD
        return self._count > 1 and self._count * size >= least

    @staticmethod
    def _is_looped(step: Step) -> bool:
        return bool(step.call.function.loop) and not _is_large_product(step, converting=True)

    def _loop(self, root: Step | Leaf, groups: Groups | None) -> Operand:
        size, dtype = prod(root.shape), _dtype(root)
        if isinstance(root, Step):
            size, root = root.size, root.cut(self._outside_loop)
        return _column(run_loop(root, self._count, size, dtype, groups, self._threads))

    def _outside_loop(self, part: Step | Leaf) -> Leaf | None:
        is_inside = isinstance(part, Step) and part.origin == "own" and self._is_looped(part)
        return None if is_inside and part not in self._known else self._leaf(part)

    # NumPy

    def _in_pieces(self, root: Step) -> Array:
        root = root.cut(self._outside_pieces)
        dtype, rows = root.call.result.dtype, max(1, _PIECE // root.size)
        for part in root.parts():
            if isinstance(part, Leaf) and isinstance(part.column, Tensors):
                part.column.store.stack()  # Not on several threads at once.
        if rows >= self._count:
            values = _on_piece(root, slice(None), {})
            if values.shape != (self._count, *root.shape):
                values = np.broadcast_to(values, (self._count, *root.shape))
            return np.array(values, dtype, order="C", copy=values.base is not None or None)
        out = new_stack((self._count, *root.shape), dtype)

        def compute(k: int) -> None:
            piece = slice(k * rows, (k + 1) * rows)
            out[piece] = _on_piece(root, piece, {})

        threads = min(self._threads, self._count * root.size // (2 * _PIECE))
        in_parallel(compute, -(-self._count // rows), threads)
        return out

    def _outside_pieces(self, part: Step | Leaf) -> Leaf | None:
        if isinstance(part, Leaf) or self._count == 1:
            return None
        if part.origin != "own" or part in self._known:
            return self._leaf(part)
        if part.call.name == "matmul" and _is_large_product(part):
            return self._leaf(part) if any(x.origin != "own" for x in part.operands) else None
        is_slow = part.size < _SMALL_TENSOR or not part.shape or bool(part.call.function.reads)
        is_looped = self._is_looped(part) and self._is_worth_compiling(part.size)
        return self._leaf(part) if is_slow and is_looped and _gains_by_loop(part) else None


def _is_large_product(step: Step, converting: bool = False) -> bool:
    call = step.call
    if call.name not in (*PRODUCTS, "einsum") or not call.function.is_built_in:
        return False
    sizes = {
        letter: size
        for parameter, operand in zip(call.signature.parameters, step.operands, strict=True)
        for letter, size in zip(parameter.sizes, operand.shape, strict=True)
    }
    is_large = len(sizes) > 1 and prod(sizes.values()) > _SMALL_PRODUCT
    return is_large and (converting or not call.converts)


def _gains_by_loop(step: Step) -> bool:
    """NumPy is as good at a lone operation by element, and at a few on plain numbers."""
    parts = list(step.parts())
    gathers = any(
        x.origin != "constant" and x.column.rows is not None for x in parts if isinstance(x, Leaf)
    )
    steps = [part for part in parts if isinstance(part, Step) and part.call.function.loop]
    if step.size == 1:
        return gathers or len(steps) > 3
    return gathers or len(steps) > 1 or not step.call.function.is_elementwise


def _on_piece(part: Step | Leaf, piece: slice, known: dict[Step | Leaf, Array]) -> Array:
    """The values of some rows, along a leading axis. A constant's has the length 1."""
    if part in known:
        return known[part]
    if isinstance(part, Leaf):
        column, source = part.column, part.source_values()
        piece = slice(None) if part.origin == "constant" else piece
        values = source[piece] if column.rows is None else source.take(column.rows.index[piece], 0)
        return known.setdefault(part, values)
    call, given = part.call, list[Any]()
    for k, (argument, role) in enumerate(zip(part.arguments, call.roles, strict=True)):
        if isinstance(argument, int):
            given.append(argument)
            continue
        values = _on_piece(argument, piece, known)
        if role in (Role.TENSOR, Role.NUMBER) and k != call.function.positions:
            values = values.astype(call.dtype, copy=False)
        if call.function.is_elementwise and (spare := len(part.shape) - len(argument.shape)):
            values = values.reshape(len(values), *[1] * spare, *argument.shape)
        given.append(values)
    result = np.asarray(call.run(*given))
    return known.setdefault(part, result if result.ndim > len(part.shape) else result[None])


def _dtype(part: Step | Leaf) -> Any:
    return part.call.result.dtype if isinstance(part, Step) else part.source_values().dtype.type


def _column(values: Array) -> Operand:
    return Tensors(Store(values)) if values.ndim > 1 else Numbers(values)
