"""The rows of a catalogue, from a table or from dicts."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from relfit.errors import DataError, suggest
from relfit.io import read
from relfit.io.arrow import decoded
from relfit.recommend.events.batch import EventFields
from relfit.recommend.events.columns import with_plain_ids
from relfit.recommend.events.tables import IdColumn
from relfit.recommend.state.catalog import Row, checked_items

_FIELDS = EventFields("", "item", None, "", None)


def read_items(data: Any) -> list[Row]:
    """Checked rows. A table's ids are read as those of events are, so that the two agree."""
    if isinstance(data, list | tuple) and (not data or any(isinstance(x, Mapping) for x in data)):
        return checked_items(data)
    if (rows := _rows_with_lists(data)) is not None:
        return _one_row_each(checked_items(rows), "the table")
    source = read(with_plain_ids(data, _FIELDS))
    spelled = [name for name in source.names if name.strip().casefold() == "item"]
    if len(spelled) != 1:
        hint = "Keep one." if spelled else suggest("item", source.names)
        raise DataError(f"{source.label} needs one column 'item', for the items' ids. {hint}")
    source, others = source._as_written(spelled), [x for x in source.names if x not in spelled]
    ids, batches, first = IdColumn(source, spelled[0], "item"), [], 0
    for batch in source.batches(spelled + others):
        ids.check(batch[0], first)
        batches.append(batch)
        first += len(batch)
    names = ["item", *("hidden" if x.strip().casefold() == "hidden" else x for x in others)]
    rows = checked_items(
        dict(zip(names, values, strict=True))
        for batch in batches
        for values in zip(
            ids.converted(batch[0]).to_pylist(),
            *(decoded(column).to_pylist() for column in batch.columns[1:]),
            strict=True,
        )
    )
    return _one_row_each(rows, source.label)


def _one_row_each(rows: list[Row], label: str) -> list[Row]:
    """Refuse a table whose rows disagree about an item, since only the last would be kept."""
    firsts: dict[str, int] = {}
    for at, row in enumerate(rows):
        first = firsts.setdefault(str(row["item"]), at)
        if first == at:
            continue
        for name in rows[first] | row:
            if name != "item" and rows[first].get(name) != row.get(name):
                raise DataError(
                    f"rows {first + 1:,} and {at + 1:,} of {label} give the item "
                    f"{row['item']!r:.80} different values of {name!r}. Keep one row for each "
                    "item. No item was changed."
                )
    return rows


def _rows_with_lists(data: Any) -> list[Row] | None:
    """The rows of a table in memory, if it has a column of lists, which `read` would refuse."""
    if isinstance(data, Mapping):
        columns = {
            name: own for name, own in data.items() if isinstance(own, list | tuple | np.ndarray)
        }
        if not any(isinstance(x, list | tuple) for own in columns.values() for x in own):
            return None
        if len(columns) < len(data) or len({*map(len, columns.values())}) > 1:
            raise DataError("the columns of the items must be lists of one length")
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if not hasattr(data, "__arrow_c_stream__") or not hasattr(data, "shape"):
        return None
    with suppress(pa.ArrowException):
        table = pa.table(data.reset_index(drop=True) if hasattr(data, "iloc") else data)
        if any(map(pa.types.is_nested, table.schema.types)):
            return list(table.to_pylist())
    return None
