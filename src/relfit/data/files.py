"""Files, on this machine or in S3: finding them, and opening their bytes."""

import glob
import itertools
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from relfit.data import compression
from relfit.errors import DataError, suggest

_FORMATS = {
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


@dataclass(frozen=True)
class File:
    """`address` is an absolute path or an s3:// address. `label` is what messages call it."""

    address: str
    label: str
    version: tuple[int, int]
    """The size and the time of the last change, when the file was found."""
    folders: tuple[str, ...] = ()
    """Those that lead to the file from the folder that the user named."""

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
        if name.suffix in _FORMATS:
            return _FORMATS[name.suffix]
        return "parquet" if self._start().startswith(b"PAR1") else "csv"

    @property
    def compressed(self) -> bool:
        return compression.is_compressed(self._start())

    def _start(self) -> bytes:
        with self.opened() as stream:
            return bytes(stream.read(compression.SIGNATURE_BYTES))

    @contextmanager
    def opened(self) -> Iterator[pa.NativeFile]:
        """The file's bytes. Failures to read or decode them, inside the block, name the file."""
        try:
            with self._open() as stream:
                yield stream
        except compression.UnreadableArchive as error:
            raise DataError(f"cannot read {self.label}: {error}") from None
        except (OSError, EOFError, pa.ArrowException, *compression.ERRORS) as error:
            if isinstance(error, MemoryError):
                raise
            if isinstance(error, OSError) and error.errno:
                raise DataError(f"cannot read {self.label}: {os.strerror(error.errno)}") from None
            raise DataError(
                f"cannot read {self.label}, which may be cut short or damaged: {error}"
            ) from None

    def _open(self) -> pa.NativeFile:
        if self.address.startswith("s3://"):
            from relfit.data import s3

            if (stream := s3.open_file(self.address, self.version)) is not None:
                return stream
        elif _version(Path(self.address)) == self.version:
            return pa.OSFile(self.address)
        raise DataError(f"{self.label} has changed since it was opened: read it again")


def _version(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def is_parquet_part(relative: str) -> bool:
    """Whether a file under a folder holds rows, unlike `_SUCCESS` or `.part-0.parquet.crc`."""
    path = Path(relative)
    hidden = any(part.startswith((".", "_")) and "=" not in part for part in path.parts)
    return not hidden and _FORMATS.get(path.suffix.lower()) == "parquet"


def folders_below(pattern: str, match: str) -> tuple[str, ...]:
    named = itertools.takewhile(lambda part: glob.escape(part) == part, Path(pattern).parts)
    return () if Path(pattern) == Path(match) else Path(match).parts[len(list(named)) : -1]


def find(pattern: str) -> list[File]:
    """The file, the Parquet files under the folder, or the glob's matches, sorted."""
    if pattern.startswith("s3://"):
        from relfit.data import s3

        return s3.find(pattern)
    try:
        whole = str(Path(pattern).expanduser())
        return [
            File(str(path.absolute()), str(path), _version(path), folders_below(whole, str(path)))
            for path in _paths(pattern)
        ]
    except (OSError, ValueError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise DataError(f"cannot read {pattern[:200]!r}: {reason}") from None


def _paths(pattern: str) -> list[Path]:
    path = Path(pattern).expanduser()
    if path.is_file():
        return [path]
    if pattern and path.is_dir():
        found = [p for p in path.rglob("*") if is_parquet_part(str(p.relative_to(path)))]
        problem = f'the folder {path} holds no Parquet file: give a glob, as in "{path}/*.csv"'
    elif pattern and path.exists():
        raise DataError(f"{path} is a pipe or a device, and cannot be read twice: save it first")
    elif glob.escape(pattern) != pattern:
        found = [Path(match) for match in glob.glob(str(path), recursive=True)]  # noqa: PTH207
        problem = f"no file matches {pattern}"
    else:
        hint = suggest(path.name, (p.name for p in path.parent.glob("*")))
        found = []
        problem = f"there is no file {pattern!r}." + (f" {hint}" if hint.endswith("?") else "")
    if files := sorted((p for p in found if p.is_file()), key=str):
        return files
    raise DataError(problem)
