"""Kernels for the indicator columns D of absorbed effects.

`levels` is (effects, rows): the column of D in which each row has its 1, for each effect. Each
kernel adds to its first argument in place. Unsigned indices spare Numba a check for negative ones.
"""

import numpy as np

from relfit.arrays import Codes, Floats, Indices, Mask
from relfit.kernels.jit import inline_kernel, kernel
from relfit.kernels.simd import prefetch

_AHEAD = 24
"""Levels come in no order, so each row's part of a table is fetched so many rows early."""
_SEARCH_TILE = 512


@inline_kernel
def _prefetch_row(table: Floats, row: int) -> None:
    prefetch(table, row * table.shape[1])
    prefetch(table, (row + 1) * table.shape[1] - 1)


@kernel
def gather_levels(out: Floats, levels: Codes, table: Floats) -> None:
    """out += (D table)', for `table` (levels, c) and `out` (c, rows)."""
    for level in levels:
        for i in range(len(level)):
            _prefetch_row(table, level[min(i + _AHEAD, len(level) - 1)])
            for j in range(len(out)):
                out[j, i] += table[np.uint32(level[i]), j]


@kernel
def scatter_levels(out: Floats, first: int, levels: Codes, values: Floats) -> None:
    """out[:, :c] += D' values', for `values` (c, rows). Row 0 of `out` is the level `first`."""
    for level in levels:
        for i in range(len(level)):
            _prefetch_row(out, level[min(i + _AHEAD, len(level) - 1)] - first)
            at = np.uint64(level[i] - first)
            if at < np.uint64(len(out)):
                for j in range(len(values)):
                    out[at, j] += values[j, i]


@kernel
def scatter_entries(out: Floats, first: int, levels: Codes, columns: Indices, x: Floats) -> None:
    """As `scatter_levels`, for values that are 0 but for x[i] in the column columns[i]."""
    for level in levels:
        for i in range(len(level)):
            at = np.uint64(level[i] - first)
            if at < np.uint64(len(out)):
                out[at, np.uint64(columns[i])] += x[i]


@kernel
def add_pair_weights(sums: Floats, starts: Codes, columns: Codes, levels: Codes, w: Floats) -> None:
    """Add to the upper triangle of D'WD, whose entries `starts` and `columns` list, as in CSR."""
    at, counts = np.empty(_SEARCH_TILE, np.uint32), np.empty(_SEARCH_TILE, np.uint32)
    for a in range(len(levels)):
        for b in range(a + 1, len(levels)):
            for low in range(0, len(w), _SEARCH_TILE):
                rows, wanted = levels[a, low : low + _SEARCH_TILE], levels[b, low:]
                longest = 0
                for i in range(len(rows)):
                    at[i], counts[i] = starts[rows[i]], starts[rows[i] + 1] - starts[rows[i]]
                    longest = max(longest, counts[i])
                    prefetch(columns, at[i] + (counts[i] >> 1))
                    prefetch(sums, at[i] + (counts[i] >> 1))
                # A tile's binary searches advance together, so their cache misses overlap.
                while longest > 1:
                    for i in range(len(rows)):
                        half = counts[i] >> np.uint32(1)
                        at[i] += half * np.uint32(columns[at[i] + half] <= wanted[i])
                        counts[i] -= half
                    longest -= longest >> 1
                for i in range(len(rows)):
                    sums[at[i]] += w[low + i]


@kernel
def subtract_outer_products(
    upper: Floats, starts: Codes, columns: Codes, entries: Floats, scales: Floats, own_rows: Mask
) -> None:
    """The upper triangle of `upper` -= N' diag(scales) N, for N in CSR with sorted columns.

    Only `own_rows` of it change, so that threads can share the work.
    """
    for row in range(len(scales)):
        own, values = columns[starts[row] : starts[row + 1]], entries[starts[row] : starts[row + 1]]
        for a in range(len(own)):
            if own_rows[own[a]]:
                line, scaled = upper[own[a]], values[a] * scales[row]
                for b in range(np.uint32(a), np.uint32(len(own))):
                    line[np.uint32(own[b])] -= scaled * values[b]
