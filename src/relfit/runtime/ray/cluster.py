"""`relfit.Cluster`: the tolerant runtime, with its workers on Ray."""

import math
import weakref
from typing import TYPE_CHECKING, Any, Self

from relfit.arguments import whole
from relfit.coding import Code, make_code
from relfit.coding.schemes import MAX_WORKERS
from relfit.errors import ClusterError
from relfit.runtime.ray.transport import RayTransport
from relfit.runtime.threads import Threads
from relfit.runtime.tolerant.messages import Worker
from relfit.runtime.tolerant.runtime import TolerantRuntime
from relfit.runtime.tolerant.scheduler import Scheduler

if TYPE_CHECKING:
    import pyarrow as pa


class Cluster(TolerantRuntime):
    """Workers that finish a round although `stragglers` of them are slow, frozen or dead.

    Without `address` this starts a private Ray on loopback, by default with a worker a core.
    With the `address` of a Ray head, or "auto", it reserves a CPU there for each worker, by
    default every free one, and waits up to `start_timeout` seconds for them.

    `stragglers` is 1 by default, or 0 for a single worker. `scheme` is "replicas" or one of
    `relfit.coding.make_code`'s, whose options are `d` and `seed`. When no worker has sent a
    heartbeat for `timeout` seconds, a fit fails with an error that names them.

    The workers end with `close`, with a `with` block, or with this process.
    """

    scheme: str
    """How a round does without stragglers: by replicas, or by the code of this name."""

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
        start_timeout: float = 300,
    ):
        if address is not None and not (isinstance(address, str) and address):
            raise ClusterError(f"address must be 'auto' or 'host:port', not {address!r}")
        for name, seconds in ("timeout", timeout), ("start_timeout", start_timeout):
            if not isinstance(seconds, int | float) or not 0 < seconds < math.inf:
                raise ClusterError(f"{name} must be a positive number of seconds, not {seconds!r}")
        if workers is None and address is None:
            workers = Threads().partitions
        chosen = None
        if workers is not None:
            workers = whole("workers", workers, 1, MAX_WORKERS)
            chosen = _redundancy(workers, stragglers, scheme, d, seed)

        transport = RayTransport(address, workers, start_timeout)
        try:
            transport.wait_for_workers()
            workers = len(transport.workers)
            stragglers, code = chosen or _redundancy(workers, stragglers, scheme, d, seed)
        except BaseException:
            transport.close()
            raise
        super().__init__(Scheduler(transport, timeout=timeout), stragglers=stragglers, code=code)
        self.scheme = scheme
        # Placed partitions share the scheduler, so the workers last as long as anything uses them.
        self._close = weakref.finalize(self._scheduler, transport.close)

    @property
    def workers(self) -> list[Worker]:
        """Each worker's process, with its `host` and `pid`. A replacement takes the same index."""
        return list(self._scheduler.transport.workers)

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
) -> tuple[int, Code | None]:
    stragglers = min(1, workers - 1) if stragglers is None else stragglers
    stragglers = whole(f"with {workers} workers, stragglers", stragglers, 0, workers - 1)
    if scheme == "replicas" and d is None:
        return stragglers, None
    return stragglers, make_code(scheme, n=workers, s=stragglers, d=d, seed=seed)
