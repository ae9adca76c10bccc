import numpy as np
from numpy.testing import assert_allclose

import relfit
from relfit.regression.inference import robust


def test_robust_errors_of_a_cubic_in_years_equal_those_of_a_centred_one(policies):
    raw, centred = (
        relfit.lm(f"trend ~ poly({year}, 3, raw = TRUE)", policies).robust(cluster_by="agent")
        for year in ("year", "year - 2010")
    )
    assert_allclose(raw.predict_se(), centred.predict_se(), rtol=1e-6)


def test_clusters_summed_over_many_passes_give_the_same_errors(policies, monkeypatch):
    model = relfit.glm("claims ~ age + months + region", policies, family="poisson")
    at_once = model.robust("HC1", cluster_by="agent")
    monkeypatch.setattr(robust, "_CLUSTER_SUMS_PER_PASS", 30)
    assert_allclose(model.robust("HC1", cluster_by="agent").vcov(), at_once.vcov())
    assert "robust, HC1, in 25 clusters by agent" in at_once.summary()


def test_lm_intervals_use_t():
    bounds = relfit.lm("y ~ 1", {"y": [1, 3]}).confint().to_pylist()[0]
    assert_allclose(
        [bounds["lower"], bounds["upper"]], 2 + np.tan(np.pi * np.array([-0.475, 0.475]))
    )


def test_rounding_noise_is_not_significant():
    x = np.random.default_rng(0).normal(size=30)
    tests = relfit.lm("y ~ x", {"x": x, "y": np.full(30, 3.0)}).tidy().to_pylist()[1]
    assert not tests["p_value"] < 0.05
