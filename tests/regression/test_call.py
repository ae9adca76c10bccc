"""subset, weights, contrasts, quasi and start, beyond the cases that R answered."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import relfit
from relfit import store

RICH = {"subset": "age > 30", "weights": "1 / w", "contrasts": {"region": "contr.helmert"}}


def test_training_rows_outside_the_subset_score_as_nan(policies):
    model = relfit.lm("score ~ region + x", policies, subset="region != 'west' & gap < 1")
    kept = (policies.region != "west") & (policies.gap < 1)
    same = relfit.lm("score ~ region + x", policies[kept])
    for ours, theirs in (model.predict(), same.predict()), (model.residuals(), same.residuals()):
        assert np.isnan(ours[~kept]).all()
        assert_allclose(ours[kept], theirs)
    assert model.actual_vs_expected("cover")["rows"].to_numpy().sum() == kept.sum()
    assert "deleted" not in model.summary()
    assert "subset = region != 'west' & gap < 1" in model.summary()


def test_new_rows_need_neither_the_subset_nor_the_weights(policies, tmp_path):
    relfit.lm("score ~ region + x", policies, **RICH).save(tmp_path / "m")
    assert np.isfinite(relfit.load(tmp_path / "m").predict(policies[["region", "x"]])).all()


def test_a_loaded_model_keeps_its_call(policies, tmp_path):
    options = {"family": "quasi", "link": "log", "variance": "mu^2", **RICH}
    model = relfit.glm("cost ~ region * x + ordered(w)", policies, **options)
    model.save(tmp_path / "m")
    loaded = relfit.load(tmp_path / "m")
    assert loaded.summary() == model.summary()
    assert_allclose(loaded.residuals(policies), model.residuals(policies))


def test_format_1_kept_the_weights_among_its_notes(policies, tmp_path):
    model = relfit.lm("score ~ x", policies, weights="urban")
    model.save(tmp_path / "m")
    record = store.load(tmp_path / "m")
    record.fields["notes"]["weights"] = record.fields["design"].pop("weights")
    del record.fields["design"]["columns"]["urban"]
    store.save(tmp_path / "m", record)
    assert_allclose(relfit.load(tmp_path / "m").residuals(policies), model.residuals())


def test_contrasts_change_no_prediction_and_export_to_sql(policies):
    formula = "claims ~ {} * x + {}:cover + cover"
    plain = relfit.glm(formula.format("region", "factor(w)"), policies, family="poisson")
    model = relfit.glm(formula.format("C(region, sum)", "ordered(w)"), policies, family="poisson")
    assert_allclose(model.predict(), plain.predict(), rtol=1e-8)
    assert_allclose(model.predict_se(), plain.predict_se(), rtol=1e-6)
    scored = duckdb.sql(f"SELECT {model.to_sql()} AS mu FROM policies").fetchnumpy()["mu"]
    assert_allclose(scored, plain.predict(), rtol=1e-8)


@pytest.mark.parametrize("solver", ["irls", "lbfgs"])
def test_a_frame_of_contrasts_is_matched_by_its_index(policies, solver):
    own = pd.DataFrame({"we": [1, -1, 0, 0]}, ["west", "east", "south", "north"])
    model = relfit.glm("score ~ region", policies, contrasts={"region": own}, solver=solver)
    by_hand = relfit.lm("score ~ I((region == 'west') - (region == 'east'))", policies)
    assert list(model.coef) == ["(Intercept)", "regionwe"]
    assert_allclose(list(model.coef.values()), list(by_hand.coef.values()), rtol=1e-6)


def test_nested_models_with_a_subset_are_compared_on_its_rows(policies):
    small, large = (
        relfit.lm(f, policies, subset="1:200") for f in ("score ~ w", "score ~ ordered(w)")
    )
    same = relfit.anova(*(relfit.lm(m.formula, policies[:200]) for m in (small, large)))
    assert_allclose(relfit.anova(small, large)["p_value"], same["p_value"])
    with pytest.raises(relfit.Error, match="same rows"):
        relfit.anova(relfit.lm("score ~ w", policies, subset="201:400"), large)


def test_start_may_be_another_fits_coefficients(policies):
    options = {"formula": "claims ~ x + months + age", "data": policies, "family": "poisson"}
    model = relfit.glm(**options)
    again = relfit.glm(**options, start=model.coef)
    assert_allclose(again.predict(), model.predict())
    assert again._result.info.iterations == 2 < model._result.info.iterations


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"subset": "w"}, "must be a condition"),
        ({"subset": "age > 200"}, "no rows in the subset age > 200"),
        ({"subset": "aeg > 2"}, "Did you mean 'age'"),
        ({"subset": [True]}, "R expression"),
        ({"subset": "c(1, 1, 2)"}, "repeats a row"),
        ({"weights": "x"}, "must not be negative"),
        ({"weights": "1 / w0"}, "infinite"),
        ({"weights": "valeu"}, "Did you mean 'value'"),
        ({"contrasts": {"x": "contr.sum"}}, "no factor here"),
        ({"contrasts": {"region": "contr.summ"}}, "contr.sum"),
        ({"contrasts": {"region": np.eye(3)}}, "a row for each level"),
        ({"variance": "mu"}, "belongs to family='quasi'"),
        ({"family": "quasi", "variance": "mu^4"}, r"mu\^3"),
        ({"start": [0, 0]}, "each of the 5 columns"),
        ({"start": [0, 0, 0, 0, np.inf]}, "finite"),
        ({"start": [0] * 5, "lambda_": 1}, "unpenalised IRLS"),
    ],
)
def test_bad_arguments(policies, options, message):
    with pytest.raises(relfit.Error, match=message):
        relfit.glm("score ~ region + x", policies, **options)
