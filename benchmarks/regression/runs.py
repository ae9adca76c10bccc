"""Timing one fit in a process of its own, and setting it beside relfit's."""

import time
from typing import Any, NamedTuple

import numpy as np

from benchmarks.common import in_new_process, peak, record

HEADER = "tool", "seconds", "× relfit", "peak MB", "gap"


class Run(NamedTuple):
    seconds: float
    answer: Any
    peak: float | None = None


def _timed(contender, path, repeats, options):
    seconds, memory = [], None
    for _ in range(1 + repeats):
        answer = None
        start = time.perf_counter()
        answer = contender(path, **options)
        seconds.append(time.perf_counter() - start)
        memory = memory or peak()
    return Run(min(seconds[1:] or seconds), answer(), memory)


def measure(contender, path, repeats=3, **options):
    """The best warm time, and the peak memory of the process up to the end of its first fit."""
    return in_new_process(_timed, contender, path, repeats, options)


def compared(ours, peers, tolerance):
    """Rows for relfit and for each (name, run) of `peers`. Returns the fastest of those."""
    yield "relfit", f"{ours.seconds:.2f}", "1.0", f"{ours.peak:,.0f}", ""
    times = {}
    for name, run in peers:
        shared = min(np.size(run.answer), np.size(ours.answer))  # Paths may stop a step apart.
        theirs, expected = np.ravel(run.answer)[:shared], np.ravel(ours.answer)[:shared]
        gap = np.abs(theirs - expected).max() / np.abs(expected).max()
        assert gap < tolerance, f"the answer of {name} differs by {gap:.0e}"
        times[name] = run.seconds
        speed = f"{run.seconds:.2f}", f"{run.seconds / ours.seconds:.1f}"
        yield name, *speed, f"{run.peak:,.0f}" if run.peak else "", f"{gap:.0e}"
    return min(times.items(), key=lambda pair: pair[1])


def lead(work, ours, fastest, bound, floor):
    peer = fastest[0].partition(",")[0]
    record(work, ours=ours.seconds, peer=peer, theirs=fastest[1], bound=bound, floor=floor.seconds)
