"""Each relational operator runs on arrays, and gives the rows that DuckDB gives."""

import numpy as np
import pytest

import relfit
from tests.sql.reading import plan, rows

QUERIES = [
    # Windows
    "SELECT id, x / sum(x) OVER (PARTITION BY k), v - avg(v) OVER (PARTITION BY k, s) FROM a",
    "SELECT id, max(x) OVER (), min(x) OVER (PARTITION BY k), count(x) OVER () FROM a",
    "SELECT id, sum(v) FILTER (x > 0) OVER (PARTITION BY k), max(v) OVER (PARTITION BY s) FROM a",
    "SELECT id, row_number() OVER (PARTITION BY k ORDER BY x DESC, s NULLS FIRST, id) FROM a",
    "SELECT id, rank() OVER (ORDER BY k), sum(id) OVER (PARTITION BY k ORDER BY id) FROM a",
    "SELECT id, v - lag(v) OVER (PARTITION BY k ORDER BY id), lead(x, 2) OVER (ORDER BY id) FROM a",
    "SELECT id, first_value(v IGNORE NULLS) OVER (PARTITION BY k ORDER BY id DESC) FROM a",
    "SELECT id, avg(v) OVER (PARTITION BY k ORDER BY id ROWS 2 PRECEDING) FROM a",
    "SELECT k, sum(v) / sum(sum(id)) OVER () FROM a GROUP BY k",
    "SELECT id FROM a QUALIFY row_number() OVER (PARTITION BY k ORDER BY x, id DESC) = 1",
    "SELECT id FROM a QUALIFY row_number() OVER (PARTITION BY s ORDER BY x DESC, id) <= 2",
    "SELECT id, total(v) AS t FROM a QUALIFY t = max(t) OVER (PARTITION BY k) AND id > 1",
    # Groups
    "SELECT k, sign(v), count(*) FROM a GROUP BY ALL",
    "SELECT sign(v), round(x), sum(v) FROM a GROUP BY 1, 2",
    "SELECT a.id, a.v + sum(b.v), a.x FROM a JOIN b USING (k) GROUP BY a.id, a.v, a.x",
    "SELECT k % 2 AS odd, sum(v) AS v FROM a GROUP BY odd HAVING total(v) > 0",
    "SELECT k, arg_min(v, id), arg_max(id, total(v)), count(*) FILTER (x > 0) FROM a GROUP BY k",
    "SELECT k, median(total(v)), count(DISTINCT s), last(v ORDER BY id) FROM a GROUP BY k",
    "SELECT k, matrix(list(v ORDER BY id DESC)) FROM a WHERE v IS NOT NULL GROUP BY k",
    "SELECT k, vector(list(id * 2 ORDER BY s, id)) FROM a GROUP BY k",
    "SELECT sum(v), count(*), min(x), stddev(id), vector(list(x)) FROM a WHERE id < 0",
    "SELECT DISTINCT k, sign(v) FROM a",
    "SELECT DISTINCT ON (k) k, v FROM a ORDER BY k, id DESC",
    "SELECT k, sign(v) FROM a UNION SELECT k, sign(v) FROM b",
    # Joins
    "SELECT a.id, b.v FROM a LEFT JOIN b ON a.k = b.k AND total(a.v) < total(b.v) AND a.id > 2",
    "SELECT k, a.v + b.v FROM a RIGHT JOIN b USING (k, s)",
    "SELECT a.id, b.one FROM a LEFT JOIN (SELECT 1 AS one, id FROM b) b ON a.id < b.id",
    "SELECT * FROM (SELECT k, v FROM a) NATURAL JOIN (SELECT k, id FROM b)",
    "SELECT id FROM a SEMI JOIN b ON a.k = b.k AND a.x < b.x",
    "SELECT id FROM a ANTI JOIN b USING (k)",
    "SELECT a.id, c.id FROM a, b c, b WHERE a.id = b.id + 1 AND b.k = c.k",
    # Subqueries
    "SELECT id, (SELECT b.id FROM b ORDER BY norm(a.v - b.v), b.id LIMIT 1) FROM a",
    "SELECT id, (SELECT sum(b.v) * a.id + count(*) FROM b WHERE b.k = a.k) FROM a",
    "SELECT id, (SELECT v FROM b WHERE b.id = a.id + 3), (SELECT a.v * 2) FROM a",
    "SELECT id, k IN (SELECT k FROM b), k NOT IN (SELECT id FROM b WHERE id < 0) FROM a",
    "SELECT id FROM a WHERE EXISTS (FROM b WHERE b.s = a.s AND b.x > a.x)"
    "OR EXISTS (FROM b LIMIT 0)",
    "SELECT a.id, n.* FROM a, (SELECT b.id FROM b WHERE b.k != a.k ORDER BY id LIMIT 2 OFFSET 1) n",
    "SELECT a.id, n.* FROM a LEFT JOIN (SELECT s, sum(v) FROM b WHERE b.k = a.k GROUP BY s) n"
    " ON true",
    "WITH c AS (SELECT k, v * 2 AS w FROM a) SELECT c.w + d.w FROM c JOIN c d USING (k)",
    # Order
    "SELECT id, v FROM a ORDER BY x DESC NULLS FIRST, s, id LIMIT 5 OFFSET 2",
    "SELECT id FROM a ORDER BY total(v), id LIMIT 1",
    "SELECT s, id FROM a ORDER BY ALL DESC LIMIT 3",
    # Expressions
    "SELECT id, x = x, x > 0, least(x, 0), greatest(x, k), -id // 2, ln(x), x % 0.3 FROM a",
    "SELECT id, v[2 * k - 5], v[k + 1:], v[-2:k], m[k + 1], t(t(m[2:])[:k + 1]), len(m[:k]) FROM a",
    "SELECT id, CASE WHEN k < 2 THEN gather(m, k) WHEN x > 0 THEN v ELSE one_hot(0, 3) END FROM a",
    "SELECT id, if(k = 0, v, v / k), coalesce(m[k + 1], v, zeros(3)), nullif(k, 1) FROM a",
    "SELECT id, vector([id, 1]), matrix([[id], [2]]), matrix([v, v * 2]) FROM a WHERE v NOTNULL",
    "SELECT id, [e * id FOR e IN v], list_sum(v), upper(s) || k FROM a",
    "SELECT id, solve(matmul(t(m), m) + identity(3), v), sum(ones(k + 1)) FROM a GROUP BY ALL",
    "SELECT a.id, solve(matmul(t(b.m), b.m) + identity(3), a.v) + logdet(diag(exp(b.v))) FROM a, b",
]


@pytest.fixture(scope="module", params=[7, 60], ids=["few rows", "many"])
def db(request):
    with relfit.connect(threads=2) as db:
        for name, count in ("a", request.param), ("b", 6):
            db.sql(f"""CREATE TABLE {name} AS SELECT id,
                nullif(random_integer(5, id, '{name}'), 4) AS k,
                ['p', 'q', NULL][1 + random_integer(3, id, '{name}', 1)] AS s,
                CASE id % 7 WHEN 3 THEN NULL WHEN 5 THEN 'nan'::DOUBLE
                    ELSE random_normal(id, '{name}') END AS x,
                if(id % 5 != 2, normal_vector(3, id, '{name}'), NULL) AS v,
                normal_matrix(2, 3, id, '{name}') AS m
                FROM range({count}) r(id)""")
        yield db


def rounded(cell):
    if isinstance(cell, list | tuple):
        return [rounded(each) for each in cell]
    return np.round(cell, 9) + 0 if isinstance(cell, float) else cell


@pytest.mark.parametrize("query", QUERIES)
def test_the_array_engine_agrees_with_duckdb(db, query):
    db.sql(f"CREATE OR REPLACE TABLE Q[0] AS SELECT *, ones(1) FROM ({query}); RESET arrays")
    assert "DuckDB queries" in (last := plan(db, "EXPLAIN ANALYZE FROM Q[0]"))
    assert last.endswith("with 0 DuckDB queries")
    found = rows(db, "FROM Q[0]")
    assert found
    expected = rows(db, "SET arrays = false; FROM Q[0]")
    assert sorted(map(str, rounded(found))) == sorted(map(str, rounded(expected)))


def test_a_join_waits_for_the_item_that_completes_its_key(db):
    """On `k` alone it would pair every two rows of a group."""
    tree = plan(
        db,
        """CREATE OR REPLACE TABLE Q[0] AS SELECT x.v + y.v
        FROM a AS x JOIN range(-2, 3) s(d) ON d != 0 JOIN a AS y ON y.id = x.id + d WHERE y.k = x.k;
        RESET arrays; EXPLAIN FROM Q[0]""",
    )
    (join,) = [line for line in tree.splitlines() if "join" in line and "cross" not in line]
    assert "a.id" in join
    assert "a.k" in join


@pytest.mark.parametrize("kind", ["INNER", "LEFT"])
def test_a_join_on_several_keys_to_a_long_table_with_a_unique_one(db, kind):
    test_the_array_engine_agrees_with_duckdb(
        db,
        f"""SELECT a.id, n FROM a {kind} JOIN (
            SELECT 4999 - n AS n, nullif(n % 4, 2) AS k, ['p', 'q'][1 + n // 2 % 2] AS s
            FROM range(5000) r(n)
        ) AS c ON c.k = a.k AND c.s = a.s AND c.n = a.id * 3 - a.k""",
    )
