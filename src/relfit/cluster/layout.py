"""Which workers hold which partitions."""

from collections.abc import Sequence
from itertools import chain, islice

import numpy as np

from relfit.arrays import Mask

_MOST_PIECES = 15


class Layout:
    """`holders[p]` lists the workers with a copy of partition p. The first of them owns it."""

    def __init__(self, workers: int, holders: list[list[int]]):
        self.holders = holders
        self.held: list[list[int]] = [[] for _ in range(workers)]
        self.shares: list[list[int]] = [[] for _ in range(workers)]
        for partition, its_holders in enumerate(holders):
            self.shares[its_holders[0]].append(partition)
            for worker in its_holders:
                self.held[worker].append(partition)

    def add(self, partition: int, worker: int) -> None:
        """Give a worker one more copy."""
        self.holders[partition].append(worker)
        self.held[worker] = sorted([*self.held[worker], partition])


def pieces_per_share(workers: int, stragglers: int) -> int:
    """Into how many partitions to cut each worker's share, so that all the others can help.

    Every partition has a cost of its own, and further helpers would save less than 1/15 of a round.
    """
    return min(workers - 1, _MOST_PIECES) if stragglers else 1


def replicate(nodes: Sequence[str], partitions: int, stragglers: int) -> Layout:
    """Deal out the partitions, and put the copies of a worker's share on the others in turn.

    `nodes` says where each worker runs. A partition's copies lie on as many nodes as they can.

    >>> replicate("aaa", partitions=6, stragglers=1).holders
    [[0, 1], [1, 2], [2, 0], [0, 2], [1, 0], [2, 1]]
    """
    n, distinct = len(nodes), min(len(set(nodes)), stragglers + 1)
    holders = [[partition % n] for partition in range(partitions)]
    for owner in range(min(n, partitions)):
        others = [(owner + step) % n for step in range(1, n)]
        elsewhere = [worker for worker in others if nodes[worker] != nodes[owner]] or others
        for piece, chosen in enumerate(holders[owner::n] if stragglers else []):
            turn = piece % len(elsewhere)
            candidates = elsewhere[turn:] + elsewhere[:turn]
            for worker in candidates:
                if len(chosen) == distinct:
                    break
                if all(nodes[worker] != nodes[holder] for holder in chosen):
                    chosen.append(worker)
            rest = (worker for worker in chain(candidates, others) if worker not in chosen)
            for worker in islice(rest, stragglers + 1 - len(chosen)):
                chosen.append(worker)
    return Layout(n, holders)


def seat(support: Mask, nodes: Sequence[str]) -> list[int]:
    """The row of a code for each worker, such that rows which share partitions lie apart.

    Rows change places for as long as that lowers the number of copies that share a node.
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


def follow(support: Mask) -> Layout:
    """Worker w holds the partitions in `support[w]`, and owns one of them where it can."""
    from scipy.optimize import linear_sum_assignment

    _, owners = linear_sum_assignment(support.T, maximize=True)
    holders = [np.flatnonzero(column).tolist() for column in support.T]
    for its_holders, owner in zip(holders, owners.tolist(), strict=True):
        its_holders.sort(key=owner.__ne__)
    return Layout(len(support), holders)
