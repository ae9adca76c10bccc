"""What every kind of model promises. A new kind needs one adapter, and one entry in `KINDS`."""

import numpy as np
import pyarrow as pa
import pytest

import relfit
from tests.recommend import streams
from tests.recommend.helpers import MODELS


def policies(rows):
    random = np.random.default_rng(0)
    x, z = random.normal(size=(2, rows))
    area = random.integers(3, size=rows)
    y = random.poisson(np.exp(0.5 * x + 0.3 * area))
    return pa.table({"y": y, "x": x, "z": z, "area": np.array(["a", "b", "c"])[area]})


class Kind:
    """An adapter. `answers` are a model's numbers for some rows, at least one for each."""

    rows: pa.Table
    random = False
    """Whether another seed gives other answers."""
    tolerance = 0
    """How far the answers may move with the place where the model is fitted."""

    def fit(self, rows, seed=0, **where):
        raise NotImplementedError

    def answers(self, model, rows):
        raise NotImplementedError

    def reopened(self, model, path):
        model.save(path)
        return relfit.load(path)

    def check_without_rows(self):
        with pytest.raises(relfit.Error, match=r"no .*rows"):
            self.fit(self.rows[:0])

    def check_unseen(self, model):
        raise NotImplementedError


class Regression(Kind):
    rows, formula, tolerance = policies(300), "y ~ x + z + area", 1e-8

    def __init__(self, function, **options):
        self.function, self.options = function, options
        self.random = "folds" in options

    def fit(self, rows, seed=0, **where):
        seeded = {"seed": seed} if self.random else {}
        return getattr(relfit, self.function)(self.formula, rows, **self.options, **seeded, **where)

    def answers(self, model, rows):
        if isinstance(model, relfit.LambdaPath):
            model = model.model(model.lambda_min)
        return model.predict(rows).tolist()

    def check_unseen(self, model):
        far, missing = self.answers(model, pa.table({"x": [9, None], "z": [0, 0], "area": [*"aa"]}))
        assert far > max(self.answers(model, self.rows))
        assert np.isnan(missing)
        with pytest.raises(relfit.Error, match="'island'"):
            self.answers(model, pa.table({"x": [0], "z": [0], "area": ["island"]}))


class Absorbing(Regression):
    formula = "y ~ x | area + sign(z)"

    def check_unseen(self, model):
        with pytest.raises(relfit.Error, match="'island'"):
            self.answers(model, pa.table({"x": [0], "z": [1], "area": ["island"]}))


class Cox(Regression):
    formula = "Surv(1 / (1 + y), z < 1) ~ x + z + strata(area)"


class Classes(Regression):
    """Its answers are the probabilities of the last class."""

    formula = "pmin(y, 2) ~ x + z + area"

    def answers(self, model, rows):
        return [probabilities[-1] for probabilities in super().answers(model, rows)]


class Recommending(Kind):
    rows = pa.table(streams.generate(streams.sessions, 2000, users=50, items=100))

    def __init__(self, **options):
        self.options, self.random = options, options["model"] == "disgd"

    def fit(self, rows, seed=0, **where):
        return relfit.Recommender(**self.options, seed=seed, **where).learn(rows)

    def lists(self, model, rows):
        return model.recommend_many(rows["user"], n=3)

    def answers(self, model, rows):
        lists = self.lists(model, rows)
        return lists["item"].to_pylist() + lists["score"].to_pylist()

    def check_without_rows(self):
        assert self.answers(self.fit(self.rows[:0]), self.rows[:5]) == []

    def check_unseen(self, model):
        listed = self.lists(model, pa.table({"user": ["stranger"]}))["item"].to_pylist()
        assert len(set(listed)) == 3
        assert set(listed) <= set(self.rows["item"].to_pylist())


class CreatedInSql:
    """Put before a kind, it fits and asks that kind in SQL. The model is its connection."""

    def fit(self, rows, seed=0, **where):
        db = connect(seed=seed, **where)
        db.register("training", rows)
        options = ", ".join(f"{name} = ${name}" for name in self.in_sql())
        db.sql(f"CREATE MODEL m OPTIONS ({options}) AS FROM training", self.in_sql())
        return db

    def reopened(self, db, path):
        db.sql("EXPORT MODEL m OPTIONS (uri = $path)", {"path": str(path)})
        other = connect()
        other.sql("CREATE MODEL m OPTIONS (model_path = $path)", {"path": str(path)})
        return other


class RegressionInSql(CreatedInSql, Regression):
    column = "prediction"

    def in_sql(self):
        return {"model_type": self.function, "formula": self.formula, **self.options}

    def answers(self, db, rows):
        db.register("asked", rows)
        scored = db.sql(f"SELECT {self.column} FROM ML.PREDICT(MODEL m, TABLE asked)")
        return scored[0].to_numpy().tolist()


class AbsorbingInSql(RegressionInSql, Absorbing):
    pass


class CoxInSql(RegressionInSql):
    formula = Cox.formula


class ClassesInSql(RegressionInSql):
    formula, column = Classes.formula, "prediction_2"


class RecommendingInSql(CreatedInSql, Recommending):
    def in_sql(self):
        return {"model_type": self.options["model"], "splits": self.options["splits"]}

    def lists(self, db, rows):
        db.register("asked", rows)
        return db.sql("FROM ML.RECOMMEND(MODEL m, TABLE asked, n => 3)")


class Program(Kind):
    """Weights by area, from a random start, after some steps of gradient descent."""

    rows, random, tolerance = Regression.rows, True, 1e-12
    script = """
        SET spread_from = 0;
        CREATE TABLE W[0] AS
        SELECT area, normal_vector(2, ascii(area)) AS w FROM (SELECT DISTINCT area FROM training);
        CREATE TABLE W[i:1...] AS
        SELECT area, w - 0.1 * slope AS w FROM W[i-1] JOIN (
            SELECT area, AVG((inner_product(w, vector([x, z])) - y) * vector([x, z])) AS slope
            FROM training JOIN W[i-1] USING (area) GROUP BY area
        ) USING (area);
        MATERIALIZE W[2]
    """

    def fit(self, rows, seed=0, **where):
        db = connect(seed=seed, **where)
        db.register("training", rows[:12])
        db.sql(self.script)
        return db

    def answers(self, db, rows):
        db.register("asked", rows[:12])
        query = (
            "SELECT inner_product(w, vector([x, z])) FROM asked JOIN W[2] USING (area) ORDER BY x"
        )
        return db.sql(query)[0].to_pylist()

    def reopened(self, db, path):
        self.fit(self.rows, path=path).close()
        return connect(path=path)

    def check_without_rows(self):
        assert self.answers(self.fit(self.rows[:0]), self.rows) == []

    def check_unseen(self, db):
        assert self.answers(db, pa.table({"x": [0.5], "z": [0.5], "area": ["island"]})) == []


KINDS = {
    "lm": Regression("lm"),
    "glm": Regression("glm", family="poisson"),
    "penalised glm": Regression("glm", family="poisson", lambda_=0.02, alpha=0.5),
    "glm with effects": Absorbing("glm", family="poisson"),
    "glmnet": Regression("glmnet", folds=3, lambdas=30),
    "multinom": Classes("multinom"),
    "polr": Classes("polr", method="probit"),
    "multinomial glmnet": Classes("glmnet", family="multinomial", folds=3, lambdas=30),
    "coxph": Cox("coxph"),
    "glmnet for Cox": Cox("glmnet", family="cox", folds=3, lambdas=8),
    **{model: Recommending(model=model) for model in MODELS},
    **{f"{model} on a grid": Recommending(model=model, splits=2, extra=1) for model in MODELS},
    "glm in SQL": RegressionInSql("glm", family="poisson"),
    "lm with effects in SQL": AbsorbingInSql("lm"),
    "multinom in SQL": ClassesInSql("multinom"),
    "polr in SQL": ClassesInSql("polr", method="cloglog"),
    "coxph in SQL": CoxInSql("coxph", ties="breslow"),
    "disgd in SQL": RecommendingInSql(model="disgd", splits=2),
    "a SQL program": Program(),
}

_connections = []


def connect(**options):
    _connections.append(relfit.connect(**options))
    return _connections[-1]


@pytest.fixture(scope="module")
def cluster():
    with relfit.Cluster(workers=2) as cluster:
        yield cluster


@pytest.fixture(scope="module", params=KINDS)
def kind(request):
    yield KINDS[request.param]
    while _connections:
        _connections.pop().close()


@pytest.fixture(scope="module")
def model(kind):
    return kind.fit(kind.rows, threads=2)


@pytest.fixture(scope="module")
def expected(kind, model):
    answers = kind.answers(model, kind.rows)
    assert len(set(answers)) > 10
    return answers


def test_the_same_seed_gives_the_same_answers(kind, model, expected):
    assert kind.answers(kind.fit(kind.rows, threads=2), kind.rows) == expected
    reseeded = kind.fit(kind.rows, seed=1, threads=2)
    if isinstance(model, relfit.LambdaPath):
        # Other folds give other held-out errors, and yet may choose the same lambda.
        assert (reseeded.summary() != model.summary()) == kind.random
    else:
        assert (kind.answers(reseeded, kind.rows) != expected) == kind.random


def test_a_saved_model_gives_the_same_answers(kind, model, expected, tmp_path):
    assert kind.answers(kind.reopened(model, tmp_path / "saved"), kind.rows) == expected


def test_no_rows_to_learn_from(kind):
    kind.check_without_rows()


def test_no_rows_to_answer(kind, model):
    assert kind.answers(model, kind.rows[:0]) == []


def test_unseen_input_is_handled_and_changes_nothing(kind, model, expected):
    kind.check_unseen(model)
    assert kind.answers(model, kind.rows) == expected


def test_one_thread_and_ray_give_the_same_answers(kind, expected, cluster):
    before = len(cluster.rounds())
    for where in {"threads": 1}, {"cluster": cluster}:
        answers = kind.answers(kind.fit(kind.rows, **where), kind.rows)
        assert answers == pytest.approx(expected, rel=0, abs=kind.tolerance)
    assert len(cluster.rounds()) > before
