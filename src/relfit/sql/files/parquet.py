"""Parquet that DuckDB may scan itself, because it would find the reader's table.

Parquet states its types, so nothing is guessed. DuckDB's scan skips row groups by their
statistics, and keeps what the reader has no type for: decimals, structs, tensors and so on.
"""

import glob
from pathlib import Path

import pyarrow as pa

from relfit.errors import Error
from relfit.io import Source
from relfit.sql.duck.session import Duck
from relfit.sql.duck.types import quoted
from relfit.sql.parse.literals import literal

_SCHEMAS = """SELECT count(DISTINCT columns) FROM (
    SELECT list_sort(list((name, type, converted_type, logical_type, scale, precision))) AS columns
    FROM parquet_schema(?) WHERE type IS NOT NULL GROUP BY file_name)"""


def direct_scan(duck: Duck, path: str, source: Source) -> str | None:
    """A call of `read_parquet` with the source's rows, if DuckDB has one."""
    scan = f"read_parquet({literal(path)}, hive_partitioning = false)"
    names = {name.lower() for name in source.names if name}
    # DuckDB would rename some columns, or take a name such as `sales[1].parquet` for a pattern.
    if "://" in path or len(names) < len(source.names) or "[" in path:
        return None
    if not glob.has_magic(path):
        return scan if Path(path).expanduser().is_file() else None
    try:
        # DuckDB would cast every file's columns to the types of the first.
        if duck.rows(_SCHEMAS, path) != [(1,)]:
            return None
        if duck.rows(f"SELECT count(*) FROM {scan}") != [(source.size_hint,)]:
            return None
        stored = duck.describe(f"FROM {scan}").names
        keys = [name for name in source.names if name not in stored]
        return _partitioned(duck, path, source, keys) if keys else scan
    except Error:
        return None


def _partitioned(duck: Duck, path: str, source: Source, keys: list[str]) -> str | None:
    """The scan with the folders' keys, if DuckDB gives each value to as many rows as the reader."""
    listed = ", ".join(map(quoted, keys))
    groups = [
        pa.table(batch).cast(_decoded(batch.schema)).group_by(keys).aggregate([([], "count_all")])
        for batch in source.batches(keys)
    ]
    if not groups:
        return None
    with duck.registered(pa.concat_tables(groups)) as counts:
        kinds = literal(dict(zip(keys, duck.describe(f"FROM {counts}").types, strict=False)))
        folders = "hive_partitioning = true, hive_types_autocast = false"
        scan = f"read_parquet({literal(path)}, {folders}, hive_types = {kinds})"
        own = f"SELECT {listed}, sum(count_all) FROM {counts} GROUP BY ALL"
        if duck.rows(f"SELECT {listed}, count(*) FROM {scan} GROUP BY ALL EXCEPT {own}"):
            return None
    return scan


def _decoded(schema: pa.Schema) -> pa.Schema:
    return pa.schema(
        field.with_type(field.type.value_type) if pa.types.is_dictionary(field.type) else field
        for field in schema
    )
