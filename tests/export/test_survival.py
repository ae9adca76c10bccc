"""`to_sql` of Cox models."""

import numpy as np
import pytest

import relfit
from tests.reference.runner import OURS

TIED = str(OURS / "data" / "survival" / "tied.csv")
NEW = {
    "x": [0.3, -2.0, None, 1e300, 0.0, 1.0],
    "size": [1.0, 2.0, 1.0, 1.0, -1.0, 3.0],
    "arm": ["a", "b", "c", "a", "b", None],
    "site": [1, 10, 2, 2, 1, 10],
}


@pytest.mark.parametrize(
    "terms",
    [
        "x + arm + offset(log(size)) + cluster(id)",
        "x * strata(site) + I(2 * x)",
        "x + strata(arm, site)",
        "x + strata(arm) + strata(site > 1)",
        "strata(site)",
    ],
)
def test_risks(db, terms):
    model = relfit.coxph(f"Surv(time, status) ~ {terms}", TIED)
    db.load(NEW)
    db.check(model, model.predict(NEW))
    db.run(f"SELECT {model.to_sql(db.name, type='lp')} FROM t ORDER BY n")
    found = np.array(db.cursor.fetchall(), float).ravel()
    np.testing.assert_allclose(found, model.predict(NEW, type="lp"), rtol=1e-9)


def test_a_penalised_risk_and_an_unseen_stratum(db):
    path = relfit.glmnet("Surv(time, status) ~ x + strata(site)", TIED, family="cox", folds=None)
    model = path.model(path.lambdas[10])
    db.load({"x": [2.0, 2.0], "site": [1, 3]})
    db.check(model, [np.exp(2 * model.coef["x"]), np.nan])
