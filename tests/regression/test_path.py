import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import relfit
from relfit.formula import Block
from relfit.regression.solvers.cross_validation import _assign_block

FORMULA = "lapsed ~ x + z + age + region"


def values(model):
    return list(model.coef.values())


def test_models_on_and_off_the_path_equal_single_fits(policies):
    path = relfit.glmnet(FORMULA, policies, family="binomial", alpha=0.5)
    for lambda_ in path.lambda_min, path.lambda_1se, 0.0123, 0:
        single = relfit.glm(FORMULA, policies, family="binomial", alpha=0.5, lambda_=lambda_)
        model = path.model(lambda_)
        assert_allclose(values(model), values(single), atol=1e-7)
        assert_allclose(
            [model.deviance, model.null_deviance], [single.deviance, single.null_deviance]
        )
        assert model.df_residual == single.df_residual
    assert path.model().coef == path.model(path.lambda_1se).coef


def test_a_penalised_summary_has_no_tests(policies):
    model = relfit.glm("score ~ x + year", policies, lambda_=0.3, alpha=1)
    assert "Pr(" not in model.summary()
    assert model.coef["year"] == 0
    assert np.isnan(model.tidy()["p_value"]).all()
    for method in model.vcov, model.confint, model.robust, model.drop1, model.predict_se:
        with pytest.raises(relfit.Error, match="penalised"):
            method()


def test_penalty_factors_by_name_equal_those_in_order(policies):
    def fit(factors):
        return relfit.glm(
            "score ~ x + region + z", policies, lambda_=0.1, alpha=1, penalty_factor=factors
        )

    assert fit({"region": 0, "regionwest": 2, "z": np.inf}).coef == fit([1, 0, 0, 2, np.inf]).coef
    assert fit({"z": np.inf}).coef["z"] == 0


def test_folds_follow_the_seed_and_not_the_threads(policies):
    def curve(**options):
        return relfit.glmnet("score ~ x + z", policies, **options).tidy()["cv_deviance"]

    assert_allclose(curve(seed=3, threads=1), curve(seed=3, threads=3), rtol=1e-10)
    assert not np.allclose(curve(seed=3), curve(seed=4))


def test_folds_are_even_and_mixed():
    folds = _assign_block(7, 0, Block(np.ones((1, 7003)), None, None)).groups
    assert set(np.bincount(folds)) == {1000, 1001}
    assert len(set(folds[::7])) == 7


def test_an_lbfgs_path_equals_the_newton_path(policies):
    newton, first_order = (
        relfit.glmnet(FORMULA, policies, family="binomial", folds=3, lambdas=20, solver=solver)
        for solver in ("irls", "lbfgs")
    )
    for name in newton.tidy().column_names:
        assert_allclose(first_order.tidy()[name], newton.tidy()[name], rtol=1e-5, atol=1e-9)


def test_a_level_that_lies_in_one_fold_is_survived(policies):
    policies.loc[0, "region"] = "island"
    path = relfit.glmnet("claims ~ region + x", policies, family="poisson", folds=20)
    assert np.isfinite(path.tidy()["cv_deviance"]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": "status"}, "fold status = active held out, the response lapsed has one class"),
        ({"folds": 1}, "2 to 400 folds"),
        ({"folds": 401}, "2 to 400 folds"),
        ({"folds": [1, 2]}, "a count, a column's name or None"),
        ({"folds": "gap"}, "missing in some rows"),
        ({"lambdas": [0.1, -1]}, "not negative"),
        ({"lambdas": []}, "1 to 10,000 lambdas"),
        ({"lambda_min_ratio": 2}, "between 0 and 1"),
        ({"alpha": -0.1}, "alpha must lie"),
        ({"solver": "sgd"}, "exact fits"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_bad_input_is_named(policies, options, message):
    with pytest.raises(relfit.Error, match=message):
        relfit.glmnet(FORMULA, policies, family="binomial", **options)


def test_a_path_without_folds_chooses_nothing(policies):
    path = relfit.glmnet("score ~ x", policies, folds=None, lambdas=[0.1, 1])
    assert path.lambdas.tolist() == [1, 0.1]
    with pytest.raises(relfit.Error, match="not cross-validated"):
        path.model()


def test_a_loaded_path_takes_a_lambda_as_printed(policies, tmp_path):
    path = relfit.glmnet("score ~ x + z", policies, folds=np.int64(3))
    path.save(tmp_path / "path")
    loaded = relfit.load(tmp_path / "path").model(float(f"{path.lambda_min:.4g}"))
    assert loaded.coef == path.model(path.lambda_min).coef


def test_the_unpenalised_end_of_a_path_has_standard_errors(policies):
    model = relfit.glmnet("score ~ x + z", policies, lambdas=[0.1, 0], folds=None).model(0)
    assert_allclose(model.vcov(), relfit.lm("score ~ x + z", policies).vcov())


def test_penalty_factors_in_a_series_go_by_name(policies):
    factors, options = {"z": 0, "x": 1}, {"lambda_": 100, "alpha": 1}
    coef = relfit.glm("score ~ x + z", policies, penalty_factor=pd.Series(factors), **options).coef
    assert coef["x"] == 0 != coef["z"]


@pytest.mark.parametrize(
    ("response", "options", "largest"),
    [
        ("lapsed", {"family": "binomial"}, 80.78791592),
        ("lapsed", {"family": "binomial", "link": "probit"}, 100.5674577),
        ("claims", {"family": "poisson"}, 608.8346236),
        ("score", {}, 401.0972668),
    ],
)
def test_a_ridge_path_with_a_free_column_starts_at_glmnets_lambda(
    policies, response, options, largest
):
    options = options | {"alpha": 0, "penalty_factor": [0, 1, 1], "folds": None, "lambdas": 2}
    path = relfit.glmnet(f"{response} ~ x + z + age", policies, **options)
    assert path.lambdas[0] == pytest.approx(largest, rel=1e-7)


@pytest.mark.parametrize(("columns", "largest"), [(499, 347.6327597), (500, 1322.570919)])
def test_a_wide_ridge_path_starts_at_glmnets_lambda(columns, largest):
    i, j = np.ogrid[1:41, 1 : columns + 1]
    w = np.sin(i * j + j**2)
    data = {"w": w, "y": w[:, 0] + np.cos(i[:, 0])}
    path = relfit.glmnet("y ~ w", data, alpha=0, penalty_factor={"w1": 0}, folds=None, lambdas=1)
    assert path.lambdas[0] == pytest.approx(largest, rel=1e-7)
