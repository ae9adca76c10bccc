"""The keys of saved regressions. Stored files use them, so they must outlive any renaming."""

import pytest

import relfit
from relfit import store

FIELDS = {"design", "family", "notes", "deviance", "null_deviance", "aic", "dispersion"}
FIELDS |= {"df_residual", "nobs", "converged"}
NOTES = {"solver", "iterations", "dropped", "lambda_", "alpha", "linear"}
NOTES |= {"theta_std_error", "robust", "unknown_rank"}
NOTES |= {"infinite_levels", "infinite_rows", "bounded_rank"}
COLLINEAR = "score ~ x + I(2 * x) + z"


def saved(model, folder):
    model.save(folder / "model.relfit")
    record = store.load(folder / "model.relfit")
    assert set(record.fields) == FIELDS
    assert set(record.fields["notes"]) == NOTES
    return record


def test_keys_of_a_model(policies, tmp_path):
    record = saved(relfit.lm(COLLINEAR, policies).robust(cluster_by="agent"), tmp_path)
    assert record.kind == "glm"
    assert set(record.arrays) == {"beta", "root", "signature", "null_vectors", "null_slack"}


def test_keys_of_a_path(policies, tmp_path):
    record = saved(relfit.glmnet(COLLINEAR, policies, lambdas=[0.1, 0], folds=3), tmp_path)
    assert record.kind == "glmnet"
    at_zero = {"unpenalised_null_vectors", "unpenalised_null_slack"}
    assert set(record.arrays) == {"beta", "lambdas", "betas", "deviances", "curve", *at_zero}


@pytest.mark.parametrize(
    ("family", "options", "more"),
    [
        ("poisson", {}, {}),
        ("tweedie", {"power": 1.5}, {"power": 1.5}),
        ("negative.binomial", {"theta": 2}, {"theta": 2, "estimated": False}),
    ],
)
def test_keys_of_a_family(policies, tmp_path, family, options, more):
    record = saved(relfit.glm("claims ~ x", policies, family=family, **options), tmp_path)
    assert record.fields["family"] == {"family": family, "link": "log", **more}
