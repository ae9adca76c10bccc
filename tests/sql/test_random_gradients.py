"""The gradients of random programs agree with finite differences of the oracle.

RELFIT_SEEDS=100:400 runs more of them.
"""

import itertools
import os
from contextlib import suppress

import numpy as np
import pytest

import relfit
from tests.sql.oracle import COLUMNS, NudgedWorld, UnsuitableError
from tests.sql.programs import TABLES, Generator
from tests.sql.reading import rows
from tests.sql.test_random_programs import define

pytestmark = pytest.mark.usefixtures("loops_for_every_size")

SEEDS = range(*map(int, os.environ.get("RELFIT_SEEDS", "0:8").split(":")))
LAST = 3
STEP = 1e-6
MAX_ROWS = 30  # The oracle runs a program 19 times.
# Each table's column is a variable.
VARIABLES = list(itertools.product(TABLES, range(1, len(COLUMNS))))
LOSS = f"""CREATE TABLE loss[0] AS
    SELECT coalesce(sum(sin(x + 1)), 0) + coalesce(sum(total(sin(v * vector([1, 2, 3])))), 0)
        + coalesce(sum(total(sin(m + vector([1, 2, 3])))), 0)
    FROM ({" UNION ALL ".join(f"FROM {table}[{LAST}]" for table in TABLES)})"""


def loss_of(world):
    terms = None, lambda x: x + 1, lambda v: v * [1, 2, 3], lambda m: np.add(m, [1, 2, 3])
    return sum(
        np.sin(terms[column](row[column])).sum()
        for table, column in VARIABLES
        for row in world.version(table, LAST)
        if row[column] is not None
    )


def direction(row, column):
    """It depends on the key alone, so that the order of the rows does not matter."""
    key = 0.5 if row[0] is None else row[0]
    shape = np.shape(row[column])
    return np.sin(1.7 * (key + 0.3) * np.arange(1, np.prod(shape) + 1) + 1).reshape(shape)


def slope_of(still, table, index, column):
    """The loss's slope as one column of one version moves along `direction`."""

    def moved(step):
        def nudged(row):
            cell = None if row[column] is None else row[column] + step * direction(row, column)
            return (*row[:column], cell, *row[column + 1 :])

        def nudge(name, i, own):
            return list(map(nudged, own)) if (name, i) == (table, index) else own

        return NudgedWorld(still, nudge, still.stopped)

    middle = loss_of(still)
    ahead = (loss_of(moved(STEP)) - middle) / STEP
    behind = (middle - loss_of(moved(-STEP))) / STEP
    if ahead != pytest.approx(behind, rel=1e-3, abs=1e-4):
        raise UnsuitableError  # A kink, or a jump.
    return (ahead + behind) / 2


def case_of(seed):
    """A world, the variables' index, and their slopes, of which most are not zero."""
    generator, index = Generator(seed), int(seed % 3 == 0)
    while True:
        world, slopes = NudgedWorld(generator.world(), lambda name, i, own: own), []
        with suppress(UnsuitableError):
            loss_of(world)
            if any(len(world.version(x, i)) > MAX_ROWS for x in TABLES for i in range(LAST + 1)):
                continue
            for table, column in VARIABLES:
                slopes.append(slope_of(world, table, index, column))
                if np.sum(np.abs(slopes) < 1e-3) > len(VARIABLES) // 2:
                    raise UnsuitableError
            return world, index, slopes


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_programs_gradient_agrees_with_finite_differences(seed):
    world, index, slopes = case_of(seed)
    parts = (f"SELECT '{x}', * FROM GRADIENT(loss[0], {x}[{index}])" for x in TABLES)
    query = " UNION ALL ".join(parts)
    with relfit.connect(threads=2) as db:
        define(db, world)
        db.sql(LOSS)
        for is_fused in True, False:
            found = rows(db, f"SET fusion = {is_fused}; {query}", rate=world.rate)
            for (table, column), expected in zip(VARIABLES, slopes, strict=True):
                own = [row[1:] for row in found if row[0] == table]
                assert len(own) == len(world.version(table, index))
                present = [row for row in own if row[column] is not None]
                slope = sum(np.sum(row[column] * direction(row, column)) for row in present)
                # Rounding a loss of a few hundred moves a difference over STEP by about 1e-7.
                assert slope == pytest.approx(expected, rel=1e-5, abs=1e-6), (table, column)
