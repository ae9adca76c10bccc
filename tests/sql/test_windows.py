"""Aggregates of tensors over windows, against NumPy on the rows that DuckDB lists for a frame."""

import numpy as np
import pytest

import relfit
from relfit.sql.bind import binder
from relfit.tensor.columns.ranges import fold, of_ranges
from tests.sql.reading import rows

COUNT = 70
VALUES = np.random.default_rng(0).normal(size=(COUNT, 3))
VALUES[[4, 30, 50, 51], [0, 1, 2, 2]] = 1e18, np.nan, np.inf, -np.inf
AGGREGATES = {"sum": np.sum, "avg": np.mean, "min": np.min, "max": np.max}
WINDOWS = [
    "OVER (ORDER BY id)",
    "OVER (PARTITION BY nullif(id % 3, 0) ORDER BY nullif(id // 7, 2) DESC)",
    "FILTER (id % 4 > 0) OVER (PARTITION BY (id % 2)::VARCHAR)",
    "FILTER (id > 20) OVER (ORDER BY id DESC ROWS BETWEEN 19 PRECEDING AND 2 PRECEDING)",
    "OVER (ORDER BY id ROWS BETWEEN id % 23 PRECEDING AND id % 5 FOLLOWING EXCLUDE CURRENT ROW)",
    "OVER (ORDER BY id // 3 RANGE BETWEEN 2 PRECEDING AND UNBOUNDED FOLLOWING EXCLUDE GROUP)",
    "OVER (ORDER BY id // 3 GROUPS BETWEEN 3 PRECEDING AND 1 FOLLOWING EXCLUDE TIES)",
    "OVER (ORDER BY id ROWS BETWEEN 20 FOLLOWING AND 10 FOLLOWING)",
    "OVER (ROWS 9 PRECEDING)",
]


def fill(db):
    db.register("given", {"id": np.arange(COUNT), "w": VALUES})
    db.sql("CREATE TABLE T AS SELECT id, if(id % 9 = 1, NULL, w) AS w FROM given")
    return db


@pytest.fixture(scope="module", params=["arrays", "duckdb"])
def db(request):
    with relfit.connect(threads=1) as db:
        db.sql(f"SET arrays = {request.param == 'arrays'}")
        yield fill(db)


@pytest.mark.parametrize("window", WINDOWS)
def test_each_frame_has_its_own_rows_alone(db, window):
    calls = ", ".join(f"{name}(w) {window}" for name in AGGREGATES)
    found = rows(db, f"SELECT id, {calls} FROM T ORDER BY id")
    frames = rows(db, f"SELECT list(id) {window} FROM T ORDER BY id")
    for (_, *results), (frame,) in zip(found, frames, strict=True):
        members = [k for k in frame or () if k % 9 != 1]
        for result, function in zip(results, AGGREGATES.values(), strict=True):
            assert (result is None) == (not members)
            with np.errstate(invalid="ignore"):
                if members:
                    np.testing.assert_allclose(result, function(VALUES[members], 0), 1e-12, 1e-13)


def test_spilled_rows():
    with relfit.connect(threads=1, memory_limit="1MB") as db:
        fill(db).sql("SET spread_from = 0")
        test_each_frame_has_its_own_rows_alone(db, WINDOWS[3])


def test_partitions_may_differ_in_shape(db):
    query = "SELECT sum(ones(1 + id // 35, 2)) OVER (PARTITION BY id // 35 ORDER BY id) FROM T"
    expected = [(np.full((1 + k // 35, 2), k % 35 + 1).tolist(),) for k in range(COUNT)]
    assert rows(db, query + " ORDER BY id") == expected
    with pytest.raises(relfit.SqlError, match="mismatched shapes"):
        db.sql(query.replace("PARTITION BY id // 35", ""))


RUNNING = "sum(vector([id, 1])) OVER (ORDER BY id)"


@pytest.mark.parametrize(
    "query",
    [
        f"SELECT ID, id, {RUNNING} AS s, s[1] + 1 FROM T QUALIFY s[2] > 3 ORDER BY s DESC LIMIT 3",
        f"SELECT * EXCLUDE (w), unnest({RUNNING}), lag(id) OVER (ORDER BY id) FROM T ORDER BY ALL",
        "SELECT id // 9 AS k, max(sum(ones(id // 99 + 1))) OVER (ORDER BY k) FROM T GROUP BY 1 "
        "HAVING k > 1 ORDER BY count(*), k",
        f"SELECT DISTINCT id // 40 AS k, sign({RUNNING}) FROM T WHERE k < 2 ORDER BY 1, 2",
        f"SELECT [x + id FOR x IN {RUNNING}], one_hot(id, 2) FROM T QUALIFY rank() OVER "
        "(ORDER BY id) < 3 ORDER BY id",
        f"SELECT (SELECT sum(s) FROM (SELECT {RUNNING} s FROM T WHERE id < n)) FROM range(3) r(n) "
        "ORDER BY n",
        f"WITH U AS (SELECT id, {RUNNING} s FROM T) SELECT avg(s) OVER () FROM U WHERE id < 2",
        "SELECT min(w) OVER (PARTITION BY id % 2, id % 3)::TEXT, "
        "max(w) OVER (PARTITION BY id % 3 ORDER BY id)::TEXT FROM T ORDER BY id",
        f"SELECT {RUNNING} FROM T WHERE id < 0",
    ],
)
def test_a_select_that_is_split_for_duckdb_keeps_its_meaning(query, monkeypatch):
    templates, real = [], binder.Bound

    def noting(tree, template, *rest):
        templates.append(template)
        return real(tree, template, *rest)

    with relfit.connect(threads=1) as db:
        fill(db).sql("SET arrays = false")
        monkeypatch.setattr(binder, "Bound", noting)
        found = db.sql(query)
        assert "count(" in templates[-1].replace("count_star(", "")
        monkeypatch.setattr(binder, "with_shared_frames", lambda *_: None)
        assert found == db.sql(query + " -- Bound anew.")
        assert "count(" not in templates[-1].replace("count_star(", "")


@pytest.mark.parametrize("width", [3, 100, 4000])
def test_the_work_does_not_grow_with_a_frames_width(width):
    order, terms = np.arange(4000), []

    def add(step, given):
        terms.append(len(given))
        return np.bincount(step.groups.ids, given, step.groups.count)

    class Column(np.ndarray):
        def take(self, rows):
            return np.asarray(self)[rows.index]

    steps = of_ranges(order, (order[:, None] + 1 - width).clip(0), order[:, None] + 1)
    sums = fold(
        steps,
        np.ones(4000).view(Column),
        lambda *both: np.concatenate(both).view(Column),
        lambda step, given: add(step, given).view(Column),
    )
    assert sums.tolist() == (order + 1).clip(max=width).tolist()
    assert sum(terms) < 12 * len(order)


def test_ties_share_a_gradient_equally():
    with relfit.connect(threads=1) as db:
        found = rows(
            db,
            """CREATE TABLE W[0] AS SELECT id, ones(1) AS w FROM range(30) r(id);
            CREATE TABLE L[0] AS
            SELECT sum(m[1]) FROM (SELECT max(w) OVER (ORDER BY id) m FROM W[0]);
            SELECT w[1] FROM GRADIENT(L[0], W[0]) ORDER BY id""",
        )
    np.testing.assert_allclose(np.ravel(found), (1 / np.arange(30, 0, -1)).cumsum()[::-1])
