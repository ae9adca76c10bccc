"""Iceberg tables, written by pyiceberg. Delete files, which it cannot write, are made by hand."""

import json
import shutil
import struct
import sys
import zlib
from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.transforms import IdentityTransform, YearTransform
from pyiceberg.typedef import Record
from pyiceberg.types import DoubleType, LongType, StringType
from pyroaring import BitMap64

import relfit
from relfit.errors import DataError, Error


@pytest.fixture
def create(iceberg_catalog, tmp_path):
    """Makes a table in the folder T, with these rows."""

    def make(columns, **properties):
        schema, location = pa.table(columns).schema, f"file://{tmp_path}/T"
        table = iceberg_catalog.create_table("db.t", schema, location, properties=properties)
        table.append(pa.table(columns))
        return table

    return make


@pytest.fixture
def path(tmp_path):
    return tmp_path / "T"


def metadata_file(table):
    return Path(table.metadata_location.removeprefix("file://"))


def add_file(table, file, content, form=FileFormat.PARQUET):
    listed = DataFile.from_args(
        content=content,
        file_path=str(file),
        file_format=form,
        partition=Record(),
        record_count=1,
        file_size_in_bytes=file.stat().st_size,
    )
    listed.spec_id = 0
    with table.transaction() as change, change.update_snapshot().fast_append() as snapshot:
        snapshot.append_data_file(listed)


@pytest.mark.parametrize("version", ["1", "2"])
def test_only_live_rows_are_read(version, create, path, rows):
    table = create({"x": [100, 200], "s": ["old", "old"]}, **{"format-version": version})
    first = metadata_file(table)
    table.overwrite(pa.table({"x": [1, 2, 3], "s": ["a", "b", "c"]}))
    table.delete("x = 2")
    table.upsert(pa.table({"x": [30, 5], "s": ["c", "e"]}), join_cols=["s"])
    assert rows(path) == rows(table.metadata_location) == [(1, "a"), (5, "e"), (30, "c")]
    assert rows(first) == [(100, "old"), (200, "old")]
    assert rows(shutil.copy(metadata_file(table), path.parent)) == rows(path)


def test_a_copied_table_is_read_from_its_own_files(create, path, rows):
    create({"x": [9]}).overwrite(pa.table({"x": [1]}))
    copy = shutil.copytree(path, path.with_name("copy"))
    for file in path.glob("data/*"):
        pq.write_table(pa.table({"x": [-1]}), file)
    assert rows(copy) == [(1,)]
    shutil.rmtree(copy / "data")
    with pytest.raises(DataError, match=r"copy/data/.*which is missing"):
        relfit.read(copy)


def test_schema_and_partition_evolution(create, path, rows):
    small = {"n": pa.array([1], pa.int32()), "f": pa.array([0.5], pa.float32())}
    table = create({**small, "a": ["a"], "b": ["b"], "again": [7], "day": [date(2020, 1, 2)]})
    with table.update_schema() as schema:
        schema.update_column("n", LongType()).update_column("f", DoubleType())
        schema.rename_column("a", "was a").delete_column("again")
    with table.update_schema() as schema:
        schema.rename_column("b", "a").add_column("again", StringType())
    with table.update_spec() as spec:
        spec.add_field("again", IdentityTransform()).add_field("day", YearTransform())
    new = {"n": 2**40, "f": 0.1, "was a": "c", "a": "d", "day": date(2024, 3, 4), "again": "007"}
    table.append(pa.Table.from_pylist([new]))
    assert relfit.read(path).names == list(new)
    assert rows(path) == [(1, 0.5, "a", "b", date(2020, 1, 2), None), tuple(new.values())]


def test_files_without_field_ids_and_columns_with_defaults(create, path, tmp_path, rows):
    table = create({"x": [1]})
    pq.write_table(pa.table({"x": [2]}), tmp_path / "added.parquet")
    table.add_files([str(tmp_path / "added.parquet")])
    with table.update_schema() as schema:
        schema.rename_column("x", "y").add_column("z", LongType(), default_value=7)
    assert rows(path) == [(1, 7), (2, 7)]


def test_a_partition_value_that_the_file_lacks(create, path, rows):
    table = create({"x": pa.array([], pa.int64()), "day": pa.array([], pa.date32())})
    table.update_spec().add_identity("day").commit()
    table.append(pa.table({"x": [1], "day": [date(2024, 1, 31)]}))
    [file] = path.glob("data/*/*.parquet")
    pq.write_table(pq.ParquetFile(file).read(["x"]), file)
    assert rows(path) == [(1, date(2024, 1, 31))]


def test_delete_files_and_deletion_vectors(create, path, values):
    table = create({"x": np.arange(200_000)}, **{"write.parquet.row-group-limit": "70001"})
    [data] = (task.file.file_path for task in table.scan().plan_files())
    by_file, by_vector = [0, 1, 7, 65_536, 199_999], [7, *range(70_000, 140_003)]
    deletes = {"file_path": [*[data] * len(by_file), "another file"], "pos": [*by_file, 9]}
    pq.write_table(pa.table(deletes), path / "deletes.parquet")
    add_file(table, path / "deletes.parquet", DataFileContent.POSITION_DELETES)

    vector = bytes.fromhex("d1d33964") + BitMap64(by_vector).serialize()
    blob = struct.pack(">I", len(vector)) + vector + struct.pack(">I", zlib.crc32(vector))
    entry = {"type": "deletion-vector-v1", "fields": [], "snapshot-id": -1, "sequence-number": -1}
    entry |= {"offset": 4, "length": len(blob), "properties": {"referenced-data-file": data}}
    footer = json.dumps({"blobs": [entry]}).encode()
    puffin = [b"", blob, footer + struct.pack("<II", len(footer), 0), b""]
    (path / "vector.puffin").write_bytes(b"PFA1".join(puffin))
    add_file(table, path / "vector.puffin", DataFileContent.POSITION_DELETES, FileFormat.PUFFIN)

    live = np.delete(np.arange(200_000), by_file + by_vector).tolist()
    assert values(path) == {"x": live}
    assert values(shutil.move(path, path.with_name("moved"))) == {"x": live}


def test_tables_without_rows(iceberg_catalog, path, values):
    table = iceberg_catalog.create_table("db.t", pa.schema({"x": pa.int64()}), str(path))
    assert values(path) == {"x": []}
    table.append(pa.table({"x": [1]}))
    table.delete()
    assert values(path) == {"x": []}


def test_a_commit_that_lost_a_race(create, iceberg_catalog, path, rows):
    table = create({"x": [1]})
    before = metadata_file(table)
    table.append(pa.table({"x": [2]}))
    lost = metadata_file(table)
    iceberg_catalog.drop_table("db.t")
    table = iceberg_catalog.register_table("db.t", str(before))
    table.append(pa.table({"x": [3]}))
    with pytest.raises(DataError, match=f"{lost.name}.* may be the current version"):
        relfit.read(path)
    hint = path / "metadata/version-hint.text"
    hint.write_text(metadata_file(table).name)
    assert rows(path) == [(1,), (3,)]
    table.append(pa.table({"x": [4]}))
    with pytest.raises(DataError, match="may be the current version"):
        relfit.read(path)
    hint.unlink()
    assert rows(path) == [(1,), (3,), (4,)]


def test_a_table_that_was_dropped_and_made_again(create, iceberg_catalog, path):
    create({"x": [1]}).append(pa.table({"x": [2]}))
    iceberg_catalog.drop_table("db.t")
    create({"x": [3]})
    with pytest.raises(DataError, match="may be the current version"):
        relfit.read(path)


@pytest.mark.parametrize("way", ["T/data", "T/*/*.parquet", "T/**", "", "**/*.parquet"])
def test_no_other_way_in_gives_dead_rows(way, create, path):
    create({"x": [1]}).overwrite(pa.table({"x": [2]}))
    with pytest.raises(DataError, match=f'Iceberg table.*own folder, "{path}"'):
        relfit.read(path.parent / way)


def test_the_table_s_properties_choose_no_code(create, path, rows):
    file = metadata_file(create({"x": [1]}))
    properties = {"py-io-impl": "no.such.Class"}
    file.write_text(json.dumps(json.loads(file.read_text()) | {"properties": properties}))
    assert rows(path) == [(1,)]


@pytest.mark.parametrize(
    ("content", "form", "message"),
    [
        (DataFileContent.EQUALITY_DELETES, FileFormat.PARQUET, "equality deletes"),
        (DataFileContent.DATA, FileFormat.ORC, "ORC files"),
        (DataFileContent.DATA, FileFormat.PARQUET, "no field ids"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(content, form, message, create, path, values):
    table = create({"x": [1]})
    pq.write_table(pa.table({"x": [1]}), path / "more")
    add_file(table, path / "more", content, form)
    with pytest.raises(DataError, match=message):
        values(path)


def test_without_the_extra(create, path, monkeypatch):
    create({"x": [1]})
    monkeypatch.setitem(sys.modules, "pyiceberg", None)
    with pytest.raises(Error, match=r"pip install .*\[iceberg\]"):
        relfit.read(path)
