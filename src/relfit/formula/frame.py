"""A table's complete rows, placed on a runtime as blocks."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from relfit import progress
from relfit.arrays import Floats
from relfit.errors import DataError, FormulaError
from relfit.formula import arrow
from relfit.formula.binding import check_names, columns_to_learn_from
from relfit.formula.blocks import Block
from relfit.formula.column_statistics import ColumnStatistics, RowProgress
from relfit.formula.columns import KINDS, Column, Ranges, describe, widen
from relfit.formula.design import Design, numbered_for, require_columns
from relfit.formula.expressions import NUMBERS, TEXTS, Expression, unseen
from relfit.formula.functions.arithmetic import CONSTANTS
from relfit.formula.labels import MAX_COLUMNS, distinct, sort_levels
from relfit.formula.level_counts import check_continuous_factors, check_level_count
from relfit.formula.operators import as_factor
from relfit.formula.partition import (
    BlockEncoder,
    PartitionSummary,
    PlacedBlocks,
    Recoder,
    summary_of,
)
from relfit.formula.reading import place_rows
from relfit.formula.spec import ModelSpec
from relfit.formula.spellings import warn_of_lookalikes, warn_of_numbers
from relfit.formula.syntax import names_in, parse
from relfit.formula.terms import expand, uses_dot
from relfit.formula.variables import LOGICAL_LEVELS, Variables
from relfit.io import Data, Source, read
from relfit.io.letter_case import respelled
from relfit.runtime import Placed, Runtime, SpillBuffer


@dataclass(frozen=True)
class ModelFrame:
    """Use it in a `with` block, which frees the blocks."""

    design: Design
    placed: Placed[SpillBuffer[Block]]
    """The complete rows in the source's order. No block is empty."""
    rows: int
    dropped: int
    """How many rows lack a variable of the formula, or their weight."""
    group_levels: list[str]
    """What `Block.groups` indexes, or its first row."""
    magnitudes: Floats
    """The largest of each `Block.magnitudes`."""
    missing: frozenset[str] = frozenset()
    """The variables that some row lacks."""
    group_counts: tuple[int, ...] = ()
    """How many values each grouping column has."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.placed.close()


def open_for(spec: ModelSpec, data: Data, *extras: str | None) -> Source:
    """Training data for a model, and for further columns such as the folds."""
    return respelled(read(data), spec.names().difference(CONSTANTS).union(filter(None, extras)))


def learn(
    spec: ModelSpec,
    source: Source,
    runtime: Runtime,
    *,
    memory_limit: int,
    groups: str | Sequence[str] | None = None,
    response: bool = True,
    max_levels: int = MAX_COLUMNS,
) -> ModelFrame:
    """Train a formula on a table, and place the rows of its subset.

    As in R, knots and centres come from all rows, and levels from those that are fitted. With
    `response=False` the formula may be one-sided. A response that it has is still used. Reading
    stops as soon as a factor has more than `max_levels` levels.
    """
    formula = spec.formula
    parsed = parse(formula)
    if response and parsed.left is None:
        raise FormulaError("a model needs a response on the left of ~", formula, formula.index("~"))
    extras = [groups] if isinstance(groups, str) else list(groups or ())
    require_columns(extras, source.names)
    taken = {*extras, *(name.name for name in (names_in(parsed.left) if parsed.left else ()))}
    terms = expand(parsed, [n for n in source.names if n not in taken] if uses_dot(parsed) else [])
    known = dict.fromkeys(source.names)
    trees = [(formula, node) for node in terms.variables.values()]
    trees += [(x.text, x.right) for x in spec.row_expressions(known).values()]
    for text, node in trees:
        check_names(text, node, known)
    named = {name.name for _, node in trees for name in names_in(node)}
    columns = describe(source, [name for name in known if name in named])
    raw = dict.fromkeys(x for _, node in trees for x in columns_to_learn_from(node, columns))
    with closing(ColumnStatistics(source, list(raw), runtime, memory_limit)) as statistics:
        variables = Variables(spec, parsed, terms, columns, {}, statistics)
    if variables.subset is None:
        check_continuous_factors(variables, source, max_levels)
    train = partial(_train, variables)
    return _place(variables, train, source, runtime, memory_limit, extras, max_levels)


def place(
    design: Design,
    source: Source,
    runtime: Runtime,
    *,
    memory_limit: int,
    groups: Sequence[str] = (),
) -> ModelFrame:
    """Place a table's rows, response and all, under a design that is already trained."""
    require_columns([*design.columns(response=True), *groups], source.names)
    check = partial(_check_levels, design)
    return _place(design.variables, check, source, runtime, memory_limit, groups)


def _place(
    variables: Variables,
    design_for: Callable[[dict[str, list[str]], Ranges], Design],
    source: Source,
    runtime: Runtime,
    memory_limit: int,
    groups: Sequence[str],
    max_levels: int = MAX_COLUMNS,
) -> ModelFrame:
    groupings = [_grouping(source, name) for name in groups]
    if label := variables.terms.cluster:
        if groups:
            raise FormulaError(f"{label} groups the rows already, so {groups[0]!r} cannot as well")
        groupings = [as_factor(variables.expressions[label])]
    used = *variables.expressions.values(), variables.subset, variables.weights, *groupings
    names = list(dict.fromkeys(name for x in used if x for name in x.columns()))
    numbered = numbered_for(variables, source)
    numbered.schema(names)  # It may have a progress bar of its own.
    with ExitStack() as on_failure:
        with progress.task("Reading", source.size_hint) as advance:
            reader = BlockEncoder(variables, groupings, RowProgress(advance), max_levels)
            placed = place_rows(numbered, names, reader.load, runtime, memory_limit)
            on_failure.enter_context(placed)
        summaries = placed.gather(summary_of)
        *starts, rows = itertools.accumulate((summary.rows for summary in summaries), initial=0)
        if not rows:
            raise _no_rows(summaries, variables.spec.subset)
        filled = [summary for summary in summaries if summary.rows]
        levels = {x: distinct(t.factors[x].labels for t in filled) for x in filled[0].factors}
        for label, labels in levels.items():
            check_level_count(variables, label, len(labels), max_levels)
        ranges = Ranges()
        for summary in filled:
            widen(ranges, summary.ranges)
        design = design_for({x: labels.to_pylist() for x, labels in levels.items()}, ranges)
        found = [distinct(t.groups[i].labels for t in filled) for i in range(len(groupings))]
        group_levels = [
            sort_levels(labels.to_pylist(), x.levels, x.by_number)
            for labels, x in zip(found, groupings, strict=True)
        ]
        y = design.response
        placed.update(
            Recoder(
                levels=design.labels,
                factors=variables.factors,
                response=y.label if y and y.kind == "factor" else None,
                groups=list(map(arrow.from_strings, group_levels)),
                cells=design.coding.cells,
                starts=starts,
            )
        )
        on_failure.pop_all()
    dropped = sum(summary.dropped for summary in summaries)
    magnitudes = np.max([summary.magnitudes for summary in filled], axis=0)
    missing = frozenset(label for summary in summaries for label in summary.missing)
    first, counts = next(iter(group_levels), []), tuple(map(len, group_levels))
    blocks = PlacedBlocks(placed)
    return ModelFrame(design, blocks, rows, dropped, first, magnitudes, missing, counts)


def _train(variables: Variables, found: dict[str, list[str]], ranges: Ranges) -> Design:
    levels: dict[str, list[str]] = {}
    for label, labels in found.items():
        x = variables.expressions[label]
        logical = x.kind == "logical"
        levels[label] = sort_levels(LOGICAL_LEVELS if logical else labels, x.levels, x.by_number)
        warn_of_lookalikes(label, levels[label])
        if isinstance(x, Column) and x.kind == "text":
            warn_of_numbers(label, levels[label])
        if len(levels[label]) < 2 and label in variables.predictors:
            raise DataError(
                f"{label} has only the level {labels[0]!r} in the complete rows, and a factor "
                "needs two or more. Take it out of the formula."
            )
    return Design(variables, levels, ranges)


def _check_levels(design: Design, found: dict[str, list[str]], _: Ranges) -> Design:
    for label, labels in found.items():
        if strange := set(labels).difference(design.levels[label]):
            raise unseen(design.variables.expressions[label], min(strange), design.levels[label])
    return design


def _grouping(source: Source, name: str) -> Expression:
    x = describe(source, [name])[name]
    if x.kind not in NUMBERS + TEXTS:
        raise DataError(f"column {name!r} holds {KINDS[x.kind]}, so cannot give groups")
    return as_factor(x)


def _no_rows(summaries: list[PartitionSummary], subset: str | None) -> DataError:
    if not (dropped := sum(summary.dropped for summary in summaries)):
        return DataError("the table has no rows" + (f" in the subset {subset}" if subset else ""))
    missing = sum((summary.missing for summary in summaries), Counter[str]())
    worst = "; ".join(f"{label} is missing in {count:,}" for label, count in missing.most_common(3))
    return DataError(f"none of the {dropped:,} rows is complete: {worst}")
