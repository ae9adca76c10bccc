"""Small jobs whose answers are known. Workers import them from here."""

import os
from dataclasses import dataclass
from functools import partial

import numpy as np

from relfit.errors import FormulaError

SCHEMES = ["replicas", "fractional", "random-cyclic", "reed-solomon", "bch", "expander", "ignore"]


@dataclass
class Block:
    values: np.ndarray


@dataclass
class Part:
    index: int
    buffer: object
    scale: float = 1.0


def values_of(index):
    return np.random.default_rng(index).uniform(1, 2, (4, 10, 3)) * [1e-9, 1, 1e9]


def load(index, buffer):
    for values in values_of(index):
        buffer.append(Block(values))
    return Part(index, buffer)


def loaders(count):
    return [partial(load, index) for index in range(count)]


def totals(part, shift=0.0):
    columns = sum(block.values.sum(axis=0) for block in part.buffer)
    return {"columns": columns * part.scale, "count": 1.0 + shift}


def check(sums, count, *, scale=1.0, shift=0.0):
    columns = sum(values_of(index).sum(axis=(0, 1)) for index in range(count))
    np.testing.assert_allclose(sums["columns"], columns * scale, rtol=1e-11)
    np.testing.assert_allclose(sums["count"], count * (1 + shift), rtol=1e-11)
    assert sums["columns"].dtype == float
    assert sums["columns"].flags.writeable
    assert isinstance(sums["count"], float)


def grow(part, by):
    """Neither commutes nor is idempotent, so a log replayed wrongly shows."""
    part.scale = 2 * part.scale + by


def identify(part):
    return part.index, part.scale


def pid(part):
    return os.getpid()


def reject(part, which):
    if part.index in which:
        raise FormulaError(f"bad part {part.index}", "y ~ x", 2)
    return totals(part)


def load_or_reject(index, which, buffer):
    part = load(index, buffer)
    reject(part, which)
    return part


def load_file(index, path, buffer):
    path.read_text()
    return load(index, buffer)


def strike(victim, number):
    """Send a signal to this very process, if it is the victim: a fault in mid-call."""
    if os.getpid() == victim:
        os.kill(victim, number)


def load_and_strike(index, victim, number, buffer):
    strike(victim, number)
    return load(index, buffer)


def totals_and_strike(part, victim, number):
    strike(victim, number)
    return totals(part)


def overflow(part, value):
    bad = value if part.index == 1 else 1.0
    return {"loss": bad, "both": np.array([bad, 1.0])}


def thread_counts(part):
    import pyarrow
    import scipy.linalg  # noqa: F401
    from threadpoolctl import threadpool_info

    return {pyarrow.cpu_count(), *(pool["num_threads"] for pool in threadpool_info())}
