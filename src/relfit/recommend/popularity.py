"""All items in order of their number of events: the baseline, and the filler of short lists."""

import numpy as np

from relfit.arrays import Codes
from relfit.kernels.jit import as_int64, inline_kernel, no_alloc_kernel
from relfit.recommend.ledger import Counts, Ledger
from relfit.recommend.ranking import Query, Top, allowed, holds
from relfit.recommend.scanning import leading

# A chart's three lines: the item and the count at each rank, and the rank of each item.
ITEM, COUNT, RANK = range(3)


def widened(chart: Counts, items: int) -> Counts:
    """The chart with new items at its end, up to `items` in all."""
    new = np.arange(chart.shape[1], items)
    return np.hstack([chart, [new, np.zeros_like(new), new]])


@no_alloc_kernel
def count(chart: Counts, item: int) -> None:
    """Add an event. The item changes places with the first that has its old count."""
    rank = chart[RANK, item]
    first = leading(chart[COUNT], rank, chart[COUNT, rank] + 1)
    other = chart[ITEM, first]
    chart[ITEM, rank], chart[RANK, other] = other, rank
    chart[ITEM, first], chart[RANK, item] = item, first
    chart[COUNT, first] += 1


@no_alloc_kernel
def count_all(chart: Counts, items: Codes) -> None:
    for item in items:
        count(chart, as_int64(item))


@no_alloc_kernel
def fill(top: Top, listed: int, chart: Counts, ledger: Ledger, query: Query) -> int:
    """Go on from a list of `listed` items with the most popular others, and give its length.

    Their score is their count over the leader's, but no more than that of the item before.
    """
    length = listed
    for rank in range(chart.shape[1]):
        item = chart[ITEM, rank]
        if length == query.n or chart[COUNT, rank] == 0:
            break
        if allowed(ledger, query, item) and not holds(top, listed, item):
            share = chart[COUNT, rank] / chart[COUNT, 0]
            top.items[length] = item
            top.scores[length] = min(share, top.scores[length - 1]) if length else share
            length += 1
    return length


@inline_kernel
def lists(chart: Counts, ledger: Ledger, query: Query, item: int, most_barred: int) -> bool:
    """Whether `fill` would list an item, given a bound on how many the user may not be shown."""
    rank = chart[RANK, item]
    if rank >= query.n + most_barred or not chart[COUNT, rank]:
        return False
    ahead = 0
    for other in chart[ITEM, :rank]:
        ahead += allowed(ledger, query, other)
        if ahead == query.n:
            return False
    return allowed(ledger, query, item) and query.n > 0


def checked(chart: Counts, items: int) -> Counts:
    """A chart from a file, which the kernels can follow without leaving it."""
    chart = np.array(chart.astype(np.int64, casting="equiv").reshape(3, items), order="C")
    if (chart < 0).any() or not np.array_equal(chart[ITEM][chart[RANK]], np.arange(items)):
        raise ValueError("the popular items are out of order")
    return chart
