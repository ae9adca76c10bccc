import math
import tempfile
from fractions import Fraction

import numpy as np
import pandas as pd
import psutil
import pytest
from numpy.testing import assert_allclose

import relfit
from relfit.regression.solvers import irls


def values(model):
    return np.array(list(model.coef.values()))


def exact_least_squares(x, y):
    """Coefficients and the diagonal of (X'X)⁻¹, in rational arithmetic."""
    x, y = np.vectorize(Fraction)(x), np.vectorize(Fraction)(y)
    size = x.shape[1]
    rows = np.hstack([x.T @ x, (x.T @ y)[:, None], np.eye(size, dtype=int).astype(object)])
    for j in range(size):
        rows[j] /= rows[j, j]
        for i in set(range(size)) - {j}:
            rows[i] -= rows[i, j] * rows[j]
    return rows[:, size].astype(float), rows[:, size + 1 :].diagonal().astype(float)


@pytest.mark.parametrize(
    "right",
    [
        "year + I(year^2) + I(year^3)",
        "I(age + 1e9) + x",
        "poly(age, 9, raw = TRUE)",
        "0 + cover * (year + I(year^2))",
        "x + I(x + z / 1e7)",
    ],
)
def test_ill_conditioned_designs_are_solved_exactly(policies, right):
    model = relfit.lm(f"trend ~ {right}", policies)
    beta, variances = exact_least_squares(
        relfit.model_matrix(f"~ {right}", policies).values, policies.trend.to_numpy()
    )
    assert_allclose(values(model), beta, rtol=1e-7)
    assert_allclose(model.tidy()["std_error"], np.sqrt(variances * model.dispersion), rtol=1e-7)


def test_dummies_that_a_polynomial_implies_are_aliased(policies):
    model = relfit.glm("trend ~ year + I(year^2) + I(year^3) + factor(year)", policies)
    aliased = [name for name, value in model.coef.items() if math.isnan(value)]
    assert aliased == ["factor(year)2022", "factor(year)2023", "factor(year)2024"]
    assert_allclose(model.predict(), policies.groupby("year").trend.transform("mean"), rtol=1e-8)


def test_a_slope_for_each_of_many_levels_with_one_row():
    random = np.random.default_rng(0)
    levels = np.r_[np.repeat(np.arange(200), 5), np.arange(200, 500)]
    data = {"g": levels, "x": random.normal(size=1300), "y": random.normal(size=1300)}
    model = relfit.lm("y ~ factor(g) / x", data)
    assert np.flatnonzero(np.isnan(values(model))).tolist() == list(range(700, 1000))


def test_more_columns_than_rows_leaves_the_last_ones_aliased():
    model = relfit.lm(
        "y ~ a + b + c", {"y": [1, 3, 2], "a": [1, 2, 4], "b": [0, 1, 0], "c": [5, 1, 2]}
    )
    assert math.isnan(model.coef["c"])
    assert model.df_residual == 0
    assert math.isnan(model.dispersion)
    assert "1 not defined" in model.summary()


def test_a_model_with_no_columns(policies):
    model = relfit.glm("claims ~ 0 + offset(log(exposure))", policies, family="poisson")
    assert model.coef == {}
    assert model.deviance == model.null_deviance
    assert_allclose(model.predict(), policies.exposure)
    assert "Residual deviance" in model.summary()


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "cauchit"])
@pytest.mark.parametrize("rows", [10, 400, 30_000])
def test_complete_separation_warns(link, rows):
    data = {"x": np.random.default_rng(0).normal(size=rows)}
    with pytest.warns(relfit.FitWarning, match="separation.*'x'") as caught:
        model = relfit.glm("I(x > 0.3) ~ x", data, family="binomial", link=link)
    assert model.deviance < 1e-5
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("family", ["binomial", "poisson", "quasipoisson"])
@pytest.mark.parametrize(("level", "named"), [("west", "'regionwest'"), ("east", "Intercept")])
def test_a_separated_level_is_named_and_the_rest_stands(policies, family, level, named):
    policies.loc[policies.region == level, "lapsed"] = 0
    with pytest.warns(relfit.FitWarning, match=f"separation.*{named}") as caught:
        model = relfit.glm("lapsed ~ x + region", policies, family=family)
    assert "'x'" not in str(caught[0].message)
    rest = relfit.glm("lapsed ~ x + region", policies[policies.region != level], family=family)
    assert_allclose([model.coef["x"], model.deviance], [rest.coef["x"], rest.deviance], rtol=1e-7)


def test_one_event_in_a_large_level_is_not_separation():
    rows = np.arange(400_000)
    data = {"g": rows % 2 == 1, "y": np.where(rows % 2, rows == 1, rows % 4 == 0)}
    model = relfit.glm("y ~ g", data, family="binomial")
    assert_allclose(model.coef["gTRUE"], -math.log(199_999), rtol=1e-9)


def test_running_out_of_iterations_warns(policies, monkeypatch):
    monkeypatch.setattr(irls, "MAX_ITERATIONS", 2)
    with pytest.warns(relfit.FitWarning, match="did not converge in 2"):
        model = relfit.glm("lapsed ~ x", policies, family="binomial")
    assert not model.converged
    assert "did not converge" in model.summary()


def test_an_optimum_on_the_boundary_warns():
    data = {"x": [0, 1, 2, 3, 4, 5], "y": [0, 0, 0, 1, 5, 9]}
    with pytest.warns(relfit.FitWarning, match="boundary"):
        model = relfit.glm("y ~ x", data, family="poisson", link="identity")
    assert_allclose(values(model), [0, 1], atol=1e-3)


def test_weights_equal_repeated_rows(policies):
    weighted = relfit.glm("claims ~ x * cover", policies, family="poisson", weights="w0")
    repeated = policies.loc[policies.index.repeat(policies.w0)]
    assert_allclose(
        weighted.vcov(), relfit.glm("claims ~ x * cover", repeated, family="poisson").vcov(), 1e-7
    )


def test_lm_leaves_zero_weights_out_of_its_aic(policies):
    whole, kept = (
        relfit.lm("score ~ x", d, weights="w0") for d in (policies, policies.query("w0>0"))
    )
    assert_allclose(whole.aic, kept.aic)


def test_many_blocks_on_disk_equal_a_dense_newton_fit():
    random = np.random.default_rng(1)
    data = pd.DataFrame({"x": random.normal(size=150_000), "g": random.integers(0, 4, 150_000)})
    data["y"] = random.poisson(np.exp(0.2 * data.x * data.g))
    dummies = np.eye(4)[data.g][:, 1:]
    x = np.column_stack([np.ones(len(data)), data.x, dummies, dummies * data.x.to_numpy()[:, None]])
    beta = np.zeros(8)
    for _ in range(10):
        mu = np.exp(x @ beta)
        beta += np.linalg.solve(x.T @ (mu[:, None] * x), x.T @ (data.y - mu))
    for limit in "1GB", "2MB":
        model = relfit.glm("y ~ x * factor(g)", data, family="poisson", memory_limit=limit)
        assert_allclose(values(model), beta, atol=1e-11)


@pytest.mark.parametrize("interruption", [KeyboardInterrupt, relfit.Error])
def test_spilled_rows_are_freed_when_a_fit_is_cut_short(
    policies, tmp_path, monkeypatch, interruption
):
    def spill_files():
        process = psutil.Process()
        return process.num_fds() - descriptors

    def interrupt(*arguments):
        assert spill_files() == 2
        raise interruption

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(irls, "_halve_step", interrupt)
    descriptors = psutil.Process().num_fds()
    with pytest.raises(interruption):
        relfit.glm("lapsed ~ x", policies, family="binomial", memory_limit=1, threads=2)
    assert spill_files() == 0
    assert not list(tmp_path.iterdir())


def test_theta_of_counts_that_are_not_overdispersed_warns(policies):
    with pytest.warns(relfit.FitWarning, match="theta runs off"):
        model = relfit.glm("w ~ x", policies, family="negative_binomial")
    assert_allclose(values(model), values(relfit.glm("w ~ x", policies, family="poisson")), 1e-5)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("claims ~ x", {"family": "poison"}, "Did you mean 'poisson'"),
        ("claims ~ x", {"family": "poisson", "link": "logit"}, "It takes 'log'"),
        ("claims ~ x", {"family": "binomial"}, "between 0 and 1, but claims holds"),
        ("x ~ z", {"family": "poisson"}, "0 or more, but x holds -"),
        ("claims ~ x", {"family": "Gamma"}, "above 0, but claims holds 0"),
        ("region ~ x", {}, "region is a factor"),
        ("cbind(wins, trials) ~ x", {}, "has 2 columns"),
        ("cbind(wins, wins - trials) ~ x", {"family": "binomial"}, "negative count"),
        ("loss ~ x", {"family": "tweedie"}, "needs a power"),
        ("loss ~ x", {"power": 1.5}, "belongs to family='tweedie'"),
        ("spread ~ x", {"family": "negative.binomial", "lambda_": 1}, "Give it with theta="),
        ("score ~ x", {"weights": "z"}, "must not be negative"),
        ("score ~ x", {"weights": [1, 2]}, "column's name"),
        ("score ~ x", {"weights": "exposur"}, "Did you mean 'exposure'"),
        ("score ~ x", {"alpha": 1.5}, "alpha must lie from 0"),
        ("score ~ x", {"alpha": math.nan}, "alpha must lie from 0"),
        ("score ~ x", {"lambda_": -1}, "not negative"),
        ("score ~ x", {"lambda_": "1"}, "must be a number"),
        ("one ~ x", {"lambda_": 1}, "one is constant"),
        ("one ~ x", {"lambda_": 1, "family": "binomial"}, "one class only"),
        ("score ~ x", {"lambda_": 1, "penalty_factor": {"y": 0}}, "neither a term nor"),
        ("score ~ x", {"lambda_": 1, "penalty_factor": [1, 2]}, "needs 1 numbers"),
        ("score ~ x", {"lambda_": 1, "penalty_factor": [-1]}, "0 or more"),
        ("score ~ x", {"solver": "lbfsg"}, "Did you mean 'lbfgs'"),
        ("score ~ x", {"step_size": 0}, "step_size must be above 0"),
        ("score ~ x", {"memory_limit": "lots"}, "such as '500MB'"),
        ("score ~ x", {"threads": 0}, "1 or more"),
        ("score ~ x", {"cluster": "agent"}, "must be a relfit.Cluster"),
    ],
)
def test_bad_input_is_named(policies, formula, options, message):
    with pytest.raises(relfit.Error, match=message):
        relfit.glm(formula, policies, **options)


@pytest.mark.parametrize("offset", ["", " + offset(x / 4)"])
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_a_long_table_has_the_deviances_and_aic_of_its_fitted_means(family, offset):
    from scipy import stats

    random = np.random.default_rng(0)
    x = random.normal(size=60_000).round(1 if offset else 9)  # The first repeats its rows.
    y = np.minimum(random.poisson(np.exp(x / 2)), 1 if family == "binomial" else 99)
    log_pmf = stats.bernoulli.logpmf if family == "binomial" else stats.poisson.logpmf
    data, saturated = {"x": x, "y": y}, log_pmf(y, y).sum()
    full, null = (relfit.glm(f"y ~ {right}{offset}", data, family=family) for right in "x1")
    fitted, constant = (log_pmf(y, each.predict(data)).sum() for each in (full, null))
    expected = 2 * (saturated - fitted), 2 * (saturated - constant), 4 - 2 * fitted
    assert (full.deviance, full.null_deviance, full.aic) == pytest.approx(expected, rel=1e-11)
