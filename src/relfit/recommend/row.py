"""A row of the grid: all the workers of some users. It is what a thread or an actor owns."""

from array import array
from collections.abc import Callable
from functools import cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from relfit.arrays import Codes, Floats
from relfit.kernels.jit import specialized
from relfit.recommend import ledger, popularity, prequential, ranking
from relfit.recommend.blend.tuning import SHORTLIST
from relfit.recommend.ledger import Counts
from relfit.recommend.prequential import COLUMN, ITEM, MODELS, ROW, USER, Outcomes
from relfit.recommend.ranking import EVERY_COLUMN, Query
from relfit.recommend.settings import Room, Settings

Arrays = dict[str, NDArray[Any]]
Listed = tuple[list[int], list[float]]
"""Items and their scores, best first."""
Lists = tuple[Counts, Codes, Floats]
"""The lengths of several lists, and all their items and scores."""

# A row with fewer events is too small a sample of what is popular now.
_FEW_EVENTS = 1000


class Row:
    """Makes room, and calls the kernels. Items go by their codes, and users by their places."""

    def __init__(self, settings: Settings, number: int, room: Room | None = None):
        self._settings, self._number = settings, number
        self._room = room or Room(0, 0, 0)
        module = MODELS[settings.model]
        self._model = module.empty(settings, number, self._room)
        self._ledger = ledger.empty(self._room, module.tables(settings), settings.splits)
        self._top = ranking.with_room(SHORTLIST)

    def learn_one(self, column: int, user: int, item: int) -> None:
        learn_one = _learn_one(self._settings.model)
        if not learn_one(self._model, self._ledger, self._top, column, user, item):
            self.learn(np.array([[self._number, column, user, item]], np.int32))

    def learn(self, events: Codes) -> None:
        """Learn events, all of which are this row's."""
        self._expect(events)
        prequential.learn(self._model, self._ledger, self._top, events)

    def evaluate(self, events: Codes, chart: Counts, n: int, merged: bool) -> Outcomes:
        """Test and learn this row's events, given those of every row and the chart before them."""
        own = events if self._settings.rows == 1 else events[events[:, ROW] == self._number]
        self._expect(own)
        self._grow(items=chart.shape[1])
        top = ranking.with_room(max(n, SHORTLIST))
        outcomes = np.full((len(own), 2), prequential.UNCOUNTED, np.int8)
        prequential.evaluate(
            self._model, self._ledger, top, chart.copy(), events, self._number, n, merged, outcomes
        )
        return outcomes

    def best(self, user: int, n: int, seen: bool, chart: Counts | None = None) -> Listed:
        """A user's list. With a chart, popular items fill it where the model has too few."""
        length = self._list(user, n, seen, chart)
        items, scores = self._top
        return items[:length].tolist(), scores[:length].tolist()

    def best_for_each(self, users: list[int], n: int, seen: bool, chart: Counts) -> Lists:
        lengths, items, scores = array("q"), array("i"), array("d")
        for user in users:
            lengths.append(length := self._list(user, n, seen, chart))
            items.frombytes(self._top.items[:length].tobytes())
            scores.frombytes(self._top.scores[:length].tobytes())
        return np.asarray(lengths), np.asarray(items), np.asarray(scores)

    def similar(self, item: int) -> tuple[Codes, Floats]:
        """Other items that may be shown, and how like this one they are, in no order."""
        if item >= self._room.items or self._ledger.homes[item, 1] < 0:
            return np.empty(0, np.int32), np.empty(0)
        items, scores = MODELS[self._settings.model].similar(self._model, self._ledger, item)
        shown = (items != item) & ~self._ledger.hidden[items]
        return items[shown], scores[shown]

    def hide(self, item: int, hidden: bool) -> None:
        self._grow(items=item + 1)
        self._ledger.hidden[item] = hidden

    def forget(self, user: int) -> None:
        ledger.erase(self._ledger, user)
        MODELS[self._settings.model].forget(self._model, user)

    def load(self) -> Counts:
        return self._ledger.load.copy()

    def itself(self) -> Self:
        return self

    def arrays(self, users: int, items: int) -> Arrays:
        """The state without its spare room, so that it is the same however the row grew."""
        self._grow(users=users, items=items)
        room = Room(users, items, int(self._ledger.sizes.max()))
        own, exact = self._lasting(), Row(self._settings, self._number, room)._lasting()
        pairs = self._ledger.pairs[self._ledger.pairs >= 0]
        pairs.sort()
        return {name: _corner(own[name], exact[name]) for name in exact} | {"pairs": pairs}

    @classmethod
    def from_arrays(
        cls, settings: Settings, number: int, users: int, items: int, arrays: Arrays
    ) -> Self:
        """The reverse of `arrays`. Kernels check no index, so every index is checked here."""
        if (slots := arrays["ledger.items"].shape[1]) > items:
            raise ValueError("a table has more slots than there are items")
        row = cls(settings, number, Room(users, items, slots))
        for name, own in row._lasting().items():
            if (arrays[name].shape, arrays[name].dtype) != (own.shape, own.dtype):
                raise ValueError(f"{name} has the wrong shape or type")
            own[...] = arrays[name]
        book = row._ledger
        ranges: list[tuple[NDArray[Any], int, int]]
        ranges = [(book.items, 0, max(items, 1)), (book.sizes, 0, slots + 1)]
        ranges += [(book.homes[:, 0], -1, settings.splits), (book.homes[:, 1], -1, slots)]
        ranges += [(book.visits, 0, 2**62), (book.load, 0, 2**62)]
        ranges += [(own, -1, book.sizes[0]) for own in MODELS[settings.model].slots_in(row._model)]
        if not all(((least <= own) & (own < stop)).all() for own, least, stop in ranges):
            raise ValueError("an index is out of range")
        met = np.flatnonzero(book.homes[:, 1] >= 0)
        tables, places = book.homes[met, 0] % len(book.sizes), book.homes[met, 1]
        placed = (book.items[tables, places] == met) & (places < book.sizes[tables])
        if not placed.all() or len(met) != book.sizes.sum() or (book.homes[met, 0] < 0).any():
            raise ValueError("the items and their slots disagree")
        row._rehash(arrays["pairs"].astype(np.int64, casting="equiv"), 0)
        return row

    def _list(self, user: int, n: int, seen: bool, chart: Counts | None) -> int:
        """Put a list into `_top`, and give its length."""
        if n > len(self._top.items):
            self._top = ranking.with_room(n)
        length = 0
        if n and (user >= 0 or self._ledger.load.sum() >= _FEW_EVENTS):
            best = _best(self._settings.model)
            length = best(self._model, self._ledger, self._top, user, n, EVERY_COLUMN, seen)
        if length < n and chart is not None:
            self._grow(items=chart.shape[1])
            query = Query(user, n, EVERY_COLUMN, seen)
            length = popularity.fill(self._top, length, chart, self._ledger, query)
        return length

    def _lasting(self) -> Arrays:
        """The arrays that are copied as they are when the row grows or is saved."""
        return {
            hint.__metadata__[0]: getattr(state, field)
            for state in (self._model, self._ledger)
            for field, hint in type(state).__annotations__.items()
            if hasattr(hint, "__metadata__")
        }

    def _expect(self, events: Codes) -> None:
        """Make room for events, with a slot to spare, so that `has_room` holds throughout."""
        self._grow(users=int(events[:, USER].max()) + 1, items=int(events[:, ITEM].max()) + 1)
        book = self._ledger
        if book.sizes.max() + len(events) >= self._room.slots:
            unmet = np.flatnonzero(book.homes[:, 1].take(events[:, ITEM]) < 0)
            new = unmet[np.unique(events[unmet, ITEM], return_index=True)[1]]
            more = np.bincount(events[new, COLUMN] % len(book.sizes), minlength=len(book.sizes))
            self._grow(slots=int((book.sizes + more).max()) + 1)
        if 4 * (book.filled[0] + len(events)) >= 3 * len(book.pairs):
            self._rehash(book.pairs, len(events))

    def _rehash(self, keys: Counts, more: int) -> None:
        self._ledger = self._ledger._replace(pairs=ledger.pair_set(keys, more))
        self._ledger.filled[0] = np.count_nonzero(keys >= 0)

    def _grow(self, users: int = 0, items: int = 0, slots: int = 0) -> None:
        room = self._room
        if users <= room.users and items <= room.items and slots <= room.slots:
            return
        sizes = zip(room, (users, items, slots), strict=True)
        room = Room(*(has if needs <= has else max(needs, has + has // 2) for has, needs in sizes))
        larger = Row(self._settings, self._number, room)
        old = self._lasting()
        for name, own in larger._lasting().items():
            _corner(own, old[name])[...] = old[name]
        self._ledger = larger._ledger._replace(pairs=self._ledger.pairs, filled=self._ledger.filled)
        self._model, self._room = larger._model, room


@cache
def _learn_one(model: str) -> Callable[..., bool]:
    return specialized(prequential.learn_one, *_example(model), 0, 0, 0)


@cache
def _best(model: str) -> Callable[..., int]:
    return specialized(prequential.best, *_example(model), 0, 0, 0, False)


def _example(model: str) -> tuple[Any, ...]:
    row = Row(Settings(model, 1, 0, 0), 0)
    return row._model, row._ledger, row._top


def _corner(large: NDArray[Any], small: NDArray[Any]) -> NDArray[Any]:
    return large[tuple(map(slice, small.shape))]
