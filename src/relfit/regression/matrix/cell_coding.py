"""Between the coefficients of a wide term and the linear predictor of each of its cells.

The columns of `a * b`, with the intercept, are constant in each cell of a and b, and there is one
for each cell. So the model can be fitted with an effect for each cell, whose block of X'WX is
diagonal, and the coefficients are then differences of a few effects.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from relfit.arrays import Indices, Mask
from relfit.formula import BlockLayout, Design
from relfit.formula.blocks import Slot

_ROUNDING = 1e-9  # Elimination starts from small whole numbers.

_Combination = dict[int, float]


@dataclass(frozen=True)
class CellCoding:
    """k columns of a model matrix, as D T for the indicators D of some cells."""

    columns: Indices
    """In increasing order."""
    to_cells: Any
    """T, sparse (cells, k). A cell that has none of the columns is held at 0."""
    from_cells: Any
    """L, sparse (k, cells), with L T = I."""

    @classmethod
    def of(cls, design: Design, layout: BlockLayout, slot: Slot, present: Mask) -> Self:
        """Of a slot with its margins, if that makes a column for each cell; or else alone.

        A single factor needs the intercept only if its reference level is not among the `present`.
        """
        from scipy import sparse

        margins = _margins(design, layout, slot)
        intercept = np.full(slot.cells, layout.dense[0])
        columns, to_cells = _indicators([slot.columns, intercept, *margins])
        firsts = to_cells.indices[to_cells.indptr[:-1]]
        is_plain = not margins and present[slot.columns < 0].all()
        if is_plain or not np.array_equal(np.sort(firsts), np.arange(slot.cells)):
            columns, to_cells = _indicators([slot.columns])
            return cls(columns, to_cells, to_cells.T.tocsr())
        # With each column beside its first cell, T is I + E for a strictly triangular E. So its
        # inverse is I - E + E² - ..., which ends after a term for each factor.
        term = inverse = sparse.eye_array(slot.cells, format="csr")[firsts]
        lower = inverse @ to_cells - sparse.eye_array(slot.cells)
        while (term := -lower @ term).count_nonzero():
            inverse = inverse + term
        return cls(columns, to_cells, inverse.tocsr())

    @property
    def has_column(self) -> Mask:
        """Of each cell."""
        return np.bincount(self.to_cells.indices, minlength=self.to_cells.shape[0]) > 0

    def without(self, empty: Mask) -> Self:
        """With `from_cells` free of the empty cells, and a row of zeros for each aliased column.

        An empty cell's effect is arbitrary, and so one coefficient can be made 0. As in R, those
        are the last that can be.
        """
        from scipy import sparse

        by_cell, cells = self.from_cells.tocsc(), len(empty)
        counts, kept = np.diff(by_cell.indptr), np.ones(len(self.columns), bool)
        # A cell that is in no reference level enters only its own coefficient.
        kept[by_cell.indices[by_cell.indptr[:-1][empty & (counts == 1)]]] = False
        shared = empty & (counts > 1)
        rows = np.flatnonzero(kept & (abs(self.from_cells) @ shared > 0))[::-1]
        pivots, solved = _eliminate(self.from_cells[rows], set(np.flatnonzero(shared).tolist()))
        kept[rows[pivots]] = False
        entries = [(cell, *entry) for cell, known in solved.items() for entry in known.items()]
        targets, sources, weights = np.reshape(entries, (-1, 3)).T
        fill = sparse.csr_array((weights, (targets.astype(int), sources.astype(int))), (cells,) * 2)
        fill += sparse.diags_array(1.0 - empty)
        from_cells = (sparse.diags_array(1.0 * kept) @ self.from_cells @ fill).tocsr()
        from_cells.data[np.abs(from_cells.data) < _ROUNDING] = 0
        from_cells.eliminate_zeros()
        return replace(self, from_cells=from_cells)


def _margins(design: Design, layout: BlockLayout, slot: Slot) -> list[Indices]:
    """For each other term in only some of the slot's factors, its column in each of the cells."""
    combinations, factors = design.coding.cells.combinations, design.variables.factors
    cells = np.arange(slot.cells)
    levels = {
        factor: cells // stride % len(design.levels[factors[factor]])
        for factor, stride in combinations[slot.code]
    }
    return [
        x.columns[sum(levels[factor] * stride for factor, stride in combinations[x.code])]
        for x in layout.slots
        if x.is_indicator and dict(combinations[x.code]).keys() < levels.keys()
    ]


def _indicators(terms: list[Indices]) -> tuple[Indices, Any]:
    """From each term's column in each cell, or -1: all the columns, and T with sorted indices."""
    from scipy import sparse

    table = np.array(terms)
    columns, places = np.unique(table[table >= 0], return_inverse=True)
    entries = np.ones(len(places)), (np.nonzero(table >= 0)[1], places)
    return columns, sparse.csc_array(entries, (table.shape[1], len(columns))).sorted_indices()


def _eliminate(rows: Any, unknown: set[int]) -> tuple[list[int], dict[int, _Combination]]:
    """Gauss-Jordan elimination: set each sparse row to 0 in turn, while it holds an unknown.

    Returns the rows that did, and each unknown as a combination of the known cells.
    """
    starts, cells, values = rows.indptr.tolist(), rows.indices.tolist(), rows.data.tolist()
    pivots, solved = list[int](), dict[int, _Combination]()
    users = defaultdict[int, set[int]](set)
    for row in range(rows.shape[0]):
        if len(solved) == len(unknown):
            break
        total: _Combination = {}
        for at in range(starts[row], starts[row + 1]):
            _add(total, values[at], solved.get(cells[at], {cells[at]: 1.0}))
        if not (open_cells := unknown.intersection(total)):
            continue
        cell = min(open_cells, key=lambda cell: len(users[cell]))
        scale = -total.pop(cell)
        solved[cell] = {other: value / scale for other, value in total.items()}
        changed = users.pop(cell)
        for user in changed:
            _add(solved[user], solved[user].pop(cell, 0.0), solved[cell])
        for other in open_cells - {cell}:
            users[other] |= changed | {cell}
        pivots.append(row)
    return pivots, solved


def _add(total: _Combination, factor: float, other: _Combination) -> None:
    for cell, value in other.items():
        total[cell] = total.get(cell, 0.0) + factor * value
        if abs(total[cell]) < _ROUNDING:
            del total[cell]
