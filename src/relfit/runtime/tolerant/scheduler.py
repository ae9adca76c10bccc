"""Runs rounds over a transport, and keeps track of workers that lag, freeze or die.

A worker has one call in flight at most. So work cannot pile up on a slow one, and a reply always
belongs to a known call, which counts only in the round that sent it.
"""

import itertools
import math
import pickle
import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from relfit.errors import ClusterError
from relfit.runtime.tolerant.assignment import Assignment, Loaders, PlacedTable
from relfit.runtime.tolerant.history import RoundHistory, WorkerOutcome
from relfit.runtime.tolerant.messages import (
    Cancel,
    Died,
    Event,
    OpenTables,
    PartitionTask,
    Reply,
    Silence,
    Started,
    Transport,
    WorkerCall,
)
from relfit.runtime.tolerant.rounds import CatchUpRound, Round

_MAX_DEATHS = 6

Functions = Mapping[int, bytes]
"""A pickled function for each of some partitions."""


class Scheduler:
    """Threads that share a scheduler take turns, round by round."""

    def __init__(self, transport: Transport, *, timeout: float):
        self.transport = transport
        self.history = RoundHistory(len(transport.workers))
        self._lock = threading.RLock()
        self._timeout = timeout
        self._everyone = frozenset(range(len(transport.workers)))
        self._incarnations = [0] * len(self._everyone)
        self._dead = set(self._everyone)
        self._silent: set[int] = set()
        self._calls: dict[int, WorkerCall] = {}
        self._numbers, self._rounds = itertools.count(1), itertools.count(1)
        self._tables: dict[int, PlacedTable] = {}
        self._open = OpenTables()

    @property
    def absent(self) -> set[int]:
        """The workers that were dead or silent when last heard of."""
        return self._dead | self._silent

    def open(self, loaders: Loaders, assignment: Assignment, memory_limit: int) -> PlacedTable:
        """Register a table. Its partitions are loaded in the first round."""
        with self._lock:
            table = PlacedTable(self._open.newest + 1, loaders, assignment, memory_limit)
            self._tables[table.number] = table
            self._open = OpenTables(table.number, frozenset(self._tables))
            return table

    def close(self, table: PlacedTable) -> None:
        """Have the workers free a table, without waiting for them."""
        with self._lock:
            if self._tables.pop(table.number, None):
                table.clear()
                self._open = OpenTables(self._open.newest, frozenset(self._tables))
                self.transport.send(self._open)

    def catch_up(self, step: str, table: PlacedTable, updates: Functions | None = None) -> Round:
        """Wait until one replica of each partition is loaded, or has applied its new update."""
        partitions = range(len(table.assignment.holders)) if updates is None else updates
        with self._lock:
            try:
                table.log(updates or {})
                round = CatchUpRound(table.assignment, partitions, self._calls.keys())
                self.run(step, table, round, {})
            except BaseException:
                # Partitions that are half loaded or half changed are of no use.
                self.close(table)
                raise
        return round

    def run(self, step: str, table: PlacedTable, round: Round, functions: Functions) -> None:
        """Run a round to its end. Without `functions`, workers only catch up.

        An exception in a worker is raised here.
        """
        # On a thread of its own, so that Ctrl-C cannot fall between receiving an event and
        # tracking it, which would leave a worker waiting for ever.
        with self._lock, ThreadPoolExecutor(1) as thread:
            if table.number not in self._tables:
                raise ClusterError("these partitions have been closed")
            try:
                thread.submit(self._run, step, table, round, functions).result()
            finally:
                round.cancelled = True
        if round.failure:
            raise pickle.loads(round.failure.error)

    def _run(self, step: str, table: PlacedTable, round: Round, functions: Functions) -> None:
        while event := self.transport.receive(0):
            self._track(event)
        began, first_call = self.transport.now(), next(self._numbers)
        try:
            self._drive(table, round, functions, began, first_call)
        finally:
            for call in self._calls.values():
                if call.number > first_call and call.functions:
                    self.transport.send(Cancel(call.worker, call.number))
            self._record(step, round, self.transport.now() - began)

    def _drive(
        self, table: PlacedTable, round: Round, functions: Functions, began: float, first_call: int
    ) -> None:
        deaths: defaultdict[int, list[int]] = defaultdict(list)
        deadline = math.inf
        while not round.cancelled:
            now = self.transport.now() - began
            absent = self.absent | table.broken.keys()
            if round.finished(absent, now):
                return
            if absent != self._everyone:
                deadline = math.inf
                table.reassign(round.missing, absent)
                self._dispatch(table, round, functions, absent, now)
            elif table.broken:
                raise pickle.loads(min(table.broken.values()).error)
            elif now >= (deadline := min(deadline, now + self._timeout)):
                raise ClusterError(
                    f"no worker has answered for {self._timeout:g} seconds: "
                    f"{self.describe(absent)}. Check their machines, or raise timeout."
                )
            wake_time = round.wake_time() if deadline == math.inf else deadline
            event = self.transport.receive(max(0, wake_time - now))
            if event is None:
                continue
            call, now = self._track(event), self.transport.now() - began
            ours = call is not None and call.number > first_call
            if isinstance(event, Reply):
                if call and ours and (call.functions or not functions):
                    self._deliver(round, call, event, now)
            elif event.worker in self.absent:
                round.give_up_on(event.worker)
                if isinstance(event, Died) and call and ours:
                    self._count_death(call, deaths)

    def _dispatch(
        self, table: PlacedTable, round: Round, functions: Functions, absent: set[int], now: float
    ) -> None:
        idle = self._everyone - absent - self._calls.keys()
        for worker in sorted(idle & table.behind):
            updates = table.updates_for(worker)
            task = PartitionTask(tuple(updates))
            self._send(worker, table, task, loaders=table.loaders_for(worker), updates=updates)
        for worker, task in round.assign(idle - table.behind, now):
            self._send(worker, table, task, functions={p: functions[p] for p in task.partitions})

    def _send(self, worker: int, table: PlacedTable, task: PartitionTask, **work: Any) -> None:
        number, incarnation = next(self._numbers), self._incarnations[worker]
        call = WorkerCall(number, worker, incarnation, table.number, self._open, task, **work)
        self._calls[worker] = replace(call, loaders={})
        self.transport.send(call)

    def _track(self, event: Event) -> WorkerCall | None:
        """Update the workers' states from an event, and return the call that it ends, if any."""
        worker = event.worker
        match event:
            case Started():
                self._incarnations[worker] = event.incarnation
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
                if not call.functions and call.table in self._tables:
                    if event.failure:
                        self._tables[call.table].broken[worker] = event.failure
                    else:
                        self._tables[call.table].caught_up(call)
                return call
        return None

    def _deliver(self, round: Round, call: WorkerCall, reply: Reply, now: float) -> None:
        if reply.failure:
            round.fail(call.worker, call.task, reply.failure, now)
        elif reply.result:
            round.accept(call.worker, call.task, pickle.loads(reply.result), now)

    def _count_death(self, call: WorkerCall, deaths: defaultdict[int, list[int]]) -> None:
        """Work that kills whoever takes it would otherwise be handed out for ever."""
        for partition in call.task.partitions:
            deaths[partition].append(call.worker)
            workers = set(deaths[partition])
            # If it is always the same worker, its machine is at fault and the others will cope.
            widespread = len(workers) > 1 or workers == self._everyone
            if widespread and len(deaths[partition]) >= _MAX_DEATHS:
                raise ClusterError(
                    f"workers die again and again on the same work: {self.describe(workers)}. "
                    "If they run out of memory, lower memory_limit or use fewer workers a machine."
                )

    def describe(self, workers: Iterable[int]) -> str:
        """These workers with their pids and hosts, for an error message."""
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

        number = next(self._rounds)
        self.history += [
            WorkerOutcome(number, step, w, status(w), round.answered.get(w, seconds), backups)
            for w, backups in enumerate(round.backups)
        ]
