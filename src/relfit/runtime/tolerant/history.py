"""Which workers were late in which rounds."""

from collections import deque
from itertools import groupby
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from relfit.errors import require

if TYPE_CHECKING:
    import pyarrow as pa

MAX_ROWS = 100_000
_COLOURS = {
    "on time": "#b8d8ea",
    "idle": "#f0f0f0",
    "late": "#e69f00",
    "frozen": "#7b3294",
    "dead": "#222222",
}


class WorkerOutcome(NamedTuple):
    """What one worker did in one round."""

    round: int
    step: str
    worker: int
    status: str
    seconds: float
    backups: int


class RoundHistory(deque[WorkerOutcome]):
    """The outcomes of the latest rounds, in order: as many whole rounds as fit in `MAX_ROWS`."""

    def __init__(self, workers: int):
        super().__init__(maxlen=MAX_ROWS - MAX_ROWS % workers)

    def table(self) -> "pa.Table":
        """A row for each worker in each round."""
        import pyarrow as pa

        types = "int64", "string", "int64", "string", "float64", "int64"
        schema = pa.schema(zip(WorkerOutcome._fields, types, strict=True))
        return pa.Table.from_pylist([row._asdict() for row in list(self)], schema)

    def plot(self) -> Any:
        """A figure of each round's time, above a grid of each worker's status in it."""
        pyplot = require("matplotlib.pyplot", "plot")
        from matplotlib.collections import PolyCollection
        from matplotlib.patches import Patch
        from matplotlib.ticker import MaxNLocator

        figure, (times, grid) = pyplot.subplots(
            2, sharex=True, figsize=(8, 4.5), height_ratios=(1, 2), layout="constrained"
        )
        if rows := list(self):
            seconds = [max(r.seconds for r in run) for _, run in groupby(rows, attrgetter("round"))]
            edges = np.arange(rows[0].round, rows[-1].round + 2) - 0.5
            times.stairs(seconds, edges, fill=True, color="#777777", linewidth=0.6)
            for status, boxes in _boxes(rows).items():
                # The outline keeps a single late round visible among thousands.
                grid.add_collection(PolyCollection(boxes, color=_COLOURS[status], linewidth=0.6))
            grid.set(ylim=(rows[-1].worker + 0.5, -0.5))
            for axes in (times, grid):
                axes.margins(x=0.01)
        times.set(ylabel="seconds")
        grid.set(xlabel="round", ylabel="worker")
        for axis in (grid.xaxis, grid.yaxis):
            axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        keys = [Patch(color=colour, label=status) for status, colour in _COLOURS.items()]
        figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
        return figure


def _boxes(rows: list[WorkerOutcome]) -> dict[str, list[Any]]:
    """By status, the corners of a rectangle for each run of rounds in which a worker had it."""
    boxes: dict[str, list[Any]] = {status: [] for status in _COLOURS}
    by_worker = sorted(rows, key=attrgetter("worker"))
    for (worker, status), run in groupby(by_worker, attrgetter("worker", "status")):
        rounds = [row.round for row in run]
        left, right, low, high = rounds[0] - 0.5, rounds[-1] + 0.5, worker - 0.45, worker + 0.45
        boxes[status].append([(left, low), (right, low), (right, high), (left, high)])
    return boxes
