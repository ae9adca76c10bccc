"""A rule as a graph of pure operations on columns."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

Operation = Callable[..., Any]

# The types of the nodes that are not columns. A column's type is its name in SQL.
COUNT, ROWS, PAIRS, GROUPS, TABLE = "count", "rows", "pairs", "groups", "table"


@dataclass(frozen=True, eq=False)
class Node:
    """Its value is `op(*fixed, *values of args)`. Made by `node`, equal nodes are one object.

    A `uniform` column has one row, which stands for every row.
    """

    op: Operation
    args: tuple["Node", ...]
    type: str
    fixed: tuple[Hashable, ...] = ()
    uniform: bool = False

    def over(self, args: Iterable["Node"]) -> "Node":
        return node(self.op, *args, type=self.type, fixed=self.fixed, uniform=self.uniform)


_nodes: WeakValueDictionary[Hashable, Node] = WeakValueDictionary()


def node(
    op: Operation, *args: Node, type: str, fixed: tuple[Hashable, ...] = (), uniform: bool = False
) -> Node:
    key = (op, args, type, fixed, uniform)
    return _nodes.setdefault(key, Node(*key))


INPUTS = node(list, type="inputs")
VARIABLES = node(list, type="variables")


def inlined(template: str) -> Callable[[Operation], Operation]:
    """Gives an operation the source that a routine has in place of a call to it."""

    def marked(op: Operation) -> Operation:
        vars(op)["template"] = template
        return op

    return marked


def ordered(outputs: Iterable[Node], given: Iterable[Node] = ()) -> list[Node]:
    """The nodes that lead from `given` to `outputs`, each after its arguments."""
    seen, found = set(given), []
    stack: list[tuple[Node | None, Iterator[Node]]] = [(None, iter(outputs))]
    while stack:
        if (unseen := next((each for each in stack[-1][1] if each not in seen), None)) is not None:
            seen.add(unseen)
            stack.append((unseen, iter(unseen.args)))
        elif (finished := stack.pop()[0]) is not None:
            found.append(finished)
    return found


class Routine:
    """The steps from the values of `given` to those of `outputs`."""

    def __init__(self, given: Sequence[Node], outputs: Sequence[Node]):
        self.given, self.outputs, self.nodes = given, outputs, ordered(outputs, given)

    def mapped(self, change: Callable[[Operation], Operation]) -> "Routine":
        """The same steps, with each operation changed."""
        new = {each: each for each in self.given}
        for each in self.nodes:
            new[each] = replace(each, op=change(each.op), args=tuple(new[x] for x in each.args))
        return Routine(self.given, [new[each] for each in self.outputs])

    @cached_property
    def run(self) -> Callable[..., list[Any]]:
        """Straight-line Python, because a small rule would spend its time in a loop over steps."""
        names = {each: f"v{k}" for k, each in enumerate([*self.given, *self.nodes])}
        last_reader = {arg: each for each in self.nodes for arg in each.args}
        scope: dict[str, Any] = {}
        lines = [f"def run({', '.join(f'v{k}' for k in range(len(self.given)))}):"]
        for each in self.nodes:
            fixed = {f"{names[each]}_{k}": value for k, value in enumerate(each.fixed)}
            scope |= fixed | {f"{names[each]}_op": each.op}
            arguments = ", ".join([*fixed, *(names[arg] for arg in each.args)])
            source = f"{names[each]}_op({arguments})"
            if template := getattr(each.op, "template", None):
                source = template.format(*each.fixed, *(names[arg] for arg in each.args))
            lines.append(f"{names[each]} = {source}")
            finished = {x for x in each.args if last_reader[x] is each and x not in self.outputs}
            lines += [f"del {names[arg]}" for arg in finished]
        lines.append(f"return [{', '.join(names[each] for each in self.outputs)}]")
        exec("\n    ".join(lines), scope)
        run: Callable[..., list[Any]] = scope["run"]
        return run
