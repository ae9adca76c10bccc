"""The messages between a scheduler and its workers, and the transport that carries them."""

import pickle
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from relfit.runtime.interface import Sums


@dataclass(frozen=True)
class Worker:
    """A worker's process. `node` is Ray's name for the node, of which a host may run several."""

    host: str
    pid: int
    node: str


class PartitionTask(NamedTuple):
    """Partitions to work on, in ascending order.

    With `weights` the reply is the weighted sum of their results, and otherwise a list of them.
    """

    partitions: tuple[int, ...]
    weights: tuple[complex, ...] | None = None


class OpenTables(NamedTuple):
    """The placed tables that are open, of those numbered up to `newest`.

    A worker may act on it however late it arrives, since a closed table never opens again.
    """

    newest: int = 0
    open: frozenset[int] = frozenset()

    def closed(self, table: int) -> bool:
        return table <= self.newest and table not in self.open


ALL_CLOSED = OpenTables(newest=sys.maxsize)


@dataclass(frozen=True)
class WorkerCall:
    """Work for one incarnation (process) of a worker. The dicts are by partition, and pickled.

    A call either runs `functions`, or catches up: it runs the `loaders` of new partitions, each
    with its budget of memory, and then applies the `updates` that the worker lacks.
    """

    number: int
    worker: int
    incarnation: int
    table: int
    tables: OpenTables
    task: PartitionTask
    functions: dict[int, bytes] = field(default_factory=dict)
    loaders: dict[int, tuple[bytes, int]] = field(default_factory=dict)
    updates: dict[int, list[bytes]] = field(default_factory=dict)


class Cancel(NamedTuple):
    """Stop the call with this number. The worker still replies, as soon as it can."""

    worker: int
    number: int


class Failure(NamedTuple):
    """The pickled exception that stopped a task. The task's earlier partitions raised none."""

    partition: int
    error: bytes


class Reply(NamedTuple):
    """A pickled result or a failure; neither, if the call was cancelled."""

    worker: int
    result: bytes | None = None
    failure: Failure | None = None


class Started(NamedTuple):
    """A new incarnation of a worker is running. It holds no partition yet."""

    worker: int
    incarnation: int
    process: Worker


class Died(NamedTuple):
    """A worker's incarnation has ended, and sends nothing more. A replacement may follow."""

    worker: int


class Silence(NamedTuple):
    """A worker's heartbeat has stopped, or has resumed. A busy worker still has a heartbeat."""

    worker: int
    silent: bool


Command = WorkerCall | Cancel | OpenTables
Event = Reply | Started | Died | Silence


class Transport(Protocol):
    """Delivers each worker's events in order, and drops calls to its past incarnations."""

    @property
    def workers(self) -> Sequence[Worker]:
        """Each worker's latest process."""

    @property
    def closed(self) -> bool:
        """Whether the workers have been shut down."""

    def now(self) -> float:
        """Seconds on the clock that `receive` waits by."""

    def send(self, command: Command) -> None:
        """Send without waiting."""

    def receive(self, timeout: float) -> Event | None:
        """The next event, or None after `timeout` seconds at most."""


def dumps(value: object) -> bytes:
    """Pickle a value for another process."""
    return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)


def weighted_sum(terms: Iterable[tuple[complex, Sums]]) -> Sums:
    """The sum of weight × part, in the order given and in new arrays.

    Values that are not finite stay so, without a warning: they are how a solver rejects a step.
    """
    total: Sums = {}
    for weight, part in terms:
        with np.errstate(all="ignore"):
            for name, value in part.items():
                # A code's weights cancel, which single precision would not survive.
                term = value * (1 if weight == 1 else np.asarray(weight))
                total[name] = total[name] + term if name in total else term
    return total
