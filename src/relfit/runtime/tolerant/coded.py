"""Rounds in which each worker sends one row of a gradient code.

Worker i replies with row i of B times the partitions' results, and the replies are weighted by
the decoder's A(K). `relfit.coding` has B and A. A round ends without a total if a task fails, or if
too few workers are left to decode.
"""

from collections.abc import Iterator, Sequence, Set
from typing import Any

import numpy as np

from relfit.arrays import Mask
from relfit.coding import Code
from relfit.errors import Error
from relfit.runtime.interface import Sums
from relfit.runtime.tolerant.assignment import Assignment
from relfit.runtime.tolerant.messages import Failure, PartitionTask, weighted_sum
from relfit.runtime.tolerant.rounds import Round


class CodeAssignment:
    """A code's rows, assigned to workers. Partitions that a small table lacks count as zero."""

    def __init__(self, code: Code, nodes: Sequence[str], partitions: int):
        self.code = code
        self._rows = assign_rows(code.matrix[:, :partitions] != 0, nodes)
        matrix = code.matrix[self._rows, :partitions]
        self.assignment = assign_partitions(matrix != 0)
        self.tasks = [
            PartitionTask(tuple(np.flatnonzero(row).tolist()), tuple(row[row != 0].tolist()))
            for row in matrix
        ]

    def weights(self, *, without: Set[int]) -> Any:
        """A weight for each worker's reply, or None if the others' replies are not enough."""
        try:
            weights = self.code.decode(r for w, r in enumerate(self._rows) if w not in without)
        except Error:
            return None
        if not self.code.exact:
            # Give the partitions a mean weight of 1, so that the estimate has the sum's scale.
            weights /= np.mean(weights @ self.code.matrix)
        return weights[self._rows]


class _CodedRound(Round):
    def __init__(self, encoding: CodeAssignment):
        # No one partition is needed, so none counts as missing and is reloaded from its source.
        super().__init__(encoding.assignment, partitions=())
        self.expected = {worker for worker, task in enumerate(encoding.tasks) if task.partitions}
        self._encoding = encoding
        self._pending = set(self.expected)
        self._replies: dict[int, Sums] = {}
        self._weights: Any = None
        self._failed = False

    def assign(self, idle: Set[int], now: float) -> Iterator[tuple[int, PartitionTask]]:
        return ((worker, self._encoding.tasks[worker]) for worker in sorted(self._pending & idle))

    def accept(self, worker: int, task: PartitionTask, result: Any, now: float) -> None:
        self.answered[worker] = now
        self._replies[worker] = result
        self._pending.discard(worker)

    def fail(self, worker: int, task: PartitionTask, failure: Failure, now: float) -> None:
        self._failed = True

    def total(self) -> Sums | None:
        """The decoded sum, if there is one, without the imaginary part that rounding leaves."""
        if self._weights is None:
            return None
        used = [worker for worker in sorted(self._replies) if self._weights[worker]]
        total = weighted_sum((self._weights[worker], self._replies[worker]) for worker in used)
        # What is not finite becomes NaN, since negative weights lose the sign of an infinity.
        return {name: np.where(np.isfinite(x), np.real(x), np.nan)[()] for name, x in total.items()}


class ExactRound(_CodedRound):
    """Ends with the first reply that lets an exact code decode."""

    def __init__(self, encoding: CodeAssignment):
        super().__init__(encoding)
        self._uncovered = set(range(len(self.assignment.holders)))
        self._tolerated: Set[int] = frozenset()

    def accept(self, worker: int, task: PartitionTask, result: Any, now: float) -> None:
        super().accept(worker, task, result, now)
        self._uncovered.difference_update(task.partitions)
        if not self._uncovered:
            self._weights = self._encoding.weights(without=self._pending)

    def finished(self, absent: Set[int], now: float) -> bool:
        if self._weights is not None or self._failed or self._pending <= absent:
            return True
        lost = self._pending & absent
        if not lost <= self._tolerated and self._encoding.weights(without=lost) is None:
            return True
        self._tolerated = lost
        return False


class EstimateRound(_CodedRound):
    """Ends soon after all but s workers have replied, so a healthy round leaves nothing out.

    The `suspects` get no grace period.
    """

    def __init__(self, encoding: CodeAssignment, *, suspects: Set[int]):
        super().__init__(encoding)
        self._suspects = suspects

    def finished(self, absent: Set[int], now: float) -> bool:
        s = self._encoding.code.s
        if self._failed or len(self._pending & absent) > s:
            return True
        if len(self._pending) > s or self._in_grace_period(
            self._pending - absent - self._suspects, now
        ):
            return False
        self._weights = self._encoding.weights(without=self._pending)
        return True


def assign_rows(support: Mask, nodes: Sequence[str]) -> list[int]:
    """The row of a code for each worker, such that rows which share partitions lie apart.

    Pairs of rows are swapped while that lowers the number of replicas that share a node.
    """
    names, node = np.unique(np.array(list(nodes)), return_inverse=True)
    rows = np.arange(len(nodes))
    workers = rows.copy()
    shared = support.astype(float) @ support.T
    np.fill_diagonal(shared, 0)
    clashes = shared @ np.eye(len(names))[node]
    improved = len(names) > 1
    while improved:
        improved = False
        for a in rows[clashes[rows, node] > 0]:
            now = clashes[a, node[a]] + clashes[rows, node]
            swapped = clashes[a, node] + clashes[:, node[a]] - 2 * shared[a]
            gains = np.where(node == node[a], 0, now - swapped)
            if gains[b := gains.argmax()] > 0:
                clashes[:, node[a]] += shared[b] - shared[a]
                clashes[:, node[b]] += shared[a] - shared[b]
                node[[a, b]], workers[[a, b]] = node[[b, a]], workers[[b, a]]
                improved = True
    return [int(row) for row in np.argsort(workers)]


def assign_partitions(support: Mask) -> Assignment:
    """Worker w holds the partitions in `support[w]`, and owns one of them where it can."""
    from scipy.optimize import linear_sum_assignment

    _, owners = linear_sum_assignment(support.T, maximize=True)
    holders = [np.flatnonzero(column).tolist() for column in support.T]
    for its_holders, owner in zip(holders, owners.tolist(), strict=True):
        its_holders.sort(key=owner.__ne__)
    return Assignment(len(support), holders)
