"""Delta Lake tables, written by deltalake. What it cannot write is added to the log by hand."""

import json
import shutil
import struct
import sys
import zlib
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyroaring import BitMap64

import relfit
from relfit.errors import DataError, Error
from relfit.io.listing import fingerprint


@pytest.fixture
def path(tmp_path):
    return tmp_path / "lake" / "my täble"


def write(path, columns, **options):
    write_deltalake(path.as_uri(), pa.table(columns), **options)
    return DeltaTable(path.as_uri())


def logged(path, kind):
    lines = (
        line
        for log in sorted(path.glob("_delta_log/*.json"))
        for line in log.read_text().splitlines()
    )
    return [action[kind] for action in map(json.loads, lines) if kind in action]


def commit(path, *actions):
    version = len(list(path.glob("_delta_log/*.json")))
    (path / f"_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def alter(path, change):
    """Commit a change to the list of the schema's fields."""
    metadata = logged(path, "metaData")[-1]
    schema = json.loads(metadata["schemaString"])
    change(schema["fields"])
    commit(path, {"metaData": metadata | {"schemaString": json.dumps(schema)}})


def require_feature(path, name):
    features = {"readerFeatures": [name], "writerFeatures": [name]}
    commit(path, {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}})


def test_only_live_rows_are_read(path, rows):
    write(path, {"x": [100, 200], "s": ["old", "old"]})
    before = fingerprint(str(path))
    table = write(path, {"x": [1, 2, 3], "s": ["a", "b", "c"]}, mode="overwrite")
    table.delete("x = 2")
    table.create_checkpoint()
    table.update({"x": "30"}, predicate="x = 3")
    write(path, {"x": [5], "s": ["e"]}, mode="append")
    assert rows(path) == [(1, "a"), (5, "e"), (30, "c")]
    assert relfit.lm("x ~ 1", path).coef["(Intercept)"] == pytest.approx(12)
    assert fingerprint(str(path)) != before
    assert rows(shutil.move(path, path.with_name("moved"))) == [(1, "a"), (5, "e"), (30, "c")]


def test_partition_values_have_the_table_s_types(path, rows):
    columns = {
        "x": [1, 2, 3],
        "zip": ["01067", "1067", None],
        "arm": ["a b/c%20", "NULL", "é"],
        "dose": [0.5, 2.0, None],
        "day": [date(2024, 1, 31), None, date(1, 1, 1)],
        "at": [datetime(2024, 1, 31, 10, tzinfo=UTC)] * 3,
        "price": [Decimal("1.50")] * 3,
    }
    write(path, columns, partition_by=list(columns)[1:])
    assert rows(path) == list(zip(*columns.values(), strict=True))
    assert rows(path, ["zip"], types={"zip": "integer"}).count((1067,)) == 2


def test_added_and_widened_columns(path, rows):
    write(path, {"x": pa.array([1], pa.int32()), "f": pa.array([0.5], pa.float32())})
    require_feature(path, "typeWidening")

    def change(fields):
        fields[0].update(name="X", type="long")
        fields[1].update(type="double")
        fields.append({"name": "new", "type": "string", "nullable": True, "metadata": {}})

    alter(path, change)
    pq.write_table(pa.table({"X": [2**40], "f": [0.1], "new": ["n"]}), path / "more.parquet")
    size = (path / "more.parquet").stat().st_size
    commit(path, {"add": logged(path, "add")[0] | {"path": "more.parquet", "size": size}})
    assert rows(path) == [(1, 0.5, None), (2**40, 0.1, "n")]


@pytest.mark.parametrize("mode", ["name", "id"])
def test_renamed_and_dropped_columns(mode, path, rows):
    columns = {"a": [1], "b": [2], "gone": [3], "k": ["p"]}
    write(path, columns, partition_by="k", configuration={"delta.columnMapping.mode": mode})

    def change(fields):
        fields[0]["name"], fields[1]["name"] = "b", "a"
        fields[2]["metadata"] = {
            "delta.columnMapping.id": 0,
            "delta.columnMapping.physicalName": "col-again",
        }

    alter(path, change)
    assert rows(path, ["a", "b", "gone", "k"]) == [(2, 1, None, "p")]


def test_deletion_vectors(path, values):
    path.mkdir(parents=True)
    table = pa.table({"x": np.arange(200_000)})
    pq.write_table(table, path / "a b.parquet", row_group_size=70_001)
    write(path, table.slice(0, 1), configuration={"delta.enableDeletionVectors": "true"})
    deleted = [0, 7, 65_536, *range(70_000, 140_003), 150_000]
    vector = struct.pack("<I", 1681511377) + BitMap64(deleted).serialize()
    framed = struct.pack(">BI", 1, len(vector)) + vector + struct.pack(">I", zlib.crc32(vector))
    (path / "vector.bin").write_bytes(framed)
    [first] = logged(path, "add")
    added = first | {
        "path": "a%20b.parquet",
        "size": (path / "a b.parquet").stat().st_size,
        "stats": json.dumps({"numRecords": len(table)}),
        "deletionVector": {
            "storageType": "p",
            "pathOrInlineDv": (path / "vector.bin").as_uri(),
            "offset": 1,
            "sizeInBytes": len(vector),
            "cardinality": len(deleted),
        },
    }
    commit(path, {"remove": {"path": first["path"], "dataChange": True}}, {"add": added})
    assert values(path) == {"x": np.delete(np.arange(200_000), deleted).tolist()}


def test_tables_without_rows(path, values):
    write(path, {"x": [1], "k": ["a"]}, partition_by="k").delete()
    assert values(path) == {"x": [], "k": []}


@pytest.mark.parametrize(
    "way", ["T/*/*.parquet", "T/**", "T/*", "T/k=a", "", "**/*.parquet", "link"]
)
def test_no_other_way_in_gives_dead_rows(way, tmp_path):
    for mode in ("error", "overwrite"):
        write(tmp_path / "T", {"x": [1], "k": ["a"]}, partition_by="k", mode=mode)
    if way == "link":
        (tmp_path / "link").symlink_to(tmp_path / "T/k=a")
    with pytest.raises(DataError, match=f'Delta Lake table.*own folder, "{tmp_path}/T"'):
        relfit.read(tmp_path / way)


def test_refusals(path, monkeypatch):
    write(path, {"x": [1]})
    with pytest.raises(DataError, match="sep= does not apply"):
        relfit.read(path, sep=";")
    next(path.glob("*.parquet")).unlink()
    with pytest.raises(DataError, match="which is missing"):
        relfit.read(path)
    require_feature(path, "futureFeature")
    with pytest.raises(DataError, match="futureFeature"):
        relfit.read(path)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(Error, match=r"pip install .*\[delta\]"):
        relfit.read(path)
