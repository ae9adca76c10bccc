"""Fused kernels. Each returns None for columns that it cannot take, and the unfused code runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from relfit.sql.arrays.nodes import Operation, Routine
from relfit.tensor.columns.column import Numbers, Tensors, common_length, either
from relfit.tensor.columns.rows import Groups, Rows
from relfit.tensor.deferred import Scattered
from relfit.tensor.loops import all_below
from relfit.tensor.types import Array
from relfit.tensor.update import Update


@dataclass(frozen=True, eq=False)
class Fused:
    """A kernel that takes the first `arity` values, and the operations that it stands for."""

    kernel: Operation
    arity: int
    unfused: Routine

    def __call__(self, *values: Any) -> Any:
        result = self.kernel(*values[: self.arity])
        return self.unfused.run(*values)[0] if result is None else result


def _product(operators: Sequence[str], factors: Sequence[Numbers], count: int) -> Array:
    product = np.ones(count)
    for operator, factor in zip(operators, factors, strict=True):
        (np.divide if operator == "/" else np.multiply)(product, factor.values, out=product)
    return product


@dataclass(frozen=True)
class Updater:
    """base + change × factors, where `operators` says which factors multiply and which divide.

    Where the change is NULL, the result is NULL if `mode` is "always". It is the base in the modes
    "if present", "or zeros" and "unless". The last two take a further column: zeros, or a test.
    """

    mode: str
    operators: Sequence[str]

    def __call__(self, base: Tensors, change: Tensors, *rest: Any) -> Update | None:
        count, factors = len(base), rest[: len(self.operators)]
        if base.nulls is not None or len(change) != count or not count:
            return None
        factor_nulls = reduce(either, [factor.nulls for factor in factors], None)
        nulls = either(change.nulls, factor_nulls)
        skipped = np.zeros(count, bool) if nulls is None else np.broadcast_to(nulls, count)
        rows = Rows.where(~skipped)
        if self.mode == "unless":
            if rest[-1].nulls is not None or (rest[-1].values != skipped).any():
                return None
        elif not rows.whole and self.mode != "if present":
            if self.mode == "always" or factor_nulls is not None:
                return None
            if not _adds_nothing(rest[-1], base, _product(self.operators, factors, count)):
                return None
        taken = [factor.take(rows) if len(factor) == count else factor for factor in factors]
        scales = _product(self.operators, taken, len(rows))
        return Update.checked(base, rows, change.take(rows), scales)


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
    entries, size = [], int(columns[1].values[0])
    for operators in terms:
        position, sizes = next(rest), next(rest)
        factors = [next(rest) for _ in operators]
        scales = _product(operators, factors, common_length(factors))
        if (
            (sizes.values != size).any()
            or not all_below(position, size)
            or not np.isfinite(scales).all()
        ):
            return None
        both = position.values, scales.astype(dtype)
        entries.append([np.broadcast_to(each, count) for each in both])
    return Tensors(Scattered((groups.count, size), groups.ids, entries))
