"""Models in SQL give what the same calls give in Python."""

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import relfit

FORMULA = "claims ~ region + ns(age, 3) + offset(log(exposure))"
EVENTS = {
    "who": [user for user in range(40) for _ in range(4)],
    "item": [f"item {(user * step) % 11}" for user in range(40) for step in range(1, 5)],
}


@pytest.fixture
def db(policies):
    with relfit.connect() as db:
        db.register("policies", policies)
        db.sql(
            "CREATE MODEL claims OPTIONS (formula = $f, family = 'poisson') AS FROM policies",
            {"f": FORMULA},
        )
        yield db


@pytest.fixture
def model(policies):
    return relfit.glm(FORMULA, policies, family="poisson")


@pytest.fixture
def shop(db):
    db.register("events", EVENTS)
    db.sql("CREATE MODEL shop OPTIONS (model_type = 'blend', user = 'who') AS FROM events")
    return relfit.Recommender().learn(EVENTS, user="who")


def column(db, query, name="prediction"):
    return db.sql(query)[name].to_numpy()


def test_weights_and_predictions(db, model, policies):
    assert db.sql("FROM ML.WEIGHTS(MODEL claims)").equals(model.tidy())
    scored = db.sql("SELECT * FROM ml.predict(MODEL Claims, TABLE policies)")
    assert scored.column_names == [*policies, "prediction"]
    assert_allclose(scored["prediction"].to_numpy(), model.predict(), rtol=1e-12)
    query = "FROM ML.PREDICT(MODEL claims, TABLE policies, STRUCT('link' AS type))"
    assert_allclose(column(db, query), model.predict(type="link"), rtol=1e-12)


def test_a_missing_input_gives_null_and_case_is_ignored(db, model, policies):
    region = policies["region"][0]
    rows = f"(VALUES ('{region}', 30, 0.5), ('{region}', NULL, 1)) t(REGION, Age, exposure)"
    found = db.sql(f"SELECT prediction FROM ML.PREDICT(MODEL claims, (FROM {rows}))")[0]
    [expected] = model.predict({"region": [region], "age": [30], "exposure": [0.5]})
    assert found.to_pylist() == [pytest.approx(expected), None]


@pytest.mark.parametrize(
    "script",
    [
        "WITH p AS (FROM policies) SELECT sum(prediction) FROM ML.PREDICT(MODEL claims, TABLE p)",
        "SELECT sum(p.prediction) FROM (SELECT 1), ML.PREDICT(MODEL claims, TABLE policies) AS p",
        "SELECT (SELECT sum(prediction) FROM {p})",
        "SELECT sum(prediction) FROM ML.PREDICT(MODEL claims, TABLE {p})",
        "CREATE TABLE t AS FROM {p}; SELECT sum(prediction) FROM t",
        "CREATE VIEW v AS FROM {p}; SELECT sum(prediction) FROM v",
        "CREATE TABLE t AS SELECT 0e0 AS x;"
        "UPDATE t SET x = (SELECT sum(prediction) FROM {p}); FROM t",
        "SELECT total(SUM(vector([prediction]))) FROM {p}",
        "CREATE TABLE t[0] AS FROM policies;"
        "SELECT sum(prediction) FROM ML.PREDICT(MODEL claims, TABLE t[0])",
    ],
)
def test_a_function_stands_wherever_a_table_does(db, model, script):
    found = db.sql(script.format(p="ML.PREDICT(MODEL claims, TABLE policies)"))
    assert found[0].to_pylist() == [pytest.approx(np.nansum(model.predict()))]


def test_a_function_can_be_explained(db):
    assert len(db.sql("EXPLAIN FROM ML.PREDICT(MODEL claims, TABLE policies), ML.MODELS")) > 0


def test_a_recursive_rule_follows_its_model(db):
    """The model's column shares its name with the rule's index."""
    train = "OPTIONS (formula = 'y ~ i') AS SELECT i, $slope * i + 1 AS y FROM range(5) t(i)"
    db.sql(f"CREATE MODEL step {train}", {"slope": 2})
    db.sql("""
        CREATE TABLE x[0] (i) AS SELECT 0e0;
        CREATE TABLE x[i:1...] (i) AS SELECT prediction FROM ML.PREDICT(MODEL step, TABLE x[i-1]);
        MATERIALIZE x[10]""")
    assert_allclose(column(db, "FROM x[12]", "i"), [2**12 - 1])
    db.sql(f"CREATE OR REPLACE MODEL step {train}", {"slope": 1})
    assert_allclose(column(db, "FROM x[12]", "i"), [12])


def test_evaluating_a_regression(db, model, policies):
    [own] = db.sql("FROM ML.EVALUATE(MODEL claims)").to_pylist()
    [again] = db.sql("FROM ML.EVALUATE(MODEL claims, TABLE policies)").to_pylist()
    assert (own["aic"], own["nobs"], again["nobs"]) == (model.aic, model.nobs, model.nobs)
    assert again["deviance"] == pytest.approx(model.deviance)
    errors = policies["claims"] - model.predict()
    assert again["mean_squared_error"] == pytest.approx((errors**2).mean())

    db.sql("CREATE MODEL m OPTIONS (formula = 'lapsed ~ x', family = 'binomial') AS FROM policies")
    fit = relfit.glm("lapsed ~ x", policies, family="binomial")
    right = np.abs(fit.residuals(type="response")) < 0.5
    accuracy = column(db, "FROM ML.EVALUATE(MODEL m, TABLE policies)", "accuracy")
    assert_allclose(accuracy, right.sum() / fit.nobs)


def test_a_path_and_a_penalty(db, policies):
    db.sql("""
        CREATE MODEL path OPTIONS (model_type = 'glmnet', formula = 'score ~ x + z', folds = 3,
            lambdas = [0.5, 0.1], penalty_factor = {'x': 2}) AS FROM policies;
        CREATE MODEL ridge OPTIONS (formula = 'score ~ x + z', lambda = 0.1) AS FROM policies""")
    options = {"folds": 3, "lambdas": [0.5, 0.1], "penalty_factor": {"x": 2}}
    path = relfit.glmnet("score ~ x + z", policies, **options)
    for call, fit in {
        "path": path.model(),
        "path, lambda => 0.5": path.model(0.5),
        "ridge": relfit.glm("score ~ x + z", policies, lambda_=0.1),
    }.items():
        found = column(db, f"FROM ML.WEIGHTS(MODEL {call})", "estimate")
        assert_allclose(found, list(fit.coef.values()))


def test_a_vector_is_a_matrix_term(db):
    rows = "SELECT vector([i, i * i % 7]) AS v, 3 * i - i * i % 7 AS y FROM range(9) t(i)"
    db.sql(f"CREATE TABLE t AS {rows}; CREATE MODEL m OPTIONS (formula = 'y ~ v') AS FROM t")
    assert_allclose(
        column(db, "FROM ML.PREDICT(MODEL m, TABLE t)"), column(db, rows, "y"), atol=1e-9
    )


def test_recommending(db, shop):
    assert db.sql("FROM ML.RECOMMEND(MODEL shop, STRUCT(3 AS n))").equals(shop.recommend_many(n=3))
    users = "(SELECT unnest([5, 99, NULL, 5, 0]) AS who)"
    found = db.sql(f"FROM ML.RECOMMEND(MODEL shop, {users}, n := 2)").to_pylist()
    assert found == shop.recommend_many([5, 99, 5, 0], n=2).to_pylist()


def test_evaluating_a_recommender_leaves_it_unchanged(db, shop):
    later = {"who": EVENTS["who"][::-1], "item": EVENTS["item"]}
    db.register("later", later)
    expected = shop.evaluate(later, user="who", n=2)
    for _ in range(2):
        [found] = db.sql("FROM ML.EVALUATE(MODEL shop, TABLE later, STRUCT(2 AS n))").to_pylist()
        assert found == {name: getattr(expected, name) for name in found}
    assert 0 < expected.recall < 1


def test_a_recommender_with_kinds_is_created_and_evaluated(db):
    weights = {"view": 1, "purchase": 4}
    kinds = [[*weights][k % 2] for k in range(len(EVENTS["item"]))]
    events = {"user": EVENTS["who"], "item": EVENTS["item"], "what": kinds}
    db.register("kinds", events)
    db.sql(
        """CREATE MODEL weighted OPTIONS (model_type = 'disgd', weights = $weights, kind = 'what')
        AS FROM kinds""",
        {"weights": weights},
    )
    expected = db.model("weighted").evaluate(events, kind="what", n=2, seen=True)
    [found] = db.sql(
        "FROM ML.EVALUATE(MODEL weighted, TABLE kinds, n := 2, seen := true)"
    ).to_pylist()
    assert found == {name: getattr(expected, name) for name in found}
    assert expected.recall > 0


def test_a_model_moves_between_sql_python_and_a_file(db, model, tmp_path):
    assert db.model("claims").coef == model.coef
    db.register("it's mine", model)
    db.sql(
        """EXPORT MODEL "it's mine" OPTIONS (uri = $file);
        CREATE MODEL back OPTIONS (model_path = $file);
        CREATE MODEL IF NOT EXISTS back OPTIONS (model_path = 'nowhere');
        DROP MODEL claims; DROP MODEL IF EXISTS claims""",
        {"file": str(tmp_path / "model")},
    )
    assert relfit.load(tmp_path / "model").coef == db.model("back").coef == model.coef
    listed = db.sql("SELECT name, kind FROM ML.MODELS")
    assert listed.equals(pa.table({"name": ["back", "it's mine"], "kind": ["glm"] * 2}))


def test_tensor_functions_outlast_a_rollback(db):
    query = "SELECT relu(vector([x, 2])) FROM (SELECT -1 AS x)"
    assert db.sql(f"BEGIN; {query}; ROLLBACK; {query}")[0].to_pylist() == [[0, 2]]


def test_a_rollback_brings_a_model_back(db, model):
    db.sql("BEGIN; CREATE OR REPLACE MODEL claims OPTIONS (formula = 'x ~ 1') AS FROM policies")
    assert len(db.sql("FROM ML.WEIGHTS(MODEL claims)")) == 1
    assert db.sql("ROLLBACK; FROM ML.WEIGHTS(MODEL claims)").equals(model.tidy())


@pytest.mark.parametrize(
    ("script", "message", "at"),
    [
        ("FROM ML.WEIGHTS(MODEL clams)", "no model clams. Did you mean 'claims'", "ML"),
        ("FROM ML.PREDIKT(MODEL claims)", "Did you mean 'PREDICT'", "ML"),
        ("FROM ML.RECOMMEND(MODEL claims)", "which takes ML.PREDICT", "ML"),
        ("FROM ML.PREDICT(MODEL claims, policies)", "expected TABLE name", "policies"),
        ("CREATE MODEL m OPTIONS (formula = 'y ~ 1') AS SELECT error('no') y", ": no\n", None),
        ("FROM ML.PREDICT(MODEL claims, TABLE policies) WHERE agee > 1", "agee", "agee"),
        ("FROM ML.PREDICT(MODEL claims, (SELECT 1 AS age, 1 AS exposure))", "region", None),
        (
            "FROM ML.PREDICT(MODEL claims, (SELECT 'x' region, 1 age, 1 exposure))",
            "level 'x'",
            None,
        ),
        ("CREATE MODEL claims OPTIONS (formula = 'x ~ 1') AS FROM policies", "already", "claims"),
        (
            "CREATE MODEL m OPTIONS (formula = 'x ~ 1', famly = 1) AS FROM policies",
            "'family'",
            "m O",
        ),
        ("CREATE MODEL m OPTIONS (family = poisson) AS FROM policies", "single quotes", "poisson"),
        (
            "CREATE OR REPLACE MODEL claims OPTIONS (formula = 'x ~ q') AS FROM policies",
            "'q'",
            None,
        ),
        ("CREATE MODEL m AS FROM policies", "give a formula", "m A"),
        ("DROP MODEL nothing", "no model nothing", "nothing"),
    ],
)
def test_errors(db, model, script, message, at):
    with pytest.raises(relfit.Error, match=message) as raised:
        db.sql(script)
    assert at is None or raised.value.position == script.index(at)
    assert db.model("claims").coef == model.coef
