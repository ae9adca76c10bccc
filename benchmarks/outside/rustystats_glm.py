"""A logistic regression by rustystats: TABLE.parquet REPEATS RESPONSE FACTORS NUMBERS

The last two are lists of columns, with commas.
"""

import json
import re
import sys
import time
from pathlib import Path

import polars
import rustystats

path, repeats, response, factors, numbers = sys.argv[1:]
terms = {name: {"type": "categorical"} for name in factors.split(",")}
terms |= {name: {"type": "linear"} for name in numbers.split(",")}

times, peaks = [], []
for _ in range(1 + int(repeats)):
    start = time.perf_counter()
    rows = polars.read_parquet(path, columns=[response, *terms])
    deviance = rustystats.glm_dict(response, terms, rows, family="binomial").fit().deviance
    times.append(time.perf_counter() - start)
    status = Path("/proc/self/status").read_text()
    peaks.append(int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6)
print(json.dumps([min(times[1:] or times), deviance, peaks[0]]))
