"""Totals of the rows in each cluster, for any number of clusters in bounded memory."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from relfit.errors import FitError
from relfit.formula import Block
from relfit.regression.matrix.rows import chunks, prior_weights, take
from relfit.regression.solvers.problem import FitProblem, LocalProblem

_NUMBERS_PER_PASS = 4_000_000
_NUMBERS_PER_CHUNK = 1 << 20
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

RowValues = Callable[[LocalProblem, Block], Any]
"""Gives an array, dense or sparse, with a row for each of a block's."""


class _ClusterTotals(NamedTuple):
    keys: NDArray[np.int64]
    sums: Any
    """A row for each key."""


def cluster_sums(
    problem: FitProblem, columns: Sequence[int], values: RowValues, width: int, per_row: int
) -> Iterator[Any]:
    """Arrays (clusters, width), which together have a row for each cluster that has any weight.

    A cluster's rows agree in these `columns` of `Block.groups`. `per_row` of a row's `values` can
    be other than 0. Each pass takes the clusters in one bucket of a hash.
    """
    sizes = {column: problem.frame.group_counts[column] for column in columns}
    if (cells := math.prod(sizes.values())) >= 2**63:
        raise FitError("these columns have too many combinations of values. Cluster by fewer.")
    partitions = len(problem.frame.placed.gather(len))
    numbers = min(partitions * cells * width, problem.frame.rows * per_row)
    numbers *= 2 if per_row < width else 1  # A sparse array has an index for each.
    buckets = max(1, math.ceil(numbers / _NUMBERS_PER_PASS))
    for bucket in range(buckets):
        parts = problem.gather(_sum_bucket, sizes, values, per_row, bucket, buckets)
        if filled := [totals for part in parts for totals in part]:
            yield _merged(filled).sums


def _sum_bucket(
    local: LocalProblem,
    sizes: dict[int, int],
    values: RowValues,
    per_row: int,
    bucket: int,
    buckets: int,
) -> list[_ClusterTotals]:
    parts: list[_ClusterTotals] = []
    for block in chunks(local.blocks, max(1, _NUMBERS_PER_CHUNK // max(1, per_row))):
        assert block.groups is not None
        keys = np.zeros(len(block), np.int64)
        for column, size in sizes.items():
            keys = keys * size + np.atleast_2d(block.groups)[column]
        hashes = keys.view(np.uint64) * _HASH_MULTIPLIER >> np.uint64(32)
        if len(rows := np.flatnonzero((hashes % buckets == bucket) & (prior_weights(block) > 0))):
            parts.append(_merged([_ClusterTotals(keys[rows], values(local, take(block, rows)))]))
            # Merging only when the rest outgrow the first keeps the work in proportion to the rows.
            if sum(len(part.keys) for part in parts) > 2 * len(parts[0].keys):
                parts = [_merged(parts)]
    return parts


def _merged(parts: list[_ClusterTotals]) -> _ClusterTotals:
    """With one row for each key."""
    from scipy import sparse

    keys, arrays = np.concatenate([part.keys for part in parts]), [part.sums for part in parts]
    order = np.argsort(keys, kind="stable")
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    members = sparse.csr_array((np.ones(len(keys)), order, np.append(starts, len(keys))))
    stacked = sparse.vstack(arrays, "csr") if sparse.issparse(arrays[0]) else np.vstack(arrays)
    return _ClusterTotals(keys[order[starts]], members @ stacked)
