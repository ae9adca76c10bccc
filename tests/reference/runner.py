"""Check relfit against a folder of R's results: `cases.json` beside `data/`."""

import json
import warnings
from pathlib import Path

import numpy as np

import relfit

OURS = Path(__file__).parent
_OPTIONS = ("family", "link", "weights", "power", "theta", "alpha", "standardize", "penalty_factor")
_OPTIONS += ("subset", "contrasts", "variance", "start")


def cases(folder):
    listed = json.loads((folder / "cases.json").read_text())
    return [{**case, "data": folder / "data" / case["data"]} for case in listed]


def close(actual, expected, rtol=1e-6, atol=1e-12):
    """R's null stands for any value that is not finite."""
    actual, expected = np.array(actual, float), np.array(expected, float)
    actual = np.where(np.isfinite(actual), actual, np.nan)
    assert actual.size == expected.size
    np.testing.assert_allclose(actual.ravel(), expected.ravel(), rtol=rtol, atol=atol)


def options(case):
    return {name: case[name] for name in _OPTIONS if case.get(name) is not None}


def fit(case, **more):
    with warnings.catch_warnings():
        if case.get("warns"):
            warnings.filterwarnings("ignore", case["warns"], relfit.FitWarning)
        return relfit.glm(case["formula"], case["data"], **options(case), **more)


def check(case, **more):
    _CHECKS[case["kind"]](case, case["expect"], **more)


def _matrix(case, expect):
    x = relfit.model_matrix(case["formula"], case["data"])
    assert list(x.names) == expect["names"]
    assert len(x.values) == expect["nrow"]
    close(x.values[:5], expect["first5"])
    close(x.values.sum(axis=0), expect["colsums"], atol=1e-9)


def _glm(case, expect, **more):
    model = fit(case, **more)
    table = model.tidy()
    assert list(model.coef) == expect["names"]
    assert model.converged
    for ours, theirs in ("estimate", "coef"), ("std_error", "se"), ("statistic", "statistic"):
        close(table[ours], expect[theirs], atol=0 if theirs == "se" else 1e-11)
    # A tiny p-value multiplies its statistic's error by the statistic's square.
    logs = (np.log(np.array(p, float) + 1e-300) for p in (table["p_value"], expect["p"]))
    close(*logs, atol=1e-6)
    for name in "deviance", "null_deviance", "df_residual", "nobs", "dispersion", "aic":
        close(getattr(model, name), expect[name])
    for scale in "link", "response":
        close(model.predict(case["data"], type=scale)[:5], expect[f"predict_{scale}_first5"])
    if "theta" in expect:
        close(model.theta, expect["theta"])


def close_coefficients(model, names, expected, tolerance=1e-6):
    """Within a share of the largest coefficient, and with the same zeros."""
    ours = {"(Intercept)": 0.0, **model.coef}
    assert list(ours) == names
    close(list(ours.values()), expected, rtol=0, atol=tolerance * np.abs(expected).max())
    assert [value == 0 for value in ours.values()] == [value == 0 for value in expected]


def _glmnet(case, expect, **more):
    close_coefficients(fit(case, lambda_=case["lambda"], **more), expect["names"], expect["coef"])


def _path(case, expect, **more):
    given = {"lambdas": case["lambdas"]} if case.get("lambdas") else {}
    path = relfit.glmnet(
        case["formula"], case["data"], folds=case["folds"], **given, **options(case), **more
    )
    table = path.tidy()
    close(path.lambdas, expect["lambdas"])
    close(table["deviance_ratio"], expect["deviance_ratio"], atol=1e-7)
    close(table["cv_deviance"], expect["cvm"], rtol=1e-5)
    close(table["cv_std_error"], expect["cvsd"], rtol=1e-4)
    close([path.lambda_min, path.lambda_1se], [expect["lambda_min"], expect["lambda_1se"]])
    close_coefficients(path.model(path.lambda_min), expect["names"], expect["coef_min"])


def _after(case, expect, **more):
    model = fit(case, **more)
    close(model.vcov(), expect["vcov"])
    close([model.confint(0.9)[bound] for bound in ("lower", "upper")], expect["confint90"])
    for kind in "HC0", "HC1":
        close(model.robust(kind).vcov(), expect[kind])
        close(model.robust(kind, cluster_by=case["cluster_by"]).vcov(), expect[f"clustered_{kind}"])
    for kind, values in expect["residuals_first5"].items():
        residuals = model.residuals(type=kind)
        close(residuals[~np.isnan(residuals)][:5], values)
    for scale, values in expect["se_fit_first5"].items():
        close(model.predict_se(type=scale)[:5], values)
    smaller = fit({**case, "formula": case["smaller"]}, **more)
    for test in expect["anova"]:
        close(relfit.anova(smaller, model, test=test)["p_value"], expect["anova"][test])
        close(relfit.anova(model, test=test)["p_value"], expect["sequential"][test])
        dropped, theirs = model.drop1(test=test), expect["drop1"][test]
        assert dropped["term"].to_pylist() == theirs["term"]
        for name in "deviance", "aic", "statistic", "p_value":
            close(dropped[name], theirs[name])


_CHECKS = {"matrix": _matrix, "glm": _glm, "glmnet": _glmnet, "path": _path, "after": _after}
