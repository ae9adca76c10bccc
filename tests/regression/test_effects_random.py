"""Seeded random panels against Fisher scoring on dummies, and separation against a linear program.

The panels have singletons, disconnected markets, nested effects, weights of zero and offsets.
"""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

import relfit

# For eta: the mean, its derivative and the variance. Then the ends that only infinity reaches.
FAMILIES = {
    "gaussian": (lambda eta: (eta, 1 + 0 * eta, 1 + 0 * eta), []),
    "quasipoisson": (lambda eta: (np.exp(eta),) * 3, [0]),
    "quasibinomial": (lambda eta: (p := special.expit(eta), p * (1 - p), p * (1 - p)), [0, 1]),
    "Gamma": (lambda eta: (mu := np.exp(eta), mu, mu**2), []),
}


def random_panel(family, count, seed):
    random, names = np.random.default_rng([seed, count]), list("abcd"[:count])
    rows = int(random.integers(150, 300))
    market = random.integers(random.choice([1, 3]), size=rows)
    data = pd.DataFrame({"a": (25 * random.random(rows) ** 3).astype(int) + 100 * market})
    for name, levels in zip(names[1:], (12, 3, 2), strict=False):
        moves = random.random(rows) < (0.2 if name == "b" else 1)
        data[name] = np.where(moves, random.integers(levels, size=rows), data.a % levels)
        data[name] += 100 * market
    effects = sum(random.normal(0, 0.5, 400)[data[name]] for name in names)
    data["x"], data["o"] = random.normal(effects), random.normal(0, 0.3, rows)
    data["w"] = np.exp(random.normal(0, 0.5, rows)) * (random.random(rows) > 0.03)
    data["cluster"] = data.a // 2
    eta = 0.3 * data.x + effects + data.o
    data["y"] = {
        "gaussian": random.normal(eta),
        "quasipoisson": random.poisson(np.exp(eta - 0.5)),
        "quasibinomial": random.binomial(2, special.expit(eta)) / 2,
        "Gamma": random.gamma(3, np.exp(eta) / 3),
    }[family]
    return data, names


def dummies(data, names):
    return np.hstack([pd.get_dummies(data[name]).to_numpy(float) for name in names])


def separated(x, y, ends):
    """The most rows that some x b moves towards their ends, while it moves no other row."""
    found = np.isin(y, ends)
    if not (count := found.sum()):
        return found
    towards, width = x[found] * (2 * y[found, None] - 1), x.shape[1]
    program = optimize.linprog(
        np.append(np.zeros(width), -np.ones(count)),
        A_ub=np.hstack([-towards, np.eye(count)]),
        b_ub=np.zeros(count),
        A_eq=np.pad(x[~found], ((0, 0), (0, count))),
        b_eq=np.zeros(len(y) - count),
        bounds=[(None, None)] * width + [(0, 1)] * count,
    )
    found[found.copy()] = program.x[width:] > 0.5
    return found


def kept_rows(data, names, ends):
    kept, before = data[data.w > 0], None
    while len(kept) != before:
        before = len(kept)
        for pair in combinations(names, min(2, len(names))):
            kept = kept[~separated(dummies(kept, pair), kept.y.to_numpy(), ends)]
    return kept


def fit_with_dummies(data, names, rules):
    """The slope of x, its plain, HC1 and clustered errors, the degrees of freedom, and eta."""
    vectors, lengths, _ = np.linalg.svd(dummies(data, names), full_matrices=False)
    x = np.column_stack([data.x, vectors[:, lengths > 1e-9]])
    y, w, offset = data[["y", "w", "o"]].to_numpy(float).T
    beta, (rows, rank) = np.zeros(x.shape[1]), x.shape
    for _ in range(1000):
        mu, slope, variance = rules(x @ beta + offset)
        scores = w * (y - mu) * slope / variance
        bread = np.linalg.inv(x.T @ (x * (w * slope**2 / variance)[:, None]))
        step = bread @ (scores @ x)
        if (size := np.abs(x @ step).max()) < 1e-10:
            break
        beta += 0.7 * step / max(1, size)
    assert size < 1e-10
    influence, df = x @ bread[0] * scores, rows - rank
    clustered = pd.Series(influence, data.index).groupby(data.cluster).sum()
    variances = [
        bread[0, 0] * np.sum(w * (y - mu) ** 2 / variance) / df,
        influence @ influence * rows / df,
        clustered @ clustered * len(clustered) / (len(clustered) - 1) * (rows - 1) / df,
    ]
    return beta[0], np.sqrt(variances), df, x @ beta + offset


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("count", [1, 2, 3, 4])
@pytest.mark.parametrize("family", FAMILIES)
def test_it_is_the_fit_with_dummies_on_the_rows_kept(family, count, seed):
    (data, names), (rules, ends) = random_panel(family, count, seed), FAMILIES[family]
    kept = kept_rows(data, names, ends)
    slope, errors, df, eta = fit_with_dummies(kept, names, rules)
    options = {"weights": "w", "threads": 1 + seed, "link": "log" if family == "Gamma" else None}
    model = relfit.glm(f"y ~ x + offset(o) | {' + '.join(names)}", data, family=family, **options)
    assert (model.nobs, model.df_residual) == (len(kept), df)
    assert model.coef["x"] == pytest.approx(slope, rel=1e-6)
    fits = model, model.robust("HC1"), model.robust("HC1", cluster_by="cluster")
    assert [fit.tidy()["std_error"][0].as_py() for fit in fits] == pytest.approx(errors, rel=1e-6)
    predicted = pd.Series(model.predict(type="link"))
    assert predicted[kept.index].to_numpy() == pytest.approx(eta, abs=1e-6)
    assert predicted[data.w > 0].drop(kept.index).isna().all()


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_a_thin_market_converges_alike_in_one_partition_and_in_many(family, tmp_path):
    """Few workers move, so many firms hang on one row whose response is at an end."""
    random, worker = np.random.default_rng(0), np.repeat(np.arange(12_000), 6)
    moved, x = random.random(len(worker)) < 0.04, random.normal(size=len(worker))
    firm = np.where(moved, random.integers(3_000, size=len(worker)), worker // 4)
    y = random.poisson(np.exp(0.3 * x - 1)).clip(max=1 if family == "binomial" else None)
    data = pd.DataFrame({"worker": worker, "firm": firm, "x": x, "y": y})
    data.sample(frac=1, random_state=0).to_parquet(tmp_path / "t.parquet", row_group_size=6_000)
    whole = relfit.glm("y ~ x | worker + firm", data, family=family, threads=1)
    parted = relfit.glm(whole.formula, tmp_path / "t.parquet", family=family, threads=3)
    assert (parted.nobs, parted.df_residual) == (whole.nobs, whole.df_residual)
    mu = whole.predict()
    assert parted.predict(data) == pytest.approx(mu, rel=1e-6, nan_ok=True)
    scores = np.nan_to_num(y - mu)
    assert abs(scores @ x) < 1e-6
    assert max(np.abs(np.bincount(level, scores)).max() for level in (worker, firm)) < 1e-6
