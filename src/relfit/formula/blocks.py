"""Rows of a model matrix, with factors kept as codes and no dummy columns."""

from dataclasses import dataclass

import numpy as np

from relfit.arrays import Codes, Floats, Indices


@dataclass(frozen=True)
class Block:
    """A run of n complete rows. Arrays are C-contiguous and writable."""

    values: Floats
    """(v, n): the numeric columns, and the numbers that multiply factors. Row 0 is all ones."""
    codes: Codes
    """(c, n): for each factor, or combination of factors, the cell that a row falls in."""
    response: Floats
    """(r, n): r is 2 for `cbind`, 0 without a response. A factor gives its code, a logical 0/1."""
    offset: Floats | None = None
    weights: Floats | None = None
    groups: Codes | None = None
    """The code of a grouping column, such as a fold or a cluster."""
    start: int = 0
    """How many complete rows of the table come before this block."""
    copies: Codes | None = None
    """If counted: for the first of some equal rows, how many they are; 0 for the others."""

    def __len__(self) -> int:
        return int(self.values.shape[1])

    def magnitudes(self) -> Floats:
        """The largest absolute value in each row of `values`, and then in response and offset."""
        rest = [x for x in (self.response, self.offset) if x is not None]
        last = max(max(x.max(initial=0), -x.min(initial=0)) for x in rest)
        return np.append(np.maximum(self.values.max(axis=1), -self.values.min(axis=1)), last)


@dataclass(frozen=True)
class Slot:
    """The indicator columns of a term with factors: each row has a value in one at most.

    Row i holds `block.values[value, i]` in column `columns[block.codes[code, i]]`. A cell that
    has no column, such as a reference level, has -1 there.
    """

    code: int
    value: int
    columns: Indices


@dataclass(frozen=True)
class BlockLayout:
    """Where the parts of a block stand among the `width` columns of the model matrix."""

    width: int
    dense: Indices
    """The column of each row of `block.values`; -1 for a row that only slots use."""
    slots: tuple[Slot, ...]

    def matrix(self, block: Block) -> Floats:
        """The block as R's dense model matrix, (n, width)."""
        # Column -1 is a spare one, which takes whatever has no column.
        matrix = np.zeros((len(block), self.width + 1))
        matrix[:, self.dense] = block.values.T
        rows = np.arange(len(block))
        for slot in self.slots:
            matrix[rows, slot.columns[block.codes[slot.code]]] = block.values[slot.value]
        return matrix[:, :-1]
