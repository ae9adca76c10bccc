"""Placed partitions whose sums do not wait for stragglers."""

from collections.abc import Callable
from typing import Any, TypeVar

from relfit.coding import Code
from relfit.runtime.interface import Placed, Result, State, Sums
from relfit.runtime.tolerant.assignment import Loaders
from relfit.runtime.tolerant.coded import CodeAssignment, EstimateRound, ExactRound
from relfit.runtime.tolerant.messages import dumps
from relfit.runtime.tolerant.replicas import ReplicaRound, replicate
from relfit.runtime.tolerant.rounds import Round
from relfit.runtime.tolerant.scheduler import Functions, Scheduler

_Round = TypeVar("_Round", bound=Round)


class TolerantPartitions(Placed[State]):
    """Keeps the replicas that `code` asks for or, with no code, `stragglers` + 1 of each."""

    def __init__(
        self,
        scheduler: Scheduler,
        stragglers: int,
        code: Code | None,
        loaders: Loaders,
        memory_limit: int,
    ):
        self._scheduler, self._partitions = scheduler, range(len(loaders))
        self._late: set[int] = set()
        nodes = [worker.node for worker in scheduler.transport.workers]
        self._coded = CodeAssignment(code, nodes, len(loaders)) if code else None
        # With fewer partitions than workers, an estimate might leave out all of them.
        self.approximates = code is not None and not code.exact and len(loaders) == len(nodes)
        self._assignment = (
            self._coded.assignment if self._coded else replicate(nodes, len(loaders), stragglers)
        )
        self._table = scheduler.open(loaders, self._assignment, memory_limit)
        scheduler.catch_up("place", self._table)

    def sum(self, function: Callable[[State], Sums], *, exact: bool = True) -> Sums:
        functions, total = self._for_all(function), None
        if self._coded and self._coded.code.exact:
            total = self._run("sum", ExactRound(self._coded), functions).total()
        elif self._coded and self.approximates and not exact:
            estimate = EstimateRound(self._coded, suspects=self._late)
            total = self._run("estimate", estimate, functions).total()
        return self._on_replicas("sum", functions).total() if total is None else total

    def gather(self, function: Callable[[State], Result]) -> list[Result]:
        results = self.gather_each(self._for_all(function))
        return [results[partition] for partition in self._partitions]

    def update(self, function: Callable[[State], None]) -> None:
        self.update_each(self._for_all(function))

    def gather_each(self, functions: Functions) -> dict[int, Any]:
        """Run a function on each of some partitions. Only their holders get a call."""
        return self._on_replicas("gather", functions).results

    def update_each(self, functions: Functions) -> dict[int, Any]:
        """As `gather_each`, for functions that change their partitions in place."""
        return self._scheduler.catch_up("update", self._table, functions).results

    def close(self) -> None:
        self._scheduler.close(self._table)

    def _for_all(self, function: Callable[[State], object]) -> Functions:
        return dict.fromkeys(self._partitions, dumps(function))

    def _on_replicas(self, step: str, functions: Functions) -> ReplicaRound:
        round = ReplicaRound(self._assignment, functions, adding=step == "sum", suspects=self._late)
        return self._run(step, round, functions)

    def _run(self, step: str, round: _Round, functions: Functions) -> _Round:
        self._scheduler.run(step, self._table, round, functions)
        self._late = (self._late | round.expected) - round.answered.keys()
        return round
