"""`multinom`, `polr` and the multinomial path. tests/reference has their numbers against R's."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import relfit
from relfit.regression.likelihoods.ordinal import METHODS
from relfit.regression.likelihoods.sample_start import _MIN_SAMPLE_ROWS, _MIN_STRIDE
from relfit.regression.matrix import operator
from relfit.regression.solvers import memory
from relfit.regression.solvers.problem import FitProblem
from tests.reference.runner import OURS

SAMPLES = Path(__file__).parents[1] / "samples"
TRIPS = pd.read_csv(OURS / "data" / "trips.csv").dropna().reset_index(drop=True)
HOUSING = OURS / "data" / "housing.csv"
SATISFACTION = "ordered(Sat, levels = c('Low', 'Medium', 'High'))"
CDFS = {
    "logistic": stats.logistic,
    "probit": stats.norm,
    "loglog": stats.gumbel_r,
    "cloglog": stats.gumbel_l,
    "cauchit": stats.cauchy,
}

both = pytest.mark.parametrize("fit", [relfit.multinom, relfit.polr])


def estimates(model):
    return np.array(list(model.coef.values()))


def errors(model):
    return model.tidy()["std_error"].to_numpy()


def assert_same(model, expected):
    assert_allclose(estimates(model), estimates(expected), rtol=1e-7, atol=1e-9)
    assert_allclose(errors(model), errors(expected), rtol=1e-6)
    assert_allclose([model.deviance, model.nobs], [expected.deviance, expected.nobs], rtol=1e-10)


def random_classes(seed, rows, columns, classes, noise=None):
    """With `noise`, the classes are ordered."""
    random = np.random.default_rng(seed)
    x = random.standard_normal((rows, columns))
    slopes = random.normal(0, 0.5, (columns, classes))
    y = (x @ slopes + random.gumbel(size=(rows, classes))).argmax(axis=1)
    if noise:
        latent = x @ slopes[:, 0] + noise.rvs(size=rows, random_state=random)
        y = np.searchsorted(np.quantile(latent, np.arange(1, classes) / classes), latent)
    return x, y, pd.DataFrame(x).add_prefix("x").assign(y=y)


def assert_at_multinomial_optimum(model, x, y):
    """By the textbook's score and information, with x as the whole model matrix."""
    beta = estimates(model).reshape(-1, x.shape[1])
    p = special.softmax(np.c_[np.zeros(len(x)), x @ beta.T], axis=1)
    residuals, count = np.eye(p.shape[1])[y] - p, p.shape[1]
    information = np.block(
        [
            [(x.T * p[:, a] * ((a == b) - p[:, b])) @ x for b in range(1, count)]
            for a in range(1, count)
        ]
    )
    covariance = np.linalg.inv(information)
    assert_allclose(covariance @ (residuals.T[1:] @ x).ravel(), 0, atol=1e-8)
    assert_allclose(errors(model), np.sqrt(covariance.diagonal()), rtol=1e-6)
    assert model.deviance == pytest.approx(-2 * np.log(p[np.arange(len(y)), y]).sum(), rel=1e-11)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("columns", "classes"), [(1, 2), (2, 3), (7, 6), (4, 12)])
def test_random_multinomial_models(monkeypatch, compiled, columns, classes):
    monkeypatch.setattr(operator, "NUMBA_MIN_ROWS", 0 if compiled else 10**9)
    x, y, table = random_classes(classes, 1_001, columns, classes)
    assert_at_multinomial_optimum(relfit.multinom("y ~ .", table), np.c_[np.ones(len(x)), x], y)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("method", METHODS)
def test_random_ordinal_models(method, seed):
    x, y, table = random_classes(seed, 300, 1 + seed, 3 + 2 * seed, CDFS[method])
    model = relfit.polr("y ~ .", table, method=method)

    def probabilities(theta):
        slopes, cuts = np.split(theta, [x.shape[1]])
        return np.diff(CDFS[method].cdf(cuts - (x @ slopes)[:, None]), prepend=0, append=1)

    def deviance(theta):
        return -2 * np.log(probabilities(theta)[np.arange(len(y)), y]).sum()

    assert_allclose(model.predict(), probabilities(theta := estimates(model)), atol=1e-14)
    assert model.deviance == pytest.approx(deviance(theta), rel=1e-11)
    # A step of h standard errors along an axis of the covariance raises the deviance by h².
    for axis in 1e-3 * np.linalg.cholesky(model.vcov()).T:
        rises = [deviance(theta + sign * axis) - model.deviance for sign in (1, -1)]
        assert_allclose(rises, 1e-6, rtol=1e-3)


@pytest.fixture
def passes(monkeypatch):
    """The curvature of each pass that evaluates the multinomial likelihood on a long table."""
    kinds, original = [], FitProblem.sum

    def counted(problem, function, *arguments, **options):
        kinds.extend(arguments[1:] if function.__name__ == "_sum_compiled" else [])
        return original(problem, function, *arguments, **options)

    monkeypatch.setattr(FitProblem, "sum", counted)
    return kinds


def test_a_long_table_starts_from_a_sample_and_sums_its_curvature_once(passes):
    x, y, table = random_classes(0, 260_000, 3, 4)
    model = relfit.multinom("y ~ . + I(2 * x0)", table.sort_values("y"))
    assert passes.count("full") == 1 < len(passes) <= 6
    assert np.isnan(estimates(model)[4::5]).all()
    model = relfit.multinom("y ~ .", table)
    assert_at_multinomial_optimum(model, np.c_[np.ones(len(x)), x], y)


@both
def test_a_level_that_a_sample_misses_or_separates_is_still_fitted(fit):
    *_, table = random_classes(1, _MIN_STRIDE * _MIN_SAMPLE_ROWS, 1, 3)
    for rare in 3, 24:
        table["rare"] = table.index < rare
        table.loc[table["rare"], "y"] = np.arange(rare) % 3
        counted = table.round(0).value_counts().reset_index()
        formula = "y ~ round(x0) + rare"
        assert_same(fit(formula, table), fit(formula, counted, weights="count"))


def test_two_classes_are_logistic_regression():
    model = relfit.multinom("late ~ x + town", TRIPS)
    expected = relfit.glm("late ~ x + town", TRIPS, family="binomial")
    assert (list(model.coef), model.classes) == (list(expected.coef), ["FALSE", "TRUE"])
    assert_same(model, expected)
    assert model.null_deviance == pytest.approx(expected.null_deviance)
    assert_allclose(model.predict(type="link")[:, 1], expected.predict(type="link"))


def test_counts_are_weighted_rows():
    long = TRIPS.melt(["x", "w"], ["a", "b", "c"], "class", "count")
    expected = relfit.multinom("class ~ x", long, weights="count * w")
    assert_same(relfit.multinom("cbind(a, b, c) ~ x", TRIPS, weights="w"), expected)
    lists = {"x": TRIPS["x"], "w": TRIPS["w"], "y": TRIPS[["a", "b", "c"]].to_numpy()}
    assert_same(model := relfit.multinom("y ~ x", lists, weights="w"), expected)
    assert model.classes == ["1", "2", "3"]


@both
def test_the_null_deviance_is_that_of_the_model_without_terms(fit):
    offset = "lift" if fit is relfit.polr else "cbind(0, lift, 0, 1, km / 10)"
    for rest in "1", f"offset({offset})":
        model, null = (fit(f"stars ~ {x}{rest}", TRIPS, weights="w") for x in ("x + ", ""))
        assert_allclose([model.null_deviance, null.null_deviance], null.deviance, rtol=1e-10)


@both
def test_numbers_are_classes_in_their_order_and_a_categorical_keeps_its_own(fit):
    assert fit("stars ~ x", TRIPS).classes == ["0", "5", "10", "15", "20"]
    order = ["tram", "bus", "unused", "foot", "car"]
    table = TRIPS.assign(mode=pd.Categorical(TRIPS["mode"], order))
    assert fit("mode ~ x", table, subset="mode != 'foot'").classes == ["tram", "bus", "car"]


@both
def test_predictions(fit):
    model, new = fit("stars ~ x + town", TRIPS), {"x": [1e6, None, -0.5], "town": ["east"] * 3}
    p = model.predict(new)
    assert_allclose(p.sum(axis=1), [1, np.nan, 1])
    likeliest = [model.classes[p[0].argmax()], None, model.classes[p[2].argmax()]]
    assert model.predict(new, type="class").tolist() == likeliest
    assert model.predict(TRIPS[:0]).shape == (0, 5)
    assert model.predict(TRIPS[:0], type="class").shape == (0,)
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(new, type="response"), p)


def test_the_link_of_polr_has_no_cut():
    model = relfit.polr("stars ~ x + offset(lift)", TRIPS)
    assert_allclose(model.predict(type="link"), model.coef["x"] * TRIPS["x"] + TRIPS["lift"])


@both
def test_aliased_columns_are_nan_and_change_nothing(fit):
    model, expected = fit("stars ~ x + I(2 * x) + km", TRIPS), fit("stars ~ x + km", TRIPS)
    kept = ~np.isnan(estimates(model))
    assert list(kept) == ["I(2 * x)" not in name for name in model.coef]
    assert_allclose(model.vcov()[np.ix_(kept, kept)], expected.vcov())
    assert (model.aic, model.df_residual) == (pytest.approx(expected.aic), expected.df_residual)
    assert "not defined because of singularities" in model.summary()


@both
def test_the_scale_and_origin_of_columns_do_not_matter(fit):
    model = fit("stars ~ I(x * 1e150) + year + I(year^2) + I(year^3)", TRIPS)
    expected = fit("stars ~ x + poly(year, 3)", TRIPS)
    assert model.deviance == pytest.approx(expected.deviance, rel=1e-9)
    assert_allclose(model.predict(), expected.predict(), rtol=1e-5)


@pytest.mark.parametrize("method", METHODS)
def test_an_outlier_whose_probability_underflows_is_fitted(method):
    table = TRIPS.assign(lift=np.where(TRIPS.index == 0, -40, 0), stars=[20, *TRIPS["stars"][1:]])
    table["w"] = np.where(TRIPS.index == 0, 1e-30, 1)
    model = relfit.polr("stars ~ x + offset(lift)", table, weights="w", method=method)
    assert_same(model, relfit.polr("stars ~ x", table[1:], method=method))


@pytest.mark.parametrize(("fit", "y"), [(relfit.multinom, "late"), (relfit.polr, "stars")])
def test_an_offset_far_from_zero_moves_only_the_intercepts(fit, y):
    model, expected = (fit(f"{y} ~ x + offset(lift + {shift})", TRIPS) for shift in (500, 0))
    assert_allclose(model.predict(), expected.predict(), rtol=1e-7)


def test_an_offset_can_rule_a_class_out():
    table = TRIPS.assign(no_car=(TRIPS["age"] < 40) & (TRIPS["mode"] != "car"))
    model, expected = (
        relfit.multinom(f"mode ~ x + offset(cbind(0, -{size} * no_car, 0, 0))", table)
        for size in (1e6, 40)
    )
    assert_same(model, expected)


@both
def test_separation_is_named(fit):
    table = TRIPS.assign(sure=(TRIPS["stars"] == 20) & (TRIPS["age"] > 60))
    with pytest.warns(relfit.FitWarning, match="separation.*sureTRUE") as caught:
        model = fit("stars ~ x + sure", table)
    assert "x'" not in str(caught[0].message)
    rest = fit("stars ~ x", table[~table["sure"]])
    assert_allclose([model.coef[name] for name in rest.coef], estimates(rest), rtol=1e-5)
    with pytest.warns(relfit.FitWarning, match="separation"):
        assert fit("stars ~ I(stars + x / 10)", TRIPS).deviance < 1e-3


@both
def test_a_hessian_beyond_the_limit_leaves_estimates_without_errors(fit, monkeypatch):
    *_, table = random_classes(0, 2_000, 70 if fit is relfit.polr else 16, 4)
    expected = fit("y ~ .", table)
    monkeypatch.setattr(memory, "MIN_SOLVER_BYTES", 1)
    model = fit("y ~ .", table, memory_limit="70kB", threads=1)
    assert "no standard errors" in model.summary()
    assert_allclose(estimates(model), estimates(expected), atol=1e-6)
    with pytest.raises(relfit.FitError, match="too wide for memory_limit"):
        fit("y ~ .", table, memory_limit="20kB", threads=1)


@pytest.mark.parametrize(
    ("fit", "formula", "options", "message"),
    [
        (relfit.polr, "mode ~ x", {}, r"order of 'bus'.* is not known.*ordered\(mode, levels"),
        (relfit.polr, "late ~ x", {}, "three or more classes.*binomial"),
        (relfit.polr, "cbind(a, b, c) ~ x", {}, "one class a row"),
        (relfit.polr, "stars ~ x - 1", {}, "cuts are its intercepts"),
        (relfit.polr, "stars ~ offset(cbind(x, km))", {}, "one column"),
        (relfit.polr, "stars ~ x", {"method": "logit"}, "no method 'logit'.*logistic"),
        (relfit.polr, "stars ~ x", {"start": [0, 1]}, "each of the 5"),
        (relfit.polr, "x ~ km", {}, "as a measurement has"),
        (relfit.multinom, "x ~ km", {}, "as a measurement has"),
        (relfit.multinom, "Surv(km, late) ~ x", {}, "coxph"),
        (relfit.multinom, "mode ~ x", {"subset": "mode == 'bus'"}, "only the class 'bus'"),
        (relfit.multinom, "mode ~ x", {"weights": "1 * (mode != 'bus')"}, "'bus' has no weight"),
        (relfit.multinom, "mode ~ x", {"weights": "0 * w"}, "weight of zero"),
        (relfit.multinom, "mode ~ x", {"weights": "-w"}, "must not be negative"),
        (relfit.multinom, "cbind(a, b = -b) ~ x", {}, "negative count"),
        (relfit.multinom, "cbind(a, a) ~ x", {}, "distinct names"),
        (relfit.multinom, "mode ~ offset(x)", {}, "4 classes.*a column for each"),
        (relfit.multinom, "late ~ offset(x) + offset(cbind(x, km))", {}, "the only offset"),
        (relfit.multinom, "stars ~ x:stars", {}, "also stand on the right"),
        (relfit.multinom, "mode ~ x | town", {}, "no absorbed effects"),
        (relfit.glm, "mode ~ x", {"family": "multinomial"}, "Use multinom"),
        (relfit.glm, "km ~ offset(cbind(x, km))", {}, "not a matrix of 2 columns"),
        (relfit.glmnet, "mode ~ x", {"family": "multinomial", "link": "log"}, "takes no link"),
        (relfit.glmnet, "mode ~ x", {"family": "multinomial", "folds": "mode"}, "class 'bus'"),
    ],
)
def test_what_cannot_be_fitted_is_refused(fit, formula, options, message):
    with pytest.raises(relfit.Error, match=message):
        fit(formula, TRIPS, **options)


def test_a_long_continuous_response_is_refused_as_it_is_read():
    with pytest.raises(relfit.FitError, match="more than 1,000 classes"):
        relfit.multinom("y ~ 1", {"y": np.arange(5_000) / 7})


def test_polr_takes_a_start():
    model = relfit.polr("stars ~ x", TRIPS)
    for start in model.coef, [0, -2, -1, 0, 1], [0, 1, 0, 0, 0]:
        assert_same(relfit.polr("stars ~ x", TRIPS, start=start), model)


def test_summaries_are_rs():
    model = relfit.polr(f"{SATISFACTION} ~ Infl + Type + Cont", HOUSING, weights="Freq")
    assert model.summary().splitlines()[3:7] == [
        "Coefficients:",
        "              Value Std. Error t value",
        "InflLow     -1.2888    0.12716 -10.136",
        "InflMedium  -0.7224    0.12427  -5.813",
    ]
    assert model.summary().endswith("\n\nResidual Deviance: 3479.149\nAIC: 3495.149")
    model = relfit.multinom("Species ~ Sepal.Width", OURS / "data" / "iris.csv")
    assert model.summary().splitlines()[3:11] == [
        "Coefficients:",
        "           (Intercept) Sepal.Width",
        "versicolor    18.85844   -6.118962",
        "virginica     12.99732   -4.079098",
        "",
        "Std. Errors:",
        "           (Intercept) Sepal.Width",
        "versicolor    3.064291   0.9912252",
    ]


@both
def test_summaries_fit_a_line_and_keep_labels_as_text(fit):
    table = TRIPS.replace({"bus": "<b>\x1b", "west": "<i>"})
    model = fit("factor(mode) ~ town * x + ns(age, 5)", table)
    assert max(map(len, model.summary().splitlines()[2:])) <= 80
    assert "\x1b" not in model.summary()
    assert "<i>" not in model._repr_html_()
    assert "Residual Deviance" in fit("stars ~ 1", TRIPS).summary()


def test_without_any_column_all_classes_are_equally_likely():
    model = relfit.multinom("mode ~ 0", TRIPS)
    assert f"Residual Deviance: {2 * len(TRIPS) * np.log(4):.7g}" in model.summary()


def test_anova_is_rs():
    """MASS and nnet give these for the housing data."""
    for fit, df_residuals, statistic in (
        (relfit.polr, [1674, 1673], 14.30621),
        (relfit.multinom, [132, 130], 16.05973),
    ):
        small, large = (
            fit(f"{SATISFACTION} ~ Infl + Type{more}", HOUSING, weights="Freq")
            for more in ("", " + Cont")
        )
        table = relfit.anova(small, large).to_pydict()
        assert table["df_residual"] == df_residuals
        assert table["statistic"][1] == pytest.approx(statistic, rel=1e-6)
        assert table["p_value"][1] == pytest.approx(stats.chi2.sf(statistic, table["df"][1]), 1e-5)
        in_order = relfit.anova(large).to_pydict()
        assert in_order["term"] == ["NULL", "Infl", "Type", "Cont"]
        assert in_order["df"][1:] == [n * table["df"][1] for n in (2, 3, 1)]
        assert in_order["statistic"][-1] == pytest.approx(statistic, rel=1e-6)


def test_building_and_inference_are_rs():
    """From MASS's stepAIC, confint, dropterm and addterm, and car's linearHypothesis."""
    formula = f"{SATISFACTION} ~ Infl + Type + Cont"
    model = relfit.polr(formula, HOUSING, weights="Freq")
    assert_allclose(model.step("~ .^2").step_path["aic"], [3495.1493, 3484.63995, 3482.69492])
    (ends,) = model.confint(method="profile", terms=["ContLow"]).to_pylist()
    # MASS interpolates its profile with a spline.
    assert_allclose([ends["lower"], ends["upper"]], [-0.547929, -0.173359], atol=2e-6)
    model = relfit.multinom(formula, HOUSING, weights="Freq")
    assert_allclose(model.drop1()["aic"], [3498.084, 3599.201, 3548.311, 3510.144], atol=1e-3)
    assert model.add1("~ .^2")["df"].to_pylist() == [None, 12, 4, 6]
    assert_allclose(model.wald("Cont")["statistic"], 15.9338, atol=1e-4)
    assert model.update(". ~ . - Cont").aic == pytest.approx(3510.1436)


@both
def test_anova_checks_that_models_are_nested(fit):
    offset = "lift" if fit is relfit.polr else "cbind(0, lift, 0, 1, km)"
    line, curve, other = (
        fit(f"stars ~ {x} + offset({offset})", TRIPS) for x in ("age", "ns(age, 3)", "town")
    )
    assert relfit.anova(line, curve)["statistic"][1].as_py() == line.deviance - curve.deviance
    with pytest.raises(relfit.FitError, match="not nested"):
        relfit.anova(line, other)
    with pytest.raises(relfit.FitError, match="cannot be compared"):
        relfit.anova(fit("stars ~ age", TRIPS), curve)
    with pytest.raises(relfit.FitError, match="same rows"):
        relfit.anova(fit("stars ~ x", TRIPS[1:]), fit("stars ~ x + km", TRIPS[:-1]))
    with pytest.raises(relfit.FitError, match="one kind"):
        relfit.anova(line, relfit.lm("stars ~ age + x", TRIPS))


def test_anova_refuses_other_methods():
    with pytest.raises(relfit.FitError, match=r"methods.*logistic and probit"):
        relfit.anova(
            relfit.polr("stars ~ 1", TRIPS), relfit.polr("stars ~ x", TRIPS, method="probit")
        )


@pytest.mark.parametrize("solver", ["irls", "lbfgs"])
def test_a_path_ends_at_multinom(solver, tmp_path):
    options = {"family": "multinomial", "lambdas": [0.05, 0], "folds": None, "solver": solver}
    path, expected = relfit.glmnet("mode ~ x", TRIPS, **options), relfit.multinom("mode ~ x", TRIPS)
    assert_same(path.model(0), expected)
    path.save(tmp_path / "path")
    assert_allclose(
        relfit.load(tmp_path / "path").model(0).predict(TRIPS), expected.predict(), 1e-6
    )
    assert "tests do not apply" in path.model(0.05).summary()
    assert path.plot().axes


def test_in_sql():
    with relfit.connect() as db:
        db.register("trips", TRIPS)
        db.sql(
            "CREATE MODEL m OPTIONS (model_type = 'multinom', formula = 'mode ~ x') AS FROM trips"
        )
        model = relfit.multinom("mode ~ x", TRIPS)
        found = db.sql("SELECT prediction FROM ML.PREDICT(MODEL m, TABLE trips, type => 'class')")
        assert found[0].to_pylist() == (likeliest := model.predict(type="class")).tolist()
        (losses,) = db.sql("FROM ML.EVALUATE(MODEL m, TABLE trips)").to_pylist()
        assert losses["deviance"] == pytest.approx(model.deviance)
        assert losses["accuracy"] == pytest.approx((likeliest == TRIPS["mode"]).mean())
        assert db.sql("FROM ML.WEIGHTS(MODEL m)")["term"].to_pylist() == list(model.coef)
        assert db.sql("FROM ML.EVALUATE(MODEL m)")["aic"][0].as_py() == pytest.approx(model.aic)


@pytest.mark.parametrize(
    ("sample", "options"),
    [
        ("multinom", {}),
        ("polr", {"method": "cloglog"}),
        ("glmnet-multinomial", {"family": "multinomial", "lambdas": 8, "folds": "fold"}),
    ],
)
def test_the_samples_open(policies, sample, options):
    """They are never written again: every later version must read them as they are."""
    fit = getattr(relfit, sample.partition("-")[0])
    models = (
        relfit.load(SAMPLES / f"{sample}-2.relfit"),
        fit("pmin(claims, 2) ~ region + x", policies, weights="w", **options),
    )
    stored, refit = (x.model(x.lambda_min) if "folds" in options else x for x in models)
    assert stored.summary() == refit.summary()
    assert_allclose(stored.predict(policies), refit.predict(), rtol=1e-6)
