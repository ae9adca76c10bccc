"""Schedules tasks and runs none, to learn where blocks would lie and how many bytes would move."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from relfit.errors import Error
from relfit.runtime.group import Job, Result, WorkerGroup
from relfit.tensor.sharding.backend import ShardedBackend
from relfit.tensor.sharding.task_graph import BlockRef, TaskGraph
from relfit.tensor.sharding.tasks import Lineage
from relfit.tensor.types import Array


class _NeedsValuesError(Exception):
    pass


class _Idle(WorkerGroup):
    def __init__(self, real: WorkerGroup):
        self.size, self.ranks = real.size, real.ranks

    def run(self, jobs: Mapping[int, Job[Result]]) -> dict[int, Result]:
        return {}

    def close(self) -> None:
        pass


class _DryRun(TaskGraph):
    def __init__(self, real: TaskGraph):
        super().__init__(_Idle(real.group))
        self._keys = itertools.count(next(real._keys))
        self._lineage = Lineage({key: replace(task) for key, task in real._lineage.items()})
        self._live, self._holders = real._live.copy(), dict(real._holders)

    def fetch(self, blocks: Sequence[BlockRef], are_numbers: bool = False) -> list[Array]:
        """Numbers are made up. A tensor is not, since a table that lasts might keep it."""
        if not are_numbers:
            raise _NeedsValuesError
        self.end_frame()
        self.traffic["to the driver"] += sum(block.nbytes for block in blocks)
        return [np.zeros(block.shape, block.dtype) for block in blocks]


@contextmanager
def dry_run(backend: ShardedBackend) -> Iterator[TaskGraph]:
    """The block ends early, and quietly, at whatever cannot go on without real values."""
    batching = backend.batching
    real = backend.tasks, backend.uploads, batching.uploads
    backend.tasks = batching.tasks = _DryRun(backend.tasks)
    batching.uploads = batching.uploads.copy()
    backend.uploads = WeakKeyDictionary({k: dict(sent) for k, sent in backend.uploads.items()})
    try:
        with suppress(_NeedsValuesError, Error):
            yield backend.tasks
    finally:
        backend.tasks, backend.uploads, batching.uploads = real
        batching.tasks = backend.tasks
