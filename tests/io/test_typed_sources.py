"""Tables, streams and Parquet: data that comes with types."""

import pickle
from concurrent.futures import ThreadPoolExecutor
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

COLUMNS = {"a": [1, None, 3, 4], "A": [0.5, 1.5, None, 2.0], "s": ["u", None, "v", "u"]}
TABLE = pa.table(COLUMNS)


def saved(table, path, **options):
    path.parent.mkdir(exist_ok=True)
    pq.write_table(pa.table(table), path, **options)
    return path


FORMS = {
    "dict": lambda _: COLUMNS,
    "table": lambda _: TABLE,
    "batch": lambda _: TABLE.to_batches()[0],
    "reader": lambda _: TABLE.to_reader(1),
    "pandas": lambda _: pd.DataFrame(COLUMNS, index=[9, 8, 7, 6]),
    "polars": lambda _: pl.DataFrame(COLUMNS),
    "lazy": lambda _: pl.LazyFrame(COLUMNS),
    "duckdb": lambda _: duckdb.sql(
        "SELECT unnest([1, NULL, 3, 4]) AS a, unnest([0.5, 1.5, NULL, 2]) AS A, "
        "unnest(['u', NULL, 'v', 'u']) AS s"
    ),
    "parquet": lambda folder: saved(TABLE, folder / "t.PARQUET", row_group_size=3),
    "parquet by content": lambda folder: saved(TABLE, folder / "t[1]"),
    "parquet with an index": lambda folder: saved(
        pd.DataFrame(COLUMNS, index=[9, 1, 7, 6]), folder / "t.parquet"
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(form, tmp_path, values):
    source = relfit.read(FORMS[form](tmp_path))
    assert values(source, ["s", "a"]) == {"s": COLUMNS["s"], "a": COLUMNS["a"]}
    assert values(source) == COLUMNS
    assert [source.levels(name) for name in source.names] == [None] * 3
    assert next(source.batches(["a", "s", "a"])).schema.names == ["a", "s", "a"]
    with pytest.raises(DataError, match=r"no column 'S'. Did you mean 's'"):
        source.schema(["S"])


ORDER = ["low", "mid", "high"]
GRADES = ["high", None, "low", "mid"]
CATEGORICALS = {
    "pandas": lambda: pd.DataFrame({"g": pd.Categorical(GRADES, ORDER)}),
    "enum": lambda: pl.DataFrame({"g": pl.Series(GRADES, dtype=pl.Enum(ORDER))}),
    "lazy enum": lambda: CATEGORICALS["enum"]().lazy(),
    "arrow": lambda: pa.table({"g": pa.DictionaryArray.from_arrays([2, 3, 0, 1], [*ORDER, None])}),
    "stream": lambda: pa.table(CATEGORICALS["pandas"]()).to_reader(1),
    "duckdb": lambda: duckdb.sql(
        "SELECT unnest(['high', NULL, 'low', 'mid'])::ENUM('low', 'mid', 'high') AS g"
    ),
}


@pytest.mark.parametrize("form", CATEGORICALS)
def test_a_categorical_keeps_its_order(form, values):
    source = relfit.read(CATEGORICALS[form]())
    assert (source.levels("g"), values(source)) == (ORDER, {"g": GRADES})


def test_parquet_keeps_a_categorical_s_order(tmp_path, values):
    CATEGORICALS["pandas"]().to_parquet(tmp_path / "pandas.parquet", row_group_size=1)
    CATEGORICALS["enum"]().write_parquet(tmp_path / "polars.parquet", row_group_size=1)
    for name in ("pandas.parquet", "polars.parquet"):
        source = relfit.read(tmp_path / name)
        assert (source.levels("g"), values(source)) == (ORDER, {"g": GRADES})


def test_a_polars_categorical_has_the_order_that_polars_sorts_by():
    series = pl.Series("g", ["z", "b", "q"], dtype=pl.Categorical)
    assert relfit.read(series.to_frame()).levels("g") == series.sort().to_list()


@pytest.mark.parametrize(
    ("categorical", "levels"),
    [
        (pd.Categorical([10, 2], [10, 2]), ["10", "2"]),
        (pd.Categorical([2.0, 0.5, 1e5], [2.0, 0.5, 1e5]), ["2", "0.5", "1e+05"]),
        (pd.Categorical([False, True]), ["FALSE", "TRUE"]),
        (pd.cut([1, 15], [0, 2, 20]), ["(0,2]", "(2,20]"]),
    ],
)
def test_categories_print_as_in_r(categorical, levels, values):
    source = relfit.read(pd.DataFrame({"g": categorical}))
    assert source.levels("g") == values(source)["g"] == levels


def test_numeric_categories_in_parquet_go_by_size(tmp_path, values):
    path = saved(pd.DataFrame({"g": pd.Categorical([10, 2, None])}), tmp_path / "t.parquet")
    assert (relfit.read(path).levels("g"), values(path)) == (["2", "10"], {"g": ["10", "2", None]})


def test_conversions(values):
    table = {
        "price": pa.array([Decimal("0.3"), Decimal("1.1")], pa.decimal128(38, 18)),
        "prices": pa.array([[Decimal("0.3")], [Decimal("1.1")]], pa.list_(pa.decimal128(38, 18))),
        "pair": pa.array([[Decimal("0.3")], None], pa.list_(pa.decimal128(38, 18), 1)),
        "half": np.array([0.5, 2], np.float16),
        "matrix": np.eye(2),
        "sparse": pd.Series(pd.arrays.SparseArray([0.0, 1.0])),
        "code": [1.0, float("nan")],
        "count": ["1", None],
    }
    assert values(table, types={"code": "factor", "count": "number"}) == {
        "price": [0.3, 1.1],
        "prices": [[0.3], [1.1]],
        "pair": [[0.3], None],
        "half": [0.5, 2.0],
        "matrix": [[1.0, 0.0], [0.0, 1.0]],
        "sparse": [0.0, 1.0],
        "code": ["1", None],
        "count": [1.0, None],
    }


def test_only_the_asked_columns_can_fail(values):
    frame = pd.DataFrame({"x": [1, 2], "mixed": [1, "a"], "nested": [{"a": 1}, {"a": 2}]})
    assert values(frame, ["x"]) == {"x": [1, 2]}
    for name in ("mixed", "nested"):
        with pytest.raises(DataError, match=f"column '{name}'"):
            values(frame, [name])
    relation = duckdb.sql("SELECT i AS x, error('boom') AS bad FROM range(2) AS t (i)")
    assert values(relation, ["x"]) == {"x": [0, 1]}
    with pytest.raises(DataError, match="boom"):
        values(relation)


@pytest.mark.parametrize("group", [1_000, 70_000, 200_000])
def test_parts_are_even_and_batches_large(group, tmp_path):
    rows = np.arange(200_000)
    source = relfit.read(saved({"i": rows}, tmp_path / "t.parquet", row_group_size=group))
    with ThreadPoolExecutor(2) as pool:
        read = list(pool.map(lambda part: list(part.batches()), source._parts(["i"], 3)))
    sizes = [sum(batch.num_rows for batch in part) for part in read]
    assert max(sizes) < 1.2 * min(sizes)
    assert max(map(len, read)) <= 5
    assert np.array_equal(np.concatenate([b["i"] for part in read for b in part]), rows)


def test_wide_rows_make_short_batches(tmp_path):
    table = pa.table({f"x{i}": np.zeros(30_000) for i in range(100)})
    for data in (table, saved(table, tmp_path / "t.parquet")):
        assert 8 << 20 < max(batch.nbytes for batch in relfit.read(data).batches()) <= 17 << 20


def test_a_part_pickles_no_more_than_it_must(tmp_path, monkeypatch):
    frame = pl.DataFrame({"s": [f"a rather long text, number {i}" for i in range(50_000)]})
    for data in (frame, frame.lazy()):
        whole, tenth = (len(pickle.dumps(relfit.read(data)._parts(["s"], n)[0])) for n in (1, 10))
        assert tenth < whole / 9
    monkeypatch.chdir(tmp_path)
    frame.write_parquet("t.parquet")
    frame.write_csv("t.csv")
    stored = [pickle.dumps(relfit.read(f)._parts(["s"], 2)[1]) for f in ("t.parquet", "t.csv")]
    monkeypatch.chdir("/")
    for part in stored:
        assert len(part) < 5_000
        assert next(pickle.loads(part).batches())["s"][0].as_py().endswith(" 25000")


def test_a_folder_of_parquet(tmp_path, values):
    saved({"s": ["b"], "x": [2.5], "extra": [1]}, tmp_path / "year=2021" / "0.parquet")
    saved({"x": [1], "s": pa.nulls(1)}, tmp_path / "year=2020" / "0.parquet")
    saved({"x": [9]}, tmp_path / "_temporary" / "0.parquet")
    expected = {"x": [1.0, 2.5], "s": [None, "b"], "year": [2020, 2021]}
    assert values(tmp_path, columns=list(expected)) == expected
    with pytest.raises(DataError, match=r"year=2020/0.parquet has no column 'extra'"):
        values(tmp_path)


def test_files_that_disagree(tmp_path, values):
    saved({"x": [1]}, tmp_path / "1.parquet")
    saved({"x": ["a"]}, tmp_path / "2.parquet")
    with pytest.raises(DataError, match=r"text in .*2.parquet but int64 in .*1.parquet.*types="):
        values(tmp_path / "*.parquet")
    assert values(tmp_path / "*.parquet", types={"x": "text"}) == {"x": ["1", "a"]}


def test_tables_without_rows(tmp_path, values):
    empty = TABLE.slice(0, 0)
    for data in (empty, empty.to_reader(), saved(empty, tmp_path / "t.parquet")):
        assert values(data) == {"a": [], "A": [], "s": []}


def test_refusals(tmp_path, write):
    cut = write(saved(TABLE, tmp_path / "cars.parquet").read_bytes()[:-9], "cut.parquet")
    write("x\n1\n", "cars.csv")
    with duckdb.connect() as connection:
        closed = connection.sql("SELECT 1")
    for data, options, message in [
        (closed, {}, "closed"),
        (cut, {}, "cut.parquet, which may be cut short"),
        (tmp_path / "car.csv", {}, "no file .* Did you mean 'cars.csv'"),
        (tmp_path / "*.tsv", {}, "no file matches"),
        (tmp_path / "cars.*", {}, "different formats"),
        (tmp_path / "cars.parquet", {"sep": ";"}, "sep= does not apply"),
        ("ftp://127.0.0.1/cars.csv", {}, "not ftp://"),
        ("", {}, "no file"),
        ([1, 2], {}, "not list"),
        (pd.Series([1]), {}, "gives no table"),
        ({"a": [1], "b": [1, 2]}, {}, "'b' has 2 values"),
        ({"a": 1}, {}, "must be a list"),
        (relfit.read(TABLE), {"na": "?"}, "already open"),
    ]:
        with pytest.raises(DataError, match=message):
            relfit.read(data, **options)


def test_only_folders_below_the_named_one_give_columns(tmp_path):
    path = saved({"x": [1]}, tmp_path / "run=3" / "t.parquet")
    assert relfit.read(path).names == relfit.read(path.parent).names == ["x"]
    assert relfit.read(tmp_path / "*" / "*.parquet").names == ["x", "run"]


def test_dots_in_parquet_names(tmp_path, values):
    columns = {"a": [1], "a.b": ["u"], "v.w": [[1.0, 2.0]]}
    path = saved(columns, tmp_path / "t.parquet")
    for name in columns:
        assert values(path, [name]) == {name: columns[name]}


def test_duckdbs_infinite_dates_are_missing(values, tmp_path):
    rows = duckdb.sql("""
        SELECT v::DATE AS day, v::TIMESTAMP AS at
        FROM unnest(['1970-01-03', 'infinity', '-infinity', NULL]) AS t (v)
    """)
    duckdb.sql(f"COPY ({rows.sql_query()}) TO '{tmp_path}/t.parquet'")
    for data in rows, tmp_path / "t.parquet":
        assert relfit.model_matrix("~ 0 + day", data).values.tolist() == [[2]]
        assert relfit.model_matrix("~ 0 + at", data).values.tolist() == [[2 * 86400]]


def test_extension_types_keep_their_meaning(values):
    logical = pa.ExtensionArray.from_storage(pa.bool8(), pa.array([0, 2, None], pa.int8()))
    assert repr(values(pa.table({"x": logical}))) == repr({"x": [False, True, None]})
    with pytest.raises(DataError, match="cannot use"):
        values({"x": pa.array([b"7"]).cast(pa.opaque(pa.binary(), "bignum", "DuckDB"))})
