import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import relfit
from relfit.regression.pricing import lift


def pairwise_gini(rate, exposure, actual):
    """The chance that a unit of loss outranks a unit of exposure, less that of the reverse."""
    order = np.sign(np.subtract.outer(rate.round(9), rate.round(9)))
    return actual @ order @ exposure / actual.sum() / exposure.sum()


@pytest.mark.parametrize("terms", ["region + urban", "x + ns(age, 2)", "1"])
def test_gini_equals_a_sum_over_pairs_and_ties_have_no_order(policies, terms):
    model = relfit.glm(f"claims ~ {terms} + offset(log(exposure))", policies, family="poisson")
    exposure, claims = policies.exposure.to_numpy(), policies.claims.to_numpy()
    expected = pairwise_gini(model.predict() / exposure, exposure, claims)
    for found in model.lift(), model.lift(policies.sort_values("claims"), "exposure"):
        assert found.gini == pytest.approx(expected, abs=1e-12)
        assert_allclose(found.table["weight"], exposure.sum() / 10)
        assert_allclose(np.mean(found.table["actual"]), claims.sum() / exposure.sum())


def test_bins_hold_the_rows_in_order_of_prediction_even_below_zero(policies):
    model = relfit.lm("x ~ z", policies)
    rows = pd.DataFrame({"actual": policies.x, "expected": model.predict()})
    means = rows.sort_values("expected").groupby(np.arange(400) // 100).mean()
    assert_allclose(model.lift(bins=4).table.to_pandas()[["actual", "expected"]], means, rtol=1e-6)
    assert "Gini" in repr(model.lift())


def test_too_many_rates_are_merged_with_their_neighbours(policies, monkeypatch):
    model = relfit.glm("claims ~ x + age + offset(log(exposure))", policies, family="poisson")
    exact = model.lift()
    monkeypatch.setattr(lift, "_MAX_RATES", 100)
    # Only pairs within one of 50 to 100 groups lose their order.
    assert 0 < abs(model.lift().gini - exact.gini) < 0.002


def test_a_claim_without_exposure_is_refused(policies):
    with pytest.raises(relfit.DataError, match="its exposure w0 is 0"):
        relfit.glm("claims ~ x", policies, family="poisson").lift(exposure="w0")


def test_data_that_partly_meets_the_subset_needs_a_choice():
    data = pd.DataFrame({"x": [1, 2, 3, 4, 5, 6], "paid": [0, 2.0, 0, 5, 4, 9]})
    model = relfit.glm("paid ~ x", data, family="quasipoisson", subset="paid > 0")
    for check in model.lift, lambda rows: model.actual_vs_expected("x", rows):
        with pytest.raises(relfit.Error, match=r"4 of these 6 rows.*in_subset=True"):
            check(data.copy())
    assert model.lift(data.copy(), bins=1, in_subset=True).table["actual"][0].as_py() == 5
    assert model.lift(data.copy(), bins=1, in_subset=False).table["weight"][0].as_py() == 6
    assert model.lift(data[data.paid == 0], bins=1).table["weight"][0].as_py() == 2
