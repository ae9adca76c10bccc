"""The work on one partition: encode its batches as blocks, then renumber its factors' codes."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from relfit.arrays import Codes, Floats, Mask
from relfit.errors import DataError
from relfit.formula import arrow
from relfit.formula.blocks import Block
from relfit.formula.coding import Cells
from relfit.formula.column_statistics import RowProgress
from relfit.formula.columns import Ranges, widen
from relfit.formula.expressions import Expression
from relfit.formula.labels import Coded, Vocabulary
from relfit.formula.level_counts import check_level_count
from relfit.formula.variables import EvaluatedRows, Variables
from relfit.io import Part
from relfit.runtime import Placed, SpillBuffer, Sums
from relfit.runtime.interface import Result

_BLOCK_NUMBERS = 1 << 22


@dataclass
class PartitionSummary:
    """What a partition's pass found."""

    rows: int = 0
    dropped: int = 0
    missing: Counter[str] = field(default_factory=Counter)
    factors: dict[str, Vocabulary] = field(default_factory=dict)
    groups: list[Vocabulary] = field(default_factory=list)
    magnitudes: Floats = field(default_factory=lambda: np.zeros(1))
    ranges: Ranges = field(default_factory=dict)


@dataclass(frozen=True)
class Partition:
    index: int
    buffer: SpillBuffer[Block]
    summary: PartitionSummary


@dataclass(frozen=True)
class BlockEncoder:
    """Writes blocks whose `codes` hold one row a factor, numbered by the partition itself."""

    variables: Variables
    groups: Sequence[Expression]
    row_progress: RowProgress
    max_levels: int

    def load(self, index: int, part: Part, buffer: SpillBuffer[Block]) -> Partition:
        summary = PartitionSummary(groups=[Vocabulary() for _ in self.groups])
        lows, highs = np.full((2, self.variables.height + 1), [[np.inf], [-np.inf]])
        for batch in self._batches(part):
            rows = self.variables.evaluate(batch, True)
            count = rows.values.shape[1]
            if count:
                block = self._block(batch, rows, summary)
                low, high = block.extremes(rows.extremes)
                lows, highs = np.minimum(lows, low), np.maximum(highs, high)
                buffer.append(block)
                widen(summary.ranges, self._ranges(batch, rows.complete))
            summary.rows += count
            summary.dropped += len(batch) - count
            summary.missing.update(rows.missing)
        if summary.rows:
            summary.magnitudes = np.maximum(abs(lows), abs(highs))
            for name, row in self._plain_rows.items():
                summary.ranges[name] = float(lows[row]), float(highs[row])
        pa.default_memory_pool().release_unused()  # Or it would keep the decoder's buffers.
        return Partition(index, buffer, summary)

    def _batches(self, part: Part) -> Iterator[pa.RecordBatch]:
        size = max(1, _BLOCK_NUMBERS // (self.variables.height + len(self.variables.factors)))
        for batch in self.row_progress.batches(part):
            if self.variables.subset:
                batch = batch.filter(arrow.from_mask(self.variables.selected(batch)))
            for start in range(0, len(batch), size):
                yield batch.slice(start, size)

    def _block(
        self, batch: pa.RecordBatch, rows: EvaluatedRows, summary: PartitionSummary
    ) -> Block:
        codes = np.empty((len(rows.factors), rows.values.shape[1]), np.int32)
        for row, label, coded in zip(codes, self.variables.factors, rows.factors, strict=True):
            row[:] = self._number(summary, label, coded)
        response = rows.response
        if isinstance(response, Coded):
            label = str(self.variables.terms.response)
            response = self._number(summary, label, response)[None].astype(float)
        groups = np.empty((len(self.groups), codes.shape[1]), np.int32) if self.groups else None
        for i, (x, vocabulary) in enumerate(zip(self.groups, summary.groups, strict=True)):
            assert groups is not None
            groups[i] = vocabulary.add(x.evaluate(batch)[rows.complete])
            if groups[i].min() < 0:
                name = x.columns()[0]
                raise DataError(f"column {name!r} gives the groups, but is missing in some rows")
        return Block(rows.values, codes, response, rows.offset, rows.weights, groups, summary.rows)

    @cached_property
    def _plain_rows(self) -> dict[str, int]:
        """By name, the columns that enter as they are, and so are measured with the blocks."""
        variables = self.variables
        return {variables.expressions[x].columns()[0]: at for x, at in variables.plain_rows.items()}

    def _ranges(self, batch: pa.RecordBatch, complete: Mask) -> Ranges:
        found, rows = {}, slice(None) if complete.all() else complete
        for x in (x for x in self.variables.measured_columns if x.name not in self._plain_rows):
            values = x.evaluate(batch)[rows]
            if not np.isfinite(ends := [values.min(), values.max()]).all():
                if not len(values := values[np.isfinite(values)]):
                    continue
                ends = [values.min(), values.max()]
            found[x.name] = float(ends[0]), float(ends[1])
        return found

    def _number(self, summary: PartitionSummary, label: str, coded: Coded) -> Codes:
        vocabulary = summary.factors.setdefault(label, Vocabulary())
        codes = vocabulary.add(coded)
        check_level_count(self.variables, label, len(vocabulary.labels), self.max_levels)
        return codes


@dataclass(frozen=True)
class Recoder:
    """Replaces each partition's own factor codes by those of the whole table."""

    levels: dict[str, pa.Array]
    factors: list[str]
    response: str | None
    """Its label, if it is a factor."""
    groups: list[pa.Array]
    cells: Cells
    starts: Sequence[int]

    def __call__(self, partition: Partition) -> None:
        summary = partition.summary
        if summary.rows:
            tables = {
                k: arrow.positions(v.labels, self.levels[k]) for k, v in summary.factors.items()
            }
            factors = [tables[label] for label in self.factors]
            response = tables[self.response].astype(float) if self.response else None
            groups = list(map(arrow.positions, (x.labels for x in summary.groups), self.groups))
            start = self.starts[partition.index]
            partition.buffer.map(partial(_recode, self.cells, factors, response, groups, start))


def _recode(
    cells: Cells,
    factors: list[Codes],
    response: Floats | None,
    groups: list[Codes],
    start: int,
    block: Block,
) -> Block:
    codes = [table.take(row) for table, row in zip(factors, block.codes, strict=True)]
    own = [] if block.groups is None else [x[block.groups[i]] for i, x in enumerate(groups)]
    return replace(
        block,
        codes=cells.codes(codes, len(block)),
        response=block.response if response is None else response[block.response.astype(np.intp)],
        groups=np.array(own) if len(own) > 1 else next(iter(own), None),
        start=start + block.start,
    )


def summary_of(partition: Partition) -> PartitionSummary:
    return partition.summary


class PlacedBlocks(Placed[SpillBuffer[Block]]):
    """Placed partitions, of which a function sees only the blocks."""

    def __init__(self, partitions: Placed[Partition]):
        self._partitions = partitions
        self.approximates, self.threads = partitions.approximates, partitions.threads

    def together(self, jobs: Sequence[Callable[[], Result]]) -> list[Result]:
        return self._partitions.together(jobs)

    def sum(self, function: Callable[[SpillBuffer[Block]], Sums], *, exact: bool = True) -> Sums:
        return self._partitions.sum(partial(_on_buffer, function), exact=exact)

    def gather(self, function: Callable[[SpillBuffer[Block]], Result]) -> list[Result]:
        return self._partitions.gather(partial(_on_buffer, function))

    def update(self, function: Callable[[SpillBuffer[Block]], None]) -> None:
        self._partitions.update(partial(_on_buffer, function))

    def close(self) -> None:
        self._partitions.close()


def _on_buffer(function: Callable[[SpillBuffer[Block]], Result], partition: Partition) -> Result:
    return function(partition.buffer)
