"""R's rule for which levels of a factor get a column, and where each column stands."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from relfit.arrays import Codes, Indices
from relfit.errors import FormulaError
from relfit.formula.blocks import BlockLayout, Slot
from relfit.formula.labels import MAX_CHARACTERS, MAX_COLUMNS
from relfit.formula.variables import Variables, too_wide

Levels = Mapping[str, Sequence[str]]
_Labels = tuple[str, ...]
_MAX_CONTRAST_ENTRIES = 50_000_000


@dataclass(frozen=True)
class Term:
    label: str
    columns: range
    variables: frozenset[str]
    contrasted: frozenset[str]
    """Its factors that are coded by contrasts, and not by every level."""


@dataclass(frozen=True)
class Cells:
    """For each row of `Block.codes`, its factors as (index, stride). The first varies fastest."""

    combinations: tuple[tuple[tuple[int, int], ...], ...]

    def codes(self, factors: Sequence[Codes], rows: int) -> Codes:
        codes = np.empty((len(self.combinations), rows), np.int32)
        for cells, ((first, _), *rest) in zip(codes, self.combinations, strict=True):
            cells[:] = factors[first]
            for factor, stride in rest:
                cells += factors[factor] * stride
        return codes


class Coding:
    """The columns of a design."""

    def __init__(self, variables: Variables, levels: Levels):
        self._variables = variables
        self._levels = levels
        self._check_size()
        self._contrasted = _contrasted(variables)
        self._matrices = {
            label: contrasts.matrix(label, levels[label])
            for label, contrasts in variables.contrasts.items()
        }
        self.terms: list[Term] = []
        width = int(variables.terms.intercept_column)
        dense = np.full(variables.height, -1, np.intp)
        dense[0] = width - 1
        slots: list[Slot] = []
        combinations: dict[_Labels, int] = {}
        for term in variables.fitted:
            numbers, factors = variables.split(term)
            count, by_number, by_cell = self._offsets(term)
            contrasts = self._term_contrasts(term, factors)
            for row, first in zip(variables.products[numbers], width + by_number, strict=True):
                if factors:
                    code = combinations.setdefault(factors, len(combinations))
                    columns = np.where(by_cell < 0, -1, first + by_cell)
                    kept = columns if contrasts is None else columns[columns >= 0]
                    slots.append(Slot(code, row, kept, contrasts))
                else:
                    dense[row] = first
            span, contrasted = range(width, width + count), frozenset(self._contrasted[term])
            self.terms.append(Term(":".join(term), span, frozenset(term), contrasted))
            width += count
        self.layout = BlockLayout(width, dense, tuple(slots))
        self.code_rows = {
            label: combinations.setdefault((label,), len(combinations))
            for label in variables.terms.groupings
        }
        index = {label: i for i, label in enumerate(variables.factors)}
        self.cells = Cells(
            tuple(
                tuple((index[f], self._size(factors[:k])) for k, f in enumerate(factors))
                for factors in combinations
            )
        )

    def names(self) -> list[str]:
        names = ["(Intercept)"] if self._variables.terms.intercept_column else []
        for term in self._variables.fitted:
            first, *rest = ([label + s for s in self.suffixes(term, label)] for label in term)
            for following in rest:
                first = [f"{before}:{after}" for after in following for before in first]
            names += first
        return names

    def suffixes(self, term: _Labels, label: str) -> Sequence[str]:
        """What each of a variable's columns in a term adds to its label."""
        if self._has_matrix(term, label):
            return self._matrices[label][1]
        if self._variables.is_factor(label):
            return self._levels[label][label in self._contrasted[term] :]
        suffixes = self._variables.expressions[label].suffixes
        if len(suffixes) == 1:
            return [""]
        return suffixes if any(suffixes) else [str(k + 1) for k in range(len(suffixes))]

    def _has_matrix(self, term: _Labels, label: str) -> bool:
        return label in self._matrices and label in self._contrasted[term]

    def _term_contrasts(self, term: _Labels, factors: _Labels) -> Any:
        """The Kronecker product of the factors' contrasts. None if all are the default."""
        if not any(self._has_matrix(term, label) for label in factors):
            return None
        from scipy import sparse

        product = sparse.eye_array(1)
        for label in factors:
            own = sparse.eye_array(len(self._levels[label]), format="csr")
            own = own[:, int(label in self._contrasted[term]) :]
            own = self._matrices[label][0] if self._has_matrix(term, label) else own
            if own.nnz * product.nnz > _MAX_CONTRAST_ENTRIES:
                raise too_wide(":".join(term), self._size(term))
            product = sparse.kron(own, product, format="csr")
        return product

    def _size(self, labels: _Labels) -> int:
        """How many cells the variables have together."""
        variables = self._variables
        return math.prod(
            len(self._levels[x]) if variables.is_factor(x) else variables.expressions[x].width
            for x in labels
        )

    def _check_size(self) -> None:
        if sum(map(self._size, self._variables.fitted)) > MAX_COLUMNS:
            widest = max(self._variables.fitted, key=self._size)
            raise too_wide(":".join(widest), self._size(widest))
        if sum(self._size(t) * sum(map(len, t)) for t in self._variables.fitted) > MAX_CHARACTERS:
            raise FormulaError(
                "the names of the columns would not fit in memory, as each repeats a very long "
                "term. Make that term a column of the table."
            )

    def _offsets(self, term: _Labels) -> tuple[int, Indices, Indices]:
        """A term's width, and the two offsets that add up to a column within it.

        One belongs to the product of its numbers, the other to the cell of its factors. A cell
        without a column has a negative one.
        """
        stride, offsets = 1, [np.zeros(1, np.intp), np.zeros(1, np.intp)]
        for label in term:
            side, size = self._variables.is_factor(label), self._size((label,))
            skipped = label in self._contrasted[term]
            if self._has_matrix(term, label):
                skipped, size = False, len(self._matrices[label][1])
            steps = (np.arange(size) - skipped) * stride
            steps[:skipped] = -MAX_COLUMNS
            offsets[side] = np.add.outer(steps, offsets[side]).ravel()
            stride *= len(steps) - skipped
        return stride, offsets[0], offsets[1]


def _contrasted(variables: Variables) -> dict[_Labels, set[str]]:
    """For each term, the factors that are coded by contrasts, and not by every level.

    Those are the factors for which the rest of the term lies within an earlier term.
    """
    contrasts: dict[_Labels, set[str]] = {}
    # Bit i says that term i holds the variable.
    holders: defaultdict[str, int] = defaultdict(int)
    for index, term in enumerate(variables.terms.terms):
        contrasts[term] = set()
        for factor in filter(variables.is_factor, term):
            earlier = -1
            for other in term:
                earlier &= holders[other] if other != factor else -1
            if earlier:
                contrasts[term].add(factor)
        for label in term if variables.factors else ():
            holders[label] |= 1 << index
    if not variables.terms.intercept:
        # The first factor of the first term that has one stands in for the intercept.
        for term in variables.terms.terms:
            factors = [x for x in variables.split(term)[1] if x != variables.terms.response]
            if factors:
                contrasts[term].discard(factors[0])
                break
    return contrasts
