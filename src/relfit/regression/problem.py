"""A family and the placed rows to fit it to: all that a solver sees."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from relfit.arrays import Floats, Indices, Mask
from relfit.formula import Design, ModelFrame
from relfit.formula.blocks import Block, BlockLayout
from relfit.regression.families import Family
from relfit.regression.matrix import Products
from relfit.regression.response import Survey, survey_response
from relfit.regression.units import Units, rescale
from relfit.runtime import SpillBuffer, Sums


class _Substitution(NamedTuple):
    columns: Indices
    recipes: Floats


@dataclass(frozen=True)
class Problem:
    """Solvers work in this problem's basis, in which some of the design's columns may have been
    replaced by better conditioned ones that span the same space, and in its `units`."""

    frame: ModelFrame
    family: Family
    survey: Survey
    products: Products
    units: Units
    substitutions: tuple[_Substitution, ...] = ()

    @classmethod
    def of(cls, frame: ModelFrame, family: Family, layout: BlockLayout | None = None) -> Self:
        """`layout` is that of the frame's blocks, if they hold more than its design."""
        layout = layout or frame.design.layout
        units, products = rescale(frame, layout, family), Products(layout, rows=frame.rows)
        return cls(frame, family, survey_response(frame, family), products, units)

    @property
    def design(self) -> Design:
        return self.frame.design

    @property
    def width(self) -> int:
        return self.products.layout.width

    def sum(self, function: Callable[..., Sums], *arguments: Any, exact: bool = True) -> Sums:
        """One pass: the sum over partitions of `function(products, family, *arguments, shelf)`."""
        call = partial(_quietly, function, self.products, self.family, *arguments)
        with np.errstate(all="ignore"):
            return self.frame.placed.sum(call, exact=exact)

    def count_repeats(self) -> None:
        """Let later passes visit equal rows once, where the table is long enough to gain."""
        if self.products.compiled:
            from relfit.regression.repeats import counted

            self.frame.placed.update(partial(SpillBuffer.map, change=counted))

    def intercept_only(self) -> Self:
        products = Products(BlockLayout(1, np.zeros(1, np.intp), ()), rows=self.frame.rows)
        units = replace(self.units, columns=np.ones(1))
        return replace(self, products=products, units=units, substitutions=())

    def indicators(self) -> Mask:
        """Which columns hold only zeros and ones, by construction."""
        indicator = np.zeros(self.width + 1, bool)
        for slot in self.products.layout.slots:
            indicator[slot.columns] = slot.value == 0
        return indicator[:-1]

    def substituted(self, columns: Indices, recipes: Floats) -> Self:
        """The problem with `columns[k]` replaced by `X @ recipes[k]`.

        This problem stays usable, until another substitution is made from it.
        """
        append = partial(_append_values, self.products, self.products.pack(recipes))
        self.frame.placed.update(partial(SpillBuffer.map, change=append))
        old = self.products.layout

        def vacated(places: Indices) -> Indices:
            return np.where(np.isin(places, columns), -1, places)

        slots = tuple(replace(slot, columns=vacated(slot.columns)) for slot in old.slots)
        layout = BlockLayout(old.width, np.concatenate([vacated(old.dense), columns]), slots)
        return replace(
            self,
            products=Products(layout, rows=self.frame.rows),
            substitutions=(*self.substitutions, _Substitution(columns, recipes)),
        )

    def to_design_basis(self, coefficients: Floats) -> Floats:
        """Rewrite coefficients, a row for each column, in place."""
        by_column = self.unsubstituted(coefficients).T
        with np.errstate(over="ignore"):
            by_column *= self.units.of_coefficients()
        return coefficients

    def unsubstituted(self, coefficients: Floats) -> Floats:
        """As `to_design_basis`, but still in this problem's units."""
        for columns, recipes in reversed(self.substitutions):
            amounts = coefficients[columns]
            coefficients[columns] = 0
            coefficients += recipes.T @ amounts
        return coefficients

    def from_design_basis(self, beta: Floats) -> Floats:
        beta = beta / self.units.of_coefficients()
        for columns, recipes in self.substitutions:
            amounts = np.linalg.solve(recipes[:, columns].T, beta[columns])
            beta = beta - recipes.T @ amounts
            beta[columns] = amounts
        return beta


def _quietly(function: Callable[..., Sums], *arguments: Any) -> Sums:
    # A step that goes too far overflows. The solver sees that in the deviance, and steps back.
    with np.errstate(all="ignore"):
        return function(*arguments)


def _append_values(products: Products, packed: Floats, block: Block) -> Block:
    kept = block.values[: len(products.layout.dense)]
    return replace(block, values=np.vstack([kept, products.times(block, packed)]))
