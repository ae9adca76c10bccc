"""The merged recall@10 of `blend`, beside the best decayed popularity in hindsight.

python benchmarks/recommend_recall.py RATINGS.parquet
"""

import argparse

import matplotlib
import numpy as np
from common import IMAGES, print_table
from recommend_common import ratings, streams

import relfit

HALF_LIVES = [*(2.0**power for power in range(4, 16)), np.inf]
EVENTS = 50_000
SEEDS = (11, 12, 13)


def recalls(stream):
    blends = [relfit.Recommender(splits=splits).evaluate(stream) for splits in (1, 2)]
    decayed = max(streams.decayed_popularity(stream, half_life) for half_life in HALF_LIVES)
    isgd = relfit.Recommender(model="disgd").evaluate(stream).recall
    return blends[0].recall, blends[1].recall, decayed, blends[0].popularity, isgd


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ratings")
    movies = ratings(parser.parse_args().ratings)
    rows = {"MovieLens": recalls(movies)}
    for kind in streams.KINDS:
        runs = [recalls(streams.generate(kind, EVENTS, seed)) for seed in SEEDS]
        rows[kind.__name__.replace("_", " ")] = np.mean(runs, axis=0)
    print_table(
        ["stream", "`blend`", "on 2 × 2", "best decayed popularity", "popularity", "ISGD"],
        [[name, *(f"{recall:.4f}" for recall in row)] for name, row in rows.items()],
    )
    matplotlib.use("Agg")
    figure = relfit.Recommender(splits=2).evaluate(movies).plot()
    figure.savefig(IMAGES / "blend-recall.png", dpi=100)


if __name__ == "__main__":
    main()
