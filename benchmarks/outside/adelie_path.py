"""A lasso path by adelie: TABLE.parquet TOLERANCE LAMBDA...

It is solved from the Gram matrix, which is adelie's quickest way on a long table.
"""

import json
import sys
import time

import adelie
import numpy as np
from pyarrow import parquet

path, tolerance, *lambdas = sys.argv[1:]


def fit():
    table = parquet.read_table(path)
    y, columns = table["y"].to_numpy(), table.drop_columns(["y", "fold"]).columns
    x = np.empty((len(y), len(columns)), order="F")
    for j, column in enumerate(columns):
        np.concatenate(column.chunks, out=x[:, j])
    x -= x.mean(axis=0)
    gram = x.T @ x / len(y)
    scales = np.sqrt(gram.diagonal())
    state = adelie.gaussian_cov(
        np.asfortranarray(gram / np.outer(scales, scales)),
        y @ x / len(y) / scales,
        lmda_path=np.array(lambdas, float),
        tol=float(tolerance),
        max_iters=10**7,
        early_exit=False,
        n_threads=1,  # More only slow a problem this small. BLAS uses them all.
        progress_bar=False,
    )
    return state.betas.toarray() / scales


times = []
for _ in range(4):
    start = time.perf_counter()
    betas = fit()
    times.append(time.perf_counter() - start)
print(json.dumps([min(times[1:]), betas.tolist()]))
