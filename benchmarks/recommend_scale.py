"""Time and memory on generated streams of 1M and 10M events, each run in a process of its own.

python benchmarks/recommend_scale.py
"""

import re
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from common import print_table
from recommend_common import streams
from regression import in_new_process

import relfit

SIZES = [(1_000_000, 100_000, 10_000), (10_000_000, 1_000_000, 100_000)]


def write(path, events, users, items):
    stream = streams.generate(streams.tastes, events, users=users, items=items)
    pq.write_table(pa.table(stream | {"time": np.arange(events)}), path)


def measure(path, model):
    relfit.Recommender(model=model).learn({"user": [1], "item": [1]}).recommend(1)
    start = time.perf_counter()
    rec = relfit.Recommender(model=model).learn(path)
    learning, latencies = time.perf_counter() - start, []
    for user in range(10_000):
        start = time.perf_counter()
        rec.recommend(user)
        latencies.append(time.perf_counter() - start)
    start = time.perf_counter()
    rec.save(saved := path.with_name("model"))
    saving = time.perf_counter() - start
    peak = int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
    figures = f"{learning:.1f}", f"{peak:,.0f}", f"{saved.stat().st_size / 2**20:,.0f}"
    return *figures, f"{saving:.1f}", f"{np.percentile(latencies, 99) * 1e6:.0f}"


def main():
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "events.parquet")
        for size in SIZES:
            in_new_process(write, path, *size)
            for model in ("disgd", "blend"):
                figures = in_new_process(measure, path, model)
                rows.append([*(f"{count:,}" for count in size), f"`{model}`", *figures])
    header = ["events", "users", "items", "model", "`learn`, s", "peak MB", "file MB"]
    print_table([*header, "`save`, s", "`recommend` 99%, µs"], rows)


if __name__ == "__main__":
    main()
