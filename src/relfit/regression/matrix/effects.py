"""Absorbed effects: indicator columns D that stand beside a model matrix X, and are never built."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from importlib import import_module
from itertools import pairwise
from types import ModuleType
from typing import NamedTuple, Self

import numpy as np

from relfit.arrays import Codes, Floats, Indices, Mask
from relfit.formula import Block, BlockLayout
from relfit.regression.matrix.rows import chunks, with_offset

_MAX_PROJECTED_NUMBERS = 1 << 22


def effect_kernels() -> ModuleType:
    """Imported on first use, since that loads Numba."""
    return import_module(".effect_kernels", __package__)


@dataclass(frozen=True)
class EffectCodes:
    """Numbers the levels of all effects in one sequence, the largest effect's first."""

    rows: Codes
    """Each effect's row of `Block.codes`."""
    starts: Codes
    """Each effect's first level, and then the number of levels."""

    @classmethod
    def of(cls, rows: Iterable[int], sizes: Iterable[int]) -> Self:
        return cls(np.array(list(rows), np.int32), np.cumsum([0, *sizes], dtype=np.int32))

    @property
    def size(self) -> int:
        return int(self.starts[-1])

    @property
    def spans(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(self.starts.tolist())]

    def levels(self, block: Block) -> Codes:
        """Each row's level of each effect, (effects, rows)."""
        levels: Codes = block.codes[self.rows]
        levels += self.starts[:-1, None]
        return levels

    def matvec(self, block: Block, table: Floats) -> Floats:
        """D a for each column a of `table`: (levels, c) to (c, rows)."""
        product = np.zeros((table.shape[1], len(block)))
        effect_kernels().gather_levels(product, self.levels(block), np.ascontiguousarray(table))
        return product

    def beside(self, layout: BlockLayout) -> BlockLayout:
        """The layout of [X D]."""
        return layout.with_indicators(zip(self.rows, np.diff(self.starts), strict=True))


class LevelPairs(NamedTuple):
    """The pairs of levels that share a row: the entries above the diagonal of D'D, as in CSR."""

    starts: Codes
    columns: Codes


@dataclass(frozen=True, eq=False)
class Effects:
    """What the rows say of the effects' levels, whatever their weights."""

    codes: EffectCodes
    layout: BlockLayout
    """Of [X D], before any substitution."""
    present: Mask
    """The levels that have rows."""
    free: Mask
    """The levels that are estimated. The others are redundant or absent, and are held at 0."""
    numbers_per_pass: int
    """How large a pass's sums by level may be."""
    pairs: LevelPairs | None = None
    """None if there is one effect, or if the pairs do not fit in memory."""
    is_sparse: bool = False
    """Whether D'WX is kept as a sparse matrix. That takes a single effect."""
    design_columns: Indices | None = None
    """Which of the design's columns X has, if not all."""
    null_vector: Floats | None = None
    """A random a with D a = 0, unless any combination of levels would be orthogonal to it."""
    has_exact_rank: bool = True
    """If not, some of the free levels are redundant too."""
    infinite_levels: int = 0
    infinite_rows: int = 0


@dataclass(frozen=True, eq=False)
class EffectView:
    """Blocks as a pass sees them: with the effects in the offset, and X perhaps projected."""

    codes: EffectCodes
    values: Floats | None = None
    """Of the effects, (levels,)."""
    projection: tuple[BlockLayout, Floats] | None = None
    """The layout of X, and G, (levels, p). `Block.values` then holds ones, and X - D G."""

    def apply(self, blocks: Iterable[Block]) -> Iterator[Block]:
        width = self.projection[0].width if self.projection else 0
        for block in chunks(blocks, _MAX_PROJECTED_NUMBERS // (1 + width)):
            if self.values is not None:
                effects = self.codes.matvec(block, self.values[:, None])[0]
                block = replace(block, offset=with_offset(block, effects))
            if self.projection:
                layout, table = self.projection
                values = np.ones((1 + width, len(block)))
                np.subtract(layout.matrix(block).T, self.codes.matvec(block, table), out=values[1:])
                block = replace(block, values=values)
            yield block


@dataclass(frozen=True)
class ViewedBlocks:
    view: EffectView
    blocks: Iterable[Block]

    def __iter__(self) -> Iterator[Block]:
        return self.view.apply(self.blocks)
