"""How each block is made, and on which shard."""

from collections.abc import Callable, Iterable, Iterator, Set
from dataclasses import dataclass
from typing import Any, NamedTuple

from relfit.tensor.types import TensorError


class TaskError(TensorError):
    """The task `key` failed. It runs after it was recorded, so `origin` says for whom that was."""

    key: int
    origin: int | None = None


class Input(NamedTuple):
    """Stands for a block among a task's arguments. Its spare copy has the key negated."""

    key: int


@dataclass(slots=True)
class Task:
    """`shard` is settled when something depends on it, and is `fallback` if nothing does.

    There are as many shards as workers when all is well. They outlast the loss of a worker, so
    that sums are still added in the same order. A task that `is_pinned` runs in the order in which
    it was made. One that `overwrites` changes its first argument, and gives that.
    """

    function: Callable[..., Any] | None
    arguments: tuple[Any, ...]
    size: int
    fallback: int
    shard: int | None = None
    is_pinned: bool = False
    overwrites: bool = False
    origin: int | None = None

    @property
    def inputs(self) -> Iterator[int]:
        return (argument.key for argument in self.arguments if type(argument) is Input)


class Lineage(dict[int, Task]):
    """Tasks by key. A task's inputs have smaller keys than its own."""

    def place(self, key: int, shared: Set[int]) -> None:
        """Put a task beside its largest input, so that only the smaller ones travel.

        One that is far larger than all its inputs, as a gradient is, waits to go where it is used.
        Inputs that are `shared` by a whole column have no say, or it would all lie in one place.
        """
        task = self[key]
        inputs = [self[each] for each in task.inputs if each not in shared]
        largest = max(inputs, key=lambda x: x.size * (1 if x.shard is None else 2), default=None)
        if largest is not None and 2 * largest.size > task.size:
            self.settle(key, largest.fallback if largest.shard is None else largest.shard)

    def settle(self, key: int, shard: int | None = None) -> int:
        """Give a shard to a task that has none, and to those of its inputs that have none."""
        task = self[key]
        if task.shard is not None:
            return task.shard
        shard = task.fallback if shard is None else shard
        pending = [task]
        while pending:
            if (task := pending.pop()).shard is None:
                task.shard = shard
                pending += (self[each] for each in task.inputs)
        return shard

    def behind(self, keys: Iterable[int], known: Callable[[int], bool]) -> set[int]:
        """These keys and all that they are made from, stopping short of the `known`."""
        found, pending = set(), list(keys)
        while pending:
            if (key := pending.pop()) not in found and not known(key):
                found.add(key)
                pending += self[key].inputs if key in self else ()
        return found
