"""A `Keeper` as a process of its own, which Ray starts."""

import os
import time

from threadpoolctl import threadpool_limits

from relfit.runtime.workers.keeper import Keeper
from relfit.runtime.workers.messages import Call, Reply, Tables, Worker

PULSE_SECONDS = 0.4

_THREAD_COUNTS = (
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)


class Actor:
    """Computes on one thread, so that every copy of a partition gives the same numbers."""

    def __init__(self, environment: dict[str, str]):
        self._keeper = Keeper()
        os.environ.update(environment | dict.fromkeys(_THREAD_COUNTS, "1"))
        threadpool_limits(1)
        import pyarrow

        pyarrow.set_cpu_count(1)

    def identify(self) -> Worker:
        """Where this worker runs."""
        import ray

        host = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
        return Worker(host, os.getpid(), ray.get_runtime_context().get_node_id())

    def run(self, call: Call) -> Reply:
        """Carry out a call."""
        return self._keeper.run(call)

    def cancel(self, number: int) -> None:
        """Stop a call."""
        self._keeper.cancel(number)

    def pulse(self, tables: Tables) -> None:
        """Show that the process runs, however long its work takes, and free closed tables."""
        self._keeper.keep(tables)
        time.sleep(PULSE_SECONDS)
