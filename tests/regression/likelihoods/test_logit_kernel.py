"""The compiled logit, against SciPy's functions."""

import numpy as np
import pytest
from scipy.special import expit, log_expit

from relfit.regression.likelihoods.families import make_family
from relfit.regression.likelihoods.glm import GlmLikelihood

LOGIT = GlmLikelihood(make_family("binomial"), compiled=True)


@pytest.mark.parametrize("weighted", [False, True])
def test_working_values_keep_their_digits(weighted):
    random, eta = np.random.default_rng(0), np.linspace(-29.9, 29.9, 1501)
    y, prior = 1.0 * (random.random(1501) < expit(eta)), random.random(1501) ** weighted
    deviance, weights, scores = LOGIT.working(y, prior if weighted else None, eta)
    assert deviance == pytest.approx(-2 * prior @ log_expit(eta * (2 * y - 1)), rel=1e-13)
    assert weights == pytest.approx(prior * expit(eta) * expit(-eta), rel=1e-13, abs=0)
    assert scores == pytest.approx(prior * (y - expit(eta)), abs=1e-15)


@pytest.mark.parametrize(("y", "eta"), [(0.5, 1.0), (1.0, 40.0), (0.0, np.nan)])
def test_other_rows_are_left_to_the_family(y, eta):
    rows = np.append(np.ones(600), y), None, np.append(np.zeros(600), eta)
    np.testing.assert_equal(tuple(LOGIT.working(*rows)), tuple(LOGIT.family.working(*rows)))
