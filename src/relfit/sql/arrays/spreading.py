"""Hands a program's operations on large blocks to the workers that own those blocks."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from relfit.runtime import format_size
from relfit.sql.arrays.kernels import Fused
from relfit.sql.arrays.nodes import Operation
from relfit.sql.duck.table import Table
from relfit.tensor.aggregate import aggregate
from relfit.tensor.call import Call
from relfit.tensor.columns.column import Numbers, Tensors
from relfit.tensor.deferred import Gemm
from relfit.tensor.sharding.columns import Spread, Spreader
from relfit.tensor.sharding.tasks import Task


def diverted(spreader: Spreader, op: Operation) -> Operation:
    """The operation, done by the workers for the columns that they should have."""
    if isinstance(op, Call):
        return partial(_either, partial(spreader.call, op), op)
    if op is aggregate:
        return partial(_either, spreader.aggregate, op)
    if isinstance(op, Fused):
        unfused = op.unfused.mapped(partial(diverted, spreader))
        return Fused(partial(_fused, spreader, op.kernel), op.arity, unfused)
    return op


def _either(on_workers: Operation, here: Operation, *values: Any) -> Any:
    result = on_workers(*values)
    return here(*values) if result is None else result


def _fused(spreader: Spreader, kernel: Operation, *values: Any) -> Any:
    """Other fusions save passes over small tensors, and so decline the workers' large ones."""
    if not spreader.wants(values):
        return kernel(*values)
    return spreader.gemm(kernel, *values) if isinstance(kernel, Gemm) else None


@dataclass(frozen=True)
class Partitioning:
    """Where one of a table's columns lies. It holds no block, and so keeps none alive."""

    name: str
    tasks: list[Task | None]
    keys: dict[str, list[int]]

    @classmethod
    def of(cls, table: Table) -> Iterator["Partitioning"]:
        if not any(isinstance(store, Spread) for store in table.stores()):
            return
        named = dict(zip(table.schema.names, table.columns, strict=True))
        keys = {name: x.values.tolist() for name, x in named.items() if isinstance(x, Numbers)}
        for name, column in named.items():
            if isinstance(column, Tensors) and isinstance(column.store, Spread):
                spreader = column.store.spreader
                blocks = spreader.blocks(column)
                yield cls(name, [x and spreader.workshop.task(x) for x in blocks], keys)

    def __str__(self) -> str:
        shards = [task and task.shard for task in self.tasks]
        sizes: dict[int, int] = {}
        for task in self.tasks:
            if task and task.shard is not None:
                sizes[task.shard] = sizes.get(task.shard, 0) + task.size
        deciding = [
            name
            for name, values in self.keys.items()
            if len(set(zip(values, shards, strict=True))) == len(set(values))
        ]
        by = deciding[0] if deciding else ", ".join(self.keys)
        how = f"partitioned by {by}" if len(sizes) > 1 and by else "in one place"
        held = ", ".join(f"{format_size(size)} on worker {k}" for k, size in sorted(sizes.items()))
        return f"{self.name} is {how}: {held}" if sizes else f"{self.name} is never computed"
