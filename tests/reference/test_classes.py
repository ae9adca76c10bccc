"""The results of nnet, MASS and glmnet for responses of several classes. See classes.R."""

import json

import numpy as np
import pytest

import relfit
from relfit.regression.matrix import operator
from tests.reference.runner import OURS, close, options

CASES = json.loads((OURS / "classes.json").read_text())


def each(*kinds):
    chosen = [case for case in CASES if case["kind"] in kinds]
    ids = [f"{case['kind']} {case.get('method', '')} {case['formula']}" for case in chosen]
    return pytest.mark.parametrize("case", chosen, ids=ids)


@pytest.fixture(params=["small", "large"])
def where(request, monkeypatch):
    """A large table takes compiled kernels and several partitions, with its blocks on disk."""
    if request.param == "small":
        return {}
    monkeypatch.setattr(operator, "NUMBA_MIN_ROWS", 0)
    return {"threads": 3, "memory_limit": 1}


def data_of(case):
    return OURS / "data" / f"{case['data']}.csv"


@each("multinom", "polr")
def test_equals_r(case, where):
    method, expect = {"method": case["method"]} if "method" in case else {}, case["expect"]
    fit = getattr(relfit, case["kind"])
    model = fit(case["formula"], data_of(case), **options(case), **method, **where)
    assert list(model.coef) == expect["names"]
    assert model.converged
    # R's optimisers stop when the deviance stands still, which leaves an error in standard errors.
    errors = np.sqrt(np.diag(expect["vcov"]))
    close(list(model.coef.values()) / errors, expect["coef"] / errors, atol=1e-6)
    scales = np.outer(errors, errors)
    close(model.vcov() / scales, expect["vcov"] / scales, atol=1e-6)
    for name in {"deviance", "aic", "nobs", "df_residual"} & expect.keys():
        close(getattr(model, name), expect[name], rtol=1e-9)
    probabilities = model.predict()
    close(probabilities[~np.isnan(probabilities[:, 0])][:5], expect["probs"])


@each("glmnet")
def test_equals_cv_glmnet(case, where):
    arguments = {"family": "multinomial", "folds": "fold", "lambdas": 30, **options(case), **where}
    path, expect = relfit.glmnet(case["formula"], data_of(case), **arguments), case["expect"]
    table = path.tidy()
    close(path.lambdas, expect["lambdas"])
    close(table["deviance_ratio"], expect["deviance_ratio"], atol=1e-7)
    # As in the other families, folds are fitted to 1e-5.
    close(table["cv_deviance"], expect["cvm"], rtol=1e-5)
    close(table["cv_std_error"], expect["cvsd"], rtol=1e-4)
    close([path.lambda_min, path.lambda_1se], [expect["lambda_min"], expect["lambda_1se"]])
    for lambda_ in path.lambda_min, path.lambda_min * (1 + 1e-9):  # The second is fitted anew.
        coef = path.model(lambda_).coef
        assert list(coef) == expect["names"]
        close(list(coef.values()), expect["coef"], rtol=0, atol=1e-6 * np.abs(expect["coef"]).max())
        assert [value == 0 for value in coef.values()] == [value == 0 for value in expect["coef"]]
