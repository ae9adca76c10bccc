"""Statements that change tables and settings, and what they and files do to kept versions."""

from uuid import UUID

import numpy as np
import pytest

import relfit
from tests.sql.reading import plan, rows, value

START = """
    CREATE TABLE U (k INT PRIMARY KEY, v VECTOR DEFAULT NULL);
    INSERT INTO U VALUES (1, vector([1, -1])), (2, vector([2, -2]));
    CREATE TABLE T[i] AS SELECT i AS k, vector([i, 10]) AS v;
"""
FIRST, SECOND = (1, [1, -1]), (2, [2, -2])


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("UPDATE U SET v = relu(v) * $n WHERE v[1] > 1", [FIRST, (2, [6, 0])]),
        ("UPDATE U SET v = U.v + T.v FROM T[$n - 1] WHERE T.k = U.k", [FIRST, (2, [4, 8])]),
        ("DELETE FROM U WHERE norm(v) > 2", [FIRST]),
        ("DELETE FROM U USING UNION T[0...1] WHERE T.k = U.k", [SECOND]),
        (
            "WITH q AS (FROM T[3]) INSERT INTO U SELECT k, -v FROM q",
            [FIRST, SECOND, (3, [-3, -10])],
        ),
        ("INSERT INTO U VALUES (3, DEFAULT), (4, ones(1))", [FIRST, SECOND, (3, None), (4, [1])]),
        (
            "INSERT INTO U FROM T[2] ON CONFLICT DO UPDATE SET v = U.v * excluded.v",
            [FIRST, (2, [4, -20])],
        ),
        (
            "INSERT INTO U EXECUTE (FOR j IN 3...4: SELECT v FROM T[2 * j])",
            [FIRST, SECOND, (3, [6, 10]), (4, [8, 10])],
        ),
        (
            "CREATE OR REPLACE TABLE U AS EXECUTE (FOR j IN 0...1: SELECT v FROM T[j])",
            [(0, [0, 10]), (1, [1, 10])],
        ),
        (
            "SET VARIABLE w = (SELECT v FROM T[5]); UPDATE U SET v = v * getvariable('w')",
            [(1, [5, -10]), (2, [10, -20])],
        ),
    ],
)
def test_a_change_can_use_tensors_and_versions(db, change, expected):
    assert rows(db, f"{START}{change}; FROM U ORDER BY 1", n=3) == expected


def test_returning_names_its_columns_as_written(db):
    found = db.sql(START + "DELETE FROM U WHERE k = 2 RETURNING total(v), v")
    assert found.to_pylist() == [{"total(v)": 0, "v": [2, -2]}]


def test_a_change_inside_a_query_drops_the_versions_that_follow_from_it(db):
    db.sql(START + "CREATE TABLE N[0] AS SELECT count(*) FROM U; MATERIALIZE N[0]")
    gone = value(db, "WITH gone AS (DELETE FROM U WHERE k = 1 RETURNING *) SELECT -v FROM gone")
    assert (gone, value(db, "FROM N[0]")) == ([-1, 1], 1)


@pytest.mark.parametrize("reset", ["RESET arrays", "SET SESSION arrays TO DEFAULT"])
def test_reset_gives_a_setting_its_first_value(db, reset):
    assert "on arrays" not in plan(db, START + "SET arrays = false; EXPLAIN FROM T[1]")
    assert "on arrays" in plan(db, f"{reset}; EXPLAIN FROM T[1]")
    assert value(db, "SET threads = 2; RESET threads; SELECT current_setting('threads')") == 1


def test_the_array_engine_yields_to_duckdbs_settings(db):
    db.sql("CREATE TABLE H[i] AS SELECT ones(1) * (i / 2); SET integer_division = true")
    assert value(db, "SET arrays = true; FROM H[3]") == [1]
    assert value(db, "RESET integer_division; FROM H[3]") == [1.5]
    assert "on arrays" in plan(db, "EXPLAIN FROM H[3]")


@pytest.mark.parametrize("source", ["'a.csv'", "read_csv($files)", "'*.csv'", "seen"])
def test_a_version_notices_a_changed_file_and_outlasts_one_that_is_gone(
    tmp_path, monkeypatch, source
):
    monkeypatch.chdir(tmp_path)
    file = tmp_path / "a.csv"
    file.write_text("x\n1\n")
    with relfit.connect("work.duckdb") as db:
        script = f"""CREATE VIEW seen AS FROM 'a.csv';
            CREATE TABLE T[0] AS SELECT sum(x) FROM {source}; MATERIALIZE T[0]"""
        db.sql(script, {"files": ["a.csv"]})
        file.write_text("x\n22\n")
        assert value(db, "FROM T[0]") == 22
        db.sql("MATERIALIZE T[0]")
    file.rename("aside")
    with relfit.connect("work.duckdb") as db:
        assert value(db, "FROM T[0]") == 22
        (tmp_path / "aside").rename(file)
        assert "materialised" in plan(db, "EXPLAIN FROM T[0]")
        file.write_text("x\n333\n")
        assert value(db, "FROM T[0]") == 333


def test_a_version_goes_with_a_registered_table_that_hid_another(tmp_path):
    with relfit.connect(tmp_path / "work.duckdb") as db:
        db.sql("CREATE TABLE base AS SELECT 1 AS x; CREATE TABLE T[0] AS FROM base")
        db.register("base", {"x": [2]})
        assert value(db, "MATERIALIZE T[0]; FROM T[0]") == 2
        assert "materialised" in plan(db, "EXPLAIN FROM T[0]")
    with relfit.connect(tmp_path / "work.duckdb") as db:
        assert value(db, "FROM T[0]") == 1


def test_numpys_times_stay_times_as_parameters(db):
    start, wait = np.datetime64("2020-01-01", "ns"), np.timedelta64(2 * 10**9, "ns")
    assert (
        value(db, "SELECT ($start + $wait)::TEXT", start=start, wait=wait) == "2020-01-01 00:00:02"
    )


def test_a_change_that_has_no_tree_runs_as_it_is_written(db):
    pivot = "PIVOT (SELECT 9 AS k, 'a' AS c) ON c USING count(*)"
    assert (
        value(db, f"{START} WITH p AS ({pivot}) INSERT INTO U (k) SELECT k + a FROM p RETURNING k")
        == 10
    )


def test_a_uuid_is_a_parameter_beside_tensors(db):
    assert value(db, START + "SELECT $id::TEXT FROM T[0]", id=UUID(int=1)) == str(UUID(int=1))
