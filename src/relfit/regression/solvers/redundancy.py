"""Find which levels of absorbed effects are redundant, and so the rank of their columns D.

Take two effects' levels as the nodes of a graph, and the rows as its edges. Within a connected
component, a constant can move from one effect to the other. For two effects that is all the
redundancy there is. More effects can have more, as age, period and cohort do, and it is found from
random null vectors.
"""

from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy.linalg import qr

from relfit.arrays import Codes, Floats
from relfit.regression.matrix.effects import EffectCodes, Effects, effect_kernels
from relfit.regression.solvers.level_sums import WorkingRows, level_sums
from relfit.regression.solvers.problem import FitProblem, LocalProblem

MAX_SEARCH_WORK = 500_000_000
"""Null vectors sought × rows."""
MIN_SEARCH_VECTORS = 16
_MAX_SEARCH_VECTORS = 5_000
_FIRST_BATCH, _LARGEST_BATCH = 2, 128
# The null part of a standard normal vector has a length near 1, and the solver's error is tiny.
_MIN_NULL_LENGTH = 1e-3


def without_redundant_levels(problem: FitProblem) -> Effects:
    """The problem's effects, with as few levels free as give the same fit."""
    effects = problem.effects
    assert effects is not None
    if len(effects.codes.rows) == 1:
        return effects
    effects = _fix_components(problem, effects)
    if sum(effects.free[span].any() for span in effects.codes.spans) > 2:
        return _fix_null_vectors(problem, effects)
    return effects


def _fix_components(problem: FitProblem, effects: Effects) -> Effects:
    """Fix each later effect's first level in each component that it forms with an earlier one."""
    spans, roots = effects.codes.spans, _components(problem, effects.codes)
    free, null_vector = effects.present.copy(), np.zeros(effects.codes.size)
    random = np.random.default_rng(0)
    for later, span in list(enumerate(spans))[1:]:
        levels = span.start + np.flatnonzero(effects.present[span])
        firsts = [np.unique(roots[a, later][levels], return_index=True)[1] for a in range(later)]
        earlier = int(np.argmax([len(each) for each in firsts]))
        free[levels[firsts[earlier]]] = False
        if len(firsts[earlier]) > 1:
            shifts = random.uniform(1, 2, len(free))[roots[earlier, later]]
            null_vector[span] += shifts[span]
            null_vector[spans[earlier]] -= shifts[spans[earlier]]
    return replace(effects, free=free, null_vector=null_vector if null_vector.any() else None)


def _components(problem: FitProblem, codes: EffectCodes) -> dict[tuple[int, int], Codes]:
    """For each pair of effects, the least level in each level's component."""
    kernels, (roots, *others) = effect_kernels(), problem.gather(_local_components, codes)
    for pair, parents in roots.items():
        roots[pair] = parents = parents.copy()  # What a cluster sends may be read-only.
        for other in others:
            kernels.join_components(parents, np.arange(codes.size, dtype=np.int32), other[pair])
        kernels.point_to_roots(parents)
    return dict(roots)


def _local_components(local: LocalProblem, codes: EffectCodes) -> dict[tuple[int, int], Codes]:
    pairs = combinations(range(len(codes.rows)), 2)
    parents = {pair: np.arange(codes.size, dtype=np.int32) for pair in pairs}
    for block in local.blocks:
        levels = codes.levels(block)
        for (a, b), own in parents.items():
            effect_kernels().join_components(own, levels[a], levels[b])
    return parents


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
