import pytest

import relfit
from tests.sql.reading import value
from tests.sql.test_language import PASCAL

RULE = "CREATE TABLE T[i:0...] (x) AS "

# A ^ marks where the error must point.
CASES = [
    (
        "CREATE TABLE T[i:1...] AS FROM ^T[i-1]; FROM T[3]",
        r"no rule for T\[0\], which T\[1\] reads",
    ),
    (RULE + "SELECT 1; CREATE TABLE ^T[4] AS SELECT 2", r"overlapping rules: T\[4\]"),
    (
        "CREATE TABLE T[i:0...][i] AS SELECT 1;"
        "CREATE TABLE ^T[i:0...][99] AS SELECT 2; FROM T[99][99]",
        r"overlapping rules: T\[99\]\[99\]",
    ),
    (
        RULE + "FROM U[i]; CREATE TABLE ^U[i:0...] AS FROM T[i]; FROM T[2]",
        r"cycle.*T\[2\] -> U\[2\] -> T\[2\]",
    ),
    (
        "SET max_versions = 500;" + RULE + "FROM ^T[i+1]; FROM T[0]",
        r"T\[500\].*500 versions.*max_versions",
    ),
    (RULE + "FROM ^T[i*i]; FROM T[2]", r"T\[18446744073709551616\] overflows"),
    (RULE + "FROM ^T[i/2]; FROM T[3]", r"in T\[3\]: the index 3 / 2 is not whole"),
    (RULE + "FROM ^T[1 % (i-3)]; FROM T[3]", r"in T\[3\]: an index divides by zero"),
    (RULE + "FROM T[^k]", "k is not an index variable"),
    (RULE + "FROM ^Tt[i]; FROM T[1]", r"in T\[1\]: there is no indexed table Tt. Did you mean 'T'"),
    (RULE + "SELECT 1; FROM ^T", "T is an indexed table"),
    (RULE + "SELECT 1; SELECT ^T[0].x FROM T[0]", r"write SELECT T.x FROM T\[0\]\."),
    (RULE + "SELECT 1; SELECT ^T[0].x", r"write SELECT T.x FROM T\[0\]\."),
    (
        RULE + "SELECT ^U[i-1][0].y FROM U[0][0]; CREATE TABLE U[0][0] AS SELECT 1 y; FROM T[1]",
        r"in T\[1\]: .* FROM U\[i-1\]\[0\] AS a",
    ),
    (RULE + "SELECT 1; SELECT ^T[1].x - T[0].x FROM T[0], T[1]", "To read two versions, name each"),
    (
        RULE + "SELECT 1; SELECT t[1].a, ^y FROM (SELECT [{a: 1}] AS t), T[0] AS u",
        'column "y" not found',
    ),
    (RULE + "SELECT 1; FROM ^T[1][2]", "T has 1 index"),
    (RULE + "SELECT 1; FROM ^T[1...2]", "write UNION before T"),
    (RULE + "SELECT 1; FROM UNION ^T[1...]", "needs both ends"),
    (
        RULE + "SELECT 'é',\n ^relux(i); FROM T[7]",
        r"in T\[7\]: there is no function relux. Did you mean 'relu'",
    ),
    (RULE + "SELECT 1 + ^y FROM range(1) r(z); FROM T[7]", r'in T\[7\]: .*column "y" not found'),
    (RULE + "SELECT * FROM ^absent; FROM T[7]", r"in T\[7\]: .*absent does not exist"),
    (RULE + "SELECT ^$rate; FROM T[7]", r"in T\[7\]: \$rate has no value"),
    (RULE + "SELECT 1 FROM ^WHERE", "syntax error"),
    (
        "CREATE TABLE ^T[i:0...] (x) AS SELECT 1, 2; FROM T[0]",
        r"in T\[0\]: the rule names 1 column",
    ),
    (
        "CREATE TABLE ^T[i:0...] AS SELECT zeros(3) + zeros(i); FROM UNION T[3...4]",
        r"in T\[4\]: mismatched shapes: \+ cannot take a vector of 3 and a vector of 4",
    ),
    (
        "CREATE TABLE ^T[0] AS SELECT matmul(zeros(2, 3), t(zeros(3, 2))); FROM T[0]",
        r"in T\[0\]: mismatched shapes: matmul cannot take a 2 x 3 matrix and a 2 x 3 matrix",
    ),
    ("^SELECT sum(zeros(n)) FROM range(1, 3) r(n)", "mismatched shapes: sum"),
    ("^SELECT zeros(1) + zeros(3)", "mismatched shapes"),
    ("^SELECT matrix([[1], [2, 3]])", "rows of one length"),
    ("^SELECT vector([1, NULL])", "cannot hold NULL"),
    ("^SELECT zeros(2) UNION ALL SELECT zeros(2, 2)", "mixes vectors and matrices"),
    ("^SELECT one_hot(3, 3)", "from 0 to 2, not 3"),
    ("^SELECT zeros(100000, 100000)", "too large for one value"),
    ("SELECT 1, ^t(zeros(2))", r"t takes \(matrix\), not \(VECTOR\)"),
    ("SELECT ^relu([1, 2])", r"Make a list a tensor with vector\("),
    ("SELECT 1; SELECT ^absent", "absent"),
    ("SELECT ^'open", "never closed"),
    ("EXECUTE (FOR i IN ^0...: SELECT 1)", "both ends"),
    ("^SET fusion = 3", "true or false"),
    ("^SET seed = 1) WHERE (false", "needs one value"),
    ("SELECT '^\ud800'", "not Unicode"),
    ("SELECT 1 ^\0 WHERE false", "NUL"),
    ("FROM UNION T" + "[0]" * 64 + "[^0]", "64 indices"),
    ("^SELECT zeros(3000000000, 0)", "too large for one value"),
    ("^SET arays = false", "no setting arays. Did you mean 'arrays'"),
    ("^SET errors_as_json = false", "relfit needs"),
    ("^SELECT coalesce(ones(2), 0)", r"give each a shape, as zeros\(3\) has"),
    ("SELECT 1 WHERE ^ones(2) > 0", "a tensor is not true or false"),
    ("SELECT ^CASE WHEN ones(2) > 0 THEN 1 END", "gives a mask of 0 and 1"),
    ("SELECT (ones(2) > 0)^::BOOLEAN", "a tensor is not true or false"),
    (
        "SELECT v^[argmax(v)] FROM (SELECT vector([1, 9, 3]) v)",
        "count from 1, and positions from 0",
    ),
    ("SELECT v^[k] FROM (SELECT v, argmin(v) k FROM (SELECT ones(2) v))", "is a position"),
    ("^SELECT ones(2)[0]", r"there is no x\[0\]"),
    ("^SELECT ones(2)[0:1]", "a slice cannot start at 0"),
    ("SELECT ones(2)^[1.5]", "a subscript takes whole numbers"),
    ("^SELECT submatrix(ones(2, 2), 1, 3, 1, 1)", "cannot take rows 1 to 3 of a 2 x 2 matrix"),
    ("^SELECT gather(ones(2), vector([2]))", "from 0 to 1, not 2"),
    ("^SELECT reshape(ones(6), 4, 2)", "cannot make a 4 x 2 matrix of a vector of 6"),
    ("^SELECT cholesky(matrix([[1, 0], [1, 1]]))", "needs a symmetric matrix"),
    ("^SELECT cholesky(-identity(2))", "positive definite"),
    ("^SELECT inverse(ones(2, 2))", "singular"),
    ("SELECT ^einsum('ijk->i', ones(2))", "one or two letters"),
    ("SELECT ^random_normal(0, 1) FROM range(3)", "its arguments are the keys"),
    ("SELECT [1e0] ^+ [2e0]", r"write vector\(a\) \+ vector\(b\)"),
    ("CREATE TABLE l AS SELECT [0.5]::FLOAT[] x; SELECT x ^+ x FROM l", "two lists of floats"),
    ("SELECT [1e0] ^- [2e0]", r"write vector\(...\)"),
    ("SELECT ^median(v) FROM (SELECT ones(2) AS v)", "median does not work by element"),
    ("SELECT ^transpose(ones(2, 2))", r"write t\(m\)"),
    (RULE + "SELECT 1; CREATE TABLE U[0] AS FROM ^T; FROM U[0]", r"in U\[0\]: T is an indexed"),
    (RULE + "SELECT 1; DELETE FROM ^T[0]", "a version cannot be changed"),
    (RULE + "SELECT 1; CREATE VIEW v AS FROM ^T[0]", "a version can be read by"),
    (RULE + "SELECT 1; CREATE TABLE t2 (a INT); UPDATE t2 SET a = x + ^b FROM T[0]", '"b" not'),
    (RULE + "^WITH d AS (DELETE FROM s RETURNING *) FROM d", "cannot change a table"),
    (RULE + "SELECT ones(2); SELECT ^X.m FROM T[0] X", "X has no column m. Its columns are 'x'"),
    (RULE + "SELECT 1; SELECT ^X.m FROM T[0] X, T[1]", "X has no column m"),
    (RULE + "SELECT 1; SELECT ^T.m FROM T[0]", "T has no column m. Its columns are 'x'"),
    ("CREATE TABLE s AS SELECT 1 s; SELECT s.rowid, ones(1), ^y FROM s", 'column "y" not found'),
    (
        RULE + "SELECT 1e0; CREATE TABLE L[0] AS SELECT ^SUM(DISTINCT x) FROM T[0];"
        "FROM GRADIENT(L[0], T[0])",
        r"cannot go through sum\(DISTINCT",
    ),
    (RULE + "SELECT 1; EXPLAIN (FORMAT JSON) FROM ^T[0]", "shown only as text"),
    (RULE + "SELECT 1; FROM T[(^SELECT 0)]", "an index cannot be a subquery"),
    ("^SELECT argmax(zeros(0))", "argmax has no element to choose in a vector of 0"),
    ("^SELECT row_max(zeros(2, 0))", "row_max has no element to choose in a 2 x 0 matrix"),
    ("FROM (^EXECUTE (FOR i IN 0...1: SELECT 1))", "keep its rows first"),
]


@pytest.mark.parametrize(("marked", "message"), CASES)
def test_an_error_points_into_the_script(db, marked, message):
    with pytest.raises(relfit.Error, match=message) as caught:
        db.sql(marked.replace("^", ""))
    assert caught.value.position == marked.index("^")
    assert value(db, "SELECT 1") == 1


def test_an_error_shows_its_line(db):
    with pytest.raises(relfit.Error) as caught:
        db.sql("SELECT 1;\nCREATE TABLE T[0] AS\n  SELECT nope;\nFROM T[0]")
    assert (caught.value.line, caught.value.column) == (3, 10)
    assert str(caught.value).endswith("line 3, column 10:\n    SELECT nope;\n           ^")


def test_a_field_of_a_column_named_as_its_table_is_read(db):
    assert value(db, "CREATE TABLE W[0] AS SELECT {m: 3} AS w; SELECT W.m FROM W[0]") == 3


@pytest.mark.parametrize("reader", ["norm(w)", "n_cols(w), w + 1"])
def test_a_sharded_failure_names_the_version_that_asked_for_it(reader):
    with relfit.connect(memory_limit="1MB") as db, pytest.raises(relfit.Error) as caught:
        db.sql(f"""SET spread_from = 1; CREATE TABLE W[0] AS SELECT ones(3) AS w;
            CREATE TABLE W[1] AS SELECT solve(outer_product(0 * w, w), w) AS w FROM W[0];
            CREATE TABLE L[0] AS SELECT {reader} FROM W[1]; FROM L[0]""")
    assert caught.value.message == "in W[1]: solve cannot take a singular matrix"


def test_an_overflow_names_its_version(either_db):
    with pytest.raises(relfit.Error, match=r"in pascalsTri\[67\]\[3\d\]: Overflow"):
        either_db.sql(PASCAL + "FROM pascalsTri[67][33]")


def test_the_limit_can_be_raised():
    with relfit.connect(max_versions=50) as db:
        db.sql("CREATE TABLE T[0] AS SELECT 1; CREATE TABLE T[i:1...] AS FROM T[i-1]")
        with pytest.raises(relfit.Error, match="max_versions"):
            db.sql("FROM T[80]")
        assert value(db, "SET max_versions = 100; FROM T[80]") == 1


def test_a_branch_that_is_not_taken_cannot_fail(either_db):
    query = "SELECT CASE WHEN k < 2 THEN one_hot(k, 2) END FROM range(3) r(k) ORDER BY k"
    assert either_db.sql(query)[0].to_pylist() == [[1, 0], [0, 1], None]


@pytest.mark.parametrize(
    "script",
    [
        "EXECUTE (FOR i IN 0...$n: FOR j IN 1...0: SELECT 1)",
        "CREATE TABLE T[i][j] AS SELECT 1; FROM UNION T[0...$n][1...0]",
    ],
)
def test_empty_ranges_cannot_loop_for_ever(db, monkeypatch, script):
    monkeypatch.setattr("relfit.sql.parse.indices._MAX_EMPTY_RANGES", 1000)
    with pytest.raises(relfit.Error, match="1,000 ranges are empty"):
        db.sql(script, {"n": 2**62})
