"""What all the benchmarks share."""

import json
import multiprocessing
import os
import re
import shutil
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks import ROOT

IMAGES = ROOT / "docs" / "img"
FOLDER = Path(os.environ.get("BENCHMARK_FOLDER", ROOT / "build" / "benchmarks")).resolve()
THREADS = len(os.sched_getaffinity(0))

_OUTSIDE = {
    "R": ("Rscript", "R with its package glmnet"),
    "peers": (FOLDER / "peers/bin/python", "the environment that `make bench` installs"),
    "alpenglow": (FOLDER / "alpenglow/bin/python", "micromamba, for `make bench` to install it"),
}


class Missing(Exception):
    """A peer or a data set is not on this machine."""


def timed(function, *arguments, **options):
    """Seconds, and the result."""
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def peak(pid="self"):
    """The most memory that a process has held, in MB."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6


def in_new_process(function, *arguments, **options):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments, **options).result()


def outside(runtime, script, *arguments):
    """Run a peer that cannot share our Python. Its last line is JSON: seconds, and an answer."""
    program, needs = _OUTSIDE[runtime]
    if not shutil.which(program):
        raise Missing(f"{script}, and so {needs}")
    command = [program, ROOT / "benchmarks" / "outside" / script, *map(str, arguments)]
    return json.loads(subprocess.check_output(command).splitlines()[-1])


def record(work, **figures):
    """Keep a headline result for `summary`."""
    (FOLDER / f"{work}.json").write_text(json.dumps(figures))
