"""The graph of two effects' levels, which shows both their redundancy and their separation.

Each row joins its level i of one effect to its level j of the other. Move the first effect by u and
the second by -v, so that the row's eta moves by u[i] - v[j]. The likelihood never falls if

    u[i] ≤ v[j]  in each row whose response is at the lower end of its range: an arc i → j
    u[i] ≥ v[j]  in each row at the upper end:                                an arc i ← j
    u[i] = v[j]  in each other row:                                           both arcs

So a move is constant on each strongly connected component, and a row between two components can be
fitted perfectly, by infinite effects. Without those rows, each component has one redundant level.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np

from relfit.arrays import Codes, Mask
from relfit.formula import Block
from relfit.regression.likelihoods.base import Family
from relfit.regression.matrix.effects import EffectCodes
from relfit.regression.matrix.rows import prior_weights, take
from relfit.regression.solvers.problem import FitProblem, LocalProblem

Pair = tuple[int, int]


@dataclass(frozen=True)
class Components:
    """For each pair of effects, a label for each level that is the same within a component.

    A lone effect is paired with a constant, whose one level comes last.
    """

    codes: EffectCodes
    labels: dict[Pair, Codes]

    def ends(self, block: Block) -> Iterator[tuple[Pair, Codes, Codes]]:
        """For each pair, the two levels of each row."""
        levels = list(self.codes.levels(block))
        if len(levels) == 1:
            levels.append(np.full(len(block), self.codes.size, np.int32))
        return (((a, b), levels[a], levels[b]) for a, b in combinations(range(len(levels)), 2))

    def kept_rows(self, block: Block) -> Block:
        """Those that have weight, and lie within a component of every pair."""
        kept = prior_weights(block) > 0
        for pair, left, right in self.ends(block) if self.labels else ():
            kept &= self.labels[pair].take(left) == self.labels[pair].take(right)
        return block if kept.all() else take(block, np.flatnonzero(kept))

    def present(self) -> Mask:
        """The levels that have a kept row."""
        shared = [np.bincount(labels)[labels] > 1 for labels in self.labels.values()]
        return np.asarray(np.any(shared, axis=0)[: self.codes.size])


class _Condensation(NamedTuple):
    """A graph in which each strongly connected component is one node."""

    labels: Codes
    """Each level's node."""
    arcs: Codes
    """(2, m): tails and heads."""

    @classmethod
    def empty(cls, size: int) -> Self:
        return cls(np.arange(size, dtype=np.int32), np.empty((2, 0), np.int32))

    def with_arcs(self, arcs: list[Codes]) -> Self:
        """The arcs join nodes, which are numbered anew in the result."""
        from scipy import sparse
        from scipy.sparse.csgraph import connected_components

        tails, heads = np.hstack([self.arcs, *arcs])
        shape = len(self.labels), len(self.labels)
        graph = sparse.csr_array((np.ones(len(tails), bool), (tails, heads)), shape)
        nodes = connected_components(graph, connection="strong")[1]
        ends = nodes.take(graph.nonzero())
        return type(self)(nodes.take(self.labels), ends[:, ends[0] != ends[1]])

    def merged(self, other: Self) -> Self:
        """The graph with the arcs of both."""
        members = np.empty_like(self.labels)  # One of our nodes for each of the other's.
        members[other.labels] = self.labels
        ties = np.array([self.labels, members.take(other.labels)])
        return self.with_arcs([ties, ties[::-1], members.take(other.arcs)])


def find_components(problem: FitProblem, codes: EffectCodes) -> tuple[Components, int, bool]:
    """Also how many levels lose all their rows, and whether any row with weight is lost.

    With three effects or more, rows that one pair loses can part another's components.
    """
    edges, components = _infinite_edges(problem.family), Components(codes, {})
    touched, is_separated = np.zeros(codes.size, bool), False
    while True:
        graphs, *others = problem.gather(_local_graphs, components, edges)
        for other in others:
            graphs = {pair: graph.merged(other[pair]) for pair, graph in graphs.items()}
        components = Components(codes, {pair: graph.labels for pair, graph in graphs.items()})
        present, crossed = components.present(), [x for x in graphs.values() if x.arcs.size]
        for graph in crossed:
            touched |= present | np.isin(graph.labels[: codes.size], graph.arcs, kind="table")
        is_separated |= bool(crossed)
        if not crossed or len(graphs) == 1:
            return components, int(np.count_nonzero(touched & ~present)), is_separated


def _infinite_edges(family: Family) -> list[float]:
    """The ends of the response's range that only an infinite linear predictor reaches, or NaN."""
    edges = np.array(family.mean_range, float)
    with np.errstate(all="ignore"):
        # The cauchit's tangent stops short of infinity.
        is_infinite = np.abs(family.link.link(edges)) > 1e15
    return list(np.where(is_infinite & family.can_separate, edges, np.nan))


def _local_graphs(
    local: LocalProblem, earlier: Components, edges: list[float]
) -> dict[Pair, _Condensation]:
    """Arcs are condensed as they come, so most later rows lie within a node and add none."""
    size, (lower, upper) = earlier.codes.size + 1, edges
    pairs = combinations(range(max(2, len(earlier.codes.rows))), 2)
    graphs = {pair: _Condensation.empty(size) for pair in pairs}
    waiting: dict[Pair, list[Codes]] = {pair: [] for pair in graphs}
    for block in map(earlier.kept_rows, local.blocks):
        for pair, left, right in earlier.ends(block):
            graph, new = graphs[pair], waiting[pair]
            tails, heads = graph.labels.take(left), graph.labels.take(right)
            rows = np.flatnonzero(tails != heads)
            arcs, y = np.array([tails[rows], heads[rows]]), block.response[0, rows]
            new += [arcs.compress(y != upper, axis=1), arcs[::-1].compress(y != lower, axis=1)]
            if sum(x.size for x in new) > 2 * size + graph.arcs.size:
                graphs[pair], waiting[pair] = graph.with_arcs(new), []
    return {pair: graph.with_arcs(waiting[pair]) for pair, graph in graphs.items()}
