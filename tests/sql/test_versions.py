"""Versions read together, and read twice."""

import pytest

import relfit
from relfit import SqlError
from tests.sql.reading import plan, rows, value


def united(db, first, second, query="FROM UNION S[0...1]"):
    return db.sql(f"CREATE TABLE S[0] AS {first}; CREATE TABLE S[i:1...] AS {second}; {query}")


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        ("SELECT 4 AS b, 3 AS a", {"a": [1, 3], "b": [2, 4]}),
        ("SELECT 4.5e0 AS B, 3 AS A", {"a": [1, 3], "b": [2, 4.5]}),
        ("SELECT 3, 2 + 2", {"a": [1, 3], "b": [2, 4]}),
        ("SELECT 3 AS a, 4 AS other", {"a": [1, 3], "b": [2, 4]}),
    ],
)
def test_columns_are_matched_by_name_or_else_in_place(either_db, second, expected):
    assert united(either_db, "SELECT 1 AS a, 2 AS b", second).to_pydict() == expected
    turns = either_db.sql("EXECUTE (FOR j IN 0...1: FROM S[j])")
    assert turns.to_pydict() == {"j": [0, 1], **expected}


def test_tensors_keep_their_columns(either_db):
    first, second = "SELECT ones(1) AS v, 'a' AS k", "SELECT 'b' AS k, float32(ones(1)) AS v"
    query = "SELECT SUM(v + v) AS v, max(k) AS k FROM UNION S[0...5]"
    assert united(either_db, first, second, query).to_pylist() == [{"v": [12], "k": "b"}]
    assert "the query" in plan(either_db, f"EXPLAIN {query}")


def test_names_that_neither_match_nor_line_up_are_refused(db):
    with pytest.raises(SqlError, match=r"S\[0\] \(a, b\) with those of S\[1\] \(b, c\).*POSITION"):
        united(db, "SELECT 1 AS a, 2 AS b", "SELECT 3 AS b, 4 AS c")
    assert rows(db, "SELECT s.* FROM UNION S[i:0...1] BY POSITION AS s") == [(1, 2), (3, 4)]


def test_a_named_index_is_a_column(either_db):
    either_db.sql("CREATE TABLE T[i][j] AS SELECT 10 * i + j AS n FROM range(j)")
    found = either_db.sql("FROM UNION T[Step:1...2][j:0...step]").to_pydict()
    assert found == {"n": [11, 21, 22, 22], "Step": [1, 2, 2, 2], "j": [1, 1, 2, 2]}
    assert either_db.sql("FROM UNION T[i:1...0][0]").column_names == ["n", "i"]
    assert either_db.sql("FROM T[i:1][i]").column_names == ["n"]
    either_db.sql("CREATE TABLE U[i] AS SELECT SUM(k * n * ones(1)) FROM UNION T[k:0...i][1]")
    assert value(either_db, "FROM U[5]") == [sum(k * (10 * k + 1) for k in range(6))]
    assert "U[i]" in plan(either_db, "EXPLAIN FROM U[5]")


def test_an_index_may_share_its_name_only_with_an_equal_column(db):
    db.sql("CREATE TABLE T[i] AS SELECT i::INT AS i, 2 * i AS j")
    assert rows(db, "FROM UNION T[I:1...2]") == [(1, 2), (2, 4)]
    with pytest.raises(SqlError, match="T has a column j that differs from the index j"):
        db.sql("FROM UNION T[j:1...2]")


@pytest.mark.parametrize(
    "draws",
    [
        "SELECT random() AS x FROM range(300000)",
        "SELECT hash(uuid()) / 2 AS x FROM range(3)",
        "SELECT range AS x FROM range(999) ORDER BY random() LIMIT 9",
        "SELECT range AS x FROM range(999) USING SAMPLE 9",
        "SELECT range AS x FROM range(999) USING SAMPLE 50% (bernoulli)",
        "SELECT range AS x FROM range(999) TABLESAMPLE bernoulli(50%)",
        "SELECT noise() AS x",
        "FROM noisy",
        "SELECT total(ones(2) * random()) AS x",
    ],
)
def test_a_version_that_draws_has_one_answer(draws):
    def connection(seed, threads):
        db = relfit.connect(seed=seed, threads=threads)
        db.sql(f"""CREATE MACRO noise() AS random(); CREATE VIEW noisy AS SELECT noise() AS x;
            CREATE TABLE R[i] AS {draws}""")
        return db

    checksum = "SELECT bit_xor(hash(x)) FROM R[{}]"
    with connection(0, 2) as db, connection(0, 1) as same, connection(1, 1) as other:
        first = value(db, checksum.format(2))
        several = rows(db, f"EXECUTE (FOR j IN 0...4: {checksum.format('j')})")
        assert several[2] == (2, first) == (2, value(same, checksum.format(2)))
        assert len({x for _, x in several} | {value(other, checksum.format(2))}) == 6
        assert value(db, "SELECT current_setting('threads')") == 2


def test_draws_do_not_depend_on_the_engine_of_their_inputs(db):
    db.sql("""
        CREATE TABLE W[0] AS SELECT (range * 37) % 101 AS k, random() AS x FROM range(300);
        CREATE TABLE G[i] AS SELECT k, max(x) AS x FROM W[i] GROUP BY k;
        CREATE TABLE W[i:1...] AS SELECT k, x + random() AS x FROM G[i-1]
    """)
    alone = rows(db, "FROM W[2] ORDER BY k")
    assert rows(db, "SELECT k, W.x FROM W[2] JOIN W[9] AS later USING (k) ORDER BY k") == alone
    assert rows(db, "SET arrays = false; FROM W[2] ORDER BY k") == alone


def test_a_rule_that_draws_keeps_the_order_of_its_rows(db):
    db.sql("""
        CREATE TABLE W[0] AS SELECT -range AS k FROM range(9);
        CREATE TABLE W[i:1...] AS SELECT k FROM W[i-1] WHERE random() < 2;
        CREATE TABLE G[0] AS SELECT k FROM W[1] GROUP BY k ORDER BY k DESC;
        CREATE TABLE G[1] AS SELECT k FROM G[0] WHERE random() < 2
    """)
    assert rows(db, "FROM W[3]") == rows(db, "FROM G[1]") == [(-k,) for k in range(9)]


def test_plain_draws_go_on_between_versions(db):
    db.sql("CREATE TABLE R[0] AS SELECT random()")
    assert len({value(db, "FROM R[0]; SELECT random()") for _ in range(3)}) == 3


@pytest.mark.parametrize("query", ["SELECT nextval('s')", "SELECT uuidv7()", "FROM some_rows"])
def test_what_no_seed_can_repeat_is_refused(db, query):
    db.sql("CREATE SEQUENCE s; CREATE VIEW some_rows AS FROM range(99) USING SAMPLE 5%")
    with pytest.raises(SqlError, match=r"in R\[0\]: a version must be the same each time"):
        db.sql(f"CREATE TABLE R[0] AS {query}; FROM R[0]")


@pytest.mark.parametrize("step", ["0.9 * x + 1", "x * x", "x + x"])
def test_a_decimal_that_overflows_is_told_to_start_from_a_double(db, step):
    db.sql(f"""CREATE TABLE T[0] (x) AS SELECT 0.5;
        CREATE TABLE T[i:1...] (x) AS SELECT {step} FROM T[i-1]""")
    with pytest.raises(SqlError, match=r"in T\[\d+\]: .*DECIMAL.*such as 0e0"):
        db.sql("FROM T[200]")
