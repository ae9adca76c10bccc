"""Absorbed effects against dummies: NumPy's least squares, or relfit's own fit with factors."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import relfit
from relfit.regression.matrix import effect_gram
from relfit.regression.solvers import absorption, redundancy

PANEL = Path(__file__).parents[1] / "reference" / "data" / "panel.csv"


@pytest.fixture
def panel():
    return pd.read_csv(PANEL).dropna()


@pytest.fixture(params=["dense", "preconditioned", "sparse", "streamed"])
def _method(request, monkeypatch):
    """Make a small model take each of the ways that large ones do."""
    if request.param == "preconditioned":
        monkeypatch.setattr(effect_gram, "_PATIENCE", 0)
    if request.param == "sparse":
        monkeypatch.setattr(effect_gram, "MAX_DENSE_LEVELS", 0)
    if request.param == "streamed":
        monkeypatch.setattr(absorption, "_reserve", lambda _, codes, __: (2 * codes.size, 0))


def dummies(data, names):
    return np.hstack([pd.get_dummies(data[name]).to_numpy(float) for name in names])


def errors(model):
    return model.tidy()["std_error"].to_numpy()


def slopes(model):
    return np.array(list(model.coef.values()))


def random_panel(seed):
    """Two to four effects, so sparse that many levels are redundant, and weights."""
    random = np.random.default_rng(seed)
    rows, names = int(random.integers(60, 140)), list("abcd"[: 2 + seed % 3])
    data = pd.DataFrame(
        {name: random.integers(random.integers(2, 45), size=rows) for name in names}
    )
    data = pd.concat([data, data.head(15)], ignore_index=True)
    data["x"], data["y"] = random.normal(size=(2, len(data)))
    data["w"] = np.exp(random.normal(size=len(data)))
    return data, names


@pytest.mark.usefixtures("_method")
@pytest.mark.parametrize("seed", range(9))
def test_rank_fit_and_estimability_are_those_of_least_squares(seed):
    data, names = random_panel(seed)
    model = relfit.lm(f"y ~ x | {' + '.join(names)}", data, weights="w")
    random = np.random.default_rng(seed)
    new = pd.concat([data, data.apply(random.permutation).astype(data.dtypes)], ignore_index=True)
    rows, roots = np.column_stack([new.x, dummies(new, names)]), np.sqrt(data.w.to_numpy())
    x = rows[: len(data)] * roots[:, None]
    inverse = np.linalg.pinv(x, 1e-10)
    assert model.df_residual == len(data) - np.linalg.matrix_rank(x)
    estimable = np.abs(rows @ inverse @ x - rows).max(axis=1) < 1e-8
    expected = np.where(estimable, rows @ inverse @ (roots * data.y), np.nan)
    assert model.predict(new) == pytest.approx(expected, abs=1e-7, nan_ok=True)
    assert errors(model) == pytest.approx(np.sqrt(model.dispersion * inverse[0] @ inverse[0]))


def test_a_long_chain_of_firms_is_solved_exactly():
    """Worker i works at the firms i and i + 1, so only differences within a match tell of x."""
    random, links = np.random.default_rng(0), np.repeat(np.arange(20_000), 4)
    firm, x = links + np.tile([0, 0, 1, 1], 20_000), random.normal(size=len(links))
    x += np.sin(firm / 3000)
    y = 2 * x + firm / 100 + random.normal(size=len(x))
    data = {"worker": links, "firm": random.permutation(20_001)[firm], "x": x, "y": y}
    model = relfit.lm("y ~ x | worker + firm", data)
    dx, dy = x[::2] - x[1::2], y[::2] - y[1::2]
    assert model.coef["x"] == pytest.approx(slope := dx @ dy / (dx @ dx), rel=1e-10)
    assert model.df_residual == len(dx) - 1
    assert model.residuals()[::2] == pytest.approx((dy - slope * dx) / 2, abs=1e-6)


def test_trade_between_pairs_of_countries_has_its_known_rank():
    source, target, year = np.indices((12, 11, 9)).reshape(3, -1)
    x, y = np.random.default_rng(0).normal(size=(2, len(year)))
    model = relfit.lm(
        "y ~ x | interaction(s, t) + interaction(s, year) + interaction(t, year)",
        {"s": source, "t": target, "year": year, "x": x, "y": y},
    )
    assert model.df_residual == 11 * 10 * 8 - 1


def test_a_rank_that_is_too_costly_to_find_is_said_to_be_a_bound(monkeypatch):
    data, names = random_panel(5)
    data[names] = np.random.default_rng(0).integers(60, size=(len(data), len(names)))
    data = pd.concat([data, data.assign(x=data.y, y=data.x**2)])
    exact = relfit.lm(formula := f"y ~ x | {' + '.join(names)}", data)
    monkeypatch.setattr(redundancy, "MAX_SEARCH_WORK", 0)
    monkeypatch.setattr(redundancy, "MIN_SEARCH_VECTORS", 1)
    with pytest.warns(relfit.FitWarning, match="lower bound"):
        model = relfit.lm(formula, data)
    assert model.df_residual < exact.df_residual
    assert "lower bound" in model.summary()
    assert model.coef == pytest.approx(exact.coef)


@pytest.mark.usefixtures("_method")
def test_a_glm_spilled_to_disk_is_the_fit_with_factors(panel):
    options = {"family": "Gamma", "link": "log", "weights": "w"}
    model = relfit.glm("wage ~ x * shift | worker + firm", panel, memory_limit="1kB", **options)
    plain = relfit.glm("wage ~ x * shift + factor(worker) + firm", panel, **options)
    shared = [list(plain.coef).index(name) for name in model.coef]
    assert slopes(model) == pytest.approx(slopes(plain)[shared])
    assert model.vcov() == pytest.approx(plain.vcov()[np.ix_(shared, shared)])
    assert model.null_deviance == pytest.approx(plain.null_deviance)


@pytest.mark.parametrize("family", ["gaussian", "quasipoisson"])
def test_a_cubic_in_calendar_years_is_as_good_as_a_centred_one(panel, family):
    raw, centred = (
        relfit.glm(f"wage ~ I({t}) + I({t}^2) + I({t}^3) | worker + firm", panel, family=family)
        for t in ("year", "(year - 2014)")
    )
    assert slopes(raw)[-1] == pytest.approx(slopes(centred)[-1], rel=1e-6)
    assert errors(raw.robust("HC1"))[-1] == pytest.approx(errors(centred.robust("HC1"))[-1], 1e-6)
    assert raw.predict() == pytest.approx(centred.predict(), rel=1e-6)


@pytest.mark.usefixtures("_method")
@pytest.mark.parametrize("scale", [1e-150, 1, 1e150])
def test_a_column_that_is_nearly_absorbed_is_fitted_and_one_that_is_wholly_is_not(panel, scale):
    panel["level"] = scale * (np.sqrt(panel.worker) + np.log(panel.year))
    panel["near"] = 1e6 * panel.level + scale * panel.x
    model = relfit.lm("wage ~ level + near | worker + year", panel)
    expected = relfit.lm("wage ~ x | worker + year", panel)
    assert np.isnan(model.coef["level"])
    assert model.coef["near"] * scale == pytest.approx(expected.coef["x"], rel=1e-7)
    assert errors(model)[1] * scale == pytest.approx(errors(expected)[0], rel=1e-7)
    assert "Collinear with the effects, or with earlier columns: 'level'" in model.summary()
    assert model.predict() == pytest.approx(expected.predict(), rel=1e-7)
    assert np.isnan(model.predict(panel.assign(level=panel.level * 1.01))).all()


def test_slopes_and_effects_add_up_to_the_linear_predictor(panel):
    model = relfit.glm("count ~ x | firm + worker", panel, family="poisson")
    table = model.fixed_effects().to_pandas()
    assert list(table) == ["variable", "level", "estimate"]
    assert table.variable.tolist() == ["firm"] * 10 + ["worker"] * panel.worker.nunique()
    effects = table.set_index(["variable", "level"]).estimate
    total = effects["firm"][panel.firm].values + effects["worker"][panel.worker.astype(str)].values
    eta = model.predict(type="link")
    assert eta == pytest.approx(total + model.coef["x"] * panel.x.values, nan_ok=True)
    assert effects[effects == 0].index.tolist() == [("firm", "f01"), ("firm", "f07")]
    idle = panel.groupby("worker")["count"].transform("sum").values == 0
    assert np.isnan(eta).tolist() == idle.tolist()
    dropped = f"{idle.sum()} observations and {panel.worker[idle].nunique()} groups"
    assert dropped in model.summary()


def test_dropping_one_group_can_make_another_infinite():
    """Worker 1 is all ones. Without it firm p is all zeros, and then worker 2 is all ones."""
    rows = [(1, "p", 1), (2, "p", 0), (2, "q", 1), (3, "q", 0), (3, "q", 1), (3, "q", 1)]
    data = pd.DataFrame(rows, columns=["worker", "firm", "y"])
    model = relfit.glm("y ~ 1 | worker + firm", data, family="binomial")
    assert model.predict() == pytest.approx([np.nan] * 3 + [2 / 3] * 3, nan_ok=True)
    assert "3 observations and 3 groups dropped" in model.summary()
    with pytest.raises(relfit.Error, match="every absorbed effect would be infinite"):
        relfit.glm("y ~ 1 | worker", data.head(3).assign(y=0), family="poisson")


def test_a_row_that_two_effects_fit_perfectly_is_dropped():
    """The one row that joins two components has no count, so they would drift apart for ever."""
    data = {"a": [1, 1, 1, 1, 2, 2, 2], "b": list("pppqqqq"), "y": [1, 2, 4, 0, 3, 1, 2]}
    data["x"] = [0.1, 0.5, 0.7, 0.3, 0.9, 0.2, 0.3]
    model = relfit.glm("y ~ x | a + b", data, family="poisson")
    apart = relfit.glm("y ~ x | a", data, family="poisson", subset="y > 0")
    assert (model.coef, model.df_residual) == (pytest.approx(apart.coef), apart.df_residual)
    assert np.flatnonzero(np.isnan(model.predict())).tolist() == [3]
    assert "(1 observation dropped, as effects would be infinite)" in model.summary()


@pytest.mark.usefixtures("_method")
@pytest.mark.parametrize("link", ["logit", "probit"])
def test_effects_that_diverge_only_in_threes_get_a_warning(link):
    """Lower a = 1, b = 1 and c = 1 alike, and raise the intercept: only the cell 1, 1, 1 moves."""
    cells = np.repeat([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 1]], 6, axis=0)
    data = pd.DataFrame(cells, columns=list("abc")).assign(x=np.sin(np.arange(24)))
    data["y"] = np.tile([0, 1, 1], 8) * (cells.sum(axis=1) == 1)
    with pytest.warns(relfit.FitWarning, match="separation.*or drop the term"):
        model = relfit.glm("y ~ x | a + b + c", data, family="binomial", link=link)
    rest = relfit.glm("y ~ x + a + b", data[:18], family="binomial", link=link)
    assert model.coef["x"] == pytest.approx(rest.coef["x"])


def test_a_level_without_weight_has_no_effect(panel):
    panel["w"] *= panel.worker != 5
    model = relfit.lm("wage ~ x | worker + firm", panel, weights="w")
    without = relfit.lm("wage ~ x | worker + firm", panel[panel.w > 0], weights="w")
    assert model.coef == pytest.approx(without.coef)
    assert (model.df_residual, model.aic) == pytest.approx((without.df_residual, without.aic))
    assert np.isnan(model.predict()).tolist() == (panel.w == 0).tolist()


def same_tests(ours, theirs):
    for column in ours.column_names[1:]:
        expected = theirs[column].to_numpy(zero_copy_only=False)
        assert ours[column].to_numpy(False) == pytest.approx(expected, nan_ok=True), column


@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.parametrize("family", ["gaussian", "quasipoisson"])
def test_drop1_and_anova_are_those_with_factors(panel, family, robust):
    def both(terms):
        formulas = f"wage ~ {terms} | worker + firm", f"wage ~ factor(worker) + firm + {terms}"
        models = [relfit.glm(formula, panel, family=family) for formula in formulas]
        return [model.robust("HC1", cluster_by="year") if robust else model for model in models]

    (model, plain), (small, small_plain) = both("ns(x, 2) + born + shift"), both("x")
    same_tests(model.drop1(), plain.drop1().take([0, 3, 4, 5]))
    same_tests(relfit.anova(model).slice(1), relfit.anova(plain).slice(3))
    same_tests(relfit.anova(small, model), relfit.anova(small_plain, plain))


def test_anova_tests_the_effects_themselves(panel):
    def models(*rights):
        return [relfit.lm(f"wage ~ {right}", panel) for right in rights]

    ours = models("x", "x | industry", "x + firm", "x | firm + worker")
    theirs = models("x", "x + industry", "x + firm", "x + firm + factor(worker)")
    same_tests(relfit.anova(*ours), relfit.anova(*theirs))
    for pair in ("x | year", "x + z | firm"), ("x | year", "x + z + firm"), ("z", "x | firm"):
        with pytest.raises(relfit.Error, match="not nested"):
            relfit.anova(*models(*pair))
    with pytest.raises(relfit.Error, match="absorb the same effects"):
        relfit.anova(ours[0], ours[3].robust("HC1"))


def test_the_summary_has_the_figures_of_the_fit_with_factors(panel):
    model = relfit.lm("wage ~ x + z | worker + firm", panel)
    plain = relfit.lm("wage ~ x + z + factor(worker) + firm", panel)
    lines = model.summary().splitlines()
    assert set(plain.summary().splitlines()[-3:]) < set(lines)
    assert "Absorbed effects: worker (48 levels), firm (10 levels); 2 redundant levels" in lines
    assert " on 2 and " in model.robust("HC1").summary()


def test_a_saved_model_is_the_same(panel, tmp_path):
    model = relfit.glm("count ~ x + born | worker + firm", panel, family="poisson")
    model.save(tmp_path / "model")
    loaded, new = relfit.load(tmp_path / "model"), panel.assign(firm=panel.firm.values[::-1])
    assert loaded.summary() == model.summary()
    assert loaded.fixed_effects().to_pandas().equals(model.fixed_effects().to_pandas())
    np.testing.assert_array_equal(loaded.predict(new), model.predict(new))
    with pytest.raises(relfit.Error, match="training never saw"):
        loaded.predict(panel.assign(worker=999))


@pytest.mark.parametrize(
    "effects", ["worker:year", "worker^year", "worker * year", "(worker + year)", ".", "0"]
)
def test_an_operator_among_the_effects_is_refused(effects):
    with pytest.raises(relfit.FormulaError, match=r"cannot be absorbed.*interaction\(a, b\)"):
        relfit.lm(f"wage ~ x | {effects}", PANEL)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: relfit.lm(f + "[x]", PANEL), "varying slopes"),
        (lambda f: relfit.glmnet(f, PANEL), "no absorbed effects"),
        (lambda f: relfit.multinom(f.replace("wage", "shift"), PANEL), "no absorbed effects"),
        (lambda f: relfit.polr(f.replace("wage", "count"), PANEL), "no absorbed effects"),
        (lambda f: relfit.coxph(f.replace("wage", "Surv(wage)"), PANEL), "no absorbed effects"),
        (lambda f: relfit.glm(f, PANEL, lambda_=0.1), "absorbed effects"),
        (lambda f: relfit.glm(f, PANEL, solver="lbfgs"), "absorbed effects"),
        (lambda f: relfit.glm(f, PANEL, solver="sgd"), "absorbed effects"),
        (lambda f: relfit.glm(f, PANEL, start=[0, 0]), "absorbed effects"),
        (lambda f: relfit.lm(f, PANEL).predict_se(), "absorbed effects"),
        (lambda f: relfit.lm("wage ~ x", PANEL).fixed_effects(), "no absorbed effects"),
    ],
)
def test_what_does_not_hold_with_effects_is_refused(call, message):
    with pytest.raises(relfit.Error, match=message):
        call("wage ~ x + z | worker")


def test_effects_beside_too_many_columns_are_refused():
    rows = np.arange(40_000)
    data = {"y": np.sin(rows), "worker": rows // 2, "firm": rows % 500}
    with pytest.raises(relfit.Error, match=r"too wide.*absorb factor\(firm\) too"):
        relfit.lm("y ~ factor(firm) | worker", data, memory_limit="64MB")


def test_a_long_poisson_panel_that_skips_the_last_pass_equals_the_fit_with_dummies():
    random, rows = np.random.default_rng(0), 260_000
    a, b, x = random.integers(300, size=rows), random.integers(8, size=rows), random.random(rows)
    y = random.poisson(np.exp(x + random.normal(0, 1, 300)[a] + b / 8))
    data = {"a": a, "b": b, "x": x, "y": y}
    absorbed = relfit.glm("y ~ x | a + b", data, family="poisson")
    dummies = relfit.glm("y ~ x + factor(a) + factor(b)", data, family="poisson")
    assert_allclose(absorbed.coef["x"], dummies.coef["x"], rtol=1e-8)
    assert_allclose(absorbed.vcov()[0, 0], dummies.vcov()[1, 1], rtol=2e-6)  # 1e-6 in the error
    assert_allclose(absorbed.predict(), dummies.predict(), rtol=1e-7)
