"""The R package on a data frame, beside R's `glm` and the same call from Python."""

import os
import subprocess
import sys
import tempfile
import warnings

from benchmarks import ROOT, data
from benchmarks.common import in_new_process, outside, timed
from benchmarks.regression.contenders import FLIGHTS_FORMULA, as_csv

RUNS = 20


def _from_pandas(path):
    import pandas

    import relfit

    frame = pandas.read_csv(path)
    warnings.filterwarnings("ignore", "separation")
    runs = [timed(relfit.glm, FLIGHTS_FORMULA, frame, family="binomial") for _ in range(RUNS)]
    return min(seconds for seconds, _ in runs), runs[0][1].deviance


def flights():
    path = as_csv(data.table("flights"))
    os.environ["RETICULATE_PYTHON"] = sys.executable
    theirs = outside("R", "glm.R", path)[:2]
    with tempfile.TemporaryDirectory() as library:
        install = ["R", "CMD", "INSTALL", f"--library={library}", ROOT / "r"]
        subprocess.run(install, check=True, capture_output=True)
        ours = outside("R", "rf_glm.R", path, library)
    runs = {
        "`rf_glm` in R": ours,
        "`relfit.glm` in Python, from pandas": in_new_process(_from_pandas, path),
        "R's `glm`": theirs,
    }
    yield "call", "seconds", "× `rf_glm`"
    for name, (seconds, deviance) in runs.items():
        assert abs(deviance / ours[1] - 1) < 1e-6, name
        yield name, f"{seconds:.3g}", f"{seconds / ours[0]:.3g}"
