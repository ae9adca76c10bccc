"""Folders and globs: which files are the table's, and the columns that their folders give."""

import json
from datetime import UTC, date, datetime

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import relfit
from relfit.errors import DataError


@pytest.fixture
def folder(tmp_path):
    """Makes a folder with a Parquet file at each of the paths. Its one row holds its position."""

    def make(*paths, metadata=None):
        for x, path in enumerate(tmp_path / "t" / path for path in paths):
            path.parent.mkdir(parents=True, exist_ok=True)
            pq.write_table(pa.table({"x": [x]}, metadata=metadata), path)
        return tmp_path / "t"

    return make


def by_x(table, name):
    return [value for _, value in sorted(zip(table["x"], table[name], strict=True))]


def test_parts_are_known_by_their_content(folder, write, values):
    table = folder(
        "000000_0", "part-0.parquet", "part-1.c000", "a.parquet.gzip", "b/000000_0_copy_1"
    )
    for name in ("000001_0", "_SUCCESS", "b_$folder$"):
        write("", f"t/{name}")
    for name in (".part-0.parquet.crc", "README.md", "LICENSE", "info.json"):
        write("words", f"t/{name}")
    assert sorted(values(table)["x"]) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("way", ["", "**/*.parquet", "**", "**/*", "*/*", "k=*", "*"])
def test_what_a_writer_leaves_behind_adds_no_rows(way, folder, write, values):
    table = folder(
        "k=1/part-0.parquet",
        "k=2/part-0.parquet",
        "_temporary/part-1.parquet",
        "_temporary/0/task_1/k=2/part-1.parquet",
        "k=2/_temporary/0/part-2.parquet",
        ".spark-staging-1/k=1/part-3.parquet",
        "k=1/.part-4.parquet",
        "_metadata",
    )
    write("", "t/_SUCCESS")
    write("{}", "t/k=1/_committed_1")
    write("sum", "t/k=1/.part-0.parquet.crc")
    assert values(table / way) == {"x": [0, 1], "k": [1, 2]}


def test_names_that_start_with_an_underscore(folder, write, values):
    table = folder("_k=1/_j=2/a.parquet", "_k=2/_j=3/a.parquet", "_old/_k=3/a.parquet")
    assert values(table) == values(table / "*=*") == {"x": [0, 1], "_k": [1, 2], "_j": [2, 3]}
    assert values(table / "_old") == values(table / "_o*/*/*") == {"x": [2], "_k": [3]}
    with pytest.raises(DataError, match=r"matches .*_old/_k=3/a.parquet.*Give the folder"):
        relfit.read(table / "**/*.parquet")
    write("x\n7\n", "t/_2020.csv")
    assert values(table / "*.csv") == {"x": [7]}


def test_a_glob_enters_the_folders_that_spark_names_like_files(folder, values):
    table = folder("a.parquet", "b.parquet/part-0.parquet", "old/c.parquet")
    assert values(table / "*.parquet") == values(table / "*") == {"x": [0, 1]}
    assert values(table / "**/*.parquet") == {"x": [0, 1, 2]}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("000001_0", "1\x012\n", "may hold rows"),
        ("more.csv.gz", "x\n1\n", "may hold rows"),
        ("part-1.orc", "ORC", "may hold rows"),
        ("part-0.parquet.bak", "PAR1", "may hold rows"),
        ("000001_0", "PAR1 and no more", "cut short"),
        ("part-1.parquet", "", "is empty"),
        ("part-1.parquet", "version https://git-lfs", "does not start as a Parquet file"),
    ],
)
def test_a_file_whose_rows_would_be_lost_is_refused(name, content, message, folder, write):
    write(content, f"t/{name}")
    with pytest.raises(DataError, match=f"{name}.*{message}"):
        relfit.read(folder("part-0.parquet"))


def test_links_are_followed_and_one_to_nothing_is_refused(folder, tmp_path, values):
    table = folder("k=1/a.parquet", "../elsewhere/a.parquet")
    (table / "k=2").symlink_to(tmp_path / "elsewhere")
    assert values(table) == {"x": [0, 1], "k": [1, 2]}
    (table / "k=1/b.parquet").symlink_to(tmp_path / "gone")
    for way in ("", "*/*.parquet"):
        with pytest.raises(DataError, match=r"b.parquet: No such file"):
            relfit.read(table / way)


def test_relative_paths_and_brackets(folder, monkeypatch, values):
    monkeypatch.chdir(folder("runs[1]/k=5/a.parquet"))
    for way in (".", "runs[1]", "./runs[1]/", "../t", "*/*/*.parquet", "../t/**/*.parquet"):
        assert values(way) == {"x": [0], "k": [5]}


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["0.5", "1.5", "2"], {}, [0.5, 1.5, 2.0]),
        (["-1", "NULL", "__HIVE_DEFAULT_PARTITION__", ""], {}, [-1, None, None, None]),
        (["a", "NULL"], {}, ["a", None]),
        (["NULL"], {}, [None]),
        (["01", "12"], {}, [1, 12]),
        (["9007199254740993", "9007199254740992"], {}, [2**53 + 1, 2**53]),
        (["true", "false"], {}, [True, False]),
        (["2024-01-31"], {}, [date(2024, 1, 31)]),
        (["2024-01-31 10%3A30%3A00"], {}, [datetime(2024, 1, 31, 10, 30)]),
        (["a%2Fb%3D", "Malm%C3%B6", "x+y", "c=d"], {}, ["a/b=", "Malmö", "x+y", "c=d"]),
        (["01067", "1067"], {"types": {"k": "text"}}, ["01067", "1067"]),
        (["1", "2"], {"types": {"k": "number"}}, [1.0, 2.0]),
        (["01.02.2024"], {"types": {"k": "dmy"}}, [date(2024, 2, 1)]),
        (["NA", "EU", "none"], {"na": "none"}, ["NA", "EU", None]),
    ],
)
def test_keys_are_typed_as_cells_are(cells, options, expected, folder, values):
    table = values(folder(*(f"k={cell}/a.parquet" for cell in cells)), **options)
    assert repr(by_x(table, "k")) == repr(expected)


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["zip=01067", "zip=1067"], r"zip=01067/a.parquet.*leading zeros.*types="),
        (["k=0.5", "k=1.5", "k=n%2Fa"], r"'n/a' among numbers"),
        (["k=1/k=2"], "give 'k' two values"),
        (["k=1", "other"], "other/a.parquet has no column 'k'"),
    ],
)
def test_keys_that_could_mean_two_things_are_refused(folders, message, folder, values):
    with pytest.raises(DataError, match=message):
        values(folder(*(f"{each}/a.parquet" for each in folders)))


ROWS = {
    "x": [0, 1, 2],
    "dose": [0.5, 2.0, None],
    "arm": ["a/b c", None, "é=%"],
    "day": [date(2024, 1, 31), date(2024, 2, 1), None],
    "at": [datetime(2024, 1, 31, 10, 30), None, datetime(2024, 1, 31)],
    "ok": [True, None, False],
    "n": [-1, None, 7],
}
WRITERS = {
    "duckdb": lambda table, path, keys: duckdb.from_arrow(table).write_parquet(
        str(path), partition_by=keys
    ),
    "pandas": lambda table, path, keys: table.to_pandas(
        types_mapper={pa.int64(): pd.Int64Dtype()}.get
    ).to_parquet(path, partition_cols=keys),
    "polars": lambda table, path, keys: pl.DataFrame(table).write_parquet(path, partition_by=keys),
    "pyarrow": lambda table, path, keys: pq.write_to_dataset(table, path, keys),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_each_writer_s_partitions_give_the_table_back(writer, tmp_path, values):
    WRITERS[writer](pa.table(ROWS), tmp_path / "t", list(ROWS)[1:])
    table = values(tmp_path / "t")
    assert repr({name: by_x(table, name) for name in ROWS}) == repr(ROWS)


@pytest.mark.parametrize("writer", ["pandas", "polars"])
def test_keys_take_the_types_that_the_writer_noted(writer, tmp_path, values):
    rows = {
        "x": [0, 1, 2],
        "zip": ["01067", "1067", None],
        "region": ["NA", "NULL", ""],
        "dose": [1.0, 2.0, 3.0],
        "at": [datetime(2024, 1, 31, 10, tzinfo=UTC)] * 3,
    }
    table = pa.table(rows)
    table = table.set_column(4, "at", table["at"].cast(pa.timestamp("ns", "Europe/Oslo")))
    WRITERS[writer](table, tmp_path / "t", list(rows)[1:])
    read = values(tmp_path / "t")
    assert {name: by_x(read, name) for name in rows} == rows
    assert relfit.read(tmp_path / "t").schema(["dose"]).types == [pa.float64()]
    assert by_x(values(tmp_path / "t", types={"zip": "integer"}), "zip") == [1067, 1067, None]


def test_keys_take_the_types_of_spark_and_of_a_summary_file(folder, values):
    schema = json.dumps({"fields": [{"name": "zip", "type": "string"}]})
    spark = {"org.apache.spark.sql.parquet.row.metadata": schema}
    table = folder("zip=01/code=07/a.parquet", "zip=1/code=7/a.parquet", metadata=spark)
    pq.write_metadata(pa.schema({"code": pa.string()}), table / "_common_metadata")
    assert values(table) == {"x": [0, 1], "zip": ["01", "1"], "code": ["07", "7"]}
    pq.write_metadata(pa.schema({"zip": pa.date32()}), table / "_common_metadata")
    with pytest.raises(DataError, match=r"'zip' has different types.*types="):
        values(table, ["zip"])


def test_a_categorical_key_is_a_factor(tmp_path):
    frame = pd.DataFrame(
        {"x": [1, 2], "k": pd.Categorical([10, 2]), "s": pd.Categorical(["B", "a"])}
    )
    frame.to_parquet(tmp_path / "t", partition_cols=["k", "s"])
    source = relfit.read(tmp_path / "t")
    assert (source.levels("k"), source.levels("s")) == (["2", "10"], ["a", "B"])


@pytest.mark.parametrize("form", ["csv", "json", "parquet"])
def test_a_glob_has_keys_and_one_that_was_text_in_training_stays_text(form, tmp_path, values):
    rows = (
        "FROM (VALUES (1, 0.5, '01067'), (2, 1.5, '01067'), (7, 0.5, '1067')) AS t (y, dose, zip)"
    )
    duckdb.sql(f"COPY ({rows}) TO '{tmp_path}/t' (FORMAT {form}, PARTITION_BY (dose, zip))")
    source = relfit.read(tmp_path / "t/*/*/*", types={"zip": "text"}, columns=["zip", "y", "dose"])
    assert values(source) == {
        "zip": ["01067", "1067", "01067"],
        "y": [1, 7, 2],
        "dose": [0.5, 0.5, 1.5],
    }
    predicted = relfit.lm("y ~ zip", source).predict(tmp_path / "t/*/zip=01067/*")
    assert predicted.tolist() == pytest.approx([1.5, 1.5])


@pytest.mark.parametrize(
    ("name", "log"),
    [
        ("Hudi", ".hoodie/hoodie.properties"),
        ("Paimon", "snapshot/snapshot-1"),
        ("Spark streaming", "_spark_metadata/0"),
        ("transactional Hive", "k=1/delete_delta_0000002_0000002_0000/bucket_00000.parquet"),
        ("DuckLake", "k=1/ducklake-0197a1b2-7c3d-7e4f-8a5b-6c7d8e9f0a1b.parquet"),
    ],
)
@pytest.mark.parametrize("way", ["t", "t/k=1", "t/**/*.parquet", ""])
def test_other_formats_that_keep_dead_rows_are_refused(name, log, way, folder, tmp_path):
    folder("k=1/a.parquet", log)
    with pytest.raises(DataError, match=f"holds a {name} table"):
        relfit.read(tmp_path / way)


def test_parts_that_databricks_has_not_committed_or_has_replaced(folder, write, values):
    table = folder("part-0-tid-11-a.parquet", "part-0-tid-22-b.parquet")
    for name in ("_started_11", "_started_22"):
        write("", f"t/{name}")
    write('{"added": ["part-0-tid-11-a.parquet"], "removed": []}', "t/_committed_11")
    with pytest.raises(DataError, match=r"tid-22-b.parquet is from a Databricks job"):
        relfit.read(table)
    write('{"added": ["part-0-tid-22-b.parquet"], "removed": []}', "t/_committed_22")
    assert values(table) == {"x": [0, 1]}
    write('{"added": [], "removed": ["part-0-tid-11-a.parquet"]}', "t/_committed_33")
    with pytest.raises(DataError, match=r"tid-11-a.parquet is from a Databricks job"):
        relfit.read(table / "*.parquet")


def test_a_key_that_was_text_in_training_is_text_whatever_its_writer_noted(tmp_path):
    model = relfit.lm("y ~ day", {"y": [1, 3, 5], "day": ["2024-01-31", "2024-01-31", "never"]})
    frame = pd.DataFrame({"x": [1], "day": [date(2024, 1, 31)]})
    frame.to_parquet(tmp_path / "t", partition_cols=["day"])
    assert model.predict(tmp_path / "t").tolist() == pytest.approx([2])
