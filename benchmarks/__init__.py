"""Benchmarks: see `python -m benchmarks --help`. They import the examples and the tests' tools."""

import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path += [str(ROOT / "examples")]
