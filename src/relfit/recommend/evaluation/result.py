"""The result of testing each event before it is learned."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from relfit.arguments import whole
from relfit.errors import require
from relfit.recommend.evaluation.prequential import UNTESTED, Outcomes

WINDOW = 5000
_MAX_POINTS = 4000


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation:
    """`recall` is the share of the tested events whose item was in the user's top `n`.

    `popularity` is the same for a list of the items with the most events so far. Both are 0 if no
    event could be tested. `load` counts these events by the row and the column of their worker.
    """

    model: str
    protocol: str
    n: int
    load: pa.Table
    _outcomes: Outcomes

    @property
    def events(self) -> int:
        """The events that were learned."""
        return len(self._outcomes)

    @property
    def tested(self) -> int:
        """Those of them whose user was known."""
        return int(np.count_nonzero(self._outcomes[:, 0] != UNTESTED))

    @property
    def recall(self) -> float:
        """The share of the tested events that the model's list had."""
        return int(np.count_nonzero(self._outcomes[:, 0] == 1)) / max(self.tested, 1)

    @property
    def popularity(self) -> float:
        """The share of them that the list of the most popular items had."""
        return int(np.count_nonzero(self._outcomes[:, 1] == 1)) / max(self.tested, 1)

    def moving_average(self, *, window: int = WINDOW) -> pa.Table:
        """`recall` and `popularity` over the last `window` tested events, at each `event` from 1.

        It starts once the window is full or, if it never is, gives the last event alone.
        """
        events = np.flatnonzero(self._outcomes[:, 0] != UNTESTED)
        window = max(min(whole("window", window, 1), len(events)), 1)
        columns: dict[str, Any] = {"event": events[window - 1 :] + 1}
        for name, hits in zip(("recall", "popularity"), self._outcomes[events].T, strict=True):
            sums = np.concatenate([[0], np.cumsum(hits)])
            columns[name] = (sums[window:] - sums[:-window]) / window
        return pa.table(columns)

    def summary(self) -> str:
        """The figures as a few lines of text."""
        load = self.load["events"].to_numpy()
        spread = f", with {load.min():,} to {load.max():,} events each" if len(load) > 1 else ""
        lines = {
            "events": f"{self.events:,}, of which {self.tested:,} were tested ({self.protocol})",
            self.model: f"recall@{self.n} {self.recall:.4f}",
            "popularity": f"recall@{self.n} {self.popularity:.4f}",
            "workers": f"{len(load):,}{spread}",
        }
        if not self.tested:
            lines[self.model] = lines["popularity"] = "no recall: no event had a known user"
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
