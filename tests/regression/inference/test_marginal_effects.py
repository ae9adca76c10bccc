import numpy as np
import pytest
from numpy.testing import assert_allclose

import relfit


@pytest.mark.parametrize("formula", ["score ~ x + age + region", "score ~ x + factor(w) | agent"])
def test_those_of_a_linear_model_are_its_coefficients(policies, formula):
    model = relfit.lm(formula, policies).robust(cluster_by="agent")
    ours, theirs = model.marginal_effects(), model.tidy()[-model.marginal_effects().num_rows :]
    assert ours["term"] == theirs["term"]
    for name in ours.column_names[1:]:
        assert_allclose(ours[name], theirs[name], rtol=1e-6)


def test_slopes_are_exact_over_many_orders_of_size_and_on_new_rows(policies):
    policies["size"] = 10.0 ** (1.5 * policies.x)
    policies["count"] = policies["size"].round()
    terms = "log(size) + log(count + 1) + year + I(year^2)"
    model = relfit.glm(f"claims ~ {terms}", policies, family="poisson", lambda_=1e-3)
    rows = policies[["size", "count", "year"]].head(300)
    _, a, b, c, d = model.coef.values()
    slopes = a / rows["size"], b / (rows["count"] + 1), c + 2 * d * rows.year
    table = model.marginal_effects(rows)
    assert_allclose(table["estimate"], np.mean(model.predict(rows) * slopes, axis=1), rtol=1e-6)
    assert np.isnan(table["std_error"]).all()


def test_an_effect_that_the_rows_do_not_determine_is_nan(policies):
    rows = policies.query("region != 'west' or cover != 'full'")
    table = relfit.lm("score ~ region * cover + age + months + x", rows).marginal_effects()
    unknown = table.filter(np.isnan(table["estimate"]))["term"].to_pylist()
    assert unknown == ["regionwest", "coverfull", "age", "months"]


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("age + I(age > 40)", "neither a slope nor the levels"),
        ("I(urban * x)", "a slope needs numbers"),
        ("floor(age / 10)", "jumps as age changes"),
        ("sqrt(w0)", "no slope where w0 is 0"),
        ("x | agent", "variance of absorbed effects"),
    ],
)
def test_refusals(policies, terms, message):
    with pytest.raises(relfit.FitError, match=message):
        relfit.glm(f"claims ~ {terms}", policies, family="poisson").marginal_effects()
