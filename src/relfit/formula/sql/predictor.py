"""A design's linear predictor as SQL, and the test of whether a row is estimable."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relfit.arrays import Floats
from relfit.errors import FormulaError
from relfit.formula.design import Design
from relfit.formula.expressions import Orthogonal, Piecewise
from relfit.formula.sql.arithmetic import Arithmetic
from relfit.formula.sql.dialects import Dialect
from relfit.formula.sql.expressions import Translator
from relfit.formula.sql.polynomials import SqlBasis
from relfit.formula.sql.values import (
    LARGEST,
    Number,
    guards_of,
    joined,
    literal,
    require_fits,
    too_large,
)

MAX_CELLS = 500_000
MAX_SQL_CHARACTERS = 200 * MAX_CELLS


@dataclass(frozen=True)
class Sum:
    """The sum of `parts`, times `scale`: a power of 2 that keeps the parts from overflowing."""

    parts: list[str]
    guards: tuple[str, ...]
    scale: float

    @property
    def sql(self) -> str:
        return joined("+", self.parts) if self.parts[1:] else f"({self.parts[0]})"


@dataclass(frozen=True)
class _Product:
    """A weight for each cell of the factors, times a number or the columns of a basis."""

    factors: tuple[str, ...]
    weights: Floats
    """An axis for each factor and, for a basis, a last one for its columns."""
    value: Number | SqlBasis | None


class Predictor:
    def __init__(self, design: Design, dialect: Dialect):
        if sum(slot.cells for slot in design.layout_with_effects.slots) > MAX_CELLS:
            raise too_large()
        check_names(design.columns(), dialect)
        self._design, self._dialect = design, dialect
        self._arithmetic = Arithmetic(dialect)
        self._translator = Translator(self._arithmetic)

    def linear(
        self,
        beta: Floats,
        offset_weights: Sequence[float] = (1.0,),
        by_stratum: Floats | None = None,
    ) -> Sum:
        """X beta and the offsets. NaN in `beta` counts as 0. Absorbed effects follow the slopes.

        It is NULL, or a guard is true, where `Design.encode` would drop the row or refuse it.
        Each column of an offset is multiplied by its weight. `by_stratum` has an addend for each.
        """
        variables = self._design.variables
        offsets = [
            _Product((), np.array(weight), column)
            for label in variables.terms.offsets
            for weight, column in zip(
                offset_weights, self._translator.columns(variables.expressions[label]), strict=True
            )
        ]
        if by_stratum is not None and (stratum := variables.terms.stratum):
            offsets.append(_Product((stratum,), by_stratum, None))
        return self._sum([*self._products(np.nan_to_num(beta), curves=True), *offsets])

    def not_orthogonal(self, vectors: Floats, tolerance: float, slack: Floats) -> list[str]:
        """Guards for the rows x with |x'n| > tolerance Σ|x n| + slack, for a row n of `vectors`."""
        sums = [[p for p in self._products(n, curves=False) if p.weights.any()] for n in vectors]
        products = [product for each in sums for product in each]
        factors = tuple(dict.fromkeys(factor for p in products for factor in p.factors))
        shape = self._shape(factors)
        are_cells = not self._design.effects and all(p.value is None for p in products)
        if are_cells and math.prod(shape) <= MAX_CELLS:
            # Such as empty cells: the rows can be listed by their levels.
            fails = np.zeros(shape, bool)
            for each, allowed in zip(sums, slack, strict=True):
                tables = [_broadcast(p, factors) for p in each]
                fails |= np.abs(sum(tables)) > tolerance * sum(map(np.abs, tables)) + allowed
            listed, test = (fails, "IS NOT NULL") if fails.mean() <= 0.5 else (~fails, "IS NULL")
            cells = self._by_cell(factors, listed, lambda mark: "1" if mark else "NULL", "NULL")
            return [f"{cells.sql} {test}"] if fails.any() else []
        guards = []
        for each, allowed in zip(sums, slack, strict=True):
            if each:
                total = self._sum(each, sparse=True)
                size = joined("+", [*(f"ABS({part})" for part in total.parts), "1e-290"])
                bound = f"{literal(tolerance)} * {size} + {literal(allowed / total.scale)}"
                guards.append(f"ABS({total.sql}) > {bound}")
        return guards

    def _shape(self, factors: Sequence[str]) -> list[int]:
        return [len(self._design.levels[factor]) for factor in factors]

    def _products(self, beta: Floats, curves: bool) -> Iterator[_Product]:
        design, variables = self._design, self._design.variables
        # The extra 0 is the coefficient of column -1, which stands for no column.
        beta, slots = np.append(beta, 0), iter(design.layout.slots)
        if design.intercept or not variables.fitted:
            yield _Product((), np.array(beta[design.layout.dense[0]]), None)
        for term, place in zip(variables.fitted, design.terms, strict=True):
            numbers, factors = variables.split(term)
            xs = [variables.expressions[label] for label in numbers]
            weights = [
                next(slots).by_cell(beta).reshape(self._shape(factors), order="F")
                if factors
                else np.array(beta[place.columns[index]])
                for index in range(math.prod(x.width for x in xs))
            ]
            if curves and len(xs) == 1 and isinstance(xs[0], Piecewise | Orthogonal):
                yield _Product(factors, np.stack(weights, -1), self._translator.basis(xs[0]))
                continue
            combinations = itertools.product(*map(self._translator.columns, reversed(xs)))
            for weight, columns in zip(weights, combinations, strict=True):
                value = self._arithmetic.multiply(columns[::-1]) if columns else None
                yield _Product(factors, weight, value)
        for label, levels in design.effects.items():
            yield _Product((label,), beta[design.layout.width :][levels], None)

    def _sum(self, products: list[_Product], sparse: bool = False) -> Sum:
        scale, parts, size = self._scale(products), [], 0
        for product in products:
            parts.append(part := self._summand(product, scale, sparse))
            if (size := size + len(require_fits(part.sql))) > MAX_SQL_CHARACTERS:
                raise too_large()
        guards = guards_of(parts)
        require_fits("".join(guards))
        return Sum([part.sql for part in parts], guards, scale)

    def _scale(self, products: list[_Product]) -> float:
        bound = 0.0
        for p in products if self._dialect.overflow_raises else ():
            sizes = np.abs(p.weights)
            if isinstance(p.value, SqlBasis):
                bound += float(sizes.sum(axis=-1).max())
            else:
                bound += float(sizes.max()) * ((p.value.largest if p.value else 1) / LARGEST)
        return 2.0 ** math.ceil(min(math.log2(bound) + 1e-3, 1023)) if bound > 0.99 else 1

    def _summand(self, product: _Product, scale: float, sparse: bool) -> Number:
        arithmetic, value, weights = self._arithmetic, product.value, product.weights
        if isinstance(value, SqlBasis):
            curves = self._by_cell(product.factors, weights / scale, value.combination)
            return replace(curves, guards=guards_of([curves], *value.guards))
        weight = self._by_cell(product.factors, weights, literal, "0e0" if sparse else None)
        smallest, sql = float(np.abs(weights[weights != 0]).min(initial=1e300)), weight.sql
        if smallest / scale < 1e-290:
            # So small a weight would lose its digits, so the value is divided instead.
            value = arithmetic.divide(value or Number("1e0"), arithmetic.constant(scale))
        elif scale > 1:
            smallest, sql = smallest / scale, f"{sql} / {literal(scale)}"
        if value is None:
            return replace(weight, sql=sql if product.factors else arithmetic.double(sql))
        sql = f"{sql} * {arithmetic.flushed(value.sql, smallest)}".removeprefix("1e0 * ")
        return Number(sql, guards_of([weight, value]))

    def _by_cell(
        self,
        factors: tuple[str, ...],
        table: NDArray[Any],
        write: Callable[[Any], str],
        zero: str | None = None,
    ) -> Number:
        """The entry for a row's levels. If `zero` is given, it stands for all entries of 0."""
        if not factors:
            return Number(write(table))
        x, levels = self._design.variables.expressions[factors[0]], self._design.levels[factors[0]]
        inner = {
            level: self._by_cell(factors[1:], part, write, zero)
            for level, part in zip(levels, table, strict=True)
            if zero is None or part.any()
        }
        outcomes = {level: number.sql for level, number in inner.items()}
        outer = self._translator.switch(x, outcomes, zero or "NULL", levels)
        if len(outer.sql) > MAX_SQL_CHARACTERS:
            raise too_large()
        return replace(outer, guards=guards_of([outer, *inner.values()]))


def _broadcast(product: _Product, factors: tuple[str, ...]) -> Floats:
    """A product's weights, with an axis for each of `factors`."""
    absent = [factor for factor in factors if factor not in product.factors]
    axes = [*product.factors, *absent]
    weights = product.weights.reshape(product.weights.shape + (1,) * len(absent))
    return weights.transpose([axes.index(factor) for factor in factors])


def check_names(columns: list[str], dialect: Dialect) -> None:
    firsts: dict[str | bytes, str] = {}
    for name in columns:
        if "\0" in name:
            raise FormulaError(f"SQL cannot name a column {name!r}. Rename it, and fit again.")
        if (first := firsts.setdefault(dialect.name_key(name), name)) != name:
            raise FormulaError(
                f"{dialect.name} takes {first!r} and {name!r} for one column. Rename one."
            )
