"""The one saved format: a zip archive of a JSON header and NumPy arrays. No code, no pickle."""

import json
import math
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from relfit.errors import StoreError
from relfit.store.atomic import replacing
from relfit.store.locks import FilePath, resolved

FORMAT = 2
_HEADER = "relfit.json"


@dataclass(frozen=True)
class Record:
    """A saved file's contents. `kind` is a key of `registry.KINDS`."""

    kind: str
    fields: dict[str, Any]
    arrays: dict[str, NDArray[Any]]

    def floats(self, name: str, *shape: int) -> NDArray[np.float64]:
        """An array that must have this shape."""
        if (array := self.arrays[name]).shape != shape:
            raise ValueError(f"{name} has the shape {array.shape}, not {shape}")
        return array.astype(np.float64, casting="equiv", copy=False)


def save(path: FilePath, record: Record, *, is_claimed: bool = False) -> None:
    """Write a record, atomically. `is_claimed` is as for `replacing`."""
    with replacing(path, is_claimed=is_claimed) as file:
        write(file, record)


def write(file: IO[bytes], record: Record) -> None:
    header = {
        "format": FORMAT,
        "kind": record.kind,
        "fields": record.fields,
        "arrays": list(record.arrays),
    }
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(header))
        for name, array in record.arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def load(path: FilePath) -> Record:
    """Read a record. The archive's checksums expose a damaged one."""
    with _opened(path) as (archive, header):
        arrays = {name: _read_array(archive, name) for name in dict.fromkeys(header["arrays"])}
        return Record(header["kind"], header["fields"], arrays)


def _read_array(archive: zipfile.ZipFile, name: str) -> NDArray[Any]:
    """Read an array. Its shape is checked against its size first, as NumPy allocates by shape."""
    entry = archive.getinfo(f"{name}.npy")
    with archive.open(entry) as member:
        np.lib.format.read_magic(member)
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        if dtype.kind not in "biuf":
            raise ValueError(f"{name} does not hold numbers")
        if member.tell() + math.prod(shape) * dtype.itemsize != entry.file_size:
            raise ValueError(f"{name} does not fit its shape")
        member.seek(0)
        return np.lib.format.read_array(member, allow_pickle=False)


def kind(path: FilePath) -> str:
    """The kind of a record, whose arrays stay unread."""
    with _opened(path) as (_, header):
        return str(header["kind"])


@contextmanager
def _opened(path: FilePath) -> Iterator[tuple[zipfile.ZipFile, dict[str, Any]]]:
    try:
        file = resolved(path).open("rb")
    except OSError as error:
        raise StoreError(f"cannot open {path}: {error.strerror}") from error
    with file:
        if file.read(2) not in (b"PK", b"P", b""):
            raise StoreError(f"{path} is not a relfit model")
        with damage_reported(path), zipfile.ZipFile(file) as archive:
            yield archive, _header(archive, path, os.fstat(file.fileno()).st_size)


@contextmanager
def damage_reported(path: FilePath) -> Iterator[None]:
    """Turn any exception in the block into a `StoreError` that says the file is damaged."""
    try:
        yield
    except StoreError:
        raise
    except Exception as error:
        raise StoreError(
            f"{path} is truncated or damaged ({error}). Copy it again, or save the model again."
        ) from error


def _header(archive: zipfile.ZipFile, path: FilePath, size: int) -> dict[str, Any]:
    # relfit never compresses, so no file can unpack to more than its own size.
    compressed = any(member.compress_type for member in archive.infolist())
    if _HEADER not in archive.namelist() or compressed:
        raise StoreError(f"{path} is not a relfit model, or another program has repacked it")
    if sum(member.file_size for member in archive.infolist()) > size:
        raise ValueError("its parts are larger than the whole")
    header: dict[str, Any] = json.loads(archive.read(_HEADER))
    if header["format"] > FORMAT:
        raise StoreError(
            f"{path} was saved by a newer relfit, in format {header['format']}; "
            f"this version reads up to format {FORMAT}. Upgrade relfit."
        )
    return header
