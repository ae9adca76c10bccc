"""X b, X'r and X'WX for one block of rows, without building dummy columns."""

from collections.abc import Iterator
from functools import cached_property
from importlib import import_module
from itertools import combinations_with_replacement
from types import ModuleType
from typing import Any, Literal

import numpy as np

from relfit.arrays import Floats, Indices
from relfit.formula import Block, BlockLayout
from relfit.regression.matrix import numpy_kernels
from relfit.regression.matrix.rows import with_offset

NUMBA_MIN_ROWS = 50_000
_BLAS_MIN_COLUMNS = 256
_MAX_MAPPED_COLUMNS = 1_000

Curvature = Literal["diagonal", "full"] | None


class MatrixOperator:
    """Products with a model matrix X that has this layout.

    Workers compute on *packed* vectors, which have a position for each row of `Block.values` and
    each cell of each slot. The driver packs coefficients, and unpacks the summed results.
    """

    def __init__(self, layout: BlockLayout, *, rows: int):
        self.layout = layout
        self.compiled = rows >= NUMBA_MIN_ROWS
        self._numeric = len(layout.dense)
        sizes = [slot.cells for slot in layout.slots]
        self._cells = sum(sizes)
        starts = np.cumsum([0, *sizes])
        self._slots = np.array(
            [(s.code, s.value, starts[i], sizes[i]) for i, s in enumerate(layout.slots)], np.intp
        ).reshape(-1, 4)
        self.positions = self._numeric + self._cells
        self.pack, self.unpack = layout.pack, layout.unpack

    def unpack_moments(self, moments: Floats) -> Floats:
        """(2, positions) to (2, columns)."""
        return np.array([self.unpack(moments[0]), self.unpack(moments[1], power=2)])

    def matvec(self, block: Block, packed: Floats) -> Floats:
        """X b for each row b of `packed`: (k, positions) to (k, rows)."""
        eta = packed[:, : self._numeric] @ block.values[: self._numeric]
        self.add_cells(eta, block, packed)
        return eta

    def add_cells(self, eta: Floats, block: Block, packed: Floats) -> None:
        """Add the factors' part of `matvec` to `eta`."""
        if self._cells:
            tables = np.ascontiguousarray(packed[:, self._numeric :])
            self._kernels.gather(eta, tables, block.values, block.codes, self._slots)

    def eta(self, block: Block, packed: Floats) -> Floats:
        """The linear predictors X b + offset: (k, positions) to (k, rows)."""
        return with_offset(block, self.matvec(block, packed))

    def transpose_matvec(self, block: Block, rows: Floats) -> Floats:
        """X'r for each row r of `rows`: (k, rows) to (k, positions)."""
        return np.hstack([rows @ block.values[: self._numeric].T, self.cell_sums(block, rows)])

    def cell_sums(self, block: Block, rows: Floats) -> Floats:
        """The factors' part of `transpose_matvec`: (k, cells)."""
        tables = np.zeros((len(rows), self._cells))
        if self._cells:
            self._kernels.scatter(tables, rows, block.values, block.codes, self._slots)
        return tables

    def moments(self, block: Block, weights: Floats) -> Floats:
        """Σ w x and Σ w x² of each position: (2, positions)."""
        dense, cells = np.zeros((2, self._numeric)), np.zeros((2, self._cells))
        self._kernels.moments(dense, cells, weights, block.values, block.codes, self._slots)
        return np.hstack([dense, cells])

    def moments_from_gram(self, gram: Floats) -> Floats:
        """`moments`, read from a packed X'WX. It relies on `Block.values[0]` being all ones."""
        dense, mixed, paired = self._split(gram)
        diagonals = [
            paired[at : at + self._slots[a, 3]] for a, b, at, _ in self._pairs[0] if a == b
        ]
        return np.array(
            [np.append(dense[0], mixed[:, 0]), np.concatenate([dense.diagonal(), *diagonals])]
        )

    def entries(self, block: Block) -> Iterator[tuple[Indices, Floats]]:
        """X's entries as (positions, values), each (rows,), for each numeric column and slot."""
        for position in range(self._numeric):
            yield np.full(len(block), position), block.values[position]
        yield from self.slot_entries(block)

    def slot_entries(self, block: Block) -> Iterator[tuple[Indices, Floats]]:
        for code, value, first, _ in self._slots:
            yield self._numeric + first + block.codes[code], block.values[value]

    def sparse(self, block: Block) -> Any:
        """The block as a sparse array, (rows, positions)."""
        from scipy import sparse

        positions, values = (np.column_stack(x) for x in zip(*self.entries(block), strict=True))
        starts = np.arange(len(block) + 1) * values.shape[1]
        shape = len(block), self.positions
        return sparse.csr_array((values.ravel(), positions.ravel(), starts), shape=shape)

    @cached_property
    def gram_size(self) -> int:
        """How many numbers a packed X'WX holds."""
        return self._numeric * self.positions + self._pairs[1]

    def sandwich(
        self, block: Block, weights: Floats, out: Floats, scores: Floats | None = None
    ) -> Floats:
        """Add X'WX to the packed `out`. Returns X' `scores`, which the same read gives, or 0."""
        # Summing a block apart keeps the rounding error from growing with the table's length.
        part = np.zeros_like(out) if len(out) < 16 * len(block) else out
        dense, mixed, paired = self._split(part)
        values, score = block.values[: self._numeric], np.zeros(self.positions)
        scores = np.empty(0) if scores is None else scores
        if self.compiled and self._numeric >= _BLAS_MIN_COLUMNS:
            numpy_kernels.dense_sandwich(dense, weights, values)
            dense = dense[:0]
        if len(dense) or self._cells:
            layout = block.codes, self._slots, self._pairs[0]
            self._kernels.sandwich(dense, mixed, paired, score, weights, scores, values, *layout)
        elif len(scores):
            score += values @ scores
        if part is not out:
            out += part
        return score

    def zero_curvature(self, kind: Curvature) -> Floats:
        if kind == "diagonal":
            return np.zeros((2, self.positions))
        return np.zeros(self.gram_size if kind else 0)

    def add_curvature(self, kind: Curvature, out: Floats, block: Block, weights: Floats) -> None:
        """Add a packed X'WX, or for its diagonal the `moments`. Weights may be negative."""
        if kind == "full" and weights.min() < 0:
            # The kernels take the weights' square roots.
            negative = np.zeros_like(out)
            self.sandwich(block, np.maximum(weights, 0), out)
            self.sandwich(block, np.maximum(-weights, 0), negative)
            out -= negative
        elif kind == "full":
            self.sandwich(block, weights, out)
        elif kind == "diagonal":
            out += self.moments(block, weights)

    def unpack_curvature(self, kind: Curvature, packed: Floats) -> Floats:
        return self.unpack_gram(packed) if kind == "full" else self.unpack_moments(packed)

    def unpack_gram(self, gram: Floats) -> Floats:
        """A packed X'WX as a symmetric matrix."""
        is_picked = all(slot.contrasts is None for slot in self.layout.slots)
        if not is_picked or not self._cells or self.layout.width > _MAX_MAPPED_COLUMNS:
            return self._unpack_by_block(gram)
        return np.append(0, gram).take(self._gram_places)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_gram_places"}

    @cached_property
    def _gram_places(self) -> Indices:
        """Where each entry stands in a packed X'WX, from 1; or 0 if it is always zero."""
        return self._unpack_by_block(np.arange(1.0, self.gram_size + 1)).astype(np.intp)

    def _unpack_by_block(self, gram: Floats) -> Floats:
        dense, mixed, paired = self._split(gram)
        full = np.zeros((self.layout.width, self.layout.width))

        def put(rows: Indices, columns: Indices, sums: Floats) -> None:
            has_row, has_column = rows >= 0, columns >= 0
            sums = sums[has_row][:, has_column]
            rows, columns = rows[has_row, None], columns[has_column]
            full[rows, columns] = sums
            full[columns[:, None], rows.T] = sums.T

        put(self.layout.dense, self.layout.dense, dense)
        for slot, (_, _, first, cells) in zip(self.layout.slots, self._slots, strict=True):
            put(slot.columns, self.layout.dense, slot.by_column(mixed[first : first + cells]))
        for a, b, start, stride in self._pairs[0]:
            left, right = self.layout.slots[a], self.layout.slots[b]
            sums = paired[start : start + left.cells * (stride or 1)]
            if stride:
                by_left = left.by_column(sums.reshape(-1, stride))
                put(left.columns, right.columns, right.by_column(by_left.T).T)
            elif left.contrasts is None and right.contrasts is None:
                both = (left.columns >= 0) & (right.columns >= 0)
                rows, columns = left.columns[both], right.columns[both]
                full[rows, columns] = full[columns, rows] = sums[both]
            else:
                from scipy import sparse

                by_left = left.by_column(sparse.diags_array(sums, format="csr"))
                put(left.columns, right.columns, right.by_column(by_left.T).T.toarray())
        return full

    def _split(self, gram: Floats) -> tuple[Floats, Floats, Floats]:
        end = self._numeric * self.positions
        by_numeric = gram[:end].reshape(-1, self._numeric)
        return by_numeric[: self._numeric], by_numeric[self._numeric :], gram[end:]

    @cached_property
    def _pairs(self) -> tuple[Indices, int]:
        """The kernels' `pairs`, and the length of their `paired`."""
        pairs, size = [], 0
        for (a, left), (b, right) in combinations_with_replacement(enumerate(self.layout.slots), 2):
            # Two slots of one factor share rows only in the same cell: a diagonal block.
            stride = 0 if left.code == right.code else right.cells
            pairs.append((a, b, size, stride))
            size += left.cells * (stride or 1)
        return np.array(pairs, np.intp).reshape(-1, 4), size

    @property
    def _kernels(self) -> ModuleType:
        return import_module(".numba_kernels", __package__) if self.compiled else numpy_kernels
