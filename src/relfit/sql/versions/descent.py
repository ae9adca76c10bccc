"""Finds the materialised versions that a gradient goes through, without unrolling their history."""

from collections.abc import Callable, Hashable, Iterable
from functools import cache
from typing import Generic, TypeVar

from relfit.sql.versions.graph import Version, VersionGraph
from relfit.sql.versions.order import by_depth

Key = TypeVar("Key", bound=Hashable)
# The ancestor's side must run ahead, since it is what stops the other.
_LEAD = 8


class Descent(Generic[Key]):
    def __init__(self, parents: Callable[[Key], Iterable[Key]]):
        self._parents = cache(lambda key: tuple(parents(key)))

    def holds(self, version: Key, ancestor: Key) -> bool:
        """Nothing behind the ancestor can descend from it, so the search ends where they meet."""
        behind, older = set[Key](), [ancestor]
        seen, front = {version}, [version]
        while front:
            if ancestor in seen:
                return True
            for _ in range(_LEAD):
                older = self._step(older, behind)
            front = self._step([key for key in front if key not in behind], seen)
        return ancestor in seen

    def _step(self, front: list[Key], seen: set[Key]) -> list[Key]:
        new = dict.fromkeys(x for key in front for x in self._parents(key) if x not in seen)
        seen.update(new)
        return list(new)


def reopen_between(graph: VersionGraph) -> None:
    """A gradient must go through a materialised version too, so that is computed again."""
    descent = Descent(graph.parents)
    while graph.kept and (found := _kept_between(graph, descent)):
        for version in found:
            graph.reopen(version)


def _kept_between(graph: VersionGraph, descent: Descent[Version]) -> set[int]:
    kept = list(graph.kept)
    behind = {version: 1 << k for k, version in enumerate(kept)}
    for version in by_depth(graph):
        for each in graph.inputs_of(version):
            behind[version] = behind.get(version, 0) | behind.get(each, 0)
    found = set()
    for loss, variable in map(graph.inputs_of, graph.gradients):
        # One that the variable itself follows from cannot lie between the two.
        suspects = behind.get(loss, 0) & ~behind.get(variable, 0)
        while suspects:
            version, suspects = (
                kept[suspects.bit_length() - 1],
                suspects ^ (1 << suspects.bit_length() - 1),
            )
            if descent.holds(graph.version(version), graph.version(variable)):
                found.add(version)
    return found
