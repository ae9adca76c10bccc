"""What every gradient code has: a matrix B, and a decoder A(K) with A(K) B = 1."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relfit.arguments import is_whole
from relfit.arrays import Mask
from relfit.errors import Error

Numbers = NDArray[Any]
"""Real numbers, or complex ones under Reed-Solomon."""


class Code(ABC):
    """A code for `n` workers and `n` partitions, made for `s` stragglers.

    Worker i replies with the sum over j of `matrix[i, j]` times the result of partition j.
    """

    matrix: Numbers
    """B, which is read-only: row i is what worker i computes."""
    n: int
    """The number of workers, and of partitions."""
    s: int
    """The number of stragglers that the code was made for."""
    exact: bool
    """Whether `decode` gives the whole sum, or an estimate of it."""

    def __init__(self, matrix: Numbers, s: int):
        self.matrix = matrix
        self.matrix.flags.writeable = False
        self.n = len(matrix)
        self.s = s

    def decode(self, alive: Iterable[int]) -> Numbers:
        """Weights `a` for the replies, zero outside `alive`, such that `a @ matrix` ≈ 1.

        An exact code raises `relfit.Error` rather than give a wrong sum: when too few workers
        are alive, or when their weights would amplify rounding past 1e-8.
        """
        mask = np.zeros(self.n, dtype=bool)
        for worker in alive:
            if not is_whole(worker) or not 0 <= worker < self.n:
                raise Error(f"alive must list workers from 0 to {self.n - 1}, not {worker!r}")
            mask[worker] = True
        if not mask.any():
            raise Error("cannot decode: no worker is alive")
        return self._decode(mask)

    @abstractmethod
    def _decode(self, alive: Mask) -> Numbers: ...

    def _too_few(self, alive: Mask) -> Error:
        return Error(
            f"cannot decode: too few workers are alive. These {alive.sum()} do not determine "
            f"the sum; any {self.n - self.s} of the {self.n} would."
        )

    def __repr__(self) -> str:
        return f"<{type(self).__name__} for {self.n} workers and {self.s} stragglers>"


def least_squares(matrix: Numbers, alive: Mask) -> Numbers:
    """The shortest `a`, zero outside `alive`, that brings `a @ matrix` nearest to all ones."""
    weights = np.zeros(len(matrix), dtype=matrix.dtype)
    weights[alive] = np.linalg.lstsq(matrix[alive].T, np.ones(len(matrix)))[0]
    return weights
