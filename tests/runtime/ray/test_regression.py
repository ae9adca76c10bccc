"""A fit on real workers, one of them at fault, against the same fit on threads."""

import os
import signal
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

import relfit
from tests.runtime import toys
from tests.runtime.ray.processes import frozen, wait_for_replacement

FORMULA = "y ~ a * g + poly(b, 2) + scale(c)"
SOLVERS = {
    "irls": {"solver": "irls"},
    "lbfgs": {"solver": "lbfgs"},
    "elastic net": {"lambda_": 0.01, "alpha": 0.5},
    "sgd": {"solver": "sgd", "steps": 125, "batch_size": 1500},
}


@pytest.fixture(scope="module")
def table():
    """Sorted by its factor, so that no worker sees every level."""
    random = np.random.default_rng(0)
    a, b, c = random.standard_normal((3, 3000))
    g = np.sort(random.integers(3, size=3000))
    y = random.random(3000) < 1 / (1 + np.exp(0.5 - a + 0.3 * b * b - 0.4 * g))
    return pa.table({"y": y * 1.0, "a": a, "b": b, "c": 100 + c, "g": np.array(list("zxy"))[g]})


@pytest.fixture(scope="module")
def path(table, tmp_path_factory):
    path = tmp_path_factory.mktemp("cluster") / "rows.parquet"
    pyarrow.parquet.write_table(table, path, row_group_size=125)
    return path


@cache
def alone(function, formula, path, **options):
    """The fit on threads, which every scheme is compared with."""
    return getattr(relfit, function)(formula, path, **options)


def assert_same_fit(data, runtime, expected=None, **options):
    expected = expected or relfit.glm(FORMULA, data, family="binomial", **options)
    model = relfit.glm(FORMULA, data, family="binomial", cluster=runtime, **options)
    assert list(model.coef) == list(expected.coef)
    assert model.coef == pytest.approx(expected.coef, rel=1e-8, abs=1e-8)
    assert (model.nobs, model.df_residual) == (expected.nobs, expected.df_residual)
    assert model.deviance == pytest.approx(expected.deviance, rel=1e-9)
    errors = [each.tidy()["std_error"].to_pylist() for each in (model, expected)]
    assert errors[0] == pytest.approx(errors[1], rel=1e-8, nan_ok=True)


@pytest.mark.filterwarnings("ignore:.*did not converge")
@pytest.mark.parametrize(
    ("scheme", "solver"),
    [
        (scheme, solver)
        for scheme in toys.SCHEMES
        for solver in SOLVERS
        if solver != "sgd" or scheme not in ("expander", "ignore")
    ],
)
def test_coefficients_with_a_frozen_worker_are_those_of_one_machine(
    cluster, under, path, scheme, solver
):
    expected = alone("glm", FORMULA, path, family="binomial", **SOLVERS[solver])
    with frozen(cluster.workers[toys.SCHEMES.index(scheme) % 4]):
        assert_same_fit(path, under(scheme), expected, **SOLVERS[solver])


@pytest.mark.parametrize("scheme", toys.SCHEMES)
def test_absorbed_effects_with_a_frozen_worker_are_those_of_one_machine(
    cluster, under, path, scheme
):
    """Rare levels are dropped, and the others span the workers."""
    formula = "y ~ b | round(a, 1) + round(c, 1) + g"
    expected = alone("glm", formula, path, family="binomial").robust(cluster_by="g")
    with frozen(cluster.workers[toys.SCHEMES.index(scheme) % 4]):
        model = relfit.glm(formula, path, family="binomial", cluster=under(scheme))
        model = model.robust(cluster_by="g")
    assert "groups dropped" in model.summary()
    assert model.summary() == expected.summary()
    assert model.predict(path) == pytest.approx(expected.predict(), rel=1e-7, nan_ok=True)


@pytest.mark.parametrize("scheme", toys.SCHEMES)
def test_a_cox_model_with_a_frozen_worker_is_that_of_one_machine(cluster, under, path, scheme):
    """Its times are continuous, and its clusters span the workers."""
    formula = "Surv(c - 1, c + exp(b), y) ~ a + b + strata(g) + cluster(round(c, 1))"
    expected = alone("coxph", formula, path)
    with frozen(cluster.workers[toys.SCHEMES.index(scheme) % 4]):
        model = relfit.coxph(formula, path, cluster=under(scheme))
    assert model.summary() == expected.summary()
    assert model.vcov() == pytest.approx(expected.vcov(), rel=1e-8)
    assert model.concordance_std_error == pytest.approx(expected.concordance_std_error, rel=1e-8)
    assert model.residuals() == pytest.approx(expected.residuals(), rel=1e-7)


@pytest.mark.parametrize("scheme", ["replicas", "reed-solomon"])
def test_building_and_inference_with_a_frozen_worker_are_those_of_one_machine(
    cluster, under, table, scheme
):
    table = table.append_column("id", pa.array(np.arange(len(table)) % 40))

    def numbers(**options):
        model = relfit.glm("y ~ c", table, family="binomial", **options)
        last = model.step("~ . + a * g + poly(b, 2)")
        robust = last.robust("HC3").vcov(), last.robust(cluster_by=["id", "g"]).vcov()
        lower = last.confint(method="profile", terms=["a"])["lower"]
        return np.concatenate([last.step_path["aic"], lower, last.leverage(), *np.vstack(robust)])

    with frozen(cluster.workers[1]):
        found = numbers(cluster=under(scheme))
    assert found == pytest.approx(numbers(), rel=1e-7)


@pytest.mark.parametrize("scheme", toys.SCHEMES)
@pytest.mark.parametrize("function", ["multinom", "polr"])
def test_classes_with_a_frozen_worker_are_those_of_one_machine(
    cluster, under, path, scheme, function
):
    """The rows are sorted, so that no worker sees every class."""
    fit, formula = getattr(relfit, function), "factor(g) ~ a + poly(b, 2) + y"
    expected = alone(function, formula, path)
    with frozen(cluster.workers[toys.SCHEMES.index(scheme) % 4]):
        model = fit(formula, path, cluster=under(scheme))
    assert model.coef == pytest.approx(expected.coef, rel=1e-8, abs=1e-8)
    assert model.vcov() == pytest.approx(expected.vcov(), rel=1e-8, abs=1e-12)
    assert (model.nobs, model.aic) == (expected.nobs, pytest.approx(expected.aic, rel=1e-9))


def test_a_sampled_start_and_a_multinomial_path_with_a_frozen_worker(cluster, under, table):
    long, formula = pa.concat_tables([table] * 44), "g ~ a + b + y"
    options = {"family": "multinomial", "folds": 3, "lambdas": 6}
    with frozen(cluster.workers[1]):
        model = relfit.multinom(formula, long, cluster=under("reed-solomon"))
        path = relfit.glmnet(formula, table, cluster=under("reed-solomon"), **options)
    assert model.coef == pytest.approx(relfit.multinom(formula, table).coef, rel=1e-7, abs=1e-8)
    expected = relfit.glmnet(formula, table, **options).tidy()["cv_deviance"].to_pylist()
    assert path.tidy()["cv_deviance"].to_pylist() == pytest.approx(expected, rel=1e-7)


def test_sgd_on_biased_estimates_says_that_it_missed_the_optimum(cluster, under, path):
    """The rows are sorted, so an estimate that always lacks the same worker is biased."""
    options = {"family": "binomial", "solver": "sgd", "steps": 125}
    assert relfit.glm("y ~ a + b", path, **options).converged
    with frozen(cluster.workers[0]), pytest.warns(relfit.FitWarning, match="did not converge"):
        model = relfit.glm("y ~ a + b", path, cluster=under("expander"), **options)
    assert "estimate" in cluster.rounds()["step"].to_pylist()
    assert not model.converged


@pytest.mark.parametrize("scheme", ["replicas", "bch"])
def test_tables_in_memory_small_tables_and_text_files(under, scheme, table, tmp_path, monkeypatch):
    assert_same_fit(table, under(scheme), memory_limit="20kB")
    few = table.slice(0, 3)
    expected = relfit.lm("b ~ a", few).coef
    assert relfit.lm("b ~ a", few, cluster=under(scheme)).coef == pytest.approx(expected)
    monkeypatch.chdir(tmp_path)
    pyarrow.csv.write_csv(table, "rows.csv")
    assert_same_fit("rows.csv", under(scheme))


def test_a_cross_validated_path_survives_a_killed_worker(cluster, path):
    options = {"family": "binomial", "folds": 3}
    expected = relfit.glmnet("y ~ a + b + c", path, **options)
    os.kill((victim := cluster.workers[2]).pid, signal.SIGKILL)
    found = relfit.glmnet("y ~ a + b + c", path, cluster=cluster, **options)
    assert found.lambda_min == pytest.approx(expected.lambda_min, rel=1e-8)
    coefficients = expected.model(expected.lambda_min).coef
    assert found.model(found.lambda_min).coef == pytest.approx(coefficients, abs=1e-8)
    wait_for_replacement(cluster, victim)


@pytest.mark.parametrize("scheme", ["replicas", "reed-solomon"])
def test_an_error_in_the_data_reads_as_on_one_machine(under, scheme, path):
    messages = []
    for options in ({}, {"cluster": under(scheme)}):
        with pytest.raises(relfit.Error) as caught:
            relfit.glm("a ~ b", path, family="poisson", **options)
        messages.append((caught.type, str(caught.value)))
    assert messages[0] == messages[1]
