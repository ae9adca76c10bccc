"""Kill a loaded server 100 times, and a database in mid-statement as often.

It fails if anything that was acknowledged is lost, or counts twice.
"""

import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from serve import serving
from sql import lasting_kills

with tempfile.TemporaryDirectory() as folder:
    for writers in [3], [0, 1, 2]:
        path = Path(folder, f"model {len(writers)}")
        events = serving.survive_kills(path, kills=50, writers=writers, seed=0)
        print(f"50 kills of a server with {len(writers)} writers: {events:,} events, each once")
    rows = lasting_kills.survive_kills(Path(folder, "work.duckdb"), kills=100, seed=0)
    print(f"100 kills of a database: {rows:,} rows, with their versions and their model")
