"""Rows of a model matrix, with factors kept as codes and no dummy columns."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from relfit.arrays import Codes, Floats, Indices


@dataclass(frozen=True)
class Block:
    """A run of n complete rows. Arrays are C-contiguous and writable."""

    values: Floats
    """(v, n): the numeric columns, and the numbers that multiply factors. Row 0 is all ones."""
    codes: Codes
    """(c, n): for each factor, or combination of factors, the cell that a row falls in.

    `Design.code_rows` says which rows belong to groupings, such as absorbed effects."""
    response: Floats
    """(r, n): r is 2 for `cbind`, 0 without a response. A factor gives its code, a logical 0/1."""
    offset: Floats | None = None
    """(n,); or (classes, n), where `ModelSpec.classes` allows it."""
    weights: Floats | None = None
    groups: Codes | None = None
    """The code of a grouping column, such as a fold or a cluster: (n,), or (m, n) for several."""
    start: int = 0
    """How many complete rows of the table come before this block."""
    copies: Codes | None = None
    """If counted: for the first of some equal rows, how many they are; 0 for the others."""

    def __len__(self) -> int:
        return int(self.values.shape[1])

    def extremes(self, known: Floats | None = None) -> Floats:
        """(2, v + 1): the least and most in each row of `values`, then in response and offset.

        Those of `known`, (2, v), that are not NaN are taken as they are.
        """
        found = np.full((2, len(self.values)), np.nan) if known is None else known.copy()
        for row in np.flatnonzero(np.isnan(found[0])):
            found[:, row] = self.values[row].min(), self.values[row].max()
        rest = [x for x in (self.response, self.offset) if x is not None]
        ends = min(x.min(initial=0) for x in rest), max(x.max(initial=0) for x in rest)
        return np.column_stack([found, ends])

    def magnitudes(self) -> Floats:
        """The largest absolute value in each column of `extremes`."""
        return np.asarray(abs(self.extremes()).max(axis=0))


@dataclass(frozen=True)
class Slot:
    """The columns that a term with factors makes of one number: z C, for z the cells' indicators.

    Row i has the number `block.values[value, i]`, in the cell `block.codes[code, i]`.
    """

    code: int
    value: int
    columns: Indices
    """Without `contrasts`, each cell's column: -1 if it has none, as a reference level."""
    contrasts: Any = None
    """C, as a sparse array (cells, columns), unless it only picks among the indicators."""

    @property
    def cells(self) -> int:
        return len(self.columns) if self.contrasts is None else int(self.contrasts.shape[0])

    @property
    def is_indicator(self) -> bool:
        """Whether its columns hold only zeros and ones, by construction."""
        return self.value == 0 and self.contrasts is None

    def by_cell(self, beta: Floats) -> Floats:
        """C beta: each cell's coefficient, (..., cells). `beta` has a last 0, for column -1."""
        own = beta.take(self.columns, axis=-1)
        return own if self.contrasts is None else _times(own, self.contrasts.T)

    def by_column(self, sums: Any) -> Any:
        """C' sums: from a row for each cell to a row for each of `columns`."""
        return sums if self.contrasts is None else self.contrasts.T @ sums


@dataclass(frozen=True)
class BlockLayout:
    """Where the parts of a block stand among the `width` columns of the model matrix X.

    Kernels compute with Z, which has a column for each row of `Block.values` and for each cell of
    each slot: its *packed* columns. X = Z M, for a sparse M that holds the contrasts.
    """

    width: int
    dense: Indices
    """The column of each row of `block.values`; -1 for a row that only slots use."""
    slots: tuple[Slot, ...]

    def with_indicators(self, factors: Iterable[tuple[int, int]]) -> Self:
        """Append a column for each level of some factors: (row of `Block.codes`, levels)."""
        width, slots = self.width, list(self.slots)
        for code, levels in factors:
            slots.append(Slot(code, 0, np.arange(width, width := width + levels)))
        return replace(self, width=width, slots=tuple(slots))

    def only(self, columns: Indices) -> Self:
        """The layout of X[:, columns]. They must take all of a slot's columns, or none."""
        renumbered = np.full(self.width + 1, -1)
        renumbered[columns] = np.arange(len(columns))
        slots = [replace(slot, columns=renumbered[slot.columns]) for slot in self.slots]
        kept = tuple(slot for slot in slots if (slot.columns >= 0).any())
        return replace(self, width=len(columns), dense=renumbered[self.dense], slots=kept)

    def packing(self) -> Any:
        """M, as a sparse array (packed columns, columns)."""
        from scipy import sparse

        picks = sparse.eye_array(self.width + 1, self.width, format="csr")
        parts = [picks[self.dense]]
        for slot in self.slots:
            own = picks[slot.columns]
            parts.append(own if slot.contrasts is None else slot.contrasts @ own)
        return sparse.vstack(parts, format="csr")

    def pack(self, beta: Floats) -> Floats:
        """M beta: (..., columns) to (..., packed columns)."""
        padded = np.concatenate([beta, np.zeros((*beta.shape[:-1], 1))], axis=-1)
        parts = [padded.take(self.dense, axis=-1), *(slot.by_cell(padded) for slot in self.slots)]
        return np.concatenate(parts, axis=-1)

    def unpack(self, packed: Floats, power: int = 1) -> Floats:
        """M'v: (..., packed columns) to (..., columns). For sums of squares, `power` is 2."""
        padded = np.zeros((*packed.shape[:-1], self.width + 1))
        start = len(self.dense)
        padded[..., self.dense] = packed[..., :start]
        for slot in self.slots:
            own = packed[..., start : (start := start + slot.cells)]
            mapped = own if slot.contrasts is None else _times(own, slot.contrasts.power(power))
            padded[..., slot.columns] = mapped
        return padded[..., :-1]

    def matrix(self, block: Block) -> Floats:
        """The block as R's dense model matrix, (n, width)."""
        # Column -1 is a spare one, which takes whatever has no column.
        matrix = np.zeros((len(block), self.width + 1))
        matrix[:, self.dense] = block.values.T
        rows = np.arange(len(block))
        for slot in self.slots:
            cells, values = block.codes[slot.code], block.values[slot.value]
            if slot.contrasts is None:
                matrix[rows, slot.columns[cells]] = values
            else:
                matrix[:, slot.columns] = slot.contrasts[cells].toarray() * values[:, None]
        return matrix[:, :-1]


def _times(array: Floats, sparse: Any) -> Floats:
    """The product along the last axis, for any number of axes before it."""
    product: Floats = array.reshape(-1, array.shape[-1]) @ sparse
    return product.reshape(*array.shape[:-1], sparse.shape[1])
