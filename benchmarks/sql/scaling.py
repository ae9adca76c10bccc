"""An estimate of a step's time on many workers, from a dry run that schedules it on them."""

from functools import partial

import relfit
from benchmarks.common import timed
from benchmarks.sql import sharded_text, wide
from relfit.tensor.sharding.dry_run import dry_run

BYTES_A_SECOND = 10e9 / 8
FIRST, STEPS = 1, 3
_text = partial(sharded_text.define, documents=sharded_text.DOCUMENTS)
MODELS = {
    "network, 16,384 hidden units": (partial(wide.define, hidden=16_384), "FROM loss[$step]"),
    "Word2Vec, 10,000 dimensions": (
        partial(_text, model="Word2Vec", width=10_000),
        "FROM loss[$step]",
    ),
    "LDA, 50,000 topics": (
        partial(_text, model="LDA", width=50_000),
        "SELECT count(*) FROM drawn[$step]",
    ),
}


def _for_a_step(measure):
    """The difference between two lengths of run leaves the set-up out."""
    _, short, long = map(measure, (FIRST, FIRST, FIRST + STEPS))
    return [(b - a) / STEPS for a, b in zip(short, long, strict=True)]


def _scheduled(define, query, workers):
    """The driver's seconds and the bytes between workers in a step, and the workers with tasks."""
    with relfit.connect(memory_limit="400MB") as db:
        define(db)
        backend, used = db._engine.sharded, set()
        backend.tasks.group.size, backend.tasks.group.ranks = workers, range(workers)

        def measure(step):
            with dry_run(backend) as tasks:
                tasks.group.run = lambda jobs: used.update(jobs) or {}
                tasks.fetch = partial(tasks.fetch, are_numbers=True)  # Totals are made up too.
                return timed(db.sql, query, {"step": step})[0], tasks.traffic["between workers"]

        return *_for_a_step(measure), len(used)


def _on_one_thread(define, query):
    with relfit.connect(threads=1) as db:
        define(db)
        return _for_a_step(lambda step: timed(db.sql, query, {"step": step})[:1])[0]


def estimates():
    yield (
        *("model", "s a step on one thread", "workers", "with tasks", "MB moved a step"),
        *("driver's s", "estimated speed-up"),
    )
    for name, model in MODELS.items():
        alone = _on_one_thread(*model)
        for workers in 4, 16, 100:
            driver, moved, used = _scheduled(*model, workers)
            seconds = driver + (alone + moved / BYTES_A_SECOND) / used
            figures = f"{moved / 1e6:,.0f}", f"{driver:.2f}", f"{alone / seconds:.1f}"
            yield name, f"{alone:.2f}", workers, used, *figures
