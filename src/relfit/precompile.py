"""Small jobs of each kind, which compile the kernels that real jobs need.

They use the public interface alone, so no list of kernels or of their types has to be kept.
"""

import multiprocessing
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import partial
from typing import Any

import numpy as np

from relfit import progress, system
from relfit.kernels import cache
from relfit.recommend import Recommender
from relfit.regression import coxph, glm, glmnet, lm, multinom
from relfit.regression.matrix.operator import NUMBA_MIN_ROWS


def precompile() -> None:
    """Run the jobs, on as many processes as there are cores. Numba compiles on one thread."""
    cache.refuse_read_only()
    workers, spawning = min(len(_JOBS), system.usable_cores()), multiprocessing.get_context("spawn")
    with (
        ProcessPoolExecutor(workers, spawning) as pool,
        progress.task("compiling", len(_JOBS)) as advance,
    ):
        for job in as_completed(pool.submit(_quietly, job) for job in _JOBS):
            job.result()
            advance(1)


def _quietly(job: Callable[[], None]) -> None:
    with warnings.catch_warnings(action="ignore"):
        job()


def _recommend(model: str) -> None:
    numbers = np.arange(600)
    events = {"user": numbers % 20, "item": numbers * numbers % 97, "time": numbers // 40}
    for splits in 1, 2:
        rec = Recommender(model=model, splits=splits).learn(events)
        rec.evaluate({**events, "time": 20 + numbers})
        rec.set_items([{"item": item, "shelf": item % 3} for item in range(100)])
        rec.learn_one(1, 2)
        rec.learn_many([(2, 3), (3, 4)])
        for where in None, {"shelf": 1}:
            rec.recommend(1, where=where)
            rec.recommend("a stranger", where=where)
            rec.recommend_many(where=where)
            rec.similar(4, where=where)
        rec.merge(1, 2)
        rec.forget(3)


def _table() -> dict[str, Any]:
    random, rows = np.random.default_rng(0), NUMBA_MIN_ROWS
    levels = {"a": 3, "b": 4, "firm": 200, "worker": 2_000, "count": 5, "event": 2}
    table = {name: random.integers(count, size=rows) for name, count in levels.items()}
    table |= {name: table[name].astype(str) for name in "ab"}
    return table | {name: random.random(rows) for name in ("x", "y", "w")}


def _fit_glms() -> None:
    table = _table()
    for terms in "a + b", "x + a * b", "x * a + w":
        glm(f"event ~ {terms}", table, family="binomial").robust()
        glm(f"count ~ {terms} + offset(event)", table, family="poisson").predict(table)
        glm(f"count ~ {terms} + offset(event)", table, family="poisson", weights="count")
    lm("y ~ x + factor(worker)", table).summary()
    for family in "gaussian", "binomial":
        glmnet("event ~ x + y + a", table, family=family, lambdas=[0.01, 0.001])
    multinom("a ~ x + y + b", table)
    multinom("a ~ x + y", table)


def _fit_panels() -> None:
    table = _table()
    for effects in "firm", "firm + worker", "firm + worker + a":
        lm(f"y ~ x + b | {effects}", table).robust(cluster_by="firm")
    glm("count ~ x | firm + worker", table, family="poisson").fixed_effects()
    for times in "y, event", "y - w, y, event":
        coxph(f"Surv({times}) ~ x + a + strata(b)", table, cluster_by="firm").summary()


# The longest come first.
_JOBS: list[Callable[[], None]] = [
    partial(_recommend, "blend"),
    _fit_glms,
    partial(_recommend, "disgd"),
    _fit_panels,
]
