"""The multinomial loss, score and curvature of a block, in tiles that fit the L1 cache."""

import numpy as np

from relfit.arrays import Floats
from relfit.kernels.jit import kernel, reassociating_kernel
from relfit.kernels.simd import DOUBLES, load, prefetch_l2, reduce_add, splat, store
from relfit.regression.likelihoods.vector_math import exp_in_place
from relfit.regression.matrix.numba_kernels import aligned_zeros

_TILE_ROWS = 192
_STRIDE = _TILE_ROWS + 8  # The padding keeps a tile's columns out of each other's cache sets.


@reassociating_kernel
def softmax_sums(
    score: Floats,
    totals: Floats,
    per_row: Floats,
    probabilities: Floats,
    beta: Floats,
    values: Floats,
    y: Floats,
    weights: Floats,
) -> float:
    """Add X' w (y - p) to `score`, (classes, numeric), for the numeric columns X = values'.

    With eta shifted to a maximum of 0 in each row, `totals` gets Σ exp(eta), and the result is
    Σ w eta[y]. `per_row`, (classes, n), brings the rest of eta and takes away w (y - p).
    `probabilities` gets √w p. Either of those two may be empty.
    """
    count, own = len(beta), 0.0
    tile, x = aligned_zeros(count, _STRIDE), aligned_zeros(len(values) + 3, _STRIDE)
    scale, bits = np.zeros(_TILE_ROWS), np.zeros(_STRIDE, np.int64)
    sums = np.zeros((count, len(x)))
    for low in range(0, len(y), _TILE_ROWS):
        high = min(low + _TILE_ROWS, len(y))
        rows, classes, w, total = high - low, y[low:high], weights[low:high], totals[low:high]
        _fill_tile(x, values, low)
        _multiply(tile, beta, x)
        scale[:] = -np.inf
        for k in range(count):
            eta = tile[k]
            if len(per_row):
                rest = per_row[k, low:high]
                for i in range(rows):
                    eta[i] += rest[i]
            for i in range(rows):
                scale[i] = eta[i] if eta[i] > scale[i] else scale[i]
        total[:] = 0
        for k in range(count):
            eta = tile[k]
            for i in range(rows):
                eta[i] -= scale[i]
                own += w[i] * eta[i] if classes[i] == k else 0.0
            exp_in_place(eta[:rows], bits)
            for i in range(rows):
                total[i] += eta[i]
        for i in range(rows):
            scale[i] = 1 / total[i]
        for k in range(count):
            line = tile[k]
            if len(probabilities):
                p = probabilities[k, low:high]
                for i in range(rows):
                    p[i] = np.sqrt(w[i]) * line[i] * scale[i]
            for i in range(rows):
                line[i] = w[i] * ((classes[i] == k) - line[i] * scale[i])
            if len(per_row):
                rest = per_row[k, low:high]
                for i in range(rows):
                    rest[i] = line[i]
        _add_products(sums, tile, x, values, high)
    for k in range(count):
        for j in range(len(values)):
            score[k, j] += sums[k, j]
    return own


@kernel
def pair_sandwiches(grams: Floats, p: Floats, values: Floats) -> None:
    """Add X' diag(p[a] p[b]) X to `grams`, (pairs a < b, numeric, numeric), for X = values'.

    Five pairs at a time share each product of two columns.
    """
    x, tile = aligned_zeros(len(values) + 1, _STRIDE), aligned_zeros(len(p), _STRIDE)
    weights, sums = aligned_zeros(5, _STRIDE), np.zeros((len(values), len(x), len(grams) + 4))
    for low in range(0, values.shape[1], _TILE_ROWS):
        _fill_tile(x, values, low)
        _fill_tile(tile, p, low)
        pair = 0
        for a in range(len(p)):
            for b in range(a + 1, len(p)):
                first, second, line = tile[a], tile[b], weights[pair % 5]
                for i in range(_TILE_ROWS):
                    line[i] = first[i] * second[i]
                if pair % 5 == 4 or pair == len(grams) - 1:
                    _add_five(sums, pair - pair % 5, weights, x)
                pair += 1
    for j in range(len(values)):
        for k in range(len(values)):
            for pair in range(len(grams)):
                grams[pair, j, k] += sums[min(j, k), max(j, k), pair]


@kernel
def _add_five(sums: Floats, first: int, weights: Floats, x: Floats) -> None:
    """Add Σ w x[j] x[k] for k >= j to `sums[j, k, first:]`, for each of the five `weights`."""
    for j in range(len(sums)):
        for k in range(j, len(sums), 2):
            u0 = u1 = u2 = u3 = u4 = v0 = v1 = v2 = v3 = v4 = splat(0.0)
            for i in range(0, _TILE_ROWS, DOUBLES):
                own = load(x, j * _STRIDE + i)
                u, v = own * load(x, k * _STRIDE + i), own * load(x, (k + 1) * _STRIDE + i)
                a, b, c = (
                    load(weights, i),
                    load(weights, _STRIDE + i),
                    load(weights, 2 * _STRIDE + i),
                )
                d, e = load(weights, 3 * _STRIDE + i), load(weights, 4 * _STRIDE + i)
                u0, u1, u2, u3, u4 = u0 + a * u, u1 + b * u, u2 + c * u, u3 + d * u, u4 + e * u
                v0, v1, v2, v3, v4 = v0 + a * v, v1 + b * v, v2 + c * v, v3 + d * v, v4 + e * v
            for index, vector in enumerate((u0, u1, u2, u3, u4, v0, v1, v2, v3, v4)):
                sums[j, k + index // 5, first + index % 5] += reduce_add(vector)


@kernel
def _fill_tile(tile: Floats, rows: Floats, low: int) -> None:
    """Copy the columns from `low` on, with zeros past the end."""
    for j in range(len(rows)):
        source, target = rows[j, low : low + _TILE_ROWS], tile[j]
        for i in range(len(source)):
            target[i] = source[i]
        for i in range(len(source), _TILE_ROWS):
            target[i] = 0


@kernel
def _multiply(tile: Floats, beta: Floats, x: Floats) -> None:
    """tile = beta x, with four registers of rows at a time."""
    for i in range(0, _TILE_ROWS, 4 * DOUBLES):
        for k in range(len(beta)):
            a = b = c = d = splat(0.0)
            for j in range(beta.shape[1]):
                slope, at = splat(beta[k, j]), j * _STRIDE + i
                a, b = a + slope * load(x, at), b + slope * load(x, at + DOUBLES)
                c, d = c + slope * load(x, at + 2 * DOUBLES), d + slope * load(x, at + 3 * DOUBLES)
            for index, vector in enumerate((a, b, c, d)):
                store(tile, k * _STRIDE + i + index * DOUBLES, vector)


@kernel
def _add_products(sums: Floats, tile: Floats, x: Floats, values: Floats, next_row: int) -> None:
    """sums += tile x', with four columns at a time. Prefetches the next tile."""
    fetched = 0
    for j in range(0, len(values), 4):
        for k in range(len(tile)):
            ahead = min(fetched, len(values) - 1) * values.shape[1] + next_row
            fetched += 1
            a = b = c = d = splat(0.0)
            for i in range(0, _TILE_ROWS, DOUBLES):
                prefetch_l2(values, ahead + i)
                r, at = load(tile, k * _STRIDE + i), j * _STRIDE + i
                a, b = a + r * load(x, at), b + r * load(x, at + _STRIDE)
                c, d = c + r * load(x, at + 2 * _STRIDE), d + r * load(x, at + 3 * _STRIDE)
            for index, vector in enumerate((a, b, c, d)):
                sums[k, j + index] += reduce_add(vector)
