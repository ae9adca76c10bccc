"""Actual against expected, summed batch by batch so that any number of rows will do."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from relfit.arguments import choice, column_name
from relfit.errors import FitError
from relfit.regression.prediction.batches import ScoringData
from relfit.regression.pricing.exposure import row_totals
from relfit.regression.pricing.groups import Grouping
from relfit.regression.result import FitResult

_KEYS = "value", "value2"


def by_columns(by: object) -> list[str]:
    names = [column_name("by", name) for name in (by if isinstance(by, list | tuple) else [by])]
    if not 0 < len(names) == len(set(names) - {None}) <= len(_KEYS):
        raise FitError("by must name one column, or two different ones")
    return list(map(str, names))


def actual_vs_expected(
    fit: FitResult, data: ScoringData, by: object, bins: int, breaks: object, exposure: str | None
) -> pa.Table:
    """The table of `Model.actual_vs_expected`."""
    names = by_columns(by)
    if breaks is not None and not isinstance(breaks, Mapping) and len(names) > 1:
        raise FitError(f"with two columns, say whose the breaks are: {{{names[0]!r}: [...]}}")
    cuts = breaks if isinstance(breaks, Mapping) else {names[0]: breaks}
    for name in cuts:
        choice("column in by, for the breaks of", name, names)
    groups = {
        key: Grouping(data.source, name, bins, cuts.get(name))
        for key, name in zip(_KEYS, names, strict=False)
    }
    totals: list[pa.Table] = []
    for batch, weight, actual, expected in row_totals(fit, data, exposure, names):
        columns: dict[str, Any] = {"rows": np.ones(len(weight), int), "weight": weight}
        columns |= {"actual": actual, "expected": expected}
        for key, group in groups.items():
            columns[key], columns[f"{key} total"] = group.keys(batch[group.name])
        totals = [_sum_by(list(groups), pa.concat_tables([*totals, pa.table(columns)]))]
    if not totals or not len(totals[0]):
        raise FitError("the data has no complete rows to compare")

    order = pa.table({key: group.order(totals[0][key]) for key, group in groups.items()})
    table = totals[0].take(pc.sort_indices(order, [(key, "ascending") for key in groups]))
    columns = {
        key: group.values(table[key], table[f"{key} total"].to_numpy(), table["rows"].to_numpy())
        for key, group in groups.items()
    }
    ratios = {name: pc.divide(table[name], table["weight"]) for name in ("actual", "expected")}
    return pa.table(columns | {"rows": table["rows"], "weight": table["weight"]} | ratios)


def _sum_by(keys: list[str], table: pa.Table) -> pa.Table:
    names = [name for name in table.column_names if name not in keys]
    grouped = table.group_by(keys, use_threads=False).aggregate([(n, "sum") for n in names])
    return grouped.rename_columns({f"{n}_sum": n for n in names}).select(table.column_names)
