import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import relfit


def values(model):
    return np.array(list(model.coef.values()))


@pytest.mark.parametrize(
    ("family", "intercept"),
    [("gaussian", 3), ("poisson", math.log(3)), ("Gamma", 1 / 3), ("inverse.gaussian", 1 / 9)],
)
def test_a_constant_response_fits(policies, family, intercept):
    model = relfit.glm("y ~ x + cover", policies.assign(y=3), family=family)
    assert model.converged
    assert_allclose(values(model), [intercept, 0, 0], atol=1e-12)
    assert "Coefficients" in model.summary()


@pytest.mark.parametrize(("family", "y"), [("binomial", 0), ("binomial", 1), ("poisson", 0)])
def test_a_constant_response_at_the_edge_fits_and_warns(policies, family, y):
    with pytest.warns(relfit.FitWarning, match="separation"):
        model = relfit.glm("y ~ x", policies.assign(y=y), family=family)
    assert_allclose(model.predict(), y, atol=1e-8)


def test_a_log_link_starts_although_a_response_is_zero():
    model = relfit.glm("y ~ g", {"g": list("aabb"), "y": [0, 2, -1, 7]}, link="log")
    assert_allclose(values(model), [0, math.log(3)], atol=1e-9)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
@pytest.mark.parametrize("family", ["gaussian", "Gamma", "inverse.gaussian", "quasipoisson"])
def test_the_unit_of_the_response_moves_the_intercept_alone(policies, family, scale):
    fits = [
        relfit.glm(f"I(cost * {unit}) ~ x + cover", policies, family=family, link="log")
        for unit in (1, scale)
    ]
    assert_allclose(values(fits[1]) - values(fits[0]), [math.log(scale), 0, 0], atol=1e-7)


def test_a_factor_response_of_many_levels_warns(policies):
    with pytest.warns(relfit.FitWarning, match="'east' counts as failure"):
        model = relfit.glm("region ~ 1", policies, family="binomial")
    assert_allclose(model.predict(), (policies.region != "east").mean())
