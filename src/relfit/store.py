"""The one saved format: a zip archive of a JSON header and NumPy arrays. No code, no pickle."""

import json
import os
import secrets
import shutil
import sys
import time
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from relfit.errors import StoreError

FORMAT = 1
_HEADER = "relfit.json"
_SECONDS_TO_LOCK = 60

FilePath = str | os.PathLike[str]


@dataclass(frozen=True)
class Record:
    """What a file holds. `kind` tells which class can make sense of the rest."""

    kind: str
    fields: dict[str, Any]
    arrays: dict[str, NDArray[Any]]


@contextmanager
def replacing(path: FilePath) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is whole and on disk, and not before.

    A writer that is killed leaves its draft behind, and the next writer of `path` removes it.
    """
    named = Path(path).expanduser()
    target = named.resolve()
    pattern = f".relfit-{zlib.crc32(os.fsencode(target.name)):08x}-*.part"
    draft = target.with_name(pattern.replace("*", secrets.token_hex(8)))
    try:
        if named.exists() and not named.is_file():
            raise StoreError(f"cannot write {path}: it is not a plain file. Name a file.")
        for other in target.parent.glob(pattern):
            _remove_if_abandoned(other)
        with draft.open("xb") as file, _locked(draft, wait=True):
            with suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
            file.close()
            draft.replace(target)
        _sync_folder(target.parent)
    except OSError as error:
        raise StoreError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            draft.unlink()


def _remove_if_abandoned(draft: Path) -> None:
    """A writer locks its draft before the first byte, so an empty one may be about to be locked."""
    with suppress(OSError):
        status = draft.stat()
        if status.st_size or time.time() - status.st_mtime > _SECONDS_TO_LOCK:
            with _locked(draft, wait=False) as free:
                if free:
                    draft.unlink()


def lock_of(path: Path) -> Path:
    """The file that a server locks for as long as the model at `path` is its own to overwrite."""
    return Path(f"{path.expanduser().resolve()}.lock")


def is_served(path: Path) -> bool:
    try:
        with _locked(lock_of(path), wait=False):
            return False
    except BlockingIOError:
        return True


@contextmanager
def _locked(path: Path, *, wait: bool) -> Iterator[bool]:
    """Whether the system could lock the file. Unless `wait`, another's lock is a BlockingIOError.

    A lock ends with its process.
    """
    with ExitStack() as stack:
        held = False
        if sys.platform != "win32":
            import fcntl

            try:
                file = stack.enter_context(path.open("r+b"))
                fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                held = True
            except BlockingIOError:
                raise
            except OSError:
                pass
        yield held


def _sync_folder(folder: Path) -> None:
    """A new name outlasts a power cut only once its folder is on disk. Not every system can."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def save(path: FilePath, record: Record) -> None:
    """Write a record, atomically."""
    header = {
        "format": FORMAT,
        "kind": record.kind,
        "fields": record.fields,
        "arrays": list(record.arrays),
    }
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(header))
        for name, array in record.arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def load(path: FilePath) -> Record:
    """Read a record. The archive's checksums expose a damaged one."""
    with _opened(path) as (archive, header):
        arrays = {}
        for name in header["arrays"]:
            with archive.open(f"{name}.npy") as member:
                arrays[name] = np.lib.format.read_array(member, allow_pickle=False)
                if member.read():
                    raise ValueError(f"{name} is longer than its shape")
        return Record(header["kind"], header["fields"], arrays)


def kind(path: FilePath) -> str:
    """The kind of a record, whose arrays stay unread."""
    with _opened(path) as (_, header):
        return str(header["kind"])


@contextmanager
def _opened(path: FilePath) -> Iterator[tuple[zipfile.ZipFile, dict[str, Any]]]:
    try:
        file = Path(path).expanduser().open("rb")
    except OSError as error:
        raise StoreError(f"cannot open {path}: {error.strerror}") from error
    with file:
        if file.read(2) not in (b"PK", b"P", b""):
            raise StoreError(f"{path} is not a relfit model")
        with damage_reported(path), zipfile.ZipFile(file) as archive:
            yield archive, _header(archive, path)


@contextmanager
def damage_reported(path: FilePath) -> Iterator[None]:
    """Blame the file for whatever goes wrong while its contents are taken in."""
    try:
        yield
    except StoreError:
        raise
    except Exception as error:
        raise StoreError(
            f"{path} is truncated or damaged ({error}). Copy it again, or save the model again."
        ) from error


def _header(archive: zipfile.ZipFile, path: FilePath) -> dict[str, Any]:
    # relfit never compresses, so no file can unpack to more than its own size.
    compressed = any(member.compress_type for member in archive.infolist())
    if _HEADER not in archive.namelist() or compressed:
        raise StoreError(f"{path} is not a relfit model, or another program has repacked it")
    header: dict[str, Any] = json.loads(archive.read(_HEADER))
    if header["format"] > FORMAT:
        raise StoreError(
            f"{path} was saved by a newer relfit, in format {header['format']}; "
            f"this version reads up to format {FORMAT}. Upgrade relfit."
        )
    return header
