"""`read`, which opens any supported input as a `Source`."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import pyarrow as pa

from relfit.errors import DataError, require
from relfit.io import in_memory, listing, spooling
from relfit.io.options import Options, checked
from relfit.io.source import Source
from relfit.io.storage.files import File, as_path
from relfit.io.table_formats.detection import DELTA, LoggedTable

if TYPE_CHECKING:
    from relfit.io.text.sheet import Sheet


class ArrowStream(Protocol):
    """A pandas, Polars or Arrow table, a DuckDB relation, or any other Arrow stream."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class LazyFrame(Protocol):
    def collect_schema(self) -> Any: ...


Data: TypeAlias = str | os.PathLike[str] | Source | ArrowStream | LazyFrame | Mapping[str, Any]


def read(
    source: Data,
    *,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    columns: Sequence[str] | None = None,
    types: Mapping[str, object] | None = None,
    na: str | Sequence[str] | None = None,
    query: str | None = None,
    skip: int | None = None,
    footer: int | None = None,
    quote: str | None = None,
    first_year: int | None = None,
    sheet: str | int | None = None,
) -> Source:
    """Open data for reading in batches. Wherever relfit takes data, it takes the result.

    `source` is a path, glob or `s3://` address of CSV, Parquet, JSON Lines or xlsx files, a
    folder of Parquet, a Delta Lake or Iceberg table, a `postgresql://` address, a pandas, Polars
    or Arrow table, a dict of columns, or a DuckDB relation. Only an ambiguous file needs an option.

    - `sep`, `decimal`: the text between fields, and the decimal mark, `"."` or `","`.
    - `encoding`: that of a text file, by default UTF-8.
    - `columns`: the columns to keep or, for a file with no header, the names of all of them.
    - `types`: for some columns, `"text"`, `"number"`, `"integer"`, `"logical"`, `"date"`,
      the order of a date's parts, `"dmy"` or `"mdy"`, or `"excel-date"` for Excel's day numbers.
    - `na`: the texts that mean missing, in place of an empty field and `NA`.
    - `query`: the SELECT to run on PostgreSQL.
    - `skip`, `footer`: the number of lines above the header, and below the last row.
    - `quote`: `""` if quotes are plain text, and enclose no field.
    - `first_year`: the earliest year that a year of two digits can stand for.
    - `sheet`: a workbook's sheet, by name or by number from 1.

    >>> source = read({"dose": [1.5, 2.0], "arm": ["a", "b"]})
    >>> source.names
    ['dose', 'arm']
    >>> [batch.to_pydict() for batch in source.batches(["dose"])]
    [{'dose': [1.5, 2.0]}]
    """
    options = checked({name: value for name, value in locals().items() if name != "source"})
    if isinstance(source, Source):
        if options.given:
            raise DataError(f"this source is already open: give {options.given[0]}= to that read")
        return source
    if isinstance(source, str | os.PathLike):
        return _from_address(os.fsdecode(source), options)
    return _from_object(source, options)


def _from_object(source: Any, options: Options) -> Source:
    # By name, so that no library is imported just to learn that the data is not its own.
    classes = {f"{c.__module__.split('.')[0]}.{c.__name__}" for c in type(source).__mro__}
    if isinstance(source, pa.RecordBatch):
        source = pa.Table.from_batches([source])
    if isinstance(source, pa.Table):
        return in_memory.from_arrow(source, options)
    if "pandas.DataFrame" in classes:
        return in_memory.from_pandas(source, options)
    if "polars.DataFrame" in classes:
        return in_memory.from_polars(source, options)
    if "polars.LazyFrame" in classes:
        return spooling.from_lazy_polars(source, options)
    if type(source).__name__ == "DuckDBPyRelation":
        return spooling.from_duckdb(source, options)
    if isinstance(source, Mapping):
        return in_memory.from_dict(source, options)
    if hasattr(source, "__arrow_c_stream__"):
        return spooling.from_stream(source, options)
    raise DataError(
        "data must be a path, a pandas, Polars or Arrow table, a dict of columns or a DuckDB "
        f"relation, not {type(source).__name__}"
    )


def _from_address(address: str, options: Options) -> Source:
    address = as_path(address)
    scheme = re.match(r"([a-zA-Z][\w+.-]+)://", address)
    if scheme and scheme[1].partition("+")[0] in ("postgresql", "postgres"):
        from relfit.io import postgres

        return postgres.from_query(address, options)
    if scheme and scheme[1] != "s3":
        raise DataError(
            f"relfit reads paths, s3:// and postgresql://, not {scheme[0]}: fetch the data first"
        )
    found = listing.find(address)
    if isinstance(found, LoggedTable):
        return _from_table(found, options)
    label = found[0].label if len(found) == 1 else address
    formats = {file.format: file for file in found}
    if len(formats) > 1:
        first, second = (file.label for file in list(formats.values())[:2])
        raise DataError(f"{address} matches files of different formats: {first} and {second}")
    if "parquet" in formats:
        from relfit.io.parquet.source import from_files

        return from_files(label, found, options)
    return _from_text(label, found, next(iter(formats)), options)


def _from_table(table: LoggedTable, options: Options) -> Source:
    options.allow(f"{table.format} tables")
    if table.format == DELTA:
        require("deltalake", "delta")
        from relfit.io.table_formats import delta

        return delta.from_table(table, options)
    require("pyiceberg", "iceberg")
    from relfit.io.table_formats import iceberg

    return iceberg.from_table(table, options)


def _from_text(label: str, files: list[File], form: str, options: Options) -> Source:
    from relfit.io.partitions import Partitioned, PartitionKeys
    from relfit.io.text.source import TextSource

    reader: Callable[[File, Options], Sheet]
    if form == "jsonl":
        from relfit.io.text.jsonl import JsonLines as reader
    elif form == "excel":
        from relfit.io.text.workbook import Workbook as reader
    else:
        from relfit.io.text.delimited import Delimited as reader

    # A file is not asked for the columns that its folders give.
    in_folders = PartitionKeys(files, [()] * len(files), options).names
    stored = tuple(name for name in options.columns or () if name not in in_folders)
    sheets = [reader(file, replace(options, columns=stored or None)) for file in files]
    keys = PartitionKeys(files, [sheet.names for sheet in sheets], options)
    if not keys.names:
        return TextSource(label, sheets, options)
    types = {name: kind for name, kind in options.types.items() if name not in keys.names}
    source = TextSource(label, sheets, replace(options, columns=None, types=types))
    return Partitioned(source, keys, options)
