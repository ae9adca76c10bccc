"""`numpy_kernels`, compiled. Unsigned indices spare Numba its check for negative ones."""

import numpy as np

from relfit.arrays import Codes, Floats, Indices
from relfit.kernels.jit import kernel, reassociating_kernel
from relfit.kernels.simd import DOUBLES, load, prefetch_l2, reduce_add, splat, store, transpose

_TILE_ROWS = 192
_STRIDE = _TILE_ROWS + 8  # The padding keeps a tile's columns out of each other's cache sets.


@kernel
def gather(eta: Floats, tables: Floats, values: Floats, codes: Codes, slots: Indices) -> None:
    for s in range(len(slots)):
        cell, value = codes[slots[s, 0]], values[slots[s, 1]]
        for k in range(len(eta)):
            table, out = tables[k, slots[s, 2] :], eta[k]
            for i in range(len(cell)):
                out[i] += table[np.uint32(cell[i])] * value[i]


@kernel
def scatter(tables: Floats, rows: Floats, values: Floats, codes: Codes, slots: Indices) -> None:
    for s in range(len(slots)):
        cell, value = codes[slots[s, 0]], values[slots[s, 1]]
        for k in range(len(rows)):
            table, row = tables[k, slots[s, 2] :], rows[k]
            for i in range(len(cell)):
                table[np.uint32(cell[i])] += row[i] * value[i]


@reassociating_kernel
def moments(
    dense: Floats, cells: Floats, weights: Floats, values: Floats, codes: Codes, slots: Indices
) -> None:
    for j in range(dense.shape[1]):
        value, first, second = values[j], 0.0, 0.0
        for i in range(len(weights)):
            first += weights[i] * value[i]
            second += weights[i] * value[i] * value[i]
        dense[0, j] += first
        dense[1, j] += second
    for s in range(len(slots)):
        cell, value = codes[slots[s, 0]], values[slots[s, 1]]
        firsts, seconds = cells[0, slots[s, 2] :], cells[1, slots[s, 2] :]
        for i in range(len(cell)):
            firsts[np.uint32(cell[i])] += weights[i] * value[i]
            seconds[np.uint32(cell[i])] += weights[i] * value[i] * value[i]


@reassociating_kernel
def sandwich(
    dense: Floats,
    mixed: Floats,
    paired: Floats,
    score: Floats,
    weights: Floats,
    scores: Floats,
    values: Floats,
    codes: Codes,
    slots: Indices,
    pairs: Indices,
) -> None:
    """X'WX and X'r in one read of the block, in tiles of W^½ X that fit the L1 cache."""
    numeric = len(values)
    width = -(-numeric // DOUBLES) * DOUBLES
    tile, transposed = aligned_zeros(width + 2, _STRIDE), aligned_zeros(DOUBLES, width)
    by_cell, squares = aligned_zeros(len(mixed), width), np.zeros((len(dense) + 2, len(dense) + 2))
    sqrt_w = np.empty(_TILE_ROWS)
    for low in range(0, len(weights), _TILE_ROWS):
        high = min(low + _TILE_ROWS, len(weights))
        w, r = weights[low:high], scores[low:high]
        if len(w) < _TILE_ROWS:
            tile[:] = 0
        for i in range(len(w)):
            sqrt_w[i] = np.sqrt(w[i])
        for k in range(numeric):
            value, line, product = values[k, low:high], tile[k], 0.0
            if len(r):
                for i in range(len(w)):
                    line[i] = sqrt_w[i] * value[i]
                    product += r[i] * value[i]
                score[k] += product
            else:
                for i in range(len(w)):
                    line[i] = sqrt_w[i] * value[i]
        _dense_sandwich(squares, tile, values, high)
        if len(slots):
            _add_to_cells(by_cell, tile, transposed, sqrt_w, values, codes, slots, low, high)
            _add_to_scores(score[numeric:], r, values, codes, slots, low, high)
            _add_to_pairs(paired, w, values, codes, slots, pairs, low, high)
    for j in range(len(dense)):
        for k in range(len(dense)):
            dense[j, k] += squares[min(j, k), max(j, k)]
    for cell in range(len(mixed)):
        for k in range(numeric):
            mixed[cell, k] += by_cell[cell, k]


@kernel
def _dense_sandwich(sums: Floats, tile: Floats, values: Floats, next_row: int) -> None:
    """sums += tile tile', in 3 × 3 blocks that stay in registers. Prefetches the next tile."""
    fetched = 0
    for j in range(0, len(sums) - 2, 3):
        for k in range(j, len(sums) - 2, 3):
            ahead = min(fetched, len(values) - 1) * values.shape[1] + next_row
            fetched += 1
            x0 = x1 = x2 = y0 = y1 = y2 = z0 = z1 = z2 = splat(0.0)
            for i in range(0, _TILE_ROWS, DOUBLES):
                prefetch_l2(values, ahead + i)
                a, x = load(tile, j * _STRIDE + i), load(tile, k * _STRIDE + i)
                b, y = load(tile, (j + 1) * _STRIDE + i), load(tile, (k + 1) * _STRIDE + i)
                c, z = load(tile, (j + 2) * _STRIDE + i), load(tile, (k + 2) * _STRIDE + i)
                x0, y0, z0 = x0 + a * x, y0 + a * y, z0 + a * z
                x1, y1, z1 = x1 + b * x, y1 + b * y, z1 + b * z
                x2, y2, z2 = x2 + c * x, y2 + c * y, z2 + c * z
            for index, vector in enumerate((x0, y0, z0, x1, y1, z1, x2, y2, z2)):
                sums[j + index // 3, k + index % 3] += reduce_add(vector)


@kernel
def _add_to_cells(
    sums: Floats,
    tile: Floats,
    transposed: Floats,
    sqrt_w: Floats,
    values: Floats,
    codes: Codes,
    slots: Indices,
    low: int,
    high: int,
) -> None:
    """The cell × numeric part. Rows are transposed, so that each is added with SIMD."""
    width = transposed.shape[1]
    for start in range(0, high - low, DOUBLES):
        for k in range(0, width, DOUBLES):
            transpose(tile, k * _STRIDE + start, _STRIDE, transposed, k, width)
        for s in range(len(slots)):
            code, value, first = np.uint64(slots[s, 0]), np.uint64(slots[s, 1]), slots[s, 2]
            for i in range(min(DOUBLES, high - low - start)):
                row = np.uint64(low + start + i)
                at = (first + codes[code, row]) * width
                amount = splat(sqrt_w[np.uint64(start + i)] * values[value, row])
                for k in range(0, width, DOUBLES):
                    store(
                        sums, at + k, load(sums, at + k) + amount * load(transposed, i * width + k)
                    )


@kernel
def _add_to_scores(
    sums: Floats, r: Floats, values: Floats, codes: Codes, slots: Indices, low: int, high: int
) -> None:
    for s in range(len(slots)):
        cell, value = codes[slots[s, 0], low:high], values[slots[s, 1], low:high]
        table = sums[slots[s, 2] :]
        for i in range(len(r)):
            table[np.uint32(cell[i])] += r[i] * value[i]


@kernel
def _add_to_pairs(
    paired: Floats,
    w: Floats,
    values: Floats,
    codes: Codes,
    slots: Indices,
    pairs: Indices,
    low: int,
    high: int,
) -> None:
    for p in range(len(pairs)):
        a, b, stride = slots[pairs[p, 0]], slots[pairs[p, 1]], pairs[p, 3]
        cell_a, value_a = codes[a[0], low:high], values[a[1], low:high]
        cell_b, value_b = codes[b[0], low:high], values[b[1], low:high]
        sums = paired[pairs[p, 2] :]
        for i in range(len(w)):
            sums[np.uint64(cell_a[i] * stride + cell_b[i])] += w[i] * value_a[i] * value_b[i]


@kernel
def aligned_zeros(rows: int, columns: int) -> Floats:
    """Zeros that start at a cache line, so that no SIMD load straddles two."""
    numbers = np.zeros(rows * columns + 8)
    start = -np.intp(numbers.ctypes.data) % 64 // 8
    return numbers[start : start + rows * columns].reshape(rows, columns)
