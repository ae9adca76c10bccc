"""A recommender's options, and the sizes of a shard's arrays."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from relfit.recommend.state.kinds import EventKinds


@dataclass(frozen=True)
class RecommenderSettings:
    """The grid has `splits` columns of items and `splits + extra` rows of users.

    So there are splits² + extra·splits workers, and each (user, item) belongs to exactly one.
    """

    model: str
    splits: int
    extra: int
    seed: int
    kinds: EventKinds
    options: dict[str, Any]  # the ranker's own

    @property
    def rows(self) -> int:
        return self.splits + self.extra

    def arguments(self) -> dict[str, Any]:
        """The keyword arguments of `Recommender`. Saved files use the same keys."""
        shared = {"splits": self.splits, "extra": self.extra, "seed": self.seed}
        return {"model": self.model, **shared, **self.kinds.arguments(), **self.options}


class Capacity(NamedTuple):
    users: int  # of the shard
    items: int  # of the whole grid
    slots: int  # of each item table
    entries: int  # of its users' histories
