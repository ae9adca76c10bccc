from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from relfit.coding import make_code
from relfit.runtime.tolerant.coded import assign_partitions, assign_rows
from relfit.runtime.tolerant.replicas import pieces_per_share, replicate


@pytest.mark.parametrize("n", range(2, 17))
def test_a_share_has_one_copy_on_each_other_worker(n):
    assignment = replicate("a" * n, n * pieces_per_share(n, 1), 1)
    for worker, share in enumerate(assignment.shares):
        assert sorted(assignment.holders[p][1] for p in share) == [
            w for w in range(n) if w != worker
        ]


@settings(derandomize=True, deadline=None)
@given(st.text("abcd", min_size=1, max_size=9), st.integers(1, 80), st.data())
def test_replicas_lie_on_as_many_nodes_as_they_can(nodes, partitions, data):
    s = data.draw(st.integers(0, len(nodes) - 1))
    assignment = replicate(nodes, partitions, s)
    for holders in assignment.holders:
        assert len(holders) == len(set(holders)) == s + 1
        assert len({nodes[worker] for worker in holders}) == min(s + 1, len(set(nodes)))
    sizes = [len(share) for share in assignment.shares]
    assert max(sizes) - min(sizes) <= 1


@pytest.mark.parametrize("scheme", ["fractional", "reed-solomon"])
@pytest.mark.parametrize(
    ("nodes", "s"), [("aabb", 1), ("aaabbb", 1), ("abcabca", 1), ("aabbcc", 2), ("abcdabcd", 2)]
)
def test_a_codes_copies_lie_on_different_nodes(scheme, nodes, s):
    support = make_code(scheme, n=len(nodes), s=s).matrix != 0
    rows = assign_rows(support, nodes)
    assert sorted(rows) == list(range(len(nodes)))
    for holders in assign_partitions(support[rows]).holders:
        assert len({nodes[worker] for worker in holders}) == s + 1


@pytest.mark.parametrize("scheme", ["fractional", "bch", "expander", "ignore"])
def test_under_a_code_each_worker_owns_one_partition_that_it_holds(scheme):
    support = make_code(scheme, n=11, s=2).matrix != 0
    assignment = assign_partitions(support)
    assert Counter(map(len, assignment.shares)) == {1: 11}
    assert assignment.held == [np.flatnonzero(row).tolist() for row in support]
