"""The Ray actor that runs a worker."""

import os
import time

import ray

from relfit.runtime.tolerant.messages import ALL_CLOSED, OpenTables, Reply, Worker, WorkerCall
from relfit.runtime.tolerant.worker import WorkerState

_HEARTBEAT_SECONDS = 0.4


class WorkerActor:
    """Ray restarts it empty and unannounced, so it refuses calls made for another incarnation."""

    def __init__(self) -> None:
        self._states: dict[int, WorkerState] = {}

    def begin(self, incarnation: int) -> Worker:
        """Start afresh. After a fault of the network, this is the same process as before."""
        for state in self._states.values():
            state.keep_only(ALL_CLOSED)
        self._states = {incarnation: WorkerState()}
        host = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
        return Worker(host, os.getpid(), ray.get_runtime_context().get_node_id())

    def run(self, call: WorkerCall) -> Reply:
        return self._states[call.incarnation].run(call)

    def cancel(self, number: int) -> None:
        for state in self._states.values():
            state.cancel(number)

    def heartbeat(self, incarnation: int, tables: OpenTables) -> None:
        """Free closed tables, and return after a pause, however long the running call takes."""
        self._states[incarnation].keep_only(tables)
        time.sleep(_HEARTBEAT_SECONDS)
