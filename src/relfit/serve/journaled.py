"""A recommender with a write-ahead journal of the events since its last checkpoint.

The journal's entries are numbered, and the model is saved with the number of the last that it
has learned. So a crash at any moment leaves each entry either in the model or to be replayed.
"""

import hashlib
import json
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from time import monotonic
from typing import Literal, NamedTuple

from relfit import store
from relfit.errors import StoreError, warn
from relfit.loading import load_checkpoint
from relfit.recommend import Recommender
from relfit.recommend.state.ids import Id
from relfit.store.journal import Entry, Journal, entries_after

MAX_IDEMPOTENCY_KEYS = 100_000
CHECKPOINT_BYTES = 1 << 20
_MAX_CHECKPOINT_SHARE = 0.05  # of the time

Outcome = Literal["learned", "repeat", "conflict"]


class WriteRequest(NamedTuple):
    pairs: list[tuple[Id, Id]]
    key: str | None  # for idempotency


class JournaledRecommender:
    """One thread at a time may write. Any may read `model`."""

    def __init__(self, path: Path, model: Recommender):
        self.model = model
        self._path = path
        self._journal = Journal(store.journal_of(path))
        self._keys: dict[str, str] = {}
        """From the hash of each recent idempotency key to the hash of its events."""
        self._position = self._saved_position = self._saved_size = 0
        self._next_checkpoint = 0.0
        self._is_in_sync = True
        self._recover()

    def commit(self, group: Sequence[WriteRequest]) -> list[Outcome]:
        """Append a group to the journal in one write, and learn it. A failed write raises."""
        if not self._is_in_sync:
            raise StoreError("the model has fallen behind its journal. Start the server again.")
        keys: dict[str, str] = {}
        events: list[tuple[Id, Id]] = []
        outcomes: list[Outcome] = []
        for pairs, key in group:
            if key is not None:
                key, content = _hash(key), _hash(pairs)
                if earlier := keys.get(key) or self._keys.get(key):
                    outcomes.append("repeat" if earlier == content else "conflict")
                    continue
                keys[key] = content
            events += pairs
            outcomes.append("learned")
        if events or keys:
            entry = {"position": self._position + 1, "keys": keys, "events": events}
            self._journal.append(entry)
            self._is_in_sync = False
            self._learn(entry)
            self._is_in_sync = True
        return outcomes

    @property
    def checkpoint_is_due(self) -> bool:
        grown = self._journal.size - self._saved_size >= CHECKPOINT_BYTES
        return grown and monotonic() >= self._next_checkpoint

    def checkpoint(self) -> None:
        """Save the model, and empty the journal. If that fails, the journal still has it all."""
        if self._position == self._saved_position or not self._is_in_sync:
            return
        start = monotonic()
        try:
            self._save()
        except StoreError as error:
            warn(f"{error}. The events are safe in {self._journal.path}.")
            self._saved_size = self._journal.size
        self._next_checkpoint = start + (monotonic() - start) / _MAX_CHECKPOINT_SHARE

    def _save(self) -> None:
        self.model._save_served(self._path)
        excess = max(0, len(self._keys) - MAX_IDEMPOTENCY_KEYS)
        self._keys = dict(islice(self._keys.items(), excess, None))
        self._journal.restart({"position": self._position, "keys": self._keys})
        self._saved_position, self._saved_size = self._position, self._journal.size

    def _learn(self, entry: Entry) -> None:
        self.model.learn_many(entry["events"], position=entry["position"])
        self._keys |= entry["keys"]
        self._position = entry["position"]

    def _recover(self) -> None:
        entries, saved = self._journal.read(), self.model.stats()["position"]
        with store.damage_reported(self._journal.path):
            if (later := entries_after(entries, saved)) is not None:
                self._position = self._saved_position = saved
                for entry in entries[: len(entries) - len(later)]:
                    self._keys |= entry["keys"]
                for entry in later:
                    self._learn(entry)
                return
        if len(entries) > 1:
            raise StoreError(
                f"{self._journal.path} holds events for another model than {self._path}. Put "
                "that model back, or delete the journal to go on without its events."
            )
        # Numbers start at random, so that a model is never taken for another journal's.
        self._learn({"position": secrets.randbits(62), "keys": {}, "events": []})
        self._save()


@contextmanager
def open_journaled(path: Path) -> Iterator[JournaledRecommender]:
    """The recommender at `path`, or a new one there, for this process alone."""
    path = path.expanduser().resolve()
    with store.serving(path):
        model = load_checkpoint(path) if path.exists() else Recommender()
        if not isinstance(model, Recommender):
            raise StoreError(f"{path} has just been replaced by a regression. Serve it again.")
        yield JournaledRecommender(path, model)


def _hash(value: object) -> str:
    return hashlib.blake2b(json.dumps(value).encode(), digest_size=10).hexdigest()
