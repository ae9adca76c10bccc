"""R's `step`: add or drop the term that lowers AIC most, until none does."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from relfit import progress
from relfit.arguments import choice, whole
from relfit.errors import FitError
from relfit.formula import Design
from relfit.regression.building import terms as scopes
from relfit.regression.building.refitter import Refitter
from relfit.regression.building.scope import Scope, open_scope
from relfit.regression.building.single_terms import check_k, criterion
from relfit.regression.inference.refits import require_refits
from relfit.regression.result import RegressionResult

_PATH = pa.schema(
    {"step": pa.string(), "df": pa.int64(), "deviance": pa.float64()}
    | dict.fromkeys(("df_residual", "residual_deviance", "aic"), pa.float64())
)
_TIE = 1e-7


class Search(NamedTuple):
    kept: set[frozenset[str]]
    """The terms that may not be dropped."""
    upper: list[scopes.Labels]
    """The terms that may be added."""
    k: float
    steps: int


class _Move(NamedTuple):
    label: str
    formula: str
    aic: float


def plan_search(
    design: Design, scope: object, direction: str | None, k: float, steps: int
) -> Search:
    """From the arguments of `Regression.step`."""
    check_k(k)
    default = "backward" if scope is None else "both"
    direction = choice("direction", direction or default, ("both", "backward", "forward"))
    given = dict(scope) if isinstance(scope, Mapping) else {"upper": scope}
    for name in given:
        choice("part of a scope", name, ("lower", "upper"))
    own, lower, upper = list(design.variables.terms.terms), given.get("lower"), given.get("upper")
    kept = [] if lower is None else scopes.named_terms(design, lower)
    offered = own if upper is None else scopes.named_terms(design, upper)
    offered = offered if scopes.is_formula(upper) else [*own, *offered]
    for name, small, large in ("lower scope", kept, own), ("model", own, offered):
        if lacking := [x for x in small if frozenset(x) not in set(map(frozenset, large))]:
            other = "model" if small is kept else "upper scope"
            raise FitError(
                f"the {name} has the term {':'.join(lacking[0])}, which the {other} lacks"
            )
    if direction == "forward" and upper is None:
        raise FitError("a forward search needs the terms to try, as in scope='~ . + a + b'")
    offered = [] if direction == "backward" or (scope is not None and upper is None) else offered
    held = set(map(frozenset, own + offered if direction == "forward" else kept))
    return Search(held, offered, float(k), whole("steps", steps, 0))


def step(model: Refitter, search: Search) -> tuple[RegressionResult, pa.Table]:
    """The last fit, and the path to it."""
    fit = model.fit
    require_refits(fit)
    if not math.isfinite(criterion(fit, search.k)) or not fit.deviance:
        raise FitError(
            "step needs a finite AIC. Quasi families, Tweedie and exact fits have none, nor has a "
            "Poisson model of rates: give it counts, and offset(log(exposure)). Or choose terms "
            "by the tests of add1 and drop1."
        )
    path = [_row("", fit, search.k)]
    with (
        open_scope(model, map(scopes.written, search.upper)) as scope,
        progress.task("Searching") as advance,
    ):
        while len(path) <= search.steps and (move := _best_move(fit, scope, search)):
            new = scope.fit(move.formula)
            # A move's AIC keeps the old dispersion, or theta. The new fit has its own.
            if criterion(new, search.k) >= criterion(fit, search.k) + _TIE:
                break
            changes = {"df": fit.rank - new.rank, "deviance": abs(new.deviance - fit.deviance)}
            path.append(_row(move.label, fit := new, search.k) | changes)
            advance(1)
        if model.fit.info.robust and fit is not model.fit:
            fit = scope.fit(fit.design.formula, robust=True)
    return fit, pa.Table.from_pylist(path, _PATH)


def _best_move(fit: RegressionResult, scope: Scope, search: Search) -> _Move | None:
    design, moves = fit.design, []
    own = {frozenset(term): term for term in design.variables.terms.terms}
    drops = [own[x.variables] for x in scopes.droppable(design) if x.variables not in search.kept]
    for sign, terms in ("-", drops), ("+", scopes.addable(design, search.upper)):
        redundant = None
        for term in terms:
            label = f"{sign} {':'.join(term)}"
            formula = scope.formula(design, f"~ . {sign} {scopes.written(term)}")
            model = scope.submodel(formula, label)
            move = _Move(label, formula, criterion(fit, search.k, model))
            if model.rank != fit.rank:
                moves.append(move)
            elif sign == "-":
                redundant = move
        if redundant:
            return redundant
    least = min((move.aic for move in moves), default=math.inf)
    if not least < criterion(fit, search.k):
        return None
    # Of moves that differ only by rounding, the first is taken, however the rows were partitioned.
    return next(move for move in moves if move.aic <= least + _TIE)


def _row(label: str, fit: RegressionResult, k: float) -> dict[str, Any]:
    row = {"step": label, "df_residual": fit.df_residual, "residual_deviance": fit.deviance}
    return row | {"aic": criterion(fit, k)}
