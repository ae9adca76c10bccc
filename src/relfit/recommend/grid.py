"""The grid of workers: it turns ids into codes, and routes each call to the shards it needs."""

import copy
import math
from array import array
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from relfit.arrays import Codes, Floats
from relfit.kernels.jit import specialized
from relfit.recommend.evaluation.prequential import UNTESTED, Protocol
from relfit.recommend.evaluation.result import WINDOW, Outcomes, outcomes_of
from relfit.recommend.events.batch import Batch, Positions
from relfit.recommend.rankers import dispatch
from relfit.recommend.rankers.dispatch import ROW
from relfit.recommend.shard import UserShard
from relfit.recommend.state import popularity
from relfit.recommend.state.catalog import (
    HEAD,
    NO_FILTER,
    Conditions,
    ItemCatalog,
    ItemFilter,
    Row,
    filter_of,
)
from relfit.recommend.state.ids import Id, IdIndex, checked_id, id_column, key_of, nonempty_id
from relfit.recommend.state.popularity import FALLBACK
from relfit.recommend.state.settings import RecommenderSettings
from relfit.runtime import Runtime, Threads

ROLLING_N = 10
_MAX_POSITIONS = 10_000

Listed = list[tuple[Id, float]]


class WorkerGrid:
    """A whole model. Its options have been checked, and it takes one call at a time.

    A filter of None lets nothing through.
    """

    def __init__(self, settings: RecommenderSettings, runtime: Runtime):
        self.settings = settings
        self.users, self.items = IdIndex("user", settings.rows), IdIndex("item", settings.splits)
        self.catalog = ItemCatalog()
        self.events = self.rejected = 0
        self.positions: Positions = {}
        self.recent: Outcomes = np.empty((0, 2), np.int8)
        self.charts = popularity.new_popularity(0)
        self._has_ordered_baselines = True
        self._keys = array("i")
        self._kinds = {kind: code for code, kind in enumerate([*settings.kinds.weights] or [None])}
        self._weights = settings.kinds.scaled_weights()
        self._weight_list: list[float] = self._weights.tolist()
        self.place([UserShard(settings, row) for row in range(settings.rows)], runtime)

    def place(self, shards: Sequence[UserShard], runtime: Runtime) -> None:
        self._shards, self.is_local = runtime.keep(shards), isinstance(runtime, Threads)

    def move(self, runtime: Runtime) -> None:
        self.place(self._ask_all(copy.copy), runtime)

    def learn_one(self, user_id: Any, item_id: Any, time: float, kind_name: str | None) -> None:
        users, items = self.users, self.items
        code, item = users.find(user_id), items.find(item_id)
        if code is None or item is None:
            user_id, item_id = nonempty_id(user_id, "user"), nonempty_id(item_id, "item")
        if code is None:
            code = users.add(user_id)
        if item is None:
            item = items.add(item_id)
            self.make_room()
        row, user, kind = users.partitions[code], users.local_codes[code], self._kinds[kind_name]
        _count()(self.charts, item, row, user, kind, self._weight_list[kind], True)
        self.events += 1
        column, key = items.partitions[item], self._keys[item]
        self._shards.tell(row, UserShard.learn_one, column, user, item, key, kind, time)

    def learn(self, batch: Batch) -> None:
        events, times = self._route(batch)
        order = np.argsort(events[:, ROW].astype(np.int16), kind="stable")
        by_row = np.split(order, np.flatnonzero(np.diff(events[order, ROW])) + 1)
        self._count_popular(events)
        self._advance(batch)
        arguments = {int(events[k[0], ROW]): (events[k], times[k]) for k in by_row if len(k)}
        self._shards.change_each(UserShard.learn, arguments)

    def evaluate(
        self, batch: Batch, protocol: Protocol, covers: bool
    ) -> tuple[Codes, Codes, Codes]:
        """Test and learn a batch. Returns its routed events, their ranks, and the items listed."""
        events, times = self._route(batch)
        if not self._has_ordered_baselines:
            popularity.heapify(self.charts)
            self._has_ordered_baselines = True
        rows = np.flatnonzero(np.bincount(events[:, ROW])).tolist()
        in_place = self.is_local and len(rows) == 1
        protocol = protocol._replace(n=min(protocol.n, len(self.items)))
        arguments = events, times, self.charts, protocol, covers, in_place
        try:
            answers = self._shards.change_each(UserShard.evaluate, dict.fromkeys(rows, arguments))
        finally:  # Even if the cluster fails: its log lets the shards catch up.
            if not in_place:
                self._count_popular(events)
            self._advance(batch)
        if len(rows) == 1:
            return events, *answers[rows[0]]
        ranks = np.empty((len(events), 1 + protocol.baselines), np.int32)
        for row, (own, _) in answers.items():
            ranks[events[:, ROW] == row] = own
        return events, ranks, np.concatenate([NO_FILTER.members, *(x for _, x in answers.values())])

    def evaluate_rolling(self, batch: Batch) -> None:
        """Test and learn a batch, and keep the outcomes of the latest tests in `recent`."""
        outcomes = outcomes_of(
            self.evaluate(batch, Protocol(ROLLING_N, True, False, 1, 0), False)[1]
        )
        self.recent = np.concatenate([self.recent, outcomes[outcomes[:, 0] != UNTESTED]])[-WINDOW:]

    def filter(self, conditions: Conditions, among: list[Any] | None) -> ItemFilter | None:
        if among is not None:
            codes = {code for code in map(self.items.find, among) if code is not None}
            found = filter_of(self.catalog.meeting(codes, conditions), self.charts)
        elif conditions:
            found = self.catalog.matching(conditions, self.charts)
        else:
            return NO_FILTER
        return found if len(found.members) else None

    def recommend(self, user_id: Any, n: int, seen: bool, among: ItemFilter | None) -> Listed:
        row, user = self.users.locate(user_id)
        ids = self.items.ids
        if n > (count := len(ids)):
            n = count
        if not n or among is None:
            return []
        # The charts are large, so they are sent to a cluster only if needed.
        charts = self.charts if self.is_local else None
        items, scores = self._shards.ask(
            row, UserShard.recommend, user, n, seen, among, count, charts
        )
        if len(items) < n and charts is None:
            arguments = user, n, seen, among, count, self.charts
            items, scores = self._shards.ask(row, UserShard.recommend, *arguments)
        return [(ids[item], scores[rank]) for rank, item in enumerate(items)]

    def recommend_many(
        self, user_ids: Sequence[Any], n: int, seen: bool, among: ItemFilter | None
    ) -> pa.Table:
        rows, users = np.array(list(map(self.users.locate, user_ids)), int).reshape(-1, 2).T
        n = 0 if among is None else min(n, len(self.items))
        arguments = {
            row: (users[rows == row].tolist(), n, seen, among or NO_FILTER, self.charts)
            for row in np.unique(rows).tolist() or [0]  # With no users, one gives empty columns.
        }
        answers = self._shards.ask_each(UserShard.recommend_many, arguments)
        lengths, items, scores = map(np.concatenate, zip(*map(answers.get, arguments), strict=True))
        ranks = np.arange(len(items)) - np.repeat(np.cumsum(lengths) - lengths, lengths) + 1
        # The lists came row by row. They go back into the order of `user_ids`.
        askers = np.repeat(np.argsort(rows, kind="stable"), lengths)
        order = np.argsort(askers, kind="stable")
        user = id_column([checked_id(id_, "user") for id_ in user_ids]).take(askers[order])
        item = id_column(self.items.ids).take(items[order])
        return pa.table({"user": user, "rank": ranks[order], "item": item, "score": scores[order]})

    def similar(self, item_id: Any, n: int, among: ItemFilter | None) -> Listed:
        """The items most like this one, by the mean of the shards' scores, then by attributes."""
        if (item := self.items.find(item_id)) is None or among is None:
            return []
        answers = self._ask_all(UserShard.similar, item)
        items, scores = map(np.concatenate, zip(*answers, strict=True))
        if len(answers) > 1:
            items, which = np.unique(items, return_inverse=True)
            scores = np.bincount(which, scores) / len(answers)
        if len(among.members):
            passes = among.passes(items)
            items, scores = items[passes], scores[passes]
        if len(items) > n > 0:
            passes = scores >= np.partition(scores, -n)[-n]
            items, scores = items[passes], scores[passes]
        keys = np.frombuffer(self._keys, np.int32)[items]
        best = np.lexsort((keys, -scores))[:n]
        listed = list(zip(items[best].tolist(), scores[best].tolist(), strict=True))
        if len(listed) < n:
            lowest = min([0.0, *scores])
            listed += [
                (other, lowest) for other in self._alike(item, n - len(listed), among, items)
            ]
        return [(self.items.ids[other], float(score)) for other, score in listed]

    def set_items(self, rows: list[Row]) -> None:
        """Take rows from `checked_items`. A row that only hides or shows an item lists nothing."""
        hidden, listed, described = {}, [], set()
        texts: dict[str, str] = {}
        for row in rows:
            if row.keys() == {"item", "hidden"} and not row["hidden"]:
                if (found := self.items.find(row["item"])) is not None:
                    hidden[found] = False
                continue
            item = self.items.add(row["item"])
            if "hidden" in row:
                hidden[item] = row["hidden"]
            if row.keys() != {"item", "hidden"}:
                listed.append(item)
            if self.catalog.update(item, row, texts):
                described.add(item)
        self.make_room()
        if listed:
            popularity.admit(self.charts, np.array(listed, np.int32))
        if hidden or described:
            flags = np.array([*hidden], np.int32), np.array([*hidden.values()], np.bool_)
            traits = np.array([*described], np.int32), self.catalog.traits_of([*described])
            arguments = dict.fromkeys(range(self.settings.rows), flags + traits)
            self._shards.change_each(UserShard.set_items, arguments)

    def get_items(self, item_ids: list[Any] | None, hidden: bool | None) -> list[Row]:
        flagged = self._shards.ask(0, UserShard.hidden).tolist()
        if item_ids is not None:
            items = [code for code in map(self.items.find, item_ids) if code is not None]
        else:
            items = flagged if hidden else list(range(len(self.items)))
        is_hidden = set(flagged).__contains__
        return [
            {"item": self.items.ids[k], "hidden": is_hidden(k), **self.catalog.attributes_of(k)}
            for k in items
            if hidden in (None, is_hidden(k))
        ]

    def history(self, user_id: Any) -> list[Row]:
        row, user = self.users.locate(user_id)
        if user < 0:
            return []
        ids, kinds = self.items.ids, list(self._kinds)
        columns = (own.tolist() for own in self._shards.ask(row, UserShard.history, user))
        return [
            {"item": ids[item], "time": time if math.isfinite(time) else None, "kind": kinds[kind]}
            for item, kind, time in zip(*columns, strict=True)
        ]

    def merge(self, visitor_id: Any, user_id: Any) -> None:
        source, target = self.users.find(visitor_id), self.users.find(user_id)
        if source is None or source == target:
            return
        row, visitor = self.users.locate(visitor_id)
        items, kinds, times = self._shards.ask(row, UserShard.history, visitor)
        pairs = self._shards.ask(row, UserShard.pairs, visitor)
        events = self._events(np.full(len(items), self.users.add(user_id)), items, kinds)
        row, user = self.users.locate(user_id)
        self._shards.tell(
            row, UserShard.adopt, user, events[::-1].copy(), times[::-1].copy(), pairs
        )
        self.forget(visitor_id)

    def forget(self, user_id: Any) -> None:
        row, user = self.users.locate(user_id)
        if user >= 0:
            self._shards.tell(row, UserShard.forget, user)
            self.users.remove(user_id)

    def load(self) -> list[list[int]]:
        """The number of events of each worker, by row and column."""
        return [own.tolist() for own in self._ask_all(UserShard.load)]

    def shard_arrays(self) -> list[dict[str, Any]]:
        sizes = {row: (users, len(self.items)) for row, users in enumerate(self.users.sizes)}
        return [own for _, own in sorted(self._shards.ask_each(UserShard.to_arrays, sizes).items())]

    def make_room(self) -> None:
        """Give new items their keys, and their places in the charts."""
        self._keys.extend(map(key_of, self.items.ids[len(self._keys) :]))
        if (needed := len(self.items)) > len(self.charts.settled):
            self.charts = popularity.resized(self.charts, needed + needed // 4)

    def _alike(self, item: int, n: int, among: ItemFilter, listed: Codes) -> list[int]:
        """Others by the attribute values that they share, and then by popularity.

        They are a filter's members or else those that share any value. Of each large group, the
        most popular are tried first, and the rest only if those are too few.
        """
        groups = [among] if len(among.members) else []
        groups += [self.catalog.matching(own, self.charts) for own in self.catalog.alike(item)]
        counts = self.charts.counts[FALLBACK]
        for length in (HEAD + n + len(listed), None) if groups else ():
            others = np.unique(np.concatenate([own.members[:length] for own in groups]))
            others = others[(counts[others] >= 0) & (others != item) & ~np.isin(others, listed)]
            others = others[among.passes(others)] if len(among.members) else others
            shared = self._shards.ask(0, UserShard.shared_traits, item, others)
            best = np.lexsort((-counts[others], -shared))[: min(n, np.count_nonzero(shared >= 0))]
            if len(best) == n or length is None:
                return list(others[best].tolist())
        return []

    def _route(self, batch: Batch) -> tuple[Codes, Floats]:
        """A batch's events, as the shards take them, and their times."""
        users, items = self.users.add_all(batch.users), self.items.add_all(batch.items)
        self.make_room()
        if batch.kinds is None or None in self._kinds:
            kinds = np.zeros(len(users), np.int32)
        elif isinstance(batch.kinds, list):
            kinds = np.array([self._kinds[kind] for kind in batch.kinds], np.int32)
        else:
            kinds = pc.index_in(batch.kinds, pa.array([*self._kinds])).to_numpy()
        times = np.full(len(users), np.nan) if batch.times is None else np.array(batch.times, float)
        return self._events(users, items, kinds), times

    def _events(self, users: Codes, items: Codes, kinds: Codes) -> Codes:
        """In the columns that `dispatch` names."""
        rows, columns = np.asarray(self.users.partitions), np.asarray(self.items.partitions)
        local, keys = np.asarray(self.users.local_codes), np.asarray(self._keys)
        return np.stack([rows[users], columns[items], local[users], items, keys[items], kinds], 1)

    def _count_popular(self, events: Codes) -> None:
        """After a large batch, it is quicker to order the baselines once, if a test needs them."""
        sifts = 16 * len(events) < len(self.charts.settled)
        dispatch.count_popular(self.charts, events, self._weights, sifts)
        self._has_ordered_baselines &= sifts

    def _advance(self, batch: Batch) -> None:
        self.events += len(batch.users)
        self.rejected += batch.rejected
        for key, position in batch.positions.items():
            self.positions.pop(key, None)
            self.positions[key] = position
        if len(self.positions) > _MAX_POSITIONS:
            del self.positions[next(iter(self.positions))]

    def _ask_all(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Each shard's answer, in the order of the rows, wherever they run."""
        rows = range(self.settings.rows)
        answers = self._shards.ask_each(function, dict.fromkeys(rows, arguments))
        return [answers[row] for row in rows]


@cache
def _count() -> Callable[..., bool]:
    return specialized(popularity.count, popularity.new_popularity(0), 0, 0, 0, 0, 0.0, True)
