"""Rules whose meaning changed after 0.1.0, and the script that made their sample.

With relfit 0.1.0 installed, `python tests/sql/old_rules.py` writes tests/samples/rules-1.duckdb.gz.
Its table `answers` has what that release gave for each rule.
"""

import contextlib
import gzip
import tempfile
from pathlib import Path

import relfit

SAMPLE = Path(__file__).resolve().parents[1] / "samples" / "rules-1.duckdb.gz"
SETUP = """
    CREATE TABLE t AS FROM VALUES
        (0, vector([1, 5]), vector([2, 3]), matrix([[1, 2], [3, 4]]), [1e0, 2e0], [7]),
        (1, vector([9, 2]), vector([2, 3]), matrix([[5, 6], [7, 8]]), NULL, [8]),
        (2, NULL, vector([0, 0]), NULL, [3e0], [9]) AS t(k, v, w, m, floats, ids);
    CREATE MACRO doubled(a) AS 2 * a;
    CREATE MACRO less(a, b) AS a < b;
    CREATE TABLE S[0] AS SELECT 1 AS a, 2 AS b;
    CREATE TABLE S[i:1...] AS SELECT 3 * i AS b, 4 * i AS a;
    CREATE TABLE P[i][j] (j, n) AS SELECT 7, 10 * i + j;
    CREATE TABLE V[0] AS FROM t;
    CREATE TABLE V[i:1...] AS
    SELECT * REPLACE (CASE WHEN v < w THEN v + 1 ELSE w END AS v) FROM V[i-1];
    MATERIALIZE V[2];
"""
UNIONS = [
    "FROM UNION S[0...i]",
    "SELECT u.a, P.* FROM UNION S[0...i]u, UNION P[k:0...1][j:0...k]",
    "FROM UNION P[0...1][i]",
]
PATHS = [
    "SELECT codes.zip, b.zip AS b FROM 'codes.csv' JOIN codes.csv b USING (zip)",
    "SELECT c.zip FROM c: 'codes.csv', (TABLE 'codes.csv') AS d, 'cod*.csv'",
    'WITH "codes.csv" AS (SELECT 1 AS zip) FROM "codes.csv"',
]
TYPED = [
    "FROM V[i + 2]",
    "SELECT k, v < w, (v <= w), v > w AS more, doubled(v) >= (w + 1) * 2 FROM t",
    "SELECT k FROM t WHERE v BETWEEN w - 1 AND w + 1 OR NOT m < m + 1 OR v > [8, 0]",
    "SELECT 'é' AS e, float32(v) NOT BETWEEN float32(w) AND float32(2 * w) AS out FROM t",
    "SELECT (SELECT min(v) FROM V[i]) < -w + $shift AS less, k < 1 FROM t",
    "SELECT v[0], v[k], m[k - i + 1], m[1][k], v[0:1], v[k:], v[:k], m[k:2], ids[0] FROM t",
    "SELECT v[argmax(v)] AS a, v[1:argmax(v)] AS b, v[v[k]::INT:2] AS c FROM t",
    "SELECT list_extract(v, k) AS a, v.list_slice(0, 1) AS b, v[k:2:1] AS c FROM t",
    "SELECT floats + floats, ids + ids AS ids, (floats + [0.5]) + floats AS longer FROM t",
    "SELECT k, random_normal(0, 1), sum(random_integer(99, 3)) AS n FROM t GROUP BY k",
    "SELECT x.v > x.w AS more, count(*) FROM given AS x GROUP BY x.v > x.w",
]
WITH_A_MACRO = "SELECT less(v, w) AS less FROM t"
RULES = [*UNIONS, *PATHS, *TYPED, WITH_A_MACRO]


def answer(db, rule):
    """The rows of a rule's version, as text. It writes a file in the working folder."""
    Path("codes.csv").write_text("zip\n01067\n")
    db.register("given", db.sql("SELECT v, w FROM t"))
    table = db.sql(f"FROM R{RULES.index(rule)}[1]")
    return repr(sorted(map(repr, table.to_pylist())))


def main():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        with relfit.connect(path := Path(folder) / "rules.duckdb") as db:
            db.sql(f"{SETUP} CREATE TABLE answers (rule TEXT, answer TEXT)")
            for k, rule in enumerate(RULES):
                db.sql(f"CREATE TABLE R{k}[i] AS {rule}", {"shift": 4})
                db.sql("INSERT INTO answers VALUES ($r, $a)", {"r": rule, "a": answer(db, rule)})
        SAMPLE.write_bytes(gzip.compress(path.read_bytes(), mtime=0))


if __name__ == "__main__":
    main()
