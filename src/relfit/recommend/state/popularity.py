"""All items, kept sorted by their number of events.

The table has the shape (3, items): the item at each rank, its count, and the rank of each item.
"""

import numpy as np

from relfit.arrays import Codes
from relfit.kernels.jit import as_int64, no_alloc_kernel
from relfit.recommend.state.interactions import Counts
from relfit.recommend.state.search import count_at_least

ITEM, COUNT, RANK = range(3)


def widened(table: Counts, items: int) -> Counts:
    """The table with new items at its end, up to `items` in all."""
    new = np.arange(table.shape[1], items)
    return np.hstack([table, [new, np.zeros_like(new), new]])


@no_alloc_kernel
def count(table: Counts, item: int) -> None:
    """Add an event. The item swaps ranks with the first that has its old count."""
    rank = table[RANK, item]
    first = count_at_least(table[COUNT], rank, table[COUNT, rank] + 1)
    other = table[ITEM, first]
    table[ITEM, rank], table[RANK, other] = other, rank
    table[ITEM, first], table[RANK, item] = item, first
    table[COUNT, first] += 1


@no_alloc_kernel
def count_all(table: Counts, items: Codes) -> None:
    for item in items:
        count(table, as_int64(item))


def checked(table: Counts, items: int) -> Counts:
    """A table from a file, with every index in range."""
    table = np.array(table.astype(np.int64, casting="equiv").reshape(3, items), order="C")
    if (table < 0).any() or not np.array_equal(table[ITEM][table[RANK]], np.arange(items)):
        raise ValueError("the popular items are out of order")
    return table
