"""An Iceberg table, whose metadata and manifests are read by `pyiceberg`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
from pyiceberg.io import FileIO
from pyiceberg.io.pyarrow import PyArrowFile, schema_to_pyarrow
from pyiceberg.manifest import DataFile, FileFormat
from pyiceberg.table import DataScan, FileScanTask
from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.puffin import PuffinFile
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import NestedField

from relfit.errors import DataError
from relfit.io.options import Options
from relfit.io.parquet.row_groups import Footer, Origin
from relfit.io.parquet.source import Snapshot, TableFile
from relfit.io.source import Source
from relfit.io.storage.files import File, as_path
from relfit.io.table_formats.detection import LoggedTable
from relfit.io.table_formats.iceberg_versions import current_metadata


def from_table(table: LoggedTable, options: Options) -> Source:
    with table.reporting():
        metadata = current_metadata(table)
        io = _Files(table, metadata)
        tasks = list(DataScan(metadata, io).plan_files())
        footers = [io.footer(task.file) for task in tasks]
        masks = _deletion_masks(io, tasks, footers)
        schema = schema_to_pyarrow(metadata.schema(), include_field_ids=False)
        fields = {field.name: field for field in metadata.schema().fields}
        files = [
            TableFile(
                footer, partial(_origin, metadata, fields, task.file, footer), masks.get(index)
            )
            for index, (task, footer) in enumerate(zip(tasks, footers, strict=True))
        ]
    return Snapshot(table.label, schema, files, options)


class _Files(FileIO):
    """Opens a table's files in relfit's own store.

    pyiceberg's own would take a server, and the name of a class to import, from the table's
    properties. It would also look for the files of a moved or copied table at their old place.
    """

    def __init__(self, table: LoggedTable, metadata: TableMetadata):
        super().__init__()
        self._table = table
        self._written_at = as_path(metadata.location).rstrip("/") + "/"
        snapshot = metadata.current_snapshot()
        # A metadata file may lie apart from its table, whose files are then where it says.
        self._is_here = snapshot is not None and bool(
            table.store.file(f"{table.folder}/metadata/{snapshot.manifest_list.split('/')[-1]}")
        )

    def file(self, location: str) -> File:
        if self._is_here and as_path(location).startswith(self._written_at):
            below = as_path(location).removeprefix(self._written_at).lstrip("/")
            return self._table.listed_file(f"{self._table.folder}/{below}")
        return self._table.listed_file(self._table.listed_path(location))

    def footer(self, listed: DataFile) -> Footer:
        if listed.file_format != FileFormat.PARQUET:
            raise DataError(
                f"{self._table} has {listed.file_format.name} files, and "
                "relfit reads only Parquet. Rewrite the table's files as Parquet"
            )
        return Footer(self.file(listed.file_path))

    def new_input(self, location: str) -> PyArrowFile:
        filesystem, path = self._table.store.arrow(self.file(location).address)
        return PyArrowFile(location, path, filesystem)

    def new_output(self, location: Any) -> NoReturn:
        raise NotImplementedError("relfit only reads tables")

    delete = new_output


def _deletion_masks(
    io: _Files, tasks: Sequence[FileScanTask], footers: Sequence[Footer]
) -> dict[int, pa.Array]:
    """For each file with deleted rows, by its index, a mask that is true for the live rows."""
    targets: defaultdict[DataFile, dict[str, int]] = defaultdict(dict)
    bits = {}
    for index, task in enumerate(tasks):
        for deletes in task.delete_files:
            targets[deletes][task.file.file_path] = index
        if task.delete_files:
            bits[index] = np.full(footers[index].metadata.num_rows // 8 + 1, 255, np.uint8)
    for deletes, indices in targets.items():
        for path, positions in _deleted(io, deletes):
            if path in indices:
                rows = np.asarray(positions, np.int64)
                np.bitwise_and.at(bits[indices[path]], rows // 8, ~np.uint8(1 << rows % 8))
    return {
        index: pa.Array.from_buffers(
            pa.bool_(), footers[index].metadata.num_rows, [None, pa.py_buffer(mask)]
        )
        for index, mask in bits.items()
    }


def _deleted(io: _Files, deletes: DataFile) -> Iterator[tuple[str, Any]]:
    """Paths of data files, each with some positions of deleted rows."""
    if deletes.file_format == FileFormat.PUFFIN:
        with io.file(deletes.file_path).opened() as stream:
            vectors = deletion_vectors_from_puffin_file(PuffinFile(stream.read()))
        yield from ((vector.referenced_data_file, vector.to_vector()) for vector in vectors)
        return
    for group in io.footer(deletes).groups({"path": "file_path", "row": "pos"}, None):
        for batch in group.read(0, group.rows):
            paths = batch["path"].dictionary_encode()
            codes, rows = np.asarray(paths.indices), np.asarray(batch["row"])
            for code in np.unique(codes):
                yield paths.dictionary[code].as_py(), rows[codes == code]


def _origin(
    metadata: TableMetadata,
    fields: Mapping[str, NestedField],
    listed: DataFile,
    footer: Footer,
    name: str,
) -> Origin:
    """Iceberg's order of search: the field's id, its partition, its old names, its default."""
    field = fields[name]
    by_id = footer.names_by_id
    if field.field_id in by_id:
        return by_id[field.field_id]
    kind = schema_to_pyarrow(field.field_type)
    for position, key in enumerate(metadata.specs()[listed.spec_id].fields):
        if key.source_id == field.field_id and isinstance(key.transform, IdentityTransform):
            return pa.array([listed.partition[position]], kind)
    if not by_id:
        if (mapping := metadata.name_mapping()) is None:
            raise DataError(
                f"{footer.file.label} has no field ids, and its table has no name mapping. "
                "Set the table's property schema.name-mapping.default"
            )
        names = (n for mapped in mapping if mapped.field_id == field.field_id for n in mapped.names)
        if stored := [each for each in names if each in footer.schema.names]:
            return stored[0]
    return pa.array([field.initial_default], kind)
