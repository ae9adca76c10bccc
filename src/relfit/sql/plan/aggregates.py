"""Plans aggregates, over groups and over windows."""

from collections.abc import Iterator, Mapping, Sequence

from relfit.sql.bind.scope import Attribute
from relfit.sql.duck import syntax, types
from relfit.sql.duck.syntax import Tree
from relfit.sql.duck.types import FLOATS, TENSORS, WHOLE
from relfit.sql.plan import building
from relfit.sql.plan import operators as ops
from relfit.sql.plan.building import converted, every_row, gather, negation, number
from relfit.sql.plan.expressions import ExpressionPlanner
from relfit.sql.plan.nodes import Node
from relfit.sql.plan.relation import Relation, is_key
from relfit.tensor.types import UnsupportedError

_ARGUMENT_OF = {
    **dict.fromkeys(("arg_min", "argmin", "min_by"), False),
    **dict.fromkeys(("arg_max", "argmax", "max_by"), True),
}
# Each of these gives one row's value, so DuckDB need see only the rows' numbers.
_PICKING = ("lag", "lead", "first_value", "last_value", "nth_value", "first", "last", "any_value")


class AggregatePlanner:
    """`outer_count` is the number of rows round a correlated subquery."""

    def __init__(
        self,
        expressions: ExpressionPlanner,
        kinds: Mapping[str, str],
        outer_count: Node | None,
        is_differentiated: bool,
    ):
        self._is_differentiated = is_differentiated
        self._expressions, self._kinds, self._outer_count = expressions, kinds, outer_count

    def find(self, clauses: Sequence[Tree], kind: str) -> Iterator[Tree]:
        """The outermost aggregates in some expressions: of the class FUNCTION, or WINDOW."""
        for tree in clauses:
            call = _call_of(tree)
            is_aggregate = syntax.is_call(call) and (
                kind == "WINDOW" or self._kinds.get(syntax.name_of(call)) == "aggregate"
            )
            if is_aggregate and call["class"] == kind:
                yield tree
            elif tree["class"] == "SUBQUERY":
                yield from self.find(list(filter(None, [tree.get("child")])), kind)
            else:
                yield from self.find(syntax.operands(tree), kind)

    def aggregate(self, tree: Tree, rows: Relation, groups: Node) -> Node:
        call = _call_of(tree)
        if native := self._native(tree, rows, groups):
            return native
        if "wraps" in tree or "aggregate" in tree or isinstance(groups.op, ops.GroupsOf):
            raise UnsupportedError(f"this kind of {tree.get('aggregate', syntax.name_of(call))}")
        return self._by_duckdb(call, rows, "aggregate", groups)

    def window(self, tree: Tree, rows: Relation) -> Node:
        call, plan = _call_of(tree), self._expressions.plan
        name = syntax.name_of(call)
        is_whole = call["start"] == "UNBOUNDED_PRECEDING" and call["exclude_clause"] == "NO_OTHER"
        ends = ("UNBOUNDED_FOLLOWING", *["CURRENT_ROW_RANGE"] * (not call["orders"]))
        is_whole = is_whole and call["end"] in ends and self._kinds.get(name) == "aggregate"
        keys = [plan(key, rows) for key in call["partitions"]]
        if all(key.is_real or is_key(key.type) for key in keys):
            groups = rows.groups(keys, self._outer_count)
            if name == "row_number" and not call.get("arg_orders"):
                return ops.RowNumber()(groups, self.order(call["orders"], rows))
            if is_whole and (native := self._native(tree, rows, groups)):
                return gather(native, ops.Members()(groups))
        if rows.outer:
            raise UnsupportedError("this window in a correlated subquery")
        numbers = ops.Numbering()(rows.count)
        aggregate = tree.get("aggregate")
        # DuckDB is quicker on numbers, but a gradient needs to know the rows of each frame.
        if self._is_differentiated and name in ("sum", "avg", "min", "max"):
            is_real = self._expressions.type_of(tree) == "DOUBLE" and len(call["arguments"]) == 1
            if is_real and plan(syntax.arguments(call)[0], rows).type == "DOUBLE":
                aggregate = name
        if aggregate is None:
            return self._by_duckdb(call, rows, "window", numbers)
        if call.get("distinct"):
            raise UnsupportedError("DISTINCT over a window of tensors")
        return self._over_frames(aggregate, call, rows, numbers)

    def _over_frames(self, name: str, window: Tree, rows: Relation, numbers: Node) -> Node:
        expressions = self._expressions
        value = rows.full(expressions.plan(syntax.arguments(window)[0], rows))
        if condition := window.get("filter_expr"):
            test = expressions.cast(expressions.plan(condition, rows), "BOOLEAN")
            value = ops.Guard()(value, test)
        frames = expressions.frames(window, rows, numbers)
        if name in ("min", "max"):
            return ops.FrameExtreme(name)(value, frames)
        sums = ops.FrameSum()(value, frames)
        if name == "sum":
            return sums
        ones = ops.Guard()(rows.full(number(1.0)), negation(ops.IsNull()(value)))
        return building.call("/", sums, ops.FrameSum()(ones, frames))

    def order(self, orders: Sequence[Tree], rows: Relation) -> Node:
        keys = [self._expressions.plan(order["expression"], rows) for order in orders]
        return sorting(orders, list(map(rows.full, keys))) if keys else every_row(rows.count)

    def _native(self, tree: Tree, rows: Relation, groups: Node) -> Node | None:
        call = _call_of(tree)
        name = tree.get("aggregate") or syntax.name_of(call).replace("mean", "avg")
        orders = call.get("arg_orders") or call.get("order_bys", {}).get("orders", [])
        if call.get("distinct") or call.get("export_state"):
            return None
        args = [rows.full(self._expressions.plan(x, rows)) for x in syntax.arguments(call)]
        if condition := call.get("filter") or call.get("filter_expr"):
            test = self._expressions.cast(self._expressions.plan(condition, rows), "BOOLEAN")
            args = [ops.Guard()(arg, test) for arg in args or [ops.Numbering()(rows.count)]]
        if "wraps" in tree:
            return None if condition else self._stack(tree, args[0], orders, rows, groups)
        if name in ("count", "count_star"):
            return (
                ops.Aggregate("count", "BIGINT")(*args, groups)
                if args
                else ops.GroupSizes()(groups)
            )
        if name in _ARGUMENT_OF and len(args) == 2 and not orders and _is_sortable(args[1].type):
            top = ops.Top((ops.Direction(_ARGUMENT_OF[name]),), skips_nulls=True)
            return gather(args[0], top(groups, args[1], args[0]))
        if name in ("first", "arbitrary") and not orders and not condition:
            return gather(args[0], ops.Samples()(groups))
        if name not in ("sum", "avg", "min", "max") or len(args) != 1:
            return None
        (value,), kind = args, self._expressions.type_of(tree)
        if value.type == "FLOAT" and kind == "DOUBLE":
            value = self._expressions.cast(value, kind)
        is_known = value.is_real or value.type in WHOLE
        return ops.Aggregate(name, kind)(value, groups) if is_known else None

    def _stack(
        self, tree: Tree, value: Node, orders: Sequence[Tree], rows: Relation, groups: Node
    ) -> Node | None:
        """`vector(list(x))` or `matrix(list(v))`."""
        kind = self._expressions.type_of(tree)
        items = value if value.rank else converted(value, "DOUBLE")
        if items is None or items.rank + 1 != TENSORS[kind].rank:
            return None
        order = self.order(orders, rows)
        members = ops.Compose()(ops.Members()(groups), order)
        return ops.Collect(kind)(
            gather(items, order), ops.GroupsOf()(members, ops.GroupCount()(groups))
        )

    def _by_duckdb(self, call: Tree, rows: Relation, kind: ops.SqlKind, last: Node) -> Node:
        name, arguments = syntax.name_of(call), syntax.arguments(call)
        has_default = name in ("lag", "lead") and len(arguments) > 2
        picks = name in _PICKING and not has_default and not call.get("distinct")
        if picks and self._expressions.plan(arguments[0], rows).is_real:
            value, picked = self._on_row_numbers(call, rows, kind, last)
            return gather(value, ops.AsRows()(picked))
        node = self._expressions.by_duckdb(call, rows, None, kind, [last])
        self._expressions.places[node] = call.get("query_location", 0)
        return node

    def _on_row_numbers(
        self, call: Tree, rows: Relation, kind: ops.SqlKind, last: Node
    ) -> tuple[Node, Node]:
        """The first argument, and the call on the numbers of the rows in which that is not NULL."""
        first, *rest = call["arguments"]
        value = rows.full(self._expressions.plan(first["expression"], rows))
        numbers = ops.Guard()(ops.Numbering()(rows.count), ops.Logic("NOT")(ops.IsNull()(value)))
        attribute = Attribute.typed("", "BIGINT")
        stand_in = syntax.column("") | {"binding": attribute, "fields": (), "constancy": None}
        tree = call | {"arguments": [first | {"expression": stand_in}, *rest]}
        wider = rows.extended({attribute: numbers})
        return value, self._expressions.by_duckdb(tree, wider, None, kind, [last])


def sorting(orders: Sequence[Tree], keys: Sequence[Node]) -> Node:
    if not all(_is_sortable(key.type) for key in keys):
        raise UnsupportedError("sorting by other than numbers, text and dates")
    directions = (
        ops.Direction(order["type"] == "DESCENDING", order["null_order"] == "NULLS FIRST")
        for order in orders
    )
    return ops.Sort(tuple(directions))(*keys)


def _is_sortable(kind: str) -> bool:
    return is_key(kind) or kind in FLOATS or kind == "BOOLEAN" or types.is_decimal(kind)


def _call_of(tree: Tree) -> Tree:
    """The call inside an aggregate of tensors, or inside a tensor made of an aggregated list."""
    if "aggregate" in tree:
        return syntax.arguments(tree)[0]
    if "wraps" in tree and tree["wraps"][0].get("function_name") in ("list", "array_agg"):
        call: Tree = tree["wraps"][0]
        return call
    return tree
