"""The front of the grid: it names the ids, and sends each event and question to its row."""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from relfit import store
from relfit.arrays import Codes, Indices
from relfit.errors import StoreError
from relfit.recommend import popularity, settings
from relfit.recommend.evaluation import WINDOW
from relfit.recommend.events import Batch, Positions
from relfit.recommend.ids import Id, Ids
from relfit.recommend.ledger import Counts
from relfit.recommend.prequential import ITEM, ROW, UNCOUNTED, Outcomes
from relfit.recommend.row import Lists, Row
from relfit.recommend.settings import Settings
from relfit.runtime import Runtime
from relfit.runtime.interface import Result

LAYOUT = 1
ROLLING_N = 10
_MAX_POSITIONS = 10_000


class Grid:
    """A whole model. Its options have been checked, and it takes one call at a time."""

    def __init__(self, settings: Settings, runtime: Runtime):
        self.settings = settings
        self.users, self.items = Ids("user", settings.rows), Ids("item", settings.splits)
        self.events = self.rejected = 0
        self.positions: Positions = {}
        self.recent: Outcomes = np.empty((0, 2), np.int8)
        self._chart = np.zeros((3, 0), np.int64)
        self._rows = runtime.keep([Row(settings, row) for row in range(settings.rows)])

    def learn_one(self, user: Any, item: Any) -> None:
        users, items = self.users, self.items
        who, what = users.find(user), items.find(item)
        if who is None:
            who = users.add(user)
        if what is None:
            what = self._add_item(item)
        popularity.count(self._chart, what)
        self.events += 1
        self._rows.tell(users.parts[who], Row.learn_one, items.parts[what], users.places[who], what)

    def learn(self, batch: Batch) -> None:
        events = self._routed(batch)
        ordered = events[np.argsort(events[:, ROW].astype(np.int16), kind="stable")]
        shares = np.split(ordered, np.flatnonzero(np.diff(ordered[:, ROW])) + 1)
        self._count(batch, events)
        self._rows.change_each(Row.learn, {int(own[0, ROW]): (own,) for own in shares if len(own)})

    def evaluate(self, batch: Batch, n: int, merged: bool) -> Outcomes:
        events = self._routed(batch)
        arguments = events, self._chart, min(n, len(self.items)), merged
        rows = np.flatnonzero(np.bincount(events[:, ROW])).tolist()
        try:
            answers = self._rows.change_each(Row.evaluate, dict.fromkeys(rows, arguments))
        finally:
            self._count(batch, events)
        if len(rows) == 1:
            return answers[rows[0]]
        outcomes = np.empty((len(events), 2), np.int8)
        for row, own in answers.items():
            outcomes[events[:, ROW] == row] = own
        return outcomes

    def observe(self, batch: Batch) -> None:
        """Test and learn, and keep the outcomes of the latest tests."""
        outcomes = self.evaluate(batch, ROLLING_N, merged=True)
        self.recent = np.concatenate([self.recent, outcomes[outcomes[:, 0] != UNCOUNTED]])[-WINDOW:]

    def best(self, user: Any, n: int, seen: bool) -> list[tuple[Id, float]]:
        row, place = self.users.locate(user)
        names = self.items.names
        if n > len(names):
            n = len(names)
        if not n:
            return []
        items, scores = self._rows.ask(row, Row.best, place, n, seen)
        if len(items) < n:
            # Only now does the chart travel to the row.
            items, scores = self._rows.ask(row, Row.best, place, n, seen, self._chart)
        return [(names[item], scores[rank]) for rank, item in enumerate(items)]

    def best_for_each(self, users: Sequence[Any], n: int, seen: bool) -> tuple[Indices, Lists]:
        """The users' lists row by row, with each one's place in `users`."""
        rows, places = np.array([self.users.locate(user) for user in users], int).reshape(-1, 2).T
        n = min(n, len(self.items))
        arguments = {
            row: (places[rows == row].tolist(), n, seen, self._chart)
            for row in range(self.settings.rows)
        }
        answers = self._rows.ask_each(Row.best_for_each, arguments)
        by_row = [answers[row] for row in arguments]
        lengths, items, scores = map(np.concatenate, zip(*by_row, strict=True))
        return np.argsort(rows, kind="stable"), (lengths, items, scores)

    def similar(self, item: Any, n: int) -> list[tuple[Id, float]]:
        """The items most like this one, by the mean of the rows' scores."""
        if (code := self.items.find(item)) is None:
            return []
        answers = self._ask_all(Row.similar, code)
        items, which = np.unique(np.concatenate([own for own, _ in answers]), return_inverse=True)
        scores = np.bincount(which, np.concatenate([own for _, own in answers])) / len(answers)
        best = np.argsort(-scores, kind="stable")[:n]
        return [(self.items.names[items[rank]], float(scores[rank])) for rank in best]

    def hide(self, item: Any, hidden: bool) -> None:
        code = self._add_item(item) if hidden else self.items.find(item)
        if code is not None:
            self._rows.change_each(Row.hide, self._every_row(code, hidden))

    def forget(self, user: Any) -> None:
        if (code := self.users.find(user)) is not None:
            self._rows.tell(self.users.parts[code], Row.forget, self.users.places[code])
            self.users.remove(code)

    def load(self) -> Counts:
        """The events of each worker, by row and column."""
        return np.array(self._ask_all(Row.load))

    def move(self, runtime: Runtime) -> None:
        self._rows = runtime.keep(self._ask_all(Row.itself))

    def to_record(self) -> store.Record:
        items = len(self.items.names)
        sizes = {row: (users, items) for row, users in enumerate(self.users.sizes)}
        arrays: dict[str, Any] = {"chart": self._chart[:, :items], "recent": self.recent}
        for ids in (self.users, self.items):
            arrays[f"{ids.what}s"] = np.frombuffer(json.dumps(ids.names).encode(), np.uint8)
            arrays[f"{ids.what} parts"] = np.array(ids.parts, np.int32)
        for row, own in sorted(self._rows.ask_each(Row.arrays, sizes).items()):
            arrays |= {f"{row}/{name}": array for name, array in own.items()}
        fields = {"layout": LAYOUT, "settings": self.settings.arguments()}
        fields |= {"events": self.events, "rejected": self.rejected, "positions": self.positions}
        return store.Record("recommender", fields, arrays)

    @classmethod
    def from_record(cls, record: store.Record, runtime: Runtime) -> Self:
        fields, arrays = record.fields, record.arrays
        if fields["layout"] > LAYOUT:
            raise StoreError("this recommender was saved by a newer relfit. Upgrade relfit.")
        grid = cls(settings.checked(**fields["settings"]), runtime)
        grid.events, grid.rejected = int(fields["events"]), int(fields["rejected"])
        grid.positions = {
            key: {name: int(value) for name, value in own.items()}
            for key, own in fields["positions"].items()
        }
        for ids in (grid.users, grid.items):
            names = json.loads(arrays[f"{ids.what}s"].tobytes())
            ids.restore(names, arrays[f"{ids.what} parts"].ravel().tolist())
        items = len(grid.items.names)
        grid._chart = popularity.checked(arrays["chart"], items)
        grid.recent = arrays["recent"].astype(np.int8, casting="equiv").reshape(-1, 2)
        by_row: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        for path, array in arrays.items():
            row, _, name = path.partition("/")
            by_row[row][name] = array
        grid._rows = runtime.keep(
            [
                Row.from_arrays(grid.settings, row, users, items, by_row[str(row)])
                for row, users in enumerate(grid.users.sizes)
            ]
        )
        return grid

    def _routed(self, batch: Batch) -> Codes:
        """The paper's distributing function: each event with the row and column of its worker."""
        users, items = self.users.add_all(batch.users), self.items.add_all(batch.items)
        self._widen_chart()
        rows, places = (np.asarray(own)[users] for own in (self.users.parts, self.users.places))
        return np.stack([rows, np.asarray(self.items.parts)[items], places, items], axis=1)

    def _count(self, batch: Batch, events: Codes) -> None:
        """This holds even if a cluster fails, since the rows then catch up from its log."""
        popularity.count_all(self._chart, events[:, ITEM].copy())
        self.events += len(events)
        self.rejected += batch.rejected
        for key, position in batch.positions.items():
            self.positions.pop(key, None)
            self.positions[key] = position
        if len(self.positions) > _MAX_POSITIONS:
            del self.positions[next(iter(self.positions))]

    def _add_item(self, item: Any) -> int:
        code = self.items.add(item)
        self._widen_chart()
        return code

    def _widen_chart(self) -> None:
        if (needed := len(self.items.names)) > self._chart.shape[1]:
            self._chart = popularity.widened(self._chart, needed + needed // 4)

    def _ask_all(self, function: Callable[..., Result], *arguments: Any) -> list[Result]:
        """Each row's answer, in the order of the rows, wherever they run."""
        answers = self._rows.ask_each(function, self._every_row(*arguments))
        return [answers[row] for row in range(self.settings.rows)]

    def _every_row(self, *arguments: Any) -> dict[int, tuple[Any, ...]]:
        return dict.fromkeys(range(self.settings.rows), arguments)
