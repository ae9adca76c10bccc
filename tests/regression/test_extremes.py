"""Columns of extreme size, heavy tails, and factors with extremely many levels."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import relfit
from relfit.formula import partition

SCALES = [1e-170, 1e170]
SOLVERS = [
    {},
    {"solver": "lbfgs"},
    {"solver": "sgd", "steps": 300},
    {"lambda_": 0.02, "alpha": 0.5},
]


def assert_scaled(model, ordinary, estimates, errors):
    ours, theirs = model.tidy(), ordinary.tidy()
    assert_allclose(ours["estimate"].to_numpy() / estimates, theirs["estimate"], 1e-3, 1e-4)
    assert_allclose(ours["std_error"].to_numpy() / errors, theirs["std_error"], rtol=1e-3)


def test_a_tiny_predictor_has_rs_coefficient(policies):
    model = relfit.lm("score ~ I(x * 1e-170) + cover", policies)
    assert_allclose(list(model.coef.values()), [10.6320376166, 9.18119564673e169, 0.185580327994])


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("options", SOLVERS)
@pytest.mark.parametrize(("y", "family"), [("score", "gaussian"), ("lapsed", "binomial")])
def test_the_unit_of_a_predictor_moves_its_coefficients_alone(policies, y, family, options, scale):
    ordinary, model = (
        relfit.glm(f"{y} ~ x * cover", rows, family=family, **options)
        for rows in (policies, policies.assign(x=policies.x * scale))
    )
    units = np.array([1, 1 / scale, 1, 1 / scale])
    assert_scaled(model, ordinary, units, units)
    assert_allclose(model.deviance, ordinary.deviance, rtol=1e-6)


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("options", SOLVERS)
def test_the_units_of_the_response_and_the_weights(policies, options, scale):
    formula = "score ~ x + cover + offset(z)"
    ordinary = relfit.glm(formula, policies, weights="w", **options)
    heavy = relfit.glm(formula, policies.assign(w=policies.w * scale), weights="w", **options)
    assert_scaled(heavy, ordinary, 1, 1)
    rows = policies.assign(score=policies.score * scale, z=policies.z * scale)
    options = options | {"lambda_": options.get("lambda_", 0) * scale}
    model = relfit.glm(formula, rows, weights="w", **options)
    assert_scaled(model, ordinary, scale, scale)
    assert_allclose(model.aic, ordinary.aic + 800 * math.log(scale))


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("column", ["x", "score", "w"])
def test_what_follows_the_fit_at_an_extreme_scale(policies, column, scale):
    ordinary, model = (
        relfit.lm("score ~ x + cover", rows, weights="w").robust(cluster_by="agent")
        for rows in (policies, policies.assign(**{column: policies[column] * scale}))
    )
    unit = scale if column == "score" else 1
    assert_allclose(model.predict_se() / unit, ordinary.predict_se())
    assert_allclose(model.drop1()["p_value"], ordinary.drop1()["p_value"])
    assert model.summary().splitlines()[-2] == ordinary.summary().splitlines()[-2]


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("term", ["ns(x, 3)", "bs(x, 5)"])
def test_a_spline_does_not_depend_on_the_unit(policies, term, scale):
    ordinary, scaled = (relfit.model_matrix(f"~ {term}", {"x": policies.x * k}) for k in (1, scale))
    assert_allclose(scaled.values, ordinary.values, atol=1e-12)


def test_a_path_in_extreme_units(policies):
    ordinary = relfit.glmnet("score ~ x + z", policies)
    rows = policies.assign(x=policies.x * 1e-170, score=policies.score * 1e100)
    path = relfit.glmnet("score ~ x + z", rows)
    assert_allclose(path.lambda_1se / 1e100, ordinary.lambda_1se)
    assert_allclose(path.model().coef["x"] / 1e270, ordinary.model().coef["x"])


def test_without_standardising_a_tiny_column_is_penalised_away(policies):
    options = {"lambda_": 0.1, "standardize": False}
    model = relfit.glm("score ~ z + I(x * 1e-170)", policies, **options)
    assert_allclose(model.predict(), relfit.glm("score ~ z", policies, **options).predict())


@pytest.mark.parametrize(
    ("fit", "formula", "options", "message"),
    [
        (relfit.glm, "I(cost * 1e-20) ~ x", {"family": "Gamma", "link": "log"}, "Change its unit"),
        (relfit.glm, "I(cost * 1e170) ~ x", {"family": "Gamma", "link": "log"}, "Change its unit"),
        (relfit.glm, "I(cost * 1e-170) ~ I(x * 1e170)", {}, "cannot hold the coefficient"),
        (relfit.glmnet, "I(cost * 1e-170) ~ x + z", {}, "deviance cannot be held"),
    ],
)
def test_what_doubles_cannot_hold_is_refused(policies, fit, formula, options, message):
    with pytest.raises(relfit.FitError, match=message):
        fit(formula, policies, **options)


def customers(rows, repeats=0):
    ids = [f"c{k:05}" for k in range(rows - repeats)]
    x = np.random.default_rng(0).normal(size=rows)
    return {"y": np.arange(rows) % 2, "the id": ids + ids[:repeats], "x": x}


@pytest.mark.parametrize(
    ("fit", "formula", "rows", "repeats"),
    [
        (relfit.glm, "y ~ .", 6_000, 0),
        (relfit.glm, "y ~ .", 20_000, 0),
        (relfit.glm, "y ~ x + `the id`", 20_000, 0),
        (relfit.glm, "y ~ .", 300, 10),
        (relfit.glm, "y ~ x + `the id`", 6_000, 100),
        (relfit.glmnet, "y ~ .", 6_000, 0),
    ],
)
def test_an_id_is_refused_by_name(fit, formula, rows, repeats):
    with pytest.raises(
        relfit.FitError, match=f"`the id` has {rows - repeats:,} levels in {rows:,}"
    ):
        fit(formula, customers(rows, repeats), family="binomial")


def test_saturated_models_and_wide_factors_still_fit():
    assert relfit.lm("y ~ .", customers(50)).df_residual == 0
    assert relfit.lm("y ~ `the id`", customers(300)).df_residual == 0
    assert relfit.lm("y ~ .", customers(600, 300)).df_residual == 299
    assert relfit.lm("y ~ . - `the id`", customers(6_000)).df_residual == 5_998


@pytest.mark.parametrize(("kind", "threads", "read"), [(float, 1, 0), (int, 1, 2), (int, 8, 8)])
def test_reading_stops_once_the_levels_cannot_fit(monkeypatch, kind, threads, read):
    blocks, block = [], partition.BlockEncoder._block
    monkeypatch.setattr(partition.BlockEncoder, "_block", lambda *x: blocks.append(1) or block(*x))
    table = {"x": np.arange(330_000, dtype=kind), "y": np.zeros(330_000)}
    with pytest.raises(relfit.FitError, match=r"factor\(x\) has more than [\d,]+ levels"):
        relfit.lm("y ~ factor(x)", table, memory_limit="64MB", threads=threads)
    assert len(blocks) == read


@pytest.mark.parametrize("formula", ["y ~ factor(g)", "y ~ 1 | g"])
@pytest.mark.parametrize("family", ["Gamma", "inverse.gaussian"])
@pytest.mark.parametrize("spread", [1.5, 3])
def test_heavy_tails_under_the_log_link_give_each_groups_mean(formula, family, spread):
    random = np.random.default_rng(1)
    g, y = random.integers(30, size=3000), random.lognormal(7, spread, 3000)
    g[:2], y[:2] = 30, [1e3, 1e9]
    model = relfit.glm(formula, {"g": g, "y": y}, family=family, link="log")
    assert model.converged
    assert_allclose(model.predict(), (np.bincount(g, y) / np.bincount(g))[g], rtol=1e-6)


@pytest.mark.parametrize("solver", ["irls", "lbfgs"])
def test_a_rare_level_with_a_huge_claim_does_not_derail_a_penalised_fit(solver):
    random = np.random.default_rng(0)
    g, y = random.integers(20, size=3000), random.lognormal(7, 1.3, 3000)
    g[:2], y[:2] = [20, 21], [2e6, 1e7]
    options = {"family": "Gamma", "link": "log", "lambda_": 1e-9, "solver": solver}
    model = relfit.glm("y ~ factor(g)", {"g": g, "y": y}, **options)
    assert model.converged
    assert_allclose(model.predict(), (np.bincount(g, y) / np.bincount(g))[g], rtol=1e-4)


def heavy_claims(seed, spread):
    random, rows = np.random.default_rng(seed), 1500
    x, z, g = random.normal(size=rows), random.lognormal(size=rows), random.integers(30, size=rows)
    y = 1000 * random.lognormal(0, spread, rows) * np.exp(0.4 * x + 0.05 * z)
    return {"y": y, "x": x, "z": z, "g": g}


def test_fisher_scoring_does_not_swing_for_ever_on_heavy_tails():
    for seed in range(30):
        claims = heavy_claims(seed, 3)
        model = relfit.glm("y ~ x + z + factor(g)", claims, family="Gamma", link="log", threads=1)
        columns = np.column_stack([claims["x"], claims["z"], np.eye(30)[claims["g"]]])
        assert model.converged
        assert_allclose((claims["y"] / model.predict() - 1) @ columns, 0, atol=1e-3)


def test_a_path_on_heavy_tails_converges_to_the_other_solvers():
    options = {"family": "Gamma", "link": "log", "folds": None, "lambdas": [0.3, 0.1, 0.01, 0.001]}
    ours, theirs = (
        relfit.glmnet("y ~ x + factor(g)", heavy_claims(0, 3), solver=solver, **options)
        for solver in ("irls", "lbfgs")
    )
    for lambda_ in options["lambdas"]:
        assert ours.model(lambda_).coef == pytest.approx(theirs.model(lambda_).coef, abs=1e-5)
