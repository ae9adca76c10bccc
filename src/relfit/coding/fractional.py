"""Fractional repetition: s + 1 classes of workers, each of which covers the data once."""

import numpy as np

from relfit.arrays import Floats, Mask
from relfit.coding.code import Code


class FractionalCode(Code):
    """Worker i joins class i mod (s + 1), and a class cuts the partitions into equal runs.

    s stragglers leave at least one class whole. The weights are 0 and 1, so nothing is amplified.
    A worker stores s + 1 partitions where s + 1 divides n; otherwise that is the mean.
    """

    exact = True

    def __init__(self, n: int, s: int):
        self._runs: list[tuple[int, int, int]] = []
        matrix = np.zeros((n, n))
        for worker in range(n):
            place, kind = divmod(worker, s + 1)
            classmates = len(range(kind, n, s + 1))
            start, stop = place * n // classmates, (place + 1) * n // classmates
            matrix[worker, start:stop] = 1
            self._runs.append((start, stop, worker))
        self._runs.sort()
        super().__init__(matrix, s)

    def _decode(self, alive: Mask) -> Floats:
        # Lay runs end to end. They may come from several classes, where their cuts coincide.
        last_run: dict[int, tuple[int, int]] = {}
        for start, stop, worker in self._runs:
            if alive[worker] and (start == 0 or start in last_run):
                last_run.setdefault(stop, (start, worker))
        if self.n not in last_run:
            raise self._too_few(alive)
        weights, position = np.zeros(self.n), self.n
        while position:
            position, worker = last_run[position]
            weights[worker] = 1
        return weights
