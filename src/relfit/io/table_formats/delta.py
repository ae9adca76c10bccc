"""A Delta Lake table, whose log is read by `deltalake`."""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import deltalake
import pyarrow as pa

from relfit.errors import DataError
from relfit.io.options import Options
from relfit.io.parquet.row_groups import Footer, Origin
from relfit.io.parquet.source import Snapshot, TableFile
from relfit.io.source import Source
from relfit.io.storage.s3 import S3
from relfit.io.table_formats.detection import LoggedTable

# Any other reader feature may change what the files mean.
_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNanos",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantShredding",
    "variantType",
}


def from_table(table: LoggedTable, options: Options) -> Source:
    with table.reporting():
        log = _opened(table)
        schema = pa.schema(log.schema().to_arrow())
        mapping = log.metadata().configuration.get("delta.columnMapping.mode", "none").lower()
        actions = pa.table(log.get_add_actions())
        masks = _deletion_masks(table, log)
        files = []
        for index, location in enumerate(actions["path"].to_pylist()):
            path = _path(table, location)
            footer = Footer(table.listed_file(path))
            keys = _partition_values(actions, index, log.metadata().partition_columns)
            origin = partial(_origin, schema, mapping, footer, keys)
            files.append(TableFile(footer, origin, _padded(masks.pop(path, None), footer)))
    if masks:
        raise DataError(f"{table.label} has a deletion vector for {min(masks)}, but no such file")
    return Snapshot(table.label, schema, files, options)


def _opened(table: LoggedTable) -> deltalake.DeltaTable:
    if isinstance(table.store, S3):
        settings = table.store.settings.for_deltalake()
        log = deltalake.DeltaTable(table.folder, storage_options=settings)
    else:
        log = deltalake.DeltaTable(Path(table.folder).as_uri())
    features = {name.removesuffix("-preview") for name in log.protocol().reader_features or ()}
    if unknown := sorted(features - _FEATURES):
        raise DataError(
            f"{table} uses {unknown[0]}, which relfit cannot read. "
            "Read it with the system that wrote it, and export the rows to Parquet"
        )
    return log


def _path(table: LoggedTable, uri: str) -> str:
    """A file's path, from the URI in the log. That of a shallow clone is absolute."""
    is_absolute = re.match(r"/|\w+:/", uri)
    path = table.listed_path(unquote(uri)) if is_absolute else f"{table.folder}/{unquote(uri)}"
    return table.store.resolved(path)


def _deletion_masks(table: LoggedTable, log: deltalake.DeltaTable) -> dict[str, pa.Array]:
    if "deletionVectors" not in (log.protocol().reader_features or ()):
        return {}
    return {
        _path(table, uri.as_py()): mask.values
        for batch in pa.RecordBatchReader.from_stream(log.deletion_vectors())
        for uri, mask in zip(batch["filepath"], batch["selection_vector"], strict=True)
    }


def _padded(mask: pa.Array | None, footer: Footer) -> pa.Array | None:
    """A mask may end at the last deleted row."""
    if mask is None:
        return None
    return pa.concat_arrays([mask, pa.repeat(True, footer.metadata.num_rows - len(mask))])


def _partition_values(actions: pa.Table, index: int, names: list[str]) -> dict[str, pa.Array]:
    if not names:
        return {}
    values = pa.concat_arrays(actions["partition"].slice(index, 1).chunks)
    return {name: values.field(name) for name in names}


def _origin(
    schema: pa.Schema, mapping: str, footer: Footer, keys: Mapping[str, pa.Array], name: str
) -> Origin:
    if name in keys:
        return keys[name]
    notes = schema.field(name).metadata
    if mapping == "id":
        if not (by_id := footer.names_by_id):
            raise DataError(f"{footer.file.label} has no field ids, by which its table is mapped")
        stored = by_id.get(int(notes[b"delta.columnMapping.id"]))
    else:
        wanted = notes[b"delta.columnMapping.physicalName"].decode() if mapping == "name" else name
        if footer.schema.get_field_index(wanted) >= 0:
            return wanted
        # Letter case does not count in Delta Lake's names.
        stored = next((n for n in footer.schema.names if n.lower() == wanted.lower()), None)
    # A column that the file lacks was added to the table later.
    return pa.nulls(1) if stored is None else stored
