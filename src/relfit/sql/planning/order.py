"""The order in which to compute a plan's versions, chosen so that few are alive at once."""

from array import array
from collections.abc import Iterator

import numpy as np

from relfit.errors import SqlError
from relfit.sql.planning.plan import Plan

# A version with more readers than this, such as the training data, lives long whatever the order.
_FEW_READERS = 16
_NEW, _OPEN, _DONE = range(3)


def order(plan: Plan) -> "array[int]":
    """Depth first, so that a version is computed when it is about to be read.

    That alone would leave every step's loss until the end, and keep all the activations for it.
    So each version is followed by the other readers of its inputs that are no deeper than itself.
    """
    depth = _depths(plan)
    readers, starts = _readers(plan)
    state, result = bytearray(len(plan)), array("i")
    stack = array("i", reversed(plan.roots))
    while stack:
        version = stack[-1]
        if state[version] == _DONE:
            stack.pop()
            continue
        inputs = plan.inputs_of(version)
        state[version] = _OPEN
        if missing := [each for each in inputs if state[each] != _DONE]:
            missing.sort(key=depth.__getitem__, reverse=True)
            stack.extend(reversed(missing))
            continue
        state[stack.pop()] = _DONE
        result.append(version)
        level, first = depth[version], starts[version]
        if starts[version + 1] == first + 1:
            reader = readers[first]
            if state[reader] == _NEW and depth[reader] == level + 1:
                stack.append(reader)
        for each in inputs:
            first, last = starts[each], starts[each + 1]
            if first + 1 < last <= first + _FEW_READERS:
                for reader in readers[first:last]:
                    if state[reader] == _NEW and depth[reader] <= level:
                        stack.append(reader)
    return result


def _readers(plan: Plan) -> "tuple[array[int], array[int]]":
    inputs = np.frombuffer(plan.inputs, np.int32)
    sizes = np.diff(plan.input_starts).astype(np.intp)
    readers = np.arange(len(plan), dtype=np.int32).repeat(sizes)[inputs.argsort(kind="stable")]
    starts = np.append(0, np.bincount(inputs, minlength=len(plan)).cumsum()).astype(np.int32)
    return array("i", readers.tobytes()), array("i", starts.tobytes())


def _depths(plan: Plan) -> "array[int]":
    """The length of the longest chain below each version. Refuses a cycle."""
    inputs, starts = plan.inputs, plan.input_starts
    depth, cursor, state = array("i", [0]) * len(plan), starts[:], bytearray(len(plan))
    for root in plan.roots:
        path = array("i", [root])
        while path:
            version = path[-1]
            state[version] = _OPEN
            for at in range(cursor[version], starts[version + 1]):
                below = inputs[at]
                if state[below] == _OPEN:
                    raise _cycle(plan, [*path[path.index(below) :], below])
                if state[below] == _NEW:
                    cursor[version] = at
                    path.append(below)
                    break
                if depth[below] >= depth[version]:
                    depth[version] = depth[below] + 1
            else:
                state[path.pop()] = _DONE
    return depth


def _cycle(plan: Plan, versions: list[int]) -> SqlError:
    def labels() -> Iterator[str]:
        yield from map(plan.label, versions[:-1][:6])
        yield from ["..."] * (len(versions) > 7)
        yield plan.label(versions[-1])

    message = f"a cycle: {plan.label(versions[0])} depends on itself, by {' -> '.join(labels())}"
    return SqlError(message, plan.rule(versions[-2]).place)
