import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Lasso, LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import relfit
from relfit.sklearn import FormulaTransformer, GLMClassifier, GLMRegressor

NUMBERS = ["x", "z", "value"]


def test_the_regressor_equals_scikit_learns_on_arrays(policies):
    X, y, w = policies[NUMBERS].to_numpy(), policies.claims, policies.w
    ours = GLMRegressor(family="poisson").fit(X, y, sample_weight=w)
    theirs = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-12).fit(
        X, y, sample_weight=w
    )
    assert_allclose([ours.intercept_, *ours.coef_], [theirs.intercept_, *theirs.coef_], rtol=1e-7)
    assert_allclose(ours.predict(X), theirs.predict(X), rtol=1e-7)


@pytest.mark.filterwarnings("ignore:'C' was deprecated")  # 1.9 has nothing in its place.
def test_the_classifier_scores_as_scikit_learns_in_cross_validation(policies):
    X, y = policies[NUMBERS], policies.status
    theirs = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12)
    for scoring in "accuracy", "neg_log_loss", "roc_auc":
        scores = [cross_val_score(m, X, y, scoring=scoring) for m in (GLMClassifier(), theirs)]
        assert_allclose(*scores, rtol=1e-7)


def test_a_grid_search_over_a_pipeline_equals_the_lassos(policies):
    def search(model, name):
        grid = {f"{type(model).__name__.lower()}__{name}": [0.001, 0.1, 1.0]}
        found = GridSearchCV(make_pipeline(StandardScaler(), model), grid)
        return found.fit(policies[NUMBERS], policies.score).cv_results_["mean_test_score"]

    assert_allclose(
        search(GLMRegressor(alpha=1), "lambda_"), search(Lasso(tol=1e-12), "alpha"), 1e-6
    )


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame])
def test_the_transformer_feeds_other_models(policies, table):
    X, formula = table(policies[["region", "age"]]), "~ region * log(age)"
    pipeline = make_pipeline(FormulaTransformer(formula), LinearRegression()).fit(X, policies.score)
    model = relfit.lm(f"score {formula}", policies)
    assert_allclose(pipeline.predict(X), model.predict())
    assert list(pipeline[0].get_feature_names_out()) == list(model.coef)[1:]


def test_the_transformer_keeps_incomplete_rows(policies):
    out = FormulaTransformer("gap + x").set_output(transform="pandas").fit_transform(policies)
    assert_allclose(out["x"], policies.x.where(policies.gap.notna()))


def test_a_named_response_is_no_predictor_and_level_order_is_kept(policies):
    X = policies[["score", "cover"]].astype({"cover": pd.CategoricalDtype(["full", "basic"])})
    fitted = GLMRegressor("score ~ .").fit(X, policies.score)
    assert list(fitted.model_.coef) == ["(Intercept)", "coverbasic"]
    assert_allclose(pickle.loads(pickle.dumps(fitted)).predict(X), fitted.predict(X))


def test_misuse_is_named(policies):
    with pytest.raises(NotFittedError):
        GLMRegressor().predict(policies)
    with pytest.raises(relfit.Error, match="TransformedTargetRegressor"):
        GLMRegressor("log(cost) ~ x").fit(policies, policies.cost)
    with pytest.raises(relfit.Error, match="two classes, but has 4"):
        GLMClassifier("~ x").fit(policies, policies.region)
    with pytest.raises(relfit.Error, match="row 3 of X"):
        GLMClassifier("~ gap").fit(policies, policies.status).predict(policies)
