"""Whole processes: the first after installing, which compiles its kernels, and the second."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from benchmarks import ROOT, data
from benchmarks.common import timed
from tests.recommend import streams

FLIGHTS = "late ~ carrier + origin + dest + factor(month) + factor(hour) + distance"
STATSMODELS = """
import pandas, statsmodels.formula.api as smf
print(smf.glm("mpg ~ wt + hp", pandas.read_csv("cars.csv")).fit().summary())
"""


def commands():
    relfit, examples = ["-m", "relfit"], ROOT / "examples"
    late, evaluate = [FLIGHTS, data.table("flights")], [*relfit, "recommend", "evaluate"]
    return {
        "`relfit glm`, 32 rows": [*relfit, "glm", "mpg ~ wt + hp", "cars.csv"],
        "the same with statsmodels": ["-c", STATSMODELS],
        "`relfit glm`, flights": [*relfit, "glm", *late, "--family", "binomial"],
        "`relfit glmnet`, 32 rows": [*relfit, "glmnet", "mpg ~ wt + hp", "cars.csv"],
        "`examples/network.py`, 10 steps": [examples / "network.py", data.table("digits"), "10"],
        "`examples/lda.py`, one sweep": [examples / "lda.py", data.speeches(), "20", "1"],
        "`relfit recommend evaluate`, 1,000 events": [*evaluate, "events.csv"],
        "the same with `--model disgd`": [*evaluate, "events.csv", "--model", "disgd"],
    }


def first_and_second():
    yield "command", "first run, s", "second"
    cars = dict(zip(["mpg", "wt", "hp"], np.random.default_rng(0).random((3, 32)), strict=True))
    for name, command in commands().items():
        with tempfile.TemporaryDirectory() as folder:
            csv.write_csv(pa.table(cars), Path(folder, "cars.csv"))
            events = pa.table(streams.generate(streams.tastes, 1000))
            csv.write_csv(events, Path(folder, "events.csv"))
            caches = os.environ | {"NUMBA_CACHE_DIR": folder, "XDG_CACHE_HOME": folder}
            options = {"cwd": folder, "env": caches, "check": True, "capture_output": True}
            runs = [timed(subprocess.run, [sys.executable, *command], **options) for _ in range(2)]
        yield name, *(f"{seconds:.1f}" for seconds, _ in runs)
