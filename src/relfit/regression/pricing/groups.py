"""Group rows by a column: by each of its values, or in bands."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from relfit.arguments import whole
from relfit.arrays import Floats
from relfit.errors import FitError
from relfit.formula.columns import describe
from relfit.formula.labels import composed, sort_levels
from relfit.io import Source
from relfit.io.arrow import is_text

_MAX_SAMPLE_ROWS = 200_000


class ColumnSample:
    """A random sample of a column's numbers, and its distinct ones while they are few."""

    def __init__(self, few: int):
        self.values, self._distinct = np.empty(0), np.empty(0)
        self._few, self._share, self._random = few, 1.0, np.random.default_rng(0)

    def add(self, column: pa.Array) -> None:
        values, random = _as_numbers(column), self._random.random
        values = values[np.isfinite(values)]
        if self.distinct is not None:
            self._distinct = np.union1d(self._distinct, values)
        self.values = np.concatenate([self.values, values[random(len(values)) < self._share]])
        if len(self.values) > _MAX_SAMPLE_ROWS:
            self.values, self._share = self.values[random(len(self.values)) < 0.5], self._share / 2

    @property
    def distinct(self) -> Floats | None:
        return self._distinct if len(self._distinct) <= self._few else None


class Grouping:
    """Gives each row a key, and in the end each key a value to show."""

    def __init__(self, source: Source, name: str, bins: int, breaks: object):
        self._source, self.name, self._kind = source, name, source.schema([name]).field(0).type
        kind, types = self._kind, pa.types
        if types.is_nested(kind):
            raise FitError(f"the column {name!r} holds lists, so rows cannot be grouped by it")
        is_number = types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind)
        self._edges: Floats | None = None
        self._labels: list[str] | None = None
        whole("bins", bins, 1)
        if breaks is not None:
            if not (is_number or types.is_temporal(kind)):
                raise FitError(f"breaks are for numbers and dates, and {name!r} holds neither")
            self._edges, self._labels = _cut(name, kind, breaks)
        elif is_number or types.is_temporal(kind):
            sample = ColumnSample(bins)
            for batch in source.batches([name]):
                sample.add(batch[name])
            if sample.distinct is None:
                self._edges = np.unique(np.quantile(sample.values, np.arange(1, bins) / bins))

    def keys(self, column: pa.Array) -> tuple[pa.Array, Floats]:
        """With the numbers of which a band's value is the mean."""
        if self._edges is not None:
            x = _as_numbers(column)
            return pa.array(np.searchsorted(self._edges, x), mask=np.isnan(x)), x
        if pa.types.is_floating(column.type):
            column = pa.array(_as_numbers(column), from_pandas=True)
        keys = composed(column.cast(pa.string())) if is_text(self._kind) else column
        return keys, np.zeros(len(column))

    def order(self, keys: pa.ChunkedArray) -> pa.ChunkedArray:
        """What to sort the keys by."""
        if not is_text(self._kind):
            return keys
        declared = describe(self._source, [self.name])[self.name].levels
        levels = sort_levels(keys.drop_null().to_pylist(), declared, by_number=False)
        return pc.index_in(keys, pa.array(levels, pa.string()))

    def values(self, keys: pa.ChunkedArray, totals: Floats, rows: Floats) -> Any:
        if self._labels is not None:
            return pa.array(self._labels).take(keys)
        if self._edges is None:
            return keys
        bands = keys.fill_null(len(self._edges) + 1).to_numpy()
        means = np.bincount(bands, totals)[bands] / np.bincount(bands, rows)[bands]
        values, kind = pa.array(means, from_pandas=True), self._kind
        if pa.types.is_temporal(kind):
            return pc.round(values).cast(_storage_type(kind)).cast(kind)
        return values


def _cut(name: str, kind: pa.DataType, breaks: Any) -> tuple[Floats, list[str]]:
    """As R's `cut` with `include.lowest`, but with a band for what lies beyond each end."""
    is_temporal = pa.types.is_temporal(kind)
    try:
        is_list = isinstance(breaks, Iterable) and not isinstance(breaks, str)
        given = pa.array(list(breaks) if is_list else []).cast(
            kind if is_temporal else pa.float64()
        )
    except (pa.ArrowException, OverflowError):
        given = pa.array([], pa.float64())
    edges = _as_numbers(given).copy()
    if not len(edges) or np.isnan(edges).any() or not (edges[1:] > edges[:-1]).all():
        raise FitError(f"the breaks of {name!r} must be a list of its values, in rising order")
    texts = [
        str(x) if is_temporal else f"{x:.15g}".replace("inf", "Inf") for x in given.to_pylist()
    ]
    labels = [f"({low},{high}]" for low, high in pairwise(["-Inf", *texts, "Inf"])]
    if len(edges) > 1:
        edges[0] = np.nextafter(edges[0], -np.inf)
        labels[:2] = labels[0][:-1] + ")", "[" + labels[1][1:]
    return edges, labels


def _storage_type(kind: pa.DataType) -> pa.DataType:
    return pa.int32() if kind.bit_width == 32 else pa.int64()


def _as_numbers(values: pa.Array) -> Floats:
    if pa.types.is_temporal(values.type):
        values = values.cast(_storage_type(values.type))
    return np.asarray(values.cast(pa.float64(), safe=False), dtype=np.float64)
