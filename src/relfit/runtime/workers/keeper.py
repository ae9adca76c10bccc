"""The worker's side of a cluster: it keeps copies of partitions, and runs calls on them."""

import pickle
import threading
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from relfit.errors import ClusterError, Error
from relfit.runtime.interface import combine
from relfit.runtime.spill import Abandoned, Item, SpillBuffer
from relfit.runtime.workers.messages import Call, Failure, Reply, Tables, dumps


class _WatchedShelf(SpillBuffer[Item]):
    """Lets a call that was cancelled stop between two items, and leaves the shelf fit for use."""

    def __init__(self, budget: int, checkpoint: Callable[[], None]):
        super().__init__(budget)
        self._watch = checkpoint

    def check(self) -> None:
        super().check()
        self._watch()


@dataclass
class _Copy:
    buffer: SpillBuffer[Any]
    state: Any = None
    updates_made: int = 0


class Keeper:
    """`run` takes one call at a time. `cancel` and `keep` may come from other threads meanwhile."""

    def __init__(self) -> None:
        self._copies: dict[tuple[int, int], _Copy] = {}
        self._busy = threading.Lock()
        self._running = 0
        self._cancelled = -1
        self._partition = 0

    def run(self, call: Call) -> Reply:
        """Carry out a call. Whatever it raises goes into the reply."""
        with self._busy:
            self._free(call.tables)
            self._running, self._partition = call.number, call.task.partitions[0]
            try:
                return Reply(call.worker, result=dumps(self._result(call)))
            except Abandoned:
                return Reply(call.worker)
            except Exception as error:
                return Reply(call.worker, failure=Failure(self._partition, _portable(error)))

    def cancel(self, number: int) -> None:
        """Stop the call with this number, whether or not it has begun."""
        self._cancelled = max(self._cancelled, number)

    def keep(self, tables: Tables) -> None:
        """Free the tables that are closed or, in the middle of a call, stop work on them."""
        if self._busy.acquire(blocking=False):
            try:
                self._free(tables)
            finally:
                self._busy.release()
        for (table, _), copy in self._copies.copy().items():
            if tables.closed(table):
                copy.buffer.abandon()

    def _result(self, call: Call) -> Any:
        if call.function is None:
            for partition in self._visit(call):
                self._catch_up(call, partition)
            return None
        function = pickle.loads(call.function)
        results = (function(self._copies[call.table, p].state) for p in self._visit(call))
        if call.task.weights is None:
            return list(results)
        return combine(zip(call.task.weights, results, strict=True))

    def _visit(self, call: Call) -> Iterator[int]:
        for partition in call.task.partitions:
            self._checkpoint()
            self._partition = partition
            yield partition

    def _catch_up(self, call: Call, partition: int) -> None:
        if partition in call.loaders:
            loader, budget = call.loaders.pop(partition)
            copy = _Copy(_WatchedShelf(budget, self._checkpoint))
            self._copies[call.table, partition] = copy
            copy.state = pickle.loads(loader)(copy.buffer)
        copy = self._copies[call.table, partition]
        while copy.updates_made in call.updates:
            pickle.loads(call.updates[copy.updates_made])(copy.state)
            copy.updates_made += 1

    def _checkpoint(self) -> None:
        if self._running <= self._cancelled:
            raise Abandoned

    def _free(self, tables: Tables) -> None:
        for key in [key for key in self._copies if tables.closed(key[0])]:
            self._copies.pop(key).buffer.close()


def _portable(error: Exception) -> bytes:
    """An exception as the driver can raise it. One that nobody meant keeps its traceback."""
    trace = "".join(traceback.format_exception(error))
    if not isinstance(error, Error):
        error.add_note(f"In a worker:\n{trace}")
    try:
        pickle.loads(pickled := dumps(error))
    except Exception:
        return dumps(ClusterError(f"a worker failed:\n{trace}"))
    return pickled
