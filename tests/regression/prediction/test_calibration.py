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
