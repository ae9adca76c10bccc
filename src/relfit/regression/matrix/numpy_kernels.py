"""The kernels in NumPy, for fits too small to repay loading Numba.

A row of `slots` is (row of codes, row of values, first cell, number of cells). `tables` is
(k, cells), over the cells of all slots. Each kernel adds to its first arguments in place.
"""

import numpy as np

from relfit.arrays import Codes, Floats, Indices

_TILE_NUMBERS = 65_536


def dense_sandwich(dense: Floats, weights: Floats, values: Floats) -> None:
    """dense += X'WX, for the numeric columns X = values'."""
    if (weights == 1).all():
        dense += values @ values.T
        return
    roots, step = np.sqrt(weights), max(512, _TILE_NUMBERS // len(values))
    for low in range(0, len(weights), step):
        tile = values[:, low : low + step] * roots[low : low + step]
        dense += tile @ tile.T


def gather(eta: Floats, tables: Floats, values: Floats, codes: Codes, slots: Indices) -> None:
    """eta[k] += X tables[k], for the factors' columns X."""
    for code, value, first, _ in slots:
        eta += tables[:, first + codes[code]] * values[value]


def scatter(tables: Floats, rows: Floats, values: Floats, codes: Codes, slots: Indices) -> None:
    """tables[k] += X' rows[k], for the factors' columns X."""
    for code, value, first, cells in slots:
        for table, row in zip(tables, rows, strict=True):
            table[first : first + cells] += np.bincount(codes[code], row * values[value], cells)


def moments(
    dense: Floats, cells: Floats, weights: Floats, values: Floats, codes: Codes, slots: Indices
) -> None:
    """Add Σ w x and Σ w x², of each numeric column to `dense` and of each cell to `cells`."""
    for row, powers in enumerate((values, np.square(values))):
        dense[row] += powers[: dense.shape[1]] @ weights
        scatter(cells[row : row + 1], weights[None], powers, codes, slots)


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
    """Add X'WX in three parts, and X' `scores` to `score` unless `scores` is empty.

    `dense` is numeric × numeric, and skipped if empty; `mixed` is cell × numeric; `paired` is cell
    × cell. A row of `pairs` is (slot a, slot b, start, stride): the sum for their cells i and j is
    `paired[start + i * stride + j]`.
    """
    if len(scores):
        score[: len(values)] += values @ scores
        scatter(score[None, len(values) :], scores[None], values, codes, slots)
    if len(dense):
        dense_sandwich(dense, weights, values)
    scatter(mixed.T, values * weights, values, codes, slots)
    for a, b, start, stride in pairs:
        (code_a, value_a, *_), (code_b, value_b, *_) = slots[a], slots[b]
        where = start + codes[code_a] * stride + codes[code_b]
        np.add.at(paired, where, weights * values[value_a] * values[value_b])
