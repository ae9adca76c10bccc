"""A bare path gets the table of `relfit.read`, wherever it stands."""

import datetime
import gzip
import json
import zipfile
from decimal import Decimal
from pathlib import Path

import duckdb
import openpyxl
import pyarrow as pa
import pyarrow.fs
import pytest
from deltalake import write_deltalake
from pyarrow import parquet

import relfit
from tests.io.conftest import aws, iceberg_catalog, s3_endpoint  # noqa: F401
from tests.sql.reading import plan, rows, value

VALUES = [1] * 60_000 + [0.4] * 10_000
MEAN = pytest.approx(64_000 / 70_000)
LATE = "x,k\n" + "".join(f"{x},{k % 2}\n" for k, x in enumerate(VALUES))
# DuckDB's own reading of this has other columns, and no numbers.
DRESSED = "Sales in May\n\nshop;x\na;1,5\nb;NA\nc;2,5\n"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("f.csv").write_text(DRESSED)


def write(path, **columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(pa.table(columns), path)


def test_types_are_settled_by_all_the_rows(db):
    Path("late.csv").write_text(LATE)
    assert value(db, "SELECT avg(x) FROM 'late.csv'") == MEAN
    for query in ("SELECT * FROM 'late.csv'", "SELECT x FROM 'late.csv' WHERE k >= 0"):
        db.sql(f"CREATE OR REPLACE MODEL m OPTIONS (formula = 'x ~ 1') AS {query}")
        assert db.model("m").coef == {"(Intercept)": MEAN}
    assert db.sql("SELECT x FROM 'late.csv' WHERE k = 1")["x"].to_pylist() == VALUES[1::2]
    assert value(db, "SELECT x FROM 'late.csv' LIMIT 1") == 1


@pytest.mark.parametrize(
    "script",
    [
        "SELECT sum(x) FROM {}",
        "SELECT sum(f.x) FROM {}",
        "SELECT sum(t.x) FROM t: {}",
        "SELECT sum(t.b) FROM {} AS t(a, b)",
        "SELECT sum(#2) FROM {}",
        "SELECT sum(struct_extract(t, 'x')) FROM {} t",
        "SELECT sum(x) FROM (FROM {} UNION ALL SELECT 'd', 0)",
        "SELECT sum(x) FROM (TABLE {})",
        "SELECT sum(a.x) FROM {0} a JOIN {0} b USING (shop)",
        "SELECT sum(a.x) FROM ({0} a NATURAL JOIN {0} b)",
        "SELECT sum(x) FROM range(1), {}",
        "SELECT (SELECT sum(x) FROM {})",
        "WITH c AS (FROM {}) SELECT sum(x) FROM c",
        "CREATE TABLE t AS FROM {}; SELECT sum(x) FROM t",
        "CREATE TABLE t (s TEXT, x DOUBLE); INSERT INTO t FROM {}; SELECT sum(x) FROM t",
        "CREATE TABLE t AS SELECT 0e0 y; UPDATE t SET y = (SELECT sum(x) FROM {}); FROM t",
        "CREATE TABLE t AS SELECT 1.5 x UNION SELECT 4; DELETE FROM t USING {} u WHERE t.x = u.x;"
        "FROM t",
        "CREATE TABLE t (x DOUBLE); MERGE INTO t USING {} u ON t.x = u.x "
        "WHEN NOT MATCHED THEN INSERT VALUES (u.x); SELECT sum(x) FROM t",
        "CREATE VIEW v AS SELECT f.x FROM {}; SELECT sum(x) FROM v",
        "CREATE MACRO m() AS TABLE FROM {}; SELECT sum(x) FROM m()",
        "CREATE MACRO m() AS (SELECT sum(x) FROM {}); SELECT m()",
        "PREPARE p AS SELECT sum(x) FROM {} WHERE x > ?; EXECUTE p(0); EXECUTE p(1)",
        "SET VARIABLE s = (SELECT sum(x) FROM {}); SELECT getvariable('s')",
        "COPY (FROM {}) TO 'out.parquet'; SELECT sum(x) FROM read_parquet('out.parquet')",
        "SELECT a + c FROM (PIVOT {} ON shop USING sum(x))",
        "SELECT sum(value) FROM (UNPIVOT {} ON x)",
        "SELECT 2 * avg::DOUBLE FROM (SUMMARIZE {}) WHERE column_name = 'x'",
        "SELECT 4 FROM (DESCRIBE {}) WHERE column_type = 'DOUBLE'",
        "SELECT total(sum(vector([x]))) FROM {} WHERE x > 0",
        "BEGIN; CREATE TABLE t AS FROM {0}; ROLLBACK; BEGIN; SELECT sum(x) FROM {0}",
        "CREATE TABLE T[0] AS SELECT 0e0 AS s;"
        "CREATE TABLE T[i:1...] AS SELECT sum(s + f.x / 4) - any_value(s) AS s "
        "FROM T[i-1], {} WHERE x > 0; FROM T[4]",
        "CREATE MODEL m OPTIONS (formula = 'x ~ 1') AS FROM {};"
        "SELECT round(2 * estimate, 9) FROM ML.WEIGHTS(MODEL m)",
        "CREATE MODEL m OPTIONS (formula = 'y ~ x') AS SELECT i x, i y FROM range(3) t(i);"
        "SELECT round(sum(prediction), 9) FROM ML.PREDICT(MODEL m, TABLE {})",
    ],
)
@pytest.mark.parametrize("path", ["'f.csv'", "'f.txt'"])
def test_a_path_stands_wherever_a_table_does(db, script, path):
    Path("f.txt").write_text(DRESSED)
    assert value(db, script.format(path)) == 4


@pytest.mark.parametrize(
    "table",
    [
        *('"f.csv"', "f.csv", '"f.txt"', "f.txt", "'./f.csv'", "'*.csv'", "'f.csv.gz'", "'f.zip'"),
        *("'f.xlsx'", "'f.jsonl'", "'lake'", "'lake/'", "'lake/*/*.parquet'", "'it''s.CSV'"),
        *("query_table('f.csv')", "query('FROM ''f.csv''')"),
    ],
)
def test_every_spelling_and_kind_of_file(db, table):
    for name in ("f.txt", "it's.CSV"):
        Path(name).write_text(DRESSED)
    Path("f.csv.gz").write_bytes(gzip.compress(DRESSED.encode()))
    with zipfile.ZipFile("f.zip", "w") as archive:
        archive.writestr("f.csv", DRESSED)
    Path("f.jsonl").write_text("".join(json.dumps({"x": x}) + "\n" for x in ("1.5", "NA", 2.5)))
    book = openpyxl.Workbook()
    for row in (["Sales"], [], ["shop", "x"], ["a", 1.5], ["b", None], ["c", 2.5]):
        book.active.append(row)
    book.save("f.xlsx")
    write("lake/k=1/a.parquet", x=[1, None])
    write("lake/k=2/a.parquet", x=[3.0])
    assert rows(db, f"SELECT sum(x), count(*) FROM {table}") == [(4, 3)]


def test_a_join_streams_the_file_past_the_smaller_table(db):
    Path("late.csv").write_text(LATE)
    db.sql("CREATE TABLE small AS SELECT k, 2 * k AS w FROM range(100) t(k)")
    query = "EXPLAIN (FORMAT json) SELECT x * w FROM small JOIN 'late.csv' USING (k)"
    [join] = json.loads(db.sql(query)[1][0].as_py())
    while join["name"] != "HASH_JOIN":
        join = join["children"][0]
    streamed, held = map(str, join["children"])
    assert ("ARROW" in streamed, "ARROW" in held) == (True, False)


def test_a_column_with_no_values(db):
    Path("e.csv").write_text("a,b\n1,NA\n")
    assert value(db, "SELECT sum(b) FROM 'e.csv'") is None
    db.sql("CREATE TABLE t AS FROM 'e.csv'; INSERT INTO t VALUES (2, 'x')")
    assert rows(db, "FROM t") == [(1, None), (2, "x")]


def test_names_that_differ_in_case_are_two_files(db):
    Path("F.csv").write_text("x\n10\n")
    assert value(db, "SELECT sum(a.x * b.x) FROM 'f.csv' a, 'F.csv' b") == 40


def test_a_table_comes_before_a_file_and_a_string_stays_a_string(db):
    write("sales/a.parquet", x=[1])
    assert value(db, "WITH sales AS (SELECT 2) FROM 'sales'") == 2
    assert rows(db, "FROM VALUES ('a.b'), ('sales')") == [("a.b",), ("sales",)]
    assert value(db, "SELECT 'sales' IS DISTINCT FROM 'sales'") is False
    assert rows(db, 'FROM (SELECT 1 AS a) UNPIVOT ("the.value" FOR n IN (a))') == [("a", 1)]
    with pytest.raises(relfit.SqlError, match="sales does not exist"):
        db.sql("FROM sales")
    assert value(db, "CREATE TABLE 'sales' AS SELECT x + 2 AS x FROM 'sales'; FROM 'sales'") == 3
    assert value(db, "CREATE SCHEMA f; CREATE TABLE f.csv AS SELECT 5; FROM f.csv") == 5
    Path("more.txt").write_text("x\n7\n")
    assert value(db, "COPY sales FROM 'more.txt'; SELECT sum(x) FROM sales") == 10
    assert rows(db, "SHOW TABLES") == [("sales",)]


@pytest.mark.parametrize("function", ["read_csv", "read_csv_auto"])
def test_an_explicit_call_stays_duckdbs(db, function):
    Path("z.csv").write_text("zip\n01067\n")
    assert value(db, f"FROM {function}('z.csv')") == "01067"
    query = f"SELECT a.zip, b.zip FROM {function}('z.csv', header = true) a, 'z.csv' b"
    assert rows(db, query) == [("01067", 1067)]


DOUBTFUL = "price,x,a,A\n$5.20,1,1,2\n7,2,1,2\n8,3,1,2\n"


@pytest.mark.parametrize(
    "script",
    [
        "SELECT sum(x) FROM 'd.csv'",
        "SELECT 2 * count(*) FROM 'd.csv'",
        "SELECT sum(x) FROM (SELECT * FROM 'd.csv' WHERE x > 0)",
        "CREATE VIEW v AS FROM 'd.csv'; SELECT sum(x) FROM v",
        "CREATE TABLE T[i] AS SELECT sum(x) * i FROM 'd.csv'; SELECT max(#1) FROM UNION T[-0...1]",
        "CREATE MODEL m OPTIONS (formula = 'x ~ 1') AS SELECT * FROM 'd.csv' WHERE x > 0;"
        "SELECT round(3 * estimate, 9) FROM ML.WEIGHTS(MODEL m)",
    ],
)
def test_a_column_that_is_not_used_causes_no_refusal(db, script):
    Path("d.csv").write_text(DOUBTFUL)
    assert value(db, script) == 6


@pytest.mark.parametrize(
    "script",
    [
        "FROM 'd.csv'",
        "SELECT sum(price) FROM 'd.csv'",
        "SELECT price + 1 FROM 'd.csv'",
        "SELECT upper(price) FROM 'd.csv'",
        "SELECT price.amount FROM 'd.csv'",
        "SELECT x FROM 'd.csv' WHERE price = '7'",
        "SELECT x FROM 'd.csv' WHERE price > 6",
        "DESCRIBE 'd.csv'",
        "CREATE TABLE t AS FROM 'd.csv'",
        "CREATE TABLE T[0] AS FROM 'd.csv'; FROM T[0]",
        "CREATE MODEL m OPTIONS (formula = 'x ~ price') AS FROM 'd.csv'",
        "CREATE MODEL m OPTIONS (formula = 'x ~ price') AS FROM 'd.csv' WHERE x > 0",
    ],
)
def test_a_refusal_is_the_readers_and_says_how_to_give_options(db, script):
    Path("d.csv").write_text(DOUBTFUL)
    with pytest.raises(relfit.SqlError, match=r"(?s)\$5\.20.*read_csv\("):
        db.sql(script)
    assert value(db, "SELECT count(*) FROM duckdb_views() WHERE NOT internal") == 0


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("SELECT \"A\" FROM 'd.csv'", "2 columns that SQL would call"),
        ("FROM 'absent.xlsx'", "no file 'absent.xlsx'"),
        ("SELECT count(*) FROM 'ragged.csv'", "(?s)line 3.*read_csv"),
        ("SELECT y FROM 'f.csv'", '"y" not found'),
        ("SET enable_external_access = false; FROM 'f.csv'", "external_access|does not exist"),
    ],
)
def test_other_refusals(db, script, message):
    Path("d.csv").write_text(DOUBTFUL)
    Path("ragged.csv").write_text("a,b\n1,2\n1,2,3\n4,5\n")
    with pytest.raises(relfit.SqlError, match=message):
        db.sql(script)


@pytest.mark.parametrize(
    "condition",
    ["n > 1", "n IS NULL", "s = 'c1'", "s IN ('b', 'c9')", "d >= '2024-01-02'", "n = 1 OR s = 'b'"],
)
def test_a_condition_keeps_the_same_rows_as_on_a_table(db, condition):
    Path("t.csv").write_text(
        "id,n,s,d\n1,1,c1,2024-01-01\n2,,b,2024-01-02\n3,NaN,,\n4,2.5,b,2024-01-03\n"
    )
    db.register("t", "t.csv")
    expected = rows(db, f"SELECT id FROM t WHERE {condition}")
    assert 0 < len(expected) < 4
    assert rows(db, f"SELECT id FROM (FROM 't.csv') WHERE {condition}") == expected


def test_a_file_that_changes_is_read_afresh(tmp_path):
    queries = ["SELECT sum(x) FROM v", "SELECT sum(x) FROM m()", "SELECT sum(x) FROM T[5]"]
    Path("g.txt").write_text("x\n1\n")
    with relfit.connect("work.duckdb") as db:
        db.sql("""CREATE VIEW v AS SELECT g.x FROM 'g.txt'; CREATE MACRO m() AS TABLE FROM 'g.txt';
            CREATE TABLE T[0] AS SELECT x FROM 'g.txt';
            CREATE TABLE T[i:1...] AS SELECT g.x FROM T[i-1], 'g.txt';
            PREPARE p AS SELECT sum(x) FROM 'g.txt'""")
        assert [value(db, query) for query in [*queries, "EXECUTE p"]] == [1] * 4
        Path("g.txt").write_text("k;x\na;0,4\n")
        assert [value(db, query) for query in [*queries, "EXECUTE p"]] == [0.4] * 4
    Path("g.txt").write_text("x\n7\n")
    with relfit.connect("work.duckdb") as db:
        assert [value(db, query) for query in queries] == [7] * 3


def test_views_that_duckdb_itself_stored():
    Path("z.csv").write_text("zip\n01067\n")
    with duckdb.connect("work.duckdb") as other:
        other.sql("""CREATE VIEW bare AS SELECT z.zip FROM z.csv;
            CREATE VIEW plain AS FROM read_csv_auto('z.csv');
            CREATE VIEW headed AS FROM read_csv_auto('z.csv', header = true)""")
    with relfit.connect("work.duckdb") as db:
        found = [value(db, f"FROM {view}") for view in ("plain", "headed", "bare")]
        assert found == ["01067", "01067", 1067]
        with pytest.raises(relfit.SqlError, match="create that again, with read_csv"):
            db.sql("FROM plain, bare")


def test_models_read_a_file_as_they_do_in_python(db):
    Path("train.csv").write_text("zip,y\n01067,1\n1067x,5\nabc,9\nde,3\n")
    Path("new.csv").write_text("zip\n01067\n")
    db.register("m", relfit.lm("y ~ zip", relfit.read("train.csv", types={"zip": "text"})))
    assert rows(db, "FROM ML.PREDICT(MODEL m, TABLE 'new.csv')") == [("01067", pytest.approx(1))]

    Path("log.csv").write_text("user,item\n007,1\n007,2\n7,1\n")
    db.sql("CREATE MODEL r OPTIONS (model = 'blend') AS SELECT user, item FROM 'log.csv'")
    assert db.model("r").stats()["users"] == 2
    assert [item for item, _ in db.model("r").recommend(7)] == [2]

    size = pa.DictionaryArray.from_arrays([0, 1, 0, 1], ["small", "large"])
    write("c.parquet", size=size, y=[1, 5, 3, 7])
    db.sql("CREATE MODEL c OPTIONS (formula = 'y ~ size') AS SELECT y, size FROM 'c.parquet'")
    assert db.model("c").coef == pytest.approx({"(Intercept)": 2, "sizelarge": 4})


@pytest.mark.parametrize("path", ["t/k=1/a.parquet", "t/k=1/*.parquet", "t/*/*.parquet"])
def test_parquet_keeps_its_types_and_duckdbs_scan(db, path):
    row = {"s": {"a": 1}, "words": ["a"], "at": datetime.time(9), "cost": Decimal("0.10")}
    write("t/k=1/a.parquet", **{name: [cell] for name, cell in row.items()})
    assert db.sql(f"FROM '{path}'").to_pylist() == [row | ({"k": 1} if "t/*" in path else {})]
    explained = db.sql(f"EXPLAIN SELECT s FROM '{path}' WHERE words[1] = 'a'")[1][0].as_py()
    assert "parquet" in explained.lower()


def test_parquet_files_of_different_types_and_partition_keys(db):
    write("t/dose=0.5/a.parquet", x=[1])
    write("t/dose=1.5/a.parquet", x=[3])
    assert value(db, "SELECT sum(dose * x) FROM 't/*/*.parquet'") == 5
    write("t/_temporary/dose=9/a.parquet", x=[100])
    assert value(db, "SELECT sum(x) FROM 't/**/*.parquet'") == 4
    write("u/a.parquet", x=[1])
    write("u/b.parquet", x=[0.4])
    assert value(db, "SELECT sum(x) FROM 'u/*.parquet'") == 1.4


def test_a_delta_or_iceberg_folder_gives_its_live_rows(db, iceberg_catalog):  # noqa: F811
    for x in ([100], [1, 2, 6]):
        write_deltalake("delta.parquet", pa.table({"x": x}), mode="overwrite")
    assert value(db, "SELECT avg(delta.x) FROM 'delta.parquet'") == 3
    db.sql("CREATE TABLE T[0] AS SELECT sum(x) FROM 'delta.parquet/'; MATERIALIZE T[0]")
    write_deltalake("delta.parquet", pa.table({"x": [1]}), mode="append")
    assert value(db, "FROM T[0]") == 10

    table = iceberg_catalog.create_table("db.t", pa.schema({"x": pa.int64()}), f"{Path.cwd()}/ice")
    table.append(pa.table({"x": [100]}))
    table.overwrite(pa.table({"x": [1, 2, 6]}))
    assert value(db, "SELECT avg(x) FROM 'ice'") == 3


def test_s3(db, s3_endpoint, aws):  # noqa: F811
    settings = {"ENDPOINT_URL": s3_endpoint, "ACCESS_KEY_ID": "key", "SECRET_ACCESS_KEY": "secret"}
    for name, text in settings.items():
        aws.setenv(f"AWS_{name}", text)
    options = {"endpoint_override": s3_endpoint, "allow_bucket_creation": True}
    bucket = pyarrow.fs.S3FileSystem(
        access_key="key", secret_key="secret", region="us-east-1", **options
    )
    bucket.create_dir("sql")
    with bucket.open_output_stream("sql/f.csv") as sink:
        sink.write(DRESSED.encode())
    parquet.write_table(pa.table({"x": [4]}), "sql/t/a.parquet", filesystem=bucket)
    for path in ("f.csv", "t", "t/a.parquet"):
        assert value(db, f"SELECT sum(x) FROM 's3://sql/{path}'") == 4
    db.sql("CREATE TABLE T[0] AS SELECT sum(x) FROM 's3://sql/t'; MATERIALIZE T[0]")
    parquet.write_table(pa.table({"x": [1]}), "sql/t/b.parquet", filesystem=bucket)
    assert value(db, "FROM T[0]") == 5


def test_a_version_of_a_file_that_cannot_be_watched_is_not_kept(db):
    with pytest.raises(relfit.SqlError, match="would not notice a change"):
        db.sql("CREATE TABLE T[0] AS FROM read_csv('http://localhost/a.csv'); MATERIALIZE T[0]")


@pytest.mark.parametrize(
    "source",
    ["'in'", "in_.csv", "read_csv('in' || '_.csv')", "query_table('in_' || '.csv')", "load('in_')"],
)
def test_a_materialised_version_notices_any_change_to_its_files(db, source):
    Path("in_.csv").write_text("x\n1\n")
    write("in/a.parquet", x=[1])
    db.sql(f"""CREATE MACRO load(name) AS TABLE FROM read_csv(name || '*.csv');
        CREATE TABLE T[0] AS SELECT sum(x) AS s FROM {source};
        CREATE TABLE T[i:1...] AS FROM T[i-1]; MATERIALIZE T[0]; MATERIALIZE T[1]""")
    assert "materialised" in plan(db, "EXPLAIN FROM T[1]")
    if "load" in source:
        Path("in_2.csv").write_text("x\n21\n")
    else:
        Path("in_.csv").write_text("x\n22\n")
    write("in/b.parquet", x=[21])
    assert value(db, "FROM T[1]") == 22


@pytest.mark.parametrize("change", ["UPDATE t SET x = 2", "CREATE OR REPLACE VIEW v AS SELECT 2 x"])
def test_a_materialised_version_notices_another_programs_change(change):
    with relfit.connect("work.duckdb") as db:
        db.sql("""CREATE TABLE t AS SELECT 1 AS x; CREATE VIEW v AS FROM t;
            CREATE TABLE S[0] AS FROM v; MATERIALIZE S[0]""")
    with relfit.connect("work.duckdb") as db:
        assert "materialised" in plan(db, "EXPLAIN FROM S[0]")
    with duckdb.connect("work.duckdb") as other:
        other.sql(change)
    with relfit.connect("work.duckdb") as db:
        assert value(db, "FROM S[0]") == 2


def test_brackets_in_a_name_are_no_pattern(db):
    for name, y in ("sales[1].parquet", 1), ("sales1.parquet", 70):
        parquet.write_table(pa.table({"y": [y]}), name)
    assert value(db, "FROM 'sales[1].parquet'") == 1


def test_a_registered_table_cannot_have_names_that_differ_only_in_case(db):
    Path("heat.csv").write_text("t,T\n1,20\n2,30\n")
    for source in "heat.csv", {"t": [1], "T": [20]}:
        with pytest.raises(relfit.SqlError, match="'t' and 'T'"):
            db.register("heat", source)
    db.register("heat", relfit.read("heat.csv", columns=["T"]))
    assert value(db, "SELECT avg(T) FROM heat") == 25
