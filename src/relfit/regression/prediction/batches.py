"""Rows to score, encoded under a design a batch at a time."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from relfit import progress
from relfit.arrays import Mask
from relfit.formula import Block, Design
from relfit.io import Source


class ScoringData(NamedTuple):
    source: Source
    is_training: bool = False
    """In the training data a row with an unseen level is incomplete, and no error."""
    subset_only: bool = False
    """Whether rows outside the fit's subset count as incomplete too."""


def encoded_batches(
    design: Design, data: ScoringData, *, response: bool = False, extra: Sequence[str] = ()
) -> Iterator[tuple[pa.RecordBatch, Block, Mask]]:
    """Each batch with the columns `extra`, the block of its complete rows, and which those are.

    With `response`, blocks hold the response and the weights.
    """
    source, columns = data.source, [*design.columns(response=response), *extra]
    has_subset = data.subset_only and design.variables.subset is not None
    if has_subset:
        source, columns = design.training_source(source), columns + design.subset_columns()

    def encode(batch: pa.RecordBatch) -> tuple[Block, Mask]:
        if data.is_training and not response:
            return design.encode_known(batch)
        return design.encode(batch, response=response)

    with progress.task("Scoring", source.size_hint) as advance:
        for batch in source._with_empty_rows(list(dict.fromkeys(columns))):
            if has_subset:
                mask = design.variables.selected(batch)
                block, complete = encode(batch.filter(mask))
                mask[mask] = complete
            else:
                block, mask = encode(batch)
            yield batch, block, mask
            advance(len(batch))
