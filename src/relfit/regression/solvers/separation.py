"""Levels whose estimates run off to infinity, for solvers that stop too soon to see them go."""

import numpy as np

from relfit.arrays import Mask
from relfit.formula.blocks import Block
from relfit.regression.families import Family
from relfit.regression.matrix import Products
from relfit.regression.problem import Problem
from relfit.regression.rows import prior_weights
from relfit.runtime import SpillBuffer, Sums


def pure_levels(problem: Problem) -> Mask:
    """The columns of levels whose responses all lie at one end of the family's range.

    The intercept stands for a reference level.
    """
    layout = problem.products.layout
    rows, off_lowest, off_highest = problem.sum(_count_responses)["counts"].round()
    pure = (rows > 0) & ((off_lowest == 0) | (off_highest == 0))
    found, first = np.zeros(layout.width, bool), len(layout.dense)
    for slot in layout.slots:
        columns = slot.columns[pure[first : first + len(slot.columns)]]
        first += len(slot.columns)
        if slot.value == 0:
            found[columns[columns >= 0]] = True
            has_one_reference = problem.design.intercept and np.sum(slot.columns < 0) == 1
            found[0] |= has_one_reference and -1 in columns
    return found


def _count_responses(products: Products, family: Family, buffer: SpillBuffer[Block]) -> Sums:
    lowest, highest = family.mean_range
    counts = np.zeros((3, len(products.columns)))
    for block in buffer:
        y, prior = block.response[0], prior_weights(block)
        # Whole counts, so that a gradient code's rounding cannot hide a zero.
        counted = np.sign(prior) * np.array([np.ones(len(y)), y != lowest, y != highest])
        counts += products.transposed_times(block, counted)
    return {"counts": counts}
