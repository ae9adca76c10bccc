"""Lowers what follows FROM and WHERE: grouping, the select list, ORDER BY and LIMIT."""

from collections.abc import Callable, Iterator

from relfit.sql.arrays import relational, scalars
from relfit.sql.arrays.expressions import Expressions
from relfit.sql.arrays.nodes import COUNT, GROUPS, ROWS, Node, node
from relfit.sql.arrays.relation import Field, Relation, UnknownNameError, gathered
from relfit.sql.arrays.sources import is_key, selection
from relfit.sql.duck import syntax
from relfit.sql.duck.syntax import Tree
from relfit.sql.duck.table import UnsupportedError
from relfit.sql.duck.types import FLOATS, TENSORS, WHOLE
from relfit.tensor import aggregate


class SelectLowering:
    """`value` lowers an expression over a relation."""

    def __init__(
        self,
        tree: Tree,
        rows: Relation,
        expressions: Expressions,
        value: Callable[[Tree, Relation], Node],
    ):
        self._tree, self._rows, self._expressions, self._value = tree, rows, expressions, value
        self._aliases: dict[str, Node] = {}
        self._keys: dict[Node, Node] = {}
        self._groups: Node | None = None

    def lower(self) -> Relation:
        tree = self._tree
        if tree.get("qualify") or tree.get("sample") or len(tree.get("group_sets", ())) > 1:
            raise UnsupportedError("QUALIFY, a sample or grouping sets")
        count = self._group() or self._rows.count
        fields = list(self._fields())
        orders = (syntax.modifier(tree, "ORDER_MODIFIER") or {}).get("orders", [])
        keys = [Field("", "", self._sort_key(order["expression"], fields)) for order in orders]
        result = Relation((*fields, *keys), count)
        if having := tree.get("having"):
            result = result.take(selection(self._having(having), result))
        for modifier in tree["modifiers"]:
            result = result.take(self._modified(modifier, result, len(fields)))
        return Relation(result.fields[: len(fields)], result.count)

    def _group(self) -> Node | None:
        """The number of groups, if the query has them."""
        tree, rows = self._tree, self._rows
        items, given = tree["select_list"], tree.get("group_expressions", [])
        if tree["aggregate_handling"] == "FORCE_AGGREGATES":
            given = [item for item in items if not _has_aggregate(item)]
        clauses = [*items, *tree["modifiers"]]
        if not (
            given
            or tree.get("having")
            or tree.get("group_sets")
            or any(map(_has_aggregate, clauses))
        ):
            return None
        keys = [self._group_key(expression) for expression in given]
        plain = [rows.full(key) for key in keys if key.type not in TENSORS]
        if not all(is_key(key.type) or key.type == "BOOLEAN" for key in plain) or (
            keys and not plain
        ):
            raise UnsupportedError("grouping by other than whole numbers, text and dates")
        if tree["aggregate_handling"] == "FORCE_AGGREGATES" and any(key.uniform for key in keys):
            raise UnsupportedError("a constant with GROUP BY ALL")
        op, args = (relational.group, plain) if keys else (relational.one_group, [rows.count])
        self._groups = groups = node(op, *args, type=GROUPS)
        samples = node(relational.sample_rows, groups, type=ROWS)
        for key in keys:
            self._keys[key] = gathered(key, samples)
            if key.type in TENSORS and not key.uniform:
                # The check must be made whether or not the tensor is selected.
                self._groups = groups = node(relational.keyed_by, key, groups, type=GROUPS)
        return node(relational.count_groups, groups, type=COUNT)

    def _group_key(self, expression: Tree) -> Node:
        items = self._tree["select_list"]
        if (position := _position(expression)) and self._tree["group_expressions"]:
            if any(item["class"] == "STAR" for item in items):
                raise UnsupportedError("GROUP BY a position after *")
            return self._value(items[position - 1], self._rows)
        try:
            return self._value(expression, self._rows)
        except UnknownNameError:
            named = [
                item
                for item in items
                if item["alias"].lower() == (syntax.bare_name(expression) or None)
            ]
            if len(named) != 1:
                raise
            return self._value(named[0], self._rows)

    def _fields(self) -> Iterator[Field]:
        for item in self._tree["select_list"]:
            if item["class"] == "STAR":
                for field in self._rows.starred(item):
                    yield Field("", field.name, self._grouped(field.value))
                continue
            value = self._output(item)
            name = item["alias"] or item.get("column_names", ["?"])[-1]
            self._aliases[name.lower()] = value
            yield Field("", name, value)

    def _grouped(self, value: Node) -> Node:
        if self._groups is None or value.uniform:
            return value
        if value not in self._keys:
            raise UnsupportedError("a column that is not grouped")
        return self._keys[value]

    def _output(self, expression: Tree) -> Node:
        return self._expressions.lower(expression, self._leaf)

    def _leaf(self, tree: Tree) -> Node | None:
        if self._groups is not None and _is_aggregate(tree):
            return self._aggregate(tree, self._groups)
        if tree["class"] in ("COLUMN_REF", "SUBQUERY"):
            try:
                return self._grouped(self._value(tree, self._rows))
            except UnknownNameError:
                if syntax.bare_name(tree) not in self._aliases:
                    raise
                return self._aliases[syntax.bare_name(tree)]
        if self._keys and not _has_aggregate(tree) and not syntax.is_literal(tree):
            try:
                return self._keys.get(self._value(tree, self._rows))
            except UnknownNameError:
                return None
        return None

    def _aggregate(self, tree: Tree, groups: Node) -> Node:
        call = syntax.arguments(tree)[0] if "aggregate" in tree else tree
        name = tree.get("aggregate") or syntax.name_of(call)
        if call["class"] == "WINDOW":
            raise UnsupportedError("a window expression")
        if (
            call["distinct"]
            or call["filter"]
            or call["order_bys"]["orders"]
            or call["export_state"]
        ):
            raise UnsupportedError("an aggregate with DISTINCT, FILTER or ORDER BY")
        args = [self._rows.full(self._value(x, self._rows)) for x in syntax.arguments(call)]
        if "aggregate" in tree:
            return node(aggregate.aggregate, args[0], groups, type=args[0].type, fixed=(name,))
        if name in ("count", "count_star"):
            return node(scalars.aggregate, groups, *args, type="BIGINT", fixed=(name,))
        if name in scalars.ARGUMENT_OF:
            if len(args) != 2 or args[1].type not in (*WHOLE, *FLOATS):
                raise UnsupportedError(f"{name} of this type")
            has_null, fixed = (
                node(scalars.is_null, args[0], type="BOOLEAN"),
                (scalars.ARGUMENT_OF[name],),
            )
            rows = node(scalars.extreme_rows, groups, args[1], has_null, type=ROWS, fixed=fixed)
            return gathered(args[0], rows)
        if len(args) != 1 or (kind := args[0].type) not in (*WHOLE, *FLOATS):
            raise UnsupportedError(f"{name} of this type")
        if name not in ("min", "max"):
            kind = "HUGEINT" if name == "sum" and kind in WHOLE else "DOUBLE"
        return node(scalars.aggregate, groups, *args, type=kind, fixed=(name,))

    def _having(self, condition: Tree) -> Node:
        def leaf(tree: Tree) -> Node | None:
            value = self._leaf(tree)
            if self._aliases.get(syntax.bare_name(tree)) not in (None, value):
                raise UnsupportedError("a name in HAVING that is both a column and an alias")
            return value

        return self._expressions.lower(condition, leaf)

    def _sort_key(self, expression: Tree, fields: list[Field]) -> Node:
        if position := _position(expression):
            return fields[position - 1].value
        named = {
            field.value for field in fields if field.name.lower() == syntax.bare_name(expression)
        }
        if len(named) > 1:
            raise UnsupportedError("two columns of one name")
        return named.pop() if named else self._output(expression)

    def _modified(self, modifier: Tree, result: Relation, width: int) -> Node:
        if modifier["type"] == "ORDER_MODIFIER":
            keys = [result.full(field.value) for field in result.fields[width:]]
            if all(key.type in (*WHOLE, *FLOATS) for key in keys):
                descending = tuple(order["type"] == "DESCENDING" for order in modifier["orders"])
                return node(relational.order, *keys, type=ROWS, fixed=(descending,))
        elif (
            modifier.get("limit_type") == "ROW_COUNT"
            and modifier["limit"]
            and not modifier["offset"]
        ):
            most = self._value(modifier["limit"], Relation((), result.count))
            if most.type in WHOLE:
                return node(relational.limit, most, result.count, type=ROWS)
        raise UnsupportedError(f"this {modifier['type'].removesuffix('_MODIFIER')}")


def _position(tree: Tree) -> int | None:
    literal = tree.get("literal", {})
    return int(literal["text"]) if literal.get("kind") == "INTEGER" else None


def _is_aggregate(tree: Tree) -> bool:
    if tree.get("class") != "FUNCTION":
        return False
    return "aggregate" in tree or syntax.name_of(tree) in scalars.AGGREGATES


def _has_aggregate(tree: Tree) -> bool:
    if tree.get("class") == "SUBQUERY":
        return False
    return _is_aggregate(tree) or any(map(_has_aggregate, syntax.operands(tree)))
