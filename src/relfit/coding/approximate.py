"""Codes that estimate the sum from any workers, with an error that grows as fewer reply."""

import math
from functools import cached_property

import numpy as np

from relfit.arguments import whole
from relfit.arrays import Floats, Mask
from relfit.coding.code import Code, least_squares
from relfit.coding.graphs import second_eigenvalue


class IgnoreCode(Code):
    """The trivial scheme: B is the identity, and the stragglers' partitions are left out."""

    exact = False

    def __init__(self, n: int, s: int):
        super().__init__(np.eye(n), s)

    def bound(self, s: int) -> float:
        """The distance of `a @ matrix` from all ones with `s` stragglers: √s."""
        whole("s", s, 0, self.n - 1)
        return math.sqrt(s)

    def _decode(self, alive: Mask) -> Floats:
        return alive.astype(float)


class ExpanderCode(Code):
    """B is the adjacency matrix of a d-regular graph, divided by d.

    The uniform decoder is the paper's 1 + u_K: it gives each of the n - s live workers the weight
    n / (n - s). Least squares costs more to compute, and is never further from all ones.
    """

    exact = False
    d: int
    """The graph's degree, and so the copies of each partition."""

    def __init__(self, adjacency: Floats, s: int, *, uniform: bool):
        self.d = int(adjacency[0].sum())
        self._uniform = uniform
        super().__init__(adjacency / self.d, s)

    @cached_property
    def eigenvalue(self) -> float:
        """λ, the graph's second largest eigenvalue in size, as measured."""
        return second_eigenvalue(self.matrix) * self.d

    def bound(self, s: int) -> float:
        """The most that `a @ matrix` lies from all ones with `s` stragglers: λ/d √(ns/(n - s))."""
        whole("s", s, 0, self.n - 1)
        return self.eigenvalue / self.d * math.sqrt(self.n * s / (self.n - s))

    def _decode(self, alive: Mask) -> Floats:
        if self._uniform or alive.all():
            return np.where(alive, self.n / alive.sum(), 0.0)
        return least_squares(self.matrix, alive)
