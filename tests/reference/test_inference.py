"""Inference and model building against R's answers, which inference.R stores."""

import json
from pathlib import Path

import numpy as np
import pytest

import relfit
from relfit.regression.inference import cluster_sums
from relfit.regression.matrix import operator

FOLDER = Path(__file__).parent
STORED = json.loads((FOLDER / "inference.json").read_text())
TABLES = STORED["tables"] | {"policies": FOLDER / "data" / "policies.csv"}


def close(expected, rel=1e-6):
    return pytest.approx(np.array(expected, float), rel=rel, abs=1e-12, nan_ok=True)


def numbers(table, *names):
    columns = [np.array(table[name].to_pylist(), float) for name in names]
    return np.column_stack(columns) if len(names) > 1 else columns[0]


def fit(case, **more):
    options = {name: case[name] for name in ("link", "weights", "subset") if name in case} | more
    if case["family"] == "lm":
        return relfit.lm(case["formula"], TABLES[case["data"]], **options)
    return relfit.glm(case["formula"], TABLES[case["data"]], family=case["family"], **options)


def check_robust(model, case):
    kept = ~np.isnan(list(model.coef.values()))
    for each in case["robust"]:
        kind = None if each["type"] == "default" else each["type"]
        vcov = model.robust(kind, cluster_by=each["by"] or None).vcov()[np.ix_(kept, kept)]
        assert np.append(vcov.diagonal(), vcov[0, 1:]) == close(each["vcov"]), each


def check_wald(model, case):
    a, b, c = [name for name, value in model.coef.items() if not np.isnan(value)][:3]
    for test, expected in case["wald"].items():
        table = model.wald([f"2 * {b} = {c} + 0.1", f"{a} = 1"], test=test)
        assert numbers(table, "statistic", "p_value")[0] == close(expected)


def check_rows(model, case):
    rows = case["rows"]
    assert model.leverage()[rows] == close(case["leverage"])
    assert model.cooks_distance()[rows] == close(case["cooks"])
    for kind in {"confidence", "prediction"} & case.keys():
        table = model.predict_interval(kind=kind, level=0.9)
        assert numbers(table, "fit", "lower", "upper")[rows] == close(case[kind])


def check_effects(model, case):
    if "effects" in case:
        table = model.marginal_effects(variables=case["margins"])
        assert numbers(table, "estimate", "std_error") == close(case["effects"])
    if "relativities" in case:
        table = numbers(model.relativities(), "relativity", "lower", "upper")
        assert table[table[:, 0] != 1] == close(case["relativities"])


def check_profile(model, case):
    if "profile" in case:
        ends = numbers(model.confint(0.9, "profile", list(model.coef)[:3]), "lower", "upper")
        assert ends == close(case["profile"])
        # R's confint reads its ends off a spline through a few points of the profile.
        assert (np.abs(ends - case["spline"]) < 1e-3 * np.diff(ends)).all()


def check_single_terms(model, case):
    tables = [(model.add1(case["upper"], test=x, k=3), case["add1"][x]) for x in case["add1"]]
    for table, expected in *tables, (model.drop1("~ .", test="Chisq", k=3), case["drop1"]):
        assert table["term"].to_pylist() == expected["term"]
        for name in "df", "deviance", "aic", "p_value":
            assert numbers(table, name) == close(expected[name] or [np.nan] * len(table)), name


def check_step(model, case):
    upper = case["upper"]
    searches = {"backward": (), "both": (upper,), "forward": (upper, "forward", 1, 3)}
    for name, arguments in searches.items():
        if expected := case[name]:
            last = model.step(*arguments)
            assert last.step_path["step"].to_pylist() == expected["step"]
            path = numbers(last.step_path, "df", "residual_deviance", "aic")
            assert close([expected[x] for x in ("df", "deviance", "aic")]) == path.T
            assert list(last.coef) == expected["names"]
            assert list(last.coef.values()) == close(expected["coef"])


CHECKS = check_robust, check_wald, check_rows, check_effects, check_profile
CHECKS += check_single_terms, check_step
each_check = pytest.mark.parametrize("check", CHECKS)


def label(case):
    return f"{case['family']}: {case['formula']}"


@pytest.fixture(scope="module", params=STORED["cases"], ids=label)
def fitted(request):
    return fit(request.param), request.param


@each_check
def test_equals_r(check, fitted):
    check(*fitted)


@each_check
@pytest.mark.parametrize("case", [STORED["cases"][i] for i in (2, 6, 8)], ids=label)
def test_equals_r_on_the_path_of_a_large_table(check, case, monkeypatch):
    """Compiled kernels, several partitions, every block on disk, and clusters in several passes."""
    monkeypatch.setattr(operator, "NUMBA_MIN_ROWS", 0)
    monkeypatch.setattr(cluster_sums, "_NUMBERS_PER_PASS", 2000)
    check(fit(case, threads=3, memory_limit=1), case)
