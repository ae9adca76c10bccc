"""Time ISGD beside Alpenglow and River, and `blend`, each on one thread.

    python benchmarks/recommend_speed.py RATINGS.parquet ALPENGLOW_PYTHON

For the second: micromamba create -p FOLDER -c conda-forge python=3.9 alpenglow "numpy<2"
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import print_table
from recommend_common import ratings, streams
from river import optim, reco

import relfit

REPEATS = 2
RIVER_SAMPLES = 50


def pairs(stream):
    return list(zip(stream["user"].tolist(), stream["item"].tolist(), strict=True))


def calls(stream, model):
    """Seconds, with a call of `recommend` and one of `learn_one` for each event."""
    rec, events = relfit.Recommender(model=model, threads=1), pairs(stream)
    start = time.perf_counter()
    for user, item in events:
        rec.recommend(user)
        rec.learn_one(user, item)
    return time.perf_counter() - start


def evaluated(stream, model):
    start = time.perf_counter()
    result = relfit.Recommender(model=model, threads=1).evaluate(stream)
    return time.perf_counter() - start, result.recall


def served(stream, model):
    """The recall of the calls, and the seconds of each `recommend` and each `learn_one`."""
    rec, known, hits, seconds = relfit.Recommender(model=model, threads=1), set(), [], []
    for user, item in pairs(stream):
        start = time.perf_counter()
        listed = rec.recommend(user)
        middle = time.perf_counter()
        rec.learn_one(user, item)
        seconds.append((middle - start, time.perf_counter() - middle))
        if user in known:
            hits.append(item in dict(listed))
        known.add(user)
    return np.mean(hits), np.array(seconds)


def alpenglow(stream, python, mode):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "events.csv")
        pd.DataFrame(stream).to_csv(path, index_label="time")
        command = [python, Path(__file__).with_name("recommend_alpenglow.py"), path, mode]
        return tuple(json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout))


def river(stream):
    """Seconds. It learns every event, but lists only at an even sample, which is scaled up."""
    start = optim.initializers.Normal(0, 0.1, seed=0)
    model = reco.FunkMF(n_factors=10, optimizer=optim.SGD(0.05), l2=0.01, initializer=start)
    events, seen, seconds = pairs(stream), {}, 0.0
    stride = len(events) // RIVER_SAMPLES
    for count, (user, item) in enumerate(events):
        own = seen.setdefault(user, set())
        if count % stride == stride // 2:
            start = time.perf_counter()
            model.rank(user, model.i_latents.keys() - own)
            seconds += stride * (time.perf_counter() - start)
        start = time.perf_counter()
        model.learn_one(user, item, 1)
        seconds += time.perf_counter() - start
        own.add(item)
    return seconds


def compare(name, stream, python):
    events, rows, latencies = len(stream["user"]), [], []
    peers = {
        "lists": alpenglow(stream, python, "lists"),
        "hits": min(alpenglow(stream, python, "hits") for _ in range(REPEATS)),
    }

    def add(work, who, seconds, recall):
        shown = "" if recall is None else f"{recall:.4f}"
        ratio = f"{peers[work][0] / seconds:.3g}"
        rows.append([name, work, who, f"{events / seconds:,.0f}", ratio, shown])

    recalls = {}
    for model in ("disgd", "blend"):
        recalls[model], seconds = served(stream, model)
        micros = np.percentile(seconds, [50, 99], axis=0).T.ravel() * 1e6
        latencies.append([name, f"`{model}`", *(f"{value:.1f}" for value in micros)])
    for model, who in (("disgd", "relfit ISGD"), ("blend", "relfit `blend`")):
        add("lists", who, min(calls(stream, model) for _ in range(REPEATS)), recalls[model])
        seconds, recall = min(evaluated(stream, model) for _ in range(REPEATS))
        assert recall == recalls[model]
        add("hits", who, seconds, recall)
    # Alpenglow ranks by u·i, and DISGD by how near that is to 1, so their recalls may differ.
    assert peers["lists"][1] == peers["hits"][1]
    for work, (seconds, recall) in peers.items():
        add(work, "Alpenglow", seconds, recall)
    add("lists", "River", river(stream), None)
    return sorted(rows, key=lambda row: row[1], reverse=True), latencies


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ratings")
    parser.add_argument("python")
    arguments = parser.parse_args()
    for model in ("disgd", "blend"):
        small = streams.generate(streams.still, 100)
        calls(small, model), evaluated(small, model)
    generated = streams.generate(streams.tastes, 100_000, items=2500)
    results = [
        compare("MovieLens", ratings(arguments.ratings), arguments.python),
        compare("2,500 items", generated, arguments.python),
    ]
    header = ["stream", "work", "learner", "events a second", "× Alpenglow", "recall@10"]
    print_table(header, [row for rows, _ in results for row in rows])
    print()
    header = ["stream", "model", "`recommend`, median µs", "99%", "`learn_one`, median µs", "99%"]
    print_table(header, [row for _, rows in results for row in rows])


if __name__ == "__main__":
    main()
