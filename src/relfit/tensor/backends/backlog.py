"""Replays that are put off, so that those of a frame run back to back."""

from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from relfit.tensor.backends.lazy import LazyStore
from relfit.tensor.backends.tracing import Trace, Tracer
from relfit.tensor.columns.column import Block, Numbers, Operand, Store
from relfit.tensor.types import Array, Shape


class SlotStore(NamedTuple):
    """A store whose blocks a trace will leave in these slots."""

    slots: list[int]
    shapes: Sequence[Shape]
    shape: Shape | None
    owned: bool


class Backlog:
    """A GEMM empties the processor's caches, after which Python runs about three times slower.

    So a frame's bookkeeping is done in one stretch, on promises of tensors, and its kernels in
    another.
    """

    def __init__(self) -> None:
        self._waiting: deque[tuple[Trace, Sequence[Operand], Sequence[_Promised]]] = deque()

    def takes(self, store: Store) -> bool:
        """Whether a trace can read these blocks."""
        return not store.is_remote

    def tracer(self) -> Tracer:
        return Tracer()

    def add(
        self, trace: Trace, inputs: Sequence[Operand], outputs: Sequence[SlotStore]
    ) -> Sequence[Store]:
        """Gives the outputs. To read one runs the backlog."""
        stores = [_Promised(each, self) for each in outputs]
        self._waiting.append((trace, inputs, stores))
        return stores

    def numbers(self, store: Store, dtype: Any) -> Numbers:
        """The column of an output whose blocks are numbers."""
        return Numbers(np.array(store.data, dtype))

    def clear(self) -> None:
        self._waiting.clear()

    def run(self) -> None:
        while self._waiting:
            _fill(*self._waiting.popleft())


def _fill(trace: Trace, inputs: Sequence[Operand], stores: "Sequence[_Promised]") -> None:
    slots = trace.run([block for column in inputs for block in column.items()])
    for store in stores:
        store._data = [slots[k] for k in store.slots]


class _Promised(LazyStore):
    def __init__(self, template: SlotStore, backlog: Backlog):
        self._count, self._backlog = len(template.slots), backlog
        self.slots, self.shapes, self.shape, self.owned = template

    def _computed(self) -> Array | list[Block]:
        self._backlog.run()
        data: list[Block] = vars(self)["_data"]
        return data
