"""`numpy_kernels`, compiled. Unsigned indices spare Numba its check for negative ones."""

import numpy as np

from relfit.arrays import Codes, Floats, Indices
from relfit.kernels.jit import kernel, reassociating_kernel
from relfit.regression.matrix.sandwich_kernel import sandwich

__all__ = ["gather", "moments", "sandwich", "scatter"]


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
