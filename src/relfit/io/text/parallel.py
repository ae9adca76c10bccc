"""Parses a file's chunks on several threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import pyarrow as pa

Result = TypeVar("Result")
_MAX_THREADS = 8


def in_order(jobs: Iterable[Callable[[], Result]]) -> Iterator[Result]:
    """The jobs' results. The first runs alone, and then only a few are in hand at a time."""
    jobs = iter(jobs)
    if first := next(jobs, None):
        yield first()
    threads = min(pa.cpu_count(), _MAX_THREADS)
    with ThreadPoolExecutor(threads, thread_name_prefix="relfit") as pool:
        running: deque[Future[Result]] = deque()
        for job in jobs:
            running.append(pool.submit(job))
            if len(running) > threads:
                yield running.popleft().result()
        yield from (future.result() for future in running)
