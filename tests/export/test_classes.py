"""`to_sql` of the models of `multinom` and `polr`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import relfit
from relfit.regression.likelihoods.ordinal import METHODS
from tests.reference.runner import OURS

TRIPS = pd.read_csv(OURS / "data" / "trips.csv")
NEW = {
    "x": [0.3, -2.0, 2.5, None, 1e300, -1e300, 40.0, 0.0, 0.0, 0.0],
    "km": [1.0, 20.0, 3.0, 1.0, 1.0, 1.0, 1.0, 0.0, -5.0, 1.0],
    "lift": [0.1, -0.4, 2.0, 0.0, 0.0, 0.0, 0.0, -3.0, 0.0, None],
    "town": ["east", "west", "north"] * 3 + ["east"],
}


def selected(db, sql):
    db.run(f"SELECT {sql} FROM t ORDER BY n")
    return db.cursor.fetchall()


def check(db, model, atol):
    db.load(NEW)
    expected = model.predict(NEW)
    found = np.array(selected(db, model.to_sql(db.name)), float)
    assert [x[0] for x in db.cursor.description] == [f"prediction_{x}" for x in model.classes]
    assert_allclose(found, expected, rtol=1e-9, atol=atol)
    assert not (found < 0).any()
    doubled = selected(db, f"2 * {model.to_sql(db.name, level=model.classes[1])}")
    assert_allclose(np.array(doubled, float).ravel(), 2 * found[:, 1])
    likeliest = [x for (x,) in selected(db, model.to_sql(db.name, type="class"))]
    assert likeliest == model.predict(NEW, type="class").tolist()


@pytest.mark.parametrize(
    "formula",
    [
        "mode ~ x * town + log(km + 1)",
        "late ~ x + offset(lift)",
        "mode ~ x + offset(cbind(lift, 0, km / 10, -lift))",
    ],
)
def test_multinom(db, formula):
    check(db, relfit.multinom(formula, TRIPS), atol=1e-290)


def test_a_penalised_model(db):
    path = relfit.glmnet("mode ~ x + town", TRIPS, family="multinomial", lambdas=[0.03], folds=None)
    check(db, path.model(0.03), atol=1e-290)


@pytest.mark.parametrize("method", METHODS)
def test_polr(db, method):
    """A probability is the difference of two that may be near 1."""
    model = relfit.polr("stars ~ x + town + log(km + 1) + offset(lift)", TRIPS, method=method)
    check(db, model, atol=1e-12)


@pytest.mark.parametrize("fit", [relfit.multinom, relfit.polr])
def test_an_empty_cell_is_null(db, fit):
    model = fit("stars ~ town * I(km > 2)", TRIPS, subset="town != 'west' | km <= 2")
    assert np.isnan(model.predict(NEW)[:3, 0]).tolist() == [False, True, False]
    check(db, model, atol=1e-12)


def test_labels_stay_text(db):
    labels = {"bus": "it's", "car": 'a"b`c', "foot": "-- \\", "tram": "é;"}
    check(db, relfit.multinom("mode ~ x", TRIPS.replace(labels)), atol=1e-290)


def test_what_has_no_sql_is_refused():
    with pytest.warns(relfit.FitWarning, match="letter case"):
        model = relfit.multinom("mode ~ x", TRIPS.replace({"car": "BUS"}))
    with pytest.raises(relfit.Error, match="for one column"):
        model.to_sql()
    with pytest.raises(relfit.Error, match="no level 'boat'"):
        model.to_sql(level="boat")
    with pytest.raises(relfit.Error, match="level names the class"):
        model.to_sql(type="class", level="bus")
