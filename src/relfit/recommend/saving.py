"""A grid as a saved record. The keys here and in `Annotated` fields are the format."""

import json
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relfit import store
from relfit.errors import StoreError
from relfit.recommend import migration
from relfit.recommend.grid import WorkerGrid
from relfit.recommend.rankers import checked_settings
from relfit.recommend.shard import Arrays, UserShard
from relfit.recommend.state import popularity
from relfit.recommend.state.catalog import checked_column
from relfit.recommend.state.ids import IdIndex
from relfit.runtime import Runtime

LAYOUT = 2
_JSON_CHUNK = 4096  # values at a time, so that other threads do not wait long for the GIL


def to_record(grid: WorkerGrid) -> store.Record:
    """This changes nothing. The record shares arrays with the grid."""
    charts = popularity.resized(grid.charts, len(grid.items))
    arrays: Arrays = {f"charts.{name}": getattr(charts, name) for name in popularity.SAVED}
    arrays["recent"] = grid.recent
    for index, ids_key, partitions_key in _id_indexes(grid):
        arrays[ids_key] = _as_json(index.ids)
        arrays[partitions_key] = np.array(index.partitions, np.int32)
    for number, column in enumerate(grid.catalog.columns.values()):
        arrays[f"attribute {number}"] = _as_json(column)
    for row, own in enumerate(grid.shard_arrays()):
        arrays |= {f"{row}/{key}": array for key, array in own.items()}
    fields = {"layout": LAYOUT, "settings": grid.settings.arguments()}
    fields |= {"events": grid.events, "rejected": grid.rejected, "positions": grid.positions}
    return store.Record("recommender", fields | {"attributes": [*grid.catalog.columns]}, arrays)


def from_record(record: store.Record, runtime: Runtime) -> WorkerGrid:
    fields, arrays = record.fields, record.arrays
    if fields["layout"] > LAYOUT:
        raise StoreError("this recommender was saved by a newer relfit. Upgrade relfit.")
    grid = WorkerGrid(checked_settings(**fields["settings"]), runtime)
    grid.events, grid.rejected = int(fields["events"]), int(fields["rejected"])
    grid.positions = {
        key: {name: int(value) for name, value in own.items()}
        for key, own in fields["positions"].items()
    }
    for index, ids_key, partitions_key in _id_indexes(grid):
        index.restore(
            json.loads(arrays[ids_key].tobytes()), arrays[partitions_key].ravel().tolist()
        )
    if None in grid.items.ids:
        raise ValueError("an item has no id")
    items, is_first_layout = len(grid.items), fields["layout"] == 1
    for number, name in enumerate([] if is_first_layout else fields["attributes"]):
        values = json.loads(arrays[f"attribute {number}"].tobytes())
        grid.catalog.columns[name] = checked_column(name, values, items)
    parts: defaultdict[str, Arrays] = defaultdict(dict)
    for path, array in arrays.items():
        part, _, key = path.partition("." if path.startswith("charts.") else "/")
        parts[part][key] = array
    if is_first_layout:
        parts["charts"] = migration.charts(arrays["chart"], items)
        for row, users in enumerate(grid.users.sizes):
            own = parts[str(row)]
            parts[str(row)] = migration.shard(grid.settings, row, users, grid.items.ids, own)
    grid.charts = popularity.resized(popularity.restored(parts["charts"], items), items * 5 // 4)
    grid.recent = arrays["recent"].astype(np.int8, casting="equiv").reshape(-1, 2)
    grid.make_room()
    shards = [
        UserShard.from_arrays(grid.settings, row, users, items, parts[str(row)])
        for row, users in enumerate(grid.users.sizes)
    ]
    grid.place(shards, runtime)
    return grid


def _id_indexes(grid: WorkerGrid) -> list[tuple[IdIndex, str, str]]:
    return [(grid.users, "users", "user parts"), (grid.items, "items", "item parts")]


def _as_json(values: list[Any]) -> NDArray[np.uint8]:
    text = bytearray(b"[")
    for start in range(0, len(values), _JSON_CHUNK):
        text += b", " * (start > 0) + json.dumps(values[start : start + _JSON_CHUNK])[1:-1].encode()
    text += b"]"
    return np.frombuffer(text, np.uint8)
