"""Actual against expected, summed batch by batch so that any number of rows will do."""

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
from relfit.regression.matrix.rows import prior_weights, with_offset
from relfit.regression.prediction.batches import ScoringData
from relfit.regression.prediction.scoring import score_batches
from relfit.regression.result import FitResult

_MAX_SAMPLE_ROWS = 200_000


def actual_vs_expected(fit: FitResult, data: ScoringData, by: str, bins: int) -> pa.Table:
    """The columns are value, rows, weight, actual and expected. A band's value is its mean.

    `actual` and `expected` are weighted totals over `weight`, which includes any exposure.
    """
    whole("bins", bins, 1)
    source = data.source
    kind = source.schema([by]).field(0).type
    if pa.types.is_nested(kind):
        raise FitError(f"the column {by!r} holds lists, so rows cannot be grouped by it")
    is_numeric = (
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_temporal(kind)
    )
    edges = _band_edges(source, by, bins) if is_numeric else None
    totals: list[pa.Table] = []
    for scored in score_batches(fit, data, response=True, extra=[by]):
        values, weights = scored.batch[by].filter(scored.mask), prior_weights(scored.block)
        exposures = np.exp(with_offset(scored.block, 0 * weights)) if fit.has_exposure else 1
        sums = {"rows": np.ones(len(weights), int), "weight": weights * exposures}
        sums |= {"actual": weights * scored.block.response[0], "expected": weights * scored.mu}
        if edges is not None:
            sums["by_total"] = x = _as_numbers(values)
            values = pa.array(np.searchsorted(edges, x), mask=np.isnan(x))
        elif is_text(kind):
            values = composed(values.cast(pa.string()))
        totals = [_sum_by_value(pa.concat_tables([*totals, pa.table({"value": values, **sums})]))]
    if not totals or not len(totals[0]):
        raise FitError("the data has no complete rows to compare")

    order = totals[0]["value"]
    if is_text(kind):
        declared = describe(source, [by])[by].levels
        levels = sort_levels(order.drop_null().to_pylist(), declared, by_number=False)
        order = pc.index_in(order, pa.array(levels, pa.string()))
    table = totals[0].take(pc.sort_indices(order))
    values = table["value"]
    if edges is not None:
        means = table["by_total"].to_numpy() / table["rows"].to_numpy()
        values = pa.array(means, from_pandas=True)
        if pa.types.is_temporal(kind):
            values = pc.round(values).cast(_storage_type(kind)).cast(kind)
    ratios = {name: pc.divide(table[name], table["weight"]) for name in ("actual", "expected")}
    return pa.table({"value": values, "rows": table["rows"], "weight": table["weight"], **ratios})


def _band_edges(source: Source, by: str, bins: int) -> Floats | None:
    """Quantiles of a sample of the column, or None if it has few enough values to show each."""
    distinct, sample, share = np.empty(0), np.empty(0), 1.0
    random = np.random.default_rng(0)
    for batch in source.batches([by]):
        values = _as_numbers(batch[by])
        values = values[np.isfinite(values)]
        if len(distinct) <= bins:
            distinct = np.union1d(distinct, values)
        sample = np.concatenate([sample, values[random.random(len(values)) < share]])
        if len(sample) > _MAX_SAMPLE_ROWS:
            sample, share = sample[random.random(len(sample)) < 0.5], share / 2
    if len(distinct) <= bins:
        return None
    return np.unique(np.quantile(sample, np.linspace(0, 1, bins + 1)[1:-1]))


def _storage_type(kind: pa.DataType) -> pa.DataType:
    return pa.int32() if kind.bit_width == 32 else pa.int64()


def _as_numbers(values: pa.Array) -> Floats:
    if pa.types.is_temporal(values.type):
        values = values.cast(_storage_type(values.type))
    return np.asarray(values.cast(pa.float64(), safe=False), dtype=np.float64)


def _sum_by_value(table: pa.Table) -> pa.Table:
    names = table.column_names[1:]
    grouped = table.group_by("value", use_threads=False).aggregate([(n, "sum") for n in names])
    return grouped.rename_columns({f"{n}_sum": n for n in names}).select(table.column_names)
