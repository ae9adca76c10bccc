"""Runs rounds over a transport, and keeps track of workers that lag, freeze or die.

A worker has one call in flight at most. So work cannot pile up on a slow one, and a reply always
belongs to a known call, which counts only in the round that sent it.
"""

import itertools
import math
import pickle
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from relfit.errors import ClusterError
from relfit.runtime.scheduling.history import History, Outcome
from relfit.runtime.scheduling.layout import Layout
from relfit.runtime.scheduling.rounds import CatchUp, Round
from relfit.runtime.scheduling.table import Table
from relfit.runtime.spill import SpillBuffer
from relfit.runtime.workers.messages import (
    Call,
    Cancel,
    Died,
    Event,
    Reply,
    Silence,
    Started,
    Tables,
    Task,
    Transport,
)

_MAX_DEATHS = 6

Function = bytes | dict[int, bytes] | None
"""Pickled: one for all workers, or one for each. With none, they only catch up."""


class Scheduler:
    """The driver's side of a cluster. Threads that share it take turns, round by round."""

    def __init__(self, transport: Transport, *, timeout: float):
        self.transport = transport
        self.history = History()
        self._lock = threading.RLock()
        self._timeout = timeout
        self._everyone = frozenset(range(len(transport.workers)))
        self._lives = [0] * len(self._everyone)
        self._dead = set(self._everyone)
        self._silent: set[int] = set()
        self._calls: dict[int, Call] = {}
        self._numbers = itertools.count(1)
        self._tables: dict[int, Table] = {}
        self._open = Tables()

    @property
    def absent(self) -> set[int]:
        """The workers that were dead or silent when last heard of."""
        return self._dead | self._silent

    def open(
        self,
        loaders: Sequence[Callable[[SpillBuffer[Any]], Any]],
        layout: Layout,
        memory_limit: int,
    ) -> Table:
        """Start a table. Its partitions are loaded in the first round."""
        with self._lock:
            table = Table(self._open.newest + 1, loaders, layout, memory_limit)
            self._tables[table.number] = table
            self._open = Tables(table.number, frozenset(self._tables))
            return table

    def close(self, table: Table) -> None:
        """Have the workers free a table, without waiting for them."""
        with self._lock:
            if self._tables.pop(table.number, None):
                table.close()
                self._open = Tables(self._open.newest, frozenset(self._tables))
                self.transport.send(self._open)

    def catch_up(self, step: str, table: Table, update: bytes | None = None) -> None:
        """Log an update, if any, and wait until each partition has a copy that is up to date."""
        with self._lock:
            if update:
                table.log(update)
            self.run(step, table, CatchUp(table.layout, lagging=self._calls.keys()), None)

    def run(self, step: str, table: Table, round: Round, function: Function) -> None:
        """Carry a round through. An exception in a worker is raised here."""
        # On a thread of its own, so that Ctrl-C cannot fall between an event and its entry in
        # the books, which would leave a worker waiting for ever.
        with self._lock, ThreadPoolExecutor(1) as thread:
            if table.number not in self._tables:
                raise ClusterError("these partitions have been closed")
            try:
                thread.submit(self._run, step, table, round, function).result()
            finally:
                round.called_off = True
        if round.failure:
            raise pickle.loads(round.failure.error)

    def _run(self, step: str, table: Table, round: Round, function: Function) -> None:
        while event := self.transport.receive(0):
            self._note(event)
        began, first_call = self.transport.now(), next(self._numbers)
        try:
            self._drive(table, round, function, began, first_call)
        finally:
            for call in self._calls.values():
                if call.number > first_call and call.function:
                    self.transport.send(Cancel(call.worker, call.number))
            self._record(step, round, self.transport.now() - began)

    def _drive(
        self, table: Table, round: Round, function: Function, began: float, first_call: int
    ) -> None:
        victims: defaultdict[int, list[int]] = defaultdict(list)
        deadline = math.inf
        while not round.called_off:
            now = self.transport.now() - began
            absent = self.absent | table.broken.keys()
            if round.finished(absent, now):
                return
            if absent != self._everyone:
                deadline = math.inf
                table.rescue(round.missing, absent)
                self._dispatch(table, round, function, absent, now)
            elif table.broken:
                raise pickle.loads(min(table.broken.values()).error)
            elif now >= (deadline := min(deadline, now + self._timeout)):
                raise ClusterError(
                    f"no worker has answered for {self._timeout:g} seconds: "
                    f"{self.describe(absent)}. Check their machines, or raise timeout."
                )
            alarm = round.alarm() if deadline == math.inf else deadline
            event = self.transport.receive(max(0, alarm - now))
            if event is None:
                continue
            call, now = self._note(event), self.transport.now() - began
            ours = call is not None and call.number > first_call
            if isinstance(event, Reply):
                if call and ours and (call.function or function is None):
                    self._deliver(round, call, event, now)
            elif event.worker in self.absent:
                round.lose(event.worker)
                if isinstance(event, Died) and call and ours:
                    self._count_death(call, victims)

    def _dispatch(
        self, table: Table, round: Round, function: Function, absent: set[int], now: float
    ) -> None:
        idle = self._everyone - absent - self._calls.keys()
        for worker in sorted(idle & table.behind):
            task = Task(tuple(table.layout.held[worker]))
            self._send(worker, table, task, None, *table.lacks(worker))
        for worker, task in round.offers(idle - table.behind, now):
            own = function[worker] if isinstance(function, dict) else function
            self._send(worker, table, task, own)

    def _send(self, worker: int, table: Table, task: Task, *work: Any) -> None:
        life = self._lives[worker]
        call = Call(next(self._numbers), worker, life, table.number, self._open, task, *work)
        self._calls[worker] = replace(call, loaders={})
        self.transport.send(call)

    def _note(self, event: Event) -> Call | None:
        """Bring the books up to date, and give the call that the event ends."""
        worker = event.worker
        match event:
            case Started():
                self._lives[worker] = event.life
                self._dead.discard(worker)
            case Silence():
                (self._silent.add if event.silent else self._silent.discard)(worker)
            case Died():
                self._dead.add(worker)
                self._silent.discard(worker)
                for table in self._tables.values():
                    table.forget(worker)
                return self._calls.pop(worker, None)
            case Reply():
                call = self._calls.pop(worker)
                if call.function is None and call.table in self._tables:
                    if event.failure:
                        self._tables[call.table].broken[worker] = event.failure
                    else:
                        self._tables[call.table].caught_up(call)
                return call
        return None

    def _deliver(self, round: Round, call: Call, reply: Reply, now: float) -> None:
        if reply.failure:
            round.fail(call.worker, call.task, reply.failure, now)
        elif reply.result:
            round.accept(call.worker, call.task, pickle.loads(reply.result), now)

    def _count_death(self, call: Call, victims: defaultdict[int, list[int]]) -> None:
        """Work that kills whoever takes it would otherwise be handed out for ever."""
        for partition in call.task.partitions:
            victims[partition].append(call.worker)
            workers = set(victims[partition])
            # If it is always the same worker, its machine is at fault and the others will cope.
            widespread = len(workers) > 1 or workers == self._everyone
            if widespread and len(victims[partition]) >= _MAX_DEATHS:
                raise ClusterError(
                    f"workers die again and again on the same work: {self.describe(workers)}. "
                    "If they run out of memory, lower memory_limit or use fewer workers a machine."
                )

    def describe(self, workers: Iterable[int]) -> str:
        """Workers as a message names them."""
        processes = self.transport.workers
        return ", ".join(
            f"worker {w} (pid {processes[w].pid} on {processes[w].host})" for w in sorted(workers)
        )

    def _record(self, step: str, round: Round, seconds: float) -> None:
        def status(worker: int) -> str:
            if worker in round.answered:
                return "on time"
            if worker in self._dead:
                return "dead"
            if worker in self._silent:
                return "frozen"
            return "late" if worker in round.expected else "idle"

        outcomes = [
            Outcome(status(worker), round.answered.get(worker, seconds), round.backups[worker])
            for worker in range(len(self._everyone))
        ]
        self.history.add(step, outcomes)
