"""What the recommender's benchmarks share."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pyarrow.parquet as pq

streams = SimpleNamespace(
    **runpy.run_path(str(Path(__file__).parents[1] / "tests" / "recommend" / "streams.py"))
)


def ratings(path):
    """The `user` and `item` of a Parquet file, in the order of its `time`."""
    table = pq.read_table(path).sort_by("time")
    return {name: table[name].to_numpy() for name in ("user", "item")}
