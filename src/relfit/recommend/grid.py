"""The grid of workers: it turns ids into codes, and routes each call to the shards it needs."""

import copy
import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa

from relfit import store
from relfit.arrays import Codes
from relfit.errors import StoreError
from relfit.recommend.evaluation.prequential import UNTESTED, Outcomes
from relfit.recommend.evaluation.result import WINDOW
from relfit.recommend.events.batch import Batch, Positions
from relfit.recommend.rankers import checked_settings
from relfit.recommend.rankers.dispatch import ITEM, ROW
from relfit.recommend.shard import Arrays, UserShard
from relfit.recommend.state import popularity
from relfit.recommend.state.ids import Id, IdIndex, checked_id, id_column
from relfit.recommend.state.settings import RecommenderSettings
from relfit.runtime import Runtime

LAYOUT = 1
ROLLING_N = 10
_MAX_POSITIONS = 10_000


class WorkerGrid:
    """A whole model. Its options have been checked, and it takes one call at a time."""

    def __init__(self, settings: RecommenderSettings, runtime: Runtime):
        self.settings = settings
        self.users, self.items = IdIndex("user", settings.rows), IdIndex("item", settings.splits)
        self.events = self.rejected = 0
        self.positions: Positions = {}
        self.recent: Outcomes = np.empty((0, 2), np.int8)
        self._popular = np.zeros((3, 0), np.int64)
        self._shards = runtime.keep([UserShard(settings, row) for row in range(settings.rows)])

    def learn_one(self, user_id: Any, item_id: Any) -> None:
        users, items = self.users, self.items
        user, item = users.find(user_id), items.find(item_id)
        if user is None:
            user = users.add(user_id)
        if item is None:
            item = self._add_item(item_id)
        popularity.count(self._popular, item)
        self.events += 1
        row, column = users.partitions[user], items.partitions[item]
        self._shards.tell(row, UserShard.learn_one, column, users.local_codes[user], item)

    def learn(self, batch: Batch) -> None:
        events = self._route(batch)
        ordered = events[np.argsort(events[:, ROW].astype(np.int16), kind="stable")]
        by_row = np.split(ordered, np.flatnonzero(np.diff(ordered[:, ROW])) + 1)
        self._count(batch, events)
        arguments = {int(own[0, ROW]): (own,) for own in by_row if len(own)}
        self._shards.change_each(UserShard.learn, arguments)

    def evaluate(self, batch: Batch, n: int, merged: bool) -> tuple[Codes, Outcomes]:
        """Test and learn a batch. Returns its routed events, and their outcomes."""
        events = self._route(batch)
        arguments = events, self._popular, min(n, len(self.items)), merged
        rows = np.flatnonzero(np.bincount(events[:, ROW])).tolist()
        try:
            answers = self._shards.change_each(UserShard.evaluate, dict.fromkeys(rows, arguments))
        finally:
            self._count(batch, events)
        if len(rows) == 1:
            return events, answers[rows[0]]
        outcomes = np.empty((len(events), 2), np.int8)
        for row, own in answers.items():
            outcomes[events[:, ROW] == row] = own
        return events, outcomes

    def evaluate_rolling(self, batch: Batch) -> None:
        """Test and learn a batch, and keep the outcomes of the latest tests in `recent`."""
        _, outcomes = self.evaluate(batch, ROLLING_N, merged=True)
        self.recent = np.concatenate([self.recent, outcomes[outcomes[:, 0] != UNTESTED]])[-WINDOW:]

    def recommend(self, user_id: Any, n: int, seen: bool) -> list[tuple[Id, float]]:
        row, user = self.users.locate(user_id)
        ids = self.items.ids
        if n > len(ids):
            n = len(ids)
        if not n:
            return []
        items, scores = self._shards.ask(row, UserShard.recommend, user, n, seen)
        if len(items) < n:  # The table of popular items is large, so it is sent only if needed.
            items, scores = self._shards.ask(row, UserShard.recommend, user, n, seen, self._popular)
        return [(ids[item], scores[rank]) for rank, item in enumerate(items)]

    def recommend_many(self, user_ids: Sequence[Any], n: int, seen: bool) -> pa.Table:
        rows, users = np.array(list(map(self.users.locate, user_ids)), int).reshape(-1, 2).T
        arguments = {
            row: (users[rows == row].tolist(), min(n, len(self.items)), seen, self._popular)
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

    def similar(self, item_id: Any, n: int) -> list[tuple[Id, float]]:
        """The items most like this one, by the mean of the shards' scores."""
        if (item := self.items.find(item_id)) is None:
            return []
        answers = self._ask_all(UserShard.similar, item)
        items, which = np.unique(np.concatenate([own for own, _ in answers]), return_inverse=True)
        scores = np.bincount(which, np.concatenate([own for _, own in answers])) / len(answers)
        best = np.argsort(-scores, kind="stable")[:n]
        return [(self.items.ids[items[rank]], float(scores[rank])) for rank in best]

    def set_hidden(self, item_id: Any, hidden: bool) -> None:
        item = self._add_item(item_id) if hidden else self.items.find(item_id)
        if item is not None:
            arguments = dict.fromkeys(range(self.settings.rows), (item, hidden))
            self._shards.change_each(UserShard.set_hidden, arguments)

    def forget(self, user_id: Any) -> None:
        row, user = self.users.locate(user_id)
        if user >= 0:
            self._shards.tell(row, UserShard.forget, user)
            self.users.remove(user_id)

    def load(self) -> list[list[int]]:
        """The number of events of each worker, by row and column."""
        return [own.tolist() for own in self._ask_all(UserShard.load)]

    def move(self, runtime: Runtime) -> None:
        self._shards = runtime.keep(self._ask_all(copy.copy))

    def to_record(self) -> store.Record:
        """The keys here and in `Annotated` fields are the saved format, and never change."""
        items = len(self.items.ids)
        arrays: Arrays = {"chart": self._popular[:, :items], "recent": self.recent}
        for index, ids_key, partitions_key in self._id_indexes():
            arrays[ids_key] = np.frombuffer(json.dumps(index.ids).encode(), np.uint8)
            arrays[partitions_key] = np.array(index.partitions, np.int32)
        sizes = {row: (users, items) for row, users in enumerate(self.users.sizes)}
        for row, own in sorted(self._shards.ask_each(UserShard.to_arrays, sizes).items()):
            arrays |= {f"{row}/{key}": array for key, array in own.items()}
        fields = {"layout": LAYOUT, "settings": self.settings.arguments()}
        fields |= {"events": self.events, "rejected": self.rejected, "positions": self.positions}
        return store.Record("recommender", fields, arrays)

    @classmethod
    def from_record(cls, record: store.Record, runtime: Runtime) -> Self:
        fields, arrays = record.fields, record.arrays
        if fields["layout"] > LAYOUT:
            raise StoreError("this recommender was saved by a newer relfit. Upgrade relfit.")
        grid = cls(checked_settings(**fields["settings"]), runtime)
        grid.events, grid.rejected = int(fields["events"]), int(fields["rejected"])
        grid.positions = {
            key: {name: int(value) for name, value in own.items()}
            for key, own in fields["positions"].items()
        }
        for index, ids_key, partitions_key in grid._id_indexes():
            ids = json.loads(arrays[ids_key].tobytes())
            index.restore(ids, arrays[partitions_key].ravel().tolist())
        items = len(grid.items.ids)
        grid._popular = popularity.checked(arrays["chart"], items)
        grid.recent = arrays["recent"].astype(np.int8, casting="equiv").reshape(-1, 2)
        by_row: defaultdict[str, Arrays] = defaultdict(dict)
        for path, array in arrays.items():
            row, _, key = path.partition("/")
            by_row[row][key] = array
        shards = [
            UserShard.from_arrays(grid.settings, row, users, items, by_row[str(row)])
            for row, users in enumerate(grid.users.sizes)
        ]
        grid._shards = runtime.keep(shards)
        return grid

    def _id_indexes(self) -> list[tuple[IdIndex, str, str]]:
        return [(self.users, "users", "user parts"), (self.items, "items", "item parts")]

    def _route(self, batch: Batch) -> Codes:
        """(events, 4): the row and column of each event's worker, its local user, and its item."""
        codes, items = self.users.add_all(batch.users), self.items.add_all(batch.items)
        self._widen_popular()
        rows = np.asarray(self.users.partitions)[codes]
        users = np.asarray(self.users.local_codes)[codes]
        return np.stack([rows, np.asarray(self.items.partitions)[items], users, items], axis=1)

    def _count(self, batch: Batch, events: Codes) -> None:
        """Count a batch as learned, even if the cluster fails: its log lets the shards catch up."""
        popularity.count_all(self._popular, events[:, ITEM].copy())
        self.events += len(events)
        self.rejected += batch.rejected
        for key, position in batch.positions.items():
            self.positions.pop(key, None)
            self.positions[key] = position
        if len(self.positions) > _MAX_POSITIONS:
            del self.positions[next(iter(self.positions))]

    def _add_item(self, item_id: Any) -> int:
        item = self.items.add(item_id)
        self._widen_popular()
        return item

    def _widen_popular(self) -> None:
        if (needed := len(self.items.ids)) > self._popular.shape[1]:
            self._popular = popularity.widened(self._popular, needed + needed // 4)

    def _ask_all(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Each shard's answer, in the order of the rows, wherever they run."""
        rows = range(self.settings.rows)
        answers = self._shards.ask_each(function, dict.fromkeys(rows, arguments))
        return [answers[row] for row in rows]
