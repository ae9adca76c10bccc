"""Kill a loaded server 100 times, and a database in mid-statement as often.

It fails if anything that was acknowledged is lost, or counts twice.
"""

import tempfile
from pathlib import Path

from tests.serve import serving
from tests.sql import persistence_kills


def survivals():
    yield "killed", "times", "acknowledged, and found once each"
    with tempfile.TemporaryDirectory() as folder:
        for label, writers in ("one client", [3]), ("three clients", [0, 1, 2]):
            events = serving.survive_kills(Path(folder, label), kills=50, writers=writers, seed=0)
            yield f"a server with {label}", 50, f"{events:,} events"
        rows = persistence_kills.survive_kills(Path(folder, "work.duckdb"), kills=100, seed=0)
        yield "a database, in mid-statement", 100, f"{rows:,} rows, with their versions and model"
