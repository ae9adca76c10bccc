"""A recommender with a write-ahead journal of the changes since its last checkpoint.

The journal's entries are numbered, and the model is saved with the number of the last that it
has applied. So a crash at any moment leaves each entry either in the model or to be replayed.
"""

import hashlib
import json
import secrets
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from time import monotonic
from typing import Literal, NamedTuple

from relfit import store
from relfit.errors import StoreError, warn
from relfit.loading import load_recommender
from relfit.recommend import Recommender, changes
from relfit.recommend.changes import Change
from relfit.store.journal import Entry, Journal, entries_after

MAX_IDEMPOTENCY_KEYS = 100_000
CHECKPOINT_BYTES = 1 << 20
_MAX_CHECKPOINT_SHARE = 0.05  # of the time
_RETRY_SECONDS = 30.0

Outcome = Literal["applied", "repeat", "conflict"]


class WriteRequest(NamedTuple):
    change: Change
    key: str | None = None  # for idempotency

    @property
    def rows(self) -> int:
        return len(self.change.get("rows", ())) or 1


class PendingCheckpoint(NamedTuple):
    """A copy of the model, and what the journal held when it was made."""

    record: store.Record
    first_entry: Entry
    journal_size: int
    erasures: int
    start: float


class JournaledRecommender:
    """One writer calls `append`, `apply` and `begin_checkpoint`, one at a time.

    Meanwhile any thread may read `model`, and one may `finish_checkpoint`.
    """

    def __init__(self, path: Path, model: Recommender):
        self.model = model
        self._path = path
        self._journal = Journal(store.journal_of(path))
        self._journal_lock = threading.Lock()
        self._keys: dict[str, str] = {}
        """From the hash of each recent idempotency key to the hash of its change."""
        self._position = self._saved_position = self._saved_size = 0
        self._next_checkpoint = 0.0
        self._is_in_sync = True
        self._erasures = self._saved_erasures = 0
        self._recover()

    def append(self, group: Sequence[WriteRequest]) -> tuple[list[Outcome], Entry | None]:
        """Put a group on disk in one write, which raises if it fails. Then `apply` its entry."""
        if not self._is_in_sync:
            raise StoreError("the model has fallen behind its journal. Start the server again.")
        keys: dict[str, str] = {}
        new: list[Change] = []
        outcomes: list[Outcome] = []
        for change, key in group:
            if key is not None:
                key, content = _hash(key), _fingerprint(change)
                if earlier := keys.get(key) or self._keys.get(key):
                    outcomes.append("repeat" if content.startswith(earlier) else "conflict")
                    continue
                keys[key] = content
            _extend(new, change)
            outcomes.append("applied")
        if not new:
            return outcomes, None
        entry = {"position": self._position + 1, "keys": keys, "changes": new}
        with self._journal_lock:
            self._journal.append(entry)
        self._is_in_sync = False
        return outcomes, entry

    def apply(self, entry: Entry, rows: int) -> Iterator[None]:
        """Change the model, and yield after every so many `rows`, so that it can be read."""
        yield from changes.apply_in_steps(self.model, entry, rows)
        self._note(entry)
        self._is_in_sync = True

    def seconds_to_checkpoint(self) -> float | None:
        """None while the journal is short, and names no user who has been erased."""
        is_long = self._journal.size - self._saved_size >= CHECKPOINT_BYTES
        if self._is_in_sync and (is_long or self._erasures > self._saved_erasures):
            return max(0.0, self._next_checkpoint - monotonic())
        return None

    def checkpoint(self) -> None:
        """Save the model and empty the journal, if anything has changed."""
        if self._position != self._saved_position and self._is_in_sync:
            self.finish_checkpoint(self.begin_checkpoint())

    def begin_checkpoint(self) -> PendingCheckpoint:
        start, excess = monotonic(), max(0, len(self._keys) - MAX_IDEMPOTENCY_KEYS)
        for key in list(islice(self._keys, excess)):
            del self._keys[key]
        first = {"position": self._position, "keys": self._keys.copy()}
        record = self.model._snapshot()
        return PendingCheckpoint(record, first, self._journal.size, self._erasures, start)

    def finish_checkpoint(self, pending: PendingCheckpoint) -> None:
        """Save the copy, and drop its entries. If that fails, the journal still has them."""
        try:
            self._save(pending)
        except StoreError as error:
            self.postpone_checkpoint(str(error))
        else:
            taken = monotonic() - pending.start
            self._next_checkpoint = pending.start + taken / _MAX_CHECKPOINT_SHARE

    def postpone_checkpoint(self, reason: str) -> None:
        warn(f"{reason}. The changes are safe in {self._journal.path}.")
        self._next_checkpoint = monotonic() + _RETRY_SECONDS

    def _save(self, pending: PendingCheckpoint) -> None:
        store.save(self._path, pending.record, is_claimed=True)
        with self._journal_lock:
            later = self._journal.size - pending.journal_size
            self._journal.restart(pending.first_entry, keep=later)
            self._saved_size = self._journal.size - later
        self._saved_position = pending.first_entry["position"]
        self._saved_erasures = pending.erasures

    def _note(self, entry: Entry) -> None:
        self._keys |= entry["keys"]
        self._position = entry["position"]
        self._erasures += sum(change["op"] == "forget" for change in entry.get("changes", ()))

    def _recover(self) -> None:
        entries, position = self._journal.read(), self.model.stats()["position"]
        with store.damage_reported(self._journal.path):
            if entries_after(entries, position) == []:
                for entry in entries:
                    self._note(entry)
                self._saved_position = entries[0]["position"]
                # The keys alone can make a journal long, and no checkpoint would shorten it.
                self._saved_size = self._journal.size if len(entries) == 1 else 0
                if self._journal.is_outdated:
                    self._save(self.begin_checkpoint())
                return
        if len(entries) > 1:
            raise StoreError(
                f"{self._journal.path} holds events for another model than {self._path}. Put "
                "that model back, or delete the journal to go on without its events."
            )
        # Numbers start at random, so that a model is never taken for another journal's.
        self._position = secrets.randbits(62)
        self.model.learn_many([], position=self._position)
        self._save(self.begin_checkpoint())


def _saved_or_new(path: Path) -> Recommender:
    return load_recommender(path) if path.exists() else Recommender()


@contextmanager
def open_journaled(
    path: Path, open_model: Callable[[Path], Recommender] = _saved_or_new
) -> Iterator[JournaledRecommender]:
    """The recommender at `path`, for this process alone. `open_model` must replay the journal."""
    path = path.expanduser().resolve()
    with store.serving(path):
        yield JournaledRecommender(path, open_model(path))


def _extend(group: list[Change], change: Change) -> None:
    """Add a change. Events join those just before them, which is quicker to apply."""
    if change["op"] != "events" or "positions" in change:
        group.append(change)
    elif group and group[-1]["op"] == "events" and "positions" not in group[-1]:
        group[-1]["rows"] += change["rows"]
    else:
        group.append(change | {"rows": list(change["rows"])})


def _fingerprint(change: Change) -> str:
    """Format 1 kept only the hash of users and items, so the hash of events begins with that."""
    pairs = _hash([row[:2] for row in change["rows"]]) if change["op"] == "events" else ""
    return pairs + _hash(change)


def _hash(value: object) -> str:
    return hashlib.blake2b(json.dumps(value).encode(), digest_size=10).hexdigest()
