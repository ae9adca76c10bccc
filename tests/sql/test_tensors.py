"""Tensor functions against NumPy, and tensors in every part of a query."""

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet
from scipy import special, stats

import relfit
from relfit.sql.duck.session import Duck
from relfit.tensor.ops.functions import BUILT_IN
from tests.sql.reading import rows, value

# Each is given one row: the vectors u and v, the matrices a and b, the number x, and k from 0 to 2.
FUNCTIONS = {
    "u + v - a * x / b": lambda u, v, a, b, x, k: u + v - a * x / b,
    "-a + (+u) / 2": lambda u, v, a, b, x, k: -a + u / 2,
    "pow(u, 2) + power(v, 2) + u ** 3 + 2 ^ v": lambda u, v, **_: u**2 + v**2 + u**3 + 2**v,
    "greatest(a, u) + least(0, b)": lambda a, b, u, **_: np.maximum(a, u) + np.minimum(0, b),
    "sqrt(abs(a)) * sign(b) + floor(u)": lambda a, b, u, **_: (
        abs(a) ** 0.5 * np.sign(b) + np.floor(u)
    ),
    "ln(exp(u) + 1) + sin(v) * cos(u)": lambda u, v, **_: (
        np.log1p(np.exp(u)) + np.sin(v) * np.cos(u)
    ),
    "tanh(a) + sigmoid(b * 1000) + sigmoid(x)": lambda a, b, x, **_: (
        np.tanh(a) + special.expit(b * 1000) + special.expit(x)
    ),
    "log_sigmoid(a) + log_sigmoid(b * 1000) + log_sigmoid(x)": lambda a, b, x, **_: (
        special.log_expit(a) + special.log_expit(b * 1000) + special.log_expit(x)
    ),
    "ceil(u) + ceiling(v) + round(u * 9) + round(v, 1) + a % 0.7": lambda u, v, a, **_: (
        np.ceil(u) + np.ceil(v) + np.round(u * 9) + np.round(v, 1) + np.fmod(a, 0.7)
    ),
    "log(abs(u)) + log2(abs(v)) + log10(abs(a))": lambda u, v, a, **_: (
        np.log10(abs(u)) + np.log2(abs(v)) + np.log10(abs(a))
    ),
    "identity(3) * norm(u) + norm(a)": lambda u, a, **_: (
        np.eye(3) * (u @ u) ** 0.5 + (a * a).sum() ** 0.5
    ),
    "lgamma(abs(u) + 1)": lambda u, **_: special.gammaln(abs(u) + 1),
    "relu(a) + relu_derivative(u)": lambda a, u, **_: a.clip(0) + (u > 0),
    "softmax(a + 30) + softmax(u)": lambda a, u, **_: special.softmax(a, 1) + special.softmax(u),
    "matmul(t(a), b)": lambda a, b, **_: a.T @ b,
    "matmul(a, u) + matmul(v, t(b))": lambda a, b, u, v, **_: a @ u + b @ v,
    "outer_product(u, v) * inner_product(u, v)": lambda u, v, **_: np.outer(u, v) * (u @ v),
    "solve(matmul(t(a), a) + one_hot(vector([0, 1, 2]), 3), u)": lambda a, u, **_: np.linalg.solve(
        a.T @ a + np.eye(3), u
    ),
    "row_sums(a) + row_max(b) + total(a) + total(u)": lambda a, b, u, **_: (
        a.sum(1) + b.max(1) + a.sum() + u.sum()
    ),
    "col_sums(a) + row_max(u)": lambda a, u, **_: a.sum(0) + u.max(),
    "argmax(a) + argmin(b) + argmax(u) * argmin(v)": lambda a, b, u, v, **_: (
        a.argmax(1) + b.argmin(1) + u.argmax() * v.argmin()
    ),
    "one_hot(k, 3) + zeros(3) + ones(2, 3)": lambda k, **_: np.eye(3)[k] + np.ones((2, 3)),
    "n_rows(a) * 10 + n_cols(a) + n_cols(u) + len(a)": lambda **_: 28,
    "(u < v) + 2 * (a <= x) + 4 * (u > 0) + 8 * (a >= u)": lambda u, v, a, x, **_: (
        (u < v) + 2 * (a <= x) + 4 * (u > 0) + 8 * (a >= u)
    ),
    "if_else(isnan(sqrt(u)), a, stop_gradient(x))": lambda u, a, x, **_: np.where(u < 0, a, x),
    "trunc(u) + cbrt(u) + tan(sigmoid(u)) + cot(sigmoid(u) + 1) + atan2(u, v)": lambda u, v, **_: (
        np.trunc(u)
        + np.cbrt(u)
        + np.tan(special.expit(u))
        + 1 / np.tan(special.expit(u) + 1)
        + np.arctan2(u, v)
    ),
    "asin(sin(u) / 2) * acos(cos(v) / 2) + atan(u) + atanh(sin(u) / 2)": lambda u, v, **_: (
        np.arcsin(np.sin(u) / 2) * np.arccos(np.cos(v) / 2)
        + np.arctan(u)
        + np.arctanh(np.sin(u) / 2)
    ),
    "sinh(u) + asinh(v) + acosh(cosh(u) + 1) + degrees(u) * radians(v)": lambda u, v, **_: (
        np.sinh(u) + np.arcsinh(v) + np.arccosh(np.cosh(u) + 1) + u * v
    ),
    "gamma(abs(u) + 1) + log(2, abs(v) + 1) + fmod(u, 0.3)": lambda u, v, **_: (
        special.gamma(abs(u) + 1) + np.log2(abs(v) + 1) + u % 0.3
    ),
    "logsumexp(a * 500) + logsumexp(u)": lambda a, u, **_: (
        special.logsumexp(a * 500, 1) + special.logsumexp(u)
    ),
    "log_softmax(b) + log_softmax(v)": lambda b, v, **_: (
        special.log_softmax(b, 1) + special.log_softmax(v)
    ),
    "inverse(diag(exp(u)) + 1) + logdet(diag(exp(v)) + 1) + cholesky(diag(exp(u)) + 1)": (
        lambda u, v, **_: (
            np.linalg.inv(np.diag(np.exp(u)) + 1)
            + np.log(np.linalg.det(np.diag(np.exp(v)) + 1))
            + np.linalg.cholesky(np.diag(np.exp(u)) + 1)
        )
    ),
    "reshape(a, 3, 2) + diag(submatrix(b, 1, 2, 1 + k % 2, 2 + k % 2))": lambda a, b, k, **_: (
        a.reshape(3, 2) + np.diag(b[:, k % 2 :])
    ),
    "gather(a, vector([1, 1, 0])) + gather(u, k) + gather(v, vector([k, 0, 0]))": (
        lambda a, u, v, k, **_: a[[1, 1, 0]] + u[k] + v[[k, 0, 0]]
    ),
    "einsum('ij,j,kj->ki', a, u, b) + einsum('ii', outer_product(u, v))": lambda a, b, u, v, **_: (
        b @ (a * u).T + u @ v
    ),
    "total(u[k + 1:] || flatten(a[:k]) || b[k % 2 + 1])": lambda u, a, b, k, **_: (
        u[k:].sum() + a[:k].sum() + b[k % 2].sum()
    ),
    "float64(float32(u)) + matrix(a)": lambda u, a, **_: u.astype("f") + a,
}
DRAWS = """random_uniform(k), random_normal(k), random_integer(7, k),
    categorical(vector([1, 0, 3]), k), uniform_vector(2, k), normal_vector(2, k, 1),
    uniform_matrix(1, 2, k), normal_matrix(2, 1, k::TEXT)"""


@pytest.mark.parametrize(("count", "kind"), [(2, "DOUBLE"), (40, "FLOAT")])
def test_every_function_against_numpy(either_db, count, kind):
    random = np.random.default_rng(0)
    shapes = {"u": (3,), "v": (3,), "a": (2, 3), "b": (2, 3), "x": ()}
    data = {name: random.normal(size=(count, *shape)) for name, shape in shapes.items()}
    data["k"] = np.arange(count) % 3
    either_db.register("lists", {name: column.tolist() for name, column in data.items()})
    either_db.sql(f"""CREATE TABLE S AS SELECT x, k, vector(u::{kind}[]) u, vector(v::{kind}[]) v,
        matrix(a::{kind}[][]) a, matrix(b::{kind}[][]) b FROM lists""")
    tolerance = 1e-12 if kind == "DOUBLE" else 1e-4
    for text, function in FUNCTIONS.items():
        expected = [function(**{name: data[name][row] for name in data}) for row in range(count)]
        found = either_db.sql(f"SELECT {text} FROM S")[0].to_pylist()
        np.testing.assert_allclose(found, expected, tolerance, tolerance, err_msg=text)


def test_no_function_is_left_untested():
    public = [name for name in BUILT_IN if not name.startswith("_")]
    assert [name for name in public if name not in "".join(FUNCTIONS) + DRAWS] == []


@pytest.mark.parametrize(
    ("expression", "bits"),
    [
        ("s", 32),
        ("d", 64),
        ("vector([1, 2])", 64),
        ("s * 0.1::DOUBLE", 32),
        ("s + d", 64),
        ("zeros(2)", 64),
        ("s - one_hot(0, 2) * 0.5", 32),
        ("coalesce(s, zeros(2))", 32),
        ("sum(s)", 32),
        ("float32(d)", 32),
        ("[1, 2]::FLOAT[]::VECTOR", 32),
    ],
)
def test_precision(either_db, expression, bits):
    source = "(SELECT vector([1, 2]::FLOAT[]) AS s, vector([1, 2]::DOUBLE[]) AS d)"
    assert either_db.sql(f"SELECT {expression} FROM {source}")[0].type.value_type.bit_width == bits


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT v + v FROM S WHERE total(v) = 3", [([4, 2],)]),
        ("SELECT k FROM S ORDER BY inner_product(v, vector([-1, 0])) LIMIT 1", [(3,)]),
        ("SELECT median(total(v)), arg_max(v, k) FROM S", [(2.5, [3, 1])]),
        (
            "SELECT sum(v) FILTER (k > 1), avg(v), max(2 - v), sum(v) FILTER (k > 9) FROM S",
            [([5, 2], [1.5, 1], [2, 1], None)],
        ),
        (
            "SELECT sum(v) OVER (ORDER BY k ROWS 1 PRECEDING) FROM S ORDER BY k DESC LIMIT 1",
            [([5, 2],)],
        ),
        ("SELECT argmax(v), count(*) FROM S GROUP BY argmax(S.v) ORDER BY 1", [(0, 3), (1, 1)]),
        ("SELECT count(DISTINCT sign(v)), count(*) FROM S", [(2, 4)]),
        ("SELECT k % 2, count(*) FROM S GROUP BY k % 2, v * 0 ORDER BY 1", [(0, 2), (1, 2)]),
        ("SELECT (SELECT sum(o.v * S.k) FROM S o WHERE o.k < S.k) FROM S WHERE k = 2", [([2, 4],)]),
        (
            "SELECT a.v - b.v FROM S a LEFT JOIN S b ON a.v * 2 = b.v + vector([3, 1]) "
            "ORDER BY a.k",
            [(None,), (None,), ([1, 0],), ([0, 0],)],
        ),
        (
            "SELECT v[1], v[2:], v::INT[], v::TEXT, list_sum(v) FROM S WHERE k = 2",
            [(2, [1], [2, 1], "[2.0, 1.0]", 3)],
        ),
        (
            "SELECT matrix(list(v ORDER BY k)), list({'a': -v} ORDER BY k) FROM S WHERE k > 2",
            [([[3, 1]], [{"a": [-3, -1]}])],
        ),
        ("SELECT list_transform([v], lambda w: w * k) FROM S WHERE k = 2", [([[4, 2]],)]),
        ("SELECT sum(v) FROM S GROUP BY ROLLUP (k % 2) HAVING total(sum(v)) > 6", [([6, 4],)]),
        ("SELECT v + NULL, vector(NULL), vector([]) + 1 FROM S LIMIT 1", [(None, None, [])]),
        ("SELECT ones(k) * 2 FROM S ORDER BY k", [([],), ([2],), ([2, 2],), ([2, 2, 2],)]),
        (
            "SELECT vector(range(k)) * CASE WHEN k > 1 THEN 0.5 END, matrix([[k], [1]]) "
            "FROM S WHERE k % 2 = 1 ORDER BY k",
            [(None, [[1], [1]]), ([0, 0.5, 1], [[3], [1]])],
        ),
        ("SELECT sum(v) + $w FROM S", [([7, 6],)]),
    ],
)
def test_tensors_anywhere_in_a_query(either_db, query, expected):
    either_db.sql("CREATE TABLE S AS SELECT k, vector([k, 1]) AS v FROM range(4) t(k)")
    assert rows(either_db, query, w=np.array([1, 2])) == expected


def test_a_result_can_be_registered_as_tensors_again(db):
    db.register("again", db.sql("SELECT ones(1, 2) AS m, [1.5] AS plain"))
    assert rows(db, "SELECT m + m, plain || plain FROM again") == [([[2, 2]], [1.5, 1.5])]


def test_a_long_sum_of_32_bit_vectors_stays_accurate(db):
    found = value(db, "SELECT sum(v * 0.1) FROM range(1000000), (SELECT float32(ones(1)) AS v)")
    assert found == pytest.approx([100_000], rel=1e-6)


def test_draws_depend_on_the_seed_and_the_keys_alone():
    def drawn(settings="", order="", **options):
        with relfit.connect(**options) as db:
            source = f"(FROM range(3000) t(k) {order})"
            return db.sql(f"{settings}; SELECT k, {DRAWS} FROM {source}").sort_by("k")

    first = drawn(seed=1, threads=1)
    assert drawn("SET arrays = false", "ORDER BY -k", seed=1, threads=2) == first
    assert all(a != b for a, b in zip(drawn(seed=2).columns[1:], first.columns[1:], strict=True))
    _, uniform, normal, whole, category, *tensors = (np.array(x.to_pylist()) for x in first.columns)
    for sample, law in zip([uniform, normal, *tensors], ["uniform", "norm"] * 3, strict=True):
        assert stats.kstest(sample.ravel(), law).pvalue > 0.001
    assert abs(np.corrcoef(uniform[1:], uniform[:-1])[0, 1]) < 0.06
    assert abs(np.corrcoef(uniform, whole)[0, 1]) < 0.06
    assert stats.chisquare(np.bincount(whole, minlength=7)).pvalue > 0.001
    assert np.bincount(category) / 3000 == pytest.approx([0.25, 0, 0.75], abs=0.025)


def test_blocks_keep_precision_and_have_smaller_edges(db):
    matrix = np.arange(15, dtype=np.float32).reshape(3, 5)
    db.register("M", table := relfit.blocks(matrix, 2, 3))
    assert table["MAT"].type == pa.list_(pa.list_(pa.float32()))
    assert rows(db, "SELECT ROW, COL, MAT + 0 FROM M ORDER BY 1, 2") == [
        (r, c, matrix[2 * r : 2 * r + 2, 3 * c : 3 * c + 3].tolist())
        for r in (0, 1)
        for c in (0, 1)
    ]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("v[1:2] + v[2:3]", [3, 5]),
        ("m[1] + m[2]", [4, 6]),
        ("m[1:1] + m[2:2]", [[4, 6]]),
        ("m[2][1:1] * m[1][2]", [6]),
        ("matmul(m, sigmoid(0 * v[:2]))", [1.5, 3.5]),
        ("vector(v[2:]) + list_sum(m[1])", [5, 6]),
        ("matrix([m[2], m[1]])", [[3, 4], [1, 2]]),
        ("m[3] + 1", None),
        ("v[5:6]", []),
        ("(v[:1] || v[3:]) + list_reverse(m[1])", [3, 4]),
        ("list_extract(m, 1) + list_slice(v, 2, 3)", [3, 5]),
        ("flatten(m) + list_prepend(0, v)", [1, 3, 5, 7]),
        ("[r + r FOR r IN m] + m", [[3, 6], [9, 12]]),
        ("[x FOR x IN v IF x > 1] + [-x FOR x IN v IF x < 3]", [1, 1]),
        ("list_reduce(m, lambda a, b: a + b)", [4, 6]),
        ("v[1:2] = [1, 2]", True),
        ("[1, 2, 4] > v", [0, 0, 1]),
        ("v * (v > 1.5)::INT + (v BETWEEN 1 AND 2)", [1, 3, 3]),
        ("zeros(0, 7) || m[-1:]", [[3, 4]]),
        ("gather(v, argmax(v)) + v[-1] + v[1:3:2][2]", 9),
    ],
)
def test_a_part_of_a_tensor_is_a_tensor(either_db, expression, expected):
    either_db.sql("CREATE TABLE P[0] AS SELECT vector([1, 2, 3]) v, matrix([[1, 2], [3, 4]]) m")
    assert value(either_db, f"SELECT {expression} FROM P[0]") == expected
    assert value(either_db, f"SELECT {expression} FROM P[0] GROUP BY {expression}") == expected


def test_list_macros_and_lambdas_take_a_tensor(either_db):
    either_db.sql("CREATE TABLE P[0] AS SELECT vector([1, 2]) AS v")
    assert rows(
        either_db,
        """SELECT list_reverse(v), [2 * x FOR x IN v], list_filter(v, lambda x: x > 1),
        list_sum(v), list_prepend(v, [v]), generate_subscripts(v[:1], 1) FROM P[0]""",
    ) == [([2, 1], [2, 4], [2], 3, [[1, 2], [1, 2]], 1)]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT r + r FROM (SELECT unnest(m) AS r FROM S)", [([2, 4],), ([6, 8],)]),
        ("SELECT sum(r + r) FROM S, unnest(m) u(r)", [([8, 12],)]),
        ("SELECT count(*) FROM (SELECT unnest(m, recursive := true) FROM S)", [(4,)]),
        ("SELECT v.total(), S.m.t().row_sums() FROM S", [(-2, [4, 6])]),
        ("SELECT r.max() FROM (VALUES (vector([1, 0])), (vector([0, 2]))) u(r)", [([1, 2],)]),
        ("SELECT string_agg(v), format('{}', first(v)) FROM S", [("[0.5, -2.5]",) * 2]),
        ("SELECT round(v), [round(x) FOR x IN v], v % 2 FROM S", [([1, -3], [1, -3], [0.5, -0.5])]),
        ("SELECT '[1, 2]'::VECTOR * 2, -2.5 IN v, v <-> v FROM S", [([2, 4], True, 0)]),
        ("CREATE MACRO twice(x) AS x + x; SELECT twice(v), twice(1) FROM S", [([1, -5], 2)]),
        (
            "CREATE MACRO up(x, n := 1) AS relu(x) * n; CREATE MACRO mass(x) AS up(x, n := 4)"
            ".total(); CREATE TABLE R[i] AS SELECT mass(v + i) FROM S; FROM R[1]",
            [(6,)],
        ),
    ],
)
def test_tensors_through_duckdbs_other_forms(db, query, expected):
    db.sql("CREATE TABLE S AS SELECT vector([0.5, -2.5]) v, matrix([[1, 2], [3, 4]]) m")
    assert rows(db, query) == expected


def test_a_macro_does_not_capture_its_arguments(db):
    db.sql("CREATE TABLE S AS SELECT k, ones(1) AS v FROM range(3) t(k)")
    db.sql("CREATE MACRO below(x) AS (SELECT count(*) FROM range(9) u(k) WHERE k < x)")
    assert rows(db, "SELECT v * below(k) FROM S ORDER BY k") == [([0],), ([1],), ([2],)]


def test_a_macro_of_tensors_lasts_in_a_file(tmp_path):
    with relfit.connect(tmp_path / "work.duckdb") as db:
        db.sql("CREATE MACRO squash(x) AS sigmoid(x) * 2")
    with relfit.connect(tmp_path / "work.duckdb") as db:
        assert value(db, "SELECT squash(0)") == 1


@pytest.mark.parametrize("writer", ["COPY", "pyarrow"])
def test_tensors_come_back_from_parquet(db, tmp_path, writer):
    path, query = tmp_path / "w.parquet", "SELECT one_hot(k, 2) v, ones(1, 1) m FROM range(2) t(k)"
    if writer == "COPY":
        db.sql(f"COPY ({query}) TO '{path}'")
        assert value(db, f"SELECT max(v) FROM '{path}'") == [1, 1]
    else:
        parquet.write_table(db.sql(query), path)
    db.register("W", path)
    assert rows(db, "SELECT max(v + v), sum(m) FROM W") == [([2, 2], [[2]])]


def test_binding_asks_duckdb_no_more_for_a_longer_query(db, monkeypatch):
    describe, asked = Duck.describe, []
    monkeypatch.setattr(Duck, "describe", lambda *given: asked.append(1) or describe(*given))

    def questions(count):
        asked.clear()
        sums = ", ".join(f"max(relu(v + {k}) * v)" for k in range(count))
        found = rows(db, f"SELECT {sums} FROM (SELECT ones(1) AS v)")
        assert found == [tuple([k + 1] for k in range(count))]
        return len(asked)

    assert questions(3) >= questions(300)


def test_long_statements(db):
    values = ", ".join(f"(vector([{k}, -0.5, 1e0]))" for k in range(300))
    db.sql(f"CREATE TABLE S (v VECTOR); INSERT INTO S VALUES {values}")
    assert value(db, "SELECT sum(v) FROM S") == [44850, -150, 300]
    maxima = ", ".join(f"max(k + {k})" for k in range(300))
    found = rows(db, f"CREATE TABLE N AS SELECT 0 AS k; SELECT {maxima} FROM N")
    assert found == [tuple(range(300))]


@pytest.mark.parametrize("kind", [pa.list_(pa.float64(), 2), pa.large_list(pa.float16())])
def test_tensors_are_taken_in_any_of_arrows_lists(db, kind):
    table = relfit.blocks(np.arange(4.0), 2)
    table = table.cast(pa.schema([table.schema[0], table.schema[1].with_type(kind)]))
    db.register("B", table.append_column("half", pa.array(np.float16([0.5, 1]))))
    assert value(db, "SELECT sum(VEC * half) FROM B") == [2, 3.5]


def test_tensors_are_given_as_lists_in_any_of_arrows_lists(db):
    query = "SET arrow_large_buffer_size = true; SELECT [ones(1)], array_value(ones(1))"
    assert rows(db, query) == [([[1]], [[1]])]
