import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import relfit


def lookup(model, **options):
    rows = model.relativities(**options).to_pylist()
    return {(row["term"], row["level"]): row["relativity"] for row in rows}


def poisson(terms, data, **options):
    return relfit.glm(
        f"claims ~ offset(log(exposure)) + {terms}", data, family="poisson", **options
    )


@pytest.mark.parametrize(
    "terms",
    [
        "region * cover + ns(age, 3) + urban + x",
        "0 + region:cover + urban:log(age) + x:region",
        "C(factor(cover), sum) * poly(age, 2) + I(age > 40) + I(x * age) + region",
    ],
)
@pytest.mark.parametrize("base", [None, {"region": "west", "age": 30}])
def test_the_tables_multiply_to_the_prediction(policies, terms, base):
    rows = policies.head(8).rename(columns={"cover": "C"})
    model, rows["C(factor(cover), sum)"] = poisson(terms, policies), rows.C
    tariff = lookup(model, at={"x": rows.x.unique()}, base=base)
    rows = (
        rows.rename(columns={"C": "cover"}).astype(str).replace({"True": "TRUE", "False": "FALSE"})
    )
    rates = [
        tariff["(base)", None]
        * np.prod([tariff[term, ":".join(row[term.split(":")])] for term in terms_of(tariff)])
        for _, row in rows.iterrows()
    ]
    assert_allclose(rates, (model.predict() / policies.exposure)[:8])


def terms_of(tariff):
    return {term for term, _ in tariff} - {"(base)"}


def test_another_base_gives_the_estimates_and_intervals_of_relevel(policies):
    ours = poisson("region + x", policies).robust().relativities(base={"region": "north", "x": 2})
    theirs = poisson("relevel(factor(region), 'north') + I(x - 2)", policies).robust().confint()
    assert ours["level"].to_pylist() == [None, "east", "north", "south", "west", "per unit"]
    assert ours.to_pylist()[2]["lower"] == 1
    for name in "lower", "upper":
        assert_allclose(np.delete(ours[name], 2), np.exp(theirs[name]))


def test_an_empty_cell_has_no_relativity(policies):
    rows = policies.query("region != 'west' or cover != 'full'")
    tariff = lookup(poisson("region * cover", rows))
    assert [key for key, x in tariff.items() if np.isnan(x)] == [("region:cover", "west:full")]


def test_absorbed_penalised_and_loaded_models(policies):
    absorbed, dummies = (lookup(poisson(f"cover + ns(x, 2) {x} agent", policies)) for x in "|+")
    assert terms_of(absorbed) == {"cover", "x"}
    assert absorbed == pytest.approx({key: dummies[key] for key in absorbed})
    ridge = poisson("cover + log(value)", policies, lambda_=0.1)
    assert lookup(ridge)["cover", "full"] == pytest.approx(np.exp(ridge.coef["coverfull"]))
    assert np.isnan(ridge.relativities()["lower"]).all()
    loaded = pickle.loads(pickle.dumps(ridge))
    assert lookup(loaded, at={"value": [5, 10]}) == lookup(ridge, at={"value": [5, 10]})
    with pytest.raises(relfit.FitError, match="give the values of value"):
        loaded.relativities()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"at": {"valu": [1]}}, "Did you mean 'value'"),
        ({"at": [1, 2]}, "must be a dict"),
        ({"at": {"value": [1, -1]}}, "no value at .*'value': -1"),
        ({"at": {"value": ["a"]}}, "held numbers in training"),
        ({"base": {"cover": "half"}}, "no level of cover called 'half'"),
    ],
)
def test_refusals(policies, options, message):
    with pytest.raises(relfit.Error, match=message):
        poisson("cover + log(value)", policies).relativities(**options)
    with pytest.raises(relfit.FitError, match="need the log link"):
        relfit.lm("score ~ x", policies).relativities()


def test_a_column_that_is_made_a_factor_goes_by_its_own_name():
    data = {"zone": [1, 1, 2, 2], "claims": [1, 3, 7, 9]}
    model = relfit.glm("claims ~ factor(zone)", data, family="poisson")
    assert_allclose(model.relativities(base={"zone": 2})["relativity"], [8, 0.25, 1])
