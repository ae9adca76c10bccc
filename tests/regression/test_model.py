import re

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

import relfit
from relfit.regression import sandwich

matplotlib.use("Agg")


def test_predict_keeps_every_row(policies):
    model = relfit.glm("claims ~ gap + cover + offset(log(exposure))", policies, family="poisson")
    a, b, c = model.coef.values()
    by_hand = policies.exposure * np.exp(a + b * policies.gap + c * (policies.cover == "full"))
    assert by_hand.isna().any()
    assert_allclose(model.predict(), by_hand)
    assert_allclose(model.predict(policies.drop(columns="claims"), type="link"), np.log(by_hand))
    assert model.predict(policies[:0]).shape == (0,)
    assert np.isnan(model.predict(policies.assign(gap=np.nan))).all()


def test_an_unseen_level_is_an_error_unless_training_itself_dropped_it(policies):
    policies.loc[1, ["region", "score"]] = "island", np.nan
    policies.loc[2, "score"] = np.nan
    model = relfit.lm("score ~ region", policies)
    assert np.flatnonzero(np.isnan(model.predict())).tolist() == [1]
    with pytest.raises(relfit.Error, match=r"'region'.*'island'"):
        model.predict(policies)


def test_lm_prints_rs_summary(policies):
    # The lines are those of R's summary(lm(...)) on the same file.
    assert relfit.lm("score ~ x + gap + cover", policies).summary().splitlines()[3:] == LM_SUMMARY


LM_SUMMARY = """\
Coefficients:
            Estimate Std. Error t value Pr(>|t|)
(Intercept) 10.66389    0.10173 104.827   <2e-16 ***
x            0.90407    0.06656  13.582   <2e-16 ***
gap          0.03516    0.07188   0.489    0.625
coverfull    0.16476    0.13914   1.184    0.237
---
Signif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1

Residual standard error: 1.316 on 365 degrees of freedom
  (31 observations deleted due to missingness)
Multiple R-squared:  0.336,\tAdjusted R-squared:  0.3305
F-statistic: 61.56 on 3 and 365 DF,  p-value: < 2.2e-16
""".splitlines()


def test_robust_errors_of_a_cubic_in_years_equal_those_of_a_centred_one(policies):
    raw, centred = (
        relfit.lm(f"trend ~ poly({year}, 3, raw = TRUE)", policies).robust(cluster_by="agent")
        for year in ("year", "year - 2010")
    )
    assert_allclose(raw.predict_se(), centred.predict_se(), rtol=1e-6)


def test_clusters_summed_over_many_passes_give_the_same_errors(policies, monkeypatch):
    model = relfit.glm("claims ~ age + months + region", policies, family="poisson")
    at_once = model.robust("HC1", cluster_by="agent")
    monkeypatch.setattr(sandwich, "_CLUSTER_SUMS_A_PASS", 30)
    assert_allclose(model.robust("HC1", cluster_by="agent").vcov(), at_once.vcov())
    assert "robust, HC1, in 25 clusters by agent" in at_once.summary()


def test_lm_intervals_use_t():
    bounds = relfit.lm("y ~ 1", {"y": [1, 3]}).confint().to_pylist()[0]
    assert_allclose(
        [bounds["lower"], bounds["upper"]], 2 + np.tan(np.pi * np.array([-0.475, 0.475]))
    )


def test_models_that_do_not_compare_are_refused(policies):
    small = relfit.glm("claims ~ x", policies)
    others = {
        "numbers of rows": relfit.glm("claims ~ x + gap", policies),
        "responses": relfit.glm("visits ~ x", policies),
        "families": relfit.glm("claims ~ x + z", policies, family="poisson"),
        "weights": relfit.glm("claims ~ x + z", policies, weights="w"),
    }
    for trait, other in others.items():
        with pytest.raises(relfit.Error, match=f"different {trait}"):
            relfit.anova(small, other)


@pytest.mark.parametrize("by", ["region", "urban", "w"])
def test_actual_vs_expected_equals_a_group_by(policies, by):
    model = relfit.glm("share ~ x", policies, family="binomial", weights="trials")
    sums = policies.assign(expected=model.predict() * policies.trials).groupby(by)
    sums = sums[["trials", "wins", "expected"]].sum()
    table = model.actual_vs_expected(by)
    assert table["value"].to_pylist() == sums.index.tolist()
    assert_allclose(table["actual"], sums.wins / sums.trials)
    assert_allclose(table["expected"], sums.expected / sums.trials)


@pytest.mark.parametrize(
    ("formula", "family", "link", "unit"),
    [
        ("claims ~ x + offset(log(exposure))", "poisson", "log", "exposure"),
        ("claims ~ x + offset(logged)", "poisson", "log", "exposure"),
        ("claims ~ x + offset(logged) + offset(log(value))", "poisson", "log", "exposure * value"),
        ("cost ~ x + offset(log(value))", "Gamma", "log", "value"),
        ("lapsed ~ x + offset(logged)", "binomial", "cloglog", "1"),
        ("score ~ x + offset(z)", "gaussian", "identity", "1"),
    ],
)
def test_actual_vs_expected_is_per_unit_of_exposure(policies, formula, family, link, unit):
    policies["logged"] = np.log(policies.exposure)
    model = relfit.glm(formula, policies, family=family, link=link, weights="w0")
    rows = {"weight": policies.eval(unit), "actual": policies[formula.split()[0]]}
    rows = pd.DataFrame(rows | {"expected": model.predict()})
    sums = rows.mul(policies.w0, axis=0).groupby(policies.region).sum()
    table = model.actual_vs_expected("region")
    assert_allclose(table["weight"], sums.weight)
    assert_allclose(table["actual"], sums.actual / sums.weight)
    assert_allclose(table["expected"], sums.expected / sums.weight)
    assert ("per unit of exposure" in model.plot("region").axes[0].get_ylabel()) == (link == "log")
    pyplot.close("all")


def test_actual_vs_expected_cuts_numbers_and_dates_into_even_bands(policies):
    policies["day"] = pd.date_range("2024-01-01", periods=400).date
    model = relfit.lm("score ~ x", policies)
    table = model.actual_vs_expected("gap", bins=4)
    assert table["value"][-1].as_py() is None
    assert table["rows"][-1].as_py() == policies.gap.isna().sum()
    assert np.ptp(table["rows"][:4]) <= 2
    by_day = model.actual_vs_expected("day", bins=2)
    assert_allclose(by_day["actual"], [policies.score[:200].mean(), policies.score[200:].mean()])


@pytest.fixture
def awkward(policies):
    names = {"east": "it's; --", "north": '<b>"N"</b>', "south": r"$\x$ 5%", "west": "_é"}
    policies['the "area"; x'] = policies.region.map(names)
    return policies


def test_plots_show_the_fit_and_keep_text_as_text(awkward):
    formula = 'score ~ x + `the "area"; x`'
    model, path = relfit.lm(formula, awkward), relfit.glmnet(formula, awkward)
    figures = [model.plot(), model.plot('the "area"; x'), model.plot("age"), path.plot()]
    figures.append(path.model(path.lambda_min).plot())
    for figure in figures:
        figure.canvas.draw()
    assert_allclose(figures[0].axes[0].lines[1].get_xdata(), list(model.coef.values())[1:])
    assert_allclose(
        figures[2].axes[0].lines[0].get_ydata(), model.actual_vs_expected("age")["actual"]
    )
    assert_allclose(figures[3].axes[1].lines[0].get_ydata(), path.tidy()["cv_deviance"])
    pyplot.close("all")


def test_a_notebook_table_keeps_text_as_text(awkward):
    html = relfit.lm('score ~ `the "area"; x`', awkward)._repr_html_()
    assert "&lt;b&gt;" in html
    assert "<b>" not in html
    assert len(re.findall("<tr>", html)) == 5


def test_an_infinite_input_spoils_its_own_prediction_alone(policies):
    model = relfit.glm("claims ~ x + offset(log(exposure))", policies, family="poisson")
    predictions = model.predict({"x": [0, 0], "exposure": [1, 0]})
    assert_allclose(predictions, [np.exp(model.coef["(Intercept)"]), np.nan])


def test_rounding_noise_is_not_significant():
    x = np.random.default_rng(0).normal(size=30)
    tests = relfit.lm("y ~ x", {"x": x, "y": np.full(30, 3.0)}).tidy().to_pylist()[1]
    assert not tests["p_value"] < 0.05


def test_a_column_is_named_by_text(policies):
    model = relfit.lm("score ~ x", policies)
    for call in model.plot, model.actual_vs_expected, lambda by: model.robust(cluster_by=by):
        with pytest.raises(relfit.Error, match="must be a column's name, not a list"):
            call(["x"])


def test_text_in_training_stays_text_in_a_file_read_with_options(tmp_path):
    model = relfit.lm("y ~ zip", {"zip": ["01067", "01067", "1067"], "y": [1, 3, 10]})
    (tmp_path / "new.csv").write_text("zip;note\n01067;a\n1067;b\n")
    assert_allclose(model.predict(relfit.read(tmp_path / "new.csv", sep=";")), [2, 10])


def test_an_unseen_level_that_looks_like_a_known_one_shows_the_difference():
    model = relfit.lm("y ~ region", {"region": ["Nord", "Nord", "S\u00fcd"], "y": [1, 3, 10]})
    with pytest.raises(relfit.Error, match=r"It saw 'S\\xfcd', and this is 'S\\xfcd\\xa0'"):
        model.predict({"region": ["S\u00fcd\u00a0"]})
