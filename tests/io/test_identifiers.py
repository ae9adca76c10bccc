"""Identifiers past 2^53 stay distinct, or are refused."""

from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import relfit
from relfit.errors import DataError

IDS = [10**17 + 1, 10**17 + 2, None]
LONG = [2**127 - 2, 2**127 - 1]


def from_duckdb(ids, kind):
    return duckdb.sql(f"SELECT unnest($ids)::{kind} AS id", params={"ids": list(map(text, ids))})


def text(value):
    return None if value is None else str(value)


def saved(path, ids, kind):
    pq.write_table(pa.table({"id": pa.array(ids, kind)}), path)
    return path


FORMS = {
    "decimal(18, 0)": lambda _: {"id": pa.array(IDS, pa.decimal64(18, 0))},
    "decimal(38, 0) in Parquet": lambda folder: saved(folder / "t", IDS, pa.decimal128(38, 0)),
    "Python's decimals": lambda _: pd.DataFrame({"id": [Decimal(i) if i else None for i in IDS]}),
    "Python's integers with NaN": lambda _: {"id": [*IDS[:2], float("nan")]},
    "uint64": lambda _: {"id": pa.array(IDS, pa.uint64())},
    "pandas Int64": lambda _: pd.DataFrame({"id": pd.array(IDS, "Int64")}),
    "HUGEINT": lambda _: from_duckdb(IDS, "HUGEINT"),
    "UHUGEINT": lambda _: from_duckdb(IDS, "UHUGEINT"),
    "BIGNUM": lambda _: from_duckdb(IDS, "BIGNUM"),
    "Int128": lambda _: pl.DataFrame({"id": IDS}, {"id": pl.Int128}),
    "lazy Int128": lambda _: pl.LazyFrame({"id": IDS}, {"id": pl.Int128}),
    "a series of UInt128": lambda _: {"id": pl.Series(IDS, dtype=pl.UInt128)},
}


@pytest.mark.parametrize("form", FORMS)
def test_whole_numbers_are_exact(form, tmp_path, values):
    data = FORMS[form](tmp_path)
    assert values(data) == values(data, types={"id": "integer"}) == {"id": IDS}
    assert values(data, types={"id": "text"}) == {"id": list(map(text, IDS))}
    assert values(data, types={"id": "number"}) == {"id": [1e17, 1e17, None]}


def test_decimals_with_places_are_integers_only_if_floats_would_round_them(tmp_path, values):
    kind = pa.decimal128(38, 10)
    saved(tmp_path / "1.parquet", [0, 5], kind)
    assert repr(values(tmp_path)) == repr({"id": [0.0, 5.0]})
    saved(tmp_path / "2.parquet", IDS, kind)
    assert values(tmp_path) == {"id": [0, 5, *IDS]}
    assert values({"id": pa.array(IDS, kind)}) == {"id": IDS}
    assert values(from_duckdb(IDS, "DECIMAL(20, 2)")) == {"id": IDS}
    saved(tmp_path / "3.parquet", [Decimal("-0.5")], kind)
    assert values(tmp_path) == {"id": [0.0, 5.0, 1e17, 1e17, None, -0.5]}


def test_integers_in_one_file_and_floats_in_another(tmp_path, values):
    saved(tmp_path / "1.parquet", IDS, pa.int64())
    saved(tmp_path / "2.parquet", [3.0, None], pa.float64())
    assert values(tmp_path) == {"id": [*IDS, 3, None]}


@pytest.mark.parametrize(
    "make",
    [
        lambda: {"id": LONG},
        lambda: pd.DataFrame({"id": LONG}),
        lambda: from_duckdb(LONG, "HUGEINT"),
        lambda: from_duckdb(LONG, "UHUGEINT"),
        lambda: pl.DataFrame({"id": LONG}, {"id": pl.Int128}),
    ],
)
def test_whole_numbers_past_64_bits_need_a_type(make, values):
    with pytest.raises(DataError, match=r'types={"id": "text"} for codes, or "number"'):
        values(make())
    assert values(make(), types={"id": "text"}) == {"id": list(map(str, LONG))}
    assert values(make(), types={"id": "number"}) == {"id": [2.0**127] * 2}


def test_duckdb_s_largest_integer_does_not_wrap_round(values):
    relation = from_duckdb([2**128 - 1], "UHUGEINT")
    assert values(relation, types={"id": "text"}) == {"id": [str(2**128 - 1)]}
    with pytest.raises(DataError, match=str(2**128 - 1)):
        values(relation)


def test_floats_as_identifiers(values):
    sixteen_digits = [1e15, 1e15 + 1, 1e15 + 2]
    labels = ["1e+15", "1000000000000001", "1000000000000002"]
    assert values({"id": sixteen_digits}, types={"id": "text"}) == {"id": labels}
    assert values({"id": pd.Categorical(sixteen_digits)}) == {"id": labels}
    for floats in (pd.Series(IDS), np.array([2**24 + 1], np.float32)):
        for asked in ("text", "integer"):
            with pytest.raises(DataError, match="lost their last digits"):
                values({"id": floats}, types={"id": asked})


def test_postgres_numerics_are_exact(database, values):
    query = """
        SELECT id::numeric(18, 0) AS id, id::numeric(30, 2) AS cents, id * 1e10 AS long, share
        FROM (VALUES (1e17 + 1, 0.10), (1e17 + 2, 'Infinity'), (NULL, 'NaN')) AS t (id, share)
    """
    shares = [0.1, float("inf"), None]
    read = values(database, ["id", "cents", "share"], query=query)
    assert read == {"id": IDS, "cents": IDS, "share": shares}
    types = {"id": "text", "cents": "number", "long": "text", "share": "text"}
    assert values(database, query=query, types=types) == {
        "id": list(map(text, IDS)),
        "cents": [1e17, 1e17, None],
        "long": [f"{IDS[0]}0000000000", f"{IDS[1]}0000000000", None],
        "share": ["0.1", "Infinity", None],
    }
    with pytest.raises(DataError, match='"text"} for codes'):
        values(database, query=query)


@pytest.mark.parametrize(
    ("first", "kind"), [(2**53 + 1, pa.decimal128(38, 0)), (2**63 + 1, pa.uint64())]
)
def test_a_factor_has_a_level_for_each_identifier(first, kind):
    ids = range(first, first + 6)
    model = relfit.lm("y ~ 0 + factor(id)", {"id": pa.array([*ids, *ids], kind), "y": range(12)})
    assert dict(model.coef) == pytest.approx({f"factor(id){i}": i - first + 3 for i in ids})
