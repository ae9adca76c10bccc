"""Indexed tables, loops, unions and parameters."""

import datetime
import itertools
import math
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import relfit
from relfit.sql.parse.statements import parse
from tests.sql.reading import rows, value

PASCAL = """
CREATE TABLE pascalsTri[0][0] (val) AS SELECT val FROM VALUES (1);
— The diagonal's values
CREATE TABLE pascalsTri[i:1…][i] (val) AS SELECT * FROM pascalsTri[i-1][i-1];
CREATE TABLE pascalsTri[i:1…][0] (val) AS SELECT * FROM pascalsTri[i-1][0];
CREATE TABLE pascalsTri[i:2…][j:1…i-1] (val) AS
SELECT pt1.val + pt2.val AS val FROM pascalsTri[i-1][j-1] AS pt1, pascalsTri[i-1][j] AS pt2;
"""
FORWARD = """
CREATE TABLE A[i:0…][j:0] (COL, ACT) AS SELECT DI.COL, DI.VAL FROM DATA_INPUT AS DI;
CREATE TABLE WI[i:0…][j:1…9] (COL, VAL) AS SELECT W.COL, SUM(matmul(A.ACT, W.MAT))
FROM W[i][j] AS w, A[i][j-1] AS A WHERE W.ROW = A.COL GROUP BY W.COL;
CREATE TABLE A[i:0…][j:1…8] (COL,ACT) AS SELECT WI.COL, relu(WI.VAL + B.VEC)
FROM WI[i][j] AS WI, B[i][j] AS B WHERE WI.COL = B.COL;
CREATE TABLE A[i:0…][j:9] (COL, ACT) AS SELECT WI.COL, softmax(WI.VAL + B.VEC)
FROM WI[i][j] AS WI, B[i][j] AS B WHERE WI.COL = B.COL;
"""
COUNTER = "CREATE TABLE T[i:0...] (n) AS SELECT i;"


def test_pascals_triangle_is_exact(either_db):
    assert value(either_db, PASCAL + "SELECT * FROM PASCALSTRI[56][23]") == math.comb(56, 23)
    result = either_db.sql("EXECUTE (FOR j in 0…12: SELECT * FROM pascalsTri[12][j]);")
    assert result.to_pylist() == [{"j": j, "val": math.comb(12, j)} for j in range(13)]
    assert value(either_db, "SELECT sum(val) FROM UNION pascalsTri[i:0...5][0...i]") == 63


def test_the_forward_pass(either_db):
    random = np.random.default_rng(0)
    weights, bias, x = random.normal(size=(5, 5)), random.normal(size=5), random.normal(size=5)
    for name, table in {"W0": (weights, 3, 3), "B0": (bias, 3), "X": (x, 3)}.items():
        either_db.register(name, relfit.blocks(*table))
    either_db.sql(
        FORWARD
        + """CREATE TABLE DATA_INPUT AS SELECT COL, VEC AS VAL FROM X;
        CREATE TABLE W[0][j:1...9] AS FROM W0; CREATE TABLE B[0][j:1...9] AS FROM B0"""
    )
    for _ in range(8):
        x = np.maximum(x @ weights + bias, 0)
    powers = np.split(np.exp(x @ weights + bias), [3])
    found = rows(either_db, "SELECT ACT FROM A[0][9] ORDER BY COL")
    for (block,), power in zip(found, powers, strict=True):
        np.testing.assert_allclose(block, power / power.sum())


def test_rules_are_lazy_and_may_be_mutually_recursive(db):
    db.sql("CREATE TABLE even[n:1...] AS SELECT b FROM odd[n-1]")
    db.sql("CREATE TABLE odd[n:1...] AS SELECT b FROM even[n-1]")
    db.sql(
        "CREATE TABLE even[0] AS FROM truth; CREATE TABLE odd[0] AS SELECT NOT b AS b FROM truth"
    )
    db.sql("CREATE TABLE truth AS SELECT true AS b")
    assert rows(db, "FROM even[5000], odd[5000], odd[7] AS seven") == [(True, False, True)]


@pytest.mark.parametrize(
    ("index", "expected"),
    [
        ("2+3*4", 14),
        ("(2+3)*4", 20),
        ("-7//2", -3),
        ("-7%2", -1),
        ("8/2", 4),
        ("$n - 1", 8),
        ("least(3, $n) + greatest(1, 2) + abs(-1)", 6),
        ("1_000", 1000),
    ],
)
def test_index_arithmetic(db, index, expected):
    assert value(db, f"CREATE TABLE T[i:-9...] AS SELECT i; FROM T[{index}]", n=9) == expected


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT l[2], l[1:2], 'abc'[n] FROM T[2], (SELECT [5, 6, 7] AS l)", (6, [5, 6], "b")),
        ("SELECT 1 IS DISTINCT FROM l[1] FROM (SELECT [1] AS l)", (False,)),
        ("SELECT extract(year FROM d[1]) FROM (SELECT [DATE '2001-02-03'] AS d)", (2001,)),
        ("SELECT count(*) FROM T[1] a JOIN T[2] b ON [a.n, 9][2] > b.n, T[3]", (1,)),
        (
            "SELECT (SELECT n FROM T[4]) + n, 'FROM T[9]' FROM (T[1] CROSS JOIN (SELECT 1))",
            (5, "FROM T[9]"),
        ),
        ("WITH T AS (SELECT 7 AS n) SELECT a.n, b.n FROM T a, T[3] b", (7, 3)),
        ('SELECT \'é\', "t".n /* T[0] /* ; */ */ FROM "T"[2] -- T[\n', ("é", 2)),
        ("SELECT n FROM T[1] UNION SELECT n FROM T[1]", (1,)),
        ("SELECT n FROM T[1] ORDER BY n, [n][1]", (1,)),
    ],
)
def test_brackets_are_indices_only_after_a_table(db, query, expected):
    assert rows(db, COUNTER + query) == [expected]


@pytest.mark.parametrize(
    "body",
    [
        "SELECT k, sum(k) OVER (ORDER BY k) + i FROM S QUALIFY k % 2 = i % 2",
        "SELECT a.k, b.k FROM S a FULL JOIN S b ON a.k = b.k + i",
        "SELECT median(k), string_agg(k::TEXT, '-' ORDER BY k DESC) FROM S WHERE k < i",
        "SELECT k FROM S a WHERE EXISTS (FROM S b WHERE b.k = a.k + i)",
        "SELECT k % 2, count(*) FROM S GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 1",
        "SELECT round(k / 3, 2), lpad('x', i, '-'), chr(64 + i), DATE '2020-01-01' + i FROM S",
        "SELECT [x * i FOR x IN range(k)], {'a': k}.a FROM S",
        "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n < i) FROM r",
        "SELECT k FROM S EXCEPT SELECT * FROM range(i)",
        "SELECT DISTINCT k // i, NULL, 1.5::DECIMAL(4, 1), INTERVAL 1 DAY FROM S",
        "SELECT -k // 2, -k % 3, k IN (1, NULL), k BETWEEN 1 AND i FROM S",
        "SELECT k / 0, greatest(k, NULL) FROM S",
        "SELECT sum(k), avg(k), min(k), count(k) FROM S WHERE k > i * 100",
        "SELECT k::TEXT AS s, count(*) FROM S a, (SELECT 1 UNION ALL SELECT 2) "
        "GROUP BY s HAVING s > '1'",
        "SELECT 0 / 0 = 0 / 0, k::FLOAT * 0.1, (k * 1.5)::INT FROM S",
        "SELECT CASE WHEN k > 0 THEN 6 // k END FROM S",
        "SELECT round_even(k / 8, 2), date_add(DATE '2020-01-01', 1), nullif(k, i) FROM S",
        "SELECT CASE WHEN k > i THEN 0.1 WHEN k > 0 THEN -2.57 END * k::DOUBLE FROM S",
        "SELECT 1234567890123456789.1 * k * 1e0, k::DECIMAL(9, 3) = k / 1 FROM S",
        "SELECT k % 2, arg_min(k, abs(k - 2.1e0)), max_by(i, k) FROM S GROUP BY 1",
        "SELECT arg_max(k, -k), arg_min(CASE WHEN k > 3 THEN k END, k) FROM S WHERE k > i",
        "PIVOT S ON k USING count(*)",
    ],
)
def test_a_rule_means_what_its_query_means_to_duckdb(db, body):
    db.sql(f"CREATE TABLE S AS FROM range(6) t(k); CREATE TABLE T[i:1...] AS {body}")
    found = rows(db, "EXECUTE (FOR j IN 1...5: FROM T[j])")
    turns = ((j, body.replace(" i", f" {j}").replace("(i", f"({j}")) for j in range(1, 6))
    expected = [(j, *row) for j, query in turns for row in rows(db, query)]
    assert sorted(map(repr, found)) == sorted(map(repr, expected))


@pytest.mark.parametrize(
    "literal",
    ["'101'::BIT", "[TIMETZ '01:02:03+02']", "-(2 ^ 100)::HUGEINT", "'b'::ENUM('a', 'b')", "[]"],
)
def test_a_value_passes_unchanged_from_version_to_version(either_db, literal):
    rules = f"CREATE TABLE T[0] (x) AS SELECT {literal}; CREATE TABLE T[i:1...] AS FROM T[i-1];"
    assert value(either_db, f"{rules} SELECT x = {literal} FROM T[6]")


def test_a_uhugeint_keeps_its_value(either_db):
    ids = [9, 10, 2**128 - 1]
    either_db.sql(f"""CREATE TABLE K AS SELECT unnest({list(map(str, ids))}::UHUGEINT[]) AS id;
        CREATE TABLE W[0] AS SELECT id, ones(1) AS w FROM K; CREATE TABLE W[i:1...] AS FROM W[i-1];
        CREATE TABLE L[0] AS SELECT SUM(3 * total(w)) FROM W[4] JOIN K USING (id)""")
    nested = "id, {a: [id], b: '1', c: ones(1)}, MAP {id: [id]::UHUGEINT[1]}"
    either_db.register("again", either_db.sql("FROM K"))
    for source in "K", "W[4]", "again":
        assert rows(either_db, f"SELECT id FROM {source} ORDER BY id") == [(x,) for x in ids]
        found = rows(either_db, f"SELECT {nested} FROM {source} ORDER BY id DESC LIMIT 1")[0]
        assert found == (x := ids[-1], {"a": [x], "b": "1", "c": [1]}, [(x, [x])])
    assert rows(either_db, "FROM GRADIENT(L[0], W[0]) ORDER BY id") == [(x, [3]) for x in ids]


def test_a_tensor_function_takes_a_whole_number_of_128_bits(either_db):
    for number in str(2**63), f"{2**63}::UBIGINT", f"{2**63}::UHUGEINT", f"SUM({2**63})":
        assert value(either_db, f"SELECT ones(1) * {number}") == [2**63]
    keys = f"unnest([NULL, 0, 1, {2**63}, {2**64}, -{2**64}]) t(k)"
    draws = either_db.sql(f"SELECT random_uniform(k), ones(1) FROM {keys}")[0].to_pylist()
    assert draws[:3] == [None, *rows(either_db, "SELECT random_uniform(0), random_uniform(1)")[0]]
    assert len(set(draws)) == 6


def test_an_index_variable_is_a_value(db):
    db.sql("CREATE TABLE S AS FROM range(4) t(i)")
    db.sql(
        "CREATE TABLE T[i:0...] AS "
        "SELECT i, S.i AS own, [i FOR i IN [7]] l FROM S WHERE S.i = i + 1"
    )
    assert db.sql("FROM T[2]").to_pylist() == [{"i": 2, "own": 3, "l": [7]}]


def test_a_long_expression(db):
    terms = " + ".join(f"i * {k}" for k in range(300))
    db.sql(f"CREATE TABLE T[i:0...] AS SELECT ones(1) * ({terms})")
    assert value(db, "FROM T[2]") == [300 * 299]


def test_nested_loops(db):
    expected = [(i, j, i * j) for i in range(3) for j in range(i + 1)]
    for loops in (
        "FOR i IN 0...2: FOR j IN 0...i: {}",
        "FOR i IN 0...2: EXECUTE (FOR j IN 0...i: {};)",
    ):
        assert rows(db, f"EXECUTE ({loops.format('SELECT i * j')})") == expected
    assert db.sql("EXECUTE (FOR Turn IN 1...0: SELECT 1)").to_pydict() == {"Turn": []}


def test_union_keeps_duplicates_and_may_be_empty(either_db):
    either_db.sql(
        "CREATE TABLE C[i:0...] (n) AS SELECT 1 + coalesce(sum(n), 0) FROM UNION C[0...i-1]"
    )
    assert value(either_db, "FROM C[20]") == 2**20
    either_db.sql("CREATE TABLE S[0] AS SELECT 1 AS x; CREATE TABLE S[i:1...] AS SELECT 1.5")
    assert rows(either_db, "FROM UNION S[0...2]") == [(1,), (Decimal("1.5"),), (Decimal("1.5"),)]
    assert either_db.sql("FROM UNION S[3...2]").to_pydict() == {"x": []}


def test_a_shared_version_is_computed_once(either_db):
    either_db.sql("""CREATE TABLE R[i:0...] (x) AS SELECT random();
        CREATE TABLE D[i:0...] (d) AS SELECT a.x - b.x FROM R[i] a, R[i] b""")
    assert rows(either_db, "SELECT DISTINCT d FROM UNION D[0...20]") == [(0,)]


def test_a_materialised_version_lasts_until_what_it_depends_on_changes(db):
    calls = itertools.count()
    db.register_function("tick", lambda v: next(calls), "(n)->()")
    db.sql("""CREATE TABLE base AS SELECT 1 AS n; CREATE VIEW seen AS FROM base;
        CREATE TABLE R[0] AS SELECT n * $scale AS n, tick(vector([n])) AS x FROM seen;
        CREATE TABLE R[i:1...] AS FROM R[i-1]""", {"scale": 1})  # fmt: skip

    def kept_through(script):
        db.sql("EXECUTE (FOR i IN 2...3: MATERIALIZE R[i])")
        before = rows(db, "FROM R[3]")
        db.sql(script)
        return rows(db, "FROM R[9]") == before

    assert kept_through("CREATE TABLE other AS SELECT 1; CREATE TABLE Q[0] AS SELECT 1")
    assert kept_through("SET memory_limit = '1GB'; CREATE SEQUENCE s; INSERT INTO other VALUES (2)")
    assert not kept_through("BEGIN; DELETE FROM base; MATERIALIZE R[3]; ROLLBACK")
    assert not kept_through("UPDATE base SET n = 2")
    assert value(db, "SELECT n FROM R[3]") == 2
    assert not kept_through("CREATE OR REPLACE TABLE R[k:1...] AS SELECT n + 1 AS n, x FROM R[k-1]")
    db.sql("MATERIALIZE R[3]")
    assert value(db, "SELECT n FROM R[3]", scale=10) == 23
    assert value(db, "SELECT n FROM R[3]") == 5


@pytest.mark.parametrize(
    "given",
    [
        None,
        True,
        -3,
        2**70,
        0.1,
        math.inf,
        "it's; $x\0",
        b"\0a",
        Decimal("-1.25"),
        [1, None],
        {"a": [1.5]},
        datetime.date(2020, 1, 2),
        datetime.datetime(2020, 1, 2, 3),
    ],
)
def test_a_parameter_keeps_its_value(db, given):
    assert value(db, "CREATE TABLE T[0] AS SELECT $x; FROM T[0]", x=given) == given


def test_a_rule_remembers_its_parameters_until_others_are_given(db):
    db.sql("CREATE TABLE T[i:0...$last] AS SELECT i * $a + $b", {"last": 3, "a": np.int64(10)})
    assert value(db, "FROM T[2]", b=1) == 21
    assert value(db, "FROM T[2]", b=1, a=100) == 201
    assert value(db, "FROM T[2]", b=2) == 22


WORDS = """CREATE TABLE T [ ] i : ... … 0 ( ) , ; AS SELECT FROM UNION EXECUTE FOR IN MATERIALIZE
    EXPLAIN INSERT COPY - $a ' " /* */ — least"""


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(WORDS.split()), max_size=14))
def test_any_text_is_parsed_or_refused_at_a_place(words):
    script = " ".join(words)
    try:
        assert len(parse(script)) <= words.count(";") + 1
    except relfit.Error as error:
        assert 0 <= error.position <= len(script)  # noqa: PT017


@pytest.mark.parametrize(
    ("source", "change"),
    [
        ("base", "WITH new AS (SELECT * FROM other) INSERT INTO base FROM new"),
        ("given", "WITH new AS (SELECT * FROM other) INSERT INTO given FROM new"),
        ("base", "EXPLAIN ANALYZE INSERT INTO base FROM other"),
        ("'base'", "INSERT INTO base FROM other"),
        ("query_table('base')", "INSERT INTO base FROM other"),
        ("seen", 'INSERT INTO "a""b" FROM other'),
    ],
)
def test_a_change_drops_versions_however_it_is_spelled(db, source, change):
    db.register("given", {"n": [1]})
    db.sql(f"""CREATE TABLE base AS SELECT 1 AS n; CREATE TABLE other AS SELECT 2 AS n;
        CREATE TABLE "a""b" AS FROM base; CREATE VIEW seen AS FROM "a""b";
        CREATE TABLE R[0] AS SELECT max(n) FROM {source}; MATERIALIZE R[0]; {change}""")
    assert value(db, "FROM R[0]") == 2


def test_a_union_value_passes_between_versions(either_db):
    either_db.sql("""CREATE TABLE R[0] AS SELECT union_value(k := 7) AS u, 'a' AS s;
        CREATE TABLE R[i:1...] AS SELECT u, s || 'a' AS s FROM R[i-1]""")
    assert rows(either_db, "FROM R[5]") == [(7, "aaaaaa")]


@pytest.mark.parametrize("query", ["(FROM R[0])", "(n) (WITH q AS (FROM R[0]) FROM q)"])
def test_insert_takes_a_query_in_parentheses(db, query):
    db.sql(f"CREATE TABLE t (n INT); CREATE TABLE R[0] AS SELECT 3; INSERT INTO t {query}")
    assert value(db, "FROM t") == 3
