"""Worker processes on Ray, as users ask for them."""

import math
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

from relfit.arguments import whole
from relfit.errors import ClusterError
from relfit.runtime.group import WorkerGroup
from relfit.runtime.interface import Placed, Runtime, State
from relfit.runtime.spill import SpillBuffer
from relfit.runtime.threads import Threads
from relfit.runtime.workers.messages import Worker

if TYPE_CHECKING:
    import pyarrow as pa

    from relfit.coding import Code

_MAX_WORKERS = 5000


class Cluster(Runtime):
    """Workers that finish a round although `stragglers` of them are slow, frozen or dead.

    Without `address` this starts a private Ray on loopback, by default with a worker a core.
    With the `address` of a Ray head, or "auto", it starts workers there, by default one a CPU.

    `stragglers` is 1 by default, or 0 for a single worker. `scheme` is "replicas" or one of
    `relfit.coding.make_code`'s, whose options are `d` and `seed`. When no worker has shown a sign
    of life for `timeout` seconds, a fit fails with an error that names them.

    The workers end with `close`, with a `with` block, or with this process.
    """

    scheme: str
    """How a round does without stragglers: by replicas, or by the code of this name."""
    stragglers: int
    """How many workers a round can do without."""

    def __init__(
        self,
        *,
        workers: int | None = None,
        stragglers: int | None = None,
        scheme: str = "replicas",
        address: str | None = None,
        d: int | None = None,
        seed: int = 0,
        timeout: float = 30,
    ):
        # Imported here, so that a fit on threads does not pay for them.
        from relfit.runtime.scheduling.scheduler import Scheduler
        from relfit.runtime.sums.tolerant import Tolerant
        from relfit.runtime.workers.link import Link

        if address is not None and not (isinstance(address, str) and address):
            raise ClusterError(f"address must be 'auto' or 'host:port', not {address!r}")
        if not isinstance(timeout, int | float) or not 0 < timeout < math.inf:
            raise ClusterError(f"timeout must be a positive number of seconds, not {timeout!r}")
        if workers is None and address is None:
            workers = Threads().partitions
        plan = None
        if workers is not None:
            workers = whole("workers", workers, 1, _MAX_WORKERS)
            plan = _redundancy(workers, stragglers, scheme, d, seed)

        link = Link(address, workers)
        try:
            link.wait_for_workers()
            stragglers, code = plan or _redundancy(len(link.workers), stragglers, scheme, d, seed)
        except BaseException:
            link.close()
            raise
        self.scheme, self.stragglers = scheme, stragglers
        self._scheduler = Scheduler(link, timeout=timeout)
        self._runtime = Tolerant(self._scheduler, stragglers=stragglers, code=code)
        # Placed partitions share the scheduler, so the workers last as long as anything uses them.
        self._close = weakref.finalize(self._scheduler, link.close)

    @property
    def workers(self) -> list[Worker]:
        """Each worker's process, with its `host` and `pid`. A replacement takes the same index."""
        return list(self._scheduler.transport.workers)

    @property
    def partitions(self) -> int:
        return self._runtime.partitions

    @property
    def closed(self) -> bool:
        return not self._close.alive

    def place(
        self, loaders: Sequence[Callable[[SpillBuffer[Any]], State]], *, memory_limit: int
    ) -> Placed[State]:
        return self._runtime.place(loaders, memory_limit=memory_limit)

    def group(self, *, memory_limit: float) -> WorkerGroup:
        from relfit.runtime.workers.group import OnWorkers

        return OnWorkers(self._scheduler, self.stragglers, memory_limit)

    def rounds(self) -> "pa.Table":
        """A row for each worker in each of the latest rounds, up to 100,000 rows.

        The columns are `round`, `step`, `worker`, `status` ("on time", "late", "frozen", "dead"
        or "idle"), `seconds` until its reply or the round's end, and `backups`: how many
        partitions it did for others.
        """
        return self._scheduler.history.table()

    def plot(self) -> Any:
        """A Matplotlib figure of `rounds`: how long each took, and who was late in it."""
        return self._scheduler.history.plot()

    def close(self) -> None:
        """End the workers, and a private Ray with them. `rounds` and `plot` still work."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return (
            f"Cluster(workers={len(self.workers)}, stragglers={self.stragglers}, "
            f"scheme={self.scheme!r})"
        )


def _redundancy(
    workers: int, stragglers: int | None, scheme: str, d: int | None, seed: int
) -> "tuple[int, Code | None]":
    from relfit.coding import make_code

    stragglers = min(1, workers - 1) if stragglers is None else stragglers
    stragglers = whole(f"with {workers} workers, stragglers", stragglers, 0, workers - 1)
    if scheme == "replicas" and d is None:
        return stragglers, None
    return stragglers, make_code(scheme, n=workers, s=stragglers, d=d, seed=seed)
