"""Choices of rows, and groupings of them. Both are immutable, so they keep what they work out."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from relfit.arrays import Indices, Mask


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
        index = np.append(self.index, -1) if later.outer else self.index
        taken = index.take(later.index)
        return Rows.checked(taken) if self.outer else Rows(taken, later.outer)

    def undone(self, count: int) -> "Rows":
        """The rows that put these back in their places among `count`."""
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
        return self.whole or not len(self) or bool(np.bincount(self.index + 1).max() == 1)


@dataclass(eq=False)
class Groups:
    """The group of each row, from 0 to `count` - 1."""

    ids: Indices
    count: int

    @cached_property
    def members(self) -> list[list[int]]:
        members: list[list[int]] = [[] for _ in range(self.count)]
        for row, group in enumerate(self.ids.tolist()):
            members[group].append(row)
        return members

    @cached_property
    def sizes(self) -> Indices:
        return np.bincount(self.ids, minlength=self.count)

    @cached_property
    def samples(self) -> Rows:
        """One row of each group."""
        index = np.full(self.count, -1)
        index[self.ids] = Rows.all(len(self.ids)).index
        return Rows.checked(index)

    @cached_property
    def filled(self) -> Rows:
        """Takes a column with a row for each group, and makes the empty groups NULL."""
        if self.sizes.all():
            return Rows.all(self.count)
        return Rows(np.where(self.sizes > 0, np.arange(self.count), -1), outer=True)

    def without(self, nulls: Mask) -> "tuple[Rows, Groups]":
        rows = Rows.where(~nulls)
        return rows, Groups(self.ids[rows.index], self.count)
