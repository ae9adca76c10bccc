import numpy as np
import pytest
from numpy.testing import assert_allclose

import relfit


def test_predict_keeps_every_row(policies):
    model = relfit.glm("claims ~ gap + cover + offset(log(exposure))", policies, family="poisson")
    a, b, c = model.coef.values()
    by_hand = policies.exposure * np.exp(a + b * policies.gap + c * (policies.cover == "full"))
    assert by_hand.isna().any()
    assert_allclose(model.predict(), by_hand)
    assert_allclose(model.predict(policies.drop(columns="claims"), type="link"), np.log(by_hand))
    assert model.predict(policies[:0]).shape == (0,)
    assert np.isnan(model.predict(policies.assign(gap=np.nan))).all()


def test_an_unseen_level_is_an_error_unless_training_itself_dropped_it(policies):
    policies.loc[1, ["region", "score"]] = "island", np.nan
    policies.loc[2, "score"] = np.nan
    model = relfit.lm("score ~ region", policies)
    assert np.flatnonzero(np.isnan(model.predict())).tolist() == [1]
    with pytest.raises(relfit.Error, match=r"'region'.*'island'"):
        model.predict(policies)


def test_an_infinite_input_spoils_its_own_prediction_alone(policies):
    model = relfit.glm("claims ~ x + offset(log(exposure))", policies, family="poisson")
    predictions = model.predict({"x": [0, 0], "exposure": [1, 0]})
    assert_allclose(predictions, [np.exp(model.coef["(Intercept)"]), np.nan])


def test_text_in_training_stays_text_in_a_file_read_with_options(tmp_path):
    model = relfit.lm("y ~ zip", {"zip": ["01067", "01067", "1067"], "y": [1, 3, 10]})
    (tmp_path / "new.csv").write_text("zip;note\n01067;a\n1067;b\n")
    assert_allclose(model.predict(relfit.read(tmp_path / "new.csv", sep=";")), [2, 10])


def test_an_unseen_level_that_looks_like_a_known_one_shows_the_difference():
    model = relfit.lm("y ~ region", {"region": ["Nord", "Nord", "S\u00fcd"], "y": [1, 3, 10]})
    with pytest.raises(relfit.Error, match=r"It saw 'S\\xfcd', and this is 'S\\xfcd\\xa0'"):
        model.predict({"region": ["S\u00fcd\u00a0"]})
