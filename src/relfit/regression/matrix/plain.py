"""The kernels in NumPy, for fits too small to repay loading Numba.

A row of `slots` is (row of codes, row of values, first cell, number of cells). A table has a
number for every cell of every slot. Each kernel adds to its first arguments.
"""

import numpy as np

from relfit.arrays import Codes, Floats, Indices

_TILE_NUMBERS = 65_536


def square(dense: Floats, weights: Floats, values: Floats) -> None:
    """Add X'WX of the numeric rows."""
    if (weights == 1).all():
        dense += values @ values.T
        return
    roots, step = np.sqrt(weights), max(512, _TILE_NUMBERS // len(values))
    for low in range(0, len(weights), step):
        tile = values[:, low : low + step] * roots[low : low + step]
        dense += tile @ tile.T


def gather(eta: Floats, tables: Floats, values: Floats, codes: Codes, slots: Indices) -> None:
    """Add X times each table to that row of `eta`."""
    for code, value, first, _ in slots:
        eta += tables[:, first + codes[code]] * values[value]


def scatter(tables: Floats, rows: Floats, values: Floats, codes: Codes, slots: Indices) -> None:
    """Add X' times each of `rows` to that table."""
    for code, value, first, cells in slots:
        for table, row in zip(tables, rows, strict=True):
            table[first : first + cells] += np.bincount(codes[code], row * values[value], cells)


def moments(
    dense: Floats, cells: Floats, weights: Floats, values: Floats, codes: Codes, slots: Indices
) -> None:
    """Add Σ w x and Σ w x², of each numeric row and of each cell."""
    for row, powers in enumerate((values, np.square(values))):
        dense[row] += powers[: dense.shape[1]] @ weights
        scatter(cells[row : row + 1], weights[None], powers, codes, slots)


def gram(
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
    """Add X'WX in three parts, and X'r to `score`.

    Numbers by numbers go to `dense`, unless it is empty; each cell by each numeric row to `mixed`;
    and cell by cell to `paired`.
    A row of `pairs` is (slot a, slot b, start, stride): cells i and j meet at
    `start + i * stride + j`.
    """
    score[: len(values)] += values @ scores
    scatter(score[None, len(values) :], scores[None], values, codes, slots)
    if len(dense):
        square(dense, weights, values)
    scatter(mixed.T, values * weights, values, codes, slots)
    for a, b, start, stride in pairs:
        (code_a, value_a, *_), (code_b, value_b, *_) = slots[a], slots[b]
        where = start + codes[code_a] * stride + codes[code_b]
        np.add.at(paired, where, weights * values[value_a] * values[value_b])
