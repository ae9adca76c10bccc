"""A file's bytes, and the stores that hold files: this machine's disks, or S3."""

import glob
import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa

from relfit import system
from relfit.errors import DataError
from relfit.io.storage import compression

FORMATS = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".parq": "parquet",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".xlsx": "excel",
    ".xlsm": "excel",
    ".xls": "excel",
}
_PARQUET_SIGNATURES = (b"PAR1", b"PARE")


def as_path(location: str) -> str:
    """A path or an s3:// address, from the other ways in which Hadoop's tools spell them.

    >>> as_path("file:/lake/t"), as_path("file:///lake/t"), as_path("s3a://lake/t")
    ('/lake/t', '/lake/t', 's3://lake/t')
    """
    if system.is_windows():
        location = re.sub(r"^file:/{0,3}(?=[A-Za-z]:)", "", location)
    return re.sub(r"^s3[an]://", "s3://", re.sub(r"^file:(//|(?=/))", "", location))


class FileStore(Protocol):
    """Where files are kept. Paths have `/` between names. It is pickled along with its files."""

    def file(self, path: str) -> "File | None":
        """The file at this path, if there is one."""

    def is_folder(self, path: str) -> bool: ...

    def names(self, folder: str) -> list[str]:
        """The names directly in a folder. There are none if it is absent or may not be listed."""

    def walk(self, folder: str) -> "list[File]":
        """Every file under a folder, hidden or not."""

    def glob(self, pattern: str) -> "list[File]":
        """The files that match. `*` stays within one name, and `**` crosses any folders."""

    def resolved(self, path: str) -> str:
        """The one spelling of a path: absolute, and with links followed."""

    def arrow(self, path: str) -> tuple[Any, str]:
        """Arrow's file system for this store, and the path as that spells it."""

    def open(self, file: "File") -> pa.NativeFile | None:
        """The file's bytes, or None if it has changed since it was found."""


@dataclass(frozen=True)
class File:
    """`address` is an absolute path or an s3:// address. `label` is what messages call it."""

    store: FileStore
    address: str
    label: str
    version: tuple[int, int]
    """The size and the time of the last change, when the file was found."""
    folders: tuple[str, ...] = ()
    """The folders between the one that the user named and the file."""

    @property
    def name(self) -> str:
        return self.address.rpartition("/")[2]

    @property
    def size(self) -> int:
        return self.version[0]

    @property
    def format(self) -> str:
        name = Path(self.address.lower())
        if name.suffix == ".zip" and self._start().startswith(compression.ZIP):
            with self.opened() as stream:
                name = Path(compression.zipped_name(zipfile.ZipFile(stream)).lower())
        elif name.suffix in compression.SUFFIXES:
            name = name.with_suffix("")
        if name.suffix in FORMATS:
            return FORMATS[name.suffix]
        return "parquet" if self.starts_as_parquet else "csv"

    @property
    def compressed(self) -> bool:
        return compression.is_compressed(self._start())

    @property
    def starts_as_parquet(self) -> bool:
        return self._start().startswith(_PARQUET_SIGNATURES)

    def _start(self) -> bytes:
        with self.opened() as stream:
            return bytes(stream.read(compression.SIGNATURE_BYTES))

    @contextmanager
    def opened(self) -> Iterator[pa.NativeFile]:
        """The file's bytes. Failures to read or decode them, inside the block, name the file."""
        try:
            if (stream := self.store.open(self)) is None:
                raise DataError(f"{self.label} has changed since it was opened: read it again")
            with stream:
                yield stream
        except compression.UnreadableArchive as error:
            raise DataError(f"cannot read {self.label}: {error}") from None
        except (OSError, EOFError, pa.ArrowException, *compression.ERRORS) as error:
            if isinstance(error, MemoryError):
                raise
            raise DataError(f"cannot read {self.label}{_diagnosis(error)}") from None


def _diagnosis(error: Exception) -> str:
    # Arrow raises OSError for nearly everything, so only the text tells the causes apart.
    text = str(error).lower()
    if isinstance(error, OSError) and error.errno:
        return f": {os.strerror(error.errno)}"
    if "aws error" in text:
        return f": {error}"
    if "crypt" in text:
        return ", which is encrypted: save a decrypted copy"
    if isinstance(error, NotImplementedError) or "not yet implemented" in text:
        return (
            f", which uses a feature that Arrow lacks: {error}. Open it with the library that "
            "wrote it, and give relfit that table"
        )
    return f", which may be cut short or damaged: {error}"


@dataclass(frozen=True)
class Disk:
    """The `FileStore` of this machine's files."""

    def file(self, path: str) -> File | None:
        return self._found(path) if Path(path).is_file() else None

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)  # noqa: PTH112 (Path takes "" for ".", and raises if denied)

    def names(self, folder: str) -> list[str]:
        try:
            return [path.name for path in Path(folder).iterdir()]
        except OSError:
            return []

    def walk(self, folder: str) -> list[File]:
        # Unlike a glob, this fails on a folder that it may not enter.
        found = []
        for path in Path(folder).iterdir():
            found += self.walk(str(path)) if path.is_dir() else self._files([str(path)])
        return found

    def glob(self, pattern: str) -> list[File]:
        return self._files(glob.glob(pattern, recursive=True))  # noqa: PTH207

    def resolved(self, path: str) -> str:
        return Path(path).resolve().as_posix()

    def arrow(self, path: str) -> tuple[Any, str]:
        import pyarrow.fs

        return pyarrow.fs.LocalFileSystem(), Path(path).absolute().as_posix()

    def open(self, file: File) -> pa.NativeFile | None:
        unchanged = self._found(file.address).version == file.version
        return pa.OSFile(file.address) if unchanged else None

    def _files(self, paths: list[str]) -> list[File]:
        # A link to nothing is kept, so that its rows are not lost in silence.
        return [self._found(p) for p in paths if Path(p).is_file() or not Path(p).exists()]

    def _found(self, path: str) -> File:
        local = Path(path)
        status = local.stat() if local.exists() else local.lstat()
        version = status.st_size, status.st_mtime_ns
        return File(self, local.absolute().as_posix(), local.as_posix(), version)
