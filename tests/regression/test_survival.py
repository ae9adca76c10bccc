"""`coxph`: what it refuses, its edges, and its saved form. `tests/reference` compares it with R."""

import pickle
from pathlib import Path

import matplotlib
import numpy as np
import pyarrow as pa
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal

import relfit
from relfit.regression.survival import timeline

TESTS = Path(__file__).parents[1]
LUNG = str(TESTS / "reference" / "data" / "survival" / "lung.csv")
Y = "Surv(time, status) ~ "


def patients(rows=200, seed=0):
    random = np.random.default_rng(seed)
    x, z = random.normal(size=(2, rows))
    site, start = random.integers(3, size=rows), random.uniform(size=rows)
    time = np.ceil(20 * random.exponential(np.exp(-0.7 * x)))
    status = random.binomial(1, 0.7, rows)
    counts = random.integers(3, size=rows)
    return {
        "time": time,
        "status": status,
        "x": x,
        "z": z,
        "site": site,
        "start": start,
        "n": counts,
    }


DATA = patients()


def coefficients(model):
    return np.array(list(model.coef.values()))


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        (Y + "x + frailty(site, dist = 'gauss')", {}, r"frailty\(\). Frailty terms are not"),
        (Y + "pspline(x)", {}, r"pspline\(\). Penalised splines are not"),
        (Y + "ridge(x, z, theta = 1)", {}, r"ridge\(\). Penalised terms are not"),
        (Y + "tt(x)", {}, r"tt\(\). Time transforms are not"),
        (Y + "x", {"ties": "exact"}, "ties='exact' is not supported"),
        (Y + "x", {"ties": "efrom"}, "'efron'"),
        ("Surv(time, factor(site)) ~ x", {}, "multi-state"),
        ("Surv(time, site, type = 'mstate') ~ x", {}, "multi-state"),
        ("Surv(start, time, type = 'interval2') ~ x", {}, "interval censoring"),
        ("Surv(time, site) ~ x", {}, "but it holds '0', '1'.* '2'"),
        ("Surv(start, time) ~ x", {}, "must be 0 and 1, or 1 and 2"),
        ("Surv(factor(time), status) ~ x", {}, "numbers are needed"),
        ("time ~ x", {}, "needs the response Surv"),
        ("cbind(time, status) ~ x", {}, "needs the response Surv"),
        (Y + "Surv(start)", {}, "must be the whole response"),
        ("Surv(time, start, status) ~ x", {}, "must come after its start, but a row runs from"),
        ("Surv(time, time + 1e-10, status) ~ x", {}, "leaves it no length"),
        ("Surv(time, status > 1) ~ x", {}, "has no event in the 200 rows"),
        (Y + "x * cluster(site)", {}, "as a term by itself"),
        (Y + "x + cluster(site) + cluster(n)", {}, "once"),
        (Y + "x + cluster(site)", {"cluster_by": "n"}, "groups the rows already"),
        (Y + "x + cluster(site > 5)", {}, "2 or more clusters"),
        (Y + "x + cluster(site)", {"robust": False}, "only for robust errors"),
        ("Surv(start, time, status) ~ x", {"robust": True}, "Name their column"),
        (Y + "x | site", {}, "no absorbed effects"),
        (Y + "x", {"weights": "z"}, "must not be negative"),
        (Y + "x", {"weights": "0 * z"}, "weight of zero"),
        (Y + "x + offset(1000 * z)", {}, "too extreme"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(relfit.Error, match=message):
        relfit.coxph(formula, DATA, **options)


def test_other_models_take_no_survival_terms():
    with pytest.raises(relfit.Error, match="is for coxph"):
        relfit.glm(Y + "x", DATA, family="binomial")
    with pytest.raises(relfit.Error, match="is for coxph"):
        relfit.lm("time ~ x + cluster(site)", DATA)
    assert list(relfit.lm("time ~ strata(site)", DATA).coef)[1] == "strata(site)site=1"


def test_too_many_times_or_columns_are_refused(monkeypatch):
    wide = patients(4000) | {"shop": np.arange(4000) // 2}
    with pytest.raises(relfit.Error, match=r"too wide.*factor\(shop\).*strata"):
        relfit.coxph(Y + "x + factor(shop)", wide, memory_limit="50MB")
    monkeypatch.setattr(timeline, "BYTES_PER_TIME", 10_000_000)
    with pytest.raises(relfit.Error, match=r"over 100 distinct times.*round the times"):
        relfit.coxph("Surv(start, status) ~ x", DATA)


def test_the_coding_of_a_status_comes_from_all_rows():
    """The subset holds only 1, which here means censored."""
    with pytest.raises(relfit.Error, match="no event"):
        relfit.coxph(Y + "age", LUNG, subset="status == 1")


def test_rows_outside_the_subset_may_stop_before_they_start():
    model = relfit.coxph("Surv(5 * start, time, status) ~ x", DATA, subset="time > 5 * start")
    assert_array_equal(np.isnan(model.residuals()), DATA["time"] <= 5 * DATA["start"])


def test_a_weight_of_zero_drops_its_row_and_others_repeat_it():
    formula, table = Y + "x + strata(site)", pa.table(DATA)
    weighted = relfit.coxph(formula, table, weights="n", ties="breslow")
    repeated = relfit.coxph(formula, table.take(np.arange(200).repeat(DATA["n"])), ties="breslow")
    assert_allclose(weighted.vcov(), repeated.vcov())
    assert_allclose(weighted.concordance, repeated.concordance)
    assert_allclose(weighted.survival(table, [3, 9]), repeated.survival(table, [3, 9]))
    zeros, dropped = (relfit.coxph(formula, table, weights="n", subset=x) for x in (None, "n > 0"))
    assert_allclose(zeros.residuals(), dropped.residuals())
    assert zeros.nobs == dropped.nobs


def test_splitting_rows_in_time_changes_nothing():
    cut, table = DATA["time"] * DATA["start"], DATA | {"id": np.arange(200)}
    early = table | {"start": 0 * cut, "time": cut, "status": 0 * DATA["status"]}
    split = pa.concat_tables([pa.table(early), pa.table(table | {"start": cut})])
    whole = relfit.coxph(Y + "x + z", DATA, robust=True)
    parts = relfit.coxph("Surv(start, time, status) ~ x + z", split, cluster_by="id")
    assert_allclose(parts.vcov(), whole.vcov())
    assert_allclose(parts.concordance_std_error, whole.concordance_std_error)
    assert_allclose(parts.residuals().reshape(2, -1).sum(axis=0), whole.residuals(), atol=1e-12)


@pytest.mark.parametrize(("shift", "scale"), [(300, 1), (1e6, 1), (0, 1e-120), (1e123, 1e120)])
def test_a_columns_origin_and_unit_do_not_matter(shift, scale):
    moved = DATA | {"x": DATA["x"] * scale + shift}
    fits = [(relfit.coxph(Y + "x + z", x, robust=True), pa.table(x)[:3]) for x in (DATA, moved)]
    (plain, _), (model, _) = fits
    assert_allclose(coefficients(model) * [scale, 1], coefficients(plain), rtol=1e-7)
    assert_allclose(model.tests()["statistic"], plain.tests()["statistic"], rtol=1e-7)
    assert_allclose(model.predict(), plain.predict(), rtol=1e-7)
    bands = (fit.survival_interval(x, [5, 20])["lower"] for fit, x in fits)
    assert_allclose(*bands, rtol=1e-7)
    assert model.concordance == pytest.approx(plain.concordance)


@pytest.mark.parametrize(
    "extra", ["I(site / 7 + 300)", "I(x + 2000 + site / 7)", "I(2 * x)", "gone"]
)
def test_a_column_that_is_constant_in_each_risk_set_is_aliased(extra):
    data = patients(60_000)
    data["gone"], data["time"][:5], data["status"][:5] = np.arange(60_000) < 5, 0, 0
    model = relfit.coxph(f"{Y}x + {extra} + z + strata(site)", data)
    plain = coefficients(relfit.coxph(Y + "x + z + strata(site)", data))
    assert_allclose(coefficients(model), [plain[0], np.nan, plain[1]], rtol=1e-7)
    assert model.tests()["df"][0].as_py() == 2


@pytest.mark.parametrize("response", ["time", "start / 2, time"])
def test_an_infinite_coefficient_is_named(response):
    data = DATA | {"immune": (DATA["status"] == 0) & (DATA["z"] > 0)}
    with pytest.warns(relfit.FitWarning, match="of 'immuneTRUE' run off to infinity"):
        model = relfit.coxph(f"Surv({response}, status) ~ x + immune", data)
    rest = relfit.coxph(f"Surv({response}, status) ~ x", data, subset="!immune")
    assert model.coef["x"] == pytest.approx(rest.coef["x"], rel=1e-6)


def test_a_column_that_orders_all_the_deaths_is_warned_of():
    with pytest.warns(relfit.FitWarning):
        model = relfit.coxph("Surv(start) ~ I(-start)", DATA)
    assert model.concordance == pytest.approx(1)


def test_risk_sets_lost_in_rounding_are_refused():
    data = DATA | {"start": 1000 * DATA["site"], "time": 1000 * DATA["site"] + DATA["time"]}
    with pytest.raises(relfit.Error, match="lost in rounding"):
        relfit.coxph("Surv(start, time, status) ~ x + offset(13 * site)", data)


def test_curves_start_at_one_and_end_with_their_stratum():
    data = DATA | {"status": DATA["status"] * (DATA["site"] != 1)}
    model = relfit.coxph(Y + "x + strata(site)", data)
    last = DATA["time"][DATA["site"] == 0].max()
    rows = {"x": [0, 0, None], "site": [0, 1, 0]}
    curves = model.survival(rows, [0, 10, last, last + 1e3])
    assert 1 == curves[0, 0] > curves[0, 1] > curves[0, 2]
    assert curves[1, 1] == 1
    assert np.isnan([*curves[:, 3], *curves[2]]).all()
    interval = model.survival_interval(rows, [0, 10])
    assert interval["row"].to_pylist() == [0, 0, 1, 1, 2, 2]
    assert_array_equal(interval["lower"].take([0, 2, 3, 4]), [1, 1, 1, np.nan])
    assert model.survival(pa.table(rows)[:0], [1, 2]).shape == (0, 2)
    with pytest.raises(relfit.Error, match="finite numbers"):
        model.survival(rows, ["soon"])


def test_plots():
    matplotlib.use("Agg")
    model = relfit.coxph(Y + "x + strata(site)", DATA)
    assert len(model.plot().axes[0].lines) == 3
    (line,) = model.plot({"x": [1], "site": [2]}).axes[0].lines
    assert_allclose(line.get_ydata(), model.survival({"x": [1], "site": [2]}, line.get_xdata())[0])
    with pytest.raises(relfit.Error, match="1 to 20 curves"):
        model.plot(DATA)
    pyplot.close("all")


def test_the_summary_has_rs_layout():
    assert relfit.coxph(Y + "age + sex + cluster(inst)", LUNG).summary().splitlines()[3:-2] == [
        "  n= 227, number of events= 164",
        "   (1 observation deleted due to missingness)",
        "",
        "         coef exp(coef) se(coef) robust se      z Pr(>|z|)",
        "age  0.017033  1.017179 0.009233  0.007327  2.325   0.0201 *",
        "sex -0.511668  0.599495 0.167679  0.128231 -3.990  6.6e-05 ***",
        "---",
        "Signif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1",
        "",
        "    exp(coef) exp(-coef) lower .95 upper .95",
        "age    1.0172     0.9831    1.0027    1.0319",
        "sex    0.5995     1.6681    0.4663    0.7708",
        "",
        "Concordance= 0.604  (se = 0.02 )",
        "Likelihood ratio test= 13.98  on 2 df,   p=9e-04",
        "Wald test            = 26.12  on 2 df,   p=2e-06",
        "Score (logrank) test = 13.59  on 2 df,   p=0.001,   Robust = 7.03  p=0.03",
    ]


def test_anova_compares_nested_models():
    small = relfit.coxph(Y + "x + strata(site)", DATA)
    for terms in "x + z", "poly(x, 2)":
        large = relfit.coxph(f"{Y}{terms} + strata(site)", DATA)
        row = relfit.anova(small, large).to_pylist()[1]
        assert row["df"] == 1
        assert row["statistic"] == pytest.approx(2 * (large.log_likelihood - small.log_likelihood))
    others = {
        "not nested": relfit.coxph(Y + "z + start + strata(site)", DATA),
        "different strata": relfit.coxph(Y + "x + z", DATA),
        "different ties": relfit.coxph(Y + "x + z + strata(site)", DATA, ties="breslow"),
        "has robust errors": relfit.coxph(Y + "x + z + strata(site)", DATA, robust=True),
        "same rows": relfit.coxph(Y + "x + z + strata(site)", DATA | {"time": DATA["start"]}),
        "of one kind": relfit.lm("time ~ x", DATA),
    }
    for message, other in others.items():
        with pytest.raises(relfit.Error, match=message):
            relfit.anova(small, other)


@pytest.mark.parametrize(
    "terms", ["x * strata(site) + cluster(n)", "1", "z + strata(n) + strata(site)"]
)
def test_a_saved_model_keeps_everything(terms, tmp_path):
    model = relfit.coxph(Y + terms, DATA, weights="start / 1000")
    model.save(tmp_path / "m")
    for copy in relfit.load(tmp_path / "m"), pickle.loads(pickle.dumps(model)):
        assert (copy.summary(), copy._repr_html_()) == (model.summary(), model._repr_html_())
        assert copy.baseline_hazard() == model.baseline_hazard()
        assert_array_equal(copy.predict(DATA), model.predict())
        assert_array_equal(copy.survival(DATA, [4, 8]), model.survival(None, [4, 8]))


def test_the_sample_opens():
    """It is never written again: every later version must read it as it is."""
    stored = relfit.load(TESTS / "samples" / "coxph-2.relfit")
    fresh = relfit.coxph(stored.formula, LUNG)
    rows = {"age": [50, 70], "ph.ecog": [0, 2], "sex": [2, 1]}
    assert stored.summary() == fresh.summary()
    assert_allclose(stored.predict(rows), fresh.predict(rows))
    assert_allclose(stored.survival(rows, [100, 500]), fresh.survival(rows, [100, 500]))


def breslow(data, beta, rows):
    """By hand, on some rows: the deviance from the saturated model, and the score."""
    start, time, status, site, x, z = (
        data[k][rows] for k in ("start", "time", "status", "site", "x", "z")
    )
    columns, alike = np.array([x, z]).T, site[:, None] == site
    risks = (alike & (start < time[:, None]) & (time[:, None] <= time)) * np.exp(columns @ beta)
    tied = (alike & (time[:, None] == time)) @ status
    logs = np.log(risks.sum(axis=1) / np.maximum(tied, 1)) - columns @ beta
    return 2 * status @ logs, status @ (columns - risks @ columns / risks.sum(axis=1)[:, None])


@pytest.mark.parametrize("solver", ["irls", "lbfgs"])
def test_a_path_with_strata_and_start_times_is_optimal_and_cross_validated(solver):
    data = DATA | {"start": DATA["start"] * DATA["time"]}
    formula = "Surv(start, time, status) ~ x + z + strata(site)"
    options = {"family": "cox", "alpha": 0.5, "lambdas": [0.1, 0.002], "solver": solver}
    path, scales = (
        relfit.glmnet(formula, data, folds="n", **options),
        np.std([data["x"], data["z"]], axis=1),
    )
    for lambda_ in 0.1, 0.03, 0.002:
        model = path.model(lambda_)
        deviance, score = breslow(data, beta := coefficients(model), slice(None))
        pull = (score / 200 / scales - lambda_ * beta * scales / 2) / (lambda_ / 2)
        assert_allclose(np.where(beta, pull, np.trunc(pull)), np.sign(beta), atol=1e-3)
        assert model.deviance == pytest.approx(deviance)
        assert_allclose(model.predict(type="lp"), beta @ [data["x"], data["z"]])
    gains = 0
    for fold in range(3):
        rest = relfit.glmnet(formula, data, folds=None, subset=f"n != {fold}", **options)
        beta = coefficients(rest.model(0.1))
        gains += breslow(data, beta, slice(None))[0] - breslow(data, beta, data["n"] != fold)[0]
    assert path.tidy()["cv_deviance"][0].as_py() == pytest.approx(
        gains / data["status"].sum(), rel=1e-5
    )
    assert path.model(0).coef == pytest.approx(relfit.coxph(formula, data, ties="breslow").coef)


def test_a_path_is_saved_and_says_what_it_lacks(tmp_path):
    path = relfit.glmnet(Y + "x + z + strata(site)", DATA, family="cox", folds=3)
    path.save(tmp_path / "m")
    model = relfit.load(tmp_path / "m").model()
    assert model.summary() == path.model().summary()
    assert_array_equal(model.predict(DATA), path.model().predict())
    assert np.isnan([model.log_likelihood, model.concordance]).all()
    for call in model.baseline_hazard, model.tests, model.plot:
        with pytest.raises(relfit.Error, match="a penalised fit has no"):
            call()
    with pytest.raises(relfit.Error, match=r"Take out cluster\(n\)"):
        relfit.glmnet(Y + "x + cluster(n)", DATA, family="cox")
    with pytest.raises(relfit.Error, match="all the events are in fold status = 1"):
        relfit.glmnet(Y + "x + z", DATA, family="cox", folds="status")


def test_a_path_takes_more_columns_than_rows():
    columns = np.random.default_rng(0).normal(size=(300, 200))
    data = {name: DATA[name] for name in ("time", "status", "x")}
    data |= {f"v{j}": column for j, column in enumerate(columns)}
    path = relfit.glmnet(Y + ".", data, family="cox", folds=3, lambdas=12, lambda_min_ratio=0.1)
    assert max(path.model().coef, key=path.model().coef.get) == "x"


def test_the_sample_of_a_path_opens():
    stored = relfit.load(TESTS / "samples" / "glmnet-cox-2.relfit").model(0.01)
    fresh = relfit.glmnet(stored.formula, LUNG, family="cox", lambdas=[0.01], folds=None)
    assert_allclose(stored.predict(LUNG), fresh.model(0.01).predict(), rtol=1e-6)
