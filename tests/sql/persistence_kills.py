"""A process that changes a database for ever, and a parent that kills it and looks."""

import random
import subprocess
import sys
import time

import relfit

RULES = """
CREATE TABLE IF NOT EXISTS sales AS SELECT 0::BIGINT AS id;
CREATE TABLE IF NOT EXISTS total[0] AS SELECT count(*) AS n, ones(100000) * n AS v FROM sales;
CREATE TABLE IF NOT EXISTS total[i:1...] AS SELECT n, v + 1 AS v FROM total[i-1]
"""
MODEL = "CREATE OR REPLACE MODEL size OPTIONS (formula = 'n ~ 1') AS SELECT n FROM total[0]"


def write(path):
    with relfit.connect(path) as db:
        db.sql(f"{RULES}; {MODEL}")
        while True:
            for statement in (
                "INSERT INTO sales FROM range(10000)",
                "MATERIALIZE total[0...3]",
                MODEL,
            ):
                db.sql(statement)
                print(db.sql("SELECT count(*) FROM sales")[0][0], statement.split()[0], flush=True)


def survive_kills(path, kills, seed):
    """Returns the rows that were inserted."""
    draw = random.Random(seed)
    for _ in range(kills):
        with subprocess.Popen([sys.executable, __file__, path], stdout=subprocess.PIPE) as writer:
            said = [writer.stdout.readline()]
            time.sleep(draw.uniform(0, 1))
            writer.kill()
            said += [line for line in writer.stdout if line.endswith(b"\n")]
        acknowledged, verb = said[-1].split()
        with relfit.connect(path) as db:
            rows = db.sql("SELECT count(*) FROM sales")[0][0].as_py()
            assert rows - int(acknowledged) in (0, 10_000)
            found = db.sql("SELECT n, total(v) AS v FROM total[3]").to_pylist()
            assert found == [{"n": rows, "v": 100_000 * (rows + 3)}]
            assert verb != b"CREATE" or round(db.model("size").coef["(Intercept)"]) >= int(
                acknowledged
            )
            assert db.model("size").nobs == 1
            if verb != b"INSERT" and rows == int(acknowledged):
                assert len(db.sql("FROM relfit_store.versions")) == 4
    return rows


if __name__ == "__main__":
    write(sys.argv[1])
