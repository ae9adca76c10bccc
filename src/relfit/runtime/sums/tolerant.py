"""The runtime that goes on without its stragglers, over any transport."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from relfit.errors import ClusterError
from relfit.runtime.interface import Placed, Result, Runtime, State, Sums
from relfit.runtime.scheduling.rounds import Round
from relfit.runtime.scheduling.scheduler import Scheduler
from relfit.runtime.spill import SpillBuffer
from relfit.runtime.sums.coded import Encoding, Estimate, Exact
from relfit.runtime.sums.replicas import Cover, pieces_per_share, replicate
from relfit.runtime.workers.messages import dumps

if TYPE_CHECKING:
    from relfit.coding import Code

_Round = TypeVar("_Round", bound=Round)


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
        self, loaders: Sequence[Callable[[SpillBuffer[Any]], State]], *, memory_limit: int
    ) -> Placed[State]:
        if len(loaders) > self.partitions:
            raise ClusterError(f"{len(loaders)} partitions are more than {self.partitions}")
        return _OnWorkers(self, loaders, memory_limit)


class _OnWorkers(Placed[State]):
    def __init__(
        self,
        runtime: Tolerant,
        loaders: Sequence[Callable[[SpillBuffer[Any]], State]],
        memory_limit: int,
    ):
        self._scheduler, code = runtime.scheduler, runtime.code
        self._late: set[int] = set()
        nodes = [worker.node for worker in self._scheduler.transport.workers]
        self._encoding = Encoding(code, nodes, len(loaders)) if code else None
        # With fewer partitions than workers, an estimate might leave out all of them.
        self.approximates = code is not None and not code.exact and len(loaders) == len(nodes)
        if self._encoding:
            layout = self._encoding.layout
        else:
            layout = replicate(nodes, len(loaders), runtime.stragglers)
        self._table = self._scheduler.open(loaders, layout, memory_limit)
        with self._closing_on_error():
            self._scheduler.catch_up("place", self._table)

    def sum(self, function: Callable[[State], Sums], *, exact: bool = True) -> Sums:
        pickled, total = dumps(function), None
        if self._encoding and self._encoding.code.exact:
            total = self._run("sum", Exact(self._encoding), pickled).total()
        elif self._encoding and self.approximates and not exact:
            estimate = Estimate(self._encoding, suspects=self._late)
            total = self._run("estimate", estimate, pickled).total()
        if total is not None:
            return total
        cover = Cover(self._table.layout, adding=True, suspects=self._late)
        return self._run("sum", cover, pickled).total()

    def gather(self, function: Callable[[State], Result]) -> list[Result]:
        cover = Cover(self._table.layout, adding=False, suspects=self._late)
        return self._run("gather", cover, dumps(function)).results()

    def update(self, function: Callable[[State], None]) -> None:
        with self._closing_on_error():
            self._scheduler.catch_up("update", self._table, dumps(function))

    def close(self) -> None:
        self._scheduler.close(self._table)

    def _run(self, step: str, round: _Round, function: bytes) -> _Round:
        self._scheduler.run(step, self._table, round, function)
        self._late = round.expected - round.answered.keys()
        return round

    @contextmanager
    def _closing_on_error(self) -> Iterator[None]:
        """Partitions that are half loaded or half changed are of no use."""
        try:
            yield
        except BaseException:
            self.close()
            raise
