"""Find separation by a factor's level directly, for solvers that stop before estimates diverge."""

import numpy as np

from relfit.arrays import Mask
from relfit.regression.matrix.rows import prior_weights
from relfit.regression.solvers.problem import FitProblem, LocalProblem
from relfit.runtime import Sums


def separated_levels(problem: FitProblem) -> Mask:
    """The columns of levels whose responses all lie at one end of the family's range.

    The intercept stands for a reference level.
    """
    layout = problem.matrix.layout
    rows, off_lowest, off_highest = problem.sum(_count_responses)["counts"].round()
    at_one_end = (rows > 0) & ((off_lowest == 0) | (off_highest == 0))
    separated, first = np.zeros(layout.width, bool), len(layout.dense)
    for slot in layout.slots:
        cells = at_one_end[first : (first := first + slot.cells)]
        columns = slot.columns[cells if slot.contrasts is None else cells @ abs(slot.contrasts) > 0]
        if slot.value == 0:
            separated[columns[columns >= 0]] = True
            has_one_reference = problem.design.intercept and np.sum(slot.columns < 0) == 1
            separated[0] |= has_one_reference and -1 in columns
    return separated


def _count_responses(local: LocalProblem) -> Sums:
    matrix, (lowest, highest) = local.matrix, local.family.mean_range
    counts = np.zeros((3, matrix.positions))
    for block in local.blocks:
        y, prior = block.response[0], prior_weights(block)
        # Whole counts, so that a gradient code's rounding cannot hide a zero.
        indicators = np.sign(prior) * np.array([np.ones(len(y)), y != lowest, y != highest])
        counts += matrix.transpose_matvec(block, indicators)
    return {"counts": counts}
