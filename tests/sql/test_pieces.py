"""DuckDB's functions on tensors, and matrices of groups, with no whole column in the driver."""

import numpy as np
import pytest

import relfit
from relfit.tensor.sharding import pieces
from relfit.tensor.sharding.task_graph import TaskGraph
from tests.sql.reading import rows

W = np.random.default_rng(0).normal(size=(120, 8))
UNIT = W / np.linalg.norm(W, axis=1, keepdims=True)
IDS = np.arange(len(W))


@pytest.fixture(scope="module", params=[None, "1MB"])
def db(request):
    with relfit.connect(threads=1, memory_limit=request.param) as db:
        db.register("given", {"id": IDS, "w": W})
        db.sql("SET spread_from = 999; CREATE TABLE W[0] AS SELECT id, w * 1 AS w FROM given")
        yield db


@pytest.fixture
def fetched(monkeypatch):
    """The bytes that each request brings to the driver."""
    sizes, fetch = [], TaskGraph.fetch

    def noting(self, blocks, are_numbers=False):
        arrays = fetch(self, blocks, are_numbers)
        sizes.append(sum(array.nbytes for array in arrays))
        return arrays

    monkeypatch.setattr(TaskGraph, "fetch", noting)
    monkeypatch.setattr(pieces, "PIECE_BYTES", W.nbytes // 4)
    return sizes


@pytest.mark.parametrize(
    ("item", "other", "expected"),
    [
        ("list_cosine_similarity(p.w, q.w)", "5", UNIT @ UNIT[5]),
        ("p.w <-> q.w", "119 - p.id", np.linalg.norm(W - W[::-1], axis=1)),
        ("q.w <=> p.w", "p.id + 9", [*1 - (UNIT[:-9] * UNIT[9:]).sum(1), *[np.nan] * 9]),
        ("p.w = q.w", "p.id // 2 * 2", IDS % 2 == 0),
        ("list_max(p.w::DOUBLE[])", "0", W.max(1)),
    ],
)
def test_a_list_function_reads_a_few_rows_at_a_time(db, fetched, item, other, expected):
    found = rows(db, f"SELECT {item} FROM W[0] p LEFT JOIN W[0] q ON q.id = {other} ORDER BY p.id")
    np.testing.assert_allclose(np.array(found, float)[:, 0], expected, 1e-12, 1e-14)
    assert max(fetched, default=0) <= W.nbytes // 4


@pytest.mark.parametrize("groups", [30, 7])
def test_a_matrix_of_each_group(db, fetched, groups):
    grouped = f"SELECT id % {groups} k, matrix(list(w ORDER BY id DESC)) m FROM W[0] GROUP BY k"
    db.sql(f"SELECT sum(total(m)) FROM ({grouped})")
    assert max(fetched, default=0) <= W.nbytes // 4
    found = rows(db, grouped + " ORDER BY k")
    assert found == [(k, W[k::groups][::-1].tolist()) for k in range(groups)]
