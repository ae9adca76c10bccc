"""Absorbed effects against R's fits with dummies, which effects.R stores."""

import json
from pathlib import Path

import numpy as np
import pytest

import relfit

FOLDER = Path(__file__).parent
PANEL = FOLDER / "data" / "panel.csv"
CASES = json.loads((FOLDER / "effects.json").read_text())


def formula_of(case):
    return f"{case['left']} | {' + '.join(np.atleast_1d(case['effects']))}"


def close(expected):
    return pytest.approx(np.array(expected, float), rel=1e-6, abs=1e-9, nan_ok=True)


def errors(model):
    return model.tidy()["std_error"].to_numpy()


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['family']}: {formula_of(case)}")
def test_the_fit_is_that_with_dummies(case):
    options = {name: case[name] for name in ("link", "weights", "subset") if name in case}
    if case["family"] == "lm":
        model = relfit.lm(formula_of(case), PANEL, **options)
    else:
        model = relfit.glm(formula_of(case), PANEL, family=case["family"], **options)
    assert list(model.coef) == case["names"]
    assert np.array(list(model.coef.values())) == close(case["coef"])
    assert errors(model) == close(case["se"])
    assert (model.nobs, model.df_residual) == (case["nobs"], case["df_residual"])
    for name in "deviance", "aic", "dispersion", "r_squared", "theta":
        assert np.array(getattr(model, name), float) == close(case[name]), name
    assert errors(model.robust("HC1")) == close(case["hc1"])
    assert errors(model.robust("HC1", cluster_by="firm")) == close(case["by_firm"])

    residuals = model.residuals(type="pearson")
    assert np.flatnonzero(np.isnan(residuals)).tolist() == case["left_out"]
    assert np.delete(residuals, case["left_out"])[-25:] == close(case["residuals"])
    assert np.delete(model.predict(), case["left_out"])[:25] == close(case["fitted"])
