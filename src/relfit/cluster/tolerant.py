"""The runtime that goes on without its stragglers, over any transport."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from relfit.cluster.interface import Placed, Result, Runtime, State, Sums
from relfit.cluster.layout import follow, pieces_per_share, replicate, seat
from relfit.cluster.messages import Task
from relfit.cluster.rounds import Coded, Cover
from relfit.cluster.scheduler import Scheduler
from relfit.cluster.shelf import Shelf
from relfit.cluster.table import dumps
from relfit.errors import ClusterError

if TYPE_CHECKING:
    from relfit.coding import Code


class Tolerant(Runtime):
    """Keeps the copies that `code` asks for or, with no code, `stragglers` + 1 replicas."""

    def __init__(self, scheduler: Scheduler, *, stragglers: int, code: "Code | None"):
        self.scheduler = scheduler
        self.stragglers = stragglers
        self.code = code

    @property
    def partitions(self) -> int:
        n = len(self.scheduler.transport.workers)
        return n if self.code else n * pieces_per_share(n, self.stragglers)

    def place(
        self, loaders: Sequence[Callable[[Shelf[Any]], State]], *, memory_limit: int
    ) -> Placed[State]:
        if len(loaders) > self.partitions:
            raise ClusterError(f"{len(loaders)} partitions are more than {self.partitions}")
        return _OnWorkers(self, loaders, memory_limit)


class _OnWorkers(Placed[State]):
    def __init__(
        self, runtime: Tolerant, loaders: Sequence[Callable[[Shelf[Any]], State]], memory_limit: int
    ):
        self._scheduler, self._code = runtime.scheduler, runtime.code
        nodes = [worker.node for worker in self._scheduler.transport.workers]
        if self._code is None:
            layout = replicate(nodes, len(loaders), runtime.stragglers)
        else:
            # Partitions that the table lacks count as zero.
            matrix = self._code.matrix[:, : len(loaders)]
            self._rows = seat(matrix != 0, nodes)
            self._tasks = [
                Task(tuple(np.flatnonzero(row).tolist()), tuple(row[row != 0].tolist()))
                for row in matrix[self._rows]
            ]
            layout = follow(matrix[self._rows] != 0)
            # With fewer partitions than workers, an estimate might leave out all of them.
            self.approximates = not self._code.exact and len(loaders) == len(nodes)
        self._table = self._scheduler.open(loaders, layout, memory_limit)
        with self._closing_on_error():
            self._scheduler.catch_up("place", self._table)

    def sum(self, function: Callable[[State], Sums], *, exact: bool = True) -> Sums:
        pickled = dumps(function)
        if self._code and (self._code.exact or (self.approximates and not exact)):
            coded = Coded(self._table.layout, self._code, self._rows, self._tasks)
            step = "sum" if self._code.exact else "estimate"
            self._scheduler.run(step, self._table, coded, pickled)
            if (total := coded.total()) is not None:
                return total
        cover = Cover(self._table.layout, adding=True)
        self._scheduler.run("sum", self._table, cover, pickled)
        return cover.total()

    def gather(self, function: Callable[[State], Result]) -> list[Result]:
        cover = Cover(self._table.layout, adding=False)
        self._scheduler.run("gather", self._table, cover, dumps(function))
        return cover.results()

    def update(self, function: Callable[[State], None]) -> None:
        with self._closing_on_error():
            self._scheduler.catch_up("update", self._table, dumps(function))

    def close(self) -> None:
        self._scheduler.close(self._table)

    @contextmanager
    def _closing_on_error(self) -> Iterator[None]:
        """Partitions that are half loaded or half changed are of no use."""
        try:
            yield
        except BaseException:
            self.close()
            raise
