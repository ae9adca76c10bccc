"""Shares one operation's work among threads."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache

import numpy as np

from relfit.arrays import Indices

WORTH_A_THREAD = 1 << 19
"""Below this many elements one thread is as good as several."""
_SAMPLED = 512


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "relfit-loop")


def in_stretches(task: Callable[[slice], None], count: int, size: int, threads: int) -> None:
    """Call `task` on stretches of `count` rows, each of which is `size` elements' work."""
    parts = max(1, min(count, threads, count * size // (WORTH_A_THREAD // 4)))
    in_parallel(lambda k: task(slice(count * k // parts, count * (k + 1) // parts)), parts, threads)


def in_ranges(task: Callable[[Indices], None], ids: Indices, threads: int) -> None:
    """Call `task` on lists of rows. Those of one id are in one part, and keep their order.

    So threads may add to the places that the ids name, with no lock and no change in rounding.
    """
    from relfit.tensor.cpu.compiled import list_between

    if threads < 2 or not len(ids):
        return task(np.arange(len(ids)))
    sample = np.sort(ids[:: 1 + len(ids) // _SAMPLED])
    edges = [0, *(int(sample[len(sample) * k // threads]) for k in range(1, threads)), 2**62]

    def share(k: int) -> None:
        own = np.empty(len(ids) + 1, np.intp)
        task(own[: list_between(ids, edges[k], edges[k + 1], own)])

    return in_parallel(share, threads, threads)


def in_parallel(task: Callable[[int], None], tasks: int, threads: int) -> None:
    """Call `task` on each number below `tasks`. A thread that is free takes the next."""
    pending = iter(range(tasks))

    def work() -> None:
        with np.errstate(all="ignore"):
            for number in pending:
                task(number)

    if (helpers := min(tasks, threads) - 1) < 1:
        for number in pending:
            task(number)
        return
    others = [_pool(threads - 1, os.getpid()).submit(work) for _ in range(helpers)]
    try:
        work()
    finally:
        for _ in pending:  # After a failure, the others stop too.
            pass
        wait(others)
    for other in others:
        other.result()
