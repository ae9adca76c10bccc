"""GRADIENT, against finite differences of the same query, and against PyTorch."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import relfit
from relfit.tensor.ops.functions import BUILT_IN
from tests.sql.reading import plan, rows, value

REFERENCE = json.loads((Path(__file__).parents[1] / "reference/gradients.json").read_text())
SHAPES = {"x": (), "u": (3,), "v": (3,), "m": (3, 3)}
# Each reads W (id, k, x, u, v, m), in which k is 0, 1 or 2, and gives one column.
QUERIES = [
    "SELECT x * u FROM W WHERE k > 0 AND x > -0.5",
    "SELECT a.u * b.v + a.x FROM W a JOIN W b USING (k)",
    "SELECT coalesce(a.u * b.x, a.v) FROM W a LEFT JOIN W b ON a.id = b.id + 2",
    "SELECT a.u + b.u FROM W a LEFT JOIN W b ON a.id = b.id * 2 AND b.k != 1",
    "SELECT matmul(a.m, b.u) FROM W a, W b WHERE b.id < 2",
    "SELECT u FROM W UNION ALL SELECT v * x FROM W WHERE k = 1 UNION ALL SELECT ones(3)",
    "SELECT CASE WHEN x > 0 THEN sqrt(x) * u WHEN k = 1 THEN ln(-x) * v END FROM W",
    "WITH c AS (SELECT k, sum(u * x) AS s FROM W GROUP BY k) SELECT s * v FROM c JOIN W USING (k)",
    "SELECT u * (SELECT avg(x) FROM W) + (SELECT sum(v * v) FROM W) FROM W",
    "SELECT (SELECT sum(b.u * a.x) FROM W b WHERE b.k = a.k AND b.id < a.id) FROM W a",
    "SELECT (SELECT v FROM W b WHERE b.id != a.id ORDER BY norm(a.u - b.u) LIMIT 1) FROM W a",
    "SELECT avg(u) * max(x) + min(v) * avg(x) + max(m) FROM W GROUP BY k",
    "SELECT avg(a.x * b.x) FROM W a LEFT JOIN W b ON a.id = b.id + 2",
    "SELECT sum(u) FILTER (x > 0) FROM W GROUP BY k HAVING count(*) > 1",
    "SELECT sum(b.x * b.u) + a.v FROM W a JOIN W b USING (k) GROUP BY a.id, a.v",
    "SELECT exp(x - max(x) OVER (PARTITION BY k)) / sum(exp(x)) OVER (PARTITION BY k) FROM W",
    "SELECT u - avg(u) OVER () + min(v) OVER (PARTITION BY k) FROM W",
    "SELECT sum(u) OVER (ORDER BY id) * lag(x) OVER (ORDER BY id) FROM W",
    "SELECT sum(x * x) OVER (PARTITION BY k ORDER BY id) FROM W",
    "SELECT max(u) OVER (ORDER BY x ROWS 11 PRECEDING) + avg(v) OVER (ORDER BY k) FROM W",
    "SELECT min(x) FILTER (k > 0) OVER (ORDER BY id // 2) FROM W",
    "SELECT u * x FROM W QUALIFY row_number() OVER (PARTITION BY k ORDER BY x) = 1",
    "SELECT arg_max(u, x) FROM W GROUP BY k",
    "SELECT u FROM W ORDER BY x LIMIT 2",
    "SELECT softmax(matrix(list(u ORDER BY x))) + vector(list(x))[1] FROM W",
    "SELECT least(x, 0.2, u[1]) * greatest(x, k, NULL) FROM W",
    "SELECT u[k + 1] * m[k + 1] + m[-1][k + 2] FROM W",
    "SELECT total(u[k + 1:]) * total(exp(m[:k + 1] * x)) FROM W",
    "SELECT exp(t(t((m * x)[k % 2 + 1:k % 2 + 2])[2:])) FROM W",
    "SELECT vector([x, 1, x * x]) * u + matrix([u, v, [x, 0, 1]::VECTOR]) FROM W",
    "SELECT round(x, 1) * x + floor(x) + x::INT * u + random_normal(id) * v FROM W",
    "SELECT if(k = 1, x // 2, fmod(x, 0.7)) FROM W",
    "SELECT scaled(u, x) FROM W",
    "SELECT softplus(u * x) + weighted(x, v) + first_two(m, k) FROM W",
]


def table(count, seed=0):
    random = np.random.default_rng(seed)
    columns = {name: random.normal(size=(count, *shape)) for name, shape in SHAPES.items()}
    return {"id": np.arange(count), "k": np.arange(count) % 3, **columns}


@pytest.fixture(scope="module")
def shared():
    with relfit.connect(threads=1) as db:
        db.sql("CREATE MACRO scaled(a, b, c := 2) AS (SELECT a * b * c)")
        db.register_function(
            "softplus", lambda x: np.logaddexp(0, x), None, lambda x: 1 / (1 + np.exp(-x))
        )
        db.register_function(
            "weighted", lambda a, b: a * b * b, derivative=lambda a, b: (b * b, 2 * a * b)
        )
        db.register_function(
            "first_two",
            lambda m, k: m[0] * m[1] * k,
            "(m,n),int->(n)",
            lambda g, m, k: (np.array([g * m[1], g * m[0], 0 * g]) * k, None),
        )
        yield db


def along(db, gradient, directions):
    found = db.sql(f"FROM {gradient} ORDER BY id")
    return sum((np.array(found[name].to_pylist()) * x).sum() for name, x in directions.items())


def check(db, query, count, twice=False):
    """`V[1]` is a small step from the data, and `V[2]` the same step back."""
    data, directions = table(count), {x: table(count, 1)[x] for x in SHAPES}
    db.register("given", data | {f"d{name}": x for name, x in directions.items()})
    moved = ", ".join(f"{x} + d{x} * (i % 2 - i // 2) * 1e-6 AS {x}" for x in SHAPES)
    db.sql(f"""CREATE OR REPLACE TABLE V[i] AS SELECT id, k, {moved} FROM given;
        CREATE OR REPLACE TABLE Q[i] (q) AS WITH W AS (FROM V[i]) FROM ({query})""")
    is_tensor = isinstance(value(db, "FROM Q[0] WHERE q NOTNULL LIMIT 1"), list)
    db.sql(f"""CREATE OR REPLACE TABLE L[i] AS SELECT sum({"total" * is_tensor}(sin(q))) FROM Q[i];
        CREATE OR REPLACE TABLE Second[i] AS
        SELECT sum(sin(x) + total(sin(u) + sin(v)) + total(sin(m))) FROM GRADIENT(L[i], V[i])""")
    for loss in ["L", "Second"][: 1 + twice]:
        (ahead,), (behind,) = rows(db, f"FROM {loss}[1] UNION ALL FROM {loss}[2]")
        expected = pytest.approx((ahead - behind) / 2e-6, rel=2e-5, abs=1e-6)
        assert along(db, f"GRADIENT({loss}[0], V[0])", directions) == expected


@pytest.mark.parametrize("query", QUERIES)
def test_a_relational_operator_against_finite_differences(shared, query):
    check(shared, query, 5, twice="softplus" not in query)
    check(shared, query, 40)


@pytest.mark.parametrize("expression", REFERENCE["gradients"])
def test_a_function_against_pytorch_and_finite_differences(shared, expression):
    check(shared, f"SELECT {expression} FROM W", 20, twice=True)
    for count in (2, 20):
        given = {
            name: np.resize(x, (count, *np.shape(x)[1:])) for name, x in REFERENCE["data"].items()
        }
        shared.register(
            "given", given | {"id": np.arange(count)} | {f"d{x}": given[x] for x in SHAPES}
        )
        found = shared.sql("FROM GRADIENT(L[0], V[0]) WHERE id < 2 ORDER BY id")
        for name, expected in REFERENCE["gradients"][expression].items():
            np.testing.assert_allclose(found[name].to_pylist(), expected, 1e-8, 1e-10, err_msg=name)


def test_no_derivative_is_left_untested():
    names = [x for x, own in BUILT_IN.items() if set(own[0].derivatives) != {"0"} and x[0] != "_"]
    assert [
        name for name in names if name not in "".join([*REFERENCE["gradients"], *QUERIES])
    ] == []


RECURRENT = """
    CREATE TABLE W[0] AS SELECT normal_matrix(3, 3, 1) / 2 w, 'name' AS label, 1.5::FLOAT b;
    CREATE TABLE h[t:0] (h) AS SELECT ones(3);
    CREATE TABLE h[t:1...] (h) AS SELECT tanh(matmul(w, h) + b * t / 9) FROM h[t-1], W[0];
    CREATE TABLE loss[0] AS SELECT sum(h[1] * t) FROM UNION h[t:1...12];
"""


def recurrent_gradient(w):
    def loss(w):
        h, total = np.ones(3), 0
        for t in range(1, 13):
            h = np.tanh(w @ h + np.float32(1.5 * t) / np.float32(9))
            total += h[0] * t
        return total

    steps = np.eye(9).reshape(9, 3, 3) * 1e-6
    return np.reshape([(loss(w + step) - loss(w - step)) / 2e-6 for step in steps], (3, 3))


@pytest.mark.parametrize(
    "before",
    [
        "",
        "SET arrays = false; SET frames = 'each'",
        "SET fusion = false; SET replay = false",
        "MATERIALIZE loss[0], h[5], W[0]",
        "SET check_values = true",
    ],
)
def test_a_recurrent_network(db, before):
    db.sql(RECURRENT + before)
    expected = recurrent_gradient(np.array(value(db, "SELECT w FROM W[0]")))
    found = db.sql("FROM GRADIENT(loss[0], W[0])")
    np.testing.assert_allclose(found["w"][0].as_py(), expected, 1e-6, 1e-8)
    assert found["label"].to_pylist() == ["name"]
    assert found.schema == db.sql("FROM W[0]").schema


def test_what_the_loss_does_not_depend_on_has_zeros(db):
    db.sql("""CREATE TABLE W[i] AS SELECT k, ones(2) * k AS v, 1e0 AS x FROM range(30) t(k);
        CREATE TABLE loss[i] AS SELECT sum(total(v * stop_gradient(v)))
        FROM W[i] WHERE k IN (1, 3)""")
    expected = [(k, [k * (k in (1, 3))] * 2, 0) for k in range(30)]
    assert rows(db, "FROM GRADIENT(loss[0], W[0]) ORDER BY k") == expected
    assert rows(db, "SELECT DISTINCT v, x FROM GRADIENT(loss[0], W[1])") == [([0, 0], 0)]
    assert value(db, "FROM GRADIENT(loss[0], loss[0])") == 1


@pytest.mark.parametrize("is_fused", [True, False])
@pytest.mark.parametrize("element", ["v[k + 2]", "v[k + 2:][1]"])
def test_a_subscript_past_the_end_passes_no_gradient(db, element, is_fused):
    db.sql(f"""SET fusion = {is_fused};
        CREATE TABLE W[0] AS SELECT k, ones(2) AS v FROM range(2) r(k);
        CREATE TABLE L[0] AS SELECT sum({element}) FROM W[0]""")
    assert rows(db, "FROM GRADIENT(L[0], W[0]) ORDER BY k") == [(0, [0, 1]), (1, [0, 0])]


def test_gradients_share_one_backward_pass_and_the_forward_one_runs_once(db):
    calls = []
    db.register_function(
        "noted", lambda x: calls.append("f") or x, None, lambda x: calls.append("b") or 1
    )
    db.sql("""CREATE TABLE A[0] AS SELECT 2e0 AS a; CREATE TABLE B[0] AS SELECT 3e0 AS b;
        CREATE TABLE loss[0] AS SELECT exp(noted(a * b) - 6) AS loss FROM A[0], B[0]""")
    query = "FROM GRADIENT(loss[0], A[0]) x, GRADIENT(loss[0], B[0]) y, loss[0]"
    assert rows(db, query) == [(3, 2, 1)]
    assert calls == ["f", "b"]
    assert re.search(r"backward loss.*(\n  .*)*\n  d_A.a DOUBLE", plan(db, f"EXPLAIN {query}"))


LINE = """
    CREATE TABLE W[0] AS SELECT vector([0.5, -1]) AS w, zeros(2) AS m, zeros(2) AS v;
    CREATE TABLE loss[i] AS SELECT avg(pow(w[1] + w[2] * x - (2 * x + 1), 2))
    FROM W[i], range(4) t(x);
    CREATE TABLE W[i:1...] AS SELECT {} FROM W[i-1], GRADIENT(loss[i-1], W[i-1]) AS G;
"""


@pytest.mark.parametrize("name", REFERENCE["optimizers"])
def test_an_optimizer_takes_pytorchs_steps(db, name):
    updates = {
        "momentum": "unnest(momentum(W.w, G.w, W.m, rate := 0.05)), W.v",
        "adagrad": "unnest(adagrad(W.w, G.w, W.v, 0.5)), W.m",
        "adam": "unnest(adam(W.w, G.w, W.m, W.v, i, rate := 0.1))",
    }
    db.sql(LINE.format(updates[name]))
    assert value(db, "SELECT w FROM W[20]") == pytest.approx(REFERENCE["optimizers"][name], 1e-9)
    assert plan(db, "EXPLAIN ANALYZE FROM W[20]").endswith("with 0 DuckDB queries")


def test_training_resumes_and_can_run_to_convergence(db):
    db.sql(LINE.format("W.w - 0.1 * G.w AS w"))
    expected = value(db, "SELECT w FROM W[60]")
    db.sql("MATERIALIZE W[40], loss[40]")
    assert value(db, "SELECT w FROM W[60]") == expected
    assert int(plan(db, "EXPLAIN FROM W[41]").split()[0]) < 10
    found = value(db, "SELECT w FROM W[FIRST i IN 0...999 WHERE (FROM loss[i]) < 1e-14]")
    assert found == pytest.approx([1, 2], abs=1e-6)
    db.sql("CREATE OR REPLACE TABLE loss[i] AS SELECT total(w * 0) FROM W[i]")
    assert value(db, "SELECT w FROM W[60]") == [0.5, -1]


def test_an_update_of_an_embedding_touches_the_rows_that_were_read(db, monkeypatch):
    monkeypatch.setattr("relfit.tensor.backends.lazy.WithZero._computed", None)
    db.sql("""CREATE TABLE E[0] AS SELECT k, ones(4) + 0 * k AS v FROM range(1000) t(k);
        CREATE TABLE loss[i] AS SELECT sum(inner_product(v, v))
        FROM range(20) t(n) JOIN E[i] ON k = n + i;
        CREATE TABLE E[i:1...] AS SELECT k, E.v - 0.25 * G.v AS v
        FROM E[i-1] JOIN GRADIENT(loss[i-1], E[i-1]) G USING (k)""")
    assert rows(db, "SELECT v[1] FROM E[3] WHERE k IN (0, 2, 21, 22)") == [
        (0.5,),
        (0.125,),
        (0.5,),
        (1,),
    ]
    assert "updated in place 3" in plan(db, "EXPLAIN ANALYZE FROM E[3]")


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        ("SELECT ^median(x) FROM W[0]", "cannot go through median, which has no derivative"),
        ("SELECT list_sum(^[x, 1]) FROM W[0]", "list_value"),
        ("SELECT (x^::DECIMAL)::DOUBLE FROM W[0]", "a cast to DECIMAL"),
        ("SELECT ^plain(x) FROM W[0]", "plain, which was given no derivative"),
        ("SELECT x * ^d FROM W[0]", "the DECIMAL.* column d"),
        ("SELECT ^list_product(x * ones(2)) FROM W[0]", "through list_product,"),
        ("SELECT coalesce(x, ^list_product(x * ones(2))) FROM W[0]", "through list_product,"),
    ],
)
def test_what_has_no_derivative_is_refused_by_name_and_position(db, loss, message):
    db.register_function("plain", np.sin)
    script = f"""CREATE TABLE W[0] AS SELECT 1e0 AS x, 0.5 AS d; CREATE TABLE L[0] AS {loss};
        EXPLAIN FROM GRADIENT(L[0], W[0])"""
    with pytest.raises(relfit.SqlError, match=message) as caught:
        db.sql(script.replace("^", ""))
    assert caught.value.position == script.index("^")


@pytest.mark.parametrize(
    ("start", "loss"),
    [
        ("[1e0, 2e0]", "b + total(vector(w)) FROM W[0]"),
        ("[[0.5]]", "b + total(matrix(w)) FROM W[0]"),
        ("[1, 2]::FLOAT[2]", "b + w[1] FROM W[0]"),
        ("[ones(2)]", "b + total(w[1]) FROM W[0]"),
        ("{a: ones(2)}", "b + total(X.w.a) FROM X[0]"),
        ("MAP {'a': 1e0}", "b + w['a'] FROM W[0]"),
        ("0.5", "w FROM X[0]"),
        ("0.5", "SUM(w * w) FROM UNION W[0...1]"),
    ],
)
def test_real_numbers_with_no_gradient_do_not_pass_as_a_key(db, start, loss):
    db.sql(f"""CREATE TABLE W[0] AS SELECT {start} AS w, 0e0 AS b;
        CREATE TABLE W[1] AS SELECT b AS w, b FROM W[0]; CREATE TABLE X[0] AS FROM W[0];
        CREATE TABLE L[0] AS SELECT {loss}; CREATE TABLE L[1] AS SELECT 3 * b FROM X[0]""")
    with pytest.raises(relfit.SqlError, match=r"GRADIENT.* cannot .* column w: "):
        db.sql("FROM GRADIENT(L[0], W[0])")
    assert db.sql("FROM GRADIENT(L[1], W[0])")["b"].to_pylist() == [3]


def test_only_a_collation_that_is_read_stops_a_gradient(db):
    db.sql("""CREATE TABLE K (id TEXT, name TEXT COLLATE NOCASE); INSERT INTO K VALUES ('a', 'A');
        CREATE VIEW V AS FROM K; CREATE TABLE W[0] AS SELECT id, 3e0 AS x FROM K;
        CREATE TABLE L[0] AS SELECT SUM(x * x) FROM (FROM W[0] JOIN V USING (id));
        CREATE TABLE L[1] AS SELECT SUM(x * x) FROM W[0] JOIN V ON W.id = name;
        CREATE TABLE F[0] AS SELECT lower(name) AS id FROM V;
        CREATE TABLE L[2] AS SELECT SUM(x * x) FROM W[0] JOIN F[0] USING (id)""")
    for k in 0, 2:
        assert rows(db, f"FROM GRADIENT(L[{k}], W[0])") == [("a", 6)]
    with pytest.raises(relfit.SqlError, match=r"collation of the column name of V\. Read it in"):
        db.sql("FROM GRADIENT(L[1], W[0])")


def test_a_setting_that_stops_a_gradient_can_be_reset(db):
    db.sql("""CREATE TABLE W[0] AS SELECT 3e0 AS x; CREATE TABLE L[0] AS SELECT x * x FROM W[0];
        SET default_collation = 'nocase'; SET default_null_order = 'nulls_first';
        SET default_order = 'desc'; SET ieee_floating_point_ops = false;
        SET integer_division = true""")
    with pytest.raises(relfit.SqlError, match="write RESET") as caught:
        db.sql("FROM GRADIENT(L[0], W[0])")
    assert "stop_gradient" not in caught.value.message
    db.sql(caught.value.message.partition("write ")[2])
    assert value(db, "FROM GRADIENT(L[0], W[0])") == 6


def test_a_list_of_whole_numbers_cannot_start_a_tensor(db):
    with pytest.raises(relfit.SqlError, match="column w for a key, but it is a VECTOR later on"):
        db.sql("""CREATE TABLE W[0] AS SELECT [1, 2] AS w, 0e0 AS b;
            CREATE TABLE L[i] AS SELECT b + norm(vector(w)) FROM W[i];
            CREATE TABLE W[i:1...] AS SELECT vector(W.w) - vector(G.w) AS w, W.b
            FROM W[i-1], GRADIENT(L[i-1], W[i-1]) AS G; FROM W[2]""")


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        ("SELECT x FROM W[0], range(2)", "a loss needs one row, not 2"),
        ("SELECT x, x FROM W[0]", r"one column of numbers, and L\[0\] has \(DOUBLE, DOUBLE\)"),
        ("SELECT x * ones(2) FROM W[0]", r"has \(VECTOR\)"),
        ("SELECT sum(x) FROM W[0] FULL JOIN range(1) ON true", "cannot go through a full join"),
        ("SELECT sum(y) FROM (SELECT unnest([x]) AS y FROM W[0])", "cannot go through .*unnest"),
        ("SELECT x * random() FROM W[0]", "cannot go through .*random"),
    ],
)
def test_a_loss_that_is_none_is_refused(db, loss, message):
    db.sql(f"CREATE TABLE W[0] AS SELECT 1e0 AS x; CREATE TABLE L[0] AS {loss}")
    with pytest.raises(relfit.SqlError, match=message):
        db.sql("FROM GRADIENT(L[0], W[0])")


@pytest.mark.parametrize("rows", [1, 40])
def test_positions_do_not_widen_an_embedding(rows):
    with relfit.connect() as db:
        db.sql(f"""CREATE TABLE E[0] AS SELECT float32(ones(3, 2)) AS e;
            CREATE TABLE X[0] AS SELECT gather(e, vector([2, k % 1, 2])) AS x
            FROM E[0], range({rows}) r(k);
            CREATE TABLE L[0] AS SELECT SUM(total(x)) FROM X[0]""")
        assert db.sql("FROM X[0]")["x"][0].values[0].values.type == "float"
        found = db.sql("FROM GRADIENT(L[0], E[0])")["e"].to_pylist()
        assert found == [[[rows] * 2, [0, 0], [2 * rows] * 2]]


@pytest.mark.parametrize("rows", [1, 40])
@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        ("total(if_else(v > 0, sqrt(v), 0))", [0, 0.25]),
        ("total(if_else(v > 0, v * (ln(v) + 1), 0))", [0, np.log(4) + 2]),
        ("total(if_else(v < 0, v, 0) + if_else(v > 9, exp(1000 * v), 0))", [1, 0]),
        ("total(greatest(sqrt(v + 1), 1))", [0, 0.5 / 5**0.5]),
        ("sqrt(v + 1)[2]", [0, 0.5 / 5**0.5]),
    ],
)
def test_an_element_that_is_passed_over_adds_no_nan(loss, expected, rows):
    with relfit.connect() as db:
        found = db.sql(f"""
            CREATE TABLE W[0] AS SELECT k, vector([-1, 4]) AS v FROM range({rows}) r(k);
            CREATE TABLE L[0] AS SELECT SUM({loss}) FROM W[0]; FROM GRADIENT(L[0], W[0])""")
        np.testing.assert_allclose(found["v"].to_pylist(), [expected] * rows)


@pytest.mark.parametrize(
    ("start", "name", "message"),
    [
        ("1e0 AS k, 0e0 AS u", "AS u", "k is a DOUBLE, so GRADIENT has its derivative there"),
        ("1 AS k, 1 AS u, 0e0 AS z", "AS u, 0e0 AS z", "takes the whole number u for a key"),
        ("1 AS k, 0e0 AS u", "", "does its rule lack an AS"),
    ],
)
def test_a_slip_in_a_training_loop_is_refused(start, name, message):
    with relfit.connect() as db, pytest.raises(relfit.SqlError, match=message):
        db.sql(f"""CREATE TABLE W[0] AS SELECT {start};
            CREATE TABLE L[i] AS SELECT SUM(pow(u - 3, 2)) FROM W[i];
            CREATE TABLE W[i:1...] AS SELECT k, W.u - 1e-1 * G.u {name}
            FROM W[i-1] JOIN GRADIENT(L[i-1], W[i-1]) AS G USING (k);
            FROM W[2]""")
