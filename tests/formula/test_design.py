"""A trained design on new data, on disk, and inside the transformer."""

import datetime as dt
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.interpolate import BSpline

import relfit
from relfit.errors import DataError, FitWarning, StoreError
from relfit.formula import Design, RFormula, model_matrix
from tests.formula.formula_table import NEW, TRAINING, train


def encoded(design, **columns):
    block, complete = design.encode(pa.record_batch(columns))
    return design.layout.matrix(block).tolist(), complete.tolist()


def test_prediction_needs_only_the_columns_in_use():
    design = train("y ~ x + a + offset(p) - am")
    assert design.columns() == ["x", "a", "p"]
    assert design.columns(response=True) == ["y", "x", "a", "p", "am"]
    with pytest.raises(DataError, match="no column 'p'"):
        encoded(design, x=[1], a=["lo"])


def test_nested_functions_keep_what_training_learned():
    design = train("~ 0 + I(x - mean(x)) + as.numeric(cut(x, 2))", {"x": [0, 1, 5]})
    assert encoded(design, x=[4, 6]) == ([[2, 2]], [True, False])


@pytest.mark.parametrize("term", ["a", "factor(a, labels = 1:3)", "as.numeric(factor(a))"])
def test_an_unseen_level_names_column_and_level(term):
    with pytest.raises(DataError, match="column 'a' gives the level 'top'"):
        encoded(train(f"y ~ {term}"), a=["lo", "top"])


def test_dictionaries_may_hold_unused_repeated_and_null_values():
    a = pa.DictionaryArray.from_arrays([3, 0, 2, None, 4], ["lo", "unused", None, "mid", "lo"])
    assert encoded(train("y ~ a"), a=a.slice(1)) == ([[1, 1, 0]] * 2, [True, False, False, True])


def test_types_may_differ_where_the_meaning_is_plain():
    design = train("~ 0 + x + f + l", {"x": [0.5, 1.5], "f": ["1", "2"], "l": [True, False]})
    assert encoded(design, x=[3], f=[2.0], l=[1]) == ([[3, 0, 1, 1]], [True])
    assert encoded(design, x=[None], f=[np.nan], l=pa.nulls(1, pa.string())) == ([], [False])
    assert encoded(train("~ factor(i)", {"i": [1, 100000]}), i=[1e5])[0] == [[1, 1]]
    with pytest.raises(DataError, match="'x' held numbers in training, but holds text here"):
        encoded(design, x=["3"], f=["1"], l=[True])
    with pytest.raises(DataError, match="'l' held logicals"):
        encoded(design, x=[3], f=["1"], l=[2])


def test_a_categorical_keeps_its_order_and_loses_unused_levels():
    size = pd.Categorical(["L", "S", "XL"], categories=["S", "M", "L", "XL"])
    x = model_matrix("~ size + as.numeric(size)", pd.DataFrame({"size": size}))
    assert x.names == ["(Intercept)", "sizeL", "sizeXL", "as.numeric(size)"]
    assert x.values[:, -1].tolist() == [3, 1, 4]


def test_as_numeric_of_text_gives_its_numbers_or_else_its_codes():
    x = model_matrix("~ 0 + as.numeric(n) + as.numeric(t)", {"n": ["10", "9"], "t": ["b", "a"]})
    assert x.values.tolist() == [[10, 2], [9, 1]]
    x = model_matrix("~ 0 + as.numeric(as.character(n))", {"n": ["10", "n/a", "9.5"]})
    assert x.values.tolist() == [[10], [9.5]]


def test_a_list_column_is_a_matrix():
    table = pa.table({"m": [None, [1, 2], [3, None], [5, 6]], "f": list("aaab")})
    x = model_matrix("~ 0 + m:f", table)
    assert x.names == ["m1:fa", "m2:fa", "m1:fb", "m2:fb"]
    assert x.values.tolist() == [[1, 2, 0, 0], [0, 0, 5, 6]]
    with pytest.raises(DataError, match="lists of 2 numbers, but one has 3"):
        encoded(train("~ m", table), m=[[1, 2, 3]])


def test_dates_are_days_and_timestamps_seconds():
    table = {
        "d": [dt.date(1970, 1, 3), dt.date(1970, 2, 1)],
        "t": [dt.datetime(1970, 1, 1, 0, 1), dt.datetime(1970, 1, 2)],
    }
    x = model_matrix("~ d + t + factor(d) + I(d > '1970-01-15') + I(d - as.Date(t))", table)
    assert x.names[3] == "factor(d)1970-02-01"
    assert x.values.tolist() == [[1, 2, 60, 0, 0, 2], [1, 31, 86400, 1, 1, 30]]
    assert encoded(train("~ d", table), d=["1970-01-11"])[0] == [[1, 10]]


def test_a_column_wins_over_a_constant_of_the_same_name():
    assert model_matrix("~ 0 + I(T * pi)", {"T": [2.0]}).values.tolist() == [[2 * np.pi]]


STORED = {
    "formula": "y ~ . + scale(x)",
    "dot": ["x", "f"],
    "columns": {
        "y": {"kind": "logical"},
        "x": {"kind": "integer"},
        "f": {"kind": "text"},
    },
    "learned": {"scale(x)": {"center": [2.0], "scale": [1.0]}},
    "levels": {"f": ["a", "b"]},
}


def test_the_stored_format():
    table = {"y": [True, False, True], "x": [1, 2, 3], "f": ["b", "a", "a"]}
    added = {"version": 2, "subset": None, "weights": None, "contrasts": {}}
    assert train(STORED["formula"], table).to_json() == STORED | added | {"ranges": {"x": [1, 3]}}
    assert encoded(Design.from_json(STORED), x=[7], f=["b"])[0] == [[1, 7, 1, 5]]


@pytest.mark.parametrize(
    "damage",
    [
        {"formula": "y ~ system('ls')"},
        {"formula": 3},
        {"version": 3},
        {"dot": ["x", "gone"]},
        {"columns": {**STORED["columns"], "x": {"kind": "code"}}},
        {"columns": {**STORED["columns"], "x": {"kind": "matrix", "width": 10**12}}},
        {"learned": {}},
        {"learned": {"scale(x)": {"center": [[2]], "scale": [1]}}},
        {"learned": {"scale(x)": {"center": ["two"], "scale": [1]}}},
        {"learned": {"scale(x)": {"center": [2, 3], "scale": [1]}}},
        {"learned": {"scale(x)": {"center": [2], "scale": [0]}}},
        {"levels": {"f": ["a", "a"]}},
        {"levels": {"f": []}},
        {"levels": None},
    ],
    ids=json.dumps,
)
def test_a_damaged_design_is_refused(damage):
    with pytest.raises(StoreError, match="damaged"):
        Design.from_json(STORED | damage)


def test_the_transformer_keeps_every_row_and_column():
    transformer = RFormula("am ~ xm + b").fit(TRAINING)
    result = transformer.transform(NEW)
    levels = ["10", "9", 'a "b"', "it's"]
    assert transformer.names == ["xm", "bv"]
    assert result.drop_columns(["features", "label"]) == NEW
    for row in result.to_pylist():
        assert row["features"] == (None if row["xm"] is None else [row["xm"], row["b"] == "v"])
        assert row["label"] == (None if row["am"] is None else levels.index(row["am"]))
    assert "label" not in transformer.transform(NEW.drop_columns("am")).column_names
    assert transformer.transform(NEW.slice(0, 0)).schema == result.schema


def test_the_transformer_reads_a_file_as_training_did(tmp_path):
    (tmp_path / "new.csv").write_text("id,k\n007,1\n")
    transformer = RFormula("cbind(k, 5 - k) ~ 0 + id").fit({"id": ["007", "x"], "k": [1, 2]})
    assert transformer.transform(tmp_path / "new.csv").to_pylist() == [
        {"id": "007", "k": 1, "features": [1, 0], "label": [1, 4]}
    ]


def test_the_transformer_and_its_column_names():
    table = pa.table({"label": ["b", "a"], "x": [1, 2]})
    result = RFormula("label ~ 1").fit(table).transform(table)
    assert result.to_pydict() == {"x": [1, 2], "features": [[], []], "label": [1, 0]}
    with pytest.raises(DataError, match="already has a column 'label'"):
        RFormula("x ~ label").fit(table).transform(table)
    with pytest.raises(relfit.Error, match="not fitted"):
        RFormula("x ~ label").transform(table)


def test_a_formula_imports_nothing_heavy(tmp_path):
    (tmp_path / "t.csv").write_text("y,x,f\n1,1,a\n2,2,b\n3,4,\n4,8,a\n")
    script = (
        "import sys; from relfit.formula import model_matrix;"
        "model_matrix('y ~ ns(x, 2) + factor(x) + relevel(f, 2) + I(f == 1)', 't.csv');"
        "print(*{'pandas', 'sqlglot', 'numba', 'scipy.interpolate'} & set(sys.modules))"
    )
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, check=True
    )
    assert run.stdout.strip() == b""


@pytest.mark.parametrize("twin", ["CÔTE D'OR", "Côte\u00a0d'Or", "Côte d\u2019Or", "Côte d'Or. "])
def test_levels_that_look_alike_stay_apart_with_a_warning(twin):
    with pytest.warns(FitWarning, match="g has the levels .* They count as two"):
        assert len(model_matrix("~ 0 + g", {"g": ["Côte d'Or", twin, "Jura"]}).names) == 3


def test_short_codes_may_differ_in_case_alone():
    assert model_matrix("~ 0 + g", {"g": ["aa", "Aa", "AA"]}).names == ["gaa", "gAa", "gAA"]


@pytest.mark.parametrize(
    "texts", [[f"EUR {i}.50" for i in range(40)], [*map(str, range(40)), "5O"]], ids=["EUR", "5O"]
)
def test_numbers_that_arrive_as_text_are_pointed_out(texts):
    with pytest.warns(FitWarning, match="x holds text, .* look like numbers"):
        model_matrix("~ x", {"x": texts})
    assert len(model_matrix("~ factor(x)", {"x": texts}).names) == len(texts)


@pytest.mark.parametrize("low", [-7, 0, 2020])
def test_a_spline_of_whole_numbers_is_the_spline_at_those_points(low):
    x = low + np.random.default_rng(0).integers(12, size=500).astype(float)
    formula = f"~ bs(x, knots = {low + 4.5}, Boundary.knots = c({low}, {low + 11})) - 1"
    knots = low + np.array([0, 0, 0, 0, 4.5, 11, 11, 11, 11])
    expected = BSpline.design_matrix(x, knots, 3).toarray()[:, 1:]
    np.testing.assert_allclose(model_matrix(formula, {"x": x}).values, expected, atol=1e-12)
