"""Parquet as other systems encode it."""

import subprocess
import sys
from datetime import date, datetime

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import relfit
from relfit.errors import DataError

TEXTS = [f"text number {i}" for i in range(3000)]


def test_duckdb_s_version_2(tmp_path, values):
    rows = (
        "SELECT 'text number ' || i AS s, i, i / 7 AS f, (i % 2)::TEXT AS k FROM range(3000) t (i)"
    )
    duckdb.sql(f"COPY ({rows}) TO '{tmp_path}/t.parquet' (PARQUET_VERSION v2)")
    assert values(tmp_path / "t.parquet") == duckdb.sql(rows).to_arrow_table().to_pydict()


@pytest.mark.parametrize("encoding", ["PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_every_encoding_of_text(encoding, tmp_path, values):
    table = pa.table({"s": [*TEXTS, None]})
    pq.write_table(table, tmp_path / "t", use_dictionary=False, column_encoding=encoding)
    assert values(tmp_path / "t") == {"s": [*TEXTS, None]}


@pytest.mark.parametrize("store_schema", [False, True])
def test_int96_timestamps_far_from_today(store_schema, tmp_path, values):
    moments = [datetime(9999, 12, 31), datetime(1, 1, 1), datetime(1969, 12, 31, 1, 2, 3, 4), None]
    options = {"use_deprecated_int96_timestamps": True, "store_schema": store_schema}
    pq.write_table(pa.table({"t": moments}), tmp_path / "t", **options)
    assert values(tmp_path / "t") == {"t": moments}


@pytest.mark.parametrize(
    ("version", "legacy", "julian"),
    [("2.4.8", [], "day at"), ("3.0.1", [], "at"), ("3.5.0", ["DateTime"], "day"), ("4.0", [], "")],
)
def test_spark_s_julian_dates(version, legacy, julian, tmp_path, values):
    dates = [date(1, 1, 1), date(1000, 3, 1), date(1582, 10, 4), date(1582, 10, 15)]
    # The Julian day numbers of those dates in the hybrid calendar, less that of 1970.
    hybrid = [number - 2_440_588 for number in (1_721_424, 2_086_368, 2_299_160, 2_299_161)]
    gregorian = [(each - date(1970, 1, 1)).days for each in dates]
    day, at = (hybrid if name in julian else gregorian for name in ("day", "at"))
    table = pa.table(
        {
            "day": pa.array(day, pa.date32()),
            "at": pa.array(at, pa.date32()).cast(pa.timestamp("us")),
        },
        metadata={"org.apache.spark.version": version}
        | {f"org.apache.spark.legacy{each}": "" for each in legacy},
    )
    pq.write_table(table, tmp_path / "t", use_deprecated_int96_timestamps=True)
    read = values(tmp_path / "t")
    assert read["day"] == [moment.date() for moment in read["at"]] == dates


def test_a_whole_file_is_not_called_damaged(tmp_path, write, values):
    pl.DataFrame({"x": pl.Series([1], dtype=pl.Int128)}).write_parquet(tmp_path / "wide.parquet")
    with pytest.raises(DataError, match="a feature that Arrow lacks"):
        values(tmp_path / "wide.parquet")
    with pytest.raises(DataError, match="which is encrypted"):
        values(write(b"PARE" + bytes(20) + b"\x08\x00\x00\x00PARE", "secret.parquet"))


@pytest.mark.parametrize("polars_installed", [True, False])
def test_levels_from_polars(polars_installed, tmp_path, monkeypatch):
    enum = pl.Series(["high", "low", "high"], dtype=pl.Enum(["low", "mid", "high"]))
    frame = pl.DataFrame({"enum": enum, "free": pl.Series(["z", "B", "a"], dtype=pl.Categorical)})
    frame.write_parquet(tmp_path / "t.parquet", row_group_size=1)
    frame.write_parquet(tmp_path / "parts", partition_by="enum")
    forms = [tmp_path / "t.parquet", tmp_path / "parts"]
    if polars_installed:
        forms += [frame, frame.lazy(), frame.to_arrow(), frame.to_dict()]
    else:
        monkeypatch.setitem(sys.modules, "polars", None)
    for source in map(relfit.read, forms):
        assert source.levels("enum") == ["low", "mid", "high"]
        assert source.levels("free") == ["a", "B", "z"]


def test_a_described_categorical_is_not_taken_for_one_of_polars():
    column = pa.array(["z", "a"]).dictionary_encode()
    schema = pa.schema([pa.field("g", column.type, metadata={"unit": "grade"})])
    assert relfit.read(pa.table([column], schema=schema)).levels("g") == ["z", "a"]


def test_one_file_loads_no_large_library(tmp_path):
    pq.write_table(pa.table({"x": [1], "s": pa.array(["a"]).dictionary_encode()}), tmp_path / "t")
    script = (
        "import sys, relfit; s = relfit.read(sys.argv[1]); list(s.batches()); s.levels('s');"
        "print({'pandas', 'polars', 'botocore', 'pyarrow.dataset'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, tmp_path / "t"]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "set()\n"
