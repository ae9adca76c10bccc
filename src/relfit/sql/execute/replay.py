"""A cache of a rule's kernel calls, by the rows and the shapes that they were traced for."""

from collections import deque
from collections.abc import Callable, Hashable, Sequence, Set
from typing import Any, NamedTuple

import numpy as np

from relfit.sql.execute.memo import interned
from relfit.sql.execute.tensors import settle
from relfit.sql.plan.nodes import Node
from relfit.tensor.backends.base import Backend
from relfit.tensor.backends.lazy import LazyStore, Products
from relfit.tensor.backends.tracing import Symbols, Tracer, UntraceableError
from relfit.tensor.columns.column import Block, Numbers, Operand, Store, Tensors
from relfit.tensor.columns.rows import Rows
from relfit.tensor.types import Array, Shape, UnsupportedError

Kernels = Callable[..., list[Any]]


def layout(value: Any, node: Node) -> Hashable:
    """All that a trace assumes of a value. Floats may change, but no other numbers."""
    if node.rank:
        return _tensor_layout(value)
    return len(value) if node.is_real and value.nulls is None else interned(value)


def _tensor_layout(column: Tensors) -> Hashable:
    store = column.store
    if type(store) is Products and store.is_pending:
        sides = map(_tensor_layout, store.sides)
        return (
            None if column.rows is None else interned(column.rows),
            store.layouts,
            store.members,
            *sides,
        )
    return column.layout


def _parts(column: Any) -> list[Operand]:
    """The columns whose blocks a trace takes for this one."""
    if type(getattr(column, "store", None)) is Products and column.store.is_pending:
        return [part for side in column.store.sides for part in _parts(side)]
    return [column]


class _StoreOfSlots(NamedTuple):
    slots: list[int]
    shapes: Sequence[Shape]
    shape: Shape | None
    owned: bool


class Replay:
    """The calls that `kernels` makes for values with these layouts, if `spare` are to spare."""

    def __init__(
        self,
        kernels: Kernels,
        nodes: Sequence[Node],
        values: Sequence[Any],
        spare: Sequence[int],
        lazy: Set[int],
    ):
        tracer, inputs = Tracer(), list[Operand]()
        self._inputs = [
            k for k, x in enumerate(nodes) if x.rank or (x.is_real and values[k].nulls is None)
        ]
        given = list(values)
        for k in self._inputs:
            given[k] = _symbolic(tracer, values[k], nodes[k].type, inputs)
        stores = [part.store for part in inputs if isinstance(part, Tensors)]
        held = set(stores) - {given[k].store for k in spare}
        try:
            results = kernels(tracer, (), (), *given)
            results = settle(tracer, results, lambda x: x.owned and x not in held, (), lazy)
        except UnsupportedError:
            raise UntraceableError from None
        self._shared = [
            k for k, x in enumerate(inputs) if isinstance(x, Tensors) and not x.store.owned
        ]
        self._stores: list[_StoreOfSlots] = []
        self._numbered: dict[Store, int] = {}
        self._needed: set[int] = set()
        self._has_numbers = False
        self._outputs = list(map(self._builder, results))
        self._numbered.clear()
        self._trace = tracer.finish(self._needed)

    def _builder(self, value: Any) -> Callable[[Backend, list[Store], list[Any]], Any]:
        """What makes an output, from the back end, the stores and the slots."""
        if isinstance(value, Symbols):
            slots, dtype = [symbol.slot for symbol in value.items()], value.dtype
            self._needed.update(slots)
            self._has_numbers = True
            return lambda _, stores, found: Numbers(np.array([found[k] for k in slots], dtype))
        if not isinstance(value, Tensors):
            return lambda *_: value
        store, rows = value.store, value.rows
        if isinstance(store, Products) and store.is_pending:
            left, right = map(self._builder, store.sides)
            rest = store.layouts, store.members, store.shapes
            return lambda *x: Tensors(Products(x[0].multiply, left(*x), right(*x), *rest), rows)
        if not isinstance(store.data, list):
            raise UntraceableError
        if store not in self._numbered:
            self._numbered[store] = len(self._stores)
            slots = [symbol.slot for symbol in store.data]
            self._needed.update(slots)
            self._stores.append(_StoreOfSlots(slots, store.shapes, store.shape, store.owned))
        number = self._numbered[store]
        return lambda _, stores, found: Tensors(stores[number], rows)

    def run(self, backend: Backend, values: Sequence[Any], backlog: "Backlog") -> list[Any]:
        """The outputs. Their tensors may be computed later, when the backlog runs."""
        parts = [part for k in self._inputs for part in _parts(values[k])]
        for k in self._shared:
            parts[k].store.owned = False  # type: ignore[union-attr]
        stores: list[Store] = [_Promised(each, backlog) for each in self._stores]
        backlog.add(self, parts, stores)
        slots = backlog.run() if self._has_numbers or self._trace.may_fail else []
        return [build(backend, stores, slots) for build in self._outputs]

    def fill(self, parts: Sequence[Operand], stores: Sequence[Store]) -> list[Any]:
        slots = self._trace.run([block for part in parts for block in part.items()])
        for store, each in zip(stores, self._stores, strict=True):
            store._data = [slots[k] for k in each.slots]
        return slots


def _symbolic(tracer: Tracer, column: Any, kind: str, inputs: list[Operand]) -> Any:
    """The same column with a symbol for each block. It is added to `inputs`, or its parts are."""
    if isinstance(column, Numbers):
        inputs.append(
            Symbols([tracer.symbol((), float) for _ in range(len(column))], column.values.dtype)
        )
        return inputs[-1]
    store, rows = column.store, column.rows
    if type(store) is Products and store.is_pending:
        left, right = (_symbolic(tracer, side, kind, inputs) for side in store.sides)
        products = Products(
            tracer.multiply, left, right, store.layouts, store.members, store.shapes
        )
        return Tensors(products, rows)
    dtype = np.float32 if "FLOAT" in kind else np.float64
    symbols = [tracer.symbol(shape, dtype) for shape in column.shapes()]
    firsts: dict[int, int] = {}
    for row, source in enumerate(column.index.tolist()):
        if source >= 0:
            firsts.setdefault(source, row)
    places = {source: place for place, source in enumerate(firsts)}
    index = np.array([places.get(source, -1) for source in column.index.tolist()], np.intp)
    whole = Tensors(Store([symbols[row] for row in firsts.values()]))
    inputs.append(whole if len(firsts) == len(symbols) else whole.take(Rows.checked(index)))
    return inputs[-1]


class Backlog:
    """The replays of a frame, put off so that they run back to back.

    A GEMM empties the processor's caches, after which Python runs about three times slower. So a
    frame's bookkeeping is done in one stretch, on promises of tensors, and its kernels in another.
    """

    def __init__(self) -> None:
        self._waiting: deque[tuple[Replay, Sequence[Operand], Sequence[Store]]] = deque()

    def add(self, replay: Replay, parts: Sequence[Operand], stores: Sequence[Store]) -> None:
        self._waiting.append((replay, parts, stores))

    def clear(self) -> None:
        self._waiting.clear()

    def run(self) -> list[Any]:
        """Gives the slots of the last."""
        slots: list[Any] = []
        while self._waiting:
            replay, parts, stores = self._waiting.popleft()
            slots = []  # The earlier ones' memory is free for this one.
            slots = replay.fill(parts, stores)
        return slots


class _Promised(LazyStore):
    def __init__(self, template: _StoreOfSlots, backlog: Backlog):
        self._count, self._backlog = len(template.slots), backlog
        _, self.shapes, self.shape, self.owned = template

    def _computed(self) -> Array | list[Block]:
        self._backlog.run()
        data: list[Block] = vars(self)["_data"]
        return data
