"""Results as Arrow tables."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from relfit.recommend.ids import Id, Ids, checked_id
from relfit.recommend.ledger import Counts
from relfit.recommend.row import Listed


def of_lists(users: Sequence[Any], lists: Sequence[Listed], items: Ids) -> pa.Table:
    lengths = np.array([len(codes) for codes, _ in lists], np.int64)
    owners = np.repeat(np.arange(len(users)), lengths)
    codes = np.fromiter(chain.from_iterable(codes for codes, _ in lists), np.int64)
    return pa.table(
        {
            "user": _column([checked_id(user, "user") for user in users]).take(owners),
            "rank": np.arange(len(owners)) - (np.cumsum(lengths) - lengths)[owners] + 1,
            "item": _column(items.names).take(codes),
            "score": np.fromiter(chain.from_iterable(scores for _, scores in lists), float),
        }
    )


def of_load(load: Counts) -> pa.Table:
    rows, columns = np.indices(load.shape).reshape(2, -1)
    return pa.table({"row": rows, "column": columns, "events": load.ravel()})


def _column(ids: Sequence[Id]) -> pa.Array:
    """Integers if all of them fit 64 bits, and otherwise text, which names the same ids."""
    if all(isinstance(name, int) and -(2**63) <= name < 2**63 for name in ids):
        return pa.array(ids, pa.int64())
    return pa.array([str(name).encode(errors="replace") for name in ids], pa.string())
