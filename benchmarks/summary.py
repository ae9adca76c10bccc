"""The headline table and plot, from what the other benchmarks recorded."""

import json
from types import SimpleNamespace

from matplotlib.figure import Figure

from benchmarks.common import FOLDER, IMAGES, Missing

WORKS = {
    "flights": "logistic regression, 327,346 flights",
    "5M": "logistic regression, 5M rows",
    "lasso": "lasso path, 200,000 × 200",
    "small network": "a training step in SQL, 784-256-256-10",
    "large network": "a training step in SQL, 4096-4096-4096-10",
    "word2vec": "Word2Vec in SQL, 100 dimensions",
    "lda": "LDA in SQL, 1,000 topics",
    "isgd 2,500 items": "ISGD, test and learn an event, 2,500 items",
    "isgd MovieLens": "ISGD, test and learn an event, MovieLens",
}


def _results():
    for name, work in WORKS.items():
        if not (path := FOLDER / f"{name}.json").exists():
            raise Missing(f"a result for {work}")
        yield SimpleNamespace(work=work, **json.loads(path.read_text()))


def _duration(seconds):
    scale, unit = (1, "s") if seconds >= 0.05 else (1e3, "ms") if seconds >= 1e-4 else (1e6, "µs")
    return f"{seconds * scale:#.3g}".rstrip(".") + f" {unit}"


def leads():
    results = list(_results())
    yield "work", "relfit", "the fastest peer", "times as fast"
    for each in results:
        peer = f"{each.peer}, {_duration(each.theirs)}"
        yield each.work, _duration(each.ours), peer, f"{each.theirs / each.ours:.2f}"

    figure = Figure((8, 3.4), layout="constrained")
    axes = figure.add_subplot()
    ratios = [each.theirs / each.ours for each in results]
    bars = axes.barh([each.work for each in results], ratios, 0.6, color="#2b6cb0")
    labels = [f"{ratio:.1f}× {each.peer}" for ratio, each in zip(ratios, results, strict=True)]
    axes.bar_label(bars, labels, padding=4)
    axes.axvline(1, color="#555555", linewidth=0.8, linestyle="--", zorder=0)
    axes.set(xlabel="relfit's speed, where the fastest peer's is 1", xlim=(0, 1.4 * max(ratios)))
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(IMAGES / "speed.png", dpi=100)


def bounds():
    yield "work", "bound by", "that part alone", "relfit takes"
    for each in _results():
        yield each.work, each.bound, _duration(each.floor), f"{each.ours / each.floor:.1f}× that"
