"""The most popular items: the fallback that completes short lists, and the baseline."""

from relfit.kernels.jit import inline_kernel, no_alloc_kernel
from relfit.recommend.rankers.candidates import ListRequest, TopN, contains, is_eligible
from relfit.recommend.state.interactions import Counts, InteractionIndex
from relfit.recommend.state.popularity import COUNT, ITEM, RANK


@no_alloc_kernel
def fill(
    top: TopN, listed: int, table: Counts, index: InteractionIndex, request: ListRequest
) -> int:
    """Extend a list of `listed` items with the most popular others, and return its length.

    Their score is count / highest count, capped at the score of the item before.
    """
    length = listed
    for rank in range(table.shape[1]):
        item = table[ITEM, rank]
        if length == request.n or table[COUNT, rank] == 0:
            break
        if is_eligible(index, request, item) and not contains(top, listed, item):
            share = table[COUNT, rank] / table[COUNT, 0]
            top.items[length] = item
            top.scores[length] = min(share, top.scores[length - 1]) if length else share
            length += 1
    return length


@inline_kernel
def is_listed(
    table: Counts, index: InteractionIndex, request: ListRequest, item: int, max_ineligible: int
) -> bool:
    """Whether `fill` would list an item, given a bound on the number of ineligible items."""
    rank = table[RANK, item]
    if rank >= request.n + max_ineligible or not table[COUNT, rank]:
        return False
    ahead = 0
    for other in table[ITEM, :rank]:
        ahead += is_eligible(index, request, other)
        if ahead == request.n:
            return False
    return is_eligible(index, request, item) and request.n > 0
