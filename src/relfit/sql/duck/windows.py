"""Has DuckDB say where each frame of a window starts and stops, without listing its rows."""

import numpy as np
import pyarrow as pa

from relfit.arrays import Indices
from relfit.sql.duck import syntax
from relfit.sql.duck.syntax import Tree
from relfit.tensor.columns.ranges import Reduction, of_ranges

BOUNDS = "BIGINT[]"
_ZERO = syntax.constant("INTEGER", "0")
_FROM_FIRST = {"start": "UNBOUNDED_PRECEDING", "start_expr": None}
_PEERS = {"start": "CURRENT_ROW_RANGE", "end": "CURRENT_ROW_RANGE"}
_PEERS_ONLY: Tree = _PEERS | {"start_expr": None, "end_expr": None}
# DuckDB streams a count up to CURRENT ROW apart from the others, perhaps in another order.
_TO_OWN = {"end": "EXPR_FOLLOWING_ROWS", "end_expr": _ZERO}
_OWN_ONLY = {"start": "EXPR_PRECEDING_ROWS", "start_expr": _ZERO} | _TO_OWN


def frame_of(window: Tree) -> Tree:
    """`count(*)` over the same frames, with no FILTER."""
    plain: Tree = {"arguments": [], "arg_orders": [], "filter_expr": None, "ignore_nulls": False}
    counted = syntax.inner(window) | plain | {"has_ignore_nulls": False}
    syntax.rename(counted, "count")
    return counted


def bounds(frame: Tree, partition: Tree = _ZERO) -> Tree:
    """A list for each row: its `partition`, and then a stop and a size for each of some ranges.

    Those are the row itself, its frame, and what EXCLUDE leaves out. Stops count within the
    partition. For EXCLUDE TIES the first is given again, since that row stays.
    """
    exclusion, frame = frame["exclude_clause"], frame | {"exclude_clause": "NO_OTHER"}
    own, peers = frame | _OWN_ONLY, frame | _PEERS_ONLY
    gaps = {"NO_OTHER": [], "CURRENT_ROW": [own], "GROUP": [peers], "TIES": [peers, own]}
    ranges = [own, frame | _TO_OWN if frame["end"] == "CURRENT_ROW_ROWS" else frame]
    counts = [x for each in ranges + gaps[exclusion] for x in (each | _FROM_FIRST, each)]
    return syntax.call("list_value", partition, *counts)


def first_of_partition(frame: Tree, numbers: Tree) -> Tree:
    """A number for each partition, from one for each row."""
    first = frame | _FROM_FIRST | _TO_OWN | {"exclude_clause": "NO_OTHER"}
    syntax.rename(first, "first_value")
    return first | {"arguments": [{"name": "", "expression": numbers}]}


def rank_of_partition(frame: Tree) -> Tree:
    """A number for each partition, which takes a sort of its own."""
    order = {"type": "ASCENDING", "null_order": "NULLS LAST"}
    orders = [order | {"expression": key} for key in frame["partitions"]]
    rank = frame | _PEERS_ONLY | _FROM_FIRST | {"partitions": [], "orders": orders}
    syntax.rename(rank, "dense_rank")
    return rank | {"exclude_clause": "NO_OTHER"}


def reductions(lists: pa.Array, runs: Indices | int = 0) -> list[Reduction]:
    """The steps that aggregate each row's frame, from the column that `bounds` gives.

    Rows of different `runs` are in different partitions.
    """
    if not len(lists):
        return []
    given = lists.flatten().to_numpy().reshape(len(lists), -1)
    partitions = runs * (given[:, 0].max() + 1) + given[:, 0]
    _, ids, sizes = np.unique(partitions, return_inverse=True, return_counts=True)
    stops = given[:, 1::2] + (sizes.cumsum() - sizes)[ids, None]
    (place, start, *gap_starts), (_, stop, *gap_stops) = (stops - given[:, 2::2]).T, stops.T
    ranges = [(start, stop)]
    if gap_starts:
        ranges = [(start, stop.clip(max=gap_starts[0])), (start.clip(min=gap_stops[0]), stop)]
    if gap_starts[1:]:
        ranges.append((start.clip(min=place), stop.clip(max=place + 1)))
    return of_ranges(place.argsort(), *map(np.column_stack, zip(*ranges, strict=True)))
