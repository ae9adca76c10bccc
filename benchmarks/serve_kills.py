"""Kill `relfit serve` 100 times under load. It fails if an event is lost, or counts twice."""

import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from serve.serving import survive_kills

for writers in [3], [0, 1, 2]:
    with tempfile.TemporaryDirectory() as folder:
        events = survive_kills(Path(folder, "model"), kills=50, writers=writers, seed=0)
        print(f"50 kills beside {len(writers)} writers: each of {events:,} events counted once")
