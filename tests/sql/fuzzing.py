"""Random scripts, each of which must give rows or a `relfit.Error`, the same on both engines.

`python -m tests.sql.fuzzing FIRST COUNT` tries those seeds in a temporary folder, under
a cap on memory and on the time of each. It prints the scripts that fail.
"""

import faulthandler
import functools
import os
import random
import re
import resource
import sys
import tempfile
import traceback
import warnings

import relfit
from relfit.sql.parse.statements import parse

START = """
    SET memory_limit = '300MB'; SET max_temp_directory_size = '100MB';
    CREATE TABLE S AS FROM given;
    CREATE TABLE T[0] AS FROM S;
    CREATE TABLE T[i:1...] AS SELECT k, x + i AS x, v * 2 AS v, m, f FROM T[i-1]"""
PARAMS = {"n": 2, "rate": 0.5, "name": "it's"}
SCRIPTS = [
    "CREATE TABLE P[i:0...][0] (n) AS SELECT 1; CREATE TABLE P[i:1...][j:1...i] (n) AS "
    "SELECT a.n + j FROM P[i-1][j-1] AS a; EXECUTE (FOR j IN 0...3: SELECT n FROM P[4][j])",
    "CREATE OR REPLACE TABLE W[0] (w) AS SELECT zeros($n); CREATE TABLE W[i:1...] (w) AS SELECT "
    "w - $rate * (SELECT AVG(sigmoid(inner_product(w, v)) * v) FROM S) FROM W[i-1]; FROM W[5]",
    "MATERIALIZE T[2], T[0...1]; UPDATE S SET v = relu(v - 1) WHERE total(f) > 2; FROM T[3]",
    "EXECUTE (FOR i IN 0...2: FOR j IN 0...i: MATERIALIZE T[i + j]); DROP TABLE T; FROM T[1]",
    "EXPLAIN ANALYZE SELECT k, SUM(matmul(m, t(m))) FROM UNION T[0...least($n, 3)] GROUP BY ALL",
    "CREATE TABLE E AS EXECUTE (FOR j IN 0...2: SELECT v || f AS w FROM T[j // 2]); FROM E",
    "WITH q AS (FROM T[1]) INSERT INTO S FROM q RETURNING norm(v); DELETE FROM S USING T[2] t "
    "WHERE t.v[1] > S.x; SELECT max(v), count(*) FROM S",
    "CREATE MACRO len2(a, b := 2) AS total(a * a) / b; SELECT len2(v, 3), v.softmax() FROM T[1]",
    "BEGIN; SET seed = 3; RESET fusion; INSERT INTO S SELECT * FROM T[1]; ROLLBACK; "
    "SELECT k, normal_vector(2, k, $name), categorical(f, k) FROM T[2] ORDER BY k LIMIT 3",
    "SELECT unnest(m) + v, [e * 2 FOR e IN f IF e > 0], m[1][2:], v::TEXT FROM T[1] WHERE k < 3",
    "COPY (FROM T[1]) TO 'a.parquet'; CREATE TABLE F[i] AS FROM 'a.parquet'; MATERIALIZE F[0]; "
    "SET VARIABLE w = (SELECT sum(v) FROM F[0]); DESCRIBE F[0]",
    "CREATE MODEL g OPTIONS (formula = 'x ~ k', family = 'gaussian') AS FROM T[1]; SELECT k FROM "
    "ML.PREDICT(MODEL g, TABLE T[2], STRUCT('link' AS type)); FROM ML.WEIGHTS(MODEL g); "
    "DROP MODEL IF EXISTS g; FROM ML.MODELS",
    "CREATE TABLE W[0] AS SELECT k, v AS w, v * 0 AS a, v * 0 AS b FROM S WHERE k < 3; CREATE "
    "TABLE L[i] AS SELECT SUM(logsumexp(w * x)) AS l FROM W[i] JOIN S USING (k); CREATE TABLE "
    "W[i:1...] AS SELECT k, unnest(adam(W.w, G.w, W.a, W.b, i, rate := $rate)) FROM W[i-1] JOIN "
    "GRADIENT(L[i-1], W[i-1]) AS G USING (k); FROM W[3]",
    "SET check_values = false; CREATE TABLE D[i] AS SELECT max(x) AS top FROM T[i]; "
    "FROM T[FIRST i IN 1...9 WHERE (SELECT top > 5 FROM D[i])]",
    "SET spread_from = 0; SELECT k, row_number() OVER (ORDER BY total(v)) AS r FROM UNION "
    "T[j:0...2] QUALIFY r < 3; FROM UNION T[0...1] BY POSITION",
]
_TOKEN = re.compile(r"'[^']*'|\.\.\.|\|\||//|:=|::|\$?\w+|\S")
WORDS = sorted({word for script in SCRIPTS for word in _TOKEN.findall(script)})
WORDS += ["NULL", "-1", "1e400", "9223372036854775807", "1" * 30, "…", "'", '"', "/*", "é", "?"]
WORDS += ["$1", "\0", "\ud800", "DISTINCT", "OVER ()", "TEMP", "VIEW", "PIVOT", "DEFAULT", "*"]
# Each letter in braces is an expression: a vector, a matrix, a number or a whole number.
GRAMMAR = {
    "v": "v; f; v; zeros(2); ones({k}); {v} + {v}; {x} * {v}; {v} / {v}; {v} % {x}; {m}[{k}]; "
    "{v}[{k}:]; {v} || {v}; round({v}, {k}); softmax({v}); matmul({m}, {v}); solve({m}, {v}); "
    "coalesce({v}, {v}); one_hot({k}, 3); [{x} + e FOR e IN {v}]; list_sort({v}); "
    "CASE WHEN {x} > 1 THEN {v} END; vector([{x}, {k}]); greatest({v}, {x}); argmax({m}); "
    "flatten({m}); pow({v}, {x}); float32({v}); (SELECT max(v) FROM S); uniform_vector({k}, k); "
    "{v} > {x}; if_else({v} <= {v}, {x}, {v}); isnan({v}); reshape({m}, 4); gather({m}, {k}); "
    "gather({v}, {v}); diag({m}); log_softmax({v}); einsum('ij,j->i', {m}, {v}); "
    "stop_gradient({v})",
    "m": "m; m; identity({k}); t({m}); {m} - {v}; outer_product({v}, {v}); matmul({m}, {m}); "
    "matrix([{v}, {v}]); [r * {x} FOR r IN {m}]; {m}[{k}:{k}]; zeros(2, {k}); relu({m}); "
    "diag({v}); inverse({m}); cholesky({m}); reshape({v}, {k}, {k}); "
    "submatrix({m}, {k}, 2, 1, {k})",
    "x": "x; $rate; {k}; total({v}); norm({m}); {v}[{k}]; inner_product({v}, {v}); {x} / {x}; "
    "row_max({v}); list_sum({v}); sigmoid({x}); logdet({m}); logsumexp({v})",
    "k": "k; i; 1; 2; 2; 0; NULL; {k} - {k}; {k} % 2; n_cols({v}); argmin({v}); len({m})",
}
QUERIES = (
    "SELECT k, {v} AS a, {x} AS b FROM T[i]",
    "SELECT k % 2 AS g, sum({m}) AS a, avg({v}) AS b FROM UNION T[0...i] GROUP BY ALL",
    "SELECT k, {v} AS a FROM T[i] LEFT JOIN (SELECT k + i AS j FROM S) ON k = j WHERE {x} > 0",
    "SELECT min({v}) AS a, count({m}) AS b FROM T[i] GROUP BY {k}",
)
USES = (
    "EXECUTE (FOR i IN 0...3: FROM G[i])",
    "CREATE OR REPLACE TABLE L[i] AS SELECT SUM(total(a)) FROM G[i]; FROM GRADIENT(L[2], T[1])",
)


def mutated(chance):
    tokens = _TOKEN.findall(chance.choice(SCRIPTS))
    for _ in range(chance.choice([1, 1, 1, 2, 4])):
        at, other = chance.randrange(len(tokens)), chance.randrange(len(tokens))
        word = chance.choice(WORDS)
        alike = [x for x in WORDS if x[0].isalnum() == tokens[at][0].isalnum()]
        tokens[at : at + 1] = chance.choice(
            [
                [],
                [word],
                [chance.choice(alike)],
                [tokens[other]],
                [tokens[at], word],
                tokens[other : other + 4],
                [tokens[at], ";"],
            ]
        )
    return " ".join(tokens)


def generated(chance):
    def filled(form, depth):
        def expression(match):
            forms = GRAMMAR[match[1]].split("; ")
            forms = [x for x in forms if "{" not in x or chance.random() < 0.7**depth * (depth < 3)]
            return f"({filled(chance.choice(forms), depth + 1)})"

        return re.sub(r"\{(\w)\}", expression, form)

    query = filled(chance.choice(QUERIES), 0)
    return f"CREATE OR REPLACE TABLE G[i] AS {query}; {chance.choice(USES)}"


def outcome(db, script):
    """The rows in order and to four digits, or None for an error."""
    try:
        return sorted(map(_rounded, db.sql(script, PARAMS).to_pylist()))
    except relfit.Error as error:
        if "INTERNAL" in str(error) or "relfit_" in str(error):
            raise
        return None


@functools.cache
def given():
    with relfit.connect() as db:
        return db.sql("""
            SELECT k, k / 2 AS x, vector([k, 1]) AS v, matrix([[1, k], [2, 3]]) AS m,
                vector([2, k]::FLOAT[]) AS f FROM (VALUES (0), (1), (2)) t(k)
            UNION ALL BY NAME SELECT 3 AS k""")


def check(seed, script):
    try:
        parse(script)
    except relfit.Error:
        return False  # Nothing would run, and a new database takes far longer than this.
    options = {"memory_limit": "1GB"} if "spread_from" in script else {}
    with relfit.connect(threads=1, max_versions=200, **options) as db:
        db.register("given", given())
        db.sql(START)
        rows = outcome(db, script)
        if seed % 8 == 0 and "GRADIENT" not in script:  # A gradient needs arrays.
            other = outcome(db, f"SET arrays = false; {script}")
            assert rows == other, f"{rows} != {other}"
    return rows is not None


def _rounded(row):
    number = r"-?\d+\.\d+(e[-+]\d+)?"
    return re.sub(number, lambda match: f"{round(float(match[0]), 5) + 0:.4g}", repr(row))


def main(first, count):
    resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
    warnings.simplefilter("error")
    warnings.simplefilter("ignore", relfit.FitWarning)
    failures = answers = 0
    for seed in range(first, first + count):
        script = (mutated if seed % 8 else generated)(random.Random(seed))
        print(seed, ascii(script), file=sys.stderr, flush=True)
        faulthandler.dump_traceback_later(60, exit=True)
        try:
            answers += check(seed, script)
        except Exception:
            failures += 1
            print(seed, ascii(script), traceback.format_exc(-2), sep="\n", flush=True)
    print(f"{count} scripts, {answers} with rows, {failures} failures")
    return failures


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        sys.exit(bool(main(int(sys.argv[1]), int(sys.argv[2]))))
