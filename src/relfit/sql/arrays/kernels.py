"""Checks the columns for a fused update or scatter. None means that they do not suit it."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from relfit.tensor.column import Numbers, Tensors, either
from relfit.tensor.deferred import Scattered
from relfit.tensor.loops import all_below
from relfit.tensor.rows import Groups, Rows
from relfit.tensor.signature import Array
from relfit.tensor.update import Update


def _product(operators: Sequence[str], factors: Sequence[Numbers], count: int) -> Array:
    product = np.ones(count)
    for operator, factor in zip(operators, factors, strict=True):
        (np.divide if operator == "/" else np.multiply)(product, factor.values, out=product)
    return product


def update(
    mode: str, operators: Sequence[str], base: Tensors, change: Tensors, *rest: Any
) -> Update | None:
    """`rest` has a number for each of `operators`, and then what `mode` needs.

    A row with no change is NULL if the mode is "always", and keeps its base "if present", "unless"
    a test holds, or with the change taken as "or zeros".
    """
    count, factors = len(base), rest[: len(operators)]
    if base.nulls is not None or len(change) != count or not count:
        return None
    scales = _product(operators, factors, count)
    factor_nulls = reduce(either, [factor.nulls for factor in factors], None)
    nulls = either(change.nulls, factor_nulls)
    skipped = np.broadcast_to(nulls, count) if nulls is not None and nulls.any() else None
    if mode == "unless":
        test = rest[-1]
        if (
            test.nulls is not None
            or not (test.values == (False if skipped is None else skipped)).all()
        ):
            return None
    elif skipped is not None and mode != "if present":
        if (
            mode == "always"
            or factor_nulls is not None
            or not _adds_nothing(rest[-1], base, scales)
        ):
            return None
    rows = Rows.all(count) if skipped is None else Rows.where(~skipped)
    scales = scales if rows.whole else scales[rows.index]
    # BLAS would skip a product scaled by zero, and with it any NaN.
    return Update.checked(base, rows, change.take(rows), scales) if scales.all() else None


def _adds_nothing(zeros: Tensors, base: Tensors, scales: Array) -> bool:
    stack = base.store.stack()
    if len(zeros) != 1 or zeros.nulls is not None or stack is None:
        return False
    return bool(zeros.items()[0].shape == stack.shape[1:] and np.isfinite(scales).all())


def scatter(
    dtype: Any, terms: Sequence[Sequence[str]], groups: Groups, *columns: Numbers
) -> Tensors | None:
    """`columns` has, for each term, a position, a size, and a number for each of its operators."""
    count, rest = len(groups.ids), iter(columns)
    if not count or any(column.nulls is not None for column in columns):
        return None
    positions, values, size = [], [], int(columns[1].values[0])
    for operators in terms:
        position, sizes = next(rest), next(rest)
        scales = _product(operators, [next(rest) for _ in operators], count)
        if (
            (sizes.values != size).any()
            or not all_below(position, size)
            or not np.isfinite(scales).all()
        ):
            return None
        positions.append(np.broadcast_to(position.values, count))
        values.append(scales)
    rows = np.tile(groups.ids, len(terms))
    shape = groups.count, size
    return Tensors(
        Scattered(shape, rows, np.concatenate(positions), np.concatenate(values, dtype=dtype))
    )
