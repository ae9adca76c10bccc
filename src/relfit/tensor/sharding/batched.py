"""A column of many small tensors that lies on the workers, in batches of rows."""

from collections.abc import Sequence
from functools import cached_property
from math import prod
from typing import Protocol

import numpy as np

from relfit.arrays import Indices
from relfit.tensor.columns.column import Store, Tensors
from relfit.tensor.columns.rows import Groups
from relfit.tensor.sharding.placement import Placement, members
from relfit.tensor.sharding.task_graph import BlockRef, TaskGraph
from relfit.tensor.types import Array, Shape, Type


class Owner(Protocol):
    """The back end that a store belongs to."""

    @property
    def tasks(self) -> TaskGraph: ...

    def joined(self, columns: Sequence[Tensors]) -> Tensors: ...


class Batched(Store):
    """Each of `batches` stacks the rows that `placement` gives it. `data` fetches them all.

    The row `zero`, if there is one, is known to be zeros, as most rows of a sparse gradient are.
    """

    is_remote = is_pending = True
    shape: Shape

    def __init__(
        self, owner: Owner, batches: Sequence[BlockRef], placement: Placement, zero: int = -1
    ):
        self.batches, self.placement, self.zero = batches, placement, zero
        self.shape, self.dtype, self.owned = batches[0].shape[1:], batches[0].dtype, False
        self.row_bytes = max(1, prod(self.shape) * np.dtype(self.dtype).itemsize)
        self.kind, self.owner = Type(len(self.shape), self.dtype), owner

    def __len__(self) -> int:
        return len(self.placement.batches)

    @property
    def shapes(self) -> Sequence[Shape]:
        return [self.shape] * len(self)

    @cached_property
    def _data(self) -> Array:  # type: ignore[override]
        return assembled(self.owner.tasks.fetch(self.batches), self.placement)

    def joined(self, columns: Sequence[Tensors]) -> Tensors:
        return self.owner.joined(columns)

    def read(self, index: Indices) -> Array:
        """These rows. It fetches one batch at a time, and keeps none."""
        stack, placement = np.empty((len(index), *self.shape), self.dtype), self.placement
        for k, rows in members(Groups(placement.batches.ids[index], len(self.batches))):
            (batch,) = self.owner.tasks.fetch([self.batches[k]])
            stack[rows] = batch[placement.slots[index[rows]]]
        return stack


def assembled(batches: Sequence[Array], placement: Placement) -> Array:
    """The rows of the batches, in the table's order."""
    stack = np.empty((len(placement.batches), *batches[0].shape[1:]), batches[0].dtype)
    for batch, (_, rows) in zip(batches, members(placement.batches), strict=True):
        stack[rows] = batch
    return stack
