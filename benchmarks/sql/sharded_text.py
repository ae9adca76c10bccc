"""examples/word2vec.sql and lda.sql on workers, and under a memory limit."""

import math
import os
import signal
import threading

import corpus
import lda
import word2vec

import relfit
from benchmarks import data
from benchmarks.common import in_new_process, peak, timed
from relfit.runtime.memory import parse_size

STEPS, DOCUMENTS = 4, 1000
# Each model's tables, and a query that reads every vector.
TABLES = {"Word2Vec": "U[$step], V[$step]", "LDA": "NW[$step], ND[$step], NK[$step]"}
CHECKS = {
    "Word2Vec": "SELECT SUM(inner_product(vec, vec)) FROM U[$step]",
    "LDA": "FROM likelihood[$step]",
}


def tokens_folder(copies):
    """The text's two tables as Parquet files, so that reading it is in no benchmark's peak."""
    folder = data.FOLDER / f"tokens-{copies}"
    if not (folder / "vocabulary.parquet").exists():
        folder.mkdir(exist_ok=True)
        in_new_process(_write_tokens, folder, copies)
    return folder


def _write_tokens(folder, copies):
    with relfit.connect() as db:
        corpus.load(db, data.speeches(copies), min_count=5 * copies)
        for table in "tokens", "vocabulary":
            db.sql(f"COPY {table} TO $path", {"path": str(folder / f"{table}.parquet")})


def define(db, model, width, copies=1, documents=2**31):
    """Returns the bytes of the vectors by word."""
    folder = tokens_folder(copies)
    paths = {table: str(folder / f"{table}.parquet") for table in ("tokens", "vocabulary")}
    db.sql(
        """
        CREATE TABLE vocabulary AS FROM read_parquet($vocabulary);
        CREATE TABLE tokens AS FROM read_parquet($tokens) WHERE doc < $documents
        """,
        paths | {"documents": documents},
    )
    words = db.sql("SELECT count(*) FROM vocabulary")[0][0].as_py()
    if model == "LDA":
        lda.define(db, width)
        return 4 * words * width
    word2vec.define(db, dimensions=width)
    return 8 * words * width


def train(db, model, step):
    return timed(db.sql, f"MATERIALIZE {TABLES[model]}", {"step": step})[0]


def _on_workers(model, width, limit, kill_after=None):
    with (
        relfit.Cluster(workers=4) as cluster,
        relfit.connect(cluster=cluster, memory_limit=limit) as db,
    ):
        nbytes, tasks = define(db, model, width, documents=DOCUMENTS), db._engine.sharded.tasks
        train(db, model, 1)
        if kill_after:
            threading.Timer(kill_after, os.kill, [cluster.workers[1].pid, signal.SIGKILL]).start()
        seconds, moved = train(db, model, 1 + STEPS), tasks.traffic.copy()
        assert bool(tasks.recoveries) == bool(kill_after)
        result = db.sql(CHECKS[model], {"step": 1 + STEPS})[0][0].as_py()
        return nbytes, seconds, moved, max(peak(x.pid) for x in cluster.workers), peak(), result


def wide():
    yield (
        *("model", "MB", "limit", "largest worker's peak, MB", "driver's"),
        *("MB a step between workers", "to and from the driver"),
    )
    for model, unit, width, limit in (
        ("Word2Vec", "dimensions", 10_000, "400MB"),
        ("LDA", "topics", 50_000, "400MB"),
    ):
        results, seconds = [], None
        for own, is_killed in (width // 2, False), (width, False), (width, True):
            nbytes, seconds, moved, worker, driver, result = in_new_process(
                _on_workers, model, own, limit, seconds / 3 if is_killed else None
            )
            assert own < width or nbytes > 2 * parse_size(limit)
            results.append(result)
            by_driver = moved["to workers"] + moved["to the driver"]
            yield (
                f"{model}, {own:,} {unit}" + ", a worker killed" * is_killed,
                *(f"{nbytes / 1e6:,.0f}", limit),
                *(f"{worker:,.0f}", f"{driver:,.0f}"),
                *(
                    f"{moved['between workers'] / STEPS / 1e6:,.0f}",
                    f"{by_driver / STEPS / 1e6:.1f}",
                ),
            )
        assert results[-1] == results[-2]


def _trained_at_length(model, limit):
    with relfit.connect(memory_limit=limit) as db:
        define(db, model, 100, copies=10)
        steps = db.sql("SELECT count(*) // 8000 FROM tokens")[0][0].as_py()
        last = 2 * lda.SLICES if model == "LDA" else steps
        return train(db, model, last), peak(), db.sql(CHECKS[model], {"step": last})[0][0].as_py()


def long():
    yield "job", "`memory_limit`", "seconds", "peak MB", "result"
    for model, job in ("Word2Vec", "an epoch"), ("LDA", "two sweeps"):
        for limit in None, "1GB":
            seconds, most, result = in_new_process(_trained_at_length, model, limit)
            assert math.isfinite(result)
            yield (
                f"{model}, {job}",
                limit or "none",
                f"{seconds:.0f}",
                f"{most:,.0f}",
                f"{result:.7g}",
            )


def two_workers():
    yield "dimensions", "vectors, MB", "one process, ms a step", "2 workers", "time ratio"
    with relfit.Cluster(workers=2, stragglers=0) as cluster:
        for width, steps in (100, 200), (1000, 40), (10_000, 8):
            times = []
            for options in {}, {"cluster": cluster}:
                with relfit.connect(**options) as db:
                    nbytes = define(db, "Word2Vec", width)
                    train(db, "Word2Vec", 2)
                    short = train(db, "Word2Vec", 3)
                    times.append((train(db, "Word2Vec", 4 + steps) - short) / steps)
            figures = (f"{1000 * each:,.0f}" for each in times)
            yield f"{width:,}", f"{nbytes / 1e6:,.0f}", *figures, f"{times[1] / times[0]:.2f}"
