"""One row of the grid: all the workers of some users. A thread or a Ray actor owns it."""

import copy
from array import array
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from relfit.arrays import Codes, Floats, Mask
from relfit.kernels.jit import specialized
from relfit.kernels.linking import link
from relfit.kernels.references import by_reference, fields_of
from relfit.recommend.evaluation import prequential
from relfit.recommend.evaluation.prequential import Protocol
from relfit.recommend.rankers import RANKERS, checked_settings, dispatch, popular
from relfit.recommend.rankers.candidates import ALL_COLUMNS, ListRequest, new_heap
from relfit.recommend.rankers.dispatch import COLUMN, ITEM, ROW, USER
from relfit.recommend.state import history, popularity
from relfit.recommend.state.catalog import NO_FILTER, ItemFilter
from relfit.recommend.state.interactions import (
    NOT_SEEN,
    Counts,
    Traits,
    add_keys,
    find_keys,
    hash_set,
    new_index,
)
from relfit.recommend.state.popularity import Popularity
from relfit.recommend.state.settings import Capacity, RecommenderSettings

Arrays = dict[str, NDArray[Any]]

# A shard with fewer events is too small a sample to tell an unknown user what is popular now.
_MIN_EVENTS = 1000


class UserHistory(NamedTuple):
    """A user's latest events, the latest first."""

    items: Codes
    kinds: Codes
    times: Floats


class UserShard:
    """Grows the arrays and calls the kernels. Items are given as codes, and users as local codes.

    `events` has the shape (events, 6), and `charts` are the grid's.
    """

    def __init__(self, settings: RecommenderSettings, row: int, capacity: Capacity | None = None):
        self._settings, self._row = settings, row
        self._capacity = capacity or Capacity(0, 0, 0, 0)
        ranker = RANKERS[settings.model]
        tables = settings.splits if ranker.table_per_column else 1
        self._state = by_reference(ranker.new_state(settings, row, self._capacity))
        self._index = by_reference(new_index(settings, self._capacity, tables))
        self._top = new_heap(0)

    def learn_one(
        self, column: int, user: int, item: int, key: int, kind: int, time: float
    ) -> None:
        learn_one = _learn_one(self._settings.model)
        if not learn_one(self._state, self._index, column, user, item, key, kind, time):
            events = np.array([[self._row, column, user, item, key, kind]], np.int32)
            self._reserve(events)
            learn_one(self._state, self._index, column, user, item, key, kind, time)

    def learn(self, events: Codes, times: Floats) -> None:
        """Learn events, all of which are this row's."""
        self._reserve(events)
        dispatch.learn(self._state, self._index, events, times)

    def evaluate(
        self,
        events: Codes,
        times: Floats,
        charts: Popularity,
        protocol: Protocol,
        covers: bool,
        in_place: bool,
    ) -> tuple[Codes, Codes]:
        """Test and learn this row's events, given every row's and the charts before them.

        Returns their ranks and, if it `covers`, the items that were listed. The charts count the
        events too, so they are copied unless `in_place`.
        """
        own = slice(None) if self._settings.rows == 1 else events[:, ROW] == self._row
        self._reserve(events[own])
        self._grow(items=len(charts.settled))
        items = len(charts.settled) if covers else 0
        trials = prequential.new_trials(events[own], times[own], protocol, items)
        charts = charts if in_place else copy.deepcopy(charts)
        state, index, top = self._state, self._index, new_heap(protocol.n)
        prequential.evaluate(
            state, index, top, charts, events, self._row, protocol, trials, NO_FILTER
        )
        return trials.ranks, np.flatnonzero(trials.is_listed).astype(np.int32)

    def recommend(
        self,
        user: int,
        n: int,
        seen: bool,
        among: ItemFilter,
        items: int,
        charts: Popularity | None,
    ) -> tuple[list[int], list[float]]:
        """A user's best of the grid's `items`, and their scores. `charts` complete a short list."""
        if items > self._capacity.items:
            self._grow(items=items)
        length = self._fill_top(user, n, seen, among, charts)
        listed, scores = self._top
        return listed[:length].tolist(), scores[:length].tolist()

    def recommend_many(
        self, users: list[int], n: int, seen: bool, among: ItemFilter, charts: Popularity
    ) -> tuple[Counts, Codes, Floats]:
        """The length of each user's list, and the items and scores of all, concatenated."""
        lengths, items, scores = array("q"), array("i"), array("d")
        self._grow(items=len(charts.settled))
        for user in users:
            lengths.append(length := self._fill_top(user, n, seen, among, charts))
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

    def shared_traits(self, item: int, others: Codes) -> Counts:
        """How many attribute values each of the others shares with an item, or -1 if hidden."""
        self._grow(items=int(others.max(initial=item)) + 1)
        own = self._index.traits[item]
        shared = np.isin(self._index.traits[others], own[own > 0]).sum(axis=1)
        return np.where(self._index.hidden[others], -1, shared)

    def hidden(self) -> Codes:
        return np.flatnonzero(self._index.hidden).astype(np.int32)

    def set_items(self, flagged: Codes, hidden: Mask, described: Codes, traits: Traits) -> None:
        self._grow(items=int(max(flagged.max(initial=-1), described.max(initial=-1))) + 1)
        self._index.hidden[flagged], self._index.traits[described] = hidden, traits
        self._index.revision[0] += 1

    def history(self, user: int) -> UserHistory:
        own = history.entries_of(self._index, user)
        entries = self._index.entries[own]
        times = self._index.entry_times[own]
        return UserHistory(entries[:, history.ITEM], entries[:, history.KIND], times)

    def pairs(self, user: int, erase: bool = False) -> Counts:
        """The user's keys in the set of pairs, less the user's own bits."""
        index = self._index
        if index.user_events[user] == index.chains[user, history.LENGTH]:
            items = np.unique(self.history(user).items).astype(np.int64)
        else:  # Some of the user's events have left the history.
            items = np.arange(self._capacity.items)
        keys = np.concatenate([items, items | NOT_SEEN])
        find_keys(index.pairs, user << 32 | keys, found := np.zeros(len(keys), np.bool_), erase)
        return np.asarray(keys[found])

    def adopt(self, user: int, events: Codes, times: Floats, pairs: Counts) -> None:
        """Give a user a visitor's history, as events, and the visitor's `pairs`."""
        self._grow(users=user + 1, items=int((pairs & ~NOT_SEEN).max(initial=-1)) + 1)
        self._reserve(events, len(pairs))
        dispatch.adopt(self._state, self._index, events, times)
        older = add_keys(self._index.pairs, user << 32 | pairs)
        self._index.scratch_lookups[pairs & ~NOT_SEEN] = 0
        self._index.pairs_used[0] += older
        self._index.user_events[user] += older

    def forget(self, user: int) -> None:
        _linked_shard(self._settings.model)
        RANKERS[self._settings.model].forget(self._state, self._index, user)
        self.pairs(user, erase=True)
        history.erase(self._index, user)
        self._index.user_events[user] = 0
        self._index.revision[0] += 1

    def load(self) -> Counts:
        return self._index.column_events.copy()

    def to_arrays(self, users: int, items: int) -> Arrays:
        """The state without spare capacity, so that it is the same however the shard grew.

        This changes nothing, so lists can be made meanwhile. Most of the arrays are views.
        """
        index, own = self._index, self.saved()
        entries = int(index.counters[history.USED])
        capacity = Capacity(users, items, int(index.table_sizes.max()), entries)
        arrays = UserShard(self._settings, self._row, capacity).saved()
        for key, exact in arrays.items():
            if (part := _cropped(own[key], exact.shape)).shape == exact.shape:
                arrays[key] = part
            else:
                _cropped(exact, part.shape)[...] = part
        pairs = index.pairs[index.pairs >= 0]
        pairs.sort()
        return arrays | {"pairs": pairs}

    @classmethod
    def from_arrays(
        cls, settings: RecommenderSettings, row: int, users: int, items: int, arrays: Arrays
    ) -> Self:
        """The reverse of `to_arrays`. Kernels check no bounds, so every index is checked here."""
        if (slots := arrays["ledger.items"].shape[1]) > items:
            raise ValueError("a table has more slots than there are items")
        shard = cls(settings, row, Capacity(users, items, slots, len(arrays["history.times"])))
        for key, own in shard.saved().items():
            if (arrays[key].shape, arrays[key].dtype) != (own.shape, own.dtype):
                raise ValueError(f"{key} has the wrong shape or type")
            own[...] = arrays[key]
        index, sizes = shard._index, shard._index.table_sizes
        column_of, slot_of = index.locations.T
        ranges = [(column_of, -1, settings.splits), (slot_of, -1, slots), (sizes, 0, slots + 1)]
        ranges += [(index.slot_items, 0, max(items, 1))]
        ranges += [(index.user_events, 0, 2**62), (index.column_events, 0, 2**62)]
        ranges += [(index.counters[history.CLOCK], 0, 2**56)]
        ranges += RANKERS[settings.model].ranges(shard._state, index)
        if not all(((start <= own) & (own < stop)).all() for own, start, stop in ranges):
            raise ValueError("an index is out of range")
        held = np.flatnonzero(slot_of >= 0)
        tables = column_of[held] % len(sizes)
        agree = (index.slot_items[tables, slot_of[held]] == held) & (slot_of[held] < sizes[tables])
        if not agree.all() or len(held) != sizes.sum() or (column_of[held] < 0).any():
            raise ValueError("the items and their slots disagree")
        history.check(index)
        # Room to spare, so that a server's first event does not copy every array.
        shard._rehash(arrays["pairs"].astype(np.int64, casting="equiv"), len(arrays["pairs"]) // 4)
        shard._grow(*(size + 1 for size in shard._capacity))
        return shard

    def saved(self) -> Arrays:
        """The arrays that are saved, and kept on growth: fields of `Annotated[type, key]`."""
        return {
            key: getattr(fields, name)
            for fields in (self._state, self._index)
            for name, key in _saved_keys(fields).items()
        }

    def _fill_top(
        self, user: int, n: int, seen: bool, among: ItemFilter, charts: Popularity | None
    ) -> int:
        """Put a list into `_top`, and return its length."""
        if n > len(self._top.items):
            self._top = new_heap(n)
        length = 0
        if n and (user >= 0 or self._index.column_events.sum() >= _MIN_EVENTS):
            top_n = _top_n(self._settings.model)
            length = top_n(self._state, self._index, self._top, user, n, ALL_COLUMNS, seen, among)
        if length < n and charts is not None:
            self._grow(items=len(charts.settled))
            request = ListRequest(user, n, ALL_COLUMNS, seen, among)
            length = popular.fill(self._top, length, charts, self._index, request)
        return length

    def _reserve(self, events: Codes, more_pairs: int = 0) -> None:
        """Make room for events, with some to spare, so that `learn_one` takes each of them."""
        _linked_shard(self._settings.model)
        users, items = (int(events[:, own].max(initial=-1)) + 1 for own in (USER, ITEM))
        entries = int(self._index.counters[history.USED]) + len(events)
        self._grow(users=users, items=items, entries=entries)
        index, sizes = self._index, self._index.table_sizes
        if sizes.max() + len(events) >= self._capacity.slots:
            slotless = np.flatnonzero(index.locations[:, 1].take(events[:, ITEM]) < 0)
            new = slotless[np.unique(events[slotless, ITEM], return_index=True)[1]]
            more = np.bincount(events[new, COLUMN] % len(sizes), minlength=len(sizes))
            self._grow(slots=int((sizes + more).max()) + 1)
        if 4 * (index.pairs_used[0] + len(events) + more_pairs) >= 3 * len(index.pairs):
            self._rehash(index.pairs, len(events) + more_pairs)

    def _rehash(self, keys: Counts, spare: int) -> None:
        self._index = by_reference(fields_of(self._index)._replace(pairs=hash_set(keys, spare)))
        self._index.pairs_used[0] = np.count_nonzero(keys >= 0)

    def _grow(self, users: int = 0, items: int = 0, slots: int = 0, entries: int = 0) -> None:
        """Copy the arrays that are too small. The ranker's scratch starts afresh."""
        wanted = list(zip(self._capacity, (users, items, slots, entries), strict=True))
        if all(needs <= has for has, needs in wanted):
            return
        sizes = (has if needs <= has else max(needs, has + has // 2) for has, needs in wanted)
        larger = UserShard(self._settings, self._row, Capacity(*sizes))
        self._state = _moved(self._state, larger._state)
        pairs, used = self._index.pairs, self._index.pairs_used
        self._index = _moved(self._index, larger._index, pairs=pairs, pairs_used=used)
        self._capacity = larger._capacity


def _moved(old: Any, larger: Any, **kept: Any) -> Any:
    """The larger of two named tuples, with the saved arrays of the other."""
    for name in _saved_keys(old):
        own, new = getattr(old, name), getattr(larger, name)
        if own.shape == new.shape:
            kept[name] = own
        else:
            _cropped(new, own.shape)[...] = own
    return by_reference(fields_of(larger)._replace(**kept))


def _saved_keys(fields: Any) -> dict[str, str]:
    hints = type(fields_of(fields)).__annotations__.items()
    return {name: hint.__metadata__[0] for name, hint in hints if hasattr(hint, "__metadata__")}


@cache
def _learn_one(model: str) -> Callable[..., bool]:
    shard = _linked_shard(model)
    return specialized(dispatch.learn_one, shard._state, shard._index, 0, 0, 0, 0, 0, 0.0)


@cache
def _top_n(model: str) -> Callable[..., int]:
    shard = _linked_shard(model)
    arrays = shard._state, shard._index, shard._top
    return specialized(dispatch.top_n, *arrays, 0, 0, 0, False, NO_FILTER)


@cache
def _linked_shard(model: str) -> UserShard:
    """An empty shard, for its types. No kernel of a model may run before this has."""
    shard = UserShard(checked_settings(model, splits=1, extra=0, seed=0), 0)
    request = ListRequest(0, 0, 0, False, NO_FILTER)
    link(popular.fill, shard._top, 0, popularity.new_popularity(0), shard._index, request)
    RANKERS[model].link_kernels(shard._state, shard._index)
    return shard


def _cropped(large: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    return large[tuple(map(slice, shape))]
