"""The nodes of a plan, and ways to walk and to rewrite them."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar
from weakref import WeakValueDictionary

from relfit.sql.duck.types import FLOATS, TENSORS

# The types of the nodes that are not columns. A column's type is its name in SQL.
TABLE, COUNT, ROWS, PAIRS, GROUPS = "table", "count", "rows", "pairs", "groups"
COLUMN, ANY = "column", "any"
CHOICES = (ROWS, PAIRS, GROUPS)


@dataclass(frozen=True)
class Operator:
    """What a node does, apart from its arguments."""

    takes: ClassVar[tuple[str, ...]] = ()
    """The type of each argument, or COLUMN or ANY. After a last `...`, the one before repeats."""
    gives: ClassVar[str | int | None] = None
    """The result's type, or the number of the argument that has it. None for the field `type`."""
    is_rowwise: ClassVar[bool] = False
    """Whether each row of the result follows from that row of the arguments."""

    def result(self, args: "Sequence[Node]") -> str:
        gives = self.gives
        return args[gives].type if isinstance(gives, int) else gives or vars(self)["type"]

    def is_uniform(self, args: "Sequence[Node]") -> bool:
        return self.is_rowwise and all(arg.is_uniform for arg in args)

    def check(self, args: "Sequence[Node]") -> None:
        wanted = list(self.takes)
        if wanted[-1:] == ["..."]:
            wanted[-2:] = wanted[-2:-1] * (len(args) - len(wanted) + 2)
        fits = len(wanted) == len(args) and all(
            kind in (ANY, arg.type) or (kind == COLUMN and arg.is_column)
            for kind, arg in zip(wanted, args, strict=True)
        )
        assert fits, f"{self} cannot take {[arg.type for arg in args]}"

    def __call__(self, *args: "Node") -> "Node":
        """The node of this operator on these arguments. Equal nodes are one object."""
        if (known := _nodes.get(key := (self, args))) is None:
            self.check(args)
            known = _nodes[key] = Node(self, args, self.result(args), self.is_uniform(args))
        return known


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """A column that `is_uniform` has one row, which stands for every row."""

    op: Operator
    args: "tuple[Node, ...]"
    type: str
    is_uniform: bool

    @property
    def is_column(self) -> bool:
        return self.type not in (TABLE, COUNT, *CHOICES)

    @cached_property
    def rank(self) -> int:
        return TENSORS[self.type].rank if self.type in TENSORS else 0

    @cached_property
    def is_real(self) -> bool:
        """Whether it is a column of tensors or of floats."""
        return self.type in TENSORS or self.type in FLOATS


_nodes: WeakValueDictionary[Hashable, Node] = WeakValueDictionary()


@dataclass(frozen=True)
class Plan:
    """A rule's columns and its number of rows. Columns past the named ones are for gradients."""

    columns: tuple[Node, ...]
    count: Node
    places: Mapping[Node, int] = field(default_factory=dict)
    """Where in the query's text a call is. A rewrite loses them."""

    @property
    def outputs(self) -> tuple[Node, ...]:
        return *self.columns, self.count

    def nodes(self) -> list[Node]:
        return ordered(self.outputs)

    def readers(self) -> dict[Node, list[Node | None]]:
        """The nodes that read each, with None for being an output."""
        readers: dict[Node, list[Node | None]] = defaultdict(list)
        for output in self.outputs:
            readers[output].append(None)
        for node in self.nodes():
            for arg in node.args:
                readers[arg].append(node)
        return readers

    def rewritten(self, rule: Callable[[Node], Node | None]) -> "Plan":
        """From the leaves up, put what the rule gives in place of each node."""
        *columns, count = rewritten(self.outputs, rule)
        return Plan(tuple(columns), count)


def rewritten(
    outputs: Sequence[Node],
    rule: Callable[[Node], Node | None],
    new: dict[Node, Node] | None = None,
) -> list[Node]:
    """`new` has the nodes whose replacements are known, and gets the rest."""
    new = {} if new is None else new
    for old in ordered(outputs, new):
        args = tuple([new[arg] for arg in old.args])
        node = old if args == old.args else old.op(*args)
        new[old] = rule(node) or node
    return [new[output] for output in outputs]


def ordered(outputs: Iterable[Node], given: Iterable[Node] = ()) -> list[Node]:
    """The nodes that lead from `given` to `outputs`, each after its arguments."""
    seen, found = set(given), []
    stack: list[tuple[Node | None, Iterator[Node]]] = [(None, iter(outputs))]
    while stack:
        for each in stack[-1][1]:
            if each not in seen:
                seen.add(each)
                stack.append((each, iter(each.args)))
                break
        else:
            if (finished := stack.pop()[0]) is not None:
                found.append(finished)
    return found


def following(nodes: Iterable[Node], sources: Iterable[Node]) -> set[Node]:
    """The sources, and those of these ordered nodes that depend on any of them."""
    found = set(sources)
    for node in nodes:
        if not found.isdisjoint(node.args):
            found.add(node)
    return found
