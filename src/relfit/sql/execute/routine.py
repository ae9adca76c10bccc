"""Some nodes of a plan as straight-line Python. A small rule would spend its time in a loop."""

from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any

from relfit.sql.duck.session import Duck
from relfit.sql.execute import scalars
from relfit.sql.execute.kernels import kernel
from relfit.sql.execute.memo import Memo, interned
from relfit.sql.plan import operators as ops
from relfit.sql.plan.nodes import CHOICES, COUNT, TABLE, Node, ordered

# These are too quick to be worth a call, or a look-up.
_INLINE = {
    ops.Side: "{args[0]}[{op.number}]",
    ops.Samples: "{args[0]}.samples",
    ops.Members: "{args[0]}.rows",
    ops.GroupCount: "{args[0]}.count",
}


class Routine:
    """`run(backend, tables, indices, *values of given)` gives the values of `outputs`.

    `places` has each table's place in `tables`, and each field's in its table if that is not its
    number. The results of the nodes in `remembered` go in `memos`.
    """

    def __init__(
        self,
        duck: Duck,
        given: Sequence[Node],
        outputs: Sequence[Node],
        places: Mapping[Node, int] | None = None,
        remembered: Set[Node] = frozenset(),
    ):
        self.nodes = nodes = ordered(outputs, given)
        self.memos: dict[Node, Memo] = {}
        self._duck, self._places, self._remembered = duck, places or {}, remembered
        self._names = names = {each: f"v{k}" for k, each in enumerate([*given, *nodes])}
        self._scope: dict[str, Any] = {"interned": interned, "variable": scalars.variable}
        last_reader = {arg: node for node in nodes for arg in node.args}
        kept = set(outputs)
        lines = [f"def run(backend, tables, indices, {', '.join(names[x] for x in given)}):"]
        for node in nodes:
            lines.append(f"{names[node]} = {self._source(node)}")
            finished = {names[x] for x in node.args if last_reader[x] is node and x not in kept}
            lines += [f"del {', '.join(finished)}"] * bool(finished)
        lines.append(f"return [{', '.join(names[each] for each in outputs)}]")
        exec("\n    ".join(lines), self._scope)
        self.run: Callable[..., list[Any]] = self._scope["run"]

    def _source(self, node: Node) -> str:
        op, name, args = node.op, self._names[node], [self._names[arg] for arg in node.args]
        match op:
            case ops.Version() | ops.Stored():
                return f"tables[{self._places[node]}]"
            case ops.Field(number, is_saved=True):
                return f"{args[0]}.saved[{number}]"
            case ops.Field(number):
                return f"{args[0]}.columns[{self._places.get(node, number)}]"
            case ops.Index(number):
                return f"variable({number}, indices)"
            case ops.Length():
                return f"{args[0]}.count" if node.args[0].type == TABLE else f"len({args[0]})"
        if type(op) in _INLINE:
            return _INLINE[type(op)].format(op=op, args=args)
        function, takes_backend = kernel(node, self._duck)
        self._scope[f"{name}_op"] = function
        source = f"{name}_op({', '.join(['backend'] * takes_backend + args)})"
        if node in self._remembered:
            self._scope[f"{name}_memo"] = self.memos[node] = Memo(function)
            keys = ["backend"] * takes_backend + [self._key(node, arg) for arg in node.args]
            source = f"{name}_memo[({''.join(f'{key}, ' for key in keys)})]"
        if isinstance(op, ops.Gather):
            return f"{args[0]} if {args[1]}.whole else {source}"
        if isinstance(op, ops.Update | ops.ScatterAdd | ops.ScatterUpdate):
            given, output = op.replaced
            self._scope[f"{name}_unfused"] = Routine(self._duck, given, [output]).run
            unfused = f"{name}_unfused(backend, tables, indices, {', '.join(args[-len(given) :])})"
            return f"fused if (fused := {source}) is not None else {unfused}[0]"
        return source

    def _key(self, reader: Node, arg: Node) -> str:
        is_known = arg in self._remembered or arg.type in (TABLE, COUNT) or arg.is_real
        is_inline = arg.type in CHOICES and type(arg.op) in _INLINE
        return self._names[arg] if is_known or is_inline else f"interned({self._names[arg]})"
