"""Results as Arrow tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from relfit.arrays import Indices
from relfit.recommend.ids import Id, Ids, checked_id, fits_64_bits
from relfit.recommend.ledger import Counts
from relfit.recommend.row import Lists


def of_lists(users: Sequence[Any], owners: Indices, lists: Lists, items: Ids) -> pa.Table:
    """Lists in the order of `users`. `owners` gives each list's place there."""
    lengths, codes, scores = lists
    ranks = np.arange(len(codes)) - np.repeat(np.cumsum(lengths) - lengths, lengths) + 1
    owners = np.repeat(owners, lengths)
    order = np.argsort(owners, kind="stable")
    return pa.table(
        {
            "user": _column([checked_id(user, "user") for user in users]).take(owners[order]),
            "rank": ranks[order],
            "item": _column(items.names).take(codes[order]),
            "score": scores[order],
        }
    )


def of_load(load: Counts) -> pa.Table:
    rows, columns = np.indices(load.shape).reshape(2, -1)
    return pa.table({"row": rows, "column": columns, "events": load.ravel()})


def _column(ids: Sequence[Id]) -> pa.Array:
    """Integers if all of them fit 64 bits, and otherwise text, which names the same ids."""
    if all(map(fits_64_bits, ids)):
        return pa.array(ids, pa.int64())
    return pa.array([str(name).encode(errors="replace") for name in ids], pa.string())
