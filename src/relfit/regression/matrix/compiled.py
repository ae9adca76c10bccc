"""The kernels of `plain`, compiled. Unsigned indices spare Numba its check for negative ones."""

import numpy as np

from relfit.arrays import Codes, Floats, Indices
from relfit.compiling import kernel

_TILE = 256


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
