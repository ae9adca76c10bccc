"""The merged recall@10 of `blend`, beside the best decayed popularity in hindsight."""

import matplotlib
import numpy as np

import relfit
from benchmarks import data
from benchmarks.common import IMAGES
from tests.recommend import streams

HALF_LIVES = [*(2.0**power for power in range(4, 16)), np.inf]
EVENTS = 50_000
SEEDS = (11, 12, 13)


def compared(stream):
    blends = [relfit.Recommender(splits=splits).evaluate(stream) for splits in (1, 2)]
    decayed = max(streams.decayed_popularity(stream, half_life) for half_life in HALF_LIVES)
    isgd = relfit.Recommender(model="disgd").evaluate(stream).recall
    return blends[0].recall, blends[1].recall, decayed, blends[0].popularity, isgd


def recalls():
    movies = data.ratings()
    yield "stream", "`blend`", "on 2 × 2", "best decayed popularity", "popularity", "ISGD"
    yield "MovieLens", *(f"{recall:.4f}" for recall in compared(movies))
    for kind in streams.KINDS:
        runs = [compared(streams.generate(kind, EVENTS, seed)) for seed in SEEDS]
        yield kind.__name__.replace("_", " "), *(f"{x:.4f}" for x in np.mean(runs, axis=0))
    matplotlib.use("Agg")
    figure = relfit.Recommender(splits=2).evaluate(movies).plot()
    figure.savefig(IMAGES / "blend-recall.png", dpi=100)
