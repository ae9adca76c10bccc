"""Prepare a problem's absorbed effects: make room for them, and drop those that are infinite."""

from dataclasses import replace
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from relfit.errors import FitError
from relfit.regression.likelihoods.response import response_of, response_totals
from relfit.regression.matrix.effects import EffectCodes, Effects, EffectView, LevelPairs
from relfit.regression.solvers.level_graph import find_components
from relfit.regression.solvers.memory import MemoryBudget
from relfit.regression.solvers.problem import FitProblem, LocalProblem
from relfit.regression.solvers.redundancy import without_redundant_levels
from relfit.runtime import format_size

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
    components, infinite_levels, is_separated = find_components(problem, codes)
    if not (present := components.present()).any():
        raise FitError(
            "no rows are left: every absorbed effect would be infinite, as the effects alone "
            f"predict {response_of(design).label} perfectly"
        )
    if is_separated or nobs < problem.frame.rows:
        problem.map_blocks(components.kept_rows)
        problem = replace(problem, response=response_totals(problem.frame, problem.family))
    effects = Effects(
        codes,
        layout=codes.beside(problem.matrix.layout),
        present=present,
        free=present,
        numbers_per_pass=numbers_per_pass,
        pairs=_level_pairs(problem, codes, max_pairs) if len(codes.rows) > 1 else None,
        infinite_levels=infinite_levels,
        infinite_rows=nobs - problem.response.nobs,
    )
    effects = without_redundant_levels(replace(problem, effects=effects), components)
    return replace(problem, effects=effects, absorbed_rank=int(effects.free.sum()))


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
