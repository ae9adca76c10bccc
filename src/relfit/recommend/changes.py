"""Changes to a recommender as plain data, which a server journals and `load` replays.

A change is a JSON object. Its `op` says which keys it has:

- "events": `rows` of [user, item, time, kind]. From a stream, also its `positions` after them,
  and the number of rows `rejected`.
- "items": `rows` for `set_items`.
- "forget": `user`.
- "merge": `visitor` and `user`.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from relfit.recommend.events.batch import Batch, batch_of_events, checked_events
from relfit.recommend.recommender import Recommender
from relfit.recommend.state.ids import checked_id
from relfit.store.journal import Entry

Change = dict[str, Any]

_REPLAY_ROWS = 100_000
_MAX_BASKET = 500


def replay(model: Recommender, entry: Entry) -> None:
    """Apply a journal's entry."""
    for _ in apply_in_steps(model, entry, _REPLAY_ROWS):
        pass


def apply_in_steps(model: Recommender, entry: Entry, rows: int) -> Iterator[None]:
    """Apply an entry, and yield after every so many `rows`. Their number changes no list.

    An empty id is taken, since 0.1.0 acknowledged such events, and its journals hold them.
    """
    kinds = model._grid.settings.kinds.weights
    for change in entry["changes"]:
        match change["op"]:
            case "events":
                for events in _in_whole_baskets(change["rows"], rows):
                    model._learn_batch(
                        batch_of_events(checked_events(events, kinds, checked_id), {})
                    )
                    yield
                if "positions" in change:
                    model._learn_batch(Batch([], [], change["positions"], change["rejected"]))
            case "items":
                for start in range(0, len(change["rows"]), rows):
                    model.set_items(change["rows"][start : start + rows])
                    yield
            case "forget":
                model.forget(change["user"])
                yield
            case "merge":
                with model._changing():
                    model._grid.merge(change["visitor"], change["user"])
                yield
            case unknown:
                raise ValueError(f"there is no change {unknown!r}")
    model.learn_many([], position=entry["position"])


def _in_whole_baskets(events: list[Sequence[Any]], size: int) -> Iterator[list[Sequence[Any]]]:
    """Cut between baskets, or the rolling recall would test a line after learning its fellows."""

    def basket(at: int) -> object:
        user, _, *rest = events[at]
        return (user, rest[0]) if rest and rest[0] is not None else at

    start = 0
    while start < len(events):
        end, most = start + size, min(start + size + _MAX_BASKET, len(events))
        while end < most and basket(end) == basket(end - 1):
            end += 1
        yield events[start:end]
        start = end
