"""What `to_sql` makes of whole models, and what it refuses."""

import itertools
from pathlib import Path

import numpy as np
import pytest

import relfit
from tests.export.databases import model_of, predictions
from tests.formula.formula_table import TRAINING

CELLS = list(itertools.product("pqr", "uvw"))
DIALECTS = ["duckdb", "sqlite", "postgres", "mysql"]


def table_of(cells, copies):
    random = np.random.default_rng(0)
    a, b = map(list, zip(*cells * copies, strict=True))
    x, y = random.normal(size=(2, len(a))).tolist()
    return {"a": a, "b": b, "x": x, "y": y, "z": [2 * value + 1 for value in x]}


@pytest.mark.parametrize("empty", [0, 1, 4, 8])
@pytest.mark.parametrize("right", ["a * b", "a:b + x", "a * b * x", "a:b:ns(x, 2)"])
def test_an_empty_cell_is_null(db, right, empty):
    model = relfit.lm(f"y ~ {right}", table_of(CELLS[:empty] + CELLS[empty + 1 :], 6))
    db.load(new := table_of(CELLS, 1))
    expected = model.predict(new)
    assert np.flatnonzero(np.isnan(expected)).tolist() == [empty]
    db.check(model, expected)


def test_a_row_off_the_line_of_collinear_columns_is_null(db):
    model = relfit.lm("y ~ x + z + a", table_of(CELLS, 3))
    db.load(new := {"x": [1.0, 1.0, 1e308, 1e-300], "z": [3.0, 3.1, 0.0, 1.0], "a": ["p"] * 4})
    expected = model.predict(new)
    assert np.isnan(expected).tolist() == [False, True, True, False]
    db.check(model, expected)


def test_nested_factors_score_only_as_they_were_nested(db):
    model = relfit.lm("y ~ a + b", table_of(CELLS[::4], 3))
    db.load(new := table_of(CELLS, 1))
    assert np.flatnonzero(~np.isnan(model.predict(new))).tolist() == [0, 4, 8]
    db.check(model, model.predict(new))


@pytest.mark.parametrize("right", ["x | a + b", "x + z | a + b", "1 | a + b"])
def test_absorbed_effects_score_only_within_a_component_and_where_they_are_finite(db, right):
    training = table_of([("p", "u"), ("p", "v"), ("q", "w"), ("r", "u")], 4)
    training["y"] = [1, 2, 3, 0, 0, 5, 1, 0] * 2
    model = relfit.glm(f"y ~ {right}", training, family="poisson")
    db.load(new := table_of(CELLS, 1))
    assert np.flatnonzero(~np.isnan(model.predict(new))).tolist() == [0, 1, 5]
    db.check(model, model.predict(new))


def test_an_empty_cell_adds_one_short_test():
    full, gap = (relfit.lm("y ~ a * b", table_of(cells, 3)) for cells in (CELLS, CELLS[1:]))
    assert len(gap.to_sql()) < len(full.to_sql()) + 200


def test_an_unseen_level_is_null_even_with_coefficients_of_zero(db):
    model = model_of("~ a + x", TRAINING)
    model._result.beta[:] = [2, 0, np.nan, 0]
    db.load({"a": ["lo", "unseen", "lo"], "x": [1.0, 1.0, None]})
    db.check(model, [2, np.nan, np.nan])


@pytest.mark.parametrize("right", ["1", "0", "0 + offset(x)"])
@pytest.mark.parametrize("link", ["identity", "log", "inverse", "probit"])
def test_a_model_without_terms(db, right, link):
    model = model_of(f"~ {right}", TRAINING, link)
    db.load(new := {"x": [0.5]})
    db.check(model, model.predict(new))


def test_a_model_of_an_earlier_version(db, policies):
    model = relfit.load(Path(__file__).parents[1] / "samples" / "glm-1.relfit")
    new = policies[:30].replace(np.nan, None).to_dict("list")
    db.load(new)
    db.check(model, predictions(model, new))


@pytest.mark.parametrize("link", ["log", "probit"])
def test_a_row_of_constants(db, link):
    """PostgreSQL works out constants as it plans, and may then evaluate a guarded branch."""
    model = model_of("~ a + log(p) + I(x / p) + sqrt(k) + I(k %% p) + I(p^x)", TRAINING, link)
    for x, p, k in [(0.5, 2.0, 4), (0.5, 0.0, 4), (1e308, 1e-300, 4), (1.0, 1.0, -1)]:
        row = f"SELECT 'lo' AS a, {x:e} AS x, {p:e} AS p, {k} AS k"
        db.run(f"SELECT {model.to_sql(db.name)} FROM ({row}) AS t")
        expected = predictions(model, {"a": ["lo"], "x": [x], "p": [p], "k": [k]})
        np.testing.assert_allclose(np.array(db.cursor.fetchone(), float), expected)


def test_scores_can_be_stored_and_multiplied(db):
    model = model_of("~ a + log(p)", TRAINING, "logit")
    db.load(new := {"a": ["lo", "Hi", "other"], "p": [1.0, 0.0, 2.0]})
    db.run("ALTER TABLE t ADD s DOUBLE PRECISION", f"UPDATE t SET s = 1 / {model.to_sql(db.name)}")
    db.run("SELECT s FROM t ORDER BY n")
    stored = np.array(db.cursor.fetchall(), float).ravel()
    np.testing.assert_allclose(stored, 1 / predictions(model, new))


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("term", ["ns(x, {})", "g:ns(x, {})", "cut(x, {})"])
def test_the_size_is_linear_in_the_model(dialect, term):
    table = {"x": np.linspace(0, 1, 400), "g": ["u", "v"] * 200}
    small, large = (len(model_of("~" + term.format(n), table).to_sql(dialect)) for n in (20, 80))
    assert large < 4.2 * small


@pytest.mark.parametrize("dialect", ["tsql", "oracle", "snowflake", "postgress", None])
def test_other_dialects_are_refused_with_the_list(dialect):
    with pytest.raises(relfit.Error, match=f"{dialect}.*'duckdb', 'sqlite', 'postgres'.*'mysql'"):
        model_of("~ x", TRAINING).to_sql(dialect)


def test_other_names_of_dialects():
    model = model_of("~ x", TRAINING)
    assert model.to_sql("MariaDB") == model.to_sql("mysql")
    assert model.to_sql("postgresql") == model.to_sql("postgres")


@pytest.mark.parametrize(
    ("dialect", "names", "message"),
    [
        ("duckdb", ["x", "X"], "duckdb takes 'x' and 'X' for one column"),
        ("mysql", ["é", "É"], "for one column"),
        ("postgres", ["x" * 63 + "a", "x" * 63 + "b"], "for one column"),
        ("mysql", ["😀"], "cannot name a column"),
        ("sqlite", ["a\0b"], "cannot name a column"),
    ],
)
def test_names_that_a_database_cannot_have_are_refused(dialect, names, message):
    with pytest.raises(relfit.Error, match=message):
        model_of("~ .", {name: [1.0, 2.0] for name in names}).to_sql(dialect)


@pytest.mark.parametrize(
    ("term", "message"), [("I(a < b)", "orders text"), ("round(" * 9 + "x" + ")" * 9, "too large")]
)
def test_what_has_no_sql_says_so(term, message):
    with pytest.raises(relfit.Error, match=message):
        model_of(f"~ {term}", TRAINING).to_sql()
