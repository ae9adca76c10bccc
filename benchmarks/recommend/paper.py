"""Redraw the three figures of the DISGD paper, under both protocols."""

import time

import matplotlib
from matplotlib import pyplot
from matplotlib.ticker import EngFormatter

import relfit
from benchmarks import data
from benchmarks.common import IMAGES
from tests.recommend import streams

PROTOCOLS = ("owner", "merged")
STARTS = ("random", "shared")
BY_EXTRA = [(1, 0), (2, 0), (2, 1), (2, 2), (2, 6)]
BY_SPLITS = [(1, 0), (2, 0), (4, 0), (8, 0), (50, 0)]


def name(splits, extra):
    return "ISGD" if splits == 1 else f"splits {splits}" + f", extra {extra}" * bool(extra)


def evaluate(stream, grid, init, protocol):
    rec = relfit.Recommender(model="disgd", splits=grid[0], extra=grid[1], init=init)
    return rec.evaluate(stream, protocol=protocol)


def draw_recall(results, grids, path):
    figure, panels = pyplot.subplots(1, 2, figsize=(10, 3.8), sharey=True, layout="constrained")
    colours = ["black", *matplotlib.colormaps["viridis"]([0.2, 0.45, 0.7, 0.9])]
    for panel, protocol in zip(panels, PROTOCOLS, strict=True):
        for grid, colour in zip(grids, colours, strict=True):
            curve = results[grid, "shared", protocol].moving_average().to_pandas()[::100]
            panel.plot(curve.event, curve.recall, color=colour, label=name(*grid))
        curve = results[(1, 0), "shared", protocol].moving_average().to_pandas()[::100]
        panel.plot(
            curve.event, curve.popularity, ":", color="firebrick", label="popularity, one worker"
        )
        panel.set(title=f"{protocol} protocol, shared start", xlabel="event")
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    panels[0].set(ylabel="recall@10 over 5,000 tests", ylim=(0, None))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right", frameon=False)
    figure.savefig(path, dpi=90)


def seconds(stream, grid, protocol):
    times = []
    for _ in range(2):
        start = time.perf_counter()
        evaluate(stream, grid, "shared", protocol)
        times.append(time.perf_counter() - start)
    return min(times)


def times():
    generated = streams.generate(streams.tastes, 500_000, users=6000, items=4000)
    named = {"MovieLens": data.ratings(), "500,000 generated events": generated}
    figure, panels = pyplot.subplots(1, 2, figsize=(10, 3.4), layout="constrained")
    yield "seconds", "protocol", *(name(*grid) for grid in BY_SPLITS)
    for panel, (title, stream) in zip(panels, named.items(), strict=True):
        for shift, protocol in zip((-0.2, 0.2), PROTOCOLS, strict=True):
            spent = [seconds(stream, grid, protocol) for grid in BY_SPLITS]
            panel.bar([k + shift for k in range(len(spent))], spent, 0.4, label=protocol)
            yield title, protocol, *(f"{value:.2f}" for value in spent)
        panel.set_xticks(range(len(BY_SPLITS)), [name(*grid) for grid in BY_SPLITS])
        panel.set(title=title, ylabel="seconds to test and learn")
    panels[0].legend(frameon=False)
    figure.savefig(IMAGES / "disgd-time.png", dpi=90)


def recalls():
    stream, grids = data.ratings(), sorted({*BY_EXTRA, *BY_SPLITS})
    cases = [(init, protocol) for init in STARTS for protocol in PROTOCOLS]
    results = {(grid, *case): evaluate(stream, grid, *case) for grid in grids for case in cases}
    learners = [f"{init} start" for init in STARTS] + ["popularity"]
    yield "splits", "extra", *(f"{x}, {protocol}" for x in learners for protocol in PROTOCOLS)
    for grid in grids:
        found = [results[grid, *case].recall for case in cases]
        found += [results[grid, "shared", protocol].popularity for protocol in PROTOCOLS]
        yield *grid, *(f"{recall:.4f}" for recall in found)
    draw_recall(results, BY_EXTRA, IMAGES / "disgd-extra.png")
    draw_recall(results, BY_SPLITS, IMAGES / "disgd-splits.png")
