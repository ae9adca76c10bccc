"""Cuts a plan into frames, as in Jankov et al., "Declarative Recursive Computation on an RDBMS".

A frame is compiled and run as a unit, and what crosses a cut must be held whole in memory. A cut
costs the chance that it thereby induces a pipeline breaker that the plan would not have had.
"""

import heapq
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from relfit.sql.duck import syntax
from relfit.sql.duck.syntax import Tree
from relfit.sql.versions.graph import VersionGraph

SMALLEST, LARGEST = 10, 200
_WINDOW = 512
# A dynamic programme's front has dozens of like sources. Trying all would cost more than the run.
_MAX_RESTARTS = 12
Reader = Literal["join", "aggregate", "other"]


class Outline(NamedTuple):
    """What the cut knows of a rule. `readers` has the operator that reads each reference."""

    operators: int
    ends_in_aggregate: bool
    readers: tuple[Reader, ...]


def outline(tree: Tree | None, references: int, functions: Mapping[str, str]) -> Outline:
    def aggregates(select: Tree) -> bool:
        calls = (node for item in select["select_list"] for node in syntax.walk(item))
        names = (syntax.name_of(node) for node in calls if node.get("class") == "FUNCTION")
        return bool(select["group_expressions"]) or "aggregate" in map(functions.get, names)

    readers: list[Reader] = ["other"] * references
    if tree is None:
        return Outline(1, True, tuple(readers))
    operators = 0
    for select in syntax.selects(tree):
        source, groups = select["from_table"], aggregates(select)
        operators += 1 + groups + bool(select["where_clause"])
        reader: Reader = "join" if source["type"] == "JOIN" else "aggregate" if groups else "other"
        for node in syntax.walk(source):
            if (k := syntax.slot_number(node.get("table_name", ""))) is not None:
                readers[k] = reader
    operators += sum(
        node.get("type") in ("JOIN", "SET_OPERATION_NODE") for node in syntax.walk(tree)
    )
    return Outline(operators, tree["type"] == "SELECT_NODE" and aggregates(tree), tuple(readers))


def cut_cost(producer: Outline, reader: Reader) -> float:
    """An aggregate holds its output anyway, but would have shrunk its input on the way in."""
    return 0.0 if producer.ends_in_aggregate else {"aggregate": 2.0, "join": 1.5}.get(reader, 1.0)


@dataclass(frozen=True)
class Graph:
    """Nodes, in an order in which they can run. An edge is (producer, reader, cost of a cut)."""

    sizes: Sequence[int]
    edges: Sequence[tuple[int, int, float]]

    def cost(self, frames: Sequence[Sequence[int]]) -> float:
        home = {node: k for k, frame in enumerate(frames) for node in frame}
        return sum(cost for producer, reader, cost in self.edges if home[producer] != home[reader])


def cut(graph: Graph, smallest: int = SMALLEST, largest: int = LARGEST) -> list[list[int]]:
    """Frames, in an order in which they can run. None is too small if it could have grown."""
    readers: list[list[tuple[int, float]]] = [[] for _ in graph.sizes]
    waiting, leaving = [0] * len(graph.sizes), [0.0] * len(graph.sizes)
    for producer, reader, cost in graph.edges:
        readers[producer].append((reader, cost))
        waiting[reader] += 1
        leaving[producer] += cost
    rest, frames = list(range(len(graph.sizes))), []

    def grown(source: int, near: list[int]) -> tuple[tuple[bool, float, int], list[int]]:
        """Keep adding the node that adds least cost. Give the prefix that costs least by size."""
        added = {node: leaving[node] for node in near}
        missing = {node: waiting[node] for node in near}
        ready = [(-np.inf if n == source else added[n], n) for n in near if not missing[n]]
        heapq.heapify(ready)
        frame: list[int] = []
        size, cost, scores = 0, 0.0, []
        while ready:
            _, node = heapq.heappop(ready)
            if frame and size + graph.sizes[node] > largest:
                continue
            frame.append(node)
            size, cost = size + graph.sizes[node], cost + added[node]
            is_small = size < smallest and len(frame) < len(rest)
            scores.append((is_small, 0.0 if is_small else cost / size, -len(frame)))
            for reader, saved in readers[node]:
                if reader in added:
                    added[reader] -= saved
                    missing[reader] -= 1
                    if not missing[reader]:
                        heapq.heappush(ready, (added[reader], reader))
        best = min(scores)
        return best, frame[: -best[2]]

    while rest:
        # Straying far from the given order would keep more versions alive.
        reach = np.searchsorted(np.cumsum([graph.sizes[node] for node in rest]), largest)
        near = rest[: max(int(reach) + 1, 8)]
        sources = [node for node in near if not waiting[node]][:_MAX_RESTARTS]
        _, frame = min(grown(source, near) for source in sources)
        frames.append(sorted(frame))
        for node in frame:
            rest.remove(node)
            for reader, _ in readers[node]:
                waiting[reader] -= 1
    return frames


def frames(
    plan: VersionGraph, order: Sequence[int], outline_of: Callable[[int], Outline], strategy: str
) -> Iterator[list[int]]:
    """The plan's versions, a frame at a time. The steps of a loop look alike, so are cut once."""
    if strategy != "greedy":
        yield from [list(order)] if strategy == "one" else ([version] for version in order)
        return
    known: dict[object, list[list[int]]] = {}
    start = 0
    while start < len(order):
        window = _window(plan, order, start)
        places = {version: k for k, version in enumerate(window)}
        inputs = [tuple([places.get(each) for each in plan.inputs_of(v)]) for v in window]
        key = (*(plan.rule_of[version] for version in window), *inputs)
        if key not in known:
            if len(known) > 32:
                known.clear()
            known[key] = cut(_graph([outline_of(version) for version in window], inputs))
        for frame in known[key]:
            yield [window[k] for k in frame]
        start += len(window)


def _window(plan: VersionGraph, order: Sequence[int], start: int) -> Sequence[int]:
    """Ends, if it can, where the next window will start as this one does."""

    def opening(at: int) -> list[int]:
        return [plan.rule_of[version] for version in order[at : at + 16]]

    stop = start + _WINDOW
    if stop < len(order):
        wanted = opening(start)
        stop = next(
            (at for at in range(stop, stop - _WINDOW // 2, -1) if opening(at) == wanted), stop
        )
    return order[start:stop]


def _graph(outlines: Sequence[Outline], inputs: Sequence[Sequence[int | None]]) -> Graph:
    edges = []
    for reader, (own, producers) in enumerate(zip(outlines, inputs, strict=True)):
        for k, producer in enumerate(producers):
            if producer is not None:
                operator = own.readers[k] if len(producers) == len(own.readers) else "other"
                edges.append((producer, reader, cut_cost(outlines[producer], operator)))
    return Graph([each.operators for each in outlines], edges)
