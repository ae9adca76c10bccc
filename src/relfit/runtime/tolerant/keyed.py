"""State kept by key on workers that may die: a snapshot, and a log of the changes since."""

import pickle
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from relfit.errors import ClusterError
from relfit.runtime.interface import Arguments, Keyed, Result, Runtime, State
from relfit.runtime.threads import Threads
from relfit.runtime.tolerant.assignment import Loaders
from relfit.runtime.tolerant.messages import dumps
from relfit.runtime.tolerant.sums import TolerantPartitions

# The logs are folded into new snapshots once they outweigh both this and the old snapshots, so the
# copying costs a fixed share of the work, however long the stream.
MIN_LOG_BYTES = 16 << 20
_MAX_WAITING = 4096

_KeyCall = tuple[int, Callable[..., Any], Arguments]
_Partition = dict[int, Any]
"""The states of some keys."""


class LoggedStates(Keyed[State]):
    """Key k lies in partition k mod the number of partitions, and its calls go there alone.

    The snapshots and the logs stay in this process, so the states outlive a closed runtime.
    """

    def __init__(
        self,
        runtime: Runtime,
        place: Callable[[Loaders, int], TolerantPartitions[_Partition]],
        states: Sequence[State],
    ):
        self._runtime, self._place = runtime, place
        count, keyed = min(len(states), runtime.partitions), list(enumerate(states))
        self._start_from([dumps(dict(keyed[first::count])) for first in range(count)])
        self._waiting: list[_KeyCall] = []
        self._placed: TolerantPartitions[_Partition] | None = None
        self._local: Keyed[State] | None = None

    def ask(self, key: int, function: Callable[..., Result], *arguments: Any) -> Result:
        return self.ask_each(function, {key: arguments})[key]

    def tell(self, key: int, function: Callable[..., object], *arguments: Any) -> None:
        if local := self._after_closing():
            local.tell(key, function, *arguments)
            return
        self._waiting.append((key, function, arguments))
        if len(self._waiting) >= _MAX_WAITING:
            self._flush()

    def ask_each(
        self, function: Callable[..., Result], arguments: Mapping[int, Arguments]
    ) -> dict[int, Result]:
        if local := self._after_closing():
            return local.ask_each(function, arguments)
        self._flush()
        calls = [(key, function, own) for key, own in arguments.items()]
        return self._by_key(self._partitions().gather_each(self._route(calls)), arguments)

    def change_each(
        self, function: Callable[..., Result], arguments: Mapping[int, Arguments]
    ) -> dict[int, Result]:
        if local := self._after_closing():
            return local.change_each(function, arguments)
        self._waiting += [(key, function, own) for key, own in arguments.items()]
        results = self._by_key(self._send(), arguments)
        self._flush()
        return results

    def _route(self, calls: Iterable[_KeyCall]) -> dict[int, bytes]:
        """For each partition that owns a key of these calls, a function that makes its calls."""
        routed = defaultdict(list)
        for call in calls:
            routed[call[0] % len(self._snapshots)].append(call)
        return {partition: dumps(partial(_apply, own)) for partition, own in routed.items()}

    def _by_key(self, results: Mapping[int, Any], keys: Iterable[int]) -> dict[int, Any]:
        return {key: results[key % len(self._snapshots)][key] for key in keys}

    def _flush(self) -> None:
        if self._waiting:
            self._send()
        if self._logged > max(MIN_LOG_BYTES, sum(map(len, self._snapshots))):
            self._start_from(self._partitions().gather(dumps))
            self._release()

    def _send(self) -> dict[int, Any]:
        updates, self._waiting = self._route(self._waiting), []
        try:
            return self._partitions().update_each(updates)
        except (ClusterError, KeyboardInterrupt):
            # The updates go into the logs, so the next call starts afresh and nothing is lost.
            self._release()
            raise
        finally:
            for partition, update in updates.items():
                self._logs[partition].append(update)
                self._logged += len(update)

    def _start_from(self, snapshots: list[bytes]) -> None:
        self._logs: list[list[bytes]] = [[] for _ in snapshots]
        self._snapshots, self._logged = snapshots, 0

    def _partitions(self) -> TolerantPartitions[_Partition]:
        if self._placed is None:
            pairs = zip(self._snapshots, map(tuple, self._logs), strict=True)
            self._placed = self._place([partial(_rebuild, *pair) for pair in pairs], 0)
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

    def _after_closing(self) -> Keyed[State] | None:
        """The states on this process's threads, once the runtime is closed."""
        if self._local is None and self._runtime.closed:
            self._release()
            parts = list(map(_rebuild, self._snapshots, self._logs))
            states = {key: state for part in parts for key, state in part.items()}
            _apply(self._waiting, states)
            self._local = Threads(len(parts)).keep([states[key] for key in sorted(states)])
            self._start_from([])
        return self._local


def _rebuild(snapshot: bytes, log: Iterable[bytes], buffer: object = None) -> _Partition:
    partition: _Partition = pickle.loads(snapshot)
    for update in log:
        pickle.loads(update)(partition)
    return partition


def _apply(calls: Iterable[_KeyCall], partition: _Partition) -> dict[int, Any]:
    return {key: function(partition[key], *own) for key, function, own in calls}
