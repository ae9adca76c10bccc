"""A tensor operation means the same wherever it stands, or is refused there."""

import pytest

import relfit
from tests.sql.reading import rows, value


@pytest.fixture(params=["TABLE", "VIEW"])
def db(request, db):
    db.register("given", {"k": ["a", "a"], "n": [1, 3], "list": [[1.0, 5.0], [3.0, 2.0]]})
    db.sql(f"CREATE {request.param} t AS SELECT k, n, vector(list) AS v FROM given")
    return db


@pytest.mark.parametrize(
    "script",
    [
        "CREATE MACRO m() AS TABLE SELECT max(v) FROM t; FROM m()",
        "CREATE MACRO m(name) AS TABLE SELECT max(v) FROM query_table(name); FROM m(t)",
        "CREATE MACRO m() AS (SELECT max(v) FROM t); SELECT m()",
        "CREATE MACRO m() AS TABLE SELECT max(v) FROM t;"
        "CREATE MACRO o() AS TABLE FROM m(); CREATE TABLE R[0] AS FROM o(); FROM R[0]",
        "CREATE MACRO m() AS TABLE SELECT DISTINCT max(v) OVER () FROM t; FROM m()",
        "CREATE MACRO m(a, lo := vector([3, 3])) AS greatest(a, lo);SELECT m(v) FROM t WHERE n = 1",
        "CREATE MACRO m(a, b DOUBLE) AS greatest(a, b); SELECT m(v, 3) FROM t WHERE n = 1",
        "CREATE MACRO m(a) AS (SELECT max(greatest(a, v)) FROM t u WHERE n = 3);"
        "SELECT m(v) FROM t WHERE n = 1",
        "CREATE MACRO m(a) AS [greatest(x, a) FOR x IN [ones(2) * 3]][1];"
        "SELECT m(v) FROM t WHERE n = 1",
        "SELECT a FROM (PIVOT (SELECT k, v FROM t) ON k IN ('a') USING max(v))",
        "SELECT max(COLUMNS('v')) FROM t",
        "SELECT max(s.inside) FROM (SELECT {'inside': v} AS s FROM t)",
        "SELECT max(#3) FROM t",
        "SELECT max(t.v) FROM t NATURAL JOIN t u",
        "SELECT max(w) FROM t, LATERAL (SELECT v AS w)",
        "SELECT max(w) FROM (SELECT unnest([v]) AS w FROM t)",
        "SELECT max(w) FROM (SELECT v AS w FROM t UNION ALL BY NAME SELECT 1 AS other)",
        "WITH RECURSIVE r(w, step) AS (SELECT v, 0 FROM t WHERE n = 1 UNION ALL "
        "SELECT greatest(w, 3), 1 FROM r WHERE step = 0) SELECT w FROM r WHERE step = 1",
        "CREATE TABLE u AS FROM t WHERE n = 1; UPDATE u SET v = greatest(v, 3) RETURNING v",
        "CREATE TABLE u (k INT PRIMARY KEY, v VECTOR); INSERT INTO u VALUES (1, vector([1, 5]));"
        "INSERT INTO u VALUES (1, vector([3, 2])) "
        "ON CONFLICT DO UPDATE SET v = greatest(v, excluded.v); SELECT v FROM u",
    ],
)
def test_an_extreme_works_by_element(db, script):
    assert value(db, script) == [3, 5]


@pytest.mark.parametrize(
    "script",
    [
        "PIVOT (SELECT k, max({0}) OVER () m FROM t) ON k USING first(m)",
        "PIVOT t ON k USING max(DISTINCT greatest({0}, {0}))",
        "PIVOT t ON k USING max({0})",
        "PIVOT t ON k IN (SELECT 'a'), n > 1 USING first({0} < {0})",
        "SELECT max(a) FROM (PIVOT t ON k USING first({0}))",
        "CREATE TABLE R[0] AS PIVOT t ON k USING min(k), max({0}); FROM R[0]",
        "PREPARE p AS SELECT max({0}) FROM t WHERE k = ?; EXECUTE p('a')",
        "CREATE TABLE u AS SELECT {0} FROM t; MERGE INTO u USING (SELECT max({0}) m FROM t) s "
        "ON false WHEN NOT MATCHED THEN INSERT VALUES (s.m); FROM u",
        "CREATE TABLE u AS FROM t; MERGE INTO u USING t USING (n) "
        "WHEN MATCHED AND u.k = 'a' THEN UPDATE SET k = 'b', {0} = least(u.{0}, t.{0}); FROM u",
        "CREATE MACRO m(a INT) AS a, (a) AS max(a); SELECT m({0}) FROM t",
    ],
)
def test_what_duckdb_would_take_in_the_order_of_lists_is_refused(db, script):
    db.sql("BEGIN")
    assert len(db.sql(script.format("n").replace("R[", "S[").replace("E p", "E q")))
    db.sql("ROLLBACK")
    with pytest.raises(relfit.SqlError, match=r"cannot work (by element|on tensors)"):
        db.sql(script.format("v"))


def test_a_merge_may_move_tensors(db):
    db.sql("""CREATE TABLE u AS SELECT 1 AS n, zeros(2) AS v;
        MERGE INTO u USING t ON u.n = t.n
        WHEN MATCHED AND t.n <= 1 THEN UPDATE SET v = t.v
        WHEN NOT MATCHED THEN INSERT VALUES (greatest(t.n, 4), t.v)""")
    assert rows(db, "FROM u ORDER BY n") == [(1, [1, 5]), (4, [3, 2])]


def test_a_users_own_name_comes_first(db):
    db.register_function("diag", lambda x: x + 1)
    db.sql("CREATE MACRO gather(x) AS x * 2")
    assert value(db, "SELECT gather(diag(v)) FROM t WHERE n = 1") == [4, 12]


def test_an_error_on_arrays_is_not_tried_again_on_duckdb(db):
    calls = []
    db.register_function("fragile", lambda x: calls.append(x) or 1 / 0)
    with pytest.raises(relfit.Error, match="fragile failed: ZeroDivisionError"):
        db.sql("SELECT fragile(ones(1))")
    assert len(calls) == 1
