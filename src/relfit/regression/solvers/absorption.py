"""Prepare a problem's absorbed effects: make room for them, and drop those that are infinite."""

from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from relfit.arrays import Mask
from relfit.errors import FitError
from relfit.formula import Block
from relfit.regression.likelihoods.base import Family
from relfit.regression.likelihoods.response import response_of, response_totals
from relfit.regression.matrix.effects import (
    EffectCodes,
    Effects,
    EffectView,
    LevelPairs,
    effect_kernels,
)
from relfit.regression.matrix.rows import prior_weights, take
from relfit.regression.solvers.memory import MemoryBudget
from relfit.regression.solvers.problem import FitProblem, LocalProblem
from relfit.regression.solvers.redundancy import without_redundant_levels
from relfit.runtime import Sums, format_size

# Shares of the memory limit.
_PASS_SHARE = 0.3
_PAIRS_SHARE = 0.25
_MAX_SHARE = 0.95
_VECTORS_PER_LEVEL = 12


def absorb(problem: FitProblem, budget: MemoryBudget) -> FitProblem:
    """The problem with its design's effects, on the rows that have weight and finite effects."""
    design = problem.design
    if not design.effects:
        return problem
    sizes = (len(design.levels[label]) for label in design.effects)
    codes = EffectCodes.of(map(design.code_rows.__getitem__, design.effects), sizes)
    numbers_per_pass, max_pairs = _reserve(problem, codes, budget)
    problem, nobs = replace(problem, view=EffectView(codes)), problem.response.nobs
    infinite, present = _infinite_levels(problem, codes)
    if not present.any():
        raise FitError(
            "no rows are left: every absorbed effect would be infinite, as the response "
            f"{response_of(design).label} lies at one end of its range throughout each group"
        )
    if infinite.any() or nobs < problem.frame.rows:
        problem.map_blocks(partial(_kept_rows, codes, infinite))
        problem = replace(problem, response=response_totals(problem.frame, problem.family))
    effects = Effects(
        codes,
        layout=codes.beside(problem.matrix.layout),
        present=present,
        free=present,
        numbers_per_pass=numbers_per_pass,
        pairs=_level_pairs(problem, codes, max_pairs) if len(codes.rows) > 1 else None,
        infinite_levels=int(infinite.sum()),
        infinite_rows=nobs - problem.response.nobs,
    )
    effects = without_redundant_levels(replace(problem, effects=effects))
    return replace(problem, effects=effects, absorbed_rank=int(effects.free.sum()))


def present_levels(problem: FitProblem, codes: EffectCodes) -> Mask:
    """The levels that have a row with weight."""
    counts = problem.sum(_count_rows, codes, np.zeros(codes.size, bool), [])["counts"]
    return np.asarray(counts[:, 0].round() > 0)


def _reserve(problem: FitProblem, codes: EffectCodes, budget: MemoryBudget) -> tuple[int, int]:
    """Spill rows for the effects' sake. Returns the most numbers in a pass's sums, and pairs."""
    allowed, count = budget.solver_bytes, len(codes.rows)
    tables = 8 * codes.size * (2 * problem.width + _VECTORS_PER_LEVEL)
    per_number, per_pair = 8 * budget.sum_copies, 24 + 8 * budget.sum_copies
    if (least := tables + per_number * codes.size) > _MAX_SHARE * allowed:
        widest = max(problem.design.terms, key=lambda term: len(term.columns), default=None)
        advice = f", or absorb {widest.label} too" if widest and len(widest.columns) > 10 else ""
        raise FitError(
            f"the model is too wide for memory_limit={format_size(budget.limit)}: {codes.size:,} "
            f"absorbed levels beside {problem.width:,} columns need "
            f"{format_size(least / _MAX_SHARE)}. Raise the limit{advice}."
        )
    spare = _MAX_SHARE * allowed - tables
    numbers = int(min(_PASS_SHARE * allowed, spare) / per_number)
    used = per_number * min(numbers, codes.size * (problem.matrix.positions + 1))
    pairs = int(min(_PAIRS_SHARE * allowed, spare - used) / per_pair)
    pairs = min(pairs, problem.frame.rows * count * (count - 1) // 2, np.iinfo(np.int32).max)
    budget.spill(problem, tables + used + per_pair * pairs)
    return numbers, pairs


def _infinite_edges(family: Family) -> list[float]:
    """The ends of the response's range that only an infinite linear predictor reaches."""
    edges = np.array([x for x in family.mean_range if np.isfinite(x)], float)
    with np.errstate(all="ignore"):
        # The cauchit's tangent stops short of infinity.
        return list(edges[np.abs(family.link.link(edges)) > 1e15]) if family.can_separate else []


def _infinite_levels(problem: FitProblem, codes: EffectCodes) -> tuple[Mask, Mask]:
    """The levels whose responses all lie at one edge, and those that have rows without them.

    Dropping one level's rows can leave another level at an edge, so it goes on until none is.
    """
    edges, infinite = _infinite_edges(problem.family), np.zeros(codes.size, bool)
    while True:
        counts = problem.sum(_count_rows, codes, infinite, edges)["counts"].round()
        present = counts[:, 0] > 0
        found = present & (counts[:, 1:] == 0).any(axis=1)
        if not found.any():
            return infinite, present
        infinite = infinite | found


def _is_kept(codes: EffectCodes, infinite: Mask, block: Block) -> Mask:
    return np.asarray((prior_weights(block) > 0) & ~infinite[codes.levels(block)].any(axis=0))


def _kept_rows(codes: EffectCodes, infinite: Mask, block: Block) -> Block:
    kept = _is_kept(codes, infinite, block)
    return block if kept.all() else take(block, np.flatnonzero(kept))


def _count_rows(
    local: LocalProblem, codes: EffectCodes, infinite: Mask, edges: list[float]
) -> Sums:
    """For each level its kept rows, and those of them that are off each edge."""
    counts = np.zeros((codes.size, 1 + len(edges)))
    for block in local.blocks:
        kept = _is_kept(codes, infinite, block)
        marks = np.array([kept, *(kept & (block.response[0] != edge) for edge in edges)], float)
        effect_kernels().scatter_levels(counts, 0, codes.levels(block), marks)
    return {"counts": counts}


def _level_pairs(problem: FitProblem, codes: EffectCodes, limit: int) -> LevelPairs | None:
    """None if there are more than `limit`."""
    keys = np.empty(0, np.int64)
    for part in problem.gather(_pair_keys, codes, limit):
        if part is None or len(keys := _distinct([keys, part])) > limit:
            return None
    starts = np.searchsorted(keys, np.arange(codes.size + 1) << 32)
    return LevelPairs(starts.astype(np.int32), (keys & 0xFFFFFFFF).astype(np.int32))


def _pair_keys(local: LocalProblem, codes: EffectCodes, limit: int) -> NDArray[np.int64] | None:
    parts = [np.empty(0, np.int64)]
    for block in local.blocks:
        parts += [a << 32 | b for a, b in combinations(codes.levels(block).astype(np.int64), 2)]
        if sum(map(len, parts[1:])) > limit / 2:
            parts = [_distinct(parts)]
            if len(parts[0]) > limit:
                return None
    return _distinct(parts)


def _distinct(parts: list[NDArray[np.int64]]) -> NDArray[np.int64]:
    """Sorted. `np.unique` hashes, which is many times slower."""
    keys = np.concatenate(parts)
    keys.sort()
    return np.compress(np.diff(keys, prepend=-1) != 0, keys)
