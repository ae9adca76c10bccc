"""What a scheduler and its workers tell each other, and the channel that carries it."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol


@dataclass(frozen=True)
class Worker:
    """A worker's process. `node` is Ray's name for the node, of which a host may run several."""

    host: str
    pid: int
    node: str


class Task(NamedTuple):
    """Partitions to work on, in ascending order.

    With `weights` the reply is the weighted sum of their results, and otherwise a list of them.
    """

    partitions: tuple[int, ...]
    weights: tuple[complex, ...] | None = None


class Tables(NamedTuple):
    """The placed tables that are open, of those numbered up to `newest`.

    It stays true however late it arrives, since a closed table never opens again.
    """

    newest: int = 0
    open: frozenset[int] = frozenset()

    def closed(self, table: int) -> bool:
        return table <= self.newest and table not in self.open


@dataclass(frozen=True)
class Call:
    """Work for one life of one worker: to run `function` or, without one, to catch up.

    Functions are pickled. `loaders` has each new partition's loader and its budget of memory, and
    `updates` the entries of the table's log that the worker lacks, by their place in it.
    """

    number: int
    worker: int
    life: int
    table: int
    tables: Tables
    task: Task
    function: bytes | None = None
    loaders: dict[int, tuple[bytes, int]] = field(default_factory=dict)
    updates: dict[int, bytes] = field(default_factory=dict)


class Cancel(NamedTuple):
    """Nobody waits for this call any more. The worker still replies, as soon as it can."""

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
    """A process has taken this worker's place, and holds nothing yet."""

    worker: int
    life: int
    process: Worker


class Died(NamedTuple):
    """Nothing more comes from this life of the worker. Another is being started."""

    worker: int


class Silence(NamedTuple):
    """A worker's pulse has stopped, or is back. A worker that is only busy has a pulse."""

    worker: int
    silent: bool


Command = Call | Cancel | Tables
Event = Reply | Started | Died | Silence


class Transport(Protocol):
    """A channel to workers. It keeps each one's events in order, and drops calls to past lives."""

    @property
    def workers(self) -> Sequence[Worker]:
        """Each worker's latest process."""

    def now(self) -> float:
        """Seconds on the clock that `receive` waits by."""

    def send(self, command: Command) -> None:
        """Send without waiting."""

    def receive(self, timeout: float) -> Event | None:
        """The next event, or None after `timeout` seconds at most."""


def dumps(value: object) -> bytes:
    """Pickle a value for another process."""
    return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
