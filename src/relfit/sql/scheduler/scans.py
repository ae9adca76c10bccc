"""Which of its tables a plan reads from end to end, and in which it only looks rows up."""

from collections.abc import Iterator
from typing import NamedTuple

from relfit.sql.plan import operators as ops
from relfit.sql.plan.nodes import Node, Plan


class Scans(NamedTuple):
    """The numbers of the versions that are scanned, and the paths of the stored tables."""

    versions: frozenset[int]
    stored: frozenset[tuple[str, ...]]
    has_tensors: bool

    @classmethod
    def of(cls, plan: Plan) -> "Scans":
        nodes = plan.nodes()
        whole = [*plan.outputs, *(arg for node in nodes for arg in _read_whole(node))]
        tables = [x.args[0] if isinstance(x.op, ops.Field) else x for x in whole]
        return cls(
            frozenset(x.op.number for x in tables if isinstance(x.op, ops.Version)),
            frozenset(x.op.path for x in tables if isinstance(x.op, ops.Stored)),
            any(node.rank for node in nodes),
        )


def _read_whole(node: Node) -> Iterator[Node]:
    match node.op:
        case ops.Field():
            return
        case ops.Seek() | ops.Gather():
            yield from node.args[1:]
        case ops.Join():
            yield from node.args[: len(node.args) // 2]
        case _:
            yield from node.args
