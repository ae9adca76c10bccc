"""Statistics of whole columns, from passes over partitions, in bounded memory."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from relfit import progress
from relfit.arrays import Floats, Indices
from relfit.formula.columns import Column
from relfit.formula.expressions import NUMBERS, BindError, Expression
from relfit.formula.labels import MAX_COLUMNS, Vocabulary, distinct, sort_levels
from relfit.formula.moments import Moments
from relfit.formula.reading import place_rows
from relfit.io import Part, Source
from relfit.io.arrow import from_bytes, to_bytes
from relfit.runtime import Placed, Runtime, SpillBuffer

_HISTOGRAM_BITS = 18
_SORTED_AT_ONCE = 1 << 20
_Keys = NDArray[np.uint64]


class ColumnStatistics:
    """The columns that a formula's functions learn from. They are read when first needed."""

    def __init__(self, source: Source, columns: list[Column], runtime: Runtime, memory_limit: int):
        self._source = source
        self._columns = columns
        self._runtime = runtime
        self._memory_limit = memory_limit
        self._moments: dict[Expression, Moments] = {}
        self._placed: Placed[SpillBuffer[_StoredBatch]] | None = None

    def close(self) -> None:
        if self._placed:
            self._placed.close()

    def reduce(
        self,
        x: Expression,
        function: Callable[[Any], Any],
        combine: Callable[[Any, Any], Any] = operator.add,
    ) -> Any:
        """`function` of the values of `x` in each batch, combined two at a time."""
        return _combined(self._gather(partial(_reduce, x, function, combine)), combine)

    def moments(self, x: Expression) -> Moments:
        """Of a column that has known values, all finite."""
        if x not in self._moments:
            # One pass serves every plain column, however many of them a formula scales.
            plain = [] if self._moments else [c for c in self._columns if c.kind in NUMBERS]
            wanted = list(dict.fromkeys([x, *plain]))
            parts = self._gather(partial(_moments, wanted))
            totals = [sum(rest, first) for first, *rest in zip(*parts, strict=True)]
            self._moments |= zip(wanted, totals, strict=True)
        moments = self._moments[x]
        if not moments.known.all():
            raise BindError(
                "there is nothing to learn from: every value is missing or out of range"
            )
        if np.isinf(moments.range).any():
            raise BindError("cannot learn from infinite values, such as log(0)")
        return moments

    def quantiles(self, x: Expression, probabilities: Floats) -> Floats:
        """R's default quantiles, type 7, of the known values."""
        known = self.moments(x).known.item()
        index = 1 + (known - 1) * probabilities
        ranks = np.concatenate([np.floor(index), np.ceil(index)]).astype(np.intp) - 1
        low, high = self._order_statistics(x, ranks, known).reshape(2, -1)
        share = index - np.floor(index)
        return np.where(low == high, low, (1 - share) * low + share * high)

    def levels(self, x: Expression) -> list[str]:
        """The labels that occur, in order."""
        labels = distinct(self._gather(partial(_labels, x)))
        if len(labels) > MAX_COLUMNS:
            raise BindError(f"this factor has more than {MAX_COLUMNS:,} levels")
        return sort_levels(labels.to_pylist(), x.levels, x.by_number)

    def _order_statistics(self, x: Expression, ranks: Indices, candidates: int) -> Floats:
        """Radix selection: each pass fixes more leading bits of every value that is sought.

        The candidates are the values whose leading bits are among `heads`, and `ranks` count
        among the candidates.
        """
        heads, shift = np.zeros(1, np.uint64), 64
        while candidates > _SORTED_AT_ONCE and shift:
            bits = min(shift, max(4, _HISTOGRAM_BITS - len(heads).bit_length()))
            counts = self.reduce(x, partial(_histogram, heads, shift, bits))
            ends = counts.cumsum()
            cells, which = np.unique(np.searchsorted(ends, ranks, "right"), return_inverse=True)
            ranks = ranks - (ends[cells] - counts[cells].cumsum())[which]
            heads = heads[cells >> bits] << bits | (cells % (1 << bits)).astype(np.uint64)
            shift, candidates = shift - bits, counts[cells].sum()
            if not shift:
                return _unkey(heads[which])
        keys = np.concatenate(self.reduce(x, partial(_candidates, heads, shift)))
        return _unkey(np.sort(keys)[ranks])

    def _gather(self, function: Callable[["SpillBuffer[_StoredBatch]"], Any]) -> list[Any]:
        if self._placed is None:
            names = [x.name for x in self._columns]
            with progress.task("Learning from the columns", self._source.size_hint) as advance:
                load, limit = partial(_store, RowProgress(advance)), self._memory_limit
                self._placed = place_rows(self._source, names, load, self._runtime, limit)
        return self._placed.gather(function)


@dataclass(frozen=True)
class RowProgress:
    """Reports rows read. A copy that is sent to another process is silent."""

    advance: progress.Advance | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return RowProgress, ()

    def batches(self, part: Part) -> Iterator[pa.RecordBatch]:
        for batch in part.batches():
            yield batch
            if self.advance:
                self.advance(len(batch))


@dataclass(frozen=True)
class _StoredBatch:
    """A batch in Arrow's stream format, which a `SpillBuffer` can spill."""

    stream: NDArray[np.uint8]


def _store(
    row_progress: RowProgress, index: int, part: Part, buffer: SpillBuffer[_StoredBatch]
) -> SpillBuffer[_StoredBatch]:
    for batch in row_progress.batches(part):
        buffer.append(_StoredBatch(np.frombuffer(to_bytes(batch), np.uint8).copy()))
    return buffer


def _batches(buffer: SpillBuffer[_StoredBatch]) -> Iterator[pa.RecordBatch]:
    return (from_bytes(pa.py_buffer(stored.stream)) for stored in buffer)


def _reduce(x: Expression, function: Any, combine: Any, buffer: SpillBuffer[_StoredBatch]) -> Any:
    with np.errstate(all="ignore"):
        return _combined(map(function, map(x.evaluate, _batches(buffer))), combine)


def _combined(results: Any, combine: Any) -> Any:
    total = None
    for result in results:
        if result is not None:
            total = result if total is None else combine(total, result)
    return total


def _labels(x: Expression, buffer: SpillBuffer[_StoredBatch]) -> pa.Array:
    vocabulary = Vocabulary()
    with np.errstate(all="ignore"):
        for coded in map(x.evaluate, _batches(buffer)):
            vocabulary.add(coded)
            if len(vocabulary.labels) > MAX_COLUMNS:
                break
    return vocabulary.labels


def _moments(xs: list[Expression], buffer: SpillBuffer[_StoredBatch]) -> list[Moments]:
    totals = [Moments.of(np.empty((x.width, 0))) for x in xs]
    with np.errstate(all="ignore"):
        for batch in _batches(buffer):
            totals = [t + Moments.of(x.evaluate(batch)) for t, x in zip(totals, xs, strict=True)]
    return totals


def _key(values: Floats) -> _Keys:
    """Integers in the same order as the floats."""
    bits = values[~np.isnan(values)].view(np.int64)
    return (bits ^ (bits >> 63 | np.int64(-(1 << 63)))).view(np.uint64)


def _unkey(keys: _Keys) -> Floats:
    bits = keys.view(np.int64)
    return (bits ^ (~bits >> 63 | np.int64(-(1 << 63)))).view(np.float64)


def _under(heads: _Keys, shift: int, values: Floats) -> tuple[_Keys, Indices]:
    keys = _key(values)
    head = np.minimum(np.searchsorted(heads, keys >> shift), len(heads) - 1)
    inside = heads[head] == keys >> shift
    return keys[inside], head[inside]


def _histogram(heads: _Keys, shift: int, bits: int, values: Floats) -> Indices:
    keys, head = _under(heads, shift, values)
    digit = (keys >> (shift - bits) & (1 << bits) - 1).astype(np.intp)
    return np.bincount(head << bits | digit, minlength=len(heads) << bits)


def _candidates(heads: _Keys, shift: int, values: Floats) -> list[_Keys]:
    return [_under(heads, shift, values)[0]]
