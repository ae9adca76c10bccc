"""Write results, a batch at a time."""

import gzip
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import IO

import pyarrow as pa
from pyarrow import csv, parquet

from relfit import store
from relfit.errors import Error


def write_table(table: pa.Table, path: Path | None) -> None:
    write_batches(table.schema, table.to_batches(), path)


def write_batches(schema: pa.Schema, batches: Iterable[pa.RecordBatch], path: Path | None) -> None:
    """To standard output as CSV, or atomically to a file in the format that its name says."""
    if path is None:
        _write_csv(sys.stdout.buffer, schema, batches, ",")
        return
    suffix = path.suffix.lower()
    sep = "\t" if path.name.lower().removesuffix(".gz").endswith(".tsv") else ","
    if suffix in (".xlsx", ".xls", ".json", ".jsonl", ".ndjson"):
        raise Error(f"cannot write {path}: name a .csv, .tsv, .csv.gz or .parquet file")
    with store.replacing(path) as file:
        if suffix in (".parquet", ".pq"):
            with parquet.ParquetWriter(file, schema) as writer:
                for batch in batches:
                    writer.write_batch(batch)
        elif suffix == ".gz":
            with gzip.GzipFile(path.name, "wb", fileobj=file) as packed:
                _write_csv(packed, schema, batches, sep)
        else:
            _write_csv(file, schema, batches, sep)


def _write_csv(
    file: IO[bytes] | gzip.GzipFile, schema: pa.Schema, batches: Iterable[pa.RecordBatch], sep: str
) -> None:
    # Readers skip an empty line, which would shift every later row: so a missing value is NA.
    options = csv.WriteOptions(include_header=False, null_string="NA", delimiter=sep)
    header = (sep.join(map(_quote, schema.names)) + "\n").encode()
    for batch in batches:
        # The header waits for the first batch, so that data which is refused prints nothing.
        file.write(header)
        header = b""
        try:
            csv.write_csv(batch, file, options)
        except pa.ArrowException as error:
            raise Error(
                f"these columns have no form in CSV ({error}): name a .parquet file"
            ) from None
    file.write(header)


def _quote(name: str) -> str:
    is_plain = name and set(name).isdisjoint(',"\t\r\n')
    return name if is_plain else '"' + name.replace('"', '""') + '"'
