"""Fusion, replay, updates in place, and memory."""

import re
import tracemalloc

import numpy as np
import pytest

import relfit
from tests.sql.reading import plan, rows, value

START = "CREATE TABLE T[0] AS SELECT k, vector([k, 1]) + 0 AS v FROM range({}) t(k);"
DOUBLING = "CREATE TABLE T[i:1...] AS SELECT k, v + 0.5 * (v + v) AS v FROM T[i-1];"


def events(text, name):
    return sum(int(n.replace(",", "")) for n in re.findall(rf"{name} ([\d,]*\d)", text))


@pytest.mark.parametrize(
    ("where", "test", "is_replayed"),
    [
        ("true", lambda i, k, v: True, True),
        ("(k + i % 3) % 3 > 0", lambda i, k, v: (k + i) % 3 > 0, True),
        ("k < i - 8", lambda i, k, v: k < i - 8, False),
        ("total(v) < 30 + k", lambda i, k, v: v.sum() < 30 + k, False),
    ],
)
def test_chosen_rows_are_remembered_only_while_they_hold(db, where, test, is_replayed):
    db.sql(f"""{START.format(4)}
        CREATE TABLE D[i:0...] AS SELECT (k + 1) % 4 AS k, v FROM T[i] WHERE {where};
        CREATE TABLE T[i:1...] AS SELECT k, coalesce(T.v + 0.25 * D.v, T.v) AS v
        FROM T[i-1] LEFT JOIN D[i-1] USING (k)""")
    state = [np.array([k, 1.0]) for k in range(4)]
    for i in range(20):
        state = [
            v + 0.25 * state[k - 1] * test(i, (k - 1) % 4, state[k - 1])
            for k, v in enumerate(state)
        ]
    np.testing.assert_allclose([v for (v,) in rows(db, "SELECT v FROM T[20] ORDER BY k")], state)
    own_lines = plan(db, "EXPLAIN ANALYZE FROM T[20]").split("D[i:0...]: ")[1].split("T[i:1...]")[0]
    assert (0 < events(own_lines, "found rows anew") <= 3) == is_replayed


def test_groups_by_a_tensor_are_not_replayed(db):
    db.sql("""CREATE TABLE T[i] AS SELECT k, vector([k * i % 7]) AS v FROM range(3) r(k);
        CREATE TABLE G[i] AS SELECT sum(v) AS v FROM T[i] GROUP BY v > 3""")
    found = rows(db, "SELECT total(v) FROM UNION G[0...6] ORDER BY 1")
    assert found == [(x,) for x in sorted([0, 3, 2, 4, 3, 6, 1, 4, 3, 5, 0, 11])]


def test_keys_and_shapes_may_change_after_many_replays(db):
    db.sql("""CREATE TABLE K[i:0...] AS
        SELECT (k + i // 5) % 3 AS k, ones(1 + i // 7) * k AS v FROM range(3) t(k);
        CREATE TABLE T[i:0...] AS SELECT total(sum(a.v * (b.v + 1)) * i)
        FROM K[i] a, K[i] b WHERE a.k = 0 AND b.k = 1""")
    expected = [(i, -(i // 5) % 3 * ((1 - i // 5) % 3 + 1) * (1 + i // 7) * i) for i in range(30)]
    query = "EXECUTE (FOR i IN 0...29: FROM T[i])"
    assert rows(db, query) == expected
    assert events(plan(db, f"EXPLAIN ANALYZE {query}"), "replayed the kernel calls") > 5


@pytest.mark.parametrize("count", [3, 40])
def test_an_update_overwrites_only_what_nothing_else_will_read(db, count):
    db.sql(START.format(count) + DOUBLING + "CREATE TABLE Same[i:0...] AS FROM T[i]")
    assert events(plan(db, "EXPLAIN ANALYZE FROM T[9]"), "updated in place") >= 8
    ones = "SELECT v[2] FROM {} WHERE k = 1"
    assert rows(db, ones.format("UNION T[0...9]")) == [(2**i,) for i in range(10)]
    assert rows(db, ones.format("UNION Same[0...9]")) == [(2**i,) for i in range(10)]
    db.sql("MATERIALIZE T[5]")
    assert [value(db, ones.format(f"T[{i}]")) for i in (9, 9, 5)] == [512, 512, 32]


@pytest.mark.parametrize("count", [3, 40])
@pytest.mark.parametrize(
    "columns",
    [
        "a + 2 * b, b - a",
        "a + 2 * b, a",
        "a + b, a - b",
        "b, b",
        "a + matmul(b, outer_product(b, b) * 0.001), b + a",
    ],
)
def test_columns_that_share_memory_are_not_overwritten(db, count, columns):
    db.sql(f"""CREATE TABLE T[0] (a, b) AS
        SELECT ones(2) * k / 40, ones(2) FROM range({count}) t(k);
        CREATE TABLE U[i:1...] (a, b) AS SELECT {columns} FROM T[i-1];
        CREATE TABLE T[i:1...] (a, b) AS SELECT a - 0.5 * b, b FROM U[i]""")
    found = rows(db, "FROM T[6]")
    np.testing.assert_allclose(found, rows(db, "SET arrays = false; FROM T[6]"))


def test_k_means_agrees_with_numpy(db):
    points = np.random.default_rng(0).normal(size=(300, 4))
    db.register("lists", {"id": range(300), "x": points.tolist()})
    db.sql("""CREATE TABLE points AS SELECT id, vector(x) AS x FROM lists;
        CREATE TABLE C[0] (k, c) AS FROM points WHERE id < 3;
        CREATE TABLE C[i:1...] (k, c) AS SELECT k, avg(x) FROM (
            SELECT x, arg_min(k, inner_product(x - c, x - c)) AS k
            FROM points, C[i-1] GROUP BY id, x
        ) GROUP BY k""")
    centres = points[:3]
    for _ in range(5):
        nearest = ((points[:, None] - centres) ** 2).sum(2).argmin(1)
        centres = np.array([points[nearest == k].mean(0) for k in range(3)])
    np.testing.assert_allclose([c for (c,) in rows(db, "SELECT c FROM C[5] ORDER BY k")], centres)
    assert "with 0 DuckDB queries" in plan(db, "EXPLAIN ANALYZE FROM C[5]")


@pytest.mark.parametrize("shape", [(30,), (2, 30)])
@pytest.mark.parametrize("repeats", [False, True])
def test_a_sum_of_products_with_a_few_matrices_agrees_with_numpy(db, shape, repeats):
    random = np.random.default_rng(0)
    group, head = np.divmod(random.permutation(60), 3)
    head[0] = (head[0] + repeats) % 3
    x, w = random.normal(size=(60, *shape)), random.normal(size=(3, 30, 20))
    db.register("X", {"g": group, "h": head, "x": x})
    db.register("W", {"h": range(3), "w": w})
    found = rows(db, "SELECT SUM(matmul(x, w)) FROM X JOIN W USING (h) GROUP BY g ORDER BY g")
    expected = [sum(x[k] @ w[head[k]] for k in np.flatnonzero(group == g)) for g in range(20)]
    np.testing.assert_allclose([total for (total,) in found], expected, atol=1e-12)


def test_a_column_too_large_to_hold_is_left_to_duckdb(db, monkeypatch):
    monkeypatch.setattr("relfit.tensor.columns.column._MAX_BYTES", 1000)
    query = """
        SELECT sum(x) + max(x)
        FROM (SELECT total(exp(v * 0 * k)) AS x FROM range(5000) t(k), (SELECT ones(20) AS v))"""
    assert value(db, query) == 100_020
    assert "1 version ran on DuckDB: 5,000 tensors" in plan(db, f"EXPLAIN ANALYZE {query}")


LOOPS = """
    CREATE TABLE V[0] AS SELECT k, float32(uniform_vector(130, k)) AS v FROM range(50) t(k);
    CREATE TABLE P[0] AS SELECT n, n * 7 % 50 AS a, n % 47 AS b FROM range(9000) t(n);
    CREATE TABLE T[0] AS
    SELECT a, sum(inner_product(x.v, y.v) * relu(y.v - 0.5)) AS pulled,
           sum(categorical((x.v + one_hot(b, 130)) / (y.v + 0.1), n) * n) AS drawn
    FROM P[0], V[0] x, V[0] y WHERE x.k = a AND y.k = b GROUP BY a ORDER BY a;
"""


def test_compiled_loops_give_the_same_draws_on_any_plan_and_threads(db):
    db.sql(LOOPS)
    assert plan(db, "EXPLAIN FROM T[0]").count("fused") == 3
    fused = db.sql("FROM T[0]")
    assert db.sql("SET threads = 2; FROM T[0]") == fused
    for setting in ("fusion", "arrays"):
        unfused = db.sql(f"SET {setting} = false; FROM T[0]")
        assert unfused["drawn"] == fused["drawn"]
        np.testing.assert_allclose(unfused["pulled"].to_pylist(), fused["pulled"].to_pylist(), 1e-5)


def test_explain_prints_each_rules_tree(db):
    db.register("M", relfit.blocks(np.eye(4), 2, 2))
    calls = []
    db.register_function("noted", lambda x: calls.append(x) or x)
    db.sql("""CREATE TABLE T[0] AS FROM M WHERE noted(ROW) < 2 USING SAMPLE 4 ROWS;
        CREATE TABLE T[i:1...] AS SELECT a.ROW, b.COL, tanh(SUM(matmul(a.MAT, t(b.MAT)))) AS MAT
        FROM T[i-1] a JOIN M b ON a.COL = b.ROW GROUP BY ALL""")
    text = plan(db, "EXPLAIN FROM T[100]")
    assert re.match(r"102 versions in \d frames\nframe 1: \d+ operators: T\[0\], T\[1\]", text)
    assert "T[0]: 1 version, on DuckDB\n  reason: it uses DuckDB's draws" in text
    assert (
        """
  ROW BIGINT = T.ROW[#1.left[#2.first]]
    #1 join T.COL = M.ROW
    #2 group by T.ROW[#1.left], M.COL[#1.right]
  COL BIGINT = M.COL[#1.right[#2.first]]
  MAT MATRIX = tanh(#3)
    #3 fused sum by #2 of matmul(T.MAT[#1.left], t(M.MAT[#1.right]))
"""
        in text
    )
    assert not calls
    assert re.search(r"100 versions, on arrays, [\d.]+ ms", plan(db, "EXPLAIN ANALYZE FROM T[100]"))


@pytest.mark.parametrize("statement", ["EXPLAIN", "EXPLAIN ANALYZE"])
def test_explain_says_what_spills(db, statement):
    script = f"{START.format(3)} {statement} FROM T[0]"
    assert "spill" not in plan(db, script)
    with relfit.connect(memory_limit="800MB") as limited:
        text = plan(limited, script)
    assert "sharded tensors beyond 800MB" in text
    assert "keys and numbers beyond 100MB" in text


def test_a_frame_on_duckdb_is_one_query(db):
    db.sql(
        "CREATE TABLE T[0] AS SELECT 'a' AS s;"
        "CREATE TABLE T[i:1...] AS SELECT md5(s) AS s FROM T[i-1]"
    )

    def queries(strategy):
        text = plan(db, f"SET frames = '{strategy}'; EXPLAIN ANALYZE FROM T[300]")
        return int(re.search(r"(\d+) DuckDB", text)[1])

    assert queries("one") <= queries("greedy") <= 6
    assert queries("each") == 302


@pytest.mark.parametrize(
    "query",
    [
        "SELECT total(v) FROM T[{0}]",
        "SELECT total(v), (SELECT sum(x) FROM UNION Loss[0...{0}]) FROM T[{0}]",
        "FROM Running[{0}]",
        "EXECUTE (FOR i IN 0...{0}: SELECT total(v) FROM Batch[i])",
        "SELECT sum(x) FROM UNION Mean[0...{0}]",
    ],
)
def test_memory_does_not_grow_with_the_steps(db, query):
    db.sql("""CREATE TABLE Batch[i:0...] (v) AS SELECT ones(25000) * i;
        CREATE TABLE T[0] (v) AS SELECT zeros(25000);
        CREATE TABLE T[i:1...] (v) AS SELECT tanh(a.v + b.v) FROM Batch[i] b, T[i-1] a;
        CREATE TABLE Miss[i:0...] (v) AS SELECT a.v - b.v FROM T[i] a, Batch[i] b;
        CREATE TABLE Loss[i:0...] (x) AS SELECT total(v) FROM Miss[i];
        CREATE TABLE Recent[i:0...] (v) AS SELECT sum(v) FROM UNION Batch[i...i+3];
        CREATE TABLE Mean[i:0...] (x) AS SELECT total(v) / 4 FROM Recent[i];
        CREATE TABLE Running[0] (x) AS SELECT 0e0;
        CREATE TABLE Running[i:1...] (x) AS SELECT a.x + b.x FROM Running[i-1] a, Loss[i] b""")
    db.sql(query.format(5))
    tracemalloc.start()
    try:
        db.sql(query.format(600))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 40 * 25_000 * 8


def test_a_large_table_function_is_left_to_duckdb(db, monkeypatch):
    monkeypatch.setattr("relfit.sql.execute.foreign.MAX_BYTES", 1000)
    query = "SELECT sum(total(ones(2) * range)) FROM range(1000)"
    assert "too large to hold in memory" in plan(db, f"EXPLAIN ANALYZE {query}")
    assert value(db, query) == 999_000


@pytest.mark.parametrize("start", ["ones(200, 200) AS x", "ones(200) AS x FROM range(200)"])
def test_a_long_sum_becomes_one_loop(db, start):
    db.sql(f"""CREATE TABLE T[0] AS SELECT {start};
        CREATE TABLE T[i:1...] (x) AS SELECT relu({" + ".join(["x"] * 111)}) FROM T[i-1]""")
    assert value(db, "SELECT sum(total(x)) FROM T[4]") == 200 * 200 * 111**4


def test_a_step_that_hands_duckdb_a_computed_tensor_repeats(db):
    found = db.sql("""
        CREATE TABLE T[0] AS SELECT vector([3, 1, 2]) AS v;
        CREATE TABLE T[i:1...] AS SELECT vector(list_sort(v * -2)) AS v FROM T[i-1];
        FROM T[5]
    """)
    assert found[0].to_pylist() == [[-96, -64, -32]]
