"""anova and drop1: which models compare, and Wald tests after `robust`.

R's values are from lmtest::waldtest and car, with sandwich's vcovCL(type = "HC1") and
vcovHC(type = "HC0").
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import relfit

EXPOSURE = "offset(log(exposure))"


def clustered(model):
    return model.robust("HC1", cluster_by="agent")


def last_test(*models, **options):
    row = relfit.anova(*models, **options).to_pylist()[-1]
    return row["statistic"], row["p_value"]


def reloaded(model, tmp_path):
    model.save(tmp_path / "model")
    return relfit.load(tmp_path / "model")


def test_tests_after_robust_are_wald_tests(policies, tmp_path):
    small = relfit.lm("score ~ x", policies)
    large = clustered(relfit.lm("score ~ x + region + age", policies))
    for pair in (small, large), (large, clustered(small)), (small, reloaded(large, tmp_path)):
        assert_allclose(last_test(*pair), [46.7902778829, 3.59346568000e-32], rtol=1e-8)
    assert_allclose(last_test(small, large, test="Chisq"), [187.161111532, 2.1591503207e-39])
    assert_allclose(
        relfit.anova(large)["p_value"][1:], [2.3568202703e-33, 1.74374029603e-10, 1.16328696177e-22]
    )
    assert_allclose(
        large.drop1()["p_value"][1:], [2.26481154798e-61, 2.26554249311e-09, 1.16328696177e-22]
    )
    assert "Wald F-statistic: 124.1 on 5 and 394 DF" in reloaded(large, tmp_path).summary()


def test_wald_tests_of_a_glm(policies):
    small, large = (
        relfit.glm(f"claims ~ x + {terms} + {EXPOSURE}", policies, family="poisson").robust("HC0")
        for terms in ("cover + region", "region * cover")
    )
    assert_allclose(last_test(small, large), [5.81544608639, 0.120942663363], rtol=1e-6)
    assert_allclose(last_test(small, large, test="F"), [1.9384820288, 0.12281896167], rtol=1e-6)
    assert_allclose(large.drop1()["p_value"][-1].as_py(), 0.120942663363, rtol=1e-6)


@pytest.mark.parametrize(
    ("small", "large", "family", "statistic"),
    [
        ("score ~ I(x + z) + age", "score ~ x + z + age", "gaussian", 3.44708743649),
        ("score ~ age", "score ~ poly(age, 3)", "gaussian", 0.638565606597),
        (
            f"claims ~ x + {EXPOSURE}",
            "claims ~ x + log(exposure) + cover",
            "poisson",
            5.92960270507,
        ),
    ],
)
def test_a_wald_test_of_models_nested_under_other_names(policies, small, large, family, statistic):
    small, large = (relfit.glm(formula, policies, family=family) for formula in (small, large))
    assert_allclose(last_test(small, clustered(large))[0], statistic, rtol=1e-6)


def test_an_aliased_column_takes_the_place_of_a_dropped_one(policies):
    policies["north"] = 1.0 * (policies.region == "north")
    large = clustered(relfit.lm("score ~ region + north + age + months", policies))
    table = large.drop1().to_pydict()
    assert table["df"] == [None, 2, 0, 0, 0]
    same = clustered(relfit.lm("score ~ north + age + region", policies))
    expected = last_test(relfit.lm("score ~ north + age", policies), same)[0]
    assert_allclose(table["statistic"], [np.nan, expected, np.nan, np.nan, np.nan])
    assert np.isnan(last_test(large)[1])


def test_too_few_clusters_give_no_test(policies):
    model = relfit.lm("score ~ x + agent", policies).robust(cluster_by="region")
    assert np.isnan(model.drop1()["p_value"]).tolist() == [True, False, True]
    assert "Wald F-statistic: nan" in model.summary()


def test_a_cluster_without_weight_does_not_count(policies):
    policies.loc[policies.region == "west", "w"] = 0
    whole, kept = (
        relfit.lm("score ~ x", rows, weights="w").robust("HC1", cluster_by="region")
        for rows in (policies, policies[policies.w > 0])
    )
    assert_allclose(whole.vcov(), kept.vcov())


def test_the_larger_model_must_be_robust_if_the_smaller_is(policies):
    with pytest.raises(relfit.FitError, match=r"Call robust\(\) on 'score ~ x \+ z'"):
        relfit.anova(
            relfit.lm("score ~ x", policies).robust(), relfit.lm("score ~ x + z", policies)
        )


@pytest.mark.parametrize(
    ("small", "large"),
    [
        ("age", "ns(age, 3)"),
        ("w", "factor(w)"),
        ("I(region == 'west')", "0 + region"),
        ("region:cover", "x + cover * region"),
        ("months", "age + x"),
        ("offset(age / 50)", "age"),
        ("offset(log(w * value))", "x + offset(log(w)) + offset(log(value))"),
        ("poly(year, 2)", "year + I(year^2) + I(year^3)"),
        ("I(x * 1e-170)", "x + z"),
    ],
)
def test_nested_models_compare_whatever_their_columns_are_called(policies, small, large):
    small = relfit.lm(f"score ~ {small}", policies, weights="w0")
    large = relfit.lm(f"score ~ {large}", policies.sample(frac=1, random_state=0), weights="w0")
    gain = (small.deviance - large.deviance) / (small.df_residual - large.df_residual)
    assert_allclose(last_test(small, large)[0], gain / large.dispersion)


@pytest.mark.parametrize(
    ("small", "large", "named"),
    [
        ("x", "z + age", "'x'"),
        ("age", "log(age) + x", "'age'"),
        ("ns(age, 3)", "ns(age, 4)", r"'ns\(age, 3\)1'"),
        ("x", "0 + x + z + age", r"'\(Intercept\)'"),
        ("x + offset(z)", "x + age", "'its offset'"),
    ],
)
def test_models_that_are_not_nested_are_refused(policies, small, large, named, tmp_path):
    small, large = (relfit.lm(f"score ~ {terms}", policies) for terms in (small, large))
    with pytest.raises(relfit.FitError, match=f"not nested.* {named}"):
        relfit.anova(small, large)
    with pytest.raises(relfit.FitError, match="a loaded model has no data"):
        relfit.anova(small, reloaded(large, tmp_path))


def test_as_many_rows_are_not_the_same_rows(policies, tmp_path):
    """Each half has as many events as the other, and so the same null deviance."""
    by_class = policies.groupby("lapsed")
    small = relfit.glm("lapsed ~ x", by_class.head(60), family="binomial")
    large = relfit.glm("lapsed ~ x + z", by_class.tail(60), family="binomial")
    with pytest.raises(relfit.FitError, match="not fitted to the same rows"):
        relfit.anova(small, large)
    with pytest.raises(relfit.FitError, match="their rows differ"):
        relfit.anova(reloaded(small, tmp_path), reloaded(large, tmp_path))


def test_rows_dropped_by_hand_or_for_a_missing_value_are_the_same_rows(policies, tmp_path):
    small = relfit.lm("score ~ x", policies.dropna(subset="gap")[::-1])
    large = relfit.lm("score ~ x + gap", policies)
    statistic, _ = last_test(reloaded(small, tmp_path), reloaded(large, tmp_path))
    assert_allclose(statistic, large.tidy()["statistic"][-1].as_py() ** 2)
