"""A prediction that the training rows do not determine is NaN."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import relfit
from relfit.cli import main
from relfit.regression.solvers import memory

CELLS = pd.DataFrame([(a, b) for a in "pqr" for b in "uvw"], columns=["a", "b"])
SOLVERS = {
    "irls": {},
    "lbfgs": {"solver": "lbfgs"},
    "sgd": {"solver": "sgd", "steps": 400},
    "wide": {"memory_limit": 1},
}


@pytest.fixture(params=SOLVERS)
def options(request, monkeypatch):
    if request.param == "wide":
        monkeypatch.setattr(memory.MemoryBudget, "lbfgs_bytes", lambda *arguments: 1)
        monkeypatch.setattr(memory, "MIN_SOLVER_BYTES", 100)
    return SOLVERS[request.param]


def cells(*without):
    table = pd.concat([CELLS.drop(list(without))] * 5, ignore_index=True)
    return table.assign(y=np.random.default_rng(0).poisson(9, len(table)))


def not_estimable(model, data):
    return np.flatnonzero(np.isnan(model.predict(data))).tolist()


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("empty", [[8], [0], [1], [3, 7], [0, 4, 8]])
def test_an_empty_cell_has_no_prediction(empty, family, options):
    table = cells(*empty)
    model = relfit.glm("y ~ a * b", table, family=family, **options)
    means = CELLS.join(table.groupby(["a", "b"]).y.mean(), on=["a", "b"]).y
    assert_allclose(model.predict(CELLS), means, rtol=0.02 if "steps" in options else 1e-6)
    assert not not_estimable(relfit.glm("y ~ a + b", table, **options), CELLS)


@pytest.mark.parametrize("scale", [1, 1e-9, 1e12, 1e-170, 1e170])
def test_a_broken_collinearity_has_no_prediction(scale, options):
    x, z, y = np.random.default_rng(0).normal(size=(3, 50))
    table = {"x": x * scale, "z": z, "total": 0.1 * x + z + 7, "one": np.full(50, 0.3), "y": y}
    model = relfit.glm("y ~ x + z + total + one", table, **options)
    new = pd.DataFrame({"x": [0, 0, 1e6, 1, 1, 1], "z": [0, -7, 3, 1, 1, 1], "one": 0.3})
    new["total"] = 0.1 * new.x + new.z + 7 + [0, 0, 0, 0, 1e-4, 0]
    new.loc[5, "one"] = 0.31
    assert not_estimable(model, new.assign(x=new.x * scale)) == [4, 5]
    assert not not_estimable(model, table)


@pytest.mark.parametrize("seed", range(20))
def test_estimable_rows_are_those_in_the_span_of_the_training_rows(seed):
    random = np.random.default_rng(seed)
    table = pd.DataFrame({name: random.choice(list("abc"), 120) for name in "fgh"})
    table = table.assign(x=random.integers(0, 3, 120), y=random.normal(size=120))
    table["w"] = (random.random(120) < 0.2) * random.uniform(0.1, 10, 120)
    formula = f"y ~ {['f * g * h', 'f * g * x', '0 + f:g + h:x', 'f / x + g:h'][seed % 4]}"
    x = relfit.model_matrix(formula, table).values
    rank = np.linalg.matrix_rank(seen := x[table.w > 0])
    outside = [np.linalg.matrix_rank(np.vstack([seen, row])) > rank for row in x]
    assert_array_equal(np.isnan(relfit.lm(formula, table, weights="w").predict()), outside)


def test_a_column_collinear_to_eleven_digits_keeps_every_training_row():
    x, noise, y = np.random.default_rng(0).normal(size=(3, 500))
    x[0] = 0
    model = relfit.lm("y ~ 0 + x + z", {"x": x, "z": x + 5e-12 * noise, "y": y})
    assert np.isnan(model.coef["z"])
    assert not not_estimable(model, None)
    assert not_estimable(model, {"x": [1, 1], "z": [1, 1.0001]}) == [1]


def test_dummies_beside_a_cubic_in_years(policies):
    policies["decade"] = policies.year // 10
    formula = "trend ~ year + I(year^2) + I(year^3) + factor(year) + factor(decade)"
    model = relfit.lm(formula, policies)
    assert not not_estimable(model, None)
    assert not_estimable(model, {"year": [2005, 2005], "decade": [200, 201]}) == [1]


def test_every_way_to_score_agrees(tmp_path, monkeypatch):
    relfit.lm("y ~ a * b", cells(3)).save(tmp_path / "m")
    model, table = relfit.load(tmp_path / "m"), CELLS.assign(y=1)
    for values in model.predict(CELLS), model.predict_se(CELLS), model.residuals(table):
        assert np.flatnonzero(np.isnan(values)).tolist() == [3]
    assert model.actual_vs_expected("a", table)["rows"].to_pylist() == [3, 2, 3]
    assert np.isnan(model.predict(CELLS[3:4])).all()

    CELLS.to_csv(tmp_path / "cells.csv", index=False)
    paths = [str(tmp_path / name) for name in ("m", "cells.csv", "out.parquet")]
    monkeypatch.setattr("sys.argv", ["relfit", "predict", *paths[:2], "-o", paths[2]])
    with pytest.raises(SystemExit):
        main()
    assert np.flatnonzero(pd.read_parquet(paths[2]).prediction.isna()).tolist() == [3]

    with relfit.connect() as db:
        db.register("cells", CELLS)
        db.register("rows", cells(3))
        db.sql("CREATE MODEL m OPTIONS (formula = 'y ~ a * b') AS FROM rows")
        found = db.sql(
            "SELECT a || b FROM ML.PREDICT(MODEL m, TABLE cells) WHERE prediction IS NULL"
        )
        assert found[0].to_pylist() == ["qu"]


@pytest.mark.parametrize("empty", [1, 8])
def test_a_penalty_settles_only_the_columns_that_it_bears_on(empty):
    table = cells(empty).assign(x=np.arange(40) % 7)
    new, free = CELLS.assign(x=1), dict.fromkeys(["a", "b", "a:b"], 0)
    assert not not_estimable(relfit.glm("y ~ a * b + x", table, lambda_=0.1), new)
    model = relfit.glm("y ~ a * b + x", table, lambda_=0.1, penalty_factor=free)
    path = relfit.glmnet("y ~ a * b + x", table, lambdas=[0.1], folds=None, penalty_factor=free)
    assert not_estimable(model, new) == not_estimable(path.model(0.1), new) == [empty]


def test_a_saved_path_has_no_penalty_at_a_lambda_of_zero(tmp_path):
    relfit.glmnet("y ~ a * b", cells(1), lambdas=[0.1, 0], folds=None).save(tmp_path / "path")
    path = relfit.load(tmp_path / "path")
    assert [not_estimable(path.model(each), CELLS) for each in (0.1, 0)] == [[], [1]]


@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
def test_a_wide_model_of_two_markets_that_share_no_worker(solver):
    random = np.random.default_rng(0)
    worker = np.repeat(np.arange(2_400), 5)
    firm = random.integers(0, 20, len(worker)) + 20 * (worker % 2)
    table = {"worker": worker, "firm": firm, "y": random.normal(size=len(worker))}
    formula = "y ~ factor(worker) + factor(firm)"
    model = relfit.glm(formula, table, solver=solver, memory_limit="64MB")
    assert not not_estimable(model, None)
    assert not_estimable(model, {"worker": [0, 0, 7, 7], "firm": [3, 23, 3, 23]}) == [1, 2]
    if solver == "auto":
        assert model.df_residual == len(worker) - (2_400 + 40 - 2)
    else:
        assert np.isnan([model.aic, model.dispersion]).all()
        assert "Collinear columns share their effect" in model.summary()


@pytest.mark.parametrize("seconds", [20, 5_000])
def test_many_nearly_collinear_columns_are_fitted_or_refused(seconds, monkeypatch):
    random = np.random.default_rng(0)
    table = {"g": np.repeat(np.arange(150), 6), "y": random.normal(size=900)}
    table["t"] = 1.7e9 + seconds * random.normal(size=900)
    t, y = table["t"].reshape(150, 6) - 1.7e9, table["y"].reshape(150, 6)
    slopes = [np.polyfit(*pair, 1)[0] for pair in zip(t, y, strict=True)]
    model = relfit.lm("y ~ factor(g) / t", table)
    assert list(model.coef.values())[150:] == pytest.approx(slopes, rel=1e-4)
    monkeypatch.setattr("relfit.regression.solvers.basis._SUBSTITUTED_NUMBERS", 0)  # A long table.
    with pytest.raises(relfit.FitError, match=r"nearly collinear.*Centre"):
        relfit.lm("y ~ factor(g) / t", table)
    assert relfit.lm("y ~ factor(g) / I(t - mean(t))", table).df_residual == 600
