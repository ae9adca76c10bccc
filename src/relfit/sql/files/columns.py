"""Settles the types of a file's columns, such that a query can do without any that are refused."""

from collections import Counter
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from relfit.errors import DataError
from relfit.io import Source

_PLAIN_INTEGER = r"^(0|-?[1-9][0-9]{0,17})(\.0)?$"


def textual_ids(source: Source, names: Sequence[str]) -> list[str]:
    """Those columns of a text file that hold other ids than integers in their plain spelling."""
    if not names or (written := source._as_written(names)) is source:
        return []
    found = set()
    for batch in written.batches(names):
        for name in names:
            if pc.match_substring_regex(batch[name].cast(pa.string()), _PLAIN_INTEGER).false_count:
                found.add(name)
    return sorted(found)


def refused_columns(source: Source, names: Sequence[str]) -> dict[str, DataError]:
    """Settle the types of these columns, and give the reason for each that has none."""
    counts = Counter(name.lower() for name in source.names)
    refused = {
        name: DataError(
            f"{source.label} has {count} columns that SQL would call {name!r}: rename all but one"
        )
        for name in names
        if (count := counts[name.lower()]) > 1
    }
    names = [name for name in names if name not in refused]
    try:
        source.schema(names)
    except DataError:
        next(source.batches([]), None)  # A fault of the whole file is no one column's.
        refused |= _halved(source, names)
    return refused


def _halved(source: Source, names: Sequence[str]) -> dict[str, DataError]:
    """Each try reads a text file again, so the culprits are found by halving."""
    refused: dict[str, DataError] = {}
    for half in filter(None, (names[: len(names) // 2], names[len(names) // 2 :])):
        try:
            source.schema(half)
        except DataError as error:
            refused |= {half[0]: error} if len(half) == 1 else _halved(source, half)
    return refused
