import functools
import itertools
import random

import pytest
from scipy.stats import binomtest

from relfit.sql.versions.frames import Graph, Outline, cut, cut_cost

SMALLEST, LARGEST = 4, 9


def random_graph(seed):
    chance = random.Random(seed)
    count = chance.randint(5, 9)
    edges = [
        (producer, reader, chance.choice([0, 1, 1.5, 2]))
        for reader in range(1, count)
        for producer in chance.sample(range(reader), min(reader, chance.choice([0, 1, 1, 2])))
    ]
    return Graph([chance.randint(1, 3) for _ in range(count)], edges)


def least_cost(graph):
    """Tries every sequence of frames. Each edge is paid for by the frame that it leaves."""

    @functools.cache
    def best(rest):
        options = [] if rest else [0]
        for count in range(1, len(rest) + 1):
            for frame in map(frozenset, itertools.combinations(rest, count)):
                size, later = sum(graph.sizes[node] for node in frame), rest - frame
                can_run = not any(a in later and b in frame for a, b, _ in graph.edges)
                if can_run and size <= LARGEST and (size >= SMALLEST or not later):
                    leaving = sum(cost for a, b, cost in graph.edges if a in frame and b in later)
                    options.append(leaving + best(later))
        return min(options)

    return best(frozenset(range(len(graph.sizes))))


def filled_in_order(graph):
    frames = [[]]
    for node, size in enumerate(graph.sizes):
        if size + sum(graph.sizes[each] for each in frames[-1]) > LARGEST:
            frames.append([])
        frames[-1].append(node)
    return frames


def test_the_greedy_cut_is_valid_and_beats_a_cut_that_ignores_costs():
    found, best, naive = [], [], []
    for graph in map(random_graph, range(150)):
        frames = cut(graph, SMALLEST, LARGEST)
        order = [node for frame in frames for node in frame]
        assert sorted(order) == list(range(len(graph.sizes)))
        assert all(order.index(a) < order.index(b) for a, b, _ in graph.edges)
        sizes = [sum(graph.sizes[node] for node in frame) for frame in frames]
        assert max(sizes) <= LARGEST
        assert min(sizes[:-1], default=SMALLEST) >= SMALLEST
        found.append(graph.cost(frames))
        best.append(least_cost(graph))
        naive.append(graph.cost(filled_in_order(graph)))
    assert all(a >= b for a, b in zip(found, best, strict=True))
    # A heuristic promises no ratio to the best. A sign test shows that it does use the costs.
    wins = [a < b for a, b in zip(found, naive, strict=True) if a != b]
    assert binomtest(sum(wins), len(wins), alternative="greater").pvalue < 1e-6
    assert sum(found) < sum(naive)


@pytest.mark.parametrize("seed", range(50))
def test_a_chain_is_first_cut_where_that_costs_least_for_the_size(seed):
    chance = random.Random(seed)
    costs = [chance.random() for _ in range(20)]
    chain = Graph([1] * 21, [(k, k + 1, cost) for k, cost in enumerate(costs)])
    best = min(range(SMALLEST, LARGEST + 1), key=lambda size: costs[size - 1] / size)
    assert cut(chain, SMALLEST, LARGEST)[0] == list(range(best))


def test_a_chain_is_cut_after_its_aggregates():
    edges = [(k, k + 1, 0 if k % 3 == 2 else 2) for k in range(8)]
    assert cut(Graph([1] * 9, edges), 2, 4) == [[0, 1, 2], [3, 4, 5], [6, 7, 8]]


def test_a_later_source_can_give_the_better_frame():
    graph = Graph([1] * 5, [(1, 2, 2), (0, 3, 1), (0, 4, 1)])
    assert cut(graph, 2, 2)[0] == [1, 2]


@pytest.mark.parametrize(
    ("after_aggregate", "reader", "cost"),
    [(True, "aggregate", 0), (False, "aggregate", 2), (False, "join", 1.5), (False, "other", 1)],
)
def test_the_cost_of_a_cut(after_aggregate, reader, cost):
    assert cut_cost(Outline(1, after_aggregate, ()), reader) == cost
