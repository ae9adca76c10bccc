"""The public recommender: it checks arguments, and serialises the calls to its grid."""

import copy
import threading
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any, Self

import numpy as np
import pyarrow as pa

from relfit import store
from relfit.arguments import choice, whole
from relfit.errors import DataError, FitError
from relfit.io import Data
from relfit.recommend.evaluation.result import Evaluation
from relfit.recommend.events.batch import Batch, EventFields, batch_of_pairs, checked_time
from relfit.recommend.events.ingest import IngestOptions
from relfit.recommend.grid import WorkerGrid
from relfit.recommend.rankers import checked_settings
from relfit.recommend.rankers.dispatch import COLUMN, ROW
from relfit.recommend.state.ids import Id
from relfit.runtime import Runtime, Threads
from relfit.store import FilePath, journal

_CALLER = "caller"


class Recommender:
    """Recommends items to users, and learns from each event as it comes.

    `model` is "blend", which mixes what follows a user's last items with what is popular now, or
    "disgd", the matrix factorisation of Hazem et al. (EDBT 2020). Only that takes `factors` (10),
    `learning_rate` (0.05), `regularization` (0.01) and `init` ("random" or "shared"), and only
    that draws on `seed`. There are `splits`² + `extra`·`splits` logical workers, which run on
    `threads` or on a `cluster`. Where they run changes no result.

    Ids are text or integers, and `7` and `"7"` are one id. Threads may share a recommender:
    their calls take turns, and `learn` and `evaluate` take a turn for each batch.

    >>> rec = Recommender()
    >>> for user, item in [("ann", "tea"), ("ann", "cake"), ("bob", "tea")]:
    ...     rec.learn_one(user, item)
    >>> [item for item, score in rec.recommend("bob")]
    ['cake']
    """

    def __init__(
        self,
        *,
        model: str = "blend",
        splits: int = 1,
        extra: int = 0,
        seed: int = 0,
        factors: int | None = None,
        learning_rate: float | None = None,
        regularization: float | None = None,
        init: str | None = None,
        threads: int | None = None,
        cluster: Runtime | None = None,
    ):
        rates = {"learning_rate": learning_rate, "regularization": regularization}
        settings = checked_settings(model, splits, extra, seed, factors=factors, init=init, **rates)
        self._grid = WorkerGrid(settings, _runtime(threads, cluster))
        self._lock = threading.Lock()

    def learn_one(self, user: Id, item: Id, time: Any = None) -> None:
        """Learn one event. Events count in the order of the calls, whatever their `time`."""
        if time is not None and type(time) is not int:
            checked_time(time)
        with self._lock:
            self._grid.learn_one(user, item)

    def learn_many(self, pairs: Iterable[tuple[Id, Id]], *, position: int | None = None) -> None:
        """Learn (user, item) pairs as one step: no other thread, and no `save`, sees a part.

        One bad pair refuses them all. Each is tested first, for the rolling recall in `stats`.
        `position` is the caller's own mark, such as a place in a journal, and is saved with them.
        """
        batch = batch_of_pairs(_listed(pairs, "pairs must be a list of (user, item)"))
        if position is not None:
            batch.positions[_CALLER] = {"mark": whole("position", position, 0, 2**63 - 1)}
        with self._lock:
            self._grid.evaluate_rolling(batch)

    def learn(
        self,
        data: Data,
        *,
        user: str = "user",
        item: str = "item",
        time: str | None = "time",
        rating: str = "rating",
        min_rating: float | None = None,
        checkpoint: FilePath | None = None,
        checkpoint_seconds: float = 30,
        follow: bool = True,
        rejects: FilePath | None = None,
    ) -> Self:
        """Learn the events of a table, in stable time order, or those of a live stream.

        `data` may also be "-", for JSON Lines on standard input, or "kafka://host:port/topic".
        `user`, `item`, `time` and `rating` name columns or keys. A table with no column "time" is
        sorted by one such as "timestamp", or refused if that is unclear. With `time=None`, or no
        such column, events count in the order given. Those rated below `min_rating` are left out.

        With `checkpoint`, the model and its position in the source are saved there every
        `checkpoint_seconds` and at the end, and events before that position are not learned again.
        Unless `follow` is false, Kafka is read for ever. A live stream's bad rows are counted, and
        appended to the file `rejects`.
        """
        fields = EventFields(user, item, time, rating, min_rating)
        ingest = IngestOptions(fields, checkpoint, checkpoint_seconds, follow, rejects)
        self._consume(data, ingest, self._grid.learn)
        return self

    def evaluate(
        self,
        data: Data,
        *,
        n: int = 10,
        protocol: str = "merged",
        user: str = "user",
        item: str = "item",
        time: str | None = "time",
        rating: str = "rating",
        min_rating: float | None = None,
        checkpoint: FilePath | None = None,
        checkpoint_seconds: float = 30,
        follow: bool = False,
        rejects: FilePath | None = None,
    ) -> Evaluation:
        """`learn`, but first see whether each event's item is in its user's top `n`.

        "merged" tests the list that `recommend` gives, at all events but each user's first.
        "owner", the paper's protocol, tests that of the one worker that the event is about to
        reach, if it knows the user. No live service can know that worker beforehand.

        Unless `follow`, it stops at the end of a Kafka topic. Where a stream need not end, Ctrl-C
        ends the test and gives the result so far.
        """
        n = whole("n", n, 1)
        merged = choice("protocol", protocol, ("merged", "owner")) == "merged"
        fields = EventFields(user, item, time, rating, min_rating)
        ingest = IngestOptions(fields, checkpoint, checkpoint_seconds, follow, rejects)
        settings, outcomes = self._grid.settings, bytearray()
        load = np.zeros((settings.rows, settings.splits), np.int64)

        def step(batch: Batch) -> None:
            events, own = self._grid.evaluate(batch, n, merged)
            outcomes.extend(own.tobytes())
            np.add.at(load.ravel(), events[:, ROW] * settings.splits + events[:, COLUMN], 1)

        try:
            self._consume(data, ingest, step)
        except KeyboardInterrupt:
            if not ingest.is_endless(data):
                raise
        rows, columns = np.indices(load.shape).reshape(2, -1)
        table = pa.table({"row": rows, "column": columns, "events": load.ravel()})
        hits = np.frombuffer(outcomes, np.int8).reshape(-1, 2)
        return Evaluation(settings.model, protocol, n, table, hits)

    def recommend(
        self, user: Id, n: int = 10, seen: bool = False, *, exclude: Iterable[Id] | None = None
    ) -> list[tuple[Id, float]]:
        """The best `n` items with their scores, or as many as there are. This changes nothing.

        The user's own items are left out unless `seen`, and so are those in `exclude`.
        An unknown user gets popular items.
        """
        if type(n) is not int or n < 0:
            n = whole("n", n, 0)
        if type(seen) is not bool:
            seen = _checked_seen(seen)
        if exclude is None:
            with self._lock:
                return self._grid.recommend(user, n, seen)
        excluded = _listed(exclude, "exclude must be a list of ids")
        with self._lock:
            items = self._grid.items
            unwanted = {items.ids[code] for code in map(items.find, excluded) if code is not None}
            listed = self._grid.recommend(user, n + len(unwanted), seen)
        return [(item, score) for item, score in listed if item not in unwanted][:n]

    def recommend_many(
        self, users: Iterable[Id] | None = None, *, n: int = 10, seen: bool = False
    ) -> pa.Table:
        """The lists of these users, or of all, as a table of `user`, `rank`, `item` and `score`."""
        n, seen = whole("n", n, 0), _checked_seen(seen)
        chosen = None if users is None else _listed(users, "users must be a list of ids")
        with self._lock:
            if chosen is None:
                chosen = [id_ for id_ in self._grid.users.ids if id_ is not None]
            return self._grid.recommend_many(chosen, n, seen)

    def similar(self, item: Id, n: int = 10) -> list[tuple[Id, float]]:
        """Up to `n` items that go with this one, with their scores. An unknown item has none."""
        with self._lock:
            return self._grid.similar(item, whole("n", n, 0))

    def hide(self, item: Id) -> None:
        """Keep an item out of every list, even if it is yet to appear. Its events still count."""
        with self._lock:
            self._grid.set_hidden(item, True)

    def unhide(self, item: Id) -> None:
        """Let a hidden item be listed again."""
        with self._lock:
            self._grid.set_hidden(item, False)

    def forget(self, user: Id) -> None:
        """Erase a user's id, history and vectors. What their events taught about items stays."""
        with self._lock:
            self._grid.forget(user)

    def stats(self) -> dict[str, Any]:
        """The numbers of `events`, `rejected` rows, `users` and `items`, and the `load`.

        That is the events of each worker, as a list for each row of the grid. From `learn_many`
        come the last `position`, or None, and the `recall` at 10 of the model and of `popularity`
        over the latest `tested` events, up to 5,000.
        """
        with self._lock:
            grid = self._grid
            counts = {"events": grid.events, "rejected": grid.rejected, "users": len(grid.users)}
            recall, popularity = (grid.recent.sum(axis=0) / max(len(grid.recent), 1)).tolist()
            return counts | {
                "items": len(grid.items),
                "load": grid.load(),
                "position": self._position,
                "tested": len(grid.recent),
                "recall": recall,
                "popularity": popularity,
            }

    def run_on(self, *, threads: int | None = None, cluster: Runtime | None = None) -> Self:
        """Move the workers, such as those of a loaded model, to these threads or this cluster."""
        with self._lock:
            self._grid.move(_runtime(threads, cluster))
        return self

    def save(self, path: FilePath) -> None:
        """Write the model, atomically. `relfit.load` gives one with the same future.

        A path that is being served is refused, as is one whose journal has events that this lacks.
        """
        with self._lock, journal.claimed(path, self._position) as trim_journal:
            store.save(path, self._grid.to_record(), is_claimed=True)
            trim_journal()

    def _save_served(self, path: FilePath) -> None:
        """`save` for the server, which already holds the path's lock and manages the journal."""
        with self._lock:
            store.save(path, self._grid.to_record(), is_claimed=True)

    @property
    def _position(self) -> int | None:
        return self._grid.positions.get(_CALLER, {}).get("mark")

    @classmethod
    def _from_record(cls, record: store.Record) -> Self:
        loaded = cls()
        loaded._grid = WorkerGrid.from_record(record, Threads())
        return loaded

    def __repr__(self) -> str:
        options = self._grid.settings.arguments().items()
        return f"Recommender({', '.join(f'{name}={value!r}' for name, value in options)})"

    def __reduce__(self) -> tuple[Any, ...]:
        with self._lock:
            return self._from_record, (copy.deepcopy(self._grid.to_record()),)

    def _consume(self, data: Data, ingest: IngestOptions, step: Callable[[Batch], None]) -> None:
        def locked_step(batch: Batch) -> None:
            with self._lock:
                step(batch)

        with self._lock:
            positions = dict(self._grid.positions)
        path = ingest.checkpoint
        with nullcontext() if path is None else journal.claimed(path, self._position):
            ingest.run(data, positions, locked_step, self.save)


def _runtime(threads: int | None, cluster: Runtime | None) -> Runtime:
    if cluster is None:
        return Threads(threads)
    if not isinstance(cluster, Runtime):
        raise FitError(f"cluster must be a relfit.Cluster, not {cluster!r:.80}")
    if cluster.closed:
        raise FitError("the cluster is closed")
    return cluster


def _checked_seen(seen: Any) -> bool:
    if isinstance(seen, Iterable):
        raise FitError(f"seen must be True or False, not {seen!r:.80}. exclude= leaves items out.")
    return bool(seen)


def _listed(ids: Any, rule: str) -> list[Any]:
    if isinstance(ids, pa.Array | pa.ChunkedArray):
        return list(ids.to_pylist())
    if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
        raise DataError(f"{rule}, not {ids!r:.80}")
    return list(ids)
