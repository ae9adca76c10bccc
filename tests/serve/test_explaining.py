"""What a regression's page asks for: inputs, effects, explained cases and scored files."""

import csv
import gzip
import io
import json
from pathlib import Path

import numpy as np
import pytest
from scipy import special

import relfit
from tests.serve.regressions import in_process, portfolio

DATA = portfolio(600)
TARIFF = "claims ~ area + fuel + ns(age, 4) + offset(log(exposure))"
CASE = {"area": "town", "fuel": "petrol", "age": 23, "exposure": 0.5}
Z = special.ndtri(0.975)
SAMPLES = Path(__file__).parents[1] / "samples"


def poisson(formula, data=DATA):
    return relfit.glm(formula, data, family="poisson")


def columns(*rows):
    return {name: [row[name] for row in rows] for name in rows[0]}


def inputs(client):
    return {x["name"]: x for x in client.get("/model").json()["inputs"]}


def explained(client, case, **query):
    return client.post("/explain", json=case, params=query).raise_for_status().json()


def ends(estimate):
    return [estimate[key] for key in ("estimate", "lower", "upper")]


@pytest.fixture(scope="module")
def motor():
    client = in_process(model := poisson(TARIFF + " + garage + start"))
    client.model, client.case = model, CASE | {"garage": True, "start": "2024-03-01"}
    return client


@pytest.mark.parametrize(
    ("name", "text", "decimal", "value"),
    [
        ("exposure", "0,5", ".", 0.5),
        ("exposure", " 0.5 ", ",", 0.5),
        ("exposure", "1,250", ",", 1.25),
        ("exposure", "1.250", ".", 1.25),
        ("exposure", "1.250,5", ".", 1250.5),
        ("exposure", "1 250", ",", 1250),
        ("age", "30.5", ".", 30.5),
        ("garage", "TRUE", ".", True),
        ("garage", "0", ".", False),
        ("start", "31/03/2024", ".", "2024-03-31"),
        ("start", "1.3.2024", ",", "2024-03-01"),
        ("area", "city ", ".", "city"),
    ],
)
def test_typed_text_is_read_as_a_cell_is(motor, name, text, decimal, value):
    found = explained(motor, motor.case | {name: text}, decimal=decimal)
    assert found["inputs"][name] == value
    [expected] = motor.model.predict(columns(motor.case | {name: value}))
    assert found["predictions"][0]["estimate"] == expected


@pytest.mark.parametrize(
    ("name", "given", "cause"),
    [
        ("exposure", "1/2", "'1/2' is not a number"),
        ("exposure", "6 months", "is not a number"),
        ("exposure", "Inf", "is not a number"),
        ("exposure", "1.250", "Write 1250 or 1.2500"),
        ("exposure", "0", "log(exposure)) is not a finite number"),
        ("exposure", "", "needs a value"),
        ("age", "3O", "'3O' is not a number"),
        ("age", "9" * 30, "18 digits"),
        ("age", None, "needs a value"),
        ("age", {}, "numbers"),
        ("garage", "yes", "TRUE or FALSE"),
        ("start", "01/03/2024", "day or the month. Write the year first, as in 2024-03-31"),
        ("start", "2024-02-30", "is not a date"),
        ("area", "island", "training never saw"),
        ("area", "\ud800", "must hold text"),
    ],
)
def test_a_refusal_names_the_field_and_the_cause(motor, name, given, cause):
    body = json.dumps(motor.case | {name: given})
    answer = motor.post("/explain?decimal=,", content=body)
    assert (answer.status_code, list(answer.json()["fields"])) == (422, [name])
    assert cause in answer.json()["fields"][name]


def test_lists_and_times_can_be_typed():
    pairs = [[x, x * x] for x in DATA["noise"].tolist()]
    data = DATA | {"pair": pairs, "at": DATA["start"].astype("datetime64[us]")}
    client = in_process(poisson("claims ~ pair + at", data))
    found = explained(client, {"pair": "0,5; 2", "at": "2024-03-01 14:30+01:00"})
    assert found["inputs"] == {"pair": [0.5, 2], "at": "2024-03-01T13:30:00"}
    assert "needs 2 numbers" in client.post("/explain", json={"pair": "1"}).json()["detail"]


def test_every_bad_field_is_named_at_once(motor):
    answer = motor.post("/explain", json=motor.case | {"age": "x", "exposure": -1, "fuel": None})
    assert list(answer.json()["fields"]) == ["fuel", "age", "exposure"]


@pytest.mark.parametrize(
    ("term", "name", "levels", "closed"),
    [
        ("factor(band)", "band", ["1", "2", "10"], True),
        ("relevel(area, 'town')", "area", ["town", "city", "country"], True),
        ("`sales region`", "sales region", ["city", "country", "town"], True),
        ("factor(fuel, labels = c('D', 'P'))", "fuel", ["diesel", "petrol"], True),
        ("interaction(fuel, band)", "band", ["1", "2", "10"], True),
        ("addNA(band)", "band", ["1", "2", "10"], True),
        ("C(ordered(band), sum)", "band", ["1", "2", "10"], True),
        ("1 | band", "band", ["1", "2", "10"], True),
        ("I(area == 'city')", "area", ["city"], False),
        ("cut(age, c(17, 30, 99))", "age", [], False),
        ("factor(age %/% 20)", "age", [], False),
        ("poly(age, noise, degree = 2)", "age", [], False),
    ],
)
def test_an_inputs_levels_and_an_example_that_scores(term, name, levels, closed):
    client = in_process(poisson(f"claims ~ {term}", DATA | {"sales region": DATA["area"]}))
    found = inputs(client)[name]
    assert (found["levels"], found["closed"]) == (levels, closed)
    assert_examples_work(client)


def assert_examples_work(client, is_estimable=True):
    paths = client.get("/openapi.json").json()["paths"]
    for path in "/predict", "/explain", "/predict.csv":
        [(kind, body)] = paths[path]["post"]["requestBody"]["content"].items()
        answer = client.post(path, **{"content" if "csv" in kind else "json": body["example"]})
        is_blank = answer.text == "[null]" or answer.headers.get("relfit-unscored") == "1"
        assert (answer.status_code == 200 and not is_blank) or not is_estimable, answer.text
    for effect in client.get("/effects").json()["effects"]:
        assert any(x is not None for curve in effect["curves"] for x in curve["estimate"])
    assert client.get("/summary").text.startswith("Call:")


def test_every_saved_regression_can_be_explained():
    models = [relfit.load(path) for path in sorted(SAMPLES.rglob("*.relfit"))]
    models = [x.model(x.lambdas[-1]) if isinstance(x, relfit.LambdaPath) else x for x in models]
    models = [x for x in models if not isinstance(x, relfit.Recommender)]
    assert len(models) > 4
    for model in models:
        # One sample has months = 12 * age, and is too old to hold the range of months.
        assert_examples_work(in_process(model), is_estimable="months" not in model.formula)


def test_ranges_are_those_of_the_fitted_rows(tmp_path):
    data = DATA | {"claims": np.where(DATA["age"] < 20, np.nan, DATA["claims"])}
    model = relfit.lm("claims ~ age + start", data, subset="age <= 70", threads=3)
    model.save(tmp_path / "model")
    client = in_process(relfit.load(tmp_path / "model"))
    days = DATA["start"][(DATA["age"] >= 20) & (DATA["age"] <= 70)]
    assert [x["range"] for x in inputs(client).values()] == [
        [20, 70],
        [str(days.min()), str(days.max())],
    ]
    assert explained(client, {"age": 71, "start": "2024-01-01"})["outside_range"] == ["age"]


def test_coefficients_and_levels_can_be_searched_and_paged():
    zips = [f"Z{i:04}" for i in range(2000)] * 2
    x, y = np.random.default_rng(0).normal(size=(2, 4000))
    client = in_process(model := relfit.lm("y ~ zip + x", {"zip": zips, "x": x, "y": y}))
    [last] = client.get("/model?offset=2000").json()["coefficients"]
    [expected] = model.confint(terms=["x"]).to_pylist()
    assert {key: last[key] for key in expected} == expected
    found = client.get("/model?search=z199&n=2&offset=8").json()
    assert (found["width"], found["matching"]) == (2001, 10)
    assert [x["term"] for x in found["coefficients"]] == ["zipZ1998", "zipZ1999"]
    assert client.get("/levels?input=zip&offset=1999").json()["levels"] == ["Z1999"]
    assert client.get("/levels?input=zap").status_code == 422
    [effect] = client.get("/effects?n=1&first_level=1990").json()["effects"]
    assert (effect["values"], effect["value_count"]) == (zips[1990:2000], 2000)
    assert effect["curves"][0]["estimate"][-1] == pytest.approx(model.coef["zipZ1999"])


def test_a_path_names_its_penalty_and_asks_only_for_what_it_uses():
    path = relfit.glmnet("cost ~ noise + area + fuel + band", DATA, lambdas=[3000], folds=None)
    client = in_process(model := path.model(3000))
    penalty = client.get("/model").json()["penalty"]
    assert penalty == {"lambda": 3000, "alpha": 1, "unused": ["noise", "band"]}
    assert list(inputs(client)) == ["area", "fuel"]
    case = {"area": "town", "fuel": "petrol"}
    expected = model.predict(columns(case | {"noise": 9, "band": 7})).tolist()
    assert client.post("/predict", json=[case]).json() == expected
    assert "penalised" in explained(client, case)["no_interval"]
    assert_examples_work(client)


def design_rows(formula, *rows):
    """Of formulas that learn nothing but levels, which the data's own rows supply."""
    data = {name: [*values, *DATA[name].tolist()] for name, values in columns(*rows).items()}
    return relfit.model_matrix(formula, data).values[: len(rows)]


def test_effects_and_contributions_by_hand():
    right = "~ area * age + I(age^2)"
    model = poisson(f"claims {right} + offset(log(exposure))")
    client, beta = in_process(model), np.array(list(model.coef.values()))
    reference = {"area": "city", "age": 49}
    area, age, both = client.get("/effects").json()["effects"]
    assert [x["terms"] for x in (area, age, both)] == [["area"], ["age", "I(age^2)"], ["area:age"]]
    assert (age["values"][0], age["values"][-1], both["input"]) == (18, 80, "age")
    for effect in area, age, both:
        for curve in effect["curves"]:
            rows = [reference | curve["at"] | {effect["input"]: x} for x in effect["values"]]
            d = design_rows(right, *rows) - design_rows(right, reference)
            margin = Z * np.sqrt(np.einsum("ij,jk,ik->i", d, model.vcov(), d))
            assert np.array(ends(curve)) == pytest.approx(d @ beta + np.outer([0, -1, 1], margin))
    found, [x, x0] = explained(client, CASE), design_rows(right, CASE, CASE | reference)
    [parts], added = found["breakdowns"], (x - x0) * beta
    expected = [added[1:3].sum(), added[3], added[4], added[5:].sum(), np.log(0.5)]
    assert [term["value"] for term in parts["terms"]] == pytest.approx(expected)
    assert parts["reference"] == pytest.approx(x0 @ beta)
    margin = Z * np.sqrt(x @ model.vcov() @ x) * np.array([0, -1, 1])
    assert ends(found["predictions"][0]) == pytest.approx(0.5 * np.exp(x @ beta + margin))


def test_an_empty_cell_has_no_effect_and_no_prediction():
    model = relfit.lm("y ~ a * b", {"a": [*"ppqqq"], "b": [*"vvuuv"], "y": [1, 2, 4, 5, 9]})
    client = in_process(model)
    assert_examples_work(client)
    curves = client.get("/effects").json()["effects"][2]["curves"]
    assert [x is None for curve in curves for x in curve["estimate"]] == [True, False, False, False]
    assert "combination" in client.post("/explain", json={"a": "p", "b": "u"}).json()["detail"]


def test_a_probability_says_of_what():
    client = in_process(relfit.glm("fuel ~ age", DATA, family="binomial"))
    assert explained(client, CASE)["predictions"][0]["label"] == "Probability that fuel is petrol"


def multinomial(beta, x):
    return special.softmax([0, *(beta.reshape(2, -1) @ x)])


def ordinal(beta, x):
    return np.diff([0, *special.expit(beta[-2:] - beta[:-2] @ x[1:]), 1])


@pytest.mark.parametrize(
    ("fit", "chances"), [(relfit.multinom, multinomial), (relfit.polr, ordinal)]
)
def test_probabilities_have_intervals_by_the_delta_method(fit, chances):
    client = in_process(model := fit("grade ~ fuel + age", DATA))
    beta, x = np.array(list(model.coef.values())), np.array([1, 1, 23])

    def logits(shift):
        return special.logit(chances(beta + shift, x))

    slopes = np.array([logits(h) - logits(-h) for h in 1e-6 * np.eye(len(beta))]).T / 2e-6
    margins = Z * np.sqrt(np.diag(slopes @ model.vcov() @ slopes.T))
    found = explained(client, CASE)
    expected = special.expit(logits(0)[:, None] + np.outer(margins, [0, -1, 1]))
    assert np.array([ends(p) for p in found["predictions"]]) == pytest.approx(expected)
    names = [name for name in model.coef if name.endswith("fuelpetrol")]
    effects = [x for x in client.get("/effects").json()["effects"] if x["input"] == "fuel"]
    for name, effect, parts in zip(names, effects, found["breakdowns"], strict=True):
        [row] = model.confint(terms=[name]).to_pylist()
        assert [x[1] for x in ends(effect["curves"][0])] == pytest.approx(ends(row))
        assert parts["terms"][0]["value"] == pytest.approx(row["estimate"])


def test_a_cox_model_gives_the_hazard_ratio_an_interval():
    client = in_process(model := relfit.coxph("Surv(years) ~ fuel + strata(area)", DATA))
    found = explained(client, CASE)
    assert ends(found["predictions"][0]) == [model.predict(columns(CASE))[0], None, None]
    assert ends(found["related"][0]) == pytest.approx(np.exp(ends(model.confint().to_pylist()[0])))


def test_absorbed_effects_add_their_part_and_have_no_interval():
    absorbed, entered = (in_process(relfit.lm(f"cost ~ age {x} area", DATA)) for x in "|+")
    ours, theirs = (explained(client, CASE) for client in (absorbed, entered))
    for found in ours, theirs:
        [parts] = found["breakdowns"]
        found["numbers"] = [parts["reference"], *(term["value"] for term in parts["terms"])]
    assert ours["numbers"] == pytest.approx(theirs["numbers"])
    assert (ours["predictions"][0]["lower"], "absorbed" in ours["no_interval"]) == (None, True)
    assert theirs["related"][0]["lower"] < theirs["predictions"][0]["lower"]
    (age, area), (known, _) = (x.get("/effects").json()["effects"] for x in (absorbed, entered))
    assert age["curves"][0]["lower"] == pytest.approx(known["curves"][0]["lower"])
    assert area["curves"][0]["lower"] == [0, None, None]


def test_the_schema_keeps_levels_from_callers_without_the_token(motor):
    client = in_process(motor.model, token := "a-long-enough-token")
    public = client.get("/openapi.json")
    assert "petrol" not in public.text
    assert (
        "petrol" in client.get("/openapi.json", headers={"Authorization": f"Bearer {token}"}).text
    )
    for path, methods in public.json()["paths"].items():
        for method, route in methods.items():
            guarded = client.request(method, path).status_code == 401
            assert guarded == ("security" in route) == ("401" in route["responses"]), path
            assert all(x["content"] for x in route["responses"].values())


@pytest.fixture(scope="module")
def upload():
    client = in_process(model := poisson(TARIFF))

    def post(text, **query):
        content = text.encode() if isinstance(text, str) else text
        return client.post("/predict.csv", content=content, params=query)

    post.model = model
    return post


@pytest.mark.parametrize(("sep", "mark"), [",.", ";,", ";.", "\t."])
def test_a_scored_file_keeps_its_cells_and_its_dialect(upload, sep, mark):
    given = [["id", "=name", *CASE], ["007", "=1+1", "town", "petrol", "23", f"0{mark}50"]]
    given += [["NA", "Müller", "city", "diesel", "", "1"], ["-1", "@x", "city", "diesel", "9", "1"]]
    answer = upload("\r\n".join(map(sep.join, given)))
    assert (answer.headers["relfit-rows"], answer.headers["relfit-unscored"]) == ("3", "1")
    assert answer.content.startswith(b"\xef\xbb\xbf")
    rows = list(csv.reader(io.StringIO(answer.content.decode("utf-8-sig")), delimiter=sep))
    inert = [["'" * (x[:1] in ("=", "@")) + x for x in row] for row in given]
    assert [row[:6] for row in rows] == inert
    assert rows[0][6:] == ["prediction", "prediction_lower", "prediction_upper"]
    [expected] = upload.model.predict_interval(columns(CASE)).to_pylist()
    assert [float(x.replace(mark, ".")) for x in rows[1][6:]] == pytest.approx([*expected.values()])
    assert (mark in rows[1][6], rows[2][6:]) == (True, [""] * 3)


HEADER = "area,fuel,age,exposure\ncity,diesel,30,1\n"


@pytest.mark.parametrize(
    ("content", "status", "cause"),
    [
        ("", 422, "the file"),
        (HEADER + "moon,diesel,30,1\n", 422, "row 2: column 'area' gives the level 'moon'"),
        (HEADER + "city,diesel,3O,1\n", 422, "line 3 of the file"),
        (HEADER.replace("age", "aeg"), 422, "no column 'age'. Did you mean 'aeg'"),
        (f"prediction,{HEADER}".replace("city", "1,city"), 422, "already has a column"),
        (gzip.compress(HEADER.encode()), 415, "plain CSV"),
    ],
    ids=range(6),
)
def test_a_file_that_cannot_be_scored(upload, content, status, cause):
    answer = upload(content)
    assert answer.status_code == status
    assert cause in answer.json()["detail"]
    assert "upload.csv" not in answer.text


def test_an_option_settles_an_ambiguous_file(upload):
    text = HEADER + "city,diesel,?,1\n"
    assert 'na=["", "NA", "?"]' in upload(text).json()["detail"]
    assert upload(text, na='["", "NA", "?"]').headers["relfit-unscored"] == "1"
    assert upload(text, na="?").status_code == 422
