"""The order in which to compute a plan's versions, chosen so that few are alive at once."""

from array import array
from collections.abc import Iterator

import numpy as np

from relfit.errors import SqlError
from relfit.sql.versions.graph import VersionGraph

# A version with more readers than this, such as the training data, lives long whatever the order.
_FEW_READERS = 16
_NEW, _OPEN, _DONE = range(3)


def order(graph: VersionGraph) -> "array[int]":
    """Depth first, so that a version is computed when it is about to be read.

    That alone would leave every step's loss until the end, and keep all the activations for it.
    So each version is followed by the other readers of its inputs that are no deeper than itself.
    Before those comes its only reader, if that reads nothing else, and so takes its place.
    """
    depth = _depths(graph)
    readers, starts = _readers(graph)
    state, result = bytearray(len(graph)), array("i")
    stack = array("i", reversed(graph.roots))
    while stack:
        version = stack[-1]
        if state[version] == _DONE:
            stack.pop()
            continue
        inputs = graph.inputs_of(version)
        state[version] = _OPEN
        if missing := [each for each in inputs if state[each] != _DONE]:
            missing.sort(key=depth.__getitem__, reverse=True)
            stack.extend(reversed(missing))
            continue
        state[stack.pop()] = _DONE
        result.append(version)
        level = depth[version]
        while starts[version + 1] == starts[version] + 1:
            reader = readers[starts[version]]
            if graph.input_starts[reader + 1] > graph.input_starts[reader] + 1:
                if state[reader] == _NEW and depth[reader] == depth[version] + 1:
                    stack.append(reader)
                break
            state[version := reader] = _DONE
            result.append(version)
        for each in inputs:
            first, last = starts[each], starts[each + 1]
            if first + 1 < last <= first + _FEW_READERS:
                for reader in reversed(readers[first:last]):
                    if state[reader] == _NEW and depth[reader] <= level:
                        stack.append(reader)
    return result


def by_depth(graph: VersionGraph) -> list[int]:
    """An order in which each version follows its inputs, with no thought for memory."""
    versions: list[int] = np.argsort(_depths(graph), kind="stable").tolist()
    return versions


def _readers(graph: VersionGraph) -> "tuple[array[int], array[int]]":
    inputs = np.frombuffer(graph.inputs, np.int32)
    sizes = np.diff(graph.input_starts).astype(np.intp)
    readers = np.arange(len(graph), dtype=np.int32).repeat(sizes)[inputs.argsort(kind="stable")]
    starts = np.append(0, np.bincount(inputs, minlength=len(graph)).cumsum()).astype(np.int32)
    return array("i", readers.tobytes()), array("i", starts.tobytes())


def _depths(graph: VersionGraph) -> "array[int]":
    """The length of the longest chain below each version. Refuses a cycle."""
    inputs, starts = graph.inputs, graph.input_starts
    depth, cursor, state = array("i", [0]) * len(graph), starts[:], bytearray(len(graph))
    for root in graph.roots:
        path = array("i", [root])
        while path:
            version = path[-1]
            state[version] = _OPEN
            for at in range(cursor[version], starts[version + 1]):
                below = inputs[at]
                if state[below] == _OPEN:
                    raise _cycle(graph, [*path[path.index(below) :], below])
                if state[below] == _NEW:
                    cursor[version] = at
                    path.append(below)
                    break
                if depth[below] >= depth[version]:
                    depth[version] = depth[below] + 1
            else:
                state[path.pop()] = _DONE
    return depth


def _cycle(graph: VersionGraph, versions: list[int]) -> SqlError:
    def labels() -> Iterator[str]:
        yield from map(graph.label, versions[:-1][:6])
        yield from ["..."] * (len(versions) > 7)
        yield graph.label(versions[-1])

    message = f"a cycle: {graph.label(versions[0])} depends on itself, by {' -> '.join(labels())}"
    return SqlError(message, graph.rule(versions[-2]).place)
