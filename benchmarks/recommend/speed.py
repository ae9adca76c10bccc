"""Time `blend` and ISGD beside Alpenglow and River, each on one thread.

The libraries rank items differently, so recall is reported, and not compared between them.
"""

import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from river import optim, reco

import relfit
from benchmarks import data
from benchmarks.common import outside, record
from tests.recommend import streams
from tests.recommend.helpers import part

REPEATS = 3
RIVER_SAMPLES = 50
MODELS = {"disgd": "relfit ISGD", "blend": "relfit `blend`"}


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


def alpenglow(stream, mode):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "events.csv")
        pd.DataFrame(stream).to_csv(path, index_label="time")
        return outside("alpenglow", "alpenglow_isgd.py", path, mode)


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


def named_streams():
    for model in MODELS:
        small = streams.generate(streams.still, 100)
        calls(small, model), evaluated(small, model)  # Loads the kernels.
    generated = streams.generate(streams.tastes, 100_000, items=2500)
    return {"2,500 items": generated, "MovieLens": data.ratings()}


def rates():
    yield "stream", "task", "learner", "events a second", "× Alpenglow", "recall@10"
    for name, stream in named_streams().items():
        events = len(stream["user"])
        hits = {"Alpenglow": min(alpenglow(stream, "hits") for _ in range(REPEATS))}
        lists = {"Alpenglow": alpenglow(stream, "lists")}
        assert lists["Alpenglow"][1] == hits["Alpenglow"][1]
        for model, who in MODELS.items():
            hits[who] = min(evaluated(stream, model) for _ in range(REPEATS))
            lists[who] = calls(stream, model), served(stream, model)[0]
            assert lists[who][1] == hits[who][1]
        lists["River"] = river(stream), None
        for work, runs in ("hits", hits), ("lists", lists):
            for who, (seconds, recall) in runs.items():
                speed = f"{events / seconds:,.0f}", f"{runs['Alpenglow'][0] / seconds:.3g}"
                yield name, work, who, *speed, "" if recall is None else f"{recall:.4f}"
        peer = {"peer": "Alpenglow", "theirs": hits["Alpenglow"][0] / events}
        for model, who in MODELS.items():
            record(f"{model} {name}", ours=hits[who][0] / events, **peer)


def latencies():
    yield "stream", "model", "`recommend`, median µs", "99%", "`learn_one`, median µs", "99%"
    for name, stream in named_streams().items():
        for model in MODELS:
            micros = np.percentile(served(stream, model)[1], [50, 99], axis=0).T.ravel() * 1e6
            yield name, f"`{model}`", *(f"{value:.1f}" for value in micros)


def serial_shares(events=300_000, splits=16):
    """The processor's time outside the shards' calls, which alone run side by side."""
    stream = streams.generate(streams.tastes, events, users=events // 20, items=events // 100)
    yield "model", "job", "µs an event", "serial share", f"best speed-up on {splits} cores"
    for model, job in product(MODELS, ("learn", "evaluate")):
        getattr(relfit.Recommender(model=model, splits=2), job)(part(stream, 0, 100))
        rec = relfit.Recommender(model=model, splits=splits, threads=1)
        calls, spent = rec._grid._shards, []

        def timed_apart(function, arguments, each=calls.change_each, spent=spent):
            answers, seconds = {}, []
            for row, own in arguments.items():
                start = time.process_time()
                answers |= each(function, {row: own})
                seconds.append(time.process_time() - start)
            spent.append((sum(seconds), max(seconds)))
            return answers

        calls.change_each, start = timed_apart, time.process_time()
        getattr(rec, job)(stream)
        whole, (shards, slowest) = time.process_time() - start, np.sum(spent, axis=0)
        serial = whole - shards
        speed_up = f"{whole / (serial + slowest):.1f}"
        yield (
            f"`{model}`",
            f"`{job}`",
            f"{whole / events * 1e6:.1f}",
            f"{serial / whole:.0%}",
            speed_up,
        )
