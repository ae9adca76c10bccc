"""Choices of rows, and groupings of them. Both are immutable, so they keep what they work out."""

from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import numpy as np

from relfit.arrays import Indices, Mask
from relfit.tensor.cpu import WORTH_COMPILING

_MAX_REMEMBERED = 3
_MAX_COUNTED = 1 << 16


@cache
def _counting(count: int) -> Indices:
    numbers = np.arange(count)
    numbers.flags.writeable = False
    return numbers


def is_sorted(values: Indices) -> bool:
    """Most arrays that are not show it at once."""
    return all((part[1:] >= part[:-1]).all() for part in (values[:64], values))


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
        if count >= _MAX_COUNTED:
            return _AllRows(count)
        return cls(_counting(1 << count.bit_length())[:count], whole=True)

    @classmethod
    def repeated(cls, count: int, row: int = 0) -> "Rows":
        """One row, so many times. It takes no memory."""
        return cls(np.broadcast_to(np.intp(row), count) if count > 1 else np.full(count, row))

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

    @property
    def is_repeated(self) -> bool:
        return not self.whole and len(self.index) > 1 and not self.index.strides[0]

    def then(self, later: "Rows") -> "Rows":
        """The effect of taking these rows, and then `later` of those."""
        if self.whole or later.whole:
            return later if self.whole else self
        if later.is_repeated or (len(self) == 1 and not later.outer) or self.is_repeated:
            row = self.index[later.index[0] if len(later) else 0]
            if row >= 0 and not later.outer:
                return Rows.repeated(len(later), row)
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
        known: Rows | None = self.memo.get("undone")
        if known is None or len(known) != count:
            index = np.full(count, -1)
            index[self.index] = np.arange(len(self))
            known = self.memo["undone"] = Rows(index, outer=len(self) < count)
        return known

    @cached_property
    def listed(self) -> list[int]:
        listed: list[int] = self.index.tolist()
        return listed

    @cached_property
    def missing(self) -> Mask | None:
        return self.index < 0 if self.outer else None

    @cached_property
    def present(self) -> "Rows":
        """Those of the new rows that come from an old one."""
        return Rows.where(self.index >= 0)

    @cached_property
    def inner(self) -> "Rows":
        """The same rows, known to have no -1."""
        return Rows(self.index)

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
        """The new rows, grouped by the `count` old ones. A -1 goes in the first group."""
        if count not in self._groups:
            groups = Groups(self.index.clip(0) if self.outer else self.index, count)
            for other in self._groups.values():
                if "occupied" in vars(other):
                    groups.take_over(other)
            self._groups[count] = groups
        return self._groups[count]


class _AllRows(Rows):
    """So many that their numbers are written out only if something reads them."""

    def __init__(self, count: int):
        self._count, self.whole = count, True
        self.memo, self._after, self._groups = {}, {}, {}

    def __len__(self) -> int:
        return self._count

    @cached_property
    def index(self) -> Indices:  # type: ignore[override]
        return np.arange(self._count)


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
        if len(self) < WORTH_COMPILING:
            # NumPy sorts 16-bit numbers by radix, several times faster.
            ids = self.ids.astype(np.uint16) if self.count <= 2**16 else self.ids
            return ids.argsort(kind="stable")
        from relfit.tensor.cpu.compiled import sort_by_group

        order = np.empty(len(self), np.intp)
        sort_by_group(self.ids, self.starts.copy(), order)
        return order

    @cached_property
    def sorting(self) -> Rows:
        """`order`, as a choice of rows."""
        return Rows.all(len(self)) if is_sorted(self.ids) else Rows(self.order)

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
        if len(self) < WORTH_COMPILING:
            return np.bincount(self.ids, minlength=self.count)
        return self._counted[0]

    @cached_property
    def _counted(self) -> tuple[Indices, Indices]:
        """The sizes and the first rows, in one pass."""
        from relfit.tensor.cpu.compiled import count_groups

        sizes, firsts = np.zeros(self.count, np.intp), np.full(self.count, -1)
        count_groups(self.ids, sizes, firsts)
        return sizes, firsts

    @cached_property
    def samples(self) -> Rows:
        """The first row of each group."""
        if len(self) < WORTH_COMPILING:
            index = np.full(self.count, -1)
            index[self.ids[::-1]] = Rows.all(len(self.ids)).index[::-1]
        else:
            index = self._counted[1]
        is_whole = self.count == len(self) and bool((index == Rows.all(self.count).index).all())
        return Rows.all(self.count) if is_whole else Rows.checked(index)

    @cached_property
    def occupied(self) -> Rows:
        """The groups that have a row."""
        return Rows.where(self.sizes > 0)

    @cached_property
    def places(self) -> Rows:
        """Takes a column with a row for each occupied group, and adds NULL for the others."""
        return self.occupied.undone(self.count)

    @property
    def are_single(self) -> bool:
        """Whether no group has two rows."""
        return len(self) <= self.count and len(self.occupied) == len(self)

    @property
    def dense(self) -> "Groups":
        """The same groups, less the empty ones."""
        return self if self.occupied.whole else self._dense

    @cached_property
    def _dense(self) -> "Groups":
        dense = Groups(self.places.index.take(self.ids), len(self.occupied))
        dense.sizes, dense.labels = self.sizes[self.occupied.index], self.occupied.index
        if "_counted" in vars(self):
            dense._counted = dense.sizes, self._counted[1][self.occupied.index]
        return dense

    def take_over(self, other: "Groups") -> None:
        """Reuse the counting of groups that differ only in how many empty ones come last."""
        used, self.sizes = other.occupied.index, np.zeros(self.count, np.intp)
        self.sizes[used] = other.sizes[used]
        self.occupied, self._dense = Rows(used, whole=len(used) == self.count), other.dense

    @cached_property
    def labels(self) -> Indices:
        """The number that each group had while the empty ones were among them."""
        return np.arange(self.count)

    def take(self, rows: Rows) -> "Groups":
        if rows.whole:
            return self
        if rows.memo.get("groups", (None,))[0] is not self:
            rows.memo["groups"] = self, Groups(self.ids.take(rows.index), self.count)
        taken: Groups = rows.memo["groups"][1]
        return taken


class Runs(Groups):
    """Groups whose rows come one after another. None is empty."""

    def __init__(self, sizes: Indices):
        self.count, self.sizes, self.memo = len(sizes), sizes, {}
        self.sorting = Rows.all(int(sizes.sum()))
        self.samples = self.sorting if len(self) == self.count else Rows(self.starts)
        if self.count == 1:
            self.rows = Rows.repeated(len(self))

    def __len__(self) -> int:
        return len(self.sorting)

    @cached_property
    def ids(self) -> Indices:  # type: ignore[override]
        ids = np.zeros(len(self), np.intp)
        ids[self.starts[1:]] = 1
        return ids.cumsum() if self.count > 1 else ids

    @cached_property
    def order(self) -> Indices:
        return self.sorting.index
