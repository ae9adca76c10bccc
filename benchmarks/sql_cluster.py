"""examples/network.sql on workers and under a memory limit, and the text models at their widest.

    python benchmarks/sql_cluster.py memory|widths
    python benchmarks/sql_cluster.py text TEXT.gz

Peak memory is read from /proc, so this needs Linux.
"""

import os
import re
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
from common import print_table, timed

import relfit

import corpus  # isort: skip
import lda  # isort: skip
import network  # isort: skip
import word2vec  # isort: skip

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


def peak(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024


def memory(hidden=16_384, limit=400_000_000, steps=4):
    """One machine runs last, since the driver's peak can only rise."""
    rows = []
    with relfit.Cluster(workers=4) as cluster:
        for where, options in ("4 workers", {"cluster": cluster}), ("one process", {}):
            with relfit.connect(memory_limit=limit, **options) as db:
                size = define(db, hidden)
                seconds, losses = timed(db.sql, f"EXECUTE (FOR i IN 0...{steps}: FROM loss[i])")
                first, *_, last = losses["cross_entropy"].to_pylist()
                workers = [peak(worker.pid) for worker in cluster.workers] if options else []
                peaks = (
                    ", ".join(f"{x / 1e6:,.0f}" for x in xs)
                    for xs in (workers, [peak(os.getpid())])
                )
                rows.append([where, f"{seconds:.0f}", f"{first:.4f}", f"{last:.4f}", *peaks])
                if options:
                    plan = db.sql("EXPLAIN ANALYZE FROM loss[1]")[0].to_pylist()
    print(f"{size / 1e6:,.0f} MB of weights, a limit of {limit / 1e6:.0f} MB, {steps} steps\n")
    print_table(["on", "seconds", "first loss", "last", "workers' peaks, MB", "driver's"], rows)
    print(*(line for line in plan if re.search("partitioned|moved|^W", line)), sep="\n")


def step_time(run, steps):
    """The difference between two lengths of run leaves the set-up out."""
    run(1)
    return (timed(run, 1 + steps)[0] - timed(run, 1)[0]) / steps


def widths():
    from sql_network import by_sql, by_torch

    def row(hidden, cluster):
        steps, times = max(3, 2**16 // hidden // 2), []
        for options in {}, {"cluster": cluster}:
            with relfit.connect(**options) as db:
                size = define(db, hidden)
                db.sql("MATERIALIZE W[0][1...3]")
                times.append(step_time(lambda steps: by_sql(db, steps), steps))
        problem = network.initial_layers([INPUTS, hidden, hidden, 10]), *examples(), BATCH, RATE
        times.append(step_time(lambda steps: by_torch(*problem, steps), steps))
        return f"{hidden:,}", f"{size / 1e6:,.0f}", *(f"{1000 * each:,.0f}" for each in times)

    with relfit.Cluster(workers=2, stragglers=0) as cluster:
        header = ["hidden units", "weights, MB", "one process, ms a step", "2 workers", "PyTorch"]
        print_table(header, (row(hidden, cluster) for hidden in (1024, 2048, 4096, 8192, 16_384)))


def _on_part(path, documents, skip_top):
    """A connection with the tokens of the first documents, and those as lists for a peer."""
    from sql_text import documents as as_lists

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
    model = Word2Vec(vector_size=dimensions, sg=1, negative=5, min_count=1, workers=2)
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
        model.train(1, workers=2)
        peer = f"tomotopy, {timed(model.train, 2, workers=2)[0] / 2:.1f}"
    return f"LDA, {topics:,} topics", f"{own * lda.SLICES:.1f}", peer


def text(path):
    rows = [word2vec_row(path, dimensions) for dimensions in (1000, 3000, 10_000)]
    rows += [lda_row(path, topics) for topics in (10_000, 50_000)]
    print_table(["model", "relfit, s a pass over 1,000 documents", "peer"], rows)


if __name__ == "__main__":
    {"memory": memory, "widths": widths, "text": text}[sys.argv[1]](*sys.argv[2:])
