"""What a worker does to batches of rows.

Each gives an array that shares no memory, since a later task may overwrite it. Those that take
`out` add to the result of the task before them, and start afresh from None.
"""

from copy import copy
from typing import Any, NamedTuple

import numpy as np

from relfit.arrays import Indices
from relfit.tensor.backends.blocks import AGGREGATES
from relfit.tensor.backends.lazy import Scattered
from relfit.tensor.backends.numpy import NumpyBackend
from relfit.tensor.columns.column import Numbers, Operand, Store, Tensors
from relfit.tensor.columns.rows import Groups, Rows
from relfit.tensor.ops.call import CallTree
from relfit.tensor.types import Array, Type

_NEUTRAL = {"min": np.inf, "max": -np.inf}


class BatchOperation(NamedTuple):
    """A term, or else the one column as it is, for each row or as an `aggregate` of each group."""

    term: CallTree | None
    aggregate: str | None
    result: Type
    threads: int


def take(batch: Array, slots: Indices) -> Array:
    return batch.take(slots, 0)


def fill(
    out: Array | None, size: int, places: Indices, batch: Array, slots: Indices | None
) -> Array:
    """Copy rows into `out`, whose other rows nothing will read."""
    if out is None:
        out = np.empty((size, *batch.shape[1:]), batch.dtype)
    if slots is None:
        out[places] = batch
    elif batch[0].nbytes < 4096:
        out[places] = batch.take(slots, 0)
    else:  # Wide rows are not worth a copy in between.
        for place, slot in zip(places.tolist(), slots.tolist(), strict=True):
            out[place] = batch[slot]
    return out


def compute(
    operation: BatchOperation, out: Array | None, size: int, places: Indices, *given: Any
) -> Array:
    """Some rows' share of a batch of `size` results: `places` has each row's result.

    `given` has a pair for each column: an array, and the rows to read or None for all.
    """
    term, aggregate, kind, threads = operation
    backend, columns = NumpyBackend(threads), list(map(_column, given[::2], given[1::2]))
    if aggregate is None:
        values = _values(backend.evaluate(term, columns) if term else columns[0])
    else:
        groups = Groups(places, size)
        places, groups = groups.occupied.index, groups.dense
        if term:
            values = _values(backend.evaluate(term, columns, groups))
        else:
            values = _values(backend.reduce(aggregate, columns[0], kind, groups))
    if out is None:
        is_own = not any(np.may_share_memory(values, each) for each in given[::2])
        if len(values) == size and is_own and values.flags.writeable:
            return np.ascontiguousarray(values, kind.dtype)
        out = np.zeros((size, *values.shape[1:]), kind.dtype)
        if aggregate in _NEUTRAL:
            out.fill(_NEUTRAL[aggregate])
    if aggregate is None:
        out[places] = values
    elif aggregate == "sum" and kind.rank:
        return add(out, places, np.ones(1), Store(values), np.arange(len(values)))
    else:
        out[places] = AGGREGATES[aggregate](out[places], values)
    return out


def add(out: Array, places: Indices, scales: Array, change: Array | Store, picks: Indices) -> Array:
    """`out[places] += scales * change[picks]`."""
    # A sparse store would keep its dense form, and its task is kept for a recovery.
    rows = Tensors(copy(change) if isinstance(change, Store) else Store(change, False), Rows(picks))
    base = Tensors(Store(out))
    return NumpyBackend().update(base, Rows(places), rows, Numbers(scales), True).stack()


def stacked(batch: Array, size: int) -> Array:
    """A matrix of each `size` vectors in turn."""
    return batch.reshape(len(batch) // size, size, batch.shape[1]).copy()


def dense(scattered: Scattered) -> Array:
    return copy(scattered).stack()


def _column(values: Array, index: Indices | None) -> Operand:
    column = Numbers(values) if values.ndim == 1 else Tensors(Store(values, False))
    return column if index is None else column.take(Rows(index))


def _values(column: Operand) -> Array:
    return column.stack() if isinstance(column, Tensors) else column.values
