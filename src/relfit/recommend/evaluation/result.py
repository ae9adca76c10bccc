"""The result of testing each event before it is learned."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from relfit.arguments import whole
from relfit.arrays import Codes, Floats
from relfit.errors import require
from relfit.recommend.evaluation.prequential import FULL_COVERAGE_EVENTS, UNTESTED
from relfit.recommend.rankers import RANKERS
from relfit.recommend.rankers.dispatch import COLUMN, ROW
from relfit.recommend.state.popularity import HALF_LIVES
from relfit.recommend.state.settings import RecommenderSettings

Outcomes = NDArray[np.int8]
"""By event, and for the model and each baseline: 1 for a hit, 0 for a miss, or `UNTESTED`."""

WINDOW = 5000
_MAX_POINTS = 4000


def outcomes_of(ranks: Codes) -> Outcomes:
    return np.minimum(ranks, 1).astype(np.int8)


class Scoreboard:
    """Adds up the batches of an evaluation."""

    def __init__(self, settings: RecommenderSettings):
        self.events, self._settings = 0, settings
        self._outcomes, self._gains = bytearray(), np.zeros(1 + len(HALF_LIVES))
        self._load = np.zeros(settings.rows * settings.splits, np.int64)
        self._listed: set[int] = set()

    def add(self, events: Codes, ranks: Codes, listed: Codes) -> None:
        self.events += len(events)
        self._outcomes.extend(outcomes_of(ranks).tobytes())
        hits, lists = np.nonzero(ranks > 0)
        self._gains += np.bincount(lists, 1 / np.log2(1.0 + ranks[hits, lists]), len(self._gains))
        workers = events[:, ROW] * self._settings.splits + events[:, COLUMN]
        self._load += np.bincount(workers, minlength=len(self._load))
        self._listed.update(listed.tolist())

    def result(self, protocol: str, n: int, items: int) -> "Evaluation":
        rows, columns = np.divmod(np.arange(len(self._load)), self._settings.splits)
        load = pa.table({"row": rows, "column": columns, "events": self._load})
        outcomes = np.frombuffer(self._outcomes, np.int8).reshape(-1, len(self._gains))
        coverage = len(self._listed) / max(items, 1)
        return Evaluation(self._settings.model, protocol, n, coverage, load, outcomes, self._gains)


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation:
    """`recall` is the share of the tested events whose item was in the user's top `n`.

    `coverage` is the share of the catalogue that was in any of those lists. For `disgd` beyond
    20,000 events it counts a sample of the lists, and so is a lower bound. Every figure is 0 if no
    event could be tested. `load` counts the events by the row and the column of their worker.
    """

    model: str
    protocol: str
    n: int
    coverage: float
    load: pa.Table
    _outcomes: Outcomes
    _gains: Floats

    @property
    def events(self) -> int:
        """The events that were learned."""
        return len(self._outcomes)

    @property
    def tested(self) -> int:
        """Those of them that had a positive weight, and a user known before their basket."""
        return int(np.count_nonzero(self._outcomes[:, 0] != UNTESTED))

    @property
    def recall(self) -> float:
        """The share of the tested events that the model's list had."""
        return int(np.count_nonzero(self._outcomes[:, 0] == 1)) / max(self.tested, 1)

    @property
    def popularity(self) -> float:
        """The share of them that the list of the most popular items had."""
        return int(np.count_nonzero(self._outcomes[:, 1] == 1)) / max(self.tested, 1)

    @property
    def ndcg(self) -> float:
        """The mean over the tested events of 1 / log₂(1 + the item's rank), or 0 if unlisted."""
        return float(self._gains[0]) / max(self.tested, 1)

    @property
    def decayed_popularity(self) -> float:
        """The recall of popularity under `half_life`."""
        return int(self._baseline_hits.max()) / max(self.tested, 1)

    @property
    def half_life(self) -> float:
        """In events: the best in hindsight of 256, 2,048, 16,384 and infinity."""
        return HALF_LIVES[self._baseline_hits.argmax()]

    @property
    def _baseline_hits(self) -> NDArray[np.intp]:
        return np.asarray(np.count_nonzero(self._outcomes[:, 1:] == 1, axis=0))

    def moving_average(self, *, window: int = WINDOW) -> pa.Table:
        """`recall` and `popularity` over the last `window` tested events, at each `event` from 1.

        It starts once the window is full or, if it never is, gives the last event alone.
        """
        events = np.flatnonzero(self._outcomes[:, 0] != UNTESTED)
        window = max(min(whole("window", window, 1), len(events)), 1)
        columns: dict[str, Any] = {"event": events[window - 1 :] + 1}
        for name, hits in zip(("recall", "popularity"), self._outcomes[events, :2].T, strict=True):
            sums = np.concatenate([[0], np.cumsum(hits)])
            columns[name] = (sums[window:] - sums[:-window]) / window
        return pa.table(columns)

    def summary(self) -> str:
        """The figures as a few lines of text."""
        load = self.load["events"].to_numpy()
        spread = f", with {load.min():,} to {load.max():,} events each" if len(load) > 1 else ""
        is_sampled = RANKERS[self.model].has_shortcut and self.events > FULL_COVERAGE_EVENTS
        coverage = f"coverage {'at least ' * is_sampled}{self.coverage:.1%}"
        decay = f"{self.half_life:,.0f} events" if self.half_life < np.inf else "infinity"

        def figures(recall: float, which: int) -> str:
            ndcg = self._gains[which] / max(self.tested, 1)
            return f"recall@{self.n} {recall:.4f}, NDCG {ndcg:.4f}"

        decayed = figures(self.decayed_popularity, 1 + HALF_LIVES.index(self.half_life))
        lines = {
            "events": f"{self.events:,}, of which {self.tested:,} were tested ({self.protocol})",
            self.model: f"{figures(self.recall, 0)}, {coverage}",
            "popularity": figures(self.popularity, 1),
            "decayed": f"{decayed}, at the best half-life: {decay}",
            "workers": f"{len(load):,}{spread}",
        }
        if not self.tested:
            lines[self.model] = lines["popularity"] = "no recall: no event had a known user"
            del lines["decayed"]
        return "\n".join(f"{name:<12}{text}" for name, text in lines.items())

    def plot(self, *, window: int = WINDOW) -> Any:
        """A Matplotlib figure of the moving averages, beside the load on each worker."""
        pyplot = require("matplotlib.pyplot", "plot")
        from matplotlib.ticker import EngFormatter, MaxNLocator

        figure, (curves, bars) = pyplot.subplots(
            1, 2, figsize=(9, 3.6), width_ratios=(3, 1), layout="constrained"
        )
        averages = self.moving_average(window=window)
        shown = slice(None, None, len(averages) // _MAX_POINTS + 1)
        events, recall, popularity = (column.to_numpy()[shown] for column in averages.columns)
        marker = "o" if len(events) == 1 else ""
        curves.plot(events, recall, marker=marker, label=f"{self.model}, {self.recall:.3f}")
        label = f"popularity, {self.popularity:.3f}"
        curves.plot(events, popularity, marker=marker, color="0.55", label=label)
        title = (
            f"Recall@{self.n} ({self.protocol}), over the last {min(window, self.tested):,} tests"
        )
        curves.set(title=title, xlabel="event", ylim=(0, None))
        curves.legend(frameon=False)
        load = self.load["events"].to_numpy()
        bars.bar(np.arange(len(load)), load, width=0.8 if len(load) <= 50 else 1, color="0.55")
        bars.set(title="Events", xlabel="worker")
        bars.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
        for axis in (curves.xaxis, bars.yaxis):
            axis.set_major_formatter(EngFormatter(sep=""))
        return figure

    def __repr__(self) -> str:
        return f"<Evaluation: recall@{self.n} {self.recall:.4f}, popularity {self.popularity:.4f}>"
