"""Time relfit's regressions beside their peers, and check that the answers agree.

    python benchmarks/regression.py [--data FOLDER] [JOB ...]

Every contender runs in a process of its own: once to warm up, and then for the best of three.
The tables need 10 GB of disk, and the 50M job as much again while it spills.
"""

import argparse
import json
import multiprocessing
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from contenders import glum_glm, relfit_glm, relfit_path, sklearn_glm, sklearn_path

CV_GLMNET = """
x <- as.matrix(read.csv(commandArgs(TRUE)[1])); library(glmnet)
seconds <- system.time(fit <- cv.glmnet(x[, 1:(ncol(x) - 2)], x[, "y"], family = "binomial",
    foldid = x[, "fold"], thresh = as.numeric(commandArgs(TRUE)[2])))[["elapsed"]]
cat(seconds, format(fit$cvm, digits = 15))
"""
STATSMODELS = """
import sys, pandas, statsmodels.formula.api as smf
fit = smf.glm("mpg ~ wt + hp", pandas.read_csv(sys.argv[1])).fit()
print(fit.params.to_json(double_precision=15))
"""


class Run(NamedTuple):
    seconds: float
    peak: float | None
    answer: Any


def in_new_process(function, *arguments, **options):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments, **options).result()


def _table(name, folder):
    from tables import written

    return written(name, folder)


def _timed(contender, path, repeats, options):
    seconds, peak = [], None
    for _ in range(1 + repeats):
        answer = None
        start = time.perf_counter()
        answer = contender(path, **options)
        seconds.append(time.perf_counter() - start)
        peak = peak or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return Run(min(seconds[1:] or seconds), peak, answer())


def measure(contender, path, repeats=3, **options):
    """The warm time, and the peak memory of the process up to the end of its first fit."""
    return in_new_process(_timed, contender, path, repeats, options)


def report(work, who, run, ours, tolerance=1e-6):
    theirs, expected = np.array(run.answer), np.array(ours.answer)
    gap = np.abs(theirs - expected).max() / np.abs(expected).max()
    memory = f"{run.peak / 1e6:,.0f} | {run.peak / ours.peak:.1f}" if run.peak else " | "
    agreement = "" if run is ours else f"{gap:.0e}" + " (too far)" * bool(gap > tolerance)
    speed = f"{run.seconds:.2f} | {run.seconds / ours.seconds:.1f}"
    print(f"| {work} | {who} | {speed} | {memory} | {agreement} |", flush=True)


def logistic(name, path, repeats, settings):
    ours = measure(relfit_glm, path)
    report(name, "relfit", ours, ours)
    for peer, solver, tol in settings:
        run = measure(peer, path, repeats, solver=solver, tol=tol)
        report(name, f"{peer.__name__.removesuffix('_glm')}, {solver}, {tol:g}", run, ours)
    return ours


def flights(table):
    settings = [(sklearn_glm, "newton-cholesky", 1e-5), (sklearn_glm, "lbfgs", 1e-6)]
    logistic("flights", table("flights"), 3, [*settings, (glum_glm, "irls-ls", 1e-4)])


def long_tables(table):
    settings = [(sklearn_glm, "lbfgs", 1e-5), (sklearn_glm, "newton-cholesky", 1e-4)]
    settings += [(glum_glm, "irls-ls", 1e-4), (glum_glm, "lbfgs", 1e-5)]
    ours = logistic("5M", table("5M"), 1, settings)
    spilled = measure(relfit_glm, table("5M"), memory_limit="200MB")
    report("5M", "relfit, 200MB limit", spilled, ours)


def longest_table(table):
    run = measure(relfit_glm, table("50M"), 0, memory_limit="200MB")
    report("50M", "relfit, 200MB limit", run, run)


def many_levels(table):
    ours = measure(relfit_glm, table("4800-levels"), 1)
    report("4,800 levels", "relfit", ours, ours)
    run = measure(relfit_glm, table("4800-levels"), 1, solver="lbfgs", memory_limit="200MB")
    report("4,800 levels", "relfit, L-BFGS, 200MB limit", run, ours)
    for label, options in ("", {}), (", elastic net", {"lambda_": 5e-4, "alpha": 0.5}):
        run = measure(relfit_glm, table("100000-levels"), 0, **options)
        report("100,000 levels", f"relfit{label}", run, run)


def lasso(table):
    lambdas = np.geomspace(1, 1e-4, 100).tolist()
    ours = measure(relfit_path, table("lasso"), lambdas=lambdas, folds=None)
    report("lasso path", "relfit", ours, ours)
    for tol in 1e-4, 1e-8:
        run = measure(sklearn_path, table("lasso"), lambdas=lambdas, tol=tol)
        report("lasso path", f"sklearn, {tol:g}", run, ours)


def _as_csv(path):
    from pyarrow import csv, parquet

    csv.write_csv(parquet.read_table(path), path.with_suffix(".csv"))
    return path.with_suffix(".csv")


def logistic_path(table):
    ours = measure(relfit_path, table("logistic-path"), 1, family="binomial", folds="fold")
    report("logistic path, 10 folds", "relfit", ours, ours)
    if not shutil.which("Rscript"):
        sys.exit("the comparison with cv.glmnet needs R and its package glmnet")
    text = in_new_process(_as_csv, table("logistic-path"))
    for threshold in "1e-7", "1e-12":
        command = ["Rscript", "-e", CV_GLMNET, text, threshold]
        seconds, *curve = map(float, subprocess.check_output(command).split())
        shared = min(len(curve), len(ours.answer))
        run, same = Run(seconds, None, curve[:shared]), ours._replace(answer=ours.answer[:shared])
        report("logistic path, 10 folds", f"cv.glmnet, {threshold}", run, same)


def start_up(table):
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "cars.csv")
        np.savetxt(path, random.random((32, 3)), "%.4f", ",", header="mpg,wt,hp", comments="")

        def process(command, coefficients):
            seconds = []
            for _ in range(6):
                start = time.perf_counter()
                printed = json.loads(subprocess.check_output([sys.executable, *command]))
                seconds.append(time.perf_counter() - start)
            return Run(min(seconds[1:]), None, list(coefficients(printed).values()))

        ours = process(
            ["-m", "relfit", "glm", "mpg ~ wt + hp", path, "--json"], lambda j: j["coef"]
        )
        theirs = process(["-c", STATSMODELS, path], dict)
    report("32 rows, whole process", "relfit", ours, ours)
    report("32 rows, whole process", "statsmodels", theirs, ours)


JOBS = {
    "flights": flights,
    "5M": long_tables,
    "50M": longest_table,
    "levels": many_levels,
    "lasso": lasso,
    "cv": logistic_path,
    "start": start_up,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS), help=", ".join(JOBS))
    parser.add_argument("--data", type=Path, default=Path("build/benchmarks"))
    arguments = parser.parse_args()
    arguments.data.mkdir(parents=True, exist_ok=True)
    print("| work | tool | seconds | × relfit | peak MB | × relfit | gap |\n" + "| --- " * 7 + "|")
    for job in arguments.jobs:
        JOBS[job](lambda name: in_new_process(_table, name, arguments.data))
