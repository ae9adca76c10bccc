"""The operators on tensors that are more than one call to the back end."""

from collections.abc import Callable, Iterator, Sequence, Set
from typing import Any, NamedTuple

import numpy as np

from relfit.sql.duck.table import Column
from relfit.sql.duck.types import TENSORS
from relfit.sql.execute import relational, scalars
from relfit.sql.execute.joins import look_up
from relfit.tensor.backends.base import Backend
from relfit.tensor.backends.lazy import Products, Scattered
from relfit.tensor.backends.numpy import is_batched
from relfit.tensor.columns.column import Numbers, Store, Tensors, common_length, either
from relfit.tensor.columns.rows import Groups, Rows
from relfit.tensor.ops.call import CallTree
from relfit.tensor.types import Array, TensorError

# A column that is no more times as long as a filter's rows is cheap to check whole.
_MILD_FILTER = 4


class PendingUpdate(NamedTuple):
    """It waits until all else has read its base. `change` and `scales` are for each of `rows`."""

    base: Tensors
    rows: Rows
    change: Tensors
    scales: Numbers


def update(
    keeps: str, base: Tensors, change: Tensors, scales: Numbers, other: Any
) -> PendingUpdate | None:
    """None for columns that broadcast, or that have a NULL which would be the result's."""
    count, nulls = len(base), either(change.nulls, scales.nulls)
    if base.nulls is not None or len(change) != count or len(scales) not in (1, count) or not count:
        return None
    skipped = None if nulls is None else np.broadcast_to(nulls, count)
    if keeps == "if true":
        kept = np.broadcast_to(relational.holds(other), count)
        if skipped is not None and (skipped & ~kept).any():
            return None
        skipped = kept
    if keeps != "if true" and change.rows is not None and change.nulls is nulls is not None:
        rows = change.rows.present  # It lasts as long as the join, with all that it has worked out.
    else:
        rows = Rows.all(count) if skipped is None else Rows.where(~skipped)
    if not rows.whole:
        if keeps == "never" or (keeps == "if zeros" and not _adds_nothing(other, base, scales)):
            return None
        change, scales = change.take(rows), scales.take(rows if len(scales) == count else _ONE)
    if base.shape is None or base.shape != change.shape:
        return (
            None
            if base.take(rows).shapes() != change.shapes()
            else PendingUpdate(base, rows, change, scales)
        )
    return PendingUpdate(base, rows, change, scales)


_ONE = Rows.all(1)


def _adds_nothing(zeros: Tensors, base: Tensors, scales: Numbers) -> bool:
    is_alike = zeros.nulls is None and zeros.shape is not None and zeros.shape == base.shape
    return is_alike and scales.nulls is None and bool(np.isfinite(scales.values).all())


def scatter_add(kind: str, groups: Groups, *columns: Numbers) -> Tensors | None:
    """`columns` are a position, a size and a scale for each term. None if any of them is odd."""
    dense = groups.dense
    for chosen, own in _ways_to_read(columns) if dense.count == 1 else [(None, columns)]:
        rows = dense.rows if chosen is None else Rows.repeated(common_length(own))
        if (sums := _scattered(kind, dense.count, rows, own, chosen)) is not None:
            return Tensors(sums).take(groups.places)
    return None


def scatter_update(
    kind: str, base: Tensors, keys: Numbers, scale: Numbers, *columns: Numbers
) -> PendingUpdate | None:
    """None unless the base is one of NumPy's arrays, whose rows can be looked up by their keys.

    The first of `columns` has the keys to look up.
    """
    if base.store.is_remote or base.store.is_pending:  # Either may be too large for this process.
        return None
    if base.nulls is not None or scale.nulls is not None or not len(base):
        return None
    if not isinstance(base.store.data, np.ndarray) or not is_batched([base], len(base)):
        return None
    for chosen, (sought, *terms) in _ways_to_read(columns):
        if (rows := look_up(sought, keys)) is None:
            return None
        sums = _scattered(kind, len(base), rows, terms, chosen)
        if sums is not None and sums.shape == base.shape:
            return PendingUpdate(base, Rows.all(len(base)), Tensors(sums), scale)
    return None


def _ways_to_read(columns: Sequence[Numbers]) -> Iterator[tuple[Array | None, Sequence[Numbers]]]:
    """Columns that a mild filter chose are first offered as their sources and its rows."""
    long = [column for column in columns if len(column) != 1]
    rows = long[0].rows if long else None
    if rows is not None and not rows.outer and all(column.rows is rows for column in long):
        sizes = {len(column.source) for column in long}
        if len(sizes) == 1 and len(rows) <= sizes.pop() <= _MILD_FILTER * len(rows):
            yield rows.index, [x.source if len(x) != 1 else x for x in columns]
    yield None, columns


def _scattered(
    kind: str, count: int, rows: Rows, columns: Sequence[Numbers], chosen: Array | None
) -> Scattered | None:
    if not len(rows) or any(column.nulls is not None for column in columns):
        return None
    entries, width = [], int(columns[1].values[0])
    for positions, sizes, scales in zip(*[iter(columns)] * 3, strict=True):
        if not positions.lies_in(0, width - 1) or not sizes.lies_in(width, width):
            return None
        if not np.isfinite(scales.values).all():
            return None
        both = positions.values, scales.values.astype(TENSORS[kind].dtype)
        entries.append([x if len(x) == len(rows) else np.broadcast_to(x, len(rows)) for x in both])
    if rows.outer:
        chosen = rows.present.index if chosen is None else chosen[rows.index[chosen] >= 0]
    return Scattered(count, width, rows.index, entries, chosen)


def stack(kind: str, backend: Backend, column: Any, groups: Groups) -> Tensors:
    if column.nulls is not None and column.nulls.any():
        raise TensorError(
            f"a {TENSORS[kind]} cannot hold NULL: replace it, with coalesce for example"
        )
    if not len(groups):
        return Tensors(Store([])).take(groups.places)
    return backend.collect(column, groups.dense, TENSORS[kind].dtype).take(groups.places)


def seed(loss: Numbers) -> Numbers:
    if len(loss) != 1:
        raise TensorError(f"a loss needs one row, not {len(loss):,}: take their SUM or their AVG")
    return Numbers(np.ones(1, loss.dtype), loss.nulls)


def add_present(term: CallTree, kind: str, backend: Backend, first: Any, second: Any) -> Column:
    total: Column = backend.evaluate(term, (first, second))
    for other in (first, second):
        if total.nulls is not None and other.nulls is not total.nulls:
            total = relational.choose(kind, relational.is_null(total), other, total)
    return scalars.cast(kind, total) if kind == "FLOAT" else total


def zero_fill(kind: str, backend: Backend, column: Any, like: Any) -> Column:
    if kind not in TENSORS:
        nulls = column.nulls
        return column if nulls is None else Numbers(np.where(nulls, 0, column.values))
    if like.nulls is not None:  # A NULL has no shape to give its gradient.
        present = Rows.where(~like.nulls)
        filled = zero_fill(
            kind,
            backend,
            column.take(present),
            Tensors(like.store, Rows(like.index[present.index])),
        )
        return filled.take(present.undone(len(like)))
    if column.nulls is None or not len(column):
        return column  # type: ignore[no-any-return]
    return backend.zero_filled(column, like, TENSORS[kind])


def settle(
    backend: Backend,
    values: list[Any],
    is_spare: Callable[[Store], bool],
    passed: Sequence[Store],
    lazy: Set[int],
) -> list[Any]:
    """Apply the updates among a rule's outputs, and note which memory columns now share.

    `passed` are the stores that other outputs have. Products are computed, unless `lazy` has
    their place.
    """
    readers = list(passed)
    for k, value in enumerate(values):
        if isinstance(value, PendingUpdate):
            readers += [value.base.store, *value.change.store.reads]
        elif isinstance(value, Tensors):
            if isinstance(value.store, Products) and k not in lazy:
                value.store.compute()
            values[k] = value = value.compacted()
            readers += value.store.reads
            for store in value.store.reads[1:]:
                store.owned = False
    for k, value in enumerate(values):
        if isinstance(value, PendingUpdate):
            store = value.base.store
            values[k] = backend.update(*value, readers.count(store) == 1 and is_spare(store))
        elif isinstance(value, Tensors):
            value.store.owned = readers.count(value.store) == 1 and is_spare(value.store)
    return values
