"""The routes of a regression."""

import pytest

import relfit
from tests.serve.serving import served

GOOD = {"<b>age</b>": 33, "zone": "north", "new": True}


def test_predictions_are_pythons(tariff):
    asked = [GOOD, GOOD | {"zone": 7, "other": []}, GOOD | {"zone": None}, {"zone": "7"}]
    columns = {"<b>age</b>": [33, 33], "zone": ["north", "7"], "new": [True, True]}
    expected = tariff.model.predict(columns).tolist()
    assert tariff.post("/predict", json=asked).json() == [*expected, None, None]
    assert tariff.post("/predict", json=[]).json() == []


def test_a_cox_model_gives_relative_risks(tmp_path):
    rows = {"t": [1, 2, 3, 4, 5, 6], "x": [3, 1, 2, 0, 2, 1], "g": [*"aaabbb"]}
    (model := relfit.coxph("Surv(t) ~ x + strata(g)", rows)).save(tmp_path / "model")
    with served(tmp_path / "model") as client:
        found = client.post("/predict", json=[{"x": 2.5, "g": "b"}, {"x": 1, "g": None}]).json()
        described = client.get("/model").json()
    assert found == [model.predict({"x": [2.5], "g": ["b"]})[0], None]
    assert (described["family"], described["ties"]) == ("cox", "efron")


def test_a_model_with_absorbed_effects_asks_for_their_columns(tmp_path):
    data = {"y": [1, 3, 0, 0], "shop": [7, 7, 8, 8]}
    relfit.glm("y ~ 1 | shop", data, family="poisson").save(tmp_path / "model")
    with served(tmp_path / "model") as client:
        predicted = client.post("/predict", json=[{"shop": 7}, {"shop": 8}]).json()
        assert predicted == [pytest.approx(2), None]
        assert client.post("/predict", json=[{"shop": 9}]).status_code == 422
        assert [x["name"] for x in client.get("/model").json()["inputs"]] == ["shop"]


def test_a_model_of_classes_gives_the_probability_of_each(tmp_path):
    model = relfit.polr("y ~ x", {"x": [1, 2, 3, 4, 5, 6], "y": [1, 2, 1, 3, 2, 3]})
    model.save(tmp_path / "model")
    expected = dict(zip("123", model.predict({"x": [2.5]})[0], strict=True))
    with served(tmp_path / "model") as client:
        assert client.post("/predict", json=[{"x": 2.5}, {"x": None}]).json() == [expected, None]
        described = client.get("/model").json()
    assert (described["classes"], described["link"]) == (["1", "2", "3"], "logistic")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"zone": "island"}, "the level 'island'"),
        ({"<b>age</b>": "old"}, "must hold numbers, not 'old'"),
        ({"<b>age</b>": 10**400}, "must hold numbers"),
        ({"new": 2}, "held logicals"),
    ],
)
def test_a_row_that_cannot_be_scored_is_named(tariff, change, reason):
    answer = tariff.post("/predict", json=[GOOD] * 11 + [GOOD | change] * 2 + [GOOD])
    assert (answer.status_code, answer.json()["index"]) == (422, 11)
    assert reason in answer.json()["detail"]


def test_a_misspelled_column_is_no_missing_value(tariff):
    answer = tariff.post("/predict", json=[{"<b>age</b>": 33, "zoen": "7", "new": True}])
    assert "no column 'zone'. Did you mean 'zoen'" in answer.json()["detail"]


def test_numbers_that_are_not_finite_are_null(tmp_path):
    data = {"y": [1, 3, 2, 7], "x": [1, 2, 3, 4], "twice": [2, 4, 6, 8]}
    relfit.glm("y ~ x + twice", data, family="poisson").save(tmp_path / "model")
    # FastAPI would refuse to start on these, or else send its traces away.
    foreign = {"FASTAPI_OTEL_AUTO_CONFIGURE": "true", "OTEL_EXPORTER_OTLP_ENDPOINT": "unusable"}
    with served(tmp_path / "model", **foreign) as client:
        assert client.get("/model").json()["coefficients"][2]["estimate"] is None
        assert client.post("/predict", json=[{"x": 1e9, "twice": 2e9}]).text == "[null]"


def test_a_path_is_served_at_its_chosen_lambda(tmp_path, policies):
    path = relfit.glmnet("score ~ x + age", policies)
    path.save(tmp_path / "path")
    with served(tmp_path / "path") as client:
        expected = path.model(path.lambda_1se).predict({"x": [1], "age": [40]}).tolist()
        assert client.post("/predict", json=[{"x": 1, "age": 40}]).json() == expected


def test_large_ids_keep_their_digits_and_an_empty_cell_is_null(tmp_path):
    cells = [(2**53 + 1, "a"), (2**53 + 1, "b"), (2**53 + 2, "a"), (2**53 + 2, "b")]
    ids, arms = zip(*cells[:3], strict=True)
    data = {"id": list(ids), "arm": list(arms), "y": [1, 2, 4]}
    relfit.lm("y ~ factor(id) * arm", data).save(tmp_path / "model")
    with served(tmp_path / "model") as client:
        answer = client.post("/predict", json=[{"id": id_, "arm": arm} for id_, arm in cells])
    assert answer.json() == pytest.approx([1, 2, 4, None])
