"""A factor that is too wide for a dense X'WX, against the dense fit under a higher limit."""

import warnings

import numpy as np
import pandas as pd
import pytest

import relfit
from relfit.regression.solvers import memory


@pytest.fixture
def table():
    random, rows = np.random.default_rng(0), 3000
    firm, x = random.integers(300, size=rows), random.normal(size=rows)
    columns = {"firm": [f"f{k:03}" for k in firm], "x": x, "w": random.uniform(0.5, 2, rows)}
    columns |= {"g": random.choice(list("abcd"), rows), "year": random.integers(2000, 2020, rows)}
    return pd.DataFrame(columns | {"y": 1 + random.poisson(np.exp(0.3 * x + firm % 3))})


@pytest.fixture
def fit_wide(monkeypatch):
    monkeypatch.setattr(memory, "MIN_SOLVER_BYTES", 1)

    def fit(formula, data, **options):
        model = relfit.glm(formula, data, memory_limit="1MB", **options)
        with pytest.raises(relfit.Error, match="dense covariance"):
            model.vcov()
        return model

    return fit


def assert_same(model, expected, new):
    assert list(model.coef) == list(expected.coef)
    tables = [(x.tidy().to_pandas(), x.confint().to_pandas()) for x in (model, expected)]
    for ours, theirs in zip(*tables, strict=True):
        pd.testing.assert_frame_equal(ours, theirs, rtol=1e-6, atol=1e-9)
    assert model.predict_se(new) == pytest.approx(expected.predict_se(new), rel=1e-6, nan_ok=True)


@pytest.mark.parametrize(
    ("right", "family"),
    [
        ("x + firm", "gaussian"),
        ("firm", "poisson"),
        ("0 + firm + x * g", "quasipoisson"),
        ("0 + g + firm + I(1e120 * x)", "gaussian"),
        ("C(factor(g), helmert) + firm + year + I(year^2) + x + I(2 * x)", "Gamma"),
    ],
)
def test_it_is_the_dense_fit(table, fit_wide, right, family, tmp_path):
    options = {"family": family, "weights": "w", "link": None if family == "gaussian" else "log"}
    model, dense = (fit(f"y ~ {right}", table, **options) for fit in (fit_wide, relfit.glm))
    assert (model.df_residual, model.aic) == pytest.approx(
        (dense.df_residual, dense.aic), nan_ok=True
    )
    assert_same(model, dense, table)
    for cluster_by in None, "year":
        robust = model.robust("HC1", cluster_by=cluster_by)
        robust.save(tmp_path / "model")
        expected = dense.robust("HC1", cluster_by=cluster_by)
        assert_same(relfit.load(tmp_path / "model"), expected, table)


@pytest.mark.parametrize("filled", [1, 0.8, 0.25])
@pytest.mark.parametrize(
    ("right", "family"),
    [
        ("a * b", "gaussian"),
        ("x + a * b + g", "poisson"),
        ("0 + a / b + x + I(2 * x)", "quasipoisson"),
        ("g * h * b + x", "Gamma"),
    ],
)
def test_an_interaction_is_the_dense_fit_whichever_cells_are_empty(fit_wide, right, family, filled):
    random = np.random.default_rng(1)
    grid = pd.DataFrame({"a": np.arange(400) % 20, "b": np.arange(400) // 20})
    grid = grid.assign(g=grid.a % 4, h=grid.a // 4).astype(str).map("L{}".format).assign(x=0.5)
    is_filled = (random.random(400) < filled) | (grid.a.str[1:].astype(int) == grid.index // 20)
    is_filled[0] = filled == 1
    is_filled[[1, 20]] |= filled < 0.5
    table = grid[is_filled].sample(3000, replace=True, random_state=0)
    table = table.assign(x=random.normal(size=3000), year=random.integers(20, size=3000))
    table["y"] = 1 + random.poisson(np.exp(1 + 0.3 * table.x))
    options = {"family": family, "link": None if family == "gaussian" else "log"}
    model, dense = (fit(f"y ~ {right}", table, **options) for fit in (fit_wide, relfit.glm))
    assert (model.df_residual, model.deviance) == pytest.approx((dense.df_residual, dense.deviance))
    with warnings.catch_warnings(action="ignore", category=relfit.FitWarning):  # Of empty cells.
        assert model.predict(grid) == pytest.approx(dense.predict(grid), nan_ok=True)
        assert_same(model, dense, grid)
    for cluster_by in None, "year":
        assert_same(*(x.robust("HC1", cluster_by=cluster_by) for x in (model, dense)), table)


def test_a_level_without_claims_gets_the_warning_of_separation(table, fit_wide):
    table["y"] *= table.firm != "f007"
    with pytest.warns(relfit.FitWarning, match="estimates of 'firmf007' run off"):
        model = fit_wide("y ~ x + firm", table, family="poisson")
    rest = relfit.glm("y ~ x + firm", table, family="poisson", subset="firm != 'f007'")
    assert model.coef["x"] == pytest.approx(rest.coef["x"])


def test_a_column_that_the_factor_determines_is_aliased(table, fit_wide):
    table["size"] = table.groupby("firm").x.transform("mean")
    model, dense = (fit("y ~ firm + size + x", table) for fit in (fit_wide, relfit.glm))
    assert_same(model, dense, pd.concat([table, table.assign(size=0.0)]))


def test_fifty_thousand_levels_have_their_errors_and_a_short_summary():
    firm = np.repeat(np.arange(50_000), 2)
    x, y = np.random.default_rng(0).normal(size=(2, len(firm)))
    model = relfit.lm("y ~ x + factor(firm)", {"firm": firm, "x": x, "y": y})
    means, within = (x[::2] + x[1::2]) / 2, np.sum((x[::2] - x[1::2]) ** 2) / 2
    variances = model.dispersion * (1 + (means[1:] - means[0]) ** 2 / within)
    assert model.tidy()["std_error"].to_numpy()[2:] == pytest.approx(np.sqrt(variances))
    assert len(model.summary().splitlines()) < 25
    assert "49,996 more of factor(firm): see tidy()" in model.summary()


@pytest.mark.parametrize("right", ["x + firm + g", "0 + firm + x * g", "x + left * right + w"])
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_terms_are_tested_as_in_the_dense_fit(table, fit_wide, right, family):
    number = table["firm"].str[1:].astype(int)
    table = table.assign(left=(number % 15).astype(str), right=(number // 15).astype(str))

    def tables(fit):
        small, large = (fit(f"y ~ {right}{x}", table, family=family) for x in ("", " + year"))
        return relfit.anova(large), relfit.anova(small, large), large.drop1()

    for ours, theirs in zip(tables(fit_wide), tables(relfit.glm), strict=True):
        pd.testing.assert_frame_equal(ours.to_pandas(), theirs.to_pandas(), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("start", ["y ~ g", "y ~ g + firm"])
def test_a_search_may_add_and_keep_the_factor(table, fit_wide, family, start):
    table, scope = pd.concat([table] * 2), "~ . + firm + x + year"
    small, dense = (relfit.glm(start, table, family=family, memory_limit=x) for x in ("1MB", "1GB"))
    ours, theirs = (model.add1(scope).to_pandas() for model in (small, dense))
    pd.testing.assert_frame_equal(ours, theirs, rtol=1e-6, atol=1e-7)
    ours, theirs = small.step(scope), dense.step(scope)
    assert ours.formula == theirs.formula
    assert_same(ours, theirs, table)
    with pytest.raises(relfit.Error, match="dense covariance"):
        ours.vcov()


def test_nesting_that_names_do_not_show_is_refused_with_a_way_out(table, fit_wide):
    with pytest.raises(relfit.FitError, match="Absorb a factor that both have"):
        relfit.anova(*(fit_wide(f"y ~ {x} + firm", table) for x in ("x", "poly(x, 2)")))
    absorbed = (
        relfit.lm(f"y ~ {x} | firm", table, memory_limit="1MB") for x in ("x", "poly(x, 2)")
    )
    dense = (relfit.lm(f"y ~ {x} + firm", table) for x in ("x", "poly(x, 2)"))
    ours, theirs = (relfit.anova(*models)["p_value"][1].as_py() for models in (absorbed, dense))
    assert ours == pytest.approx(theirs)


def test_a_reference_level_with_no_weight_gives_the_dense_fits_coefficients(table, fit_wide):
    table["w"] *= table["firm"] != "f000"
    model, dense = (fit("y ~ firm + x", table, weights="w") for fit in (fit_wide, relfit.glm))
    assert [name for name, value in model.coef.items() if np.isnan(value)] == ["firmf299"]
    assert_same(model, dense, table)
