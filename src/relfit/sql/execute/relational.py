"""Choices of rows, and the operations that move columns without computing on them."""

from typing import Any

import numpy as np

from relfit.arrays import Mask
from relfit.sql.duck.table import Column, joined
from relfit.tensor.columns.column import Numbers, common_length, either
from relfit.tensor.columns.rows import Rows
from relfit.tensor.types import UnsupportedError


def holds(condition: Numbers) -> Mask:
    return condition.values if condition.nulls is None else condition.values & ~condition.nulls


def where(condition: Numbers) -> Rows:
    return Rows.where(holds(condition))


def stretch(start: int, size: int, count: int) -> Rows:
    return Rows.all(count) if size == count else Rows(np.arange(start, start + size))


def limit(most: Numbers, skipped: Numbers, count: int) -> Rows:
    if any(x.nulls is not None or x.values[0] < 0 for x in (most, skipped)):
        raise UnsupportedError("this LIMIT")
    start = min(count, int(skipped.values[0]))
    return stretch(start, min(count - start, int(most.values[0])), count)


def matched(rows: Rows) -> Rows:
    return Rows.all(len(rows)) if rows.missing is None else Rows.where(~rows.missing)


def invert(rows: Rows, count: int) -> Rows:
    if not rows.distinct:
        raise UnsupportedError("a scalar subquery with several rows")
    return rows.undone(count)


def as_rows(numbers: Numbers) -> Rows:
    nulls = numbers.nulls
    return Rows.checked(numbers.values if nulls is None else np.where(nulls, -1, numbers.values))


def broadcast(column: Column, count: int) -> Column:
    return column if count == len(column) else column.take(Rows.repeated(count))


def only(column: Column) -> Column:
    if len(column) > 1:
        raise UnsupportedError("a scalar subquery with several rows")
    return column if len(column) else column.take(Rows(np.array([-1]), outer=True))


def not_null(column: Column) -> Column:
    if column.nulls is not None and column.nulls.any():
        raise UnsupportedError("a NULL in a tensor")
    return column


def is_null(column: Column) -> Numbers:
    nulls = column.nulls
    return Numbers(np.zeros(len(column), bool) if nulls is None else nulls)


def guard(column: Column, condition: Numbers) -> Column:
    count = common_length((condition, column))
    column, chosen = broadcast(column, count), np.broadcast_to(holds(condition), count)
    if chosen.all():
        return column
    if isinstance(column, Numbers):
        return Numbers(column.values, either(column.nulls, ~chosen))
    return column.take(Rows(np.where(chosen, np.arange(count), -1), outer=True))


def choose(kind: str, condition: Numbers, then: Any, otherwise: Any) -> Column:
    count = common_length((condition, then, otherwise))
    chosen = np.broadcast_to(holds(condition), count)
    if chosen.all() or not chosen.any():
        return broadcast(then if chosen.any() else otherwise, count)
    if isinstance(then, Numbers) and isinstance(otherwise, Numbers):
        nulls = None
        if then.nulls is not None or otherwise.nulls is not None:
            nulls = np.where(chosen, is_null(then).values, is_null(otherwise).values)
        values = np.where(chosen, then.values, otherwise.values)
        return Numbers(values, nulls if nulls is not None and nulls.any() else None)
    rows = Rows.where(chosen), Rows.where(~chosen)
    parts = [broadcast(x, count).take(own) for x, own in zip((then, otherwise), rows, strict=True)]
    return joined(kind, *parts).take(Rows(np.concatenate([x.index for x in rows])).undone(count))
