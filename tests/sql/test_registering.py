"""NumPy's arrays as columns of tensors."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import relfit
from tests.sql.reading import rows

STACK = np.arange(12.0).reshape(2, 3, 2)


@pytest.mark.parametrize(
    "array",
    [STACK, STACK[0], STACK[0].T, STACK.astype(np.int8), STACK[:0], STACK[0] > 2, STACK[:, :0, 0]],
)
def test_an_arrays_rows_are_tensors(either_db, array):
    doubled = (2.0 * array).tolist()
    either_db.register("t", {"id": np.arange(len(array)), "x": array})
    assert either_db.sql("SELECT x + x AS y FROM t ORDER BY id")["y"].to_pylist() == doubled
    either_db.register("t", array)
    column = "VEC" if array.ndim == 2 else "MAT"
    assert rows(either_db, f"SELECT ROW, {column} * 2 FROM t ORDER BY 1") == [*enumerate(doubled)]


def test_an_array_keeps_its_precision_and_is_copied(db):
    array = np.array([[1, np.nan]], np.float32)
    db.register("t", {"x": array, "cells": list(array)})
    array[0, 0] = 5
    found = db.sql("SELECT x + cells AS y FROM t")["y"]
    assert found.type == pa.list_(pa.float32())
    np.testing.assert_equal(found.to_pylist(), [[2, np.nan]])


def test_a_result_comes_back_from_pandas_with_its_tensors(db):
    frame = db.sql("""
        FROM VALUES (1, vector([1, 2]), matrix([[1], [2]]), [7, 8]), (2, NULL, NULL, NULL),
            (3, vector([3]), matrix([[1, 2]]), []) AS t(id, v, m, ids)
    """).to_pandas()
    db.register("t", frame)
    assert rows(db, "SELECT v + v, m + m, typeof(ids) FROM t ORDER BY id") == [
        ([2, 4], [[2], [4]], "INTEGER[]"),
        (None, None, "INTEGER[]"),
        ([6], [[2, 4]], "INTEGER[]"),
    ]


def test_other_columns_are_read_as_they_are_without_tensors(db):
    others = {"label": ["a", np.nan], "n": pd.Series([1, np.nan]), "kind": pd.Categorical([1, 2])}
    db.register("alone", others)
    db.register("t", {"x": STACK, **others})
    assert db.sql("SELECT * EXCLUDE (x) FROM t") == db.sql("FROM alone")
    assert rows(db, "SELECT SUM(x) FROM t") == [(STACK.sum(0).tolist(),)]


@pytest.mark.parametrize(
    "table",
    [
        {"x": [[1.0, 2.0]]},
        pl.DataFrame({"x": [[1.0, 2.0]]}),
        pd.DataFrame({"x": [np.array([1.0, 2.0]), [3.0]]}),
    ],
)
def test_lists_stay_lists(db, table):
    db.register("t", table)
    assert rows(db, "SELECT DISTINCT typeof(x) FROM t") == [("DOUBLE[]",)]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (np.ones(3), "2 or 3 dimensions, not 1"),
        ({"x": np.ones((1, 2, 2, 2))}, "'x' has 4 dimensions"),
        ({"x": np.ma.masked_equal(STACK, 3)}, "'x' has masked elements"),
        ({"x": np.array([[2**53 + 1]])}, "would round"),
        ({"x": STACK, "y": [1]}, "'y' has 1 values, but column 'x' has 2"),
        ({"x": STACK, "X": STACK}, "one name in SQL"),
    ],
)
def test_arrays_that_are_refused(db, table, message):
    with pytest.raises(relfit.Error, match=message):
        db.register("t", table)
