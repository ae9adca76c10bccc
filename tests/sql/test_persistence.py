"""A database file keeps tables, rules, materialised versions and models."""

import datetime
import gzip
from pathlib import Path

import duckdb
import numpy as np
import pytest

import relfit
from tests.sql.persistence_kills import survive_kills

SAMPLES = Path(__file__).parent.parent / "samples"
SCRIPT = """
CREATE TABLE start AS SELECT 'it''s' AS "odd ""name", float32(matrix([[1, 2], [3, 4]])) AS m;
CREATE TABLE grown[0] AS FROM start;
CREATE TABLE grown[i:1...$last] AS SELECT "odd ""name", m * $rate AS m FROM grown[i-1];
CREATE TABLE noise[i:0...] AS SELECT uuid() AS id, $day AS day;
MATERIALIZE grown[1...2], noise[0];
CREATE MODEL line OPTIONS (formula = 'y ~ x') AS SELECT x, 2 * x + 1 AS y FROM range(4) t(x)
"""
PARAMETERS = {"last": 9, "rate": 0.5, "day": datetime.date(2024, 1, 31)}


@pytest.fixture
def path(tmp_path):
    with relfit.connect(tmp_path / "work.duckdb") as db:
        db.sql(SCRIPT, PARAMETERS)
    return tmp_path / "work.duckdb"


def kept(db):
    return sorted(
        db.sql("SELECT name || indices::VARCHAR FROM relfit_store.versions")[0].to_pylist()
    )


def check_whole(db):
    assert kept(db) == ["grown[1]", "grown[2]", "noise[0]"]
    assert db.sql("FROM grown[3]").to_pylist() == [
        {'odd "name': "it's", "m": [[0.125, 0.25], [0.375, 0.5]]}
    ]
    assert str(db.sql("FROM grown[2]")["m"].type).count("float") == 1
    assert "1 of them materialised" in db.sql("EXPLAIN FROM grown[3]")[0][0].as_py()
    assert db.sql("FROM noise[0]") == db.sql("FROM noise[0]")
    assert db.sql("SELECT day FROM noise[1]")[0].to_pylist() == [PARAMETERS["day"]]
    prediction = db.sql("FROM ML.PREDICT(MODEL line, (SELECT 10 AS x))")["prediction"]
    assert prediction.to_pylist() == [pytest.approx(21)]


def test_all_is_there_again(path):
    with relfit.connect(path) as db:
        db.sql("SET memory_limit = '1GB'; CREATE TABLE other AS SELECT 1; CHECKPOINT; SET seed = 0")
        check_whole(db)
        assert db.sql("SELECT total(m) FROM grown[2]", {"rate": 1})[0].to_pylist() == [10]


@pytest.mark.parametrize("layout", [1, 2])
def test_the_sample_opens(tmp_path, layout):
    packed = (SAMPLES / f"work-{layout}.duckdb.gz").read_bytes()
    (tmp_path / "work.duckdb").write_bytes(gzip.decompress(packed))
    with relfit.connect(tmp_path / "work.duckdb") as db:
        check_whole(db)


def test_duckdb_reads_every_table_and_a_newer_layout_is_refused(path):
    with duckdb.connect(path) as plain:
        names = plain.sql("SELECT schema_name, table_name FROM duckdb_tables()").fetchall()
        assert all(plain.sql(f"FROM {schema}.{name}").fetchall() for schema, name in names)
        assert len(names) == 8
        plain.sql("UPDATE relfit_store.layout SET version = 3")
    with pytest.raises(relfit.Error, match="Upgrade relfit"):
        relfit.connect(path)


def test_plain_sql_adds_nothing_to_a_file(tmp_path):
    with relfit.connect(tmp_path / "plain.duckdb") as db:
        db.register("given", {"x": [1]})
        db.sql("CREATE TABLE t AS FROM given; SET threads = 1; FROM ML.MODELS")
    with duckdb.connect(tmp_path / "plain.duckdb") as plain:
        assert plain.sql("SELECT table_name FROM duckdb_tables()").fetchall() == [("t",)]


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE start SET m = NULL",
        "CREATE OR REPLACE TABLE start AS SELECT 1",
        "CREATE OR REPLACE TABLE grown[0] AS FROM start",
        "DROP TABLE grown",
    ],
)
def test_a_change_drops_the_versions_that_depend_on_it(path, change):
    with relfit.connect(path) as db:
        db.sql(change)
    with relfit.connect(path) as db:
        assert kept(db) == ["noise[0]"]
        assert len(db.sql("FROM duckdb_tables() WHERE table_name LIKE 'rows%'")) == 1


@pytest.mark.parametrize(
    "script",
    [
        "INSERT INTO start SELECT error('no'), NULL",
        "CREATE TABLE grown[i:5...] AS SELECT 1",
        "MATERIALIZE grown[3...10]",
        "CREATE OR REPLACE MODEL line OPTIONS (formula = 'y ~ z') AS SELECT 1 AS y",
        "BEGIN; DELETE FROM start; DROP TABLE noise; DROP MODEL line; SELECT error('no')",
    ],
)
def test_a_failure_leaves_the_earlier_state(path, script):
    with relfit.connect(path) as db:
        with pytest.raises(relfit.Error):
            db.sql(script)
        if script.startswith("BEGIN"):
            db.sql("ROLLBACK")
        check_whole(db)
    with relfit.connect(path) as db:
        check_whole(db)


def test_two_connections_see_each_others_rules(path):
    with relfit.connect(path) as first, relfit.connect(path) as second:
        first.sql("CREATE TABLE a[0] AS SELECT 1 AS x")
        second.sql("CREATE TABLE b[0] AS SELECT x + 1 FROM a[0]")
        assert first.sql("FROM b[0]")[0].to_pylist() == [2]


def test_spilled_blocks_are_kept_a_piece_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr("relfit.sql.storage.pieces._PIECE_BYTES", 2000)
    matrix = np.arange(1600.0).reshape(40, 40)
    with relfit.connect(tmp_path / "work.duckdb", memory_limit=4000) as db:
        db.register("given", relfit.blocks(matrix, 10, 10))
        db.sql(
            "CREATE TABLE m[i:0...] AS SELECT ROW, COL, MAT * i FROM given; MATERIALIZE m[1...2]"
        )
    with relfit.connect(tmp_path / "work.duckdb") as db:
        found = db.sql("FROM m[2] ORDER BY ROW, COL")[2]
        assert found.to_pylist() == relfit.blocks(2 * matrix, 10, 10)["MAT"].to_pylist()


def test_kills_in_mid_statement(tmp_path):
    assert survive_kills(tmp_path / "work.duckdb", kills=3, seed=0) > 30_000
