"""From tasks to a list of instructions for each worker.

All lists follow one order of the tasks, and a block is sent as soon as it exists. So a worker
only ever waits for an earlier task, and the lists cannot deadlock.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from relfit.runtime.group import Rank
from relfit.tensor.sharding.tasks import Input, Lineage, TaskError
from relfit.tensor.types import Array, TensorError


class Compute(NamedTuple):
    key: int
    function: Callable[..., Array]
    arguments: tuple[Any, ...]
    overwrites: bool = False


class Send(NamedTuple):
    key: int
    to: int
    as_key: int


class Await(NamedTuple):
    key: int


class Fetch(NamedTuple):
    key: int


class Drop(NamedTuple):
    key: int


Instruction = Compute | Send | Await | Fetch | Drop
Holders = Mapping[int, Set[int]]


def in_order(lineage: Lineage, keys: Set[int], lasting: Set[int]) -> Iterator[int]:
    """Tasks in the order made, except that one with a single use comes just before that use.

    Products are then summed one by one, and do not all wait in memory.
    """
    uses = Counter(each for key in keys for each in set(lineage[key].inputs))
    sunk = {key for key in keys - lasting if uses[key] == 1 and not lineage[key].is_pinned}
    for root in sorted(keys - sunk):
        path = [root]
        while path:
            if (key := next((x for x in lineage[path[-1]].inputs if x in sunk), None)) is None:
                yield path.pop()
            else:
                sunk.remove(key)
                path.append(key)


def instructions(
    lineage: Lineage, owners: Mapping[int, int], holders: Holders
) -> defaultdict[int, list[Instruction]]:
    """`owners` has the tasks to do, in order, with their workers. `holders` has what exists."""
    users: defaultdict[int, set[int]] = defaultdict(set)
    for key, worker in owners.items():
        for each in lineage[key].inputs:
            users[each].add(worker)
    lists: defaultdict[int, list[Instruction]] = defaultdict(list)
    for key in users.keys() - owners.keys():
        lists[min(holders[key])] += (Send(key, to, key) for to in users[key] - holders[key])
    for key, worker in owners.items():
        task = lineage[key]
        assert task.function is not None
        lists[worker].append(Compute(key, task.function, task.arguments, task.overwrites))
        lists[worker] += (Send(key, to, key) for to in users[key] - {worker})
    return lists


def with_drops(own: Sequence[Instruction], held: Set[int], kept: Set[int]) -> list[Instruction]:
    """Free each block after its last use, unless it is to be `kept`.

    A task that would overwrite a block before its last use gets a copy.
    """
    seen, backwards = set(kept), list[Instruction]()
    for instruction in reversed(own):
        arguments = instruction.arguments if isinstance(instruction, Compute) else ()
        used = {instruction.key, *(each.key for each in arguments if type(each) is Input)}
        if isinstance(instruction, Compute) and instruction.overwrites:
            first, *others = arguments
            is_shared = any(type(each) is Input and each == first for each in others)
            if type(first) is Input and (first.key in seen or is_shared):
                function = partial(_on_a_copy, instruction.function)
                instruction = Compute(instruction.key, function, arguments)
        backwards += [*map(Drop, used - seen), instruction]
        seen |= used
    return [*map(Drop, held - seen), *reversed(backwards)]


def _on_a_copy(function: Callable[..., Array], first: Array, *others: Any) -> Array:
    return function(first.copy(), *others)


def carry_out(own: Sequence[Instruction], rank: Rank) -> dict[int, Array]:
    """Run on a worker. Gives the blocks that are fetched."""
    fetched = {}
    with np.errstate(all="ignore"):
        for instruction in own:
            rank.check()
            match instruction:
                case Compute() as task:
                    rank.blocks.put(task.key, _computed(task, rank))
                case Send(key, to, as_key):
                    rank.send(to, as_key, rank.get(key))
                case Await(key):
                    rank.get(key)
                case Fetch(key):
                    fetched[key] = rank.get(key)
                case Drop(key):
                    rank.blocks.drop(key)
    return fetched


def _computed(task: Compute, rank: Rank) -> Array:
    given = [rank.get(x.key) if type(x) is Input else x for x in task.arguments]
    if task.overwrites and type(first := task.arguments[0]) is Input:
        rank.blocks.drop(first.key)
    try:
        return task.function(*given)
    except TensorError as error:
        failure = TaskError(str(error))
        failure.key = task.key
        raise failure from error.__cause__
