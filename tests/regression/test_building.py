"""update, add1, drop1 and step, against fits of the same formulas from scratch."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import relfit
from relfit.formula import frame
from relfit.formula.update import update_formula

DATA = Path(__file__).parents[1] / "reference" / "data"
PANEL, VETERAN = DATA / "panel.csv", DATA / "survival" / "veteran.csv"


def assert_same(model, other, data):
    assert model.formula == other.formula
    assert list(model.coef) == list(other.coef)
    assert model.summary() == other.summary()
    assert_allclose(model.vcov(), other.vcov(), rtol=1e-6, atol=1e-12)
    assert_allclose(model.predict(data), other.predict(data), rtol=1e-7)


@pytest.mark.parametrize(
    ("old", "change", "new"),
    [
        ("y ~ a + b", ". ~ .^2 - 1", "y ~ a + b + a:b - 1"),
        ("y ~ 0 + a", "~ . + 1", "y ~ a"),
        ("y ~ a", "~ . - a", "y ~ 1"),
        ("y + z ~ a", "2 * . ~ b", "2 * (y + z) ~ b"),
        ("y ~ (a > 1) + `b c`", "~ .^2", "y ~ (a > 1) + `b c` + (a > 1):`b c`"),
        ("y ~ a + offset(n)", "~ . - offset(n)", "y ~ a"),
        ("y ~ a | f + g", "~ . | . - f", "y ~ a | g"),
        ("y ~ a | f", "~ . + f | 0", "y ~ a + f"),
        ("y ~ a | f", "y ~ b", "y ~ b"),
        (
            "Surv(t, d) ~ a + cluster(i) + strata(s)",
            "~ . - a",
            "Surv(t, d) ~ strata(s) + cluster(i)",
        ),
    ],
)
def test_update_formula(old, change, new):
    assert update_formula(old, change) == new


def test_update_keeps_the_options_and_changes_those_given(policies):
    options = {"weights": "w", "subset": "age > 30", "contrasts": {"region": "contr.sum"}}
    model = relfit.glm("cost ~ x + region", policies, family="Gamma", link="log", **options)
    expected = relfit.glm("cost ~ x + region + z", policies, family="Gamma", link="log", **options)
    assert_same(model.update("~ . + z"), expected, policies)
    assert model.update("~ . - region").update(subset=None).nobs == len(policies)
    assert model.update(family="gaussian").link == "identity"
    assert model.update(data=policies.head(90)).nobs == (policies["age"].head(90) > 30).sum()
    robust = model.robust("HC1", cluster_by="agent").update("~ . + z")
    assert_same(robust, expected.robust("HC1", cluster_by="agent"), policies)
    with pytest.raises(
        relfit.FitError, match=r"glm has no option 'weight'. Did you mean 'weights'"
    ):
        model.update(weight="w")


def test_update_spells_out_a_dot_and_keeps_a_penalty(policies):
    model = relfit.glm("score ~ .", policies[["score", "x", "z"]], lambda_=0.1)
    assert model.update(data=policies).coef == model.coef
    assert model.update("~ . - z").coef == relfit.glm("score ~ x", policies, lambda_=0.1).coef
    for call in model.step, model.drop1, lambda: model.add1("x:z"):
        with pytest.raises(relfit.FitError, match="penalised"):
            call()


def test_a_model_without_its_data_says_so(policies):
    model = pickle.loads(pickle.dumps(relfit.lm("score ~ x", policies)))
    for call in model.step, model.update, lambda: model.add1("z"), model.leverage:
        with pytest.raises(relfit.FitError, match="does not hold its training data"):
            call()
    with pytest.raises(relfit.FitError, match="from a path"):
        relfit.glmnet("score ~ x + z", policies).model(0.1).update()


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize(
    ("formula", "terms"),
    [
        ("visits ~ 0 + x", ["region", "cover", "region:cover", "x:urban"]),
        ("visits ~ C(factor(region), helmert)", ["cover:C(factor(region), helmert)", "cover"]),
        ("visits ~ year + I(year^2)", ["I(year^3)", "months", "age", "I(1e120 * z)", "year"]),
        ("visits ~ x | agent + fold", ["z", "region", "x:cover", "factor(fold)"]),
    ],
)
def test_add1_fits_each_formula_as_it_would_be_coded_alone(policies, family, formula, terms):
    model = relfit.glm(formula, policies, family=family)
    for row, term in zip(model.add1(terms).to_pylist()[1:], terms, strict=True):
        larger = model.update(f"~ . + {term}")
        assert row["df"] == model.df_residual - larger.df_residual
        assert_allclose([row["deviance"], row["aic"]], [larger.deviance, larger.aic], rtol=1e-8)


@pytest.mark.parametrize("contrasts", [None, {"region": "contr.poly"}])
def test_the_last_model_of_step_is_a_whole_one_with_its_own_order_of_variables(
    policies, contrasts, tmp_path
):
    cells = (policies["region"] == "west") * (policies["cover"] == "full")
    policies["y"] = policies["score"] + 9 * cells + policies["value"] * policies["x"] ** 2
    upper = "~ . + cover * region + poly(x, 2) * poly(value, 2) + region:cover + scale(exposure)"
    start = relfit.lm("y ~ fold + region:fold", policies, contrasts=contrasts)
    last = start.step(upper.replace("~ . + cover * region", "~ cover * region + ."), k=6)
    assert len(last.step_path) > 6
    again = relfit.lm(last.formula, policies, contrasts=contrasts)
    last.save(tmp_path / "last.relfit")
    for model in last, relfit.load(tmp_path / "last.relfit"):
        assert_same(model, again, policies.drop(columns=["exposure", "fold"]))
    assert_allclose(last.drop1()["aic"], again.drop1()["aic"])
    assert last.update("~ . + z").coef == again.update("~ . + z").coef


def test_add1_and_step_read_the_table_once(policies, monkeypatch):
    model = relfit.glm("claims ~ value + fold", policies, family="poisson")
    model = model.robust(cluster_by=["agent", "year"])
    reads, place = [], frame._place
    monkeypatch.setattr(frame, "_place", lambda *given: reads.append(1) or place(*given))
    table, last = model.add1("~ . + x + urban"), model.step("~ . + x * urban + age")
    assert len(reads) == 2
    assert_same(last, model.update(last.formula), policies)
    expected = model.update("~ . + x").wald("x")
    assert_allclose(table["statistic"][1].as_py(), expected["statistic"][0].as_py())


def test_step_with_absorbed_effects_takes_the_path_of_the_fit_with_dummies():
    panel = pd.read_csv(PANEL).dropna()
    absorbed = relfit.lm("wage ~ years | worker + firm", panel).step("~ . + x * z + shift")
    effects = "~ factor(worker) + firm"
    dummies = relfit.lm(f"wage {effects} + years", panel)
    dummies = dummies.step({"lower": effects, "upper": "~ . + x * z + shift"})
    assert absorbed.step_path["step"] == dummies.step_path["step"]
    assert_allclose(absorbed.step_path["aic"], dummies.step_path["aic"])
    assert_same(absorbed, relfit.lm(absorbed.formula, panel), panel)


def test_step_keeps_to_the_rows_that_it_began_with(policies):
    model = relfit.lm("score ~ x + gap", policies)
    last = model.step(k=10)
    assert (last.formula, last.nobs) == ("score ~ x - gap", model.nobs)
    assert last.robust().nobs == last.step("~ . + urban").nobs == model.nobs
    with pytest.raises(relfit.FitError, match=r"400 rows to 3.*update\(subset='!is.na\(gap\)'\)"):
        relfit.lm("score ~ x", policies).add1("~ . + gap + z")


def test_cox_models_keep_their_strata():
    """The numbers are those of R's add1, drop1 and step."""
    model = relfit.coxph("Surv(time, status) ~ age + prior + strata(trt)", VETERAN)
    added = model.add1("~ . + karno + celltype + trt")
    assert added["df"].to_pylist() == [None, 1, 3, 0]
    assert_allclose(added["aic"], [841.688164055, 804.316153195, 825.681331786, 841.688164055])
    assert_allclose(model.drop1()["p_value"], [np.nan, 0.425874111450, 0.637334694575])
    last = model.step("~ . + karno * celltype")
    assert last.formula == "Surv(time, status) ~ strata(trt) + karno + celltype"
    assert_allclose(last.step_path["aic"][2:], [792.504050737, 790.643324450, 789.579013217])
    assert_same(last, model.update(last.formula), VETERAN)
    with pytest.raises(relfit.FitError, match="cannot add strata"):
        model.add1("strata(celltype)")


def test_multinomial_models():
    """The numbers are those of MASS's addterm and stepAIC."""
    model = relfit.multinom("mode ~ km + lift", DATA / "trips.csv", subset="!is.na(x)")
    assert_allclose(model.add1(["town", "age"])["statistic"][1:], [21.1643180844, 17.9399532288])
    last = model.step("~ . + town * x + age")
    assert last.step_path["step"].to_pylist() == ["", "+ x", "+ town", "+ age", "- lift"]
    assert_allclose(last.aic, 872.837893340)
    assert_same(last, model.update(last.formula), DATA / "trips.csv")


@pytest.mark.parametrize(("term", "by"), [(" + cluster(diagtime)", None), ("", "diagtime")])
def test_cox_models_with_clusters_get_wald_tests(term, by):
    model = relfit.coxph(f"Surv(time, status) ~ age{term}", VETERAN, cluster_by=by)
    larger = model.update("~ . + celltype")
    assert_same(model.step({"lower": "~ .", "upper": "~ . + celltype"}), larger, VETERAN)
    for table in model.add1("celltype"), larger.drop1("celltype"):
        assert_allclose(table["p_value"][1:], larger.wald("celltype")["p_value"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.add1("~ ."), "no term that the model lacks"),
        (lambda m: m.add1("z + age"), "not one term"),
        (lambda m: m.add1(3), "scope must be a formula"),
        (lambda m: m.add1("~ . + agee"), "no column 'agee'"),
        (lambda m: m.add1("~ . + z | agent"), "cannot change the absorbed effects"),
        (lambda m: m.drop1(["z"]), "no term 'z'"),
        (lambda m: m.drop1(k=-1), "k must be 0 or more"),
        (lambda m: m.step("~ z"), "model has the term x, which the upper scope lacks"),
        (lambda m: m.step({"lower": "~ z"}), "lower scope has the term z, which the model lacks"),
        (lambda m: m.step({"uper": "~ z"}), "Did you mean 'upper'"),
        (lambda m: m.step(direction="forward"), "needs the terms to try"),
        (lambda m: m.update(family="quasipoisson").step(), "needs a finite AIC"),
        (lambda m: m.step_path, "only a model that step"),
    ],
)
def test_refusals(policies, call, message):
    with pytest.raises(relfit.Error, match=message):
        call(relfit.glm("claims ~ x", policies, family="poisson"))


def test_default_contrasts_carry_over_to_update_and_step():
    data = {"y": [1, 4, 2, 8, 5, 7, 3, 9, 1], "g": list("abc") * 3, "z": [0, 1, 1] + [0, 1] * 3}
    model = relfit.lm("y ~ g + z", data, contrasts={"(unordered)": "contr.sum"})
    means = np.reshape(data["y"], (3, 3)).mean(axis=0)
    expected = {"(Intercept)": means.mean()}
    expected |= {"g1": means[0] - means.mean(), "g2": means[1] - means.mean()}
    for smaller in model.update("~ . - z"), model.step({"lower": "~ g"}, k=50):
        assert smaller.coef == pytest.approx(expected)
