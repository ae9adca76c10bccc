"""Which workers were late in which rounds."""

from collections import deque
from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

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

    status: str
    seconds: float
    backups: int


class RoundHistory:
    """The latest rounds, up to `MAX_ROWS` outcomes in all."""

    def __init__(self) -> None:
        self._rounds: deque[tuple[int, str, Sequence[WorkerOutcome]]] = deque()
        self._count = 0

    def add(self, step: str, outcomes: Sequence[WorkerOutcome]) -> None:
        """Record a round, with an outcome for each worker."""
        self._count += 1
        self._rounds.append((self._count, step, outcomes))
        if len(self._rounds) * len(outcomes) > MAX_ROWS:
            self._rounds.popleft()

    def table(self) -> "pa.Table":
        """A row for each worker in each round."""
        import pyarrow as pa

        types = {"round": "int64", "step": "string", "worker": "int64"}
        types |= {"status": "string", "seconds": "float64", "backups": "int64"}
        rows = [
            dict(zip(types, (number, step, worker, *outcome), strict=True))
            for number, step, outcomes in self._rounds.copy()
            for worker, outcome in enumerate(outcomes)
        ]
        return pa.Table.from_pylist(rows, pa.schema(types.items()))

    def plot(self) -> Any:
        """A figure of each round's time, above a grid of each worker's status in it."""
        pyplot = require("matplotlib.pyplot", "plot")
        from matplotlib.collections import PolyCollection
        from matplotlib.patches import Patch
        from matplotlib.ticker import MaxNLocator

        figure, (times, grid) = pyplot.subplots(
            2, sharex=True, figsize=(8, 4.5), height_ratios=(1, 2), layout="constrained"
        )
        if rounds := self._rounds.copy():
            edges = [rounds[0][0] - 0.5, *(number + 0.5 for number, _, _ in rounds)]
            seconds = [max(outcome.seconds for outcome in outcomes) for _, _, outcomes in rounds]
            times.stairs(seconds, edges, fill=True, color="#777777", linewidth=0.6)
            boxes = _boxes(rounds[0][0], [outcomes for _, _, outcomes in rounds])
            for status, colour in _COLOURS.items():
                # The outline keeps a single late round visible among thousands.
                grid.add_collection(PolyCollection(boxes[status], color=colour, linewidth=0.6))
            grid.set(ylim=(len(rounds[0][2]) - 0.5, -0.5))
            for axes in (times, grid):
                axes.margins(x=0.01)
        times.set(ylabel="seconds")
        grid.set(xlabel="round", ylabel="worker")
        for axis in (grid.xaxis, grid.yaxis):
            axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        keys = [Patch(color=colour, label=status) for status, colour in _COLOURS.items()]
        figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
        return figure


def _boxes(first: int, rounds: Sequence[Sequence[WorkerOutcome]]) -> dict[str, list[Any]]:
    """By status, the corners of a rectangle for each run of rounds in which a worker had it."""
    boxes: dict[str, list[Any]] = {status: [] for status in _COLOURS}
    for worker, outcomes in enumerate(zip(*rounds, strict=True)):
        left, low, high = first - 0.5, worker - 0.45, worker + 0.45
        for status, run in groupby(outcome.status for outcome in outcomes):
            right = left + len(list(run))
            boxes[status].append([(left, low), (right, low), (right, high), (left, high)])
            left = right
    return boxes
