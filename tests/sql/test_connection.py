"""Plain SQL, registered tables and functions, and interruption."""

import os
import signal
import threading
from contextlib import nullcontext

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import relfit
from relfit import progress
from tests.sql.reading import rows, value


@pytest.mark.parametrize("tensors", ["", "CREATE TABLE other AS SELECT zeros(2) AS v"])
@pytest.mark.parametrize(
    "script",
    [
        "SELECT 1, 1 + 2, [1, 2][1], [1] || [2], exp(1), max(x), 1.5, $$a;b$$ FROM range(2) t(x)",
        "CREATE TABLE t (a INT); INSERT INTO t VALUES (1), (2); DELETE FROM t WHERE a = 1; FROM t",
        "CREATE MACRO sigmoid(x) AS x + 1; SELECT sigmoid(1)",
        "CREATE TABLE t AS SELECT 1 AS a; BEGIN; UPDATE t SET a = 2; ROLLBACK; FROM t",
        "PREPARE q AS SELECT $1::INT AS a; EXECUTE q(5)",
        "CREATE TABLE t (a INT); WITH n AS (SELECT 3) INSERT INTO t FROM n; FROM t",
        "PIVOT (FROM range(2) t(k)) ON k USING count(*)",
        "EXPLAIN SELECT 1",
    ],
)
def test_plain_sql_passes_through(db, tensors, script):
    db.sql(tensors)
    with duckdb.connect() as reference:
        assert db.sql(script) == reference.sql(script).to_arrow_table()


def test_tables_of_every_kind_can_be_registered(db, tmp_path):
    columns = {"a": [1, 2], "b": ["x", "y"]}
    (path := tmp_path / "t.csv").write_text("a;b\n1;x\n2;y\n")
    with duckdb.connect() as other:
        kinds = [columns, pd.DataFrame(columns), pl.DataFrame(columns), pl.LazyFrame(columns)]
        for data in [*kinds, path, relfit.read(path), other.from_arrow(pa.table(columns))]:
            db.register('my "t"', data)
            assert rows(db, 'FROM "my ""t"""') == [(1, "x"), (2, "y")]
    with pytest.raises(relfit.Error, match=r"absent\.csv"):
        db.register("t", tmp_path / "absent.csv")


def test_a_rule_sees_each_change_to_a_table(db):
    db.sql("CREATE TABLE T[i:0...] AS SELECT total(sum(VEC)) FROM B")
    db.register("B", relfit.blocks(np.ones(4), 2))
    assert value(db, "MATERIALIZE T[0]; FROM T[0]") == 4
    db.register("b", relfit.blocks(np.ones(6, np.float32), 3))
    assert value(db, "MATERIALIZE T[0]; FROM T[0]") == 6
    assert value(db, "INSERT INTO B SELECT 2, VEC * 2 FROM B LIMIT 1; FROM T[0]") == 12
    assert value(db, "CREATE OR REPLACE TABLE B AS SELECT ones(9) AS VEC; FROM T[0]") == 9


def test_a_collation_is_respected(db):
    db.sql("CREATE TABLE S (s TEXT COLLATE NOCASE); INSERT INTO S VALUES ('a'), ('A')")
    assert rows(db, "SELECT sum(ones(1)) FROM S GROUP BY s") == [([2],)]
    db.sql("""CREATE MACRO folded(x) AS x::TEXT COLLATE NOCASE; CREATE TABLE P AS
        FROM (VALUES ('a'), ('A')) t(p); CREATE VIEW V AS SELECT folded(p) AS s FROM P""")
    for source in (
        "V",
        "(FROM S)",
        "(SELECT folded(p) AS s FROM P)",
        "(SELECT unnest([s]) s FROM S)",
    ):
        assert rows(db, f"SELECT sum(ones(1)) FROM {source} GROUP BY s") == [([2],)]


def test_a_version_has_no_collation_in_any_frame(db):
    db.sql("""CREATE TABLE S (s TEXT COLLATE NOCASE); INSERT INTO S VALUES ('a'), ('A');
        CREATE TABLE T[i] AS FROM S; CREATE TABLE N[i] AS SELECT count(DISTINCT s) FROM T[i]""")
    assert rows(db, "FROM UNION N[0...3]") == [(2,)] * 4


def test_a_file_keeps_plain_tables_with_their_tensors(tmp_path):
    with relfit.connect(tmp_path / "work.duckdb") as db:
        db.sql("""CREATE TABLE T[i:0...] AS SELECT ones(2) * i AS v; CREATE TABLE kept (v VECTOR);
            BEGIN; INSERT INTO kept FROM T[3]; INSERT INTO kept VALUES (relu(ones(2))); COMMIT""")
    with relfit.connect(tmp_path / "work.duckdb") as db:
        assert value(db, "SELECT sum(v) FROM kept") == [4, 4]
    with duckdb.connect(tmp_path / "work.duckdb") as plain:
        assert plain.sql("SELECT count(v) FROM kept").fetchall() == [(2,)]
    with pytest.raises(relfit.Error, match="closed"):
        db.sql("SELECT 1")


def test_a_users_function(either_db):
    either_db.register_function("softplus", lambda x: np.log1p(np.exp(x)))
    either_db.register_function("head", lambda v, n: v[:n], "(n),int->(m)")
    query = (
        "SELECT softplus(0), softplus(zeros(1, 2)), sum(head(vector([1, 2, 3]), 2)) FROM range(40)"
    )
    assert rows(either_db, query) == [(np.log(2), [[np.log(2)] * 2], [40, 80])]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda v: v[:1], "gave a vector of 1, but its signature promises a vector of 2"),
        (lambda v: v.fill(0), "read-only"),
        (lambda v: None, "not numbers"),
        (lambda v: 1 // 0, "ZeroDivisionError"),
    ],
)
def test_a_users_function_is_checked(db, function, message):
    db.register_function("f", function, "(n)->(n)")
    with pytest.raises(relfit.Error, match=rf"in T\[0\]: f .*{message}"):
        db.sql("CREATE TABLE T[0] AS SELECT f(ones(2)); FROM T[0]")


@pytest.mark.parametrize(
    ("name", "signature"), [("exp", None), ("sum", None), ("f", "(n)"), ("a b", None)]
)
def test_a_bad_function_is_refused(db, name, signature):
    with pytest.raises(relfit.Error):
        db.register_function(name, np.sin, signature)


def test_ctrl_c_between_kernels_leaves_the_connection_usable(either_db):
    def step(v):
        if v[0] == 5 and not stopped:
            stopped.append(True)
            signal.raise_signal(signal.SIGINT)
        return v

    stopped = []
    either_db.register_function("step", step, "(n)->(n)")
    either_db.sql("""CREATE TABLE T[0] (v) AS SELECT zeros(1);
        CREATE TABLE T[i:1...] (v) AS SELECT v + step(v) * 0 + 1 FROM T[i-1]; MATERIALIZE T[2]""")
    with pytest.raises(KeyboardInterrupt):
        either_db.sql("MATERIALIZE T[9]")
    assert rows(either_db, "FROM T[2] UNION ALL FROM T[9]") == [([2],), ([9],)]
    assert rows(either_db, "SHOW TABLES") == []


def test_ctrl_c_inside_duckdb_leaves_the_connection_usable(db):
    db.sql("CREATE TABLE T[i:0...] AS SELECT max(hash(k)) FROM range(i) r(k); FROM T[1]")
    timer = threading.Timer(0.3, signal.raise_signal, [signal.SIGINT])
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        db.sql("FROM T[1000000000000]")
    assert value(db, "SELECT count(*) FROM T[5]") == 1


@pytest.mark.skipif(os.name == "nt", reason="there os.kill ends the process")
def test_ctrl_c_stops_tensor_functions_on_duckdbs_other_threads():
    with relfit.connect(threads=2) as db:
        db.sql("SET arrays = false; SELECT total(ones(2) * 3)")
        for _ in range(4):
            threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
            with pytest.raises(KeyboardInterrupt):
                db.sql("SELECT sum(total(ones(2) * range)) FROM range(10000000000)")
        assert value(db, "SELECT total(ones(2))") == 2


def test_progress_counts_every_version(db):
    totals, done = [], []
    db.sql("CREATE TABLE T[0] AS SELECT 1; CREATE TABLE T[i:1...] AS FROM T[i-1]")
    with progress.shown_on(lambda _, total: totals.append(total) or nullcontext(done.append)):
        db.sql("MATERIALIZE T[999]")
    assert totals == [sum(done)] == [1000]
    assert len(done) > 1
