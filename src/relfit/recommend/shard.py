"""One row of the grid: all the workers of some users. A thread or a Ray actor owns it."""

from array import array
from collections.abc import Callable
from functools import cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from relfit.arrays import Codes, Floats
from relfit.kernels.jit import specialized
from relfit.recommend.evaluation import prequential
from relfit.recommend.evaluation.prequential import UNTESTED, Outcomes
from relfit.recommend.rankers import RANKERS, checked_settings, dispatch, popular
from relfit.recommend.rankers.candidates import ALL_COLUMNS, SHORTLIST, ListRequest, new_heap
from relfit.recommend.rankers.dispatch import COLUMN, ITEM, ROW, USER
from relfit.recommend.state.interactions import Counts, erase_user, hash_set, new_index
from relfit.recommend.state.settings import Capacity, RecommenderSettings

Arrays = dict[str, NDArray[Any]]

# A shard with fewer events is too small a sample to tell an unknown user what is popular now.
_MIN_EVENTS = 1000


class UserShard:
    """Grows the arrays and calls the kernels. Items are given as codes, and users as local codes.

    `events` has the shape (events, 4), and `popular_items` is the grid's table of `popularity`.
    """

    def __init__(self, settings: RecommenderSettings, row: int, capacity: Capacity | None = None):
        self._settings, self._row = settings, row
        self._capacity = capacity or Capacity(0, 0, 0)
        ranker = RANKERS[settings.model]
        tables = settings.splits if ranker.table_per_column else 1
        self._state = ranker.new_state(settings, row, self._capacity)
        self._index = new_index(self._capacity, tables, settings.splits)
        self._top = new_heap(SHORTLIST)

    def learn_one(self, column: int, user: int, item: int) -> None:
        learn_one = _learn_one(self._settings.model)
        if not learn_one(self._state, self._index, self._top, column, user, item):
            self.learn(np.array([[self._row, column, user, item]], np.int32))

    def learn(self, events: Codes) -> None:
        """Learn events, all of which are this row's."""
        self._reserve(events)
        dispatch.learn(self._state, self._index, self._top, events)

    def evaluate(self, events: Codes, popular_items: Counts, n: int, merged: bool) -> Outcomes:
        """Test and learn this row's events, given every row's and the popularity before them."""
        own = events if self._settings.rows == 1 else events[events[:, ROW] == self._row]
        self._reserve(own)
        self._grow(items=popular_items.shape[1])
        top, table = new_heap(max(n, SHORTLIST)), popular_items.copy()
        outcomes = np.full((len(own), 2), UNTESTED, np.int8)
        prequential.evaluate(
            self._state, self._index, top, table, events, self._row, n, merged, outcomes
        )
        return outcomes

    def recommend(
        self, user: int, n: int, seen: bool, popular_items: Counts | None = None
    ) -> tuple[list[int], list[float]]:
        """A user's items and scores, best first. `popular_items` complete a short list."""
        length = self._fill_top(user, n, seen, popular_items)
        items, scores = self._top
        return items[:length].tolist(), scores[:length].tolist()

    def recommend_many(
        self, users: list[int], n: int, seen: bool, popular_items: Counts
    ) -> tuple[Counts, Codes, Floats]:
        """The length of each user's list, and the items and scores of all, concatenated."""
        lengths, items, scores = array("q"), array("i"), array("d")
        for user in users:
            lengths.append(length := self._fill_top(user, n, seen, popular_items))
            items.frombytes(self._top.items[:length].tobytes())
            scores.frombytes(self._top.scores[:length].tobytes())
        return np.asarray(lengths), np.asarray(items), np.asarray(scores)

    def similar(self, item: int) -> tuple[Codes, Floats]:
        """Other items that are not hidden, and their similarities to this one, in no order."""
        if item >= self._capacity.items or self._index.locations[item, 1] < 0:
            return np.empty(0, np.int32), np.empty(0)
        items, scores = RANKERS[self._settings.model].similar(self._state, self._index, item)
        shown = (items != item) & ~self._index.hidden[items]
        return items[shown], scores[shown]

    def set_hidden(self, item: int, hidden: bool) -> None:
        self._grow(items=item + 1)
        self._index.hidden[item] = hidden

    def forget(self, user: int) -> None:
        erase_user(self._index, user)
        RANKERS[self._settings.model].forget(self._state, user)

    def load(self) -> Counts:
        return self._index.column_events.copy()

    def to_arrays(self, users: int, items: int) -> Arrays:
        """The state without spare capacity, so that it is the same however the shard grew."""
        self._grow(users=users, items=items)
        capacity = Capacity(users, items, int(self._index.table_sizes.max()))
        own, exact = self._saved(), UserShard(self._settings, self._row, capacity)._saved()
        pairs = self._index.pairs[self._index.pairs >= 0]
        pairs.sort()
        return {key: _cropped(own[key], exact[key].shape) for key in exact} | {"pairs": pairs}

    @classmethod
    def from_arrays(
        cls, settings: RecommenderSettings, row: int, users: int, items: int, arrays: Arrays
    ) -> Self:
        """The reverse of `to_arrays`. Kernels check no bounds, so every index is checked here."""
        if (slots := arrays["ledger.items"].shape[1]) > items:
            raise ValueError("a table has more slots than there are items")
        shard = cls(settings, row, Capacity(users, items, slots))
        for key, own in shard._saved().items():
            if (arrays[key].shape, arrays[key].dtype) != (own.shape, own.dtype):
                raise ValueError(f"{key} has the wrong shape or type")
            own[...] = arrays[key]
        index, sizes = shard._index, shard._index.table_sizes
        column_of, slot_of = index.locations.T
        ranges = [(column_of, -1, settings.splits), (slot_of, -1, slots), (sizes, 0, slots + 1)]
        ranges += [(index.slot_items, 0, max(items, 1))]
        ranges += [(index.user_events, 0, 2**62), (index.column_events, 0, 2**62)]
        ranges += [(own, -1, sizes[0]) for own in RANKERS[settings.model].slot_arrays(shard._state)]
        if not all(((start <= own) & (own < stop)).all() for own, start, stop in ranges):
            raise ValueError("an index is out of range")
        held = np.flatnonzero(slot_of >= 0)
        tables = column_of[held] % len(sizes)
        agree = (index.slot_items[tables, slot_of[held]] == held) & (slot_of[held] < sizes[tables])
        if not agree.all() or len(held) != sizes.sum() or (column_of[held] < 0).any():
            raise ValueError("the items and their slots disagree")
        shard._rehash(arrays["pairs"].astype(np.int64, casting="equiv"), 0)
        return shard

    def _fill_top(self, user: int, n: int, seen: bool, popular_items: Counts | None) -> int:
        """Put a list into `_top`, and return its length."""
        if n > len(self._top.items):
            self._top = new_heap(n)
        length = 0
        if n and (user >= 0 or self._index.column_events.sum() >= _MIN_EVENTS):
            top_n = _top_n(self._settings.model)
            length = top_n(self._state, self._index, self._top, user, n, ALL_COLUMNS, seen)
        if length < n and popular_items is not None:
            self._grow(items=popular_items.shape[1])
            request = ListRequest(user, n, ALL_COLUMNS, seen)
            length = popular.fill(self._top, length, popular_items, self._index, request)
        return length

    def _saved(self) -> Arrays:
        """The arrays that are saved, and copied on growth: fields of `Annotated[type, key]`."""
        return {
            hint.__metadata__[0]: getattr(fields, name)
            for fields in (self._state, self._index)
            for name, hint in type(fields).__annotations__.items()
            if hasattr(hint, "__metadata__")
        }

    def _reserve(self, events: Codes) -> None:
        """Make room for events, with a slot to spare, so that `has_capacity` holds throughout."""
        self._grow(users=int(events[:, USER].max()) + 1, items=int(events[:, ITEM].max()) + 1)
        index, sizes = self._index, self._index.table_sizes
        if sizes.max() + len(events) >= self._capacity.slots:
            slotless = np.flatnonzero(index.locations[:, 1].take(events[:, ITEM]) < 0)
            new = slotless[np.unique(events[slotless, ITEM], return_index=True)[1]]
            more = np.bincount(events[new, COLUMN] % len(sizes), minlength=len(sizes))
            self._grow(slots=int((sizes + more).max()) + 1)
        if 4 * (index.pairs_used[0] + len(events)) >= 3 * len(index.pairs):
            self._rehash(index.pairs, len(events))

    def _rehash(self, keys: Counts, spare: int) -> None:
        self._index = self._index._replace(pairs=hash_set(keys, spare))
        self._index.pairs_used[0] = np.count_nonzero(keys >= 0)

    def _grow(self, users: int = 0, items: int = 0, slots: int = 0) -> None:
        capacity = self._capacity
        if users <= capacity.users and items <= capacity.items and slots <= capacity.slots:
            return
        wanted = zip(capacity, (users, items, slots), strict=True)
        sizes = (has if needs <= has else max(needs, has + has // 2) for has, needs in wanted)
        larger, old = UserShard(self._settings, self._row, Capacity(*sizes)), self._saved()
        for key, own in larger._saved().items():
            _cropped(own, old[key].shape)[...] = old[key]
        pairs, used = self._index.pairs, self._index.pairs_used
        self._index = larger._index._replace(pairs=pairs, pairs_used=used)
        self._state, self._capacity = larger._state, larger._capacity


@cache
def _learn_one(model: str) -> Callable[..., bool]:
    return _specialized(dispatch.learn_one, model, 0, 0, 0)


@cache
def _top_n(model: str) -> Callable[..., int]:
    return _specialized(dispatch.top_n, model, 0, 0, 0, False)


def _specialized(kernel: Any, model: str, *scalars: int) -> Callable[..., Any]:
    shard = UserShard(checked_settings(model, splits=1, extra=0, seed=0), 0)
    return specialized(kernel, shard._state, shard._index, shard._top, *scalars)


def _cropped(large: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    return large[tuple(map(slice, shape))]
