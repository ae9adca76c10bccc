"""Remembers the results of a node by the identity of its arguments.

A join on keys that have not changed thus costs a look-up, whatever its size. Short columns with the
same contents are first made one object, so `WHERE batch = i % 10` has ten results for all versions.
Nothing here can be stale, since values are immutable.
"""

from collections.abc import Callable, Hashable
from typing import Any
from weakref import WeakValueDictionary

import pyarrow as pa

from relfit.sql.duck.table import Opaque, Table
from relfit.tensor.columns.column import Numbers, Tensors
from relfit.tensor.columns.rows import Groups, Rows

SHORT = 512
_MAX_RESULTS, _MAX_ROWS = 1024, 200_000
# To keep a large result that is never used again would only hold on to its memory.
_MAX_WASTED = 3
# One rule may take turns at a few large joins, as for the layers of a network.
_FEW_LARGE = 4
_LONG = Numbers, Rows, Groups, Opaque, Tensors

_interned: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()


def interned(value: Any) -> Any:
    """The one object for a short column, choice or grouping with these contents."""
    if isinstance(value, int | tuple) or len(value) > SHORT:
        return value
    facts = value.memo
    if "interned" not in facts:
        first = _interned.setdefault(_contents(value), value)
        facts["interned"] = None if first is value else first
    return value if (known := facts["interned"]) is None else known


def _contents(value: Numbers | Opaque | Rows | Groups) -> Hashable:
    if isinstance(value, Numbers):
        nulls = None if value.nulls is None else value.nulls.tobytes()
        return value.values.tobytes(), value.values.dtype.char, nulls
    if isinstance(value, Opaque):
        return tuple(value.array.to_pylist()) if value.array.type == pa.string() else object()
    if isinstance(value, Rows):
        return Rows, value.index.tobytes(), value.whole, value.outer
    return Groups, value.ids.tobytes(), value.count


class Memo(dict[tuple[Any, ...], Any]):
    """`memo[arguments]` is the function's result."""

    def __init__(self, function: Callable[..., Any]):
        self._function = function
        self._rows = self._wasted = 0
        self._last: tuple[Any, ...] = ()
        self.misses = 0

    def __missing__(self, key: tuple[Any, ...]) -> Any:
        self.misses += 1
        result = self._function(*key)
        last = self._last or key
        # An argument that the last key had too takes no more memory.
        rows = _rows(result) + sum([_rows(x) for x, y in zip(key, last, strict=True) if x is not y])
        is_full = self._rows + rows > _MAX_ROWS and (self._wasted or len(self) >= _FEW_LARGE)
        if is_full or len(self) >= _MAX_RESULTS:
            self._wasted += len(self) <= _FEW_LARGE
            self.forget()
        if self._wasted <= _MAX_WASTED or rows < _MAX_ROWS // 2:
            self[key], self._last = result, key
            self._rows += rows
        return result

    def forget(self) -> None:
        self.clear()
        self._rows, self._last = 0, ()

    def reset(self) -> None:
        self.forget()
        self._wasted = self.misses = 0


def _rows(value: Any) -> int:
    if isinstance(value, _LONG):
        return len(value)
    if isinstance(value, Table):
        return _MAX_ROWS // 16 + value.count  # It may hold tensors of any size.
    return 2 * len(value[0]) if isinstance(value, tuple) else 0
