"""The rolling recall since the server started, in a bounded number of points."""

from collections.abc import Callable
from time import monotonic, time
from typing import Any

MAX_POINTS = 500
_FIGURES = ("events", "tested", "recall", "popularity")


class RecallHistory:
    """Whenever it is full, it drops every other point, and takes them half as often."""

    def __init__(self, stats: Callable[[], dict[str, Any]]):
        self._stats = stats
        self._points: list[dict[str, float]] = []
        self._seconds, self._next = 1.0, 0.0
        self.sample()

    def sample(self) -> None:
        """Take a point, if one is due."""
        if (now := monotonic()) >= self._next:
            self._points = self.points()
            if len(self._points) >= MAX_POINTS:
                self._points, self._seconds = self._points[::2], 2 * self._seconds
            self._next = now + self._seconds

    def points(self) -> list[dict[str, float]]:
        """The oldest first. The last has the present figures."""
        stats = self._stats()
        is_same = self._points and self._points[-1]["events"] == stats["events"]
        if is_same or not stats["tested"]:
            return self._points
        return [*self._points, {"time": time(), **{name: stats[name] for name in _FIGURES}}]
