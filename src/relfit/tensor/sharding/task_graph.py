"""The driver's record of blocks: it runs their tasks on a team, and recovers from its losses."""

import itertools
import math
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import Any

import numpy as np

from relfit.errors import ClusterError
from relfit.runtime.group import Rank, RankLost, WorkerGroup
from relfit.tensor.sharding import schedule
from relfit.tensor.sharding.schedule import Await, Fetch, Instruction, Send
from relfit.tensor.sharding.tasks import Input, Lineage, Task, TaskError
from relfit.tensor.types import Array, Shape

WAYS = ("to workers", "between workers", "to the driver", "to checkpoints")
CHECKPOINT_SECONDS = 5.0
_MAX_TIME_SAVING = 0.1
# The driver keeps the tasks since the last checkpoint, and the arrays that it sent for them.
_MAX_TASKS = 100_000
_MAX_UPLOADED_BYTES = 128 << 20
_MAX_LOSSES_IN_A_ROW = 6


@dataclass(eq=False, frozen=True)
class BlockRef:
    """A handle. The array lasts on its worker for as long as this does."""

    key: int
    shape: Shape
    dtype: type[np.generic]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


class TaskGraph:
    """`traffic` counts the bytes that have gone each of the `WAYS`.

    A task notes the `origin` under which it is recorded, and gives that back if it fails.
    """

    def __init__(self, group: WorkerGroup):
        self.group = group
        self.traffic: Counter[str] = Counter()
        self.recoveries = 0
        self.origin: int | None = None
        self._keys = itertools.count(1)
        self._lineage = Lineage()
        self._live: weakref.WeakValueDictionary[int, BlockRef] = weakref.WeakValueDictionary()
        self._fresh: set[int] = set()
        self._holders: dict[int, set[int]] = {}
        self._is_tidy = True
        self._uploaded = 0
        self._checkpoint_due = monotonic() + CHECKPOINT_SECONDS

    def record(
        self,
        function: Callable[..., Array],
        arguments: Iterable[Any],
        shape: Shape,
        dtype: type[np.generic],
        fallback: int,
        shard: int | None = None,
        shared: Set[int] = frozenset(),
    ) -> BlockRef:
        """The block that `function` will make of blocks and plain values. It must be repeatable."""
        block = BlockRef(next(self._keys), shape, dtype)
        given = tuple(Input(x.key) if isinstance(x, BlockRef) else x for x in arguments)
        fallback %= self.group.size
        self._lineage[block.key] = Task(function, given, block.nbytes, fallback, origin=self.origin)
        if shard is None:
            self._lineage.place(block.key, shared)
        else:
            self._lineage.settle(block.key, shard)
        self._live[block.key] = block
        self._fresh.add(block.key)
        return block

    def pinned(
        self,
        function: Callable[..., Array],
        arguments: Sequence[Any],
        shape: Shape,
        dtype: type[np.generic],
        shard: int,
        overwrites: bool = False,
    ) -> BlockRef:
        """As `record`, on this shard and in this order. The function may change its first argument.

        A recovery starts from the checkpoint, and so misses no block that has been overwritten.
        """
        block = self.record(function, arguments, shape, dtype, shard, shard)
        task = self.task(block)
        task.is_pinned, task.overwrites = True, overwrites
        sent = sum([getattr(x, "nbytes", 0) for x in task.arguments])
        self._uploaded += sent
        self.traffic["to workers"] += sent
        return block

    def upload(self, array: Array, fallback: int) -> BlockRef:
        """A block for an array of the driver's, which must not change afterwards."""
        self._uploaded += array.nbytes
        self.traffic["to workers"] += array.nbytes
        return self.record(np.asarray, [array], array.shape, array.dtype.type, fallback)

    def settle(self, block: BlockRef) -> None:
        self._lineage.settle(block.key)

    def task(self, block: BlockRef) -> Task:
        return self._lineage[block.key]

    def fetch(self, blocks: Sequence[BlockRef], are_numbers: bool = False) -> list[Array]:
        """Run all that has been recorded, and bring these blocks to the driver.

        They `are_numbers` if they make up a column of numbers, and not of tensors.
        """
        fetched = self._despite_losses({block.key for block in blocks})
        self.traffic["to the driver"] += sum(array.nbytes for array in fetched.values())
        return [fetched[block.key] for block in blocks]

    def end_frame(self) -> None:
        """Run all that has been recorded, and take a checkpoint if one is due."""
        if not self._fresh and all(key in self._live for key in self._holders if key > 0):
            return
        self._despite_losses(set())
        is_long = len(self._lineage) - len(self._live) > _MAX_TASKS
        if is_long or self._uploaded > _MAX_UPLOADED_BYTES or monotonic() >= self._checkpoint_due:
            start = monotonic()
            self._despite_losses(set(), saving=True)
            pause = (monotonic() - start) / _MAX_TIME_SAVING
            self._checkpoint_due = monotonic() + max(CHECKPOINT_SECONDS, pause)

    def _despite_losses(self, fetching: Set[int], saving: bool = False) -> dict[int, Array]:
        # After an error or Ctrl-C these are not tried again, unless something asks for them.
        live, fresh, self._fresh = set(self._live), self._fresh, set()
        wanted = live & (fresh | self._holders.keys()) | fetching
        for _ in range(_MAX_LOSSES_IN_A_ROW):
            try:
                fetched = self._make(wanted, live, fetching)
                if saving:
                    self._save(wanted, live)
                return fetched
            except TaskError as error:
                error.origin = self._lineage[error.key].origin
                raise
            except RankLost as error:
                loss, saving = error, True
                self.recoveries += 1
                self._regroup(restoring=True)
        raise ClusterError(
            f"workers are lost again and again on the same work, at last this way: {loss}. "
            "If they run out of memory, set a lower memory_limit."
        )

    def _make(self, wanted: Set[int], live: Set[int], fetching: Set[int]) -> dict[int, Array]:
        lineage = self._lineage
        needed = lineage.behind(wanted, self._holders.__contains__)
        if any(key < 0 or lineage[key].function is None for key in needed):
            raise ClusterError(
                f"blocks are lost with their workers. stragglers={self.group.spares} keeps a "
                f"checkpoint on {self.group.spares + 1} of them: raise it, and run the script "
                "again."
            )
        for key in sorted(needed, reverse=True):
            lineage.settle(key)
        owners = {key: self._owner(key) for key in schedule.in_order(lineage, needed, live)}
        lists = schedule.instructions(lineage, owners, self._holders)
        after = {key: held for key, held in self._holders.items() if key < 0 or key in live}
        after |= {key: {worker} for key, worker in owners.items() if key in live}
        for key in fetching:
            lists[min(after[key])].append(Fetch(key))
        return self._run(lists, after, "between workers")

    def _save(self, keys: Set[int], live: Set[int]) -> None:
        """Put spare copies of these blocks on disk, and forget how they were made."""
        after, lists = dict(self._holders), defaultdict[int, list[Instruction]](list)
        for key in sorted(keys) if self.group.spares else ():
            [owner] = after[key]
            earlier = after.get(-key, set())
            after[-key] = earlier.union(self.group.replica_ranks(owner))
            for keeper in after[-key] - earlier:
                lists[owner].append(Send(key, keeper, -key))
                lists[keeper].append(Await(-key))
        for own in lists.values():
            own.sort(key=lambda instruction: isinstance(instruction, Await))
        self._run(lists, after, "to checkpoints")

        lineage = self._lineage
        for key in keys:
            restore = (np.asarray, (Input(-key),)) if self.group.spares else (None, ())
            lineage[key].function, lineage[key].arguments = restore
            lineage[key].overwrites = False
        kept = lineage.behind(live, lambda key: False)
        self._lineage = Lineage({key: lineage[key] for key in kept if key > 0})
        self._uploaded = 0
        self._run(
            {}, {key: held for key, held in self._holders.items() if key in kept}, "to checkpoints"
        )
        if self.group.spares and len(self.group.ranks) < self.group.size:
            self._regroup(restoring=False)

    def _regroup(self, restoring: bool) -> None:
        """If the members have changed, so have the owners, and blocks come from the checkpoint."""
        before = set(self.group.ranks)
        survivors = self.group.regroup()
        if survivors == before == set(self.group.ranks) and not restoring:
            return
        saved = {key: held & survivors for key, held in self._holders.items() if key < 0}
        self._fresh |= self._holders.keys() - saved.keys()
        self._holders = {key: held for key, held in saved.items() if held}
        self._is_tidy = False

    def _owner(self, key: int) -> int:
        shard, ranks = self._lineage.settle(key), self.group.ranks
        return shard if shard in ranks else ranks[shard % len(ranks)]

    def _run(
        self,
        lists: Mapping[int, list[Instruction]],
        after: dict[int, set[int]],
        purpose: str,
    ) -> dict[int, Array]:
        """One step, from `_holders` to `after`. Should it fail, what both have is still there."""
        ranks, before = self.group.ranks, self._holders
        held, kept = _by_worker(before), _by_worker(after)
        if not self._is_tidy:
            self.group.run({worker: partial(_tidy, held[worker]) for worker in ranks})
        jobs = {
            worker: partial(schedule.carry_out, own)
            for worker in ranks
            if (own := schedule.with_drops(lists.get(worker, ()), held[worker], kept[worker]))
        }
        self._holders = {key: before[key] for key in before.keys() & after.keys()}
        self._is_tidy = False
        results = self.group.run(jobs) if jobs else {}
        self._holders, self._is_tidy = after, True
        self.traffic[purpose] += sum(
            self._lineage[abs(each.key)].size
            for own in lists.values()
            for each in own
            if isinstance(each, Send)
        )
        return {key: array for fetched in results.values() for key, array in fetched.items()}


def _by_worker(holders: schedule.Holders) -> defaultdict[int, set[int]]:
    keys: defaultdict[int, set[int]] = defaultdict(set)
    for key, workers in holders.items():
        for worker in workers:
            keys[worker].add(key)
    return keys


def _tidy(keys: Set[int], rank: Rank) -> None:
    rank.blocks.keep_only(keys)
