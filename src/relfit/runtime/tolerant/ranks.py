"""A cluster's workers as a `WorkerGroup`. Each step is a round, and rank i is partition i."""

import itertools
import secrets
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from relfit.errors import Error, require
from relfit.runtime.group import Job, Rank, RankLost, Result, WorkerGroup
from relfit.runtime.spill import Array, SpillBuffer
from relfit.runtime.tolerant.assignment import Assignment
from relfit.runtime.tolerant.messages import PartitionTask
from relfit.runtime.tolerant.peers import Address, PeerChannel
from relfit.runtime.tolerant.rounds import Round
from relfit.runtime.tolerant.scheduler import Scheduler


class RemoteGroup(WorkerGroup):
    is_local = False

    def __init__(self, scheduler: Scheduler, spares: int, budget: float):
        self._scheduler, self._steps = scheduler, itertools.count(1)
        self.size, self.spares, self.ranks = len(scheduler.transport.workers), spares, ()
        self._addresses: dict[int, Address] = {}
        self._assignment = Assignment(self.size, [[worker] for worker in range(self.size)])
        self._table = scheduler.open(
            [partial(_RemoteRank, budget)] * self.size, self._assignment, 0
        )
        self._secret = secrets.token_bytes(32)
        self.regroup()

    def run(self, jobs: Mapping[int, Job[Result]]) -> dict[int, Result]:
        step = partial(_RemoteRank.run, step=next(self._steps), addresses=self._addresses)
        calls = {rank: partial(step, job=job, own=rank) for rank, job in jobs.items()}
        results = self._round("step", _LockstepRound(self._assignment, calls), calls)
        if len(results) < len(jobs):
            raise RankLost(f"lost {self._scheduler.describe(self._scheduler.absent & set(jobs))}")
        return results

    def regroup(self) -> set[int]:
        before, workers = self._addresses, self._scheduler.transport.workers
        calls = {
            index: partial(_RemoteRank.listen, host=worker.host, secret=self._secret)
            for index, worker in enumerate(workers)
        }
        self._addresses = self._round("roll call", _DiscoveryRound(self._assignment, calls), calls)
        self.ranks = sorted(self._addresses)
        return {rank for rank, address in before.items() if self._addresses.get(rank) == address}

    def replica_ranks(self, rank: int) -> Sequence[int]:
        workers = self._scheduler.transport.workers

        def order(other: int) -> tuple[bool, int]:
            return workers[other].node == workers[rank].node, (other - rank) % self.size

        return (rank, *sorted(set(self.ranks) - {rank}, key=order)[: self.spares])

    def close(self) -> None:
        self._scheduler.close(self._table)

    def _round(
        self, name: str, round: "_LockstepRound", calls: Mapping[int, Callable[..., Any]]
    ) -> dict[int, Any]:
        # Unlike pickle, it can carry a function that a user has written in a notebook.
        dumps = require("cloudpickle", "cluster").dumps
        functions = {worker: dumps(call) for worker, call in calls.items()}
        self._scheduler.run(name, self._table, round, functions)
        return round.results


class _LockstepRound(Round):
    """Each worker does its own job. They wait for each other, so one loss or failure ends it."""

    def __init__(self, assignment: Assignment, workers: Iterable[int]):
        super().__init__(assignment, partitions=())
        self.expected = set(workers)
        self._asked: set[int] = set()

    def assign(self, idle: Set[int], now: float) -> Iterator[tuple[int, PartitionTask]]:
        for worker in sorted((self.expected & idle) - self._asked):
            self._asked.add(worker)
            yield worker, PartitionTask((worker,))

    def finished(self, absent: Set[int], now: float) -> bool:
        return bool(self.failure or self.expected & absent or self.expected == self.results.keys())


class _DiscoveryRound(_LockstepRound):
    """Collects the ranks' addresses. It skips absent workers, as long as one answers."""

    def give_up_on(self, worker: int) -> None:
        self._asked.discard(worker)

    def finished(self, absent: Set[int], now: float) -> bool:
        return bool(
            self.failure or (self.results and self.expected - absent <= self.results.keys())
        )


class _RemoteRank(Rank):
    """A rank in a worker's process."""

    def __init__(self, budget: float, buffer: SpillBuffer[Any]):
        super().__init__(budget)
        self._buffer = buffer
        self._channel: PeerChannel | None = None
        self._step, self._own = 0, 0
        self._addresses: Mapping[int, Address] = {}
        self._error: Error | None = None
        # Calls come on several threads, and malloc would keep a heap at the limit for each.
        self._thread = ThreadPoolExecutor(1)
        weakref.finalize(self, self.blocks.close)

    def listen(self, host: str, secret: bytes) -> Address:
        if self._channel is None:
            self._channel = PeerChannel(
                host, secret, partial(_RemoteRank._deliver, weakref.proxy(self))
            )
            weakref.finalize(self, self._channel.close)
        return self._channel.address

    def run(
        self, job: Job[Result], step: int, own: int, addresses: Mapping[int, Address]
    ) -> Result:
        if self._channel is None:
            raise RankLost(f"worker {own} has been replaced, and its arrays are gone")
        self._step, self._own, self._addresses = step, own, addresses
        return self._thread.submit(job, self).result()

    def check(self) -> None:
        self._buffer.check()
        if error := self._error:
            self._error = None
            raise error

    def send(self, to: int, key: int, array: Array) -> None:
        if to == self._own or self._channel is None:
            super().send(to, key, array)
            return
        try:
            self._channel.send(self._addresses[to], self._step, key, array, self.check)
        except OSError as error:
            raise RankLost(f"worker {self._own} cannot reach worker {to}: {error}") from None

    def _deliver(self, step: int, key: int, array: Array) -> None:
        try:
            # A frozen worker that resumes may send arrays of a step that was cancelled long ago.
            if step >= self._step:
                self.blocks.put(key, array)
        except Error as error:
            self._error = error
