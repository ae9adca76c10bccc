"""X b, X'r and X'WX for one block, with no dummy columns."""

import importlib
from collections.abc import Iterator
from functools import cached_property
from itertools import combinations_with_replacement
from types import ModuleType

import numpy as np

from relfit.arrays import Floats, Indices
from relfit.formula.blocks import Block, BlockLayout
from relfit.regression.matrix import plain

COMPILED_FROM_ROWS = 50_000
_BLAS_FROM_COLUMNS = 64


class Products:
    """The products of a model matrix that has this layout.

    Workers compute in a *packed* form, which has a place for every row of `Block.values` and
    every cell of every slot. The driver packs coefficients, and unpacks the summed results.
    """

    def __init__(self, layout: BlockLayout, *, rows: int):
        self.layout = layout
        self.compiled = rows >= COMPILED_FROM_ROWS
        self._numeric = len(layout.dense)
        sizes = [len(slot.columns) for slot in layout.slots]
        self._cells = sum(sizes)
        firsts = np.cumsum([0, *sizes])
        self._slots = np.array(
            [(s.code, s.value, firsts[i], sizes[i]) for i, s in enumerate(layout.slots)], np.intp
        ).reshape(-1, 4)
        self.columns = np.concatenate([layout.dense, *(slot.columns for slot in layout.slots)])
        """The column that each packed place stands for, or -1."""

    def pack(self, beta: Floats) -> Floats:
        """(..., columns) to (..., places)."""
        padded = np.concatenate([beta, np.zeros((*beta.shape[:-1], 1))], axis=-1)
        return padded.take(self.columns, axis=-1)

    def unpack(self, packed: Floats) -> Floats:
        """(..., places) to (..., columns)."""
        padded = np.zeros((*packed.shape[:-1], self.layout.width + 1))
        padded[..., self.columns] = packed
        return padded[..., :-1]

    def times(self, block: Block, packed: Floats) -> Floats:
        """X b for each row b of `packed`: (k, places) to (k, rows)."""
        eta = packed[:, : self._numeric] @ block.values[: self._numeric]
        if self._cells:
            tables = np.ascontiguousarray(packed[:, self._numeric :])
            self._kernels.gather(eta, tables, block.values, block.codes, self._slots)
        return eta

    def transposed_times(self, block: Block, rows: Floats) -> Floats:
        """X'r for each row r of `rows`: (k, rows) to (k, places)."""
        tables = np.zeros((len(rows), self._cells))
        if self._cells:
            self._kernels.scatter(tables, rows, block.values, block.codes, self._slots)
        return np.hstack([rows @ block.values[: self._numeric].T, tables])

    def moments(self, block: Block, weights: Floats) -> Floats:
        """Σ w x and Σ w x² of each place: (2, places)."""
        dense, cells = np.zeros((2, self._numeric)), np.zeros((2, self._cells))
        self._kernels.moments(dense, cells, weights, block.values, block.codes, self._slots)
        return np.hstack([dense, cells])

    def moments_in(self, gram: Floats) -> Floats:
        """The same, read from a packed X'WX, given that the first row of values is all ones."""
        dense, mixed, paired = self._split(gram)
        own = [paired[at : at + self._slots[a, 3]] for a, b, at, _ in self._pairs[0] if a == b]
        return np.array(
            [np.append(dense[0], mixed[:, 0]), np.concatenate([dense.diagonal(), *own])]
        )

    def entries(self, block: Block) -> Iterator[tuple[Indices, Floats]]:
        """For each numeric row and each slot, the place and the value that every row has."""
        for place in range(self._numeric):
            yield np.full(len(block), place), block.values[place]
        for code, value, first, _ in self._slots:
            yield self._numeric + first + block.codes[code], block.values[value]

    @cached_property
    def gram_size(self) -> int:
        """How many numbers a packed X'WX holds."""
        return self._numeric * len(self.columns) + self._pairs[1]

    def add_gram(
        self, gram: Floats, block: Block, weights: Floats, scores: Floats | None = None
    ) -> Floats:
        """Add the block's X'WX to a packed one. Gives X'r for r = `scores`, at little more cost."""
        # Summing a block apart keeps the rounding error from growing with the table's length.
        part = np.zeros_like(gram) if len(gram) < 16 * len(block) else gram
        dense, mixed, paired = self._split(part)
        values, score = block.values[: self._numeric], np.zeros(len(self.columns))
        given = weights if scores is None else scores
        if self._numeric >= _BLAS_FROM_COLUMNS:
            plain.square(dense, weights, values)
            dense = dense[:0]
        if len(dense) or self._cells:
            layout = block.codes, self._slots, self._pairs[0]
            self._kernels.gram(dense, mixed, paired, score, weights, given, values, *layout)
        elif scores is not None:
            score += values @ scores
        if part is not gram:
            gram += part
        return score

    def unpack_gram(self, gram: Floats) -> Floats:
        """A packed X'WX as a symmetric matrix."""
        dense, mixed, paired = self._split(gram)
        full = np.zeros((self.layout.width, self.layout.width))

        def put(rows: Indices, columns: Indices, numbers: Floats) -> None:
            numbers = numbers[np.ix_(rows >= 0, columns >= 0)]
            rows, columns = rows[rows >= 0], columns[columns >= 0]
            full[np.ix_(rows, columns)] = numbers
            full[np.ix_(columns, rows)] = numbers.T

        put(self.columns[self._numeric :], self.layout.dense, mixed)
        put(self.layout.dense, self.layout.dense, dense)
        for a, b, start, stride in self._pairs[0]:
            left, right = self.layout.slots[a].columns, self.layout.slots[b].columns
            if stride:
                put(left, right, paired[start : start + len(left) * stride].reshape(-1, stride))
            else:
                both = (left >= 0) & (right >= 0)
                numbers = paired[start : start + len(left)][both]
                full[left[both], right[both]] = full[right[both], left[both]] = numbers
        return full

    def _split(self, gram: Floats) -> tuple[Floats, Floats, Floats]:
        end = self._numeric * len(self.columns)
        by_numeric = gram[:end].reshape(-1, self._numeric)
        return by_numeric[: self._numeric], by_numeric[self._numeric :], gram[end:]

    @cached_property
    def _pairs(self) -> tuple[Indices, int]:
        """Where each pair of slots keeps its sums, and how many sums there are."""
        pairs, size = [], 0
        for (a, left), (b, right) in combinations_with_replacement(enumerate(self.layout.slots), 2):
            # Slots of one factor meet on the diagonal only.
            stride = 0 if left.code == right.code else len(right.columns)
            pairs.append((a, b, size, stride))
            size += len(left.columns) * (stride or 1)
        return np.array(pairs, np.intp).reshape(-1, 4), size

    @property
    def _kernels(self) -> ModuleType:
        return importlib.import_module(".compiled" if self.compiled else ".plain", __package__)
