"""The README's table and plot, and the lower bounds, from the other benchmarks' results."""

import json
from typing import NamedTuple

from matplotlib.figure import Figure

from benchmarks.common import FOLDER, IMAGES, Missing

TASKS = {
    "flights": "logistic regression, 327,346 flights",
    "5M": "logistic regression, 5M rows",
    "lasso": "lasso path, 200,000 × 200",
    "small network": "network training step in SQL, 784-256-256-10",
    "large network": "network training step in SQL, 4096-4096-4096-10",
    "word2vec 100": "Word2Vec in SQL, 100 dimensions",
    "word2vec 1000": "Word2Vec in SQL, 1,000 dimensions",
    "lda 20": "LDA in SQL, 20 topics",
    "lda 100": "LDA in SQL, 100 topics",
    "lda 1000": "LDA in SQL, 1,000 topics",
    "blend 2,500 items": "default recommender, per event, 2,500 items",
    "blend MovieLens": "default recommender, per event, MovieLens",
    "disgd 2,500 items": "ISGD recommender, per event, 2,500 items",
    "disgd MovieLens": "ISGD recommender, per event, MovieLens",
}


class Result(NamedTuple):
    """Times are in seconds. `floor` is that of the part that `bound` names, run without relfit."""

    task: str
    ours: float
    peer: str
    theirs: float
    bound: str | None = None
    floor: float | None = None

    @property
    def speed(self):
        return self.theirs / self.ours


def _results():
    for name, task in TASKS.items():
        if not (path := FOLDER / f"{name}.json").exists():
            raise Missing(f"a result for {task}")
        yield Result(task, **json.loads(path.read_text()))


def _rounded(value):
    """Two digits, which is all that timings on a shared host support."""
    return f"{value:#.2g}".rstrip(".") if value < 99.5 else f"{float(f'{value:.2g}'):,.0f}"


def _duration(seconds):
    scale, unit = (1, "s") if seconds >= 0.05 else (1e3, "ms") if seconds >= 1e-4 else (1e6, "µs")
    return f"{_rounded(seconds * scale)} {unit}"


def _plot(results):
    """On a log scale, so that a loss is as long as a win by the same factor."""
    figure = Figure((8.5, 0.3 * len(results) + 0.7), layout="constrained")
    axes = figure.add_subplot(xscale="log")
    speeds = [each.speed for each in results]
    colours = ["#2b6cb0" if speed >= 1 else "#c05621" for speed in speeds]
    lengths = [speed - 1 for speed in speeds]
    bars = axes.barh([each.task for each in results], lengths, 0.6, left=1, color=colours)
    axes.bar_label(bars, [f"{_rounded(each.speed)}× {each.peer}" for each in results], padding=4)
    axes.axvline(1, color="#555555", linewidth=0.8)
    ticks = [1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 8]
    axes.set_xticks(ticks, ["1/8", "1/4", "1/2", "1", "2", "4", "8"])
    axes.minorticks_off()
    axes.set_xlim(min(speeds) / 9, max(speeds) * 9)
    axes.set_xlabel("relfit's relative speed: slower to the left of 1, faster to the right")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(IMAGES / "speed.png", dpi=100)


def speeds():
    results = list(_results())
    yield "task", "relfit", "fastest other library", "relative speed"
    for each in results:
        peer = f"{each.peer}, {_duration(each.theirs)}"
        yield each.task, _duration(each.ours), peer, f"{_rounded(each.speed)}×"
    _plot(results)


def bounds():
    yield "task", "bound by", "that part alone", "relfit takes"
    for each in _results():
        if each.bound:
            ratio = f"{_rounded(each.ours / each.floor)}× that"
            yield each.task, each.bound, _duration(each.floor), ratio
