"""Shares one operation's work among threads."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache

import numpy as np

WORTH_A_THREAD = 1 << 19
"""Below this many elements one thread is as good as several."""


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "relfit-loop")


def in_stretches(task: Callable[[slice], None], count: int, size: int, threads: int) -> None:
    """Call `task` on stretches of `count` rows, each of which is `size` elements' work."""
    parts = max(1, min(count, threads, count * size // (WORTH_A_THREAD // 4)))
    in_parallel(lambda k: task(slice(count * k // parts, count * (k + 1) // parts)), parts, threads)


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
