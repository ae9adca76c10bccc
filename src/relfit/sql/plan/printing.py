"""A plan as text: a tree with a numbered line for each join, grouping, filter and kernel.

`x[#1.left]` is the column x at the rows that line 1 takes from its left side.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from relfit.sql.duck import types
from relfit.sql.plan import operators as ops
from relfit.sql.plan.nodes import CHOICES, Node, Plan
from relfit.tensor.ops.call import CallTree

_INLINE = (ops.Side, ops.Compose, ops.Samples, ops.Members, ops.Matched, ops.Stretch, ops.AsRows)
_KERNELS = (
    ops.Fused,
    ops.Update,
    ops.ScatterAdd,
    ops.ScatterUpdate,
    ops.Aggregate,
    ops.FrameSum,
    ops.FrameExtreme,
    ops.Collect,
    ops.Sql,
    ops.Subquery,
)
_MAX_INLINE = 60


def printed(plan: Plan, names: Sequence[str]) -> Iterator[str]:
    """`names` are those of the first columns. Any others are kept for a gradient."""
    printer = _Printer(plan)
    for k, column in enumerate(plan.columns):
        name = names[k] if k < len(names) else f"saved_{k}"
        yield from printer.lines(f"{name} {types.readable(column.type)} = ", column)


class _Printer:
    def __init__(self, plan: Plan):
        nodes = plan.nodes()
        uses = Counter(arg for node in nodes for arg in node.args)
        self._texts: dict[Node, str] = {}
        self._shown: dict[Node, str] = {}
        self._below: dict[Node, list[Node]] = {}
        self._printed: set[Node] = set()
        self._own_line: set[Node] = set()
        for node in nodes:
            self._texts[node] = text = _text(node, [self._shown[arg] for arg in node.args])
            below = ([x] if x in self._own_line else self._below[x] for x in node.args)
            self._below[node] = list(dict.fromkeys(x for each in below for x in each))
            is_choice = node.type in CHOICES and not isinstance(node.op, (*_INLINE, ops.Field))
            is_long = uses[node] > 1 and len(text) > _MAX_INLINE
            if is_choice or isinstance(node.op, _KERNELS) or is_long:
                self._own_line.add(node)
                text = f"#{len(self._own_line)}"
            self._shown[node] = text

    def lines(self, heading: str, node: Node) -> Iterator[str]:
        yield heading + self._shown[node]
        pending = [
            (x, 1) for x in reversed([node] if node in self._own_line else self._below[node])
        ]
        while pending:
            node, depth = pending.pop()
            if node not in self._printed:
                self._printed.add(node)
                yield f"{'  ' * min(depth, 20)}{self._shown[node]} {self._texts[node]}"
                pending += [(each, depth + 1) for each in reversed(self._below[node])]


def _text(node: Node, args: Sequence[str]) -> str:
    listed = ", ".join(args)
    match node.op:
        case ops.Version(_, name) | ops.Index(_, name):
            return name
        case ops.Stored(path):
            return path[-1]
        case ops.Subquery():
            return f"DuckDB: a subquery{f' of {listed}' * bool(args)}"
        case ops.Field(_, name):
            return f"{args[0]}.{name}"
        case ops.Scalar(text):
            return text or "NULL"
        case ops.Length() | ops.GroupCount():
            return f"count({listed})"
        case ops.Total(start):
            return " + ".join(args) or str(start)
        case ops.Filter():
            return f"filter {listed}"
        case ops.Seek():
            return f"look up {args[0]} = {args[1]}"
        case ops.Sort(directions):
            return f"sort by {_keys(args, directions)}"
        case ops.Top(directions):
            return f"first of each of {args[0]} by {_keys(args[1:], directions)}"
        case ops.Compose() | ops.Gather():
            return f"{args[0]}[{args[1]}]"
        case ops.Join(is_outer):
            pairs = zip(args[: len(args) // 2], args[len(args) // 2 :], strict=True)
            return f"{'left ' * is_outer}join {' AND '.join(map(' = '.join, pairs))}"
        case ops.Cross():
            return f"cross join {listed}"
        case ops.Side(number):
            return f"{args[0]}.{('left', 'right')[number]}"
        case ops.Samples() | ops.Members():
            return f"{args[0]}.{'first' if node.op == ops.Samples() else 'group'}"
        case ops.Group():
            return f"group by {listed}"
        case ops.Refine():
            return f"group {args[0]} also by {args[1]}"
        case ops.OneGroup():
            return "one group"
        case ops.Broadcast() | ops.Only() | ops.NotNull():
            return args[0]
        case ops.Cast(kind):
            return f"{args[0]}::{types.readable(kind)}"
        case ops.Logic(name) | ops.Predicate(name) | ops.IntegerOperation(name) | ops.Extreme(name):
            return _called(name, args)
        case ops.Application(call):
            return _called(call.name, args)
        case ops.Sql(name=name):
            return f"DuckDB: {name}({listed})"
        case ops.Aggregate(name):
            return f"{name} by {args[1]} of {args[0]}"
        case ops.FrameExtreme(name):
            return f"{name} over {args[1]} of {args[0]}"
        case ops.FrameSum(is_transposed, where):
            ties = f" at the {where} of {args[-1]}" * bool(where)
            return f"{'transposed ' * is_transposed}sum over {args[1]} of {args[0]}{ties}"
        case ops.Fused(term, aggregate):
            return f"fused {f'{aggregate} by {args[-1]} of ' * bool(aggregate)}{_term(term, args)}"
        case ops.Update():
            return f"update in place {args[0]} + {args[2]} * {args[1]}"
        case ops.ScatterAdd(terms):
            return f"sparse scatter-add by {args[0]} of {_entries(args[1:], terms)}"
        case ops.ScatterUpdate(terms):
            entries = _entries(args[4:], terms)
            return f"update in place {args[0]} + {args[2]} * ({entries}) on {args[1]} = {args[3]}"
    words = "".join(f"_{x.lower()}" if x.isupper() else x for x in type(node.op).__name__)
    return f"{words[1:]}({listed})"


def _entries(args: Sequence[str], terms: int) -> str:
    return ", ".join(f"{args[k + 2]} at {args[k]}" for k in range(0, 3 * terms, 3))


def _keys(args: Sequence[str], directions: Sequence[ops.Direction]) -> str:
    pairs = zip(args, directions, strict=False)
    return ", ".join(key + " DESC" * direction.descending for key, direction in pairs)


def _called(name: str, args: Sequence[str]) -> str:
    if name.isidentifier() and not name.isupper():
        return f"{name.lstrip('_')}({', '.join(args)})"
    return f"({args[0]} {name} {args[1]})" if args[1:] else f"({name} {args[0]})"


def _term(term: CallTree, args: Sequence[str]) -> str:
    """A long part that is used twice is named at its first use."""
    uses = Counter(x for part in term.terms() for x in part.arguments)
    texts: dict[CallTree | int, str] = dict(enumerate(args))
    named: list[str] = []
    for part in term.terms():
        texts[part] = _called(part.call.name, [texts[x] for x in part.arguments])
        if uses[part] > 1:
            named.append(f"x{len(named) + 1} = {texts[part]}")
            texts[part] = f"x{len(named)}"
    return texts[term] + f" where {', '.join(named)}" * bool(named)
