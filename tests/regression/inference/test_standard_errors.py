import numpy as np
import pytest
from numpy.testing import assert_allclose

import relfit
from relfit.regression.inference import cluster_sums


def test_robust_errors_of_a_cubic_in_years_equal_those_of_a_centred_one(policies):
    raw, centred = (
        relfit.lm(f"trend ~ poly({year}, 3, raw = TRUE)", policies).robust(cluster_by="agent")
        for year in ("year", "year - 2010")
    )
    assert_allclose(raw.predict_se(), centred.predict_se(), rtol=1e-6)


def test_clusters_summed_over_many_passes_give_the_same_errors(policies, monkeypatch):
    model = relfit.glm("claims ~ age + months + region", policies, family="poisson")
    at_once = model.robust("HC1", cluster_by="agent")
    monkeypatch.setattr(cluster_sums, "_NUMBERS_PER_PASS", 30)
    assert_allclose(model.robust("HC1", cluster_by="agent").vcov(), at_once.vcov())
    assert "robust, HC1, in 25 clusters by agent" in at_once.summary()


def test_lm_intervals_use_t():
    bounds = relfit.lm("y ~ 1", {"y": [1, 3]}).confint().to_pylist()[0]
    assert_allclose(
        [bounds["lower"], bounds["upper"]], 2 + np.tan(np.pi * np.array([-0.475, 0.475]))
    )


def test_rounding_noise_is_not_significant():
    x = np.random.default_rng(0).normal(size=30)
    tests = relfit.lm("y ~ x", {"x": x, "y": np.full(30, 3.0)}).tidy().to_pylist()[1]
    assert not tests["p_value"] < 0.05


def test_two_way_clusters_can_give_a_negative_variance_which_has_no_error(policies, tmp_path):
    model = relfit.lm("score ~ x + region + cover", policies)
    policies["cell"] = policies["region"] + policies["cover"]
    one_way = relfit.lm(model.formula, policies).robust
    a, b, both = (one_way(cluster_by=name).vcov() for name in ("region", "cover", "cell"))
    model.robust(cluster_by=["region", "cover"]).save(tmp_path / "two.relfit")
    two_way = relfit.load(tmp_path / "two.relfit")
    assert_allclose(two_way.vcov(), a + b - both, atol=1e-12)
    assert "in 4 clusters by region and 2 clusters by cover" in two_way.summary()
    x = relfit.model_matrix(model.formula, policies).values
    with np.errstate(invalid="ignore"):
        errors = np.sqrt((a + b - both).diagonal())
        assert_allclose(two_way.predict_se(policies), np.sqrt(((x @ (a + b - both)) * x).sum(1)))
    assert np.isnan(errors).any()
    assert_allclose(two_way.tidy()["std_error"], errors)
    assert np.isnan(two_way.wald(list(model.coef))["p_value"][0].as_py())


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_one_absorbed_effect_gives_the_leverages_and_intervals_of_dummies(policies, family):
    absorbed, dummies = (
        relfit.glm(
            f"visits ~ x + I(year^2) + year {join} agent", policies, family=family, weights="w0"
        )
        for join in "|+"
    )
    assert_allclose(absorbed.leverage(), dummies.leverage(), rtol=1e-6)
    assert_allclose(absorbed.cooks_distance(), dummies.cooks_distance(), rtol=1e-6)
    assert_allclose(np.nansum(absorbed.robust().leverage()), 28)
    for options in {}, {"type": "HC2"}, {"cluster_by": ["agent", "year"]}:
        ours, theirs = (model.robust(**options).vcov() for model in (absorbed, dummies))
        assert_allclose(ours, theirs[1:4, 1:4], rtol=1e-6)
    ours, theirs = (m.confint(0.9, "profile", ["year", "x"]) for m in (absorbed, dummies))
    assert_allclose([ours["lower"], ours["upper"]], [theirs["lower"], theirs["upper"]], rtol=1e-6)


def test_leverage_lines_up_with_the_source_and_is_1_in_a_level_of_one_row(policies):
    policies.loc[1, "region"] = "island"
    model = relfit.lm("score ~ gap + region", policies, subset="age != 22")
    assert (np.isnan(model.leverage()) == np.isnan(model.residuals())).all()
    assert model.leverage()[1] == 1
    assert np.isnan(model.cooks_distance()[1])
    with pytest.raises(relfit.FitError, match="HC3 is not defined, as 1 of the rows"):
        model.robust()
    with pytest.raises(relfit.FitError, match="a cluster has a leverage of 1"):
        model.robust("HC2", cluster_by="region")


def test_the_profile_of_a_separated_coefficient_has_one_end():
    """With no event in 10 rows, the end solves -20 log(1 - p) = the chi-square quantile."""
    data = {"g": ["a"] * 10 + ["b"] * 4, "y": [0] * 10 + [0, 1, 1, 1]}
    with pytest.warns(relfit.FitWarning, match="separation"):
        model = relfit.glm("y ~ 0 + g", data, family="binomial")
    first = model.confint(method="profile").to_pylist()[0]
    assert first["lower"] == -np.inf
    assert_allclose(first["upper"], np.log(np.expm1(3.841458820694124 / 20)), rtol=1e-6)


def test_a_model_of_effects_alone_has_nothing_to_profile(policies):
    assert not relfit.glm("claims ~ 1 | agent", policies, family="poisson").confint(0.9, "profile")


def test_a_fit_at_the_boundary_has_no_profile():
    data = {"x": [0, 1, 2, 3, 4, 5], "y": [0, 0, 0, 2, 5, 9]}
    with pytest.warns(relfit.FitWarning, match="boundary"):
        model = relfit.glm("y ~ x", data, family="poisson", link="identity")
    with pytest.raises(relfit.FitError, match="or at a boundary"):
        model.confint(method="profile")


def test_a_prediction_interval_needs_the_weight_of_the_new_row(policies):
    model, new = relfit.lm("score ~ x", policies, weights="w"), {"x": [0.0, 0.0], "n": [4, None]}
    with pytest.raises(relfit.FitError, match="Give weights="):
        model.predict_interval(new, kind="prediction")
    by_number = model.predict_interval(new, kind="prediction", weights=2).to_pylist()
    by_column = model.predict_interval(new, kind="prediction", weights="n / 2").to_pylist()
    assert by_number[0] == by_column[0]
    assert np.isnan(by_column[1]["upper"])


def test_an_interval_of_the_inverse_link_stops_at_its_pole():
    model = relfit.glm("y ~ x", {"x": [1, 2, 3, 4], "y": [1, 9, 2, 12]}, family="Gamma")
    [row] = model.predict_interval({"x": [4]}).to_pylist()
    assert 0 < row["lower"] < row["fit"] < row["upper"] == np.inf


def test_hypotheses_are_read_in_the_names_of_the_coefficients(policies):
    model = relfit.lm("score ~ x + I(x - z) + x:z + agent + region", policies)

    def statistic(hypothesis):
        return model.wald(hypothesis)["statistic"][0].as_py()

    same = "x = I(x - z)", "-I(x - z)+x", "`x`/2 == 5e-1*I(x - z)", "x - 1 = -1 + I(x - z)"
    assert_allclose([statistic(text) for text in same], statistic([*same]))
    assert_allclose(statistic("x:z"), model.tidy()["statistic"][-1].as_py() ** 2)
    assert_allclose(statistic("agentagent 02 = 0"), model.tidy()["statistic"][3].as_py() ** 2)
    for text in "region", "regionnorth = regionsouth = regionwest = 0":
        assert_allclose(statistic(text), model.drop1("region")["statistic"][1].as_py())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.wald("x = agee"), "'agee' is neither .* Did you mean 'age'"),
        (lambda m: m.wald("x * age = 1"), "must be linear"),
        (lambda m: m.wald("x ="), "cannot read"),
        (lambda m: m.wald("x = x"), "limit on some coefficient"),
        (lambda m: m.wald(["x = 1", "2 * x = 1"]), "contradict"),
        (lambda m: m.wald("months = 1"), "months is aliased"),
        (lambda m: m.wald([]), "a hypothesis is an equation"),
        (lambda m: m.confint(terms=["ag"]), "no coefficient 'ag'"),
        (lambda m: m.robust().confint(method="profile"), "ignore robust errors"),
        (lambda m: m.robust(cluster_by=["year", "year"]), "different columns"),
        (lambda m: m.robust(cluster_by=["year", "gap"]), "'gap' gives the groups, but is missing"),
        (lambda m: m.predict_interval(kind="prediction"), "needs normal errors"),
        (lambda m: m.update("~ x | agent + fold").robust(), "several absorbed effects"),
        (lambda m: m.update("~ x | agent + fold").leverage(), "one absorbed effect at most"),
        (lambda m: m.update("~ x | agent").predict_interval(), "variance of absorbed effects"),
        (lambda m: m.update(lambda_=0.1).cooks_distance(), "penalised"),
        (lambda m: m.update(lambda_=0.1).wald("x"), "penalised"),
        (lambda m: m.update(lambda_=0.1).confint(method="profile"), "penalised"),
    ],
)
def test_refusals(policies, call, message):
    with pytest.raises(relfit.Error, match=message):
        call(relfit.glm("claims ~ x + age + months", policies, family="poisson"))
