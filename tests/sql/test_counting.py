"""Draws and counts on many rows, against NumPy."""

import numpy as np
import pytest

import relfit
from tests.sql.reading import plan, value

UPDATE = """
    CREATE TABLE N[0] AS SELECT k, {precision}(n) + 0 AS n FROM counts;
    CREATE TABLE N[i:1...] AS SELECT k, coalesce(n - 2 * change, n) AS n
    FROM N[i-1] LEFT JOIN (
        SELECT k, {precision}(SUM(one_hot(a, $width) - x * one_hot(b, $width))) AS change
        FROM moves WHERE step = i GROUP BY k
    ) USING (k)"""
KEYS = {
    "row numbers": lambda random: np.arange(60),
    "shuffled": lambda random: random.permutation(100)[:60] - 20,
    "repeated": lambda random: random.integers(30, size=60),
    "far apart": lambda random: random.permutation(60) * 10**12,
    "few": lambda random: np.arange(3),
}


@pytest.mark.parametrize("seed", range(15))
def test_counts_go_to_the_rows_that_have_their_keys(db, seed):
    random, width = np.random.default_rng(seed), [1, 5, 33][seed % 3]
    keys, precision = [*KEYS.values()][seed % 5](random), ["float32", "float64"][seed % 2]
    expected = random.integers(9, size=(len(keys), width)).astype(float)
    expected[0, 0] = np.nan
    step = np.repeat([1, 3, 4], [3000, 1, 3000])  # Step 2 has no rows.
    k, x = random.choice(keys, len(step)), random.integers(3, size=len(step)).astype(float)
    k[-9:] = keys.max() + 1, keys.min() - 1, *random.integers(-30, 90, 7)
    k = np.ma.masked_where((step == 4) & (random.random(len(step)) < 0.1), k)
    a, b = random.integers(width, size=(2, len(step)))
    db.register("counts", {"k": keys, "n": expected})
    db.register("moves", {"step": step, "k": k.tolist(), "a": a, "b": b, "x": x})
    db.sql(UPDATE.format(precision=precision), {"width": width})
    for row, key in enumerate(keys):
        own = (k == key).filled(False)
        expected[row] -= 2 * (np.bincount(a[own], None, width) - np.bincount(b[own], x[own], width))
    found = db.sql("FROM N[4]")
    assert ") on N.k = moves.k" in plan(db, "EXPLAIN FROM N[4]")
    assert found["k"].to_pylist() == keys.tolist()
    np.testing.assert_array_equal(found["n"].to_pylist(), expected)


@pytest.mark.parametrize("left_out", [0, -1])
@pytest.mark.parametrize("threads", [1, 2])
def test_counts_take_only_the_rows_that_a_filter_chose(left_out, threads):
    """The other rows may have a position that `one_hot` would refuse."""
    random = np.random.default_rng(0)
    k, a, b = (random.integers(high, size=60_000) for high in (310, 7, 7))
    is_kept = random.random(len(k)) < 0.6
    a[~is_kept] = left_out
    expected = np.zeros((310, 7))
    np.add.at(expected, (k[is_kept], a[is_kept]), 1)
    np.add.at(expected, (k[is_kept], b[is_kept]), -1)
    change = "SUM(one_hot(a, 7) - one_hot(b, 7)) AS change FROM moves WHERE is_kept"
    with relfit.connect(threads=threads) as db:
        db.register("moves", {"k": k, "a": a, "b": b, "is_kept": is_kept})
        db.register("counts", {"k": np.arange(300), "n": np.zeros((300, 7))})
        db.sql("CREATE TABLE N[0] AS FROM counts; CREATE TABLE total[0] AS SELECT " + change)
        found = db.sql(f"""SELECT coalesce(n + change, n)
            FROM N[0] LEFT JOIN (SELECT k, {change} GROUP BY k) USING (k)""")
        np.testing.assert_array_equal(found[0].to_pylist(), expected[:300])
        assert value(db, "FROM total[0]") == expected.sum(0).tolist()


def test_a_position_past_the_end_is_refused_though_its_key_matches_nothing(db):
    db.register("counts", {"k": np.arange(60), "n": np.zeros((60, 3))})
    db.register("moves", {"step": [1, 1], "k": [0, 99], "a": [0, 3], "b": [0, 0], "x": [1.0, 1.0]})
    db.sql(UPDATE.format(precision="float64"), {"width": 3})
    with pytest.raises(relfit.Error, match="from 0 to 2, not 3"):
        db.sql("FROM N[1]")


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize("width", [3, 20, 257])
def test_a_draw_in_a_loop_is_that_of_its_row_alone(db, precision, width):
    weights = np.random.default_rng(width).choice([0, 0.3, 1, 7], (12_000, width))
    db.register("t", {"id": np.arange(len(weights)), "w": weights})
    draw = f"SELECT categorical({precision}(w) * 3 + one_hot(id % 3, {width}), 5, id) FROM t"
    together = db.sql(draw)[0].to_pylist()
    for start in 0, 6000, 11_984:
        alone = db.sql(f"{draw} WHERE id BETWEEN {start} AND {start + 15}")[0].to_pylist()
        assert alone == together[start : start + 16]
