"""The Ray actor that runs a worker."""

import os
import time

import ray

from relfit.runtime.tolerant.messages import OpenTables, Worker
from relfit.runtime.tolerant.worker import WorkerState

HEARTBEAT_SECONDS = 0.4


class WorkerActor(WorkerState):
    def identify(self) -> Worker:
        host = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
        return Worker(host, os.getpid(), ray.get_runtime_context().get_node_id())

    def heartbeat(self, tables: OpenTables) -> None:
        """Free closed tables, and return after a pause, however long the running call takes.

        Ray checks the health of nodes alone, and so does not notice a frozen worker.
        """
        self.keep_only(tables)
        time.sleep(HEARTBEAT_SECONDS)
