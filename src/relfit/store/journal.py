"""A write-ahead log: an append-only file, which is synced to disk after each entry.

A line is an entry as JSON, after its CRC-32 in eight hex digits and a space. The first line also
gives the format's version. Every entry has a `position` and the idempotency `keys` that it adds,
and all but the first have a list of `changes`.
"""

import errno
import json
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from relfit import store, system
from relfit.errors import StoreError
from relfit.store.locks import writing

FORMAT = 2

Entry = dict[str, Any]


class Journal:
    """It takes no lock, so the caller must ensure that there is one writer."""

    def __init__(self, path: Path):
        self.path = path
        self.size = 0
        """The bytes that hold whole entries."""
        self.is_outdated = False
        """Whether the file has an older format, and so must `restart` before it can `append`."""

    def read(self) -> list[Entry]:
        """All entries, except a last one that was partly written. A missing file has none."""
        try:
            lines = self.path.read_bytes().splitlines(keepends=True)
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            if error.errno == errno.ENAMETOOLONG:
                return []
            raise StoreError(f"cannot open {self.path}: {error.strerror}") from error
        found = list(map(_entry, lines))
        whole = found.index(None) if None in found else len(found)
        if not whole or any(found[whole:]):
            raise StoreError(
                f"line {whole + 1:,} of {self.path} is damaged. Restore the file, or delete it "
                "to go on without its entries."
            )
        entries = list(filter(None, found))
        if (version := entries[0].pop("format", None)) not in range(1, FORMAT + 1):
            raise StoreError(
                f"{self.path} is a journal of format {version}; this version reads up to "
                f"format {FORMAT}. Upgrade relfit."
            )
        self.size = sum(map(len, lines[:whole]))
        self.is_outdated = version < FORMAT
        if version == 1:
            with store.damage_reported(self.path):
                entries[1:] = map(_from_format_1, entries[1:])
        return entries

    def restart(self, first: Entry, keep: int = 0) -> None:
        """Replace the entries by this one, atomically, except those in the last `keep` bytes."""
        lines = _line({"format": FORMAT, **first})
        with store.replacing(self.path, is_claimed=True) as file:
            if keep:
                with self.path.open("rb") as old:
                    old.seek(self.size - keep)
                    lines += old.read(keep)
            file.write(lines)
        self.size, self.is_outdated = len(lines), False

    def append(self, entry: Entry) -> None:
        """Add an entry. If that fails, as on a full disk, the journal stays as it was."""
        line = _line(entry)
        try:
            with self.path.open("r+b") as file:
                file.seek(self.size)
                file.write(line)
                file.truncate()
                system.sync_file(file.fileno())
        except OSError as error:
            with suppress(OSError):
                os.truncate(self.path, self.size)
            raise StoreError(f"cannot write {self.path}: {error.strerror}") from error
        self.size += len(line)


def entries_after(entries: list[Entry], position: int | None) -> list[Entry] | None:
    """The entries after a model's position. None if the journal belongs to another model."""
    if position is None or position not in (entry["position"] for entry in entries):
        return None
    return [entry for entry in entries if entry["position"] > position]


@contextmanager
def claimed(model: store.FilePath, position: int | None) -> Iterator[Callable[[], None]]:
    """Lock the file `model` to save a recommender at `position`. Raises if it is being served.

    If a killed server left events in the journal, the recommender must have learned them. Call the
    yielded function after saving: it drops those events, and keeps their idempotency keys.
    """
    with writing(model):
        journal = Journal(store.journal_of(model))
        entries = journal.read()
        with store.damage_reported(journal.path):
            is_ahead = len(entries) > 1 and entries_after(entries, position) == []
            keys = {key: value for entry in entries for key, value in entry["keys"].items()}
        if not is_ahead:
            store.refuse_journaled(model)
        yield lambda: journal.restart({"position": position, "keys": keys}) if is_ahead else None


def _from_format_1(entry: Entry) -> Entry:
    """That format's only change was a list of `events`, each a user and an item."""
    events = {"op": "events", "rows": entry["events"]}
    return {"position": entry["position"], "keys": entry["keys"], "changes": [events]}


def _line(entry: Entry) -> bytes:
    text = json.dumps(entry, separators=(",", ":")).encode()
    return b"%08x %b\n" % (zlib.crc32(text), text)


def _entry(line: bytes) -> Entry | None:
    text = line[9:-1]
    if line != b"%08x %b\n" % (zlib.crc32(text), text):
        return None
    try:
        entry = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return entry if isinstance(entry, dict) else None
