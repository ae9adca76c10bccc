"""Aggregates over a window's frames, as a few groupings that any back end can run."""

from functools import partial
from typing import Any

from relfit.sql.duck import types
from relfit.sql.duck.table import Opaque, joined
from relfit.sql.duck.windows import reductions
from relfit.sql.execute import scalars
from relfit.sql.plan.operators import FrameSum
from relfit.tensor.backends.base import Backend
from relfit.tensor.columns.ranges import Reduction, fold, unfold
from relfit.tensor.columns.rows import Groups
from relfit.tensor.ops.call import CallTree, built_in


def frame_extreme(name: str, kind: str, backend: Backend, column: Any, bounds: Opaque) -> Any:
    def combine(step: Reduction, terms: Any) -> Any:
        return _reduced(name, kind, backend, terms, step.groups)

    return fold(_steps(bounds), column, partial(joined, kind), combine)


def frame_sum(
    op: FrameSum, kind: str, backend: Backend, column: Any, bounds: Opaque, *compared: Any
) -> Any:
    steps, join = _steps(bounds), partial(joined, kind)
    add = partial(_reduced, "sum", kind, backend)
    masks = _ties(op.where, kind, backend, steps, *compared) if op.where else {}

    def weigh(step: Reduction, terms: Any) -> Any:
        return _applied("*", kind, backend, terms, masks[step]) if masks else terms

    if op.is_transposed:
        return unfold(steps, column, join, weigh, add)
    return fold(steps, column, join, lambda step, terms: add(weigh(step, terms), step.groups))


def _ties(
    name: str, kind: str, backend: Backend, steps: list[Reduction], column: Any
) -> dict[Reduction, Any]:
    """For each step of a MIN or a MAX, 1 where a term's element is its group's, and 0 elsewhere."""
    masks = {}

    def combine(step: Reduction, terms: Any) -> Any:
        extremes = _reduced(name, kind, backend, terms, step.groups)
        test = ">=" if name == "max" else "<="
        masks[step] = _applied(test, kind, backend, terms, extremes.take(step.groups.rows))
        return extremes

    fold(steps, column, partial(joined, kind), combine)
    return masks


def _steps(bounds: Opaque) -> list[Reduction]:
    if "reductions" not in bounds.memo:
        bounds.memo["reductions"] = reductions(bounds.array)
    steps: list[Reduction] = bounds.memo["reductions"]
    return steps


def _reduced(name: str, kind: str, backend: Backend, column: Any, groups: Groups) -> Any:
    if name != "sum" and kind not in types.TENSORS:
        return scalars.aggregate(name, column, groups)
    operand: Any = types.operand(kind)
    return backend.reduce(name, column, operand, groups)


def _applied(name: str, kind: str, backend: Backend, *columns: Any) -> Any:
    operand = types.operand(kind)
    return backend.evaluate(CallTree.of(built_in(name, operand, operand)), columns)
