"""The public recommender: it checks arguments, and serialises the calls to its grid."""

import copy
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, Self

import numpy as np
import pyarrow as pa

from relfit import store
from relfit.arguments import choice, whole
from relfit.errors import DataError, FitError
from relfit.io import Data
from relfit.recommend import saving
from relfit.recommend.evaluation.prequential import Protocol
from relfit.recommend.evaluation.result import Evaluation, Scoreboard
from relfit.recommend.events.batch import (
    Batch,
    EventFields,
    batch_of_events,
    checked_events,
    checked_time,
)
from relfit.recommend.events.ingest import IngestOptions
from relfit.recommend.events.items import read_items
from relfit.recommend.grid import Listed, WorkerGrid
from relfit.recommend.rankers import checked_settings
from relfit.recommend.state import popularity
from relfit.recommend.state.catalog import NO_FILTER, Conditions, ItemFilter, checked_conditions
from relfit.recommend.state.ids import Id, checked_id, nonempty_id
from relfit.recommend.state.kinds import checked_kind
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

    `weights` names the kinds of event, such as {"view": 1, "purchase": 4, "return": -4}, and each
    event must then have one. Only their ratios matter. The heaviest kinds and the negative ones
    make an item seen, unless `seen_kinds` lists others.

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
        weights: Mapping[str, float] | None = None,
        seen_kinds: Iterable[str] | None = None,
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
        own = {"factors": factors, "learning_rate": learning_rate, "init": init}
        own |= {"regularization": regularization}
        settings = checked_settings(model, splits, extra, seed, weights, seen_kinds, **own)
        self._grid = WorkerGrid(settings, _runtime(threads, cluster))
        # A change holds both, in this order. Saving holds the first, and so delays no list.
        self._write_lock, self._lock = threading.Lock(), threading.Lock()

    def learn_one(self, user: Id, item: Id, time: Any = None, kind: str | None = None) -> None:
        """Learn one event. With no `time` it is the latest.

        A user's events of equal `time` are a basket, and one with an old `time` counts as old.
        """
        time = math.nan if time is None else checked_time(time)
        if (kinds := self._grid.settings.kinds.weights) or kind is not None:
            checked_kind(kind, kinds)
        with self._write_lock, self._lock:
            self._grid.learn_one(user, item, time, kind)

    def learn_many(self, pairs: Iterable[Sequence[Any]], *, position: int | None = None) -> None:
        """Learn (user, item) pairs as one step: no other thread, and no `save`, sees a part.

        A pair may go on with a time and a kind. One bad pair refuses them all. Each is tested
        first, for the rolling recall in `stats`. `position` is the caller's own mark, such as a
        place in a journal, and is saved with them.
        """
        rows = _listed(pairs, "pairs must be a list of (user, item)")
        batch = batch_of_events(checked_events(rows, self._grid.settings.kinds.weights), {})
        if position is not None:
            batch.positions[_CALLER] = {"mark": whole("position", position, 0, 2**63 - 1)}
        self._learn_batch(batch)

    def learn(
        self,
        data: Data,
        *,
        user: str = "user",
        item: str = "item",
        time: str | None = "time",
        kind: str | None = None,
        rating: str = "rating",
        min_rating: float | None = None,
        checkpoint: FilePath | None = None,
        checkpoint_seconds: float = 30,
        follow: bool = True,
        rejects: FilePath | None = None,
    ) -> Self:
        """Learn the events of a table, in stable time order, or those of a live stream.

        `data` may also be "-", for JSON Lines on standard input, or "kafka://host:port/topic".
        `user`, `item`, `time`, `kind` and `rating` name columns or keys. A model with `weights`
        looks for "kind" by default. A table with no column "time" is sorted by one such as
        "timestamp", or refused if that is unclear. With `time=None`, or no such column, events
        count in the order given. Those rated below `min_rating` are left out.

        With `checkpoint`, the model and its position in the source are saved there every
        `checkpoint_seconds` and at the end, and events before that position are not learned again.
        Unless `follow` is false, Kafka is read for ever. A live stream's bad rows are counted, and
        appended to the file `rejects`.
        """
        fields = self._fields(user, item, time, rating, min_rating, kind)
        ingest = IngestOptions(fields, checkpoint, checkpoint_seconds, follow, rejects)
        self._consume(data, ingest, self._grid.learn)
        return self

    def evaluate(
        self,
        data: Data,
        *,
        n: int = 10,
        seen: bool = False,
        protocol: str = "merged",
        user: str = "user",
        item: str = "item",
        time: str | None = "time",
        kind: str | None = None,
        rating: str = "rating",
        min_rating: float | None = None,
        checkpoint: FilePath | None = None,
        checkpoint_seconds: float = 30,
        follow: bool = False,
        rejects: FilePath | None = None,
    ) -> Evaluation:
        """`learn`, but first see whether each event's item is in its user's top `n`.

        "merged" tests the list that `recommend` gives before each basket, on all of its lines, from
        the user's second basket on. With `seen`, a repeat can be a hit.
        "owner", the paper's protocol, tests that of the one worker that the event is about to
        reach, if it knows the user. No live service can know that worker beforehand.

        Unless `follow`, it stops at the end of a Kafka topic. Where a stream need not end, Ctrl-C
        ends the test and gives the result so far.
        """
        n = whole("n", n, 1)
        merged = choice("protocol", protocol, ("merged", "owner")) == "merged"
        fields = self._fields(user, item, time, rating, min_rating, kind)
        ingest = IngestOptions(fields, checkpoint, checkpoint_seconds, follow, rejects)
        rules = Protocol(n, merged, _checked_seen(seen), len(popularity.HALF_LIVES), 0)
        board = Scoreboard(self._grid.settings)

        def step(batch: Batch) -> None:
            board.add(*self._grid.evaluate(batch, rules._replace(done=board.events), True))

        try:
            self._consume(data, ingest, step)
        except KeyboardInterrupt:
            if not ingest.is_endless(data):
                raise
        with self._lock:
            items = np.count_nonzero(self._grid.charts.counts[popularity.FALLBACK] >= 0)
        return board.result(protocol, n, int(items))

    def recommend(
        self,
        user: Id,
        n: int = 10,
        seen: bool = False,
        *,
        exclude: Iterable[Id] | None = None,
        where: Mapping[str, Any] | None = None,
        among: Iterable[Id] | None = None,
        offset: int = 0,
    ) -> list[tuple[Id, float]]:
        """The best `n` items with their scores, or as many as there are. This changes nothing.

        The user's seen items are left out unless `seen`, and so are those in `exclude`. `where`
        gives attributes that an item must have, such as {"category": "tea"}; a list of values means
        any of them. `among` lists the only items allowed. `offset` skips the first of the rest.
        An unknown user gets popular items.
        """
        if type(n) is not int or n < 0:
            n = whole("n", n, 0)
        if type(seen) is not bool:
            seen = _checked_seen(seen)
        if (
            exclude is None
            and where is None
            and among is None
            and type(offset) is int
            and not offset
        ):
            with self._lock:
                return self._grid.recommend(user, n, seen, NO_FILTER)

        def first(length: int, allowed: ItemFilter | None) -> Listed:
            return self._grid.recommend(user, length, seen, allowed)

        return self._page(first, n, exclude, where, among, offset)

    def recommend_many(
        self,
        users: Iterable[Id] | None = None,
        *,
        n: int = 10,
        seen: bool = False,
        where: Mapping[str, Any] | None = None,
        among: Iterable[Id] | None = None,
    ) -> pa.Table:
        """The lists of these users, or of all, as a table of `user`, `rank`, `item` and `score`."""
        n, seen, limits = whole("n", n, 0), _checked_seen(seen), _checked_limits(where, among)
        chosen = None if users is None else _listed(users, "users must be a list of ids")
        with self._lock:
            if chosen is None:
                chosen = [id_ for id_ in self._grid.users.ids if id_ is not None]
            return self._grid.recommend_many(chosen, n, seen, self._grid.filter(*limits))

    def similar(
        self,
        item: Id,
        n: int = 10,
        *,
        exclude: Iterable[Id] | None = None,
        where: Mapping[str, Any] | None = None,
        among: Iterable[Id] | None = None,
        offset: int = 0,
    ) -> list[tuple[Id, float]]:
        """Up to `n` items that go with this one, with their scores. An unknown item has none.

        Items that share its attributes complete a short list, and then any that `where` or `among`
        allows. The options are those of `recommend`.
        """

        def first(length: int, allowed: ItemFilter | None) -> Listed:
            return self._grid.similar(item, length, allowed)

        return self._page(first, whole("n", n, 0), exclude, where, among, offset)

    def set_items(self, table: Data | Sequence[Mapping[str, Any]]) -> Self:
        """Add or update items by the column `item`. The other columns are their attributes.

        A value is text, a number, true or false, or a list of those, and a missing one removes the
        attribute. Attributes that a table or a dict does not name stay as they are. A column
        `hidden` hides or shows the item. One bad row refuses them all.
        """
        rows = read_items(table)
        with self._changing():
            self._grid.set_items(rows)
        return self

    def get_items(
        self, items: Iterable[Id] | None = None, *, hidden: bool | None = None
    ) -> list[dict[str, Any]]:
        """The known ones of these items, or all, as `set_items` takes them. `hidden` selects."""
        chosen = None if items is None else _listed(items, "items must be a list of ids")
        with self._lock:
            return self._grid.get_items(chosen, None if hidden is None else bool(hidden))

    def attributes(self, n: int = 100) -> dict[str, list[str]]:
        """Each attribute's `n` commonest values, as the text by which `where` matches them."""
        n, catalog = whole("n", n, 0), self._grid.catalog
        with self._lock:
            return {name: catalog.commonest(name, n) for name in catalog.columns}

    def history(self, user: Id, n: int | None = None) -> list[dict[str, Any]]:
        """The `item`, `time` and `kind` of a user's events, the latest first.

        The last 512 are kept, and perhaps some more. An unknown user has none.
        """
        with self._lock:
            return self._grid.history(user)[: None if n is None else whole("n", n, 0)]

    def hide(self, item: Id) -> None:
        """Keep an item out of every list, even if it is yet to appear. Its events still count."""
        self.set_items([{"item": checked_id(item, "item"), "hidden": True}])

    def unhide(self, item: Id) -> None:
        """Let a hidden item be listed again."""
        self.set_items([{"item": checked_id(item, "item"), "hidden": False}])

    def merge(self, visitor: Id, user: Id) -> None:
        """Move a visitor's history and seen items to a user, as at a login, and erase the visitor.

        No event counts twice. The user may be new. An unknown visitor changes nothing.
        """
        with self._changing():
            self._grid.merge(visitor, nonempty_id(user, "user"))

    def forget(self, user: Id) -> None:
        """Erase a user's id, history and vectors. What their events taught about items stays."""
        with self._changing():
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
        with self._changing():
            self._grid.move(_runtime(threads, cluster))
        return self

    def save(self, path: FilePath) -> None:
        """Write the model, atomically. `relfit.load` gives one with the same future.

        A path that is being served is refused, as is one whose journal has events that this lacks.
        """
        with self._unchanging(), journal.claimed(path, self._position) as trim_journal:
            store.save(path, saving.to_record(self._grid), is_claimed=True)
            trim_journal()

    def _snapshot(self) -> store.Record:
        """A record that shares nothing with the model."""
        with self._unchanging():
            return copy.deepcopy(saving.to_record(self._grid))

    def _learn_batch(self, batch: Batch) -> None:
        """`learn_many` for events that have been checked."""
        with self._changing():
            self._grid.evaluate_rolling(batch)

    def _fields(
        self,
        user: str = "user",
        item: str = "item",
        time: str | None = "time",
        rating: str = "rating",
        min_rating: float | None = None,
        kind: str | None = None,
    ) -> EventFields:
        kinds = tuple(self._grid.settings.kinds.weights)
        if kind is not None and not kinds:
            raise DataError(
                "kind= needs a recommender that has kinds. Make one with weights= or --weights"
            )
        kind = "kind" if kinds and kind is None else kind
        return EventFields(user, item, time, rating, min_rating, kind, kinds)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self._write_lock, self._lock:
            yield

    @contextmanager
    def _unchanging(self) -> Iterator[None]:
        """Lists go on meanwhile, except on a cluster, which takes one call at a time."""
        with self._write_lock, nullcontext() if self._grid.is_local else self._lock:
            yield

    def _page(
        self,
        first: Callable[[int, ItemFilter | None], Listed],
        n: int,
        exclude: Any,
        where: Any,
        among: Any,
        offset: Any,
    ) -> Listed:
        """A part of the list whose `first` items a function gives."""
        start = offset if type(offset) is int and offset >= 0 else whole("offset", offset, 0)
        limits = _checked_limits(where, among)
        excluded = [] if exclude is None else _listed(exclude, "exclude must be a list of ids")
        with self._lock:
            items = self._grid.items
            unwanted = {items.ids[code] for code in map(items.find, excluded) if code is not None}
            listed = first(min(start + n + len(unwanted), len(items)), self._grid.filter(*limits))
        return [pair for pair in listed if pair[0] not in unwanted][start : start + n]

    @property
    def _position(self) -> int | None:
        return self._grid.positions.get(_CALLER, {}).get("mark")

    @classmethod
    def _from_record(cls, record: store.Record) -> Self:
        loaded = cls()
        loaded._grid = saving.from_record(record, Threads())
        return loaded

    def __repr__(self) -> str:
        options = self._grid.settings.arguments().items()
        return f"Recommender({', '.join(f'{name}={value!r}' for name, value in options)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return self._from_record, (self._snapshot(),)

    def _consume(self, data: Data, ingest: IngestOptions, step: Callable[[Batch], None]) -> None:
        def locked_step(batch: Batch) -> None:
            with self._changing():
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


def _checked_limits(where: Any, among: Any) -> tuple[Conditions, list[Any] | None]:
    conditions = () if where is None else checked_conditions(where)
    return conditions, None if among is None else _listed(among, "among must be a list of ids")


def _listed(ids: Any, rule: str) -> list[Any]:
    if isinstance(ids, pa.Array | pa.ChunkedArray):
        return list(ids.to_pylist())
    if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
        raise DataError(f"{rule}, not {ids!r:.80}")
    return list(ids)
