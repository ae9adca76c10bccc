from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import relfit
from relfit.regression.matrix import duplicates, operator
from relfit.regression.solvers import irls


@pytest.fixture(scope="module")
def tariff():
    random, n = np.random.default_rng(0), 60_000
    data = pd.DataFrame(
        {
            "area": random.choice(list("abc"), n),
            "age": random.integers(0, 4, n),
            "exposure": random.choice([0.5, 1], n),
            "w": random.integers(0, 3, n),
        }
    )
    data["claims"] = random.poisson(random.gamma(2, 0.2 + 0.1 * data.age) * data.exposure)
    return data


@pytest.mark.parametrize("limit", ["1GB", 1])
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("claims ~ area * age + offset(log(exposure))", {"family": "poisson", "weights": "w"}),
        ("claims ~ area + I(age + 2000) + I((age + 2000)^2)", {"family": "negative.binomial"}),
        ("cbind(claims, w) ~ area + age", {"family": "binomial"}),
        ("I(claims + 1) ~ area + age", {"family": "Gamma", "weights": "exposure"}),
    ],
)
def test_counting_repeats_changes_no_result(tariff, monkeypatch, formula, options, limit):
    def results():
        m = relfit.glm(formula, tariff, memory_limit=limit, **options)
        tables = m.tidy()["estimate"], m.tidy()["std_error"], m.drop1()["deviance"]
        measures = [m.deviance, m.null_deviance, m.aic, m.dispersion, m.nobs]
        return np.concatenate([*tables, measures, m.robust().tidy()["std_error"]])

    original, merged = duplicates.count_duplicates, []

    def watched(blocks):
        original(blocks)
        merged.append(len(blocks.digest) == 1)

    monkeypatch.setattr(duplicates, "count_duplicates", watched)
    counted = results()
    assert merged
    assert all(merged)
    monkeypatch.setattr(operator, "NUMBA_MIN_ROWS", 10**9)
    assert_allclose(counted, results(), rtol=1e-7)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.tuples(st.sampled_from([0.0, 1.0, 0.1]), st.integers(0, 2)), min_size=1))
def test_the_first_of_equal_rows_carries_their_count(rows):
    values, codes = (np.array([column]) for column in zip(*rows, strict=True))
    fields, ones = (values.view(np.uint64),), np.ones(len(rows), np.int32)
    copies = duplicates._count_copies(fields, codes.astype(np.int32), ones)
    counts = Counter(rows)
    assert copies.tolist() == [counts.pop(row, 0) for row in rows]


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_a_long_tables_unchecked_last_step_keeps_the_numbers(tariff, monkeypatch, family):
    def fits():
        responses = (f"I(claims > {k})" for k in range(4))
        formulas = (f"{y} ~ area * age + {more}" for y in responses for more in ("w", "exposure"))
        return [relfit.glm(formula, tariff, family=family) for formula in formulas]

    checked = fits()
    monkeypatch.setattr(irls, "_UNCHECKED_STEP_MIN_ROWS", 0)
    pairs = list(zip(fits(), checked, strict=True))
    assert any(a._result.info.iterations < b._result.info.iterations for a, b in pairs)
    for a, b in pairs:
        assert_allclose(a.tidy()["estimate"], b.tidy()["estimate"], rtol=1e-9)
        assert_allclose(a.tidy()["std_error"], b.tidy()["std_error"], rtol=1e-6)
