"""The kernels of `plain`, compiled. Unsigned indices spare Numba its check for negative ones."""

import numpy as np

from relfit.arrays import Codes, Floats, Indices
from relfit.compiling import kernel, summing_kernel

_TILE = 256


@summing_kernel
def square(dense: Floats, weights: Floats, values: Floats) -> None:
    """Three rows by three, so that nine sums stay in registers. BLAS needs more rows to pay."""
    last, sums = len(values) - 1, np.zeros((len(values) + 2, len(values) + 2))
    a = np.empty((3, 2 * _TILE))
    for low in range(0, len(weights), 2 * _TILE):
        high = low + 2 * _TILE
        w = weights[low:high]
        for j in range(0, last + 1, 3):
            for r in range(3):
                value = values[min(j + r, last), low:high]
                for i in range(len(w)):
                    a[r, i] = w[i] * value[i]
            for k in range(j, last + 1, 3):
                x, y = values[k, low:high], values[min(k + 1, last), low:high]
                z = values[min(k + 2, last), low:high]
                x0 = x1 = x2 = y0 = y1 = y2 = z0 = z1 = z2 = 0.0
                for i in range(len(w)):
                    x0, y0, z0 = x0 + a[0, i] * x[i], y0 + a[0, i] * y[i], z0 + a[0, i] * z[i]
                    x1, y1, z1 = x1 + a[1, i] * x[i], y1 + a[1, i] * y[i], z1 + a[1, i] * z[i]
                    x2, y2, z2 = x2 + a[2, i] * x[i], y2 + a[2, i] * y[i], z2 + a[2, i] * z[i]
                for place, total in enumerate((x0, y0, z0, x1, y1, z1, x2, y2, z2)):
                    sums[j + place // 3, k + place % 3] += total
    for j in range(last + 1):
        for k in range(last + 1):
            dense[j, k] += sums[min(j, k), max(j, k)]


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


@summing_kernel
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


@kernel
def cross(
    mixed: Floats,
    paired: Floats,
    weights: Floats,
    values: Floats,
    codes: Codes,
    slots: Indices,
    pairs: Indices,
) -> None:
    numeric = mixed.shape[1]
    # A tile is turned on its side, so that one row's numbers are added to a cell together.
    tile = np.empty((_TILE, numeric))
    for low in range(0, len(weights), _TILE):
        high = min(low + _TILE, len(weights))
        w = weights[low:high]
        for k in range(numeric):
            value = values[k, low:high]
            for i in range(len(w)):
                tile[i, k] = value[i]
        for s in range(len(slots)):
            cell, value = codes[slots[s, 0], low:high], values[slots[s, 1], low:high]
            table = mixed[slots[s, 2] :]
            for i in range(len(w)):
                at, amount = np.uint32(cell[i]), w[i] * value[i]
                for k in range(numeric):
                    table[at, k] += amount * tile[i, k]
        for p in range(len(pairs)):
            a, b, stride = slots[pairs[p, 0]], slots[pairs[p, 1]], pairs[p, 3]
            cell_a, value_a = codes[a[0], low:high], values[a[1], low:high]
            cell_b, value_b = codes[b[0], low:high], values[b[1], low:high]
            sums = paired[pairs[p, 2] :]
            for i in range(len(w)):
                sums[np.uint64(cell_a[i] * stride + cell_b[i])] += w[i] * value_a[i] * value_b[i]
