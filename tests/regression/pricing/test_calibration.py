import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

import relfit

matplotlib.use("Agg")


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


def test_breaks_and_two_columns_equal_a_group_by(policies):
    model = relfit.glm("claims ~ x + offset(log(exposure))", policies, family="poisson")
    bands = pd.cut(policies.age, [0, 19.5, 30, 60, 99])
    sums = policies.assign(mu=model.predict()).groupby([bands, "region"], observed=True)
    sums = sums[["claims", "mu", "exposure"]].sum()
    table = model.actual_vs_expected(["age", "region"], breaks={"age": [20, 30, 60]})
    labels = ["(-Inf,20)", "[20,30]", "(30,60]", "(60,Inf]"]
    assert table["value"].unique().to_pylist() == labels
    assert table["value2"].to_pylist() == sums.index.get_level_values(1).tolist()
    assert_allclose(table["actual"], sums.claims / sums.exposure)
    assert_allclose(table["expected"], sums.mu / sums.exposure)
    bands = model.actual_vs_expected(["region", "age"], bins=3)["value2"].unique()
    assert_allclose(np.sort(bands), model.actual_vs_expected("age", bins=3)["value"])


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("claims ~ x + offset(log(exposure))", {}),
        ("claims / exposure ~ x", {"weights": "exposure"}),
        ("claims ~ x + log(exposure)", {}),
    ],
)
def test_a_named_exposure_gives_the_same_rates_however_the_model_takes_it(
    policies, formula, options
):
    model = relfit.glm(formula, policies, family="quasipoisson", **options)
    policies["days"] = (policies.exposure * 365).mask(policies.index == 0)
    sums = policies[1:].groupby("cover")[["claims", "exposure"]].sum()
    table = model.actual_vs_expected("cover", policies.copy(), exposure="days / 365")
    assert_allclose(table["actual"], sums.claims / sums.exposure)
    assert_allclose(table["weight"], sums.exposure)


def test_dates_take_breaks(policies):
    policies["day"] = pd.date_range("2024-01-01", periods=400).date
    table = relfit.lm("score ~ x", policies).actual_vs_expected("day", breaks=["2024-01-31"])
    assert table["value"].to_pylist() == ["(-Inf,2024-01-31]", "(2024-01-31,Inf]"]
    assert table["rows"].to_pylist() == [31, 369]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": ["age", "x", "z"]}, "one column, or two"),
        ({"by": "age", "breaks": [30, 20]}, "in rising order"),
        ({"by": "age", "breaks": 5}, "must be a list"),
        ({"by": "region", "breaks": [1]}, "for numbers and dates"),
        ({"by": ["age", "x"], "breaks": [1]}, "say whose"),
        ({"by": "age", "breaks": {"x": [1]}}, "no column in by"),
        ({"by": "age", "exposure": "x"}, "not negative"),
        ({"by": "age", "exposure": "region"}, "cannot give exposure"),
        ({"by": "age", "exposure": "exposur"}, "Did you mean 'exposure'"),
    ],
)
def test_refusals(policies, options, message):
    with pytest.raises(relfit.Error, match=message):
        relfit.lm("score ~ x", policies).actual_vs_expected(**options)
