"""Whole processes: the first after a new install, with an empty cache, and the second."""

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
PANEL = "late ~ distance | carrier + dest"
STATSMODELS = """
import pandas, statsmodels.formula.api as smf
print(smf.glm("mpg ~ wt + hp", pandas.read_csv("cars.csv")).fit().summary())
"""


def commands():
    relfit, examples = ["-m", "relfit"], ROOT / "examples"
    flights, evaluate = data.table("flights"), [*relfit, "recommend", "evaluate"]
    return {
        "`relfit glm`, 32 rows": [*relfit, "glm", "mpg ~ wt + hp", "cars.csv"],
        "the same with statsmodels": ["-c", STATSMODELS],
        "`relfit glm`, flights": [*relfit, "glm", FLIGHTS, flights, "--family", "binomial"],
        "the same with absorbed effects": [*relfit, "glm", PANEL, flights, "--family", "poisson"],
        "`relfit multinom`, flights": [*relfit, "multinom", "origin ~ distance + hour", flights],
        "`relfit coxph`, flights": [*relfit, "coxph", "Surv(distance, late) ~ origin", flights],
        "`relfit glmnet`, 32 rows": [*relfit, "glmnet", "mpg ~ wt + hp", "cars.csv"],
        "`examples/network.py`, 10 steps": [examples / "network.py", data.table("digits"), "10"],
        "`examples/lda.py`, one sweep": [examples / "lda.py", data.speeches(), "20", "1"],
        "`relfit recommend evaluate`, 1,000 events": [*evaluate, "events.csv"],
        "the same with `--model disgd`": [*evaluate, "events.csv", "--model", "disgd"],
    }


def first_and_second():
    yield "command", "first run, s", "second", "ratio"
    # This environment has the dependencies, so the time is that of building and compiling.
    install = ["-m", "pip", "install", "--no-deps", "--no-build-isolation", ROOT, "--target"]
    with tempfile.TemporaryDirectory() as site:
        seconds, _ = timed(subprocess.check_output, [sys.executable, *install, site])
        yield "`pip install .`, without its dependencies", f"{seconds:.0f}", "", ""
        for name, command in commands().items():
            first, second = twice(command, site)
            yield name, f"{first:.1f}", f"{second:.1f}", f"{first / second:.1f}"


def twice(command, site):
    cars = dict(zip(["mpg", "wt", "hp"], np.random.default_rng(0).random((3, 32)), strict=True))
    with tempfile.TemporaryDirectory() as folder:
        csv.write_csv(pa.table(cars), Path(folder, "cars.csv"))
        csv.write_csv(pa.table(streams.generate(streams.tastes, 1000)), Path(folder, "events.csv"))
        fresh = os.environ | {"PYTHONPATH": site, "NUMBA_CACHE_DIR": folder}
        options = {"cwd": folder, "env": fresh, "check": True, "capture_output": True}
        return [timed(subprocess.run, [sys.executable, *command], **options)[0] for _ in range(2)]
