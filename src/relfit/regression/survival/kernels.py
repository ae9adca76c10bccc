"""Loops over the bins of a `Timeline`. `opens` marks the first bin of each stratum."""

import numpy as np

from relfit.arrays import Codes, Floats, Indices, Mask
from relfit.kernels.jit import kernel
from relfit.kernels.simd import prefetch

_ROWS_AHEAD = 12


@kernel
def sum_backwards(values: Floats, opens: Mask) -> None:
    """Add to each bin the later ones of its stratum, in place."""
    for b in range(len(values) - 2, -1, -1):
        if not opens[b + 1]:
            values[b] += values[b + 1]


@kernel
def sum_forwards(table: Floats, opens: Mask) -> None:
    """Add to each row the earlier ones of its stratum, in place."""
    for b in range(1, len(table)):
        if not opens[b]:
            for j in range(table.shape[1]):
                table[b, j] += table[b - 1, j]


@kernel
def combine_backwards(table: Floats, opens: Mask, own: Floats, following: Floats) -> None:
    """With V as `sum_backwards` gives it, row b becomes own[b] V[b] + following[b] V[b + 1]."""
    total = np.zeros(table.shape[1])
    for b in range(len(table) - 1, -1, -1):
        for j in range(len(total)):
            later = total[j]
            total[j] += table[b, j]
            table[b, j] = own[b] * total[j] + following[b] * later
        if opens[b]:
            total[:] = 0


@kernel
def tie_sums(out: Floats, risk: Floats, deaths: Codes, weights: Floats, efron: bool) -> float:
    """Fill the rows of `Hazard.terms`. Returns Σ m log(D / (f W)), which is half a deviance.

    The k-th of d tied deaths, of total weight W, has the weight m = W / d and the denominator
    D = f risk[b] + (1 - f) risk[b + 1]. For Efron f = 1 - k / d, and for Breslow f = 1.
    """
    total = 0.0
    for b in range(len(risk)):
        if weights[b] <= 0:
            continue
        if not risk[b] > 0:
            return np.nan
        out[0, b] = 1 / risk[b]
        total += weights[b] * np.log(risk[b] / weights[b])
        if deaths[b] == 1 or not efron:
            out[1, b] = out[2, b] = weights[b]
            continue
        out[0, b + 1] = out[0, b]
        mean, others = weights[b] / deaths[b], max(risk[b + 1], 0) / risk[b]
        for k in range(deaths[b]):
            gone = k / deaths[b]
            denominator = 1 - gone + gone * others
            first, second = (1 - gone) / denominator, gone / denominator
            total -= mean * np.log(first)
            out[1, b] += mean * first
            out[1, b + 1] += mean * second
            out[2, b] += mean * first * first
            out[2, b + 1] += mean * second * second
            out[3, b] += mean * first * second
    return total


@kernel
def scatter_rows(
    table: Floats, places: Codes, weights: Floats, values: Floats, codes: Codes, slots: Indices
) -> None:
    """table[places[i]] += weights[i] x[i], for packed rows x. A negative place skips its row.

    A row of `slots` is (row of codes, row of values, first position).
    """
    width = table.shape[1]
    for i in range(len(places)):
        # With continuous times the table is far larger than the cache.
        ahead = max(places[min(i + _ROWS_AHEAD, len(places) - 1)], 0) * width
        for j in range(0, len(values) + 7, 8):
            prefetch(table, ahead + j)
        if places[i] >= 0:
            place = np.uint64(places[i])
            for j in range(len(values)):
                table[place, j] += weights[i] * values[j, i]
            for s in range(len(slots)):
                at = np.uint64(slots[s, 2] + codes[slots[s, 0], i])
                table[place, at] += weights[i] * values[slots[s, 1], i]


@kernel
def signed_sums(
    places: Codes, strata: Codes, ranks: Codes, weights: Floats, wanted: Mask
) -> Floats:
    """For each wanted i, Σ weights[j] sign(ranks[i] - ranks[j]), over the j before its place.

    Equal places are adjacent, and so are equal strata, which do not meet. A Fenwick tree over the
    ranks, which count from 1, holds the weights so far.
    """
    sums, size = np.zeros(len(places)), ranks.max() + 1
    tree = np.zeros((size, 2))  # The second column is each rank's own weight.
    first = added = 0
    total = 0.0
    for i in range(len(places)):
        if strata[i] != strata[first]:
            for j in range(first, added):
                node = np.intp(ranks[j])
                while node < size:
                    tree[node, 0] = tree[node, 1] = 0
                    node += node & -node
            first, added, total = i, i, 0.0
        prefetch(tree, 2 * ranks[min(i + _ROWS_AHEAD, len(places) - 1)])
        while places[added] != places[i]:
            node, weight = np.intp(ranks[added]), weights[added]
            added += 1
            if weight:
                total += weight
                tree[node, 1] += weight
                while node < size:
                    tree[np.uint64(node), 0] += weight
                    node += node & -node
        if wanted[i]:
            node, below = np.intp(ranks[i]) - 1, 0.0
            while node:
                below += tree[np.uint64(node), 0]
                node &= node - 1
            sums[i] = 2 * below + tree[ranks[i], 1] - total
    return sums


@kernel
def add_rows(table: Floats, places: Codes, rows: Floats) -> None:
    """table[places] += rows, where places may repeat."""
    for i in range(len(places)):
        for j in range(rows.shape[1]):
            table[places[i], j] += rows[i, j]
