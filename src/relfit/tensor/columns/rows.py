"""Choices of rows, and groupings of them. Both are immutable, so they keep what they work out."""

from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import numpy as np

from relfit.arrays import Indices, Mask

_MAX_REMEMBERED = 3


@cache
def _counting(count: int) -> Indices:
    numbers = np.arange(count)
    numbers.flags.writeable = False
    return numbers


@dataclass(eq=False)
class Rows:
    """For each new row, the old row that it comes from.

    If `outer`, some have -1, for none. If `whole`, they are all the old rows, in order.
    """

    index: Indices
    outer: bool = False
    whole: bool = False
    memo: dict[str, Any] = field(default_factory=dict, repr=False)
    _after: "dict[Rows, Rows]" = field(default_factory=dict, repr=False)
    _groups: "dict[int, Groups]" = field(default_factory=dict, repr=False)

    @classmethod
    def all(cls, count: int) -> "Rows":
        return cls(
            _counting(1 << count.bit_length())[:count] if count < 2**20 else np.arange(count),
            whole=True,
        )

    @classmethod
    def where(cls, chosen: Mask) -> "Rows":
        index = np.flatnonzero(chosen)
        return cls(index, whole=len(index) == len(chosen))

    @classmethod
    def checked(cls, index: Indices) -> "Rows":
        """For an index that may or may not have a -1."""
        return cls(index, outer=bool(len(index) and index.min() < 0))

    def __len__(self) -> int:
        return len(self.index)

    def then(self, later: "Rows") -> "Rows":
        """The effect of taking these rows, and then `later` of those."""
        if self.whole or later.whole:
            return later if self.whole else self
        # Columns that had the same rows must have the same rows again, to be known as alike.
        if (known := later._after.get(self)) is None:
            index = np.append(self.index, -1) if later.outer else self.index
            taken = index.take(later.index)
            known = Rows.checked(taken) if self.outer else Rows(taken, later.outer)
            if len(later._after) >= _MAX_REMEMBERED:
                later._after.clear()
            if later is not self:
                later._after[self] = known
        return known

    def undone(self, count: int) -> "Rows":
        """The rows that put these back in their places among `count`."""
        if self.whole:
            return self
        index = np.full(count, -1)
        index[self.index] = np.arange(len(self))
        return Rows(index, outer=len(self) < count)

    @cached_property
    def listed(self) -> list[int]:
        listed: list[int] = self.index.tolist()
        return listed

    @cached_property
    def missing(self) -> Mask | None:
        return self.index < 0 if self.outer else None

    @cached_property
    def distinct(self) -> bool:
        """Whether no old row is taken twice."""
        if self.whole or len(self) < 2:
            return True
        if 16 * len(self) < self.index.max():
            taken = np.sort(self.index)
            return not ((taken[1:] == taken[:-1]) & (taken[1:] >= 0)).any()
        return bool(np.bincount(self.index + 1, minlength=2)[1:].max() <= 1)

    def grouped(self, count: int) -> "Groups":
        """The new rows, grouped by the `count` old ones. There must be no -1."""
        if count not in self._groups:
            self._groups[count] = Groups(self.index, count)
        return self._groups[count]


@dataclass(eq=False)
class Groups:
    """The group of each row, from 0 to `count` - 1."""

    ids: Indices
    count: int
    memo: dict[object, Any] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def rows(self) -> Rows:
        """Gives each row its group's value."""
        return Rows(self.ids)

    @cached_property
    def order(self) -> Indices:
        """The rows of each group in turn."""
        # NumPy sorts 16-bit numbers by radix, several times faster.
        ids = self.ids.astype(np.uint16) if self.count <= 2**16 else self.ids
        return ids.argsort(kind="stable")

    @cached_property
    def starts(self) -> Indices:
        """Where each group starts in `order`."""
        starts: Indices = self.sizes.cumsum() - self.sizes
        return starts

    @cached_property
    def members(self) -> tuple[tuple[int, ...], ...]:
        members: list[list[int]] = [[] for _ in range(self.count)]
        for row, group in enumerate(self.ids.tolist()):
            members[group].append(row)
        return tuple(map(tuple, members))

    @cached_property
    def sizes(self) -> Indices:
        return np.bincount(self.ids, minlength=self.count)

    @cached_property
    def samples(self) -> Rows:
        """The first row of each group."""
        index = np.full(self.count, -1)
        index[self.ids[::-1]] = Rows.all(len(self.ids)).index[::-1]
        return Rows.checked(index)

    @cached_property
    def occupied(self) -> Rows:
        """The groups that have a row."""
        return Rows.where(self.sizes > 0)

    @cached_property
    def places(self) -> Rows:
        """Takes a column with a row for each occupied group, and adds NULL for the others."""
        return self.occupied.undone(self.count)

    @property
    def dense(self) -> "Groups":
        """The same groups, less the empty ones."""
        return self if self.occupied.whole else self._dense

    @cached_property
    def _dense(self) -> "Groups":
        dense = Groups(self.places.index.take(self.ids), len(self.occupied))
        dense.sizes = self.sizes[self.occupied.index]
        return dense

    def take(self, rows: Rows) -> "Groups":
        return self if rows.whole else Groups(self.ids.take(rows.index), self.count)
