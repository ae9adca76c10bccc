"""`coxph` against R's survival package, and the cox family against glmnet.

`survival.R` and `survival_paths.R` write the answers.
"""

import json
from pathlib import Path

import numpy as np
import pyarrow.csv
import pytest

import relfit
from relfit.regression.survival import concordance
from relfit.regression.survival.likelihood import CoxLikelihood

HERE = Path(__file__).parent
CASES = json.loads((HERE / "survival.json").read_text())
PATHS = json.loads((HERE / "survival_paths.json").read_text())


def close(ours, theirs, atol=1e-9):
    np.testing.assert_allclose(ours, np.array(theirs, float), rtol=1e-6, atol=atol)


@pytest.fixture(params=["whole", "in pieces"])
def options(request, monkeypatch):
    """The pieces are what a long table brings: rows on disk, windows of times, bands of risk."""
    if request.param == "whole":
        return {"threads": 1}
    monkeypatch.setattr(CoxLikelihood, "table_numbers", 200)
    monkeypatch.setattr(concordance, "_BYTES_PER_ROW", 1_000_000)
    return {"threads": 3, "memory_limit": 1}


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['data']} {case['formula']}")
def test_a_fit_gives_rs_numbers(case, options):
    table = pyarrow.csv.read_csv(HERE / "data" / "survival" / f"{case['data']}.csv")
    model = relfit.coxph(case["formula"], table, **dict(case["options"]), **options)
    assert (list(model.coef), model.nobs) == (case["names"], case["nobs"])
    assert f"n= {case['n']}," in model.summary()
    close(list(model.coef.values()), case["coef"])
    close([-model.null_deviance / 2, model.log_likelihood], case["loglik"])
    close([model.concordance, model.concordance_std_error], case["concordance"])
    close(model.residuals()[case["rows"]], case["martingale"])
    close(model.residuals(type="deviance")[case["rows"]], case["deviance"])
    if base := case.get("baseline"):
        ours = model.baseline_hazard().to_pydict()
        assert len(ours["time"]) == base["count"]
        assert ours.get("strata", [])[::5] == base.get("strata", [])
        close([ours["time"][::5], ours["hazard"][::5]], [base["time"], base["hazard"]])
    if not case["names"]:
        return
    close(np.nan_to_num(model.vcov()), case["vcov"], atol=1e-12)
    close(model.aic, case["aic"])
    tests = model.tests()["statistic"].to_pylist()
    close(tests[1:3], case["tests"])
    if "offset" not in case["formula"]:  # R leaves the offsets out of this test.
        close(tests[3:], np.ravel(case["robust_score"] or []))
    close(model.predict(type="lp")[case["rows"]], case["lp"])
    close(model.predict(table.take(case["rows"])), np.exp(case["lp"]))
    if base:
        close(model.baseline_hazard(centered=False)["hazard"][-1].as_py(), case["at_zero"], atol=0)
    for curve in case["curves"]:
        row = table.take([curve["row"]])
        close(model.survival(row, case["times"])[0], curve["surv"])
        interval = model.survival_interval(row, case["times"])
        close([interval["lower"], interval["upper"]], [curve["lower"], curve["upper"]])
    if case["anova"]:
        close(relfit.anova(model)["residual_deviance"], -2 * np.array(case["anova"]))


@pytest.mark.parametrize("case", PATHS, ids=lambda case: f"{case['data']} {case['formula']}")
def test_a_path_gives_glmnets_numbers(case):
    table = pyarrow.csv.read_csv(HERE / "data" / "survival" / f"{case['data']}.csv")
    table = table.append_column("fold", [table["pair"].to_numpy() % 4])
    options = {"family": "cox", "folds": "fold", "lambdas": 40} | case["options"]
    path = relfit.glmnet(case["formula"], table, **options)
    close(path.lambdas, case["lambdas"])
    close([list(path.model(x).coef.values()) for x in path.lambdas], case["coef"], atol=1e-6)
    close(path.model().null_deviance, case["null_deviance"])
    close(path.tidy()["deviance_ratio"], case["deviance_ratio"], atol=1e-7)
    for name in "cv_deviance", "cv_std_error":
        close(path.tidy()[name], case[name], atol=1e-5)  # The folds are fitted to 1e-5.
    close([path.lambda_min, path.lambda_1se], case["chosen"])
