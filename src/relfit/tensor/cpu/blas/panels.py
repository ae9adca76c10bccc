"""C += scale A B, on one thread, for processors with 32 vector registers.

A block of B is packed into panels four registers wide, which stay in the second cache. Six rows
of A then pass over each panel, with the 24 sums in registers. An element's sum has the same order
wherever the matrices are cut, so threads change no result.
"""

from typing import Any, NamedTuple

import numpy as np

from relfit.kernels.jit import inline_kernel
from relfit.kernels.simd import lane_count, load, prefetch_l2, splat, store, transpose
from relfit.tensor.types import Array

_DEPTH, _COLUMNS, _STRIP = 512, 256, 48
_STRIDE = _DEPTH + 16  # Rows of the strip must not compete for the same places in the cache.
PANEL = 64
"""Columns are best shared out in multiples of this."""
ROOM = _DEPTH * _COLUMNS + _STRIP * _STRIDE + 6 * PANEL
"""How many numbers of scratch a thread needs."""

Row = tuple[Any, Any, Any, Any]


class Matrix(NamedTuple):
    """Element (i, j) is `numbers[i * stride + j]`, or `numbers[j * stride + i]` if `flipped`."""

    numbers: Array
    stride: int
    flipped: int


class GemmOperands(NamedTuple):
    a: Matrix
    b: Matrix
    c: Matrix
    depth: int
    scale: Any
    adds: int
    """Otherwise C is overwritten."""


@inline_kernel
def multiply(
    product: GemmOperands, top: int, bottom: int, left: int, right: int, room: Array
) -> None:
    """Compute rows `top` to `bottom` of C, in columns `left` to `right`."""
    a, width = product.a, 4 * lane_count(room)
    strip = room[_DEPTH * _COLUMNS :]
    edge = strip[_STRIP * _STRIDE :]
    most = _COLUMNS * 4 // room.itemsize
    for j in range(left, right, most):
        columns = min(most, right - j)
        for k in range(0, product.depth, _DEPTH):
            depth, adds = min(_DEPTH, product.depth - k), product.adds > 0 or k > 0
            for panel in range(0, columns, width):
                packed, filled = room[panel * depth :], min(width, columns - panel)
                if filled < width:
                    packed[: depth * width] = 0
                _pack(product.b, k, depth, j + panel, filled, packed, width)
            for i in range(top, bottom, _STRIP):
                rows = min(_STRIP, bottom - i)
                if a.flipped:
                    _pack(a, i, rows, k, depth, strip, _STRIDE)
                lines = strip if a.flipped else a.numbers[i * a.stride + k :]
                stride = _STRIDE if a.flipped else a.stride
                for r in range(0, rows, 6):
                    for panel in range(0, columns, width):
                        corner = product.c.numbers[(i + r) * product.c.stride + j + panel :]
                        shape = min(6, rows - r), depth, min(width, columns - panel)
                        operands = lines[r * stride :], stride, room[panel * depth :]
                        _tile(product, *operands, corner, shape, adds, edge)


@inline_kernel
def _pack(
    source: Matrix, top: int, rows: int, left: int, columns: int, target: Array, stride: int
) -> None:
    """Copy a part of a matrix, row after row."""
    numbers, lanes = source.numbers, lane_count(target)
    down, across = (1, source.stride) if source.flipped else (source.stride, 1)
    first, step = top * down + left * across, lanes if source.flipped else 1
    whole_rows, whole_columns = rows - rows % step, columns - columns % lanes
    if source.flipped:
        for j in range(0, whole_columns, lanes):
            for i in range(0, whole_rows, lanes):
                transpose(numbers, first + i + j * across, across, target, i * stride + j, stride)
    else:
        for i in range(rows):
            for j in range(0, whole_columns, lanes):
                store(target, i * stride + j, load(numbers, first + i * down + j))
    for i in range(whole_rows if whole_columns == columns else 0, rows):
        for j in range(whole_columns if i < whole_rows else 0, columns):
            target[np.uint64(i * stride + j)] = numbers[np.uint64(first + i * down + j * across)]


@inline_kernel
def _tile(
    product: GemmOperands,
    a: Array,
    stride: int,
    panel: Array,
    c: Array,
    shape: tuple[int, int, int],
    adds: bool,
    edge: Array,
) -> None:
    (rows, depth, columns), lanes = shape, lane_count(a)
    for r in range(rows):
        for j in range(0, 4 * lanes, lanes):
            prefetch_l2(c, r * product.c.stride + j)
    # At the bottom edge the last row stands in for those that are missing.
    a1, a2, a3 = (
        a[min(1, rows - 1) * stride :],
        a[min(2, rows - 1) * stride :],
        a[min(3, rows - 1) * stride :],
    )
    a4, a5 = a[min(4, rows - 1) * stride :], a[min(5, rows - 1) * stride :]
    zero = splat(a.dtype.type(0))
    s0 = s1 = s2 = s3 = s4 = s5 = zeros = zero, zero, zero, zero
    for k in range(depth):
        b = _load(panel, 4 * lanes * k)
        s0, s1, s2 = _plus(s0, a[k], b), _plus(s1, a1[k], b), _plus(s2, a2[k], b)
        s3, s4, s5 = _plus(s3, a3[k], b), _plus(s4, a4[k], b), _plus(s5, a5[k], b)

    is_whole = columns == 4 * lanes
    out, step = (c, product.c.stride) if is_whole else (edge, 4 * lanes)
    for r, sums in enumerate((s0, s1, s2, s3, s4, s5)):
        if r < rows:
            old = _load(out, r * step) if adds and is_whole else zeros
            for j, new in enumerate(_plus(old, product.scale, sums)):
                store(out, r * step + j * lanes, new)
    for r in range(0 if is_whole else rows):
        line, terms = c[r * product.c.stride :], edge[r * step :]
        for j in range(columns):
            line[j] = line[j] + terms[j] if adds else terms[j]


@inline_kernel
def _load(numbers: Array, at: int) -> Row:
    lanes = lane_count(numbers)
    first, second = load(numbers, at), load(numbers, at + lanes)
    return first, second, load(numbers, at + 2 * lanes), load(numbers, at + 3 * lanes)


@inline_kernel
def _plus(sums: Row, number: Any, row: Row) -> Row:
    x = splat(number)
    return sums[0] + x * row[0], sums[1] + x * row[1], sums[2] + x * row[2], sums[3] + x * row[3]
