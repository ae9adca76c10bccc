"""What makes two values one level, and the order of levels."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import relfit
from relfit import model_matrix
from relfit.formula.deparse import value_label
from relfit.formula.labels import Coded, Vocabulary

# levels(factor(x)) of R 4.2.2 in en_US.UTF-8.
R_ORDER = [
    *("-1", "(none)", "+1", "<5", ">5", "$5", "10", "9", "a b", "a_d", "a-c", "ab", "ecu", "écu"),
    *("Émile", "Eve", "hatch", "Łódź", "Lyon", "Øre", "oz", "Straße", "strata", "SUV", "Zoo"),
    *("zoo 2", "Ωμέγα", "Москва", "ソウル", "東京"),
]
COMPOSED, DECOMPOSED = "Malm\u00f6", "Malmo\u0308"
IDS = [2**53 + k for k in range(1, 7)]


def column(expression, table):
    return model_matrix(f"~ 0 + as.numeric({expression})", table).values[:, 0].tolist()


@pytest.mark.parametrize("term", ["x", "factor(x)", "interaction(x)", "addNA(x)"])
def test_levels_are_in_rs_order(term):
    names = model_matrix(f"~ 0 + {term}", {"x": sorted(R_ORDER)}).names
    assert names == [term + level for level in R_ORDER]


def test_codes_and_comparisons_follow_that_order():
    assert column("factor(x)", {"x": R_ORDER}) == list(range(1, len(R_ORDER) + 1))
    assert column("x < 'Lyon'", {"x": R_ORDER}) == [1] * 18 + [0] * 12
    assert column("x >= z", {"x": ["a", "B", "b"], "z": ["B", "a", "b"]}) == [0, 1, 1]


def test_the_first_level_in_that_order_is_failure():
    model = relfit.glm("y ~ 1", {"y": ["no", "Yes", "Yes", "Yes"]}, family="binomial")
    assert_allclose(model.coef["(Intercept)"], np.log(3))


def test_a_table_by_level_has_the_models_levels():
    table = {"x": ["SUV", "hatch", COMPOSED, DECOMPOSED, None], "y": [1, 2, 3, 5, 6]}
    groups = relfit.lm("y ~ 1", table).actual_vs_expected("x").to_pydict()
    assert groups["value"] == ["hatch", COMPOSED, "SUV", None]
    assert groups["actual"] == [2, 4, 1, 6]


@pytest.mark.parametrize("source", ["dict", "categorical", "csv"])
def test_composed_and_decomposed_spellings_are_one_level(source, tmp_path):
    frame = pd.DataFrame({"city": [DECOMPOSED, COMPOSED, "Lund", "Lund"], "y": [4, 6, 1, 3]})
    frame.to_csv(tmp_path / "t.csv", index=False)
    data = {
        "dict": frame.to_dict("list"),
        "categorical": frame.astype({"city": "category"}),
        "csv": tmp_path / "t.csv",
    }[source]
    model = relfit.lm("y ~ city", data)
    assert model.coef == pytest.approx({"(Intercept)": 2, f"city{COMPOSED}": 3})
    assert_allclose(model.predict({"city": [COMPOSED, DECOMPOSED]}), [5, 5])


@pytest.mark.parametrize("typed", [COMPOSED, DECOMPOSED])
def test_a_literal_matches_both_spellings(typed):
    table = {"x": [COMPOSED, DECOMPOSED, "Lund"]}
    assert column(f"x == '{typed}'", table) == [1, 1, 0]
    assert column(f"x %in% c('{typed}', 'Ystad')", table) == [1, 1, 0]
    assert column(f"relevel(x, '{typed}')", table) == [1, 1, 2]


@pytest.mark.parametrize(
    "ids",
    [
        pa.array(IDS),
        pa.array([-(2**63) + k for k in range(6)]),
        pa.array([2**64 - k for k in range(6, 0, -1)], pa.uint64()),
        pa.array([5, 10**5, 10**17 - 1, 10**17, 10**17 + 1, 10**18]),
    ],
)
def test_every_large_integer_is_a_level(ids):
    backwards = pa.table({"id": ids[::-1], "y": np.arange(6.0)[::-1]})
    model = relfit.lm("y ~ 0 + factor(id)", backwards)
    assert list(model.coef) == [f"factor(id){value}" for value in ids.to_pylist()]
    assert_allclose(model.predict({"id": ids}), np.arange(6), atol=1e-12)
    assert model.actual_vs_expected("id")["value"].to_pylist() == ids.to_pylist()


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("id == 9007199254740995", [0, 0, 1, 0, 0, 0]),
        ("id == '9007199254740995'", [0, 0, 1, 0, 0, 0]),
        ("id != 9007199254740996", [1, 1, 1, 0, 1, 1]),
        ("9007199254740996 < id", [0, 0, 0, 0, 1, 1]),
        ("id %in% c(9007199254740993, 9007199254740997)", [1, 0, 0, 0, 1, 0]),
        ("id == other", [0, 0, 0, 1, 0, 0]),
        ("negative == -9007199254740995", [0, 0, 1, 0, 0, 0]),
        ("factor(id, levels = c(9007199254740997, 9007199254740995))", [2, 1]),
    ],
)
def test_large_integers_compare_exactly(expression, expected):
    table = {"id": IDS, "other": [IDS[3]] * 6, "negative": [-value for value in IDS]}
    assert column(expression, table) == expected


def test_a_missing_id_stays_missing():
    table = pa.table({"id": [IDS[0], None, IDS[2]]})
    assert column(f"is.na(id == {IDS[0]})", table) == [0, 1, 0]
    assert column(f"id %in% c({IDS[0]}, NA)", table) == [1, 1, 0]


@pytest.mark.parametrize(
    "term", ["factor(id - 1)", "I(id %% 10)", "factor(id %% 1e12)", "I(id + 1 == 5)"]
)
def test_arithmetic_that_would_lose_digits_is_refused(term):
    with pytest.raises(relfit.DataError, match=r"'id' holds integers beyond 2\^53"):
        model_matrix(f"~ {term}", {"id": IDS})


def test_large_integers_are_still_numbers():
    nanoseconds = {"t": [1_700_000_000 * 10**9, 1_700_086_400 * 10**9]}
    assert column("factor(t %/% 86400e9)", nanoseconds) == [1, 2]
    assert column("t - 17e17 > 1e9", nanoseconds) == [0, 1]


@pytest.mark.parametrize("trained", [IDS, list(map(str, IDS))])
def test_ids_are_matched_as_integers_and_never_as_floats(trained):
    model = relfit.lm("y ~ factor(id)", {"id": trained, "y": range(6)})
    assert_allclose(model.predict({"id": IDS}), range(6), atol=1e-12)
    with pytest.raises(relfit.DataError, match="'id' holds floats"):
        model.predict({"id": [float(IDS[2])]})


def test_ids_that_pandas_has_rounded_are_refused():
    with pytest.raises(relfit.DataError, match=r"'id' holds floats.*Int64"):
        model_matrix("~ factor(id)", pd.DataFrame({"id": [*IDS, None]}))
    assert column("factor(dose)", {"dose": [1e16, 2.5e17, 1e19]}) == [1, 2, 3]


def test_large_integers_as_clusters_and_folds():
    random = np.random.default_rng(0)
    table = {name: random.normal(size=60) for name in "xzy"}
    table |= {"id": IDS * 10, "small": list(range(6)) * 10}
    model = relfit.lm("y ~ x", table)
    assert_allclose(model.robust(cluster_by="id").vcov(), model.robust(cluster_by="small").vcov())
    large, small = (relfit.glmnet("y ~ x + z", table, folds=name) for name in ("id", "small"))
    assert large.tidy() == small.tidy()


def test_fractions_are_labelled_as_r_prints_them():
    random = np.random.default_rng(0)
    values = random.normal(size=2_000) * 10.0 ** random.integers(-8, 18, 2_000)
    values = np.append(values, [0.001, 0.0001, 0.1 + 0.2, 99999.99999999999, 1e-3 - 1e-19])
    coded = Coded.of_numbers("numeric", values)
    assert [coded.label(row) for row in range(len(values))] == [
        value_label("numeric", value) for value in values
    ]


def test_a_design_of_version_1_predicts_as_it_did(tmp_path):
    """The file and the values are from the version that sorted by code point.

    Its formula has relevel, as.integer(factor()), < and == on text, levels in both spellings, and
    integers that it rounded.
    """
    model = relfit.load(Path(__file__).parent / "code-points-1.relfit")
    table = {
        "car": ["SUV", "hatch", "Van"],
        "kind": ["a", "b", "C"],
        "name": ["Zoo", "ant", "yak"],
        "city": [COMPOSED, DECOMPOSED, "Lulea\u030a"],
        "home": [DECOMPOSED, COMPOSED, DECOMPOSED],
        "id": [2**53 + 3, 2**53, 2**53 + 5],
    }
    expected = [0.162121443763102, 0.32549248550340143, -0.06377397546032987]
    model.save(tmp_path / "again")
    for each in model, relfit.load(tmp_path / "again"), pickle.loads(pickle.dumps(model)):
        assert_allclose(each.predict(table), expected, rtol=1e-13)
    respelled = table | {"city": [COMPOSED, DECOMPOSED, "Lule\u00e5"]}
    assert_array_equal(model.predict(respelled), model.predict(table))


@pytest.mark.parametrize("seed", range(20))
def test_numbers_keep_their_labels_across_batches_of_ids_and_other_values(seed):
    random, vocabulary = np.random.default_rng(seed), Vocabulary()
    ids, others = [0, 3, 7, 41, 100_000, 10**14 + 1, np.nan], [-0.0, -3, 0.5, 0.1 + 0.2, 0.3, 1e15]
    for _ in range(8):
        values = random.choice(ids + others * (random.random() < 0.15), 6)
        coded = Coded.of_numbers("numeric", values)[random.random(6) < 0.7]
        codes, labels = vocabulary.add(coded), [*vocabulary.labels.to_pylist(), None]
        own = [*coded.labels.to_pylist(), None]
        assert [labels[code] for code in codes] == [own[code] for code in coded.codes]
        assert len(set(labels)) == len(labels)
