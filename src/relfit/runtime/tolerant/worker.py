"""A worker's side of a cluster: it keeps replicas of partitions, and runs calls on them."""

import pickle
import threading
import traceback
from collections.abc import Iterator
from functools import cache
from typing import Any

from relfit.errors import ClusterError, Error
from relfit.runtime.spill import Cancelled, SpillBuffer
from relfit.runtime.tolerant.messages import (
    Failure,
    OpenTables,
    Reply,
    WorkerCall,
    dumps,
    weighted_sum,
)


class WorkerState:
    """`run` takes one call at a time. Other threads may `cancel` and `keep_only` meanwhile."""

    def __init__(self) -> None:
        # Both are by table and partition.
        self._buffers: dict[tuple[int, int], SpillBuffer[Any]] = {}
        self._states: dict[tuple[int, int], Any] = {}
        self._busy = threading.Lock()
        self._running = 0, 0  # the latest call's number and table
        self._cancelled = -1
        self._partition = 0

    def run(self, call: WorkerCall) -> Reply:
        """Run a call. Whatever it raises goes into the reply."""
        with self._busy:
            self._free(call.tables)
            self._running, self._partition = (call.number, call.table), call.task.partitions[0]
            try:
                return Reply(call.worker, result=dumps(self._result(call)))
            except Cancelled:
                return Reply(call.worker)
            except Exception as error:
                return Reply(call.worker, failure=Failure(self._partition, _portable(error)))

    def cancel(self, number: int) -> None:
        """Stop the call with this number, whether or not it has begun."""
        self._cancelled = max(self._cancelled, number)

    def keep_only(self, tables: OpenTables) -> None:
        """Free the tables that are closed or, in the middle of a call, stop work on them."""
        number, table = self._running
        if self._busy.acquire(blocking=False):
            try:
                self._free(tables)
            finally:
                self._busy.release()
        elif tables.closed(table):
            self.cancel(number)

    def _result(self, call: WorkerCall) -> Any:
        if not call.functions:
            return [self._catch_up(call, partition) for partition in self._visit(call)]
        # The partitions mostly share one function, which may hold large arrays.
        load = cache(pickle.loads)
        results = (load(call.functions[p])(self._states[call.table, p]) for p in self._visit(call))
        if call.task.weights is None:
            return list(results)
        return weighted_sum(zip(call.task.weights, results, strict=True))

    def _visit(self, call: WorkerCall) -> Iterator[int]:
        for partition in call.task.partitions:
            if self._is_cancelled():
                raise Cancelled
            self._partition = partition
            yield partition

    def _catch_up(self, call: WorkerCall, partition: int) -> Any:
        """Load and update a partition, and return the result of its last update."""
        key, result = (call.table, partition), None
        if partition in call.loaders:
            loader, budget = call.loaders.pop(partition)
            self._buffers[key] = SpillBuffer(budget, self._is_cancelled)
            self._states[key] = pickle.loads(loader)(self._buffers[key])
        for update in call.updates[partition]:
            result = pickle.loads(update)(self._states[key])
        return result

    def _is_cancelled(self) -> bool:
        return self._running[0] <= self._cancelled

    def _free(self, tables: OpenTables) -> None:
        for key in [key for key in self._buffers if tables.closed(key[0])]:
            self._buffers.pop(key).close()
            self._states.pop(key, None)


def _portable(error: Exception) -> bytes:
    """Pickle an exception for the scheduler. An unexpected one gets its traceback as a note."""
    trace = "".join(traceback.format_exception(error))
    if not isinstance(error, Error):
        error.add_note(f"In a worker:\n{trace}")
    try:
        pickle.loads(pickled := dumps(error))
    except Exception:
        return dumps(ClusterError(f"a worker failed:\n{trace}"))
    return pickled
