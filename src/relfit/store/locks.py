"""Mutual exclusion between a recommender's server and the other writers of its file.

A server locks `MODEL.lock`, and each writer locks a file of its own beside the target. Each takes
its own lock before it looks for the other's, so they cannot both go on. A lock ends with its
process.
"""

import os
import secrets
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from relfit.errors import StoreError

FilePath = str | os.PathLike[str]

_LOCK, _JOURNAL = ".lock", ".journal"
# Testing a lock takes it for an instant, which must not pass for a claim.
_PATIENCE_SECONDS = 0.5


def resolved(path: FilePath) -> Path:
    try:
        return Path(path).expanduser().resolve()
    except (TypeError, ValueError, RuntimeError, OSError) as error:
        raise StoreError(f"{path!r:.80} cannot be the path of a file: {error}") from None


def journal_of(model: FilePath) -> Path:
    """The path of a served model's journal, whose first entry is the checkpoint's."""
    return Path(f"{resolved(model)}{_JOURNAL}")


@contextmanager
def serving(path: FilePath) -> Iterator[None]:
    """Be the only writer of `path`, and of its journal, until the block ends."""
    target = _in_a_folder(path)
    with ExitStack() as stack:
        try:
            stack.enter_context(_locked(target, _PATIENCE_SECONDS))
            is_written = _has_writers(target)
        except TimeoutError:
            raise StoreError(f"another server is already serving {path}. Stop it first.") from None
        except OSError as error:
            raise StoreError(f"cannot write beside {path}: {error.strerror}") from error
        if is_written:
            raise StoreError(f"{path} is being written, as by learn. Serve it when that has ended.")
        yield


@contextmanager
def writing(path: FilePath) -> Iterator[None]:
    """Refuse if `path` is being served, and keep a server from starting until the block ends."""
    with drafting(path):
        refuse_served(path)
        yield


@contextmanager
def drafting(path: FilePath) -> Iterator[Path]:
    """A name for a draft of `path`. While the block lasts, no server starts on `path`."""
    target = _in_a_folder(path)
    draft = target.with_name(_draft_pattern(target).replace("*", secrets.token_hex(8)))
    with ExitStack() as stack:
        stack.callback(_discard, draft)
        try:
            _has_writers(target)
            stack.enter_context(_locked(draft, _PATIENCE_SECONDS))
        except OSError as error:
            raise StoreError(f"cannot write {path}: {error.strerror or error}") from error
        yield draft


def refuse_served(path: FilePath) -> None:
    """Raise if a living server has `path` for its model, its journal or its lock."""
    target = str(resolved(path))
    for model in map(Path, {target, target.removesuffix(_JOURNAL), target.removesuffix(_LOCK)}):
        try:
            is_served = _is_locked(model, _PATIENCE_SECONDS)
        except OSError as error:
            raise StoreError(
                f"cannot tell whether {model} is being served: {error.strerror}. If it is not, "
                f"delete {model}{_LOCK}."
            ) from error
        if is_served:
            raise StoreError(
                f"cannot write {path}: a server is serving {model}, and one would undo the other's "
                "changes. Stop the server first, post the events to it, or name another file."
            )


def _in_a_folder(path: FilePath) -> Path:
    target = resolved(path)
    if not os.path.isdir(target.parent):  # noqa: PTH112
        raise StoreError(f"cannot write {path}: there is no folder {target.parent}")
    if not target.name:
        raise StoreError(f"cannot write {path}: it is not a plain file. Name a file.")
    return target


def _draft_pattern(target: Path) -> str:
    return f".relfit-{zlib.crc32(os.fsencode(target.name)):08x}-*.part"


def _has_writers(target: Path) -> bool:
    """Whether a living process has a draft of `target`. Those of killed ones are removed."""
    found = target.parent.glob(_draft_pattern(target) + "*")
    has_writers = False
    for draft in {Path(str(path).removesuffix(_LOCK)) for path in found}:
        with suppress(PermissionError):  # Another user's, whose writer may be alive.
            if not _is_locked(draft, 0):
                _discard(draft)
                continue
        has_writers = True
    return has_writers


def _locked(path: Path, seconds: float) -> AbstractContextManager[object]:
    """If another holds the lock for so long, that is a `TimeoutError`."""
    from filelock import FileLock

    return FileLock(f"{path}{_LOCK}", timeout=seconds)


def _is_locked(path: Path, seconds: float) -> bool:
    if not os.path.isfile(f"{path}{_LOCK}"):  # noqa: PTH113
        return False
    try:
        with _locked(path, seconds):
            return False
    except TimeoutError:
        return True


def _discard(draft: Path) -> None:
    for path in draft, Path(f"{draft}{_LOCK}"):
        with suppress(OSError):
            path.unlink()
