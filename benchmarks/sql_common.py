"""What the SQL benchmarks share."""

import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "examples"))


def timed(function, *arguments, **options):
    """Seconds, and the result."""
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def print_table(header, rows):
    for row in [header, ["---"] * len(header)]:
        print("| " + " | ".join(row) + " |")
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()
