"""State kept by key on workers that may die: a snapshot, and a log of the changes since."""

import pickle
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from relfit.errors import ClusterError
from relfit.runtime.interface import Arguments, Keyed, Placed, Result, Runtime, State
from relfit.runtime.spill import SpillBuffer
from relfit.runtime.workers.messages import dumps

# A log is folded into a new snapshot once it outweighs both this and the old snapshot, so the
# copying costs a fixed share of the work, however long the stream.
SHORTEST_LOG_BYTES = 16 << 20
_MAX_WAITING = 4096

_Call = tuple[int, Callable[..., Any], Arguments]


@dataclass
class _Owner:
    """A partition: the states of some keys, and their results from the latest change."""

    states: dict[int, Any]
    results: dict[int, Any] = field(default_factory=dict)


class Logged(Keyed[State]):
    """Keys dealt out to a runtime's partitions. Once it is closed, they carry on in this process.

    The snapshot and the log stay here, and any lost copy is made again from them.
    """

    def __init__(self, runtime: Runtime, states: Sequence[State]):
        self._runtime = runtime
        count = min(len(states), runtime.partitions)
        keyed = list(enumerate(states))
        self._snapshot = [dumps(dict(keyed[first::count])) for first in range(count)]
        self._log: list[bytes] = []
        self._logged = 0
        self._waiting: list[_Call] = []
        self._placed: Placed[_Owner] | None = None

    def ask(self, key: int, function: Callable[..., Result], *arguments: Any) -> Result:
        return self.ask_each(function, {key: arguments})[key]

    def tell(self, key: int, function: Callable[..., object], *arguments: Any) -> None:
        self._waiting.append((key, function, arguments))
        if len(self._waiting) >= _MAX_WAITING:
            self._flush()

    def ask_each(
        self, function: Callable[..., Result], arguments: Mapping[int, Arguments]
    ) -> dict[int, Result]:
        self._flush()
        calls = [(key, function, own) for key, own in arguments.items()]
        return _merged(self._workers().gather(partial(_answer, calls)))

    def change_each(
        self, function: Callable[..., Result], arguments: Mapping[int, Arguments]
    ) -> dict[int, Result]:
        self._waiting += [(key, function, own) for key, own in arguments.items()]
        self._send()
        results = _merged(self._workers().gather(_latest_results))
        self._shorten_log()
        return {key: results[key] for key in arguments}

    def _flush(self) -> None:
        if self._waiting:
            self._send()
            self._shorten_log()

    def _send(self) -> None:
        entry, self._waiting = dumps(self._waiting), []
        self._log.append(entry)
        self._logged += len(entry)
        if self._placed is None or self._runtime.closed:
            self._workers()
            return
        try:
            self._placed.update(partial(_change, entry))
        except (ClusterError, KeyboardInterrupt):
            # The entry is in the log, so the next call starts afresh and nothing is lost.
            self._release()
            raise

    def _shorten_log(self) -> None:
        if self._logged > max(SHORTEST_LOG_BYTES, sum(map(len, self._snapshot))):
            self._snapshot = self._workers().gather(_pickled_states)
            self._log, self._logged = [], 0
            self._release()

    def _workers(self) -> Placed[_Owner]:
        if self._runtime.closed:
            from relfit.runtime.threads import Threads

            self._release()
            self._runtime = Threads(len(self._snapshot))
        if self._placed is None:
            loaders = [partial(_rebuild, states, tuple(self._log)) for states in self._snapshot]
            self._placed = self._runtime.place(loaders, memory_limit=0)
            # The collector may run in the middle of a round, which closing has to wait for.
            closing = threading.Thread(target=self._placed.close, daemon=True)
            self._when_unused = weakref.finalize(self, closing.start)
            self._when_unused.atexit = False
        return self._placed

    def _release(self) -> None:
        if self._placed is not None:
            self._when_unused.detach()
            self._placed.close()
            self._placed = None


def _rebuild(states: bytes, log: Iterable[bytes], buffer: SpillBuffer[Any]) -> _Owner:
    owner = _Owner(pickle.loads(states))
    for entry in log:
        _change(entry, owner)
    return owner


def _answer(calls: Iterable[_Call], owner: _Owner) -> dict[int, Any]:
    states = owner.states
    return {key: function(states[key], *own) for key, function, own in calls if key in states}


def _change(entry: bytes, owner: _Owner) -> None:
    owner.results = _answer(pickle.loads(entry), owner)


def _latest_results(owner: _Owner) -> dict[int, Any]:
    return owner.results


def _pickled_states(owner: _Owner) -> bytes:
    return dumps(owner.states)


def _merged(parts: Iterable[dict[int, Result]]) -> dict[int, Result]:
    return {key: result for part in parts for key, result in part.items()}
