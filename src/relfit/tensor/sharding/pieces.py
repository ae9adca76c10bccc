"""Reads columns of tensors a few rows at a time, for an operation that only the driver can do."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

import numpy as np

from relfit.tensor.columns.column import Tensors
from relfit.tensor.columns.rows import Rows
from relfit.tensor.sharding.batched import Batched
from relfit.tensor.sharding.placement import Placement, members

PIECE_BYTES = 8 << 20


def pieces(columns: Sequence[Any], count: int) -> Iterator[tuple[Rows, list[Any]]]:
    """Some rows, and the columns at those. Each row is in one piece, and they are in no order.

    The pieces follow the batches of the largest column, so that each batch is read about once.
    """
    tensors = [column for column in columns if isinstance(column, Tensors)]
    row_bytes = 8 * sum(prod(column.first_shape or (0,)) for column in tensors)
    if count * row_bytes <= PIECE_BYTES:
        yield Rows.all(count), [_local(column) for column in columns]
        return
    placement = Placement.of(np.zeros(count, np.intp), np.zeros(1, np.intp))
    largest = max(tensors, key=_remote_bytes)
    if isinstance(largest.store, Batched):
        own = largest.store.placement
        placement = Placement.of(own.batches.ids[largest.index], own.shards)
    placement = placement.capped(max(1, PIECE_BYTES // row_bytes))
    columns = [x if x is largest else _beside(x, placement) for x in columns]
    for _, index in members(placement.batches):
        yield (rows := Rows(index)), [_local(column.take(rows)) for column in columns]


def _remote_bytes(column: Any) -> int:
    """The size of the distinct rows that a column has in batches."""
    if not isinstance(column, Tensors) or not isinstance(column.store, Batched):
        return 0
    return int(np.count_nonzero(np.bincount(column.index + 1)[1:])) * column.store.row_bytes


def _beside(column: Any, placement: Placement) -> Any:
    """A small column comes to the driver once. A large one gets a batch for each piece."""
    if _remote_bytes(column) <= PIECE_BYTES:
        return _local(column)
    return column.store.owner.dealt(column, placement)


def _local(column: Any) -> Any:
    is_batched = isinstance(column, Tensors) and isinstance(column.store, Batched)
    return column.store.owner.fetched(column) if is_batched else column
