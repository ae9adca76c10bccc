"""The live rows of a Delta Lake or Iceberg table.

The table's own library says which files and rows are live, and where each file has each column.
relfit then reads the files as it reads any Parquet: in bounded memory, and on any worker.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa

from relfit.errors import DataError, Error
from relfit.io.arrow import TEXT, is_text
from relfit.io.conversion import output_type
from relfit.io.identifiers import exact_type
from relfit.io.options import Options
from relfit.io.parquet.row_groups import Footer, Origin
from relfit.io.parquet.source import ParquetFiles
from relfit.io.storage.files import Disk, File, as_path
from relfit.io.table_formats.detection import LoggedTable


@dataclass(frozen=True)
class LiveFile:
    """`origin(name)` says where the file has a column. `live` is false for each deleted row."""

    footer: Footer
    origin: Callable[[str], Origin]
    live: pa.Array | None = None


class Snapshot(ParquetFiles):
    def __init__(self, label: str, schema: pa.Schema, files: Sequence[LiveFile], options: Options):
        self._declared, self._files = schema, files
        super().__init__(label, schema.names, [file.footer for file in files], options)

    def _origin(self, index: int, name: str) -> Origin:
        return self._files[index].origin(name)

    def _live(self, index: int) -> pa.Array | None:
        return self._files[index].live

    def _infer_types(self, columns: list[str]) -> list[pa.DataType]:
        return list(map(self._type, columns))

    def _type(self, name: str) -> pa.DataType:
        declared, asked = self._declared.field(name).type, self._options.types.get(name)
        kind = output_type(self._label, name, TEXT if is_text(declared) else declared, asked)
        return kind if asked else exact_type(kind, [declared], self._values(name))


def listed_path(table: LoggedTable, location: str) -> str:
    """The path, in the table's store, of an absolute location in its log."""
    path = as_path(location)
    if ("://" not in path) if isinstance(table.store, Disk) else path.startswith("s3://"):
        return path
    raise DataError(
        f"the {table.format} table {table.label} lists {location}, which is in another store than "
        "the table. Copy the table whole, or give its address there"
    )


def listed_file(table: LoggedTable, path: str) -> File:
    if file := table.store.file(path):
        return file
    raise DataError(
        f"the {table.format} table {table.label} lists {path}, which is missing. "
        "Restore the file, or copy the table again"
    )


@contextmanager
def reporting(table: LoggedTable) -> Iterator[None]:
    """Turn a library's failure into an error that names the table."""
    try:
        yield
    except (Error, MemoryError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # A Rust panic is no Exception.
        reason = re.sub(r"\x1b\[[\d;]*m", "", str(error)).strip() or type(error).__name__
        if settings := getattr(table.store, "settings", None):
            reason = settings.redacted(reason)
        raise DataError(f"cannot read the {table.format} table {table.label}: {reason}") from None
