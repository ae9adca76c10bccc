"""Runs a compiled loop on threads, in a way that changes no sum with their number."""

from math import prod
from typing import Any

import numpy as np

from relfit.tensor.backends.loops import NO_GROUPS, Loop
from relfit.tensor.backends.steps import Leaf, Step
from relfit.tensor.columns.column import Numbers, Store, Tensors, new_stack
from relfit.tensor.columns.rows import Groups, Rows, is_sorted
from relfit.tensor.cpu.parallel import WORTH_A_THREAD, in_parallel, in_ranges
from relfit.tensor.ops import draws
from relfit.tensor.types import Array, TensorError

# 32 bits would lose the later terms of a longer sum.
_MAX_SINGLE_TERMS = 16_384
_MAX_PARTIAL_SUMS = 8
# Sums with no more elements stay in the cache, in whatever order their rows come.
_NEAR_ELEMENTS = 1 << 15
# No more stay in the last level of the cache.
_CACHED_ELEMENTS = 1 << 21
_SHORT_VECTOR = 256
# What a row, and the pick of a draw, cost in elements.
_ELEMENTS_A_ROW, _ELEMENTS_A_DRAW = 8, 64
_MAX_COPIES = 4


def run_loop(
    root: Step | Leaf, count: int, size: int, dtype: Any, groups: Groups | None, threads: int
) -> Array:
    """The value of each row, or its sum over each group. `size` is the work of a row."""
    shape, root = root.shape, _flattened(root)
    is_draw = isinstance(root, Step) and root.call.function.fold == "draw"
    shares = max(
        1, count * max(size + is_draw * _ELEMENTS_A_DRAW, _ELEMENTS_A_ROW) // WORTH_A_THREAD
    )
    if groups is None:
        out = new_stack((count, *root.shape), dtype)
        stretches = min(shares, 4 * threads)
        _run(Loop(root), _edges(count, stretches), NO_GROUPS, [out] * stretches, threads)
        if dtype is np.int64 and out.min() < 0:
            raise TensorError(draws.BAD_WEIGHTS)
        return out.reshape(count, *shape)
    is_long = (
        dtype is np.float32 and count > _MAX_SINGLE_TERMS and groups.sizes.max() > _MAX_SINGLE_TERMS
    )
    wide = np.float64 if is_long else dtype
    if groups.count * prod(shape) <= _NEAR_ELEMENTS or groups.count < _MAX_PARTIAL_SUMS:
        parts = max(1, min(shares, _MAX_PARTIAL_SUMS, count // (4 * groups.count)))
        outs = np.zeros((parts, groups.count, *root.shape), wide)
        _run(Loop(root, "scattered"), _edges(count, parts), groups.ids, list(outs), threads)
        out = outs.sum(0) if parts > 1 else outs[0]
    elif _is_worth_no_sorting(root, groups):
        out = np.zeros((groups.count, *root.shape), wide)
        _add_unsorted(Loop(root, "chosen"), groups, out, min(shares, threads))
    else:
        out, starts = np.empty((groups.count, *root.shape), wide), np.append(groups.starts, count)
        edges = np.searchsorted(starts, _edges(count, min(shares, 4 * threads))).tolist()
        edges[-1] = groups.count
        loop = Loop(_sorted(root, groups), "sorted")
        _run(loop, edges, starts, [out] * (len(edges) - 1), threads)
    return out.astype(dtype, copy=False).reshape(groups.count, *shape)


def _is_worth_no_sorting(root: Step | Leaf, groups: Groups) -> bool:
    """Groups that are summed again repay their sorting, and so do long vectors."""
    is_new, groups.memo["summed"] = "summed" not in groups.memo, True
    is_short = len(root.shape) == 1 and root.shape[0] <= _SHORT_VECTOR
    is_cached = is_short and groups.count * root.shape[0] <= _CACHED_ELEMENTS
    return is_new and is_cached and not is_sorted(groups.ids)


def _add_unsorted(loop: Loop, groups: Groups, out: Array, threads: int) -> None:
    given = _arguments(loop)

    def add(rows: Array) -> None:
        loop.run(0, len(rows), groups.ids, out, *loop.new_scratch(), *given, rows)

    in_ranges(add, groups.ids, threads)


def _edges(count: int, parts: int) -> list[int]:
    return [count * part // parts for part in range(parts + 1)]


def _arguments(loop: Loop) -> list[Any]:
    given = []
    for leaf, part in loop.parameters:
        if leaf.origin == "constant":
            value = leaf.column.items()[0]
        else:
            value = leaf.column.rows.index if part == "index" else leaf.source_values()
        given.append(np.ascontiguousarray(value) if isinstance(value, np.ndarray) else value)
    return given


def _run(loop: Loop, edges: list[int], groups: Array, outs: list[Array], threads: int) -> None:
    given, groups = _arguments(loop), np.ascontiguousarray(groups)

    def share(k: int) -> None:
        loop.run(edges[k], edges[k + 1], groups, outs[k], *loop.new_scratch(), *given)

    in_parallel(share, len(outs), threads)


def _flattened(root: Step | Leaf) -> Step | Leaf:
    """A matrix that is only added up is added as a vector, in one longer loop."""
    if isinstance(root, Step) or len(root.shape) < 2:
        return root
    flat = root.source_values().reshape(len(root.column.store), -1)
    return Leaf(Tensors(Store(flat), root.column.rows), flat.shape[1:], root.origin)


def _sorted(root: Step | Leaf, groups: Groups) -> Step | Leaf:
    """The same step on the rows of each group in turn. A fixed join is thus a sparse matrix."""
    order = groups.sorting

    def in_order(part: Step | Leaf) -> Leaf | None:
        if isinstance(part, Step) or part.origin == "constant" or order.whole:
            return None
        if part.shape or part.origin != "own":
            return Leaf(part.column.take(order), part.shape, "own")
        return Leaf(_copied_in_order(part.column, order), (), "own")

    return root.cut(in_order) if isinstance(root, Step) else in_order(root) or root


def _copied_in_order(column: Numbers, order: Rows) -> Numbers:
    """The column keeps the copy, for the next step that sums it by the same groups."""
    copies: dict[Rows, Numbers] = column.memo.setdefault("in order", {})
    if order not in copies:
        if len(copies) >= _MAX_COPIES:
            copies.clear()
        copies[order] = Numbers(column.take(order).values)
    return copies[order]
