"""Which workers hold which partitions."""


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
