"""examples/network.sql on workers and under a memory limit, and the text models at their widest."""

from itertools import pairwise

import corpus
import lda
import network
import numpy as np
import pyarrow as pa
import word2vec

import relfit
from benchmarks import data
from benchmarks.common import THREADS, peak, timed
from benchmarks.sql.network import by_sql, by_torch
from benchmarks.sql.text import documents as as_lists

BATCH, BLOCK, INPUTS, RATE = 256, 1024, 4096, 0.0002
# The weights are drawn where they will lie, so no process ever holds them all.
DRAWN = """
CREATE OR REPLACE TABLE W[0][j:1...$layers] (ROW, COL, MAT) AS
SELECT ROW, COL, float32(normal_matrix(height, width, j, ROW, COL) * scale)
FROM grid WHERE LAYER = j
"""


def examples():
    random = np.random.default_rng(0)
    inputs = random.standard_normal((BATCH, INPUTS), np.float32)
    return inputs, np.eye(10, dtype=np.float32)[random.integers(0, 10, BATCH)]


def define(db, hidden):
    """Returns the bytes of the weights."""
    shapes = list(pairwise([INPUTS, hidden, hidden, 10]))
    layers = [(np.zeros((1, 1), np.float32), np.zeros(n, np.float32)) for _, n in shapes]
    network.define(db, layers, *examples(), batch=BATCH, block=BLOCK, rate=RATE)
    grid = [
        (j, row, col, BLOCK, min(BLOCK, n), np.sqrt(2 / m))
        for j, (m, n) in enumerate(shapes, 1)
        for row in range(m // BLOCK)
        for col in range(-(-n // BLOCK))
    ]
    names = ["LAYER", "ROW", "COL", "height", "width", "scale"]
    db.register("grid", pa.table(list(zip(*grid, strict=True)), names))
    db.sql(DRAWN, {"layers": 3})
    return sum(4 * m * n for m, n in shapes)


def memory(hidden=16_384, limit="400MB", steps=4):
    """One process runs last, since the driver's peak can only rise."""
    yield "on", "seconds", "first loss", "last", "workers' peaks, MB", "driver's"
    with relfit.Cluster(workers=4) as cluster:
        for where, options in ("4 workers", {"cluster": cluster}), ("one process", {}):
            with relfit.connect(memory_limit=limit, **options) as db:
                define(db, hidden)
                seconds, losses = timed(db.sql, f"EXECUTE (FOR i IN 0...{steps}: FROM loss[i])")
            first, *_, last = (f"{loss:.4f}" for loss in losses["cross_entropy"].to_pylist())
            workers = ", ".join(f"{peak(each.pid):,.0f}" for each in cluster.workers if options)
            yield where, f"{seconds:.0f}", first, last, workers, f"{peak():,.0f}"


def step_time(run, steps):
    """The difference between two lengths of run leaves the set-up out."""
    run(1)
    return (timed(run, 1 + steps)[0] - timed(run, 1)[0]) / steps


def widths():
    def row(hidden, cluster):
        steps, times = max(3, 2**16 // hidden // 2), []
        for options in {}, {"cluster": cluster}:
            with relfit.connect(**options) as db:
                size = define(db, hidden)
                db.sql("MATERIALIZE W[0][1...3]")
                times.append(step_time(lambda steps: by_sql(db, steps), steps))
        problem = network.initial_layers([INPUTS, hidden, hidden, 10]), *examples(), BATCH, RATE
        times.append(step_time(lambda steps: by_torch(*problem, steps), steps))
        figures = (f"{1000 * each:,.0f}" for each in times)
        return f"{hidden:,}", f"{size / 1e6:,.0f}", *figures, f"{times[1] / times[0]:.2f}"

    with relfit.Cluster(workers=2, stragglers=0) as cluster:
        tools = "one process, ms a step", "2 workers", "PyTorch"
        yield "hidden units", "weights, MB", *tools, "workers ÷ one process"
        yield from (row(hidden, cluster) for hidden in (1024, 2048, 4096, 8192, 16_384))


def _on_part(path, documents, skip_top):
    """A connection with the tokens of the first documents, and those as lists for a peer."""
    db = relfit.connect()
    corpus.load(db, path, skip_top=skip_top)
    db.sql("DELETE FROM tokens WHERE doc >= $n", {"n": documents})
    return db, as_lists(db)


def word2vec_row(path, dimensions):
    from gensim.models import Word2Vec

    db, texts = _on_part(path, 1000, 0)
    with db:
        last = word2vec.define(db, dimensions=dimensions)
        own = step_time(lambda n: db.sql(f"SELECT count(*) FROM U[{n}]"), last - 1)
    model = Word2Vec(vector_size=dimensions, sg=1, negative=5, min_count=1, workers=THREADS)
    model.build_vocab(texts)
    peer, _ = timed(model.train, texts, total_examples=len(texts), epochs=1)
    return f"Word2Vec, {dimensions:,} dimensions", f"{own * last:.1f}", f"gensim, {peer:.1f}"


def lda_row(path, topics):
    import tomotopy

    db, texts = _on_part(path, 1000, 50)
    with db:
        lda.define(db, topics)
        own = step_time(lambda n: db.sql(f"SELECT count(*) FROM drawn[{n}]"), lda.SLICES)
    peer = "tomotopy takes 32,767 topics at most"
    if topics < 2**15:
        model = tomotopy.LDAModel(k=topics, alpha=0.1, eta=0.01, seed=0)
        model.optim_interval = 0
        for text in texts:
            model.add_doc(text)
        model.train(1, workers=THREADS)
        peer = f"tomotopy, {timed(model.train, 2, workers=THREADS)[0] / 2:.1f}"
    return f"LDA, {topics:,} topics", f"{own * lda.SLICES:.1f}", peer


def text():
    yield "model", "relfit, s a pass over 1,000 documents", "peer"
    yield from (word2vec_row(data.speeches(), dimensions) for dimensions in (1000, 3000, 10_000))
    yield from (lda_row(data.speeches(), topics) for topics in (10_000, 50_000))
