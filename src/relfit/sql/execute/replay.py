"""A cache of a rule's kernel calls, by the rows and the shapes that they were traced for."""

from collections.abc import Callable, Hashable, Sequence, Set
from typing import Any, TypeGuard

import numpy as np

from relfit.sql.execute.memo import interned
from relfit.sql.execute.tensors import settle
from relfit.sql.plan.nodes import Node
from relfit.tensor.backends.backlog import Backlog, SlotStore
from relfit.tensor.backends.base import Backend
from relfit.tensor.backends.lazy import Products
from relfit.tensor.backends.tracing import Symbols, Tracer, UntraceableError
from relfit.tensor.columns.column import Numbers, Operand, Store, Tensors
from relfit.tensor.columns.rows import Rows
from relfit.tensor.types import UnsupportedError

Kernels = Callable[..., list[Any]]


def layout(value: Any, node: Node) -> Hashable:
    """All that a trace assumes of a value. Floats may change, but no other numbers."""
    if node.rank:
        return _tensor_layout(value)
    return len(value) if node.is_real and value.nulls is None else interned(value)


def _is_product(store: Store) -> TypeGuard[Products]:
    return store.is_product and store.is_pending


def _tensor_layout(column: Tensors) -> Hashable:
    store = column.store
    if _is_product(store):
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
    if isinstance(column, Tensors) and _is_product(column.store):
        return [part for side in column.store.sides for part in _parts(side)]
    return [column]


class Replay:
    """The calls that `kernels` makes for values with these layouts, if `spare` are to spare."""

    def __init__(
        self,
        tracer: Tracer,
        kernels: Kernels,
        nodes: Sequence[Node],
        values: Sequence[Any],
        spare: Sequence[int],
        lazy: Set[int],
    ):
        inputs = list[Operand]()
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
        self._stores: list[SlotStore] = []
        self._numbered: dict[Store, int] = {}
        self._outputs = list(map(self._builder, results))
        self._numbered.clear()
        self._trace = tracer.finish({slot for store in self._stores for slot in store.slots})

    def _builder(self, value: Any) -> Callable[[Backend, Backlog, Sequence[Store]], Any]:
        """What makes an output from the trace's stores."""
        if isinstance(value, Symbols):
            slots, dtype = [symbol.slot for symbol in value.items()], value.dtype
            self._stores.append(SlotStore(slots, [()] * len(slots), (), False))
            place = len(self._stores) - 1
            return lambda _, backlog, stores: backlog.numbers(stores[place], dtype)
        if not isinstance(value, Tensors):
            return lambda *_: value
        store, rows = value.store, value.rows
        if _is_product(store):
            left, right = map(self._builder, store.sides)
            rest = store.layouts, store.members, store.shapes
            return lambda *x: Tensors(x[0].products(left(*x), right(*x), *rest), rows)
        if not isinstance(store.data, list):
            raise UntraceableError
        if store not in self._numbered:
            self._numbered[store] = len(self._stores)
            slots = [symbol.slot for symbol in store.data]
            self._stores.append(SlotStore(slots, store.shapes, store.shape, store.owned))
        number = self._numbered[store]
        return lambda _, backlog, stores: Tensors(stores[number], rows)

    def run(self, backend: Backend, values: Sequence[Any], backlog: Backlog) -> list[Any]:
        """The outputs. Their tensors may be computed later, when the backlog runs."""
        parts = [part for k in self._inputs for part in _parts(values[k])]
        for k in self._shared:
            parts[k].store.owned = False  # type: ignore[union-attr]
        stores = backlog.add(self._trace, parts, self._stores)
        if self._trace.may_fail:
            backlog.run()
        return [build(backend, backlog, stores) for build in self._outputs]


def _symbolic(tracer: Tracer, column: Any, kind: str, inputs: list[Operand]) -> Any:
    """The same column with a symbol for each block. It is added to `inputs`, or its parts are."""
    if isinstance(column, Numbers):
        inputs.append(Symbols([tracer.symbol((), float) for _ in range(len(column))], column.dtype))
        return inputs[-1]
    store, rows = column.store, column.rows
    if _is_product(store):
        left, right = (_symbolic(tracer, side, kind, inputs) for side in store.sides)
        products = tracer.products(left, right, store.layouts, store.members, store.shapes)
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
