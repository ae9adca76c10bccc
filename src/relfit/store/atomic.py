"""Replaces a file atomically, unless that would lose a server's events."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from relfit import system
from relfit.errors import StoreError
from relfit.store.locks import FilePath, drafting, journal_of, refuse_served, resolved


@contextmanager
def replacing(path: FilePath, *, is_claimed: bool = False) -> Iterator[IO[bytes]]:
    """Yield a temporary file, the draft, and then sync it and rename it to `path`.

    A path that is being served is refused, as is one whose journal has events that it lacks,
    unless it `is_claimed`: the caller is then `serving` or `writing` it, and answers for those.
    A writer that is killed leaves its draft behind, and the next writer of `path` removes it.
    """
    target = resolved(path)
    try:
        if target.exists() and not target.is_file():
            raise StoreError(f"cannot write {path}: it is not a plain file. Name a file.")
        with drafting(path) as draft:
            if not is_claimed:
                refuse_served(path)
                refuse_journaled(path)
            with draft.open("xb") as file:
                with suppress(FileNotFoundError):
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                system.sync_file(file.fileno())
            system.replace_file(draft, target)
        system.sync_folder(target.parent)
    except OSError as error:
        raise StoreError(f"cannot write {path}: {error.strerror or error}") from error


def refuse_journaled(path: FilePath) -> None:
    """Raise if a server that did not stop cleanly left events after its journal's first line."""
    journal = journal_of(path)
    with suppress(OSError), journal.open("rb") as lines:
        if lines.readline() and lines.readline().endswith(b"\n"):
            raise StoreError(
                f"cannot write {path}: {journal} holds events that its server acknowledged, and "
                "they would be lost. Go on from relfit.load of that path, which has them, name "
                "another file, or delete the journal to give them up."
            )
