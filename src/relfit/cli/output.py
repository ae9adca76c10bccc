"""Write results, a batch at a time."""

import gzip
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

from relfit import store
from relfit.arrays import Floats
from relfit.errors import Error


def write_column(name: str, pieces: Iterable[Floats], path: Path | None) -> None:
    """`write_batches`, for one column in which NaN is missing."""
    schema = pa.schema({name: pa.float64()})
    batches = (pa.record_batch([pa.array(x, mask=np.isnan(x))], schema) for x in pieces)
    write_batches(schema, batches, path)


def write_table(table: pa.Table, path: Path | None) -> None:
    write_batches(table.schema, table.to_batches(), path)


def write_batches(schema: pa.Schema, batches: Iterable[pa.RecordBatch], path: Path | None) -> None:
    """To standard output as CSV, or atomically to a file in the format that its name says."""
    if path is None:
        _write_csv(sys.stdout.buffer, schema, batches)
        return
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".json", ".jsonl", ".ndjson"):
        raise Error(f"cannot write {path}: name a .csv, .csv.gz or .parquet file")
    with store.replacing(path) as file:
        if suffix == ".parquet":
            with parquet.ParquetWriter(file, schema) as writer:
                for batch in batches:
                    writer.write_batch(batch)
        elif suffix == ".gz":
            with gzip.GzipFile(path.name, "wb", fileobj=file) as packed:
                _write_csv(packed, schema, batches)
        else:
            _write_csv(file, schema, batches)


def _write_csv(
    file: IO[bytes] | gzip.GzipFile, schema: pa.Schema, batches: Iterable[pa.RecordBatch]
) -> None:
    # Readers skip an empty line, which would shift every later row: so a missing value is NA.
    options = csv.WriteOptions(include_header=False, null_string="NA")
    header = (",".join(map(_quoted_if_need_be, schema.names)) + "\n").encode()
    for batch in batches:
        # The header waits for the first batch, so that data which is refused prints nothing.
        file.write(header)
        header = b""
        csv.write_csv(batch, file, options)
    file.write(header)


def _quoted_if_need_be(name: str) -> str:
    return name if name and set(name).isdisjoint(',"\r\n') else '"' + name.replace('"', '""') + '"'
