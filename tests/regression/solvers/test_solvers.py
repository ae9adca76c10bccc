import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import relfit
from relfit.regression.solvers.coordinate_descent import minimise_quadratic
from relfit.regression.solvers.penalty import Penalty

seeded = settings(max_examples=60, derandomize=True, deadline=None)
seeds = st.integers(0, 2**32)
MODELS = [
    ("score ~ x + z + region + year", {}),
    ("lapsed ~ x + region * urban + age + months", {"family": "binomial"}),
    ("claims ~ 0 + cover + x + offset(log(exposure))", {"family": "poisson", "weights": "w"}),
    ("cost ~ x + agent", {"family": "Gamma", "link": "log"}),
    ("loss ~ x + region", {"family": "tweedie", "power": 1.5}),
]
PENALTIES = [{}, {"lambda_": 0.02}, {"lambda_": 0.02, "alpha": 0.8}]


def values(model):
    return np.array(list(model.coef.values()))


@seeded
@given(
    seeds, st.integers(2, 40), st.integers(1, 60), st.floats(0, 0.999), st.sampled_from([0, 0.1])
)
def test_coordinate_descent_meets_the_optimality_conditions(seed, rows, width, correlation, ridge):
    random = np.random.default_rng(seed)
    x = (1 - correlation) * random.normal(size=(rows, width)) + random.normal(size=(rows, 1))
    y, l1 = random.normal(size=rows), random.uniform(0.01, 1, width)
    beta = minimise_quadratic(
        x.T @ x, -x.T @ y, np.zeros(width), Penalty(l1, np.full(width, ridge, float))
    )
    pull = x.T @ (y - x @ beta) - ridge * beta
    assert_allclose(pull[beta != 0], (l1 * np.sign(beta))[beta != 0], atol=1e-8)
    assert (np.abs(pull) <= l1 + 1e-8).all()


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize(("formula", "options"), MODELS)
def test_lbfgs_reaches_the_optimum_of_irls(policies, formula, options, penalty):
    if penalty.get("alpha"):
        formula = formula.replace(" + months", "")
    newton = relfit.glm(formula, policies, **options, **penalty)
    model = relfit.glm(formula, policies, solver="lbfgs", **options, **penalty)
    assert_allclose(values(model), values(newton), atol=1e-6 * np.nanmax(np.abs(values(newton))))
    assert ((values(model) == 0) == (values(newton) == 0)).all()
    assert_allclose(model.tidy()["std_error"], newton.tidy()["std_error"], rtol=1e-6)
    assert "L-BFGS" in model.summary()


@pytest.mark.parametrize("penalty", PENALTIES[::2])
@pytest.mark.parametrize(("formula", "options"), MODELS)
def test_sgd_comes_within_its_stated_tolerance(policies, formula, options, penalty):
    newton = relfit.glm(formula, policies, **options, **penalty)
    model = relfit.glm(
        formula, policies, solver="sgd", batch_size=64, steps=1500, **options, **penalty
    )
    assert_allclose(model.deviance, newton.deviance, rtol=2e-3)
    spread = np.std(eta := newton.predict(type="link"))
    assert np.sqrt(np.mean((model.predict(type="link") - eta) ** 2)) < 0.03 * spread
    assert "approximate" in model.summary()


def test_sgd_follows_its_seed_and_not_the_threads(policies):
    def fit(**options):
        return values(
            relfit.glm(
                "score ~ x + cover", policies, solver="sgd", batch_size=50, steps=1500, **options
            )
        )

    assert_allclose(fit(seed=1, threads=1), fit(seed=1, threads=3), rtol=1e-9)
    assert not np.allclose(fit(seed=1), fit(seed=2), rtol=1e-9)


def test_sgd_recovers_from_a_step_that_is_too_long_and_warns_of_one_too_short(policies):
    options = {"family": "poisson", "solver": "sgd", "steps": 1000}
    best = relfit.glm("claims ~ x + z", policies, family="poisson")
    assert_allclose(
        relfit.glm("claims ~ x + z", policies, step_size=30, **options).deviance,
        best.deviance,
        1e-5,
    )
    with pytest.warns(relfit.FitWarning, match="sgd did not converge"):
        relfit.glm("claims ~ x + z", policies, step_size=1e-6, **options)


def test_fisher_scoring_that_swings_about_the_optimum_reaches_it():
    """The curvature is twice what scoring expects, so each step overshoots by as much again."""
    x = np.array([0.2, -0.5, 0.0, 3.3, 0.4, -1.2, 0.8, -0.8])
    y = np.array([2.0, 1.4, 0.4, 2.4, 1.6, 33.7, 1.7, 0.3])
    scores = y / relfit.glm("y ~ x", {"x": x, "y": y}, family="Gamma", link="log").predict() - 1
    assert_allclose([scores.sum(), scores @ x], 0, atol=1e-7)


@pytest.fixture(scope="module")
def wide():
    random = np.random.default_rng(0)
    levels = random.integers(0, 4000, 60_000)
    x = random.normal(size=len(levels))
    y = random.normal(size=4000)[levels] + 2 * x + random.normal(size=len(levels))
    return pd.DataFrame({"shop": levels.astype(str), "x": x, "y": y, "id": np.arange(len(x))})


def test_a_wide_model_moves_to_lbfgs(wide):
    """A slope for each shop is no plain factor, which would be eliminated."""
    model = relfit.glm("y ~ 0 + x + shop:one", wide.assign(one=1.0), memory_limit="100MB")
    within = wide[["x", "y"]] - wide.groupby("shop")[["x", "y"]].transform("mean")
    slope = within.x @ within.y / (within.x @ within.x)
    assert_allclose(model.coef["x"], slope, rtol=1e-8)
    assert_allclose(model.residuals(), within.y - slope * within.x, atol=1e-6)
    assert "L-BFGS" in model.summary()
    with pytest.raises(relfit.Error, match="no standard errors"):
        model.vcov()


def test_a_wide_lasso_meets_the_optimality_conditions(wide):
    model = relfit.glm("y ~ x + shop", wide, lambda_=0.01, alpha=1, memory_limit="100MB")
    residuals, share = (
        pd.Series(model.residuals()),
        wide.shop.value_counts(normalize=True).sort_index(),
    )
    pull = (
        residuals.groupby(wide.shop).sum() / len(wide) / np.sqrt(share * (1 - share))
    ).to_numpy()[1:]
    beta = values(model)[2:]
    assert 500 < np.count_nonzero(beta) < 3500
    assert_allclose(pull[beta != 0], 0.01 * np.sign(beta[beta != 0]), atol=1e-8)
    assert np.abs(pull).max() <= 0.01 + 1e-8


@pytest.mark.parametrize(
    ("formula", "options", "term"),
    [
        ("y ~ x:shop", {"solver": "irls", "memory_limit": "100MB"}, "x:shop makes 4,000"),
        ("y ~ x:shop:factor(id %% 20)", {}, r"shop:factor\(id%%20\) makes 80,000.*a penalty"),
    ],
)
def test_a_model_too_wide_is_refused_with_the_term_to_blame(wide, formula, options, term):
    with pytest.raises(relfit.Error, match=f"too wide.*{term}"):
        relfit.glm(formula, wide, **options)


@pytest.mark.filterwarnings("ignore:.* did not converge")
@pytest.mark.parametrize("solver", ["irls", "lbfgs", "sgd"])
@pytest.mark.parametrize(("pure", "named"), [("b", "'gb'"), ("a", r"'\(Intercept\)'")])
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_every_solver_warns_of_a_level_without_events(solver, pure, named, family):
    groups = np.repeat(["a", "b", "c"], 20)
    data = {"g": groups, "y": np.arange(60) % 2 * (groups != pure)}
    with pytest.warns(UserWarning, match=f"separation: .* estimates of {named}"):
        relfit.glm("y ~ g", data, family=family, solver=solver, steps=200)


@pytest.mark.filterwarnings("ignore:.* did not converge")
@pytest.mark.parametrize("solver", ["lbfgs", "sgd"])
@pytest.mark.parametrize("ties", [0, 20])
def test_every_solver_warns_of_separation_by_numbers(solver, ties):
    x, z = np.random.default_rng(0).normal(size=(2, 200))
    z[:ties] = -x[:ties]
    y = np.where(x + z == 0, np.arange(200) % 2, x + z > 0)
    with pytest.warns(UserWarning, match="separation: .*'x', 'z'"):
        relfit.glm(
            "y ~ x + z", {"x": x, "z": z, "y": y}, family="binomial", solver=solver, steps=200
        )
