"""Rows that are read and encoded once, for every term that a search may try."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import qr, solve_triangular

from relfit.arrays import Floats, Indices, Mask
from relfit.errors import DataError, FitError, some_of
from relfit.formula import Block, Design
from relfit.formula.subdesign import subdesign
from relfit.formula.update import updated_terms, write_formula
from relfit.regression.building.refitter import Refitter
from relfit.regression.inference.goodness_of_fit import goodness_of_fit
from relfit.regression.inference.refits import Submodel, refit
from relfit.regression.matrix.operator import MatrixOperator
from relfit.regression.matrix.scaling import scaling_for
from relfit.regression.result import RegressionResult
from relfit.regression.solvers.basis import find_basis
from relfit.regression.solvers.irls import irls
from relfit.regression.solvers.problem import FitProblem
from relfit.regression.solvers.wide_factor import WideFactor
from relfit.regression.training_data import TrainingData, require_training
from relfit.runtime import Placed, SpillBuffer, Sums
from relfit.runtime.interface import Result

_MAX_FACTORED_COLUMNS = 2_000

_Change = Callable[[Block], Block]


class _Factorisation(NamedTuple):
    """Least squares on all of a scope's columns that are `kept`: X = Q R."""

    kept: Mask
    triangle: Floats
    """R and then the column Q'y."""
    deviance: float


class Scope:
    """Fits any formula whose terms are among those of `whole`."""

    def __init__(self, model: Refitter, whole: FitProblem, training: TrainingData):
        self._model, self._whole, self._training, self._reserved = model, whole, training, 0
        self._held = [
            x for x in model.fit.design.variables.terms.variables if x in whole.frame.missing
        ]

    def formula(self, design: Design, change: str) -> str:
        """As `update_formula`. A variable that leaves still keeps out the rows that lack it."""
        terms = updated_terms(design.formula, change, design.variables.terms.dot)
        return write_formula(terms, self._held)

    def fit(self, formula: str, robust: bool = False) -> RegressionResult:
        return self._model.fit_rows(self._problem(formula), self._training, robust)

    def submodel(self, formula: str, label: str) -> Submodel:
        """Least squares mostly needs no pass over the rows for this."""
        problem = self._problem(formula)
        factors, columns = self._factors, self._columns(problem.design)
        if factors and columns is not None and factors.kept[columns].all():
            chosen = factors.triangle[:, np.append(np.cumsum(factors.kept)[columns] - 1, -1)]
            rest = qr(chosen, mode="r")[0][len(columns) :, -1]
            deviance = factors.deviance + float(problem.scaling.deviance(rest @ rest))
            return Submodel(label, len(columns) + problem.absorbed_rank, deviance)
        if wide := WideFactor.find(problem, self._training.budget):
            return refit(wide.narrow, label)[0]
        self._reserve(problem)
        return refit(problem, label, maximise=self._model.maximise)[0]

    def _problem(self, formula: str) -> FitProblem:
        whole = self._whole
        design, selection = subdesign(whole.design, formula)
        magnitudes = whole.frame.magnitudes[np.append(selection.values, -1)]
        placed = _ChangedBlocks(whole.frame.placed, selection)
        problem = replace(
            _Subproblem(**vars(whole)),
            frame=replace(whole.frame, design=design, placed=placed, magnitudes=magnitudes),
            matrix=MatrixOperator(design.layout, rows=whole.frame.rows),
            scaling=scaling_for(magnitudes, design.layout, whole.likelihood.least_squares),
        )
        if whole.effects is None:
            return problem
        rows = np.array([design.code_rows[label] for label in design.effects], np.int32)
        codes = replace(whole.effects.codes, rows=rows)
        effects = replace(whole.effects, codes=codes, layout=design.layout_with_effects)
        return replace(problem, effects=effects).with_effect_values(None)

    def _reserve(self, problem: FitProblem) -> None:
        """Make room for X'WX, unless there is room already."""
        if (needed := self._training.budget.gram_bytes(problem)) > self._reserved:
            self._training.budget.reserve(problem, "irls", penalised=False)
            self._reserved = needed

    def _columns(self, design: Design) -> Indices | None:
        """The whole problem's columns that span this design's, if it codes its terms alike."""
        theirs = {(x.variables, x.contrasted): x.columns for x in self._whole.design.terms}
        if not all((term.variables, term.contrasted) in theirs for term in design.terms):
            return None
        columns = [j for term in design.terms for j in theirs[term.variables, term.contrasted]]
        return np.array([0] * design.intercept + columns, np.intp)

    @cached_property
    def _factors(self) -> _Factorisation | None:
        whole, budget = self._whole, self._training.budget
        is_small = 0 < whole.width <= min(_MAX_FACTORED_COLUMNS, whole.response.nobs / 2)
        if not (whole.likelihood.least_squares and is_small):
            return None
        if 2 * budget.gram_bytes(whole) > budget.solver_bytes:
            return None
        self._reserve(whole)
        basis = find_basis(whole)
        solution, kept = irls(basis), ~basis.aliased
        assert solution.vcov_root is not None
        deviance = goodness_of_fit(solution.problem, solution.beta, int(kept.sum()), 0.0).deviance
        root, beta = map(basis.problem.undo_substitutions, (solution.vcov_root, solution.beta))
        wanted = np.column_stack([np.eye(kept.sum()), beta[kept]])
        return _Factorisation(kept, solve_triangular(root[np.ix_(kept, kept)], wanted), deviance)


@contextmanager
def open_scope(model: Refitter, terms: Iterable[str]) -> Iterator[Scope]:
    """The model's rows, with its own terms and these, each written as in a formula."""
    fit, own = model.fit, model.fit.design.variables.terms
    all_terms = updated_terms(fit.design.formula, " + ".join(["~ .", *terms]), own.dot)
    if {*all_terms.strata, all_terms.cluster} != {*own.strata, own.cluster}:
        raise FitError("a scope cannot add strata() or cluster(). Use update for those.")
    spec = replace(fit.design.spec, formula=write_formula(all_terms, own.variables))
    training = require_training(model.training).reopened(spec)
    with training.load(spec, fit.likelihood, fit.cluster_columns, absorbs=True) as whole:
        if whole.response.nobs != fit.rows:
            raise _other_rows(fit, whole)
        whole.count_duplicates()
        yield Scope(model, whole, training)


def _other_rows(fit: RegressionResult, whole: FitProblem) -> Exception:
    counts = f"from {fit.rows:,} rows to {whole.response.nobs:,}"
    variables = whole.design.variables
    new = variables.expressions.keys() - fit.design.variables.expressions.keys()
    if not (lacking := sorted(new & whole.frame.missing)):
        return DataError(f"the data has changed since the fit, {counts}. Fit the model again.")
    subset = [f"({fit.design.spec.subset})"] if fit.design.spec.subset else []
    subset += [f"!is.na({label})" for label in lacking[:5]]
    return FitError(
        f"missing values in {some_of(lacking)} would take the fit {counts}, and fits to different "
        f"rows do not compare. Leave those out of the scope, or first call "
        f"update(subset={' & '.join(subset)!r})."
    )


class _ChangedBlocks(Placed[Any]):
    """Another problem's blocks, changed as each pass reads them."""

    def __init__(self, placed: Placed[SpillBuffer[Block]], change: _Change):
        self._placed = placed
        self.changes = [change]

    def sum(self, function: Callable[[Any], Sums], *, exact: bool = True) -> Sums:
        return self._placed.sum(partial(_on_changed, function, (*self.changes,)), exact=exact)

    def gather(self, function: Callable[[Any], Result]) -> list[Result]:
        return self._placed.gather(partial(_on_changed, function, (*self.changes,)))

    def update(self, function: Callable[[Any], None]) -> None:
        self._placed.update(function)

    def close(self) -> None:
        """The blocks belong to the other problem."""


class _Subproblem(FitProblem):
    """It leaves the stored blocks as they are, for the next one."""

    def map_blocks(self, change: _Change) -> None:
        assert isinstance(self.frame.placed, _ChangedBlocks)
        self.frame.placed.changes.append(change)

    def count_duplicates(self) -> None:
        """Rows that are equal in all of the scope's terms are counted already."""


class _ChangedBuffer:
    def __init__(self, blocks: SpillBuffer[Block], changes: Iterable[_Change]):
        self._blocks, self._changes = blocks, changes

    def __len__(self) -> int:
        return len(self._blocks)

    def __iter__(self) -> Iterator[Block]:
        for block in self._blocks:
            for change in self._changes:
                block = change(block)
            yield block


def _on_changed(
    function: Callable[[Any], Result], changes: Iterable[_Change], blocks: SpillBuffer[Block]
) -> Result:
    return function(_ChangedBuffer(blocks, changes))
