"""Random programs agree with the oracle. RELFIT_SEEDS=100:400 runs more of them."""

import os

import numpy as np
import pyarrow as pa
import pytest

import relfit
from tests.sql.oracle import COLUMNS
from tests.sql.programs import TABLES, Generator, script
from tests.sql.reading import rows

pytestmark = pytest.mark.usefixtures("loops_for_every_size")

SEEDS = range(*map(int, os.environ.get("RELFIT_SEEDS", "0:10").split(":")))
SETTINGS = {"arrays": True, "fusion": True, "replay": True, "frames": "'greedy'"}
CHANGES = [{}, {"fusion": False, "frames": "'one'"}, {"replay": False, "frames": "'each'"}]
LAST = 7


def register(db, name, table):
    k, x, v, m = (
        [np.asarray(cell).tolist() for cell in column] for column in zip(*table, strict=True)
    )
    db.register("plain", pa.table([k, x, v, m], names=COLUMNS))
    db.register(name, db.sql("SELECT k, x, vector(v) AS v, matrix(m) AS m FROM plain"))


def define(db, world):
    print(script(world.rules))
    for name, table in world.stored.items():
        register(db, name, table)
    db.sql(script(world.rules))


def flattened(row):
    sizes = (1, 1, 3, 9)
    cells = (
        np.full(n, np.inf) if x is None else np.ravel(x) for x, n in zip(row, sizes, strict=True)
    )
    return np.concatenate(list(cells))


def assert_same_rows(found, expected):
    assert len(found) == len(expected)
    left = [flattened(row) for row in found]
    for row in map(flattened, expected):
        close = [k for k, other in enumerate(left) if np.allclose(other, row, 1e-7, 1e-9)]
        assert close, f"no row is {row}"
        del left[close[0]]


def check(db, world):
    parts = (f"SELECT '{table}', * FROM {table}[{LAST}]" for table in TABLES)
    found = rows(db, " UNION ALL ".join(parts), rate=world.rate)
    for table in TABLES:
        assert_same_rows([row[1:] for row in found if row[0] == table], world.version(table, LAST))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program_agrees_with_the_oracle(seed):
    world, at_another_rate, with_other_rows = Generator(seed).worlds(LAST)
    with relfit.connect(threads=2) as db:
        define(db, world)
        for changes in [{"arrays": False}, *reversed(CHANGES)]:
            db.sql("".join(f"SET {k} = {v};" for k, v in (SETTINGS | changes).items()))
            check(db, world)

        # Nothing recorded or materialised may outlive a parameter's value or a table's rows.
        db.sql("MATERIALIZE P[2], Q[3]", {"rate": 0.5})
        check(db, world)
        check(db, at_another_rate)
        register(db, "first", with_other_rows.stored["first"])
        check(db, with_other_rows)
