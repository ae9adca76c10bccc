"""Find which levels of absorbed effects are redundant, and so the rank of their columns D.

Within a component of two effects' levels, a constant can move from one effect to the other. For two
effects that is all the redundancy there is. More effects can have more, as age, period and cohort
do, and it is found from random null vectors.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import qr

from relfit.arrays import Floats
from relfit.regression.matrix.effects import Effects
from relfit.regression.solvers.level_graph import Components
from relfit.regression.solvers.level_sums import WorkingRows, level_sums
from relfit.regression.solvers.problem import FitProblem

MAX_SEARCH_WORK = 500_000_000
"""Null vectors sought × rows."""
MIN_SEARCH_VECTORS = 16
_MAX_SEARCH_VECTORS = 5_000
_FIRST_BATCH, _LARGEST_BATCH = 2, 128
# The null part of a standard normal vector has a length near 1, and the solver's error is tiny.
_MIN_NULL_LENGTH = 1e-3


def without_redundant_levels(problem: FitProblem, components: Components) -> Effects:
    """The problem's effects, with as few levels free as give the same fit."""
    effects = problem.effects
    assert effects is not None
    if len(effects.codes.rows) == 1:
        return effects
    effects = _fix_components(effects, components)
    if sum(effects.free[span].any() for span in effects.codes.spans) > 2:
        return _fix_null_vectors(problem, effects)
    return effects


def _fix_components(effects: Effects, components: Components) -> Effects:
    """Fix each later effect's first level in each component that it forms with an earlier one."""
    spans, labels = effects.codes.spans, components.labels
    free, null_vector = effects.present.copy(), np.zeros(effects.codes.size)
    random = np.random.default_rng(0)
    for later, span in list(enumerate(spans))[1:]:
        levels = span.start + np.flatnonzero(effects.present[span])
        firsts = [np.unique(labels[a, later][levels], return_index=True)[1] for a in range(later)]
        earlier = int(np.argmax([len(each) for each in firsts]))
        free[levels[firsts[earlier]]] = False
        if len(firsts[earlier]) > 1:
            shifts = random.uniform(1, 2, len(free) + 1)[labels[earlier, later]]
            null_vector[span] += shifts[span]
            null_vector[spans[earlier]] -= shifts[spans[earlier]]
    return replace(effects, free=free, null_vector=null_vector if null_vector.any() else None)


def _fix_null_vectors(problem: FitProblem, effects: Effects) -> Effects:
    """Fix a level for each independent null vector, until none is left or the work runs out."""
    limit = MAX_SEARCH_WORK // problem.response.nobs
    remaining = min(max(limit, MIN_SEARCH_VECTORS), _MAX_SEARCH_VECTORS)
    largest_batch = min(_LARGEST_BATCH, max(1, effects.numbers_per_pass // effects.codes.size))
    random, batch, found = np.random.default_rng(0), _FIRST_BATCH, False
    while True:
        gram = level_sums(WorkingRows.unweighted(replace(problem, effects=effects)))[0]
        vectors = gram.null_vectors(random, min(batch, largest_batch))
        factor, order = qr(vectors[gram.size :].T, mode="r", pivoting=True)
        rank = int(np.count_nonzero(np.abs(factor.diagonal()) > _MIN_NULL_LENGTH))
        if not rank or remaining <= 0:
            return replace(effects, has_exact_rank=not rank)
        if not found:
            effects, found = _with_null_vector(effects, vectors[:, 0]), True
        free = effects.free.copy()
        free[gram.size + order[:rank]] = False
        effects = replace(effects, free=free)
        remaining -= rank
        batch = 2 * batch if rank == vectors.shape[1] else _FIRST_BATCH


def _with_null_vector(effects: Effects, vector: Floats) -> Effects:
    known = effects.null_vector
    return replace(effects, null_vector=vector if known is None else known + vector)
