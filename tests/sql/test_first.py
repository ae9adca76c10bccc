"""FIRST and check_values."""

import tracemalloc
from collections import Counter

import numpy as np
import pytest

import relfit
from relfit import SqlError
from tests.sql.reading import plan, rows, value

COUNTING = """
    CREATE TABLE T[0] (n) AS SELECT 0;
    CREATE TABLE T[i:1...] (n) AS SELECT n + i FROM T[i-1];
    CREATE TABLE D[i:0...] (n) AS SELECT 2 * n FROM T[i];
"""
# T[i] is i (i + 1) / 2, so this is 4.
FOUR = "FIRST i IN 0...99 WHERE (SELECT n >= 10 FROM T[i])"


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (f"FROM T[{FOUR}]", [10]),
        (f"FROM D[({FOUR}) - 1]", [12]),
        (f"FROM T[least({FOUR}, 3)]", [6]),
        (f"FROM UNION T[2...{FOUR}]", [3, 6, 10]),
        (f"FROM UNION T[{FOUR}...5]", [10, 15]),
        (f"EXECUTE (FOR j IN 3...{FOUR}: FROM T[j])", [6, 10]),
        (f"FROM T[FIRST j IN ({FOUR})... WHERE j::INT % 3 = 0]", [21]),
        (f"FROM T[FIRST j IN 0...9 WHERE (FROM D[j]) > (FROM T[{FOUR}])]", [6]),
        (f"CREATE TABLE kept AS FROM T[{FOUR}]; FROM kept", [10]),
        (f'CREATE TABLE x AS SELECT 1; UPDATE x SET "1" = (FROM T[{FOUR}]); FROM x', [10]),
        (f"MATERIALIZE T[{FOUR}], D[0...{FOUR}]; FROM D[4]", [20]),
        (f"CREATE TABLE best[0] AS FROM T[{FOUR}]; FROM best[0]", [10]),
        ("FROM T[FIRST i IN 7...7 WHERE true]", [28]),
        ("FROM T[FIRST i IN 0...9 WHERE nullif(i, 0) < 5]", [1]),
        ("FROM T[FIRST i IN 0...$last WHERE EXISTS (FROM T[i] WHERE n > $last)]", [21]),
        ("FROM T[FIRST i IN 0...9 WHERE (SELECT sum(n) > 15 FROM UNION T[0...i])]", [10]),
        ("EXECUTE (FOR j IN 1...3: FROM T[FIRST i IN 0...9 WHERE (FROM T[i]) > 2*j])", [3, 6, 10]),
        ("EXECUTE (FOR first IN 1...2: FROM T[first] WHERE first NOT IN (2))", [1]),
    ],
)
def test_first_is_an_index(db, script, expected):
    assert [row[-1] for row in rows(db, COUNTING + script, last=20)] == expected


def test_every_answer_of_a_long_search(db):
    db.sql(COUNTING)
    search = "FIRST i IN 0...60 WHERE (SELECT n >= j * (j + 1) / 2 FROM T[i])"
    found = rows(db, f"EXECUTE (FOR j IN 0...60: FROM T[{search}])")
    assert found == [(j, j * (j + 1) // 2) for j in range(61)]


@pytest.mark.parametrize(
    "later",
    [
        "",
        "CREATE TABLE T[i:6...] AS SELECT error('too far')::INT AS n",
        "CREATE TABLE T[i:6...] AS FROM nowhere[i]",
        "CREATE TABLE T[i:6...] AS FROM T[i]",
        "CREATE TABLE T[i:6...] AS FROM T[i+1]",
        "CREATE TABLE T[i:6...] AS SELECT $unknown",
        "CREATE TABLE T[i:6...] AS FROM T[FIRST j IN 0...1 WHERE error('too far')]",
    ],
)
def test_what_lies_past_the_answer_does_not_matter(either_db, later):
    either_db.sql(f"SET max_versions = 500; CREATE TABLE T[i:0...5] AS SELECT i AS n; {later}")
    assert value(either_db, "FROM T[FIRST i IN 0...99 WHERE (FROM T[i]) = 5]") == 5
    with pytest.raises(SqlError):
        either_db.sql("FROM T[FIRST i IN 0...99 WHERE (FROM T[i]) = 6]")


@pytest.fixture
def steps(db):
    """How often each version of W is computed. W[i] is a vector of i's."""
    counts = Counter()
    db.register_function("step", lambda v: counts.update([int(v[0]) + 1]) or v + 1, "(n)->(n)")
    db.sql("""
        CREATE TABLE W[0] (w) AS SELECT zeros(3);
        CREATE TABLE W[i:1...] (w) AS SELECT step(w) FROM W[i-1];
        CREATE TABLE size[i:0...] (s) AS SELECT total(w) / 3 FROM W[i];
        CREATE TABLE twice[i:0...] (w) AS SELECT 2 * w FROM W[i];
    """)
    return counts


@pytest.mark.parametrize(
    ("script", "last"),
    [
        ("FROM W[{at}]", 200),
        ("FROM W[({at}) - 2], twice[{at}]", 200),
        ("MATERIALIZE W[{at}], size[1...{at}]", 200),
        ("FROM UNION size[1...{at}]", 200),
        ("FROM twice[FIRST i IN 1...999 WHERE (FROM size[i+2]) > 101]", 102),
        ("FROM W[30 * FIRST i IN 1...999 WHERE (FROM size[30*i]) > 400]", 420),
    ],
)
def test_each_version_is_computed_once_and_none_past_the_answer(db, steps, script, last):
    db.sql(script.format(at="FIRST i IN 1...999 WHERE (SELECT s >= 200 FROM size[i])"))
    assert steps == Counter(range(1, last + 1))


def test_a_search_that_looks_far_back_takes_linear_time(db, steps):
    db.sql("FROM W[FIRST i IN 0... WHERE (FROM size[i]) - (FROM size[i // 2]) >= 1500]")
    assert max(steps) == 2999
    assert steps.total() < 4 * 2999


def test_a_rule_may_search_at_each_step(db, steps):
    db.sql("""
        CREATE TABLE X[0] (w) AS SELECT zeros(1);
        CREATE TABLE Y[i:1...][0] (w) AS FROM X[i-1];
        CREATE TABLE Y[i:1...][j:1...] (w) AS SELECT step(w) FROM Y[i][j-1];
        CREATE TABLE X[i:1...] (w) AS
        SELECT greatest(old.w, new.w) FROM X[i-1] AS old,
            Y[i][FIRST j IN 1...9 WHERE (SELECT total(w) % 3 = 0 FROM Y[i][j])] AS new
    """)
    assert value(db, "FROM X[120]") == [360]
    assert steps == Counter(range(1, 361))
    steps.clear()
    assert value(db, "FROM X[FIRST i IN 0...99 WHERE (SELECT total(w) > 50 FROM X[i])]") == [51]
    assert steps == Counter(range(1, 52))


def test_memory_does_not_grow_with_the_steps(db):
    db.sql("""
        CREATE TABLE W[0] (w) AS SELECT zeros(100000);
        CREATE TABLE W[i:1...] (w) AS SELECT w + 1 FROM W[i-1]
    """)
    script = "SELECT w[9] FROM W[FIRST i IN 0...999 WHERE (SELECT total(w) = 1e5 * $n FROM W[i])]"
    assert value(db, script, n=10) == 10
    tracemalloc.start()
    try:
        assert value(db, script, n=200) == 200
        assert tracemalloc.get_traced_memory()[1] < 10 * 800_000
    finally:
        tracemalloc.stop()


def test_a_kept_version_follows_from_its_rules_conditions(tmp_path):
    search = "FIRST i IN 0...99 WHERE (FROM D[i]) > (FROM goal[0]) + $more"
    with relfit.connect(tmp_path / "a.duckdb") as db:
        db.sql(f"{COUNTING} CREATE TABLE bar AS SELECT 9 AS n; CREATE TABLE goal[0] AS FROM bar")
        db.sql(f"CREATE TABLE best[0] AS FROM T[{search}]; MATERIALIZE best[0]", {"more": 1})
    with relfit.connect(tmp_path / "a.duckdb") as db:
        assert value(db, "FROM best[0]") == 6
        assert value(db, "FROM best[0]", more=5) == 10
        assert value(db, "UPDATE bar SET n = 25; FROM best[0]") == 15


def test_a_condition_reads_files_and_models(db, tmp_path):
    (tmp_path / "line.csv").write_text("x;y\n0;0,5\n1;2,5\n2;4,5\n")
    db.sql(f"{COUNTING} CREATE MODEL m OPTIONS (formula = 'y ~ x') AS FROM '{tmp_path}/line.csv'")
    predicted = "SELECT prediction FROM ML.PREDICT(MODEL m, (SELECT n AS x FROM T[i]))"
    search = f"FIRST i IN 0...9 WHERE ({predicted}) > (SELECT sum(y) FROM '{tmp_path}/line.csv')"
    assert value(db, f"FROM T[{search}]") == 6
    assert rows(db, f"EXECUTE (FOR j IN 3...{search}: SELECT 1)") == [(3, 1)]


def test_explain_runs_no_search_and_analyze_shows_it(db, steps):
    script = "FROM W[FIRST i IN 1...99 WHERE (FROM size[i]) = 20]"
    assert "FIRST i IN 1...99 is taken to be 1" in plan(db, f"EXPLAIN {script}")
    assert not steps
    analysis = plan(db, f"EXPLAIN ANALYZE {script}")
    assert "FIRST i IN 1...99 is 20" in analysis
    assert "W[i:1...]: 20 versions, on arrays" in analysis
    assert "FIRST i IN 1...99: 20 versions, on arrays" in analysis


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("FROM T[FIRST i IN 0...30 WHERE (FROM T[i]) < 0]", "holds for no i from 0 to 30"),
        ("FROM T[FIRST i IN 3...2 WHERE true]", "no index to try"),
        ("SET max_versions = 99; FROM T[FIRST i IN 0... WHERE i < 0]", "has come to i = 99"),
        ("FROM T[FIRST i WHERE true]", "write FIRST i IN"),
        ("FROM T[FIRST i IN 0...3]", "expected WHERE"),
        ("FROM T[FIRST i IN 0...3 WHERE]", "expected a condition"),
        ("FROM T[FIRST i IN 0...3 WHERE n > 1]", r'(?s)for i = 0: .*"n".*column 31'),
        ("CREATE TABLE U[0] AS FROM T[FIRST i IN 0...3 WHERE 1 +]", "syntax error"),
        ("CREATE TABLE U[0...FIRST i IN 0...3 WHERE true] AS SELECT 1", "a rule defines"),
        ("CREATE TABLE U[i] AS FROM T[FIRST i IN 0...3 WHERE true]", "already in use"),
        ("CREATE TABLE U[0] AS FROM T[FIRST i IN 0...3 WHERE (FROM U[0])]; FROM U[0]", "a cycle"),
        (
            """SET max_versions = 20000;
            CREATE TABLE U[i] AS FROM T[FIRST j IN 0...3 WHERE (FROM U[i+1])]; FROM U[0]""",
            "waits for ever more searches",
        ),
    ],
)
def test_searches_that_fail(db, script, message):
    db.sql(COUNTING)
    with pytest.raises(SqlError, match=message):
        db.sql(script)
    assert value(db, "FROM T[3]") == 6


@pytest.mark.parametrize(
    ("query", "problem"),
    [
        ("SELECT i AS x WHERE i != 7", "is empty"),
        ("SELECT nullif(i, 7) AS x", "holds NULL in its column x"),
        ("SELECT 1 AS k, nullif(i, 7)::TEXT AS x", "holds NULL in its column x"),
        ("SELECT 1 / (7 - i) AS x", "holds infinity in its column x"),
        ("SELECT sqrt(vector([1, 6 - i])) AS x", "holds NaN in its column x"),
        ("SELECT float32(ones(2, 2)) / (7 - i) AS x", "holds infinity in its column x"),
        ("SELECT {'a': [1, nullif(i, 7)]} AS x", "holds NULL in its column x"),
        ("SELECT MAP {'a': 1 / (i - 7)} AS x", "holds infinity in its column x"),
    ],
)
def test_check_values_names_the_first_bad_version(either_db, query, problem):
    either_db.sql(f"""
        CREATE TABLE B[i] AS {query};
        CREATE TABLE C[0] (n) AS SELECT 0;
        CREATE TABLE C[i:1...] (n) AS SELECT n + (SELECT count(*) FROM B[i]) FROM C[i-1];
        FROM C[9]; SET check_values = true
    """)
    assert rows(either_db, "SELECT n, NULL FROM C[6]") == [(6, None)]
    for script in "FROM C[9]", "FROM C[FIRST i IN 0...9 WHERE (FROM C[i]) < 0]":
        with pytest.raises(SqlError, match=rf"B\[7\] {problem}, and check_values is on"):
            either_db.sql(script)
    either_db.sql("RESET check_values; FROM C[9]")


def test_check_values_changes_no_answer(db):
    db.register("start", {"w": np.ones((3, 4))})
    db.sql("""
        CREATE TABLE W[0] AS FROM start;
        CREATE TABLE W[i:1...] AS SELECT w - 0.5 * w AS w FROM W[i-1];
        MATERIALIZE W[2]; SET check_values = true
    """)
    assert value(db, "SELECT SUM(total(w)) FROM W[10]") == 12 / 2**10
