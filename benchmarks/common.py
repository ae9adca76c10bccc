"""What all the benchmarks share. Importing this also lets them import the examples."""

import sys
import time
from itertools import chain
from pathlib import Path

ROOT = Path(__file__).parents[1]
IMAGES = ROOT / "docs" / "img"
sys.path.insert(0, str(ROOT / "examples"))


def timed(function, *arguments, **options):
    """Seconds, and the result."""
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def print_table(header, rows):
    """As Markdown, each row as soon as it is known."""
    for row in chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()
