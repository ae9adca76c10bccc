"""Which batch each row of a table of small tensors is in, and which shard has each batch.

The batches never depend on the number of shards. Sums are added batch by batch, so neither do they.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from relfit.arrays import Indices
from relfit.tensor.columns.rows import Groups

MIN_BATCHES = 8
# 2**64 over the golden ratio. Its multiples deal out neighbouring numbers most evenly.
_FIBONACCI = np.uint64(0x9E3779B97F4A7C15)


def batch_count(nbytes: int, batch_bytes: int) -> int:
    """A power of two, so that a key lies on the same shard in tables of any size."""
    return max(MIN_BATCHES, 1 << (max(nbytes - 1, 0) // batch_bytes).bit_length())


@dataclass(eq=False)
class Placement:
    """`batches` groups the rows, and none is empty. `shards` has the shard of each batch."""

    batches: Groups
    shards: Indices

    @classmethod
    def of(cls, ids: Indices, shards: Indices) -> "Placement":
        """Without the batches that `ids` does not name."""
        batches = Groups(ids, len(shards))
        return cls(batches.dense, shards[batches.occupied.index])

    @classmethod
    def hashed(cls, keys: Indices, batches: int, shards: int) -> "Placement":
        """`batches` is a power of two."""
        ids = keys.astype(np.uint64) * _FIBONACCI >> np.uint64(65 - batches.bit_length())
        return cls.of(ids.astype(np.intp), np.arange(batches) * shards // batches)

    @cached_property
    def slots(self) -> Indices:
        """Each row's place in its batch."""
        batches = self.batches
        slots = np.empty(len(batches), np.intp)
        slots[batches.order] = np.arange(len(batches)) - batches.starts.repeat(batches.sizes)
        return slots

    def capped(self, most_rows: int) -> "Placement":
        """With each batch of more rows cut into several, on the same shard."""
        parts = -(-self.batches.sizes // most_rows)
        if parts.max() == 1:
            return self
        ids = (parts.cumsum() - parts)[self.batches.ids] + self.slots // most_rows
        return Placement.of(ids, self.shards.repeat(parts))


def members(groups: Groups) -> list[tuple[int, Indices]]:
    """Each group that has rows, with those rows."""
    order, starts, sizes = groups.order, groups.starts.tolist(), groups.sizes.tolist()
    return [(k, order[starts[k] : starts[k] + sizes[k]]) for k in groups.occupied.listed]


def numbered(values: Indices, bound: int) -> tuple[Indices, Indices]:
    """The distinct values, which are below `bound`, in order, and each value's place among them."""
    if bound > 16 * len(values) + 4096:
        return np.unique(values, return_inverse=True)
    is_used = np.zeros(bound, bool)
    is_used[values] = True
    return np.flatnonzero(is_used), (is_used.cumsum() - 1)[values]
