"""Compressed files, known by their first bytes."""

import lzma
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import PurePosixPath

import pyarrow as pa

from relfit.errors import some_of

SUFFIXES = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz", ".lz4", ".zip")
ERRORS = (zipfile.BadZipFile, lzma.LZMAError, zlib.error)
"""What a damaged file raises, besides Arrow's errors."""
ZIP = b"PK\x03\x04"
SIGNATURE_BYTES = 10


class UnreadableArchive(Exception):
    """A zip archive that is whole, but from which no one table can be taken."""


def is_compressed(start: bytes) -> bool:
    return start.startswith(tuple(_OPENERS))


def decompressed(stream: pa.NativeFile) -> pa.NativeFile:
    """The contents of a seekable stream. One that is not compressed is returned as it is."""
    start = stream.read_at(SIGNATURE_BYTES, 0)
    stream.seek(0)
    opener = next((o for signature, o in _OPENERS.items() if start.startswith(signature)), None)
    return opener(stream) if opener else stream


def zipped_name(archive: zipfile.ZipFile) -> str:
    """The one file of an archive, apart from the hidden ones that macOS adds."""
    names = [
        member.filename
        for member in archive.infolist()
        if not member.is_dir() and not PurePosixPath(member.filename).name.startswith(".")
    ]
    if len(names) != 1:
        raise UnreadableArchive(
            f"it is a zip archive of {len(names)} files ({some_of(names)}), and relfit reads an "
            "archive of one. Unpack it, and name the file or give a glob"
        )
    return names[0]


def _unzipped(stream: pa.NativeFile) -> pa.NativeFile:
    archive = zipfile.ZipFile(stream)
    try:
        return pa.PythonFile(archive.open(zipped_name(archive)), "r")
    except RuntimeError as error:  # A password, or a method that Python lacks.
        raise UnreadableArchive(f"{error}. Unpack it first") from None


_OPENERS: dict[bytes, Callable[[pa.NativeFile], pa.NativeFile]] = {
    b"\x1f\x8b": partial(pa.CompressedInputStream, compression="gzip"),
    b"\x28\xb5\x2f\xfd": partial(pa.CompressedInputStream, compression="zstd"),
    b"\x04\x22\x4d\x18": partial(pa.CompressedInputStream, compression="lz4"),
    **{
        b"BZh%d1AY&SY" % level: partial(pa.CompressedInputStream, compression="bz2")
        for level in range(1, 10)
    },
    b"\xfd7zXZ\x00": lambda stream: pa.PythonFile(lzma.LZMAFile(stream), "r"),  # noqa: SIM115
    ZIP: _unzipped,
}
