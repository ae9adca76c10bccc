"""The design of some of another design's terms, read from that design's blocks."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from relfit.arrays import Codes, Indices
from relfit.formula.blocks import Block
from relfit.formula.deparse import deparse
from relfit.formula.design import Design
from relfit.formula.spec import contrasts_for
from relfit.formula.syntax import Name, Node, children, parse
from relfit.formula.terms import expand
from relfit.formula.variables import Variables


@dataclass(frozen=True)
class BlockSelection:
    """Makes a block of one design from that of a larger one."""

    values: Indices
    """Rows of the larger one's `Block.values`."""
    codes: list[tuple[int, Codes | None]]
    """Rows of its `Block.codes`, each with the new number of each cell if that differs."""
    code_count: int
    """How many rows of codes the larger design has. Any that a model has added after them stay."""

    def __call__(self, block: Block) -> Block:
        rows = [row for row, _ in self.codes] + list(range(self.code_count, len(block.codes)))
        codes = block.codes[rows]
        for own, (_, cells) in zip(codes, self.codes, strict=False):
            if cells is not None:
                own[:] = cells[own]
        is_prefix = np.array_equal(self.values, np.arange(len(self.values)))
        values = block.values[: len(self.values)] if is_prefix else block.values[self.values]
        return replace(block, values=values, codes=codes)


def subdesign(whole: Design, formula: str) -> tuple[Design, BlockSelection]:
    """What training on the same rows would give.

    Each term of `formula` must be one of `whole`, with its variables in any order.
    """
    parsed, theirs = parse(formula), whole.variables
    terms = expand(parsed, ())
    trees = [x.right for x in whole.spec.row_expressions(theirs.columns).values()]
    nodes = [node for tree in (*terms.variables.values(), *trees) for node in _walk(tree)]
    names = {node.name for node in nodes if isinstance(node, Name)}
    calls = {deparse(node) for node in nodes if children(node)}
    contrasts = contrasts_for(terms.terms, whole.spec.contrasts)
    variables = Variables(
        replace(whole.spec, formula=formula, contrasts=contrasts),
        parsed,
        terms,
        {name: x for name, x in theirs.columns.items() if name in names},
        {call: found for call, found in theirs.learned.items() if call in calls},
    )
    factors = {*variables.factors, terms.response}
    levels = {x: found for x, found in whole.levels.items() if x in factors}
    measured = {x.name for x in variables.measured_columns}
    design = Design(variables, levels, {x: y for x, y in whole.ranges.items() if x in measured})
    values, codes = _value_rows(theirs, variables), _code_rows(whole, design)
    return design, BlockSelection(values, codes, len(whole.coding.cells.combinations))


def _walk(node: Node) -> Iterator[Node]:
    yield node
    for child in children(node):
        yield from _walk(child)


def _value_rows(whole: Variables, own: Variables) -> Indices:
    products, rows = {frozenset(labels): labels for labels in whole.products}, []
    for labels in own.products:
        theirs = products[frozenset(labels)]
        order = _reordered(labels, theirs, [whole.expressions[x].width for x in labels])
        rows.append(whole.products[theirs].start + np.argsort(order))
    return np.concatenate(rows)


def _code_rows(whole: Design, own: Design) -> list[tuple[int, Codes | None]]:
    """For each row of its codes, the whole design's; and its own cell for each cell there."""
    ours, theirs = (
        [tuple(x.variables.factors[i] for i, _ in row) for row in x.coding.cells.combinations]
        for x in (own, whole)
    )
    rows, found = {frozenset(labels): row for row, labels in enumerate(theirs)}, []
    for labels in ours:
        row, sizes = rows[frozenset(labels)], [len(own.levels[x]) for x in labels]
        found.append(
            (row, None if labels == theirs[row] else _reordered(labels, theirs[row], sizes))
        )
    return found


def _reordered(own: tuple[str, ...], other: tuple[str, ...], sizes: list[int]) -> Codes:
    """The position among the products of `own` of each among `other`. The first varies fastest."""
    positions = np.arange(math.prod(sizes), dtype=np.int32).reshape(sizes, order="F")
    return positions.transpose([own.index(label) for label in other]).ravel("F")
