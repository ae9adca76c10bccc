"""`base + scale * change`, written over the base when nothing else will read it."""

from dataclasses import dataclass

import numpy as np

from relfit.tensor.columns.column import FEW_ROWS, WORTH_COMPILING, Store, Tensors, is_small
from relfit.tensor.columns.rows import Rows
from relfit.tensor.cpu.blas import axpy
from relfit.tensor.deferred import Products, Scattered
from relfit.tensor.types import Array, Shape


@dataclass
class Update:
    """A checked update that has yet to be applied. Rows of `base` outside `rows` stay as they are.

    `change` and `scales` have an entry for each of `rows`.
    """

    base: Tensors
    rows: Rows
    change: Tensors
    scales: Array
    stacked: bool

    @classmethod
    def checked(cls, base: Tensors, rows: Rows, change: Tensors, scales: Array) -> "Update | None":
        """None if the shapes differ."""
        stack = base.store.stack() if len(base) > FEW_ROWS else None
        if stack is not None and is_small(stack.shape[1:]):
            alike = not len(rows) or _common_shape(change.store) == stack.shape[1:]
            return cls(base, rows, change, scales, True) if alike else None
        shapes = [item.shape for item in base.take(rows).items()]
        if isinstance(change.store, Products):
            found = [change.store.shapes[row] for row in change.index.tolist()]
        else:
            found = [item.shape for item in change.items()]
        return cls(base, rows, change, scales, False) if shapes == found else None

    def apply(self, overwrite: bool) -> Tensors:
        return self._on_stack(overwrite) if self.stacked else self._on_blocks(overwrite)

    def _on_blocks(self, overwrite: bool) -> Tensors:
        blocks, store = self.base.items(), self.change.store
        if not (overwrite and self.base.is_distinct):
            blocks = [block.copy() for block in blocks]
        changes = zip(
            self.rows.listed, self.change.index.tolist(), self.scales.tolist(), strict=True
        )
        for row, source, scale in changes:
            if isinstance(store, Products) and store.is_pending:
                store.add(source, blocks[row], scale)
            else:
                axpy(store.data[source], blocks[row], scale)
        return Tensors(Store(blocks))

    def _on_stack(self, overwrite: bool) -> Tensors:
        stack = self.base.stack()
        assert stack is not None
        if self.base.rows is None and not overwrite:
            stack = stack.copy()
        if len(self.rows):
            self._add(stack.reshape(len(stack), -1), self.scales.astype(stack.dtype))
        return Tensors(Store(stack))

    def _add(self, target: Array, scales: Array) -> None:
        store, picks, rows = self.change.store, self.change.index, self.rows.index
        if isinstance(store, Scattered) and store.is_pending and Rows(picks).distinct:
            places, factors = np.full(len(store), -1), np.zeros(len(store), target.dtype)
            places[picks], factors[picks] = rows, scales
            store.add(target, places, factors)
            return
        stack = store.stack()
        assert stack is not None
        source = stack.reshape(len(stack), -1)
        if len(rows) * target.shape[1] < WORTH_COMPILING:
            target[rows] += scales[:, None] * source[picks]
        else:
            from relfit.tensor.cpu.compiled import add_rows

            add_rows(target, rows, source, picks, scales)


def _common_shape(store: Store) -> Shape | None:
    if isinstance(store, Scattered):
        return store.shape[1:]
    stack = store.stack()
    return None if stack is None else stack.shape[1:]
