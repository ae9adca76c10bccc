"""SUM, AVG, MIN and MAX of tensors, by element. They skip NULL, as they do for numbers."""

import numpy as np

from relfit.tensor.columns.column import FEW_ROWS, Store, Tensors, is_small
from relfit.tensor.columns.rows import Groups
from relfit.tensor.types import Array, Shape, TensorError, described

_MAX_SINGLE_TERMS = 16_384
AGGREGATES: dict[str, np.ufunc] = {
    "sum": np.add,
    "avg": np.add,
    "mean": np.add,
    "min": np.minimum,
    "max": np.maximum,
}


def aggregate(name: str, column: Tensors, groups: Groups) -> Tensors:
    if column.nulls is not None:
        rows, groups = groups.without(column.nulls)
        column = column.take(rows)
    combine, averages = AGGREGATES[name], name in ("avg", "mean")
    stack = column.store.stack() if len(column) > FEW_ROWS and combine is np.add else None
    if stack is not None and is_small(stack.shape[1:]):
        sums = _sum_stacked(stack, column.index, groups)
        if averages:
            sums /= groups.sizes.clip(1).astype(sums.dtype).reshape(-1, *[1] * (sums.ndim - 1))
        return Tensors(Store(sums)).take(groups.filled)
    items = column.items()
    results: list[Array | None] = []
    for members in groups.members:
        total = items[members[0]].copy() if members else None
        if total is not None:
            for row in members[1:]:
                check_alike(name, total.shape, items[row].shape)
                combine(total, items[row], out=total)
            if averages:
                total /= len(members)
        results.append(total)
    return Tensors.of(results)


def is_long_sum(groups: Groups) -> bool:
    """Whether a group has so many terms that 32 bits would lose the later ones."""
    return len(groups.ids) > _MAX_SINGLE_TERMS and groups.sizes.max() > _MAX_SINGLE_TERMS


def check_alike(name: str, first: Shape, second: Shape) -> None:
    if first != second:
        given = f"{described(first)} and {described(second)}"
        raise TensorError(f"mismatched shapes: {name} cannot take {given}")


def _sum_stacked(stack: Array, index: Array, groups: Groups) -> Array:
    from scipy.sparse import coo_array

    ones = np.ones(len(index), np.float64 if is_long_sum(groups) else stack.dtype)
    members = coo_array((ones, (groups.ids, index)), shape=(groups.count, len(stack))).tocsr()
    sums: Array = members @ stack.reshape(len(stack), -1)
    return sums.astype(stack.dtype, copy=False).reshape(groups.count, *stack.shape[1:])
