"""From a bound expression to its node."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from relfit.errors import Error
from relfit.sql.bind.inference import ExpressionTypes, Fragment, placeholder, placeholders
from relfit.sql.duck import syntax, types, windows
from relfit.sql.duck.session import Duck
from relfit.sql.duck.syntax import Tree
from relfit.sql.duck.types import FLOATS, NULL, TENSORS, WHOLE
from relfit.sql.parse.query import Query
from relfit.sql.plan import operators as ops
from relfit.sql.plan.building import call, conjunction, converted, is_not_true, negation, number
from relfit.sql.plan.nodes import Node
from relfit.sql.plan.relation import MissingColumnError, Relation
from relfit.tensor.ops.call import Call, resolve
from relfit.tensor.ops.functions import BUILT_IN
from relfit.tensor.ops.shapes import vector_of
from relfit.tensor.types import NUMBER, UnsupportedError

COMPARISONS = {
    "COMPARE_EQUAL": "=",
    "COMPARE_NOTEQUAL": "!=",
    "COMPARE_LESSTHAN": "<",
    "COMPARE_LESSTHANOREQUALTO": "<=",
    "COMPARE_GREATERTHAN": ">",
    "COMPARE_GREATERTHANOREQUALTO": ">=",
}
_PLAIN = ("CONSTANT", "CAST", "FUNCTION", "OPERATOR", "COMPARISON", "CONJUNCTION", "BETWEEN")
_ON_WHOLE = ("+", "-", "*", "//", "%", "abs")
_SYNONYMS = {
    "//": "/",
    "divide": "/",
    "@": "abs",
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "mod": "%",
}
_MAX_COMPARED = 32
_MAX_WRITTEN_OUT = 256


class ExpressionPlanner:
    """`subquery` plans one over a relation. Nothing is computed where a `guard` is not true."""

    def __init__(
        self,
        duck: Duck,
        inference: ExpressionTypes,
        query: Query,
        subquery: Callable[[Tree, Relation], Node],
    ):
        self._duck, self._inference, self._query, self._subquery = duck, inference, query, subquery
        self.places: dict[Node, int] = {}
        self._guarded: dict[Node, Node] = {}

    def plan(self, tree: Tree, rows: Relation, guard: Node | None = None) -> Node:
        if id(tree) in rows.columns:
            return rows.columns[id(tree)]
        if (key := (id(tree), guard)) not in rows.planned:
            rows.planned[key] = node = self._planned(tree, rows, guard)
            self.places.setdefault(node, tree.get("query_location", 0))
        return rows.planned[key]

    def type_of(self, tree: Tree) -> str:
        if (kind := self._inference.of(tree)) is None:
            raise UnsupportedError("an expression whose type depends on where it stands")
        return kind

    def cast(self, value: Node, kind: str) -> Node:
        if found := converted(value, kind):
            return found
        if value.type == NULL:
            return ops.Sql(f"SELECT {types.cast('NULL', kind)}", placeholders(()), kind, "NULL")()
        sql = f"SELECT {types.cast(placeholder(0), kind)} FROM {syntax.slot('table', 0)}"
        return ops.Sql(sql, placeholders([value.type]), kind, f"a cast to {kind}")(value)

    def _planned(self, tree: Tree, rows: Relation, guard: Node | None) -> Node:
        kind = tree["class"]
        if kind in ("COLUMN_REF", "POSITIONAL_REFERENCE"):
            return self._column(tree, rows, guard)
        if kind == "SUBQUERY":
            return self._subquery(tree, rows)
        if kind == "CASE" or tree["type"] == "OPERATOR_COALESCE":
            return self._choice(tree, rows, guard)
        self._check(tree)
        if "wraps" in tree and (tensor := self._tensor(tree, rows, guard)):
            return tensor
        operands = syntax.operands(tree)
        if any(operand["class"] == "LAMBDA" for operand in operands):
            return self.by_duckdb(tree, rows, guard)
        if kind == "CAST" and (literal := _float_literal(tree)):
            return literal
        if tree.get("constancy") == "literal" and self.type_of(tree).endswith("]"):
            return self.by_duckdb(tree, rows, guard)
        args = [self.plan(operand, rows, guard) for operand in operands]
        if "call" in tree:
            return self._apply(tree["call"], args, guard)
        return self._native(tree, args) or self.by_duckdb(tree, rows, guard)

    def _check(self, tree: Tree) -> None:
        if tree["class"] not in _PLAIN:
            raise UnsupportedError(f"a {tree['class'].lower().replace('_ref', '')} expression")
        if tree["class"] == "FUNCTION" and "call" not in tree:
            name = syntax.name_of(tree)
            kind = self._duck.catalog.functions.get(name, "unknown")
            is_on_lists = kind == "macro" and name.startswith(("list_", "array_"))
            is_plain = kind == "scalar" or (is_on_lists and name not in self._duck.catalog.macros)
            if not is_plain or name == "unnest":
                raise UnsupportedError(f"the {kind} function {name}")
        if tree["type"] in ("OPERATOR_TRY", "OPERATOR_UNPACK", "GROUPING_FUNCTION"):
            raise UnsupportedError(tree["type"].lower().replace("_", " "))

    def _column(self, tree: Tree, rows: Relation, guard: Node | None) -> Node:
        if tree.get("constancy") == "variable":
            k = syntax.slot_number(tree["column_names"][0])
            assert k is not None
            return ops.Index(k, str(self._query.variables[k]))()
        if (attribute := tree.get("binding")) is None:
            raise UnsupportedError(f"the name {'.'.join(tree.get('column_names', ()))}")
        if attribute in rows.columns:
            value = rows.columns[attribute]
        elif attribute.definition:
            value = self.plan(attribute.definition, rows)
        else:
            raise MissingColumnError
        if not tree["fields"]:
            return value
        path = syntax.column("") | {"column_names": [placeholder(0), *tree["fields"]]}
        return self._sql(path, [value], tree)

    def _choice(self, tree: Tree, rows: Relation, guard: Node | None) -> Node:
        """CASE and coalesce. A branch is computed only for the rows that take it."""
        kind, branches = self.type_of(tree), []

        def within(condition: Node) -> Node:
            return conjunction([guard, condition]) if guard else condition

        def value(branch: Tree, guard: Node | None) -> Node:
            return self.cast(self.plan(branch, rows, guard), kind)

        *options, last = tree.get("children") or [*tree["case_checks"], tree["else_expr"]]
        for option in options:
            if "when_expr" in option:
                test = self.cast(self.plan(option["when_expr"], rows, guard), "BOOLEAN")
                branches.append((test, value(option["then_expr"], within(test))))
            else:
                first = value(option, guard)
                branches.append((test := negation(ops.IsNull()(first)), first))
            guard = within(is_not_true(test))
        result = value(last, guard)
        for test, then in reversed(branches):
            result = ops.Case()(test, then, result)
        return result

    def _apply(self, call: Call, args: list[Node], guard: Node | None) -> Node:
        function = call.function
        may_fail = function.may_fail or function.locate or any(arg.rank for arg in args)
        is_guarded = guard is not None and guard in map(self._guarded.get, args)
        if guard and may_fail and not is_guarded:
            k = next((k for k, arg in enumerate(args) if arg.rank), 0)
            args[k], is_guarded = ops.Guard()(args[k], guard), True
        node = ops.Application(call)(*args)
        if guard and is_guarded:
            self._guarded[node] = guard
        return node

    def _tensor(self, tree: Tree, rows: Relation, guard: Node | None) -> Node | None:
        """`vector(list)` or `matrix(list)`."""
        kind, (lists,) = self.type_of(tree), tree["wraps"]
        rank, dtype = TENSORS[kind]
        varies = lists.get("constancy") != "literal"
        if varies and (written := self._written_out(lists, rank, dtype, rows, guard)):
            return self.cast(written, kind)
        item = self.type_of(lists).removesuffix("[]" * rank)
        if item in FLOATS or item in WHOLE.keys() - {"HUGEINT"}:
            value = self.plan(lists, rows, guard)
            if value.type == self.type_of(lists):
                return ops.Cast(kind)(ops.Guard()(value, guard) if guard else value)
        return None

    def _written_out(
        self, lists: Tree, rank: int, dtype: type[np.generic], rows: Relation, guard: Node | None
    ) -> Node | None:
        """A tensor whose numbers, or whose rows, are each an expression."""
        is_list = lists["class"] == "FUNCTION" and syntax.name_of(lists) == "list_value"
        if not is_list or not 0 < len(items := syntax.arguments(lists)) <= _MAX_WRITTEN_OUT:
            return None

        def present(item: Tree) -> Node:
            value = self.plan(item, rows, guard)
            return value if guard and value.rank else ops.NotNull()(value)

        if rank == 1:
            args = [self.cast(present(item), "DOUBLE") for item in items]
            function = vector_of(len(args))
            found = resolve([function], [NUMBER] * len(args), [False] * len(args), 0)
            assert found is not None
            return ops.Application(replace(found, dtype=dtype))(*args)
        parts = []
        for item in items:
            row = present(item) if item.get("has_tensors") else None
            if not (row := row or self._written_out(item, 1, dtype, rows, guard)):
                return None
            parts.append(call("_as_rows", row, number(1)))
        return reduce(lambda a, b: call("_concatenate", a, b), parts)

    def _native(self, tree: Tree, args: Sequence[Node]) -> Node | None:
        """The operations on numbers that the array engine does itself."""
        kind = tree["type"]
        if kind == "VALUE_CONSTANT":
            return _literal(tree["literal"], self.type_of(tree))
        if kind == "OPERATOR_CAST":
            return None if tree["try_cast"] else converted(args[0], self.type_of(tree))
        if kind in ("OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL"):
            test = ops.IsNull()(args[0])
            return test if kind == "OPERATOR_IS_NULL" else negation(test)
        if all(arg.type == "BOOLEAN" for arg in args):
            if kind == "OPERATOR_NOT":
                return negation(args[0])
            if tree["class"] == "CONJUNCTION":
                return reduce(ops.Logic("AND" if kind == "CONJUNCTION_AND" else "OR"), args)
        if tree["class"] == "FUNCTION":
            return self._arithmetic(tree, args) if args else None
        return self._comparison(kind, args)

    def _comparison(self, kind: str, args: Sequence[Node]) -> Node | None:
        if kind not in (*COMPARISONS, "COMPARE_BETWEEN", "COMPARE_IN", "COMPARE_NOT_IN"):
            return None
        kinds = {arg.type for arg in args}
        common = next((name for name in ("DOUBLE", "FLOAT") if name in kinds), None)
        if len(args) > _MAX_COMPARED:
            return None
        if common and all(map(types.is_number, kinds)):
            args = [self.cast(arg, common) for arg in args]
        elif not kinds <= WHOLE.keys() and kinds != {"BOOLEAN"}:
            return None
        first, *others = args
        if kind in COMPARISONS:
            return ops.Predicate(COMPARISONS[kind])(first, *others)
        if kind == "COMPARE_BETWEEN":
            low, high = others
            return conjunction([ops.Predicate(">=")(first, low), ops.Predicate("<=")(first, high)])
        found = reduce(ops.Logic("OR"), [ops.Predicate("=")(first, other) for other in others])
        return found if kind == "COMPARE_IN" else negation(found)

    def _arithmetic(self, tree: Tree, args: Sequence[Node]) -> Node | None:
        name, kind = syntax.name_of(tree), self.type_of(tree)
        if not all(types.is_number(arg.type) or arg.type == NULL for arg in args):
            return None
        is_whole = kind in WHOLE and all(arg.type in WHOLE for arg in args)
        if name in ("least", "greatest") and (is_whole or kind in FLOATS):
            return reduce(ops.Extreme(name), [self.cast(arg, kind) for arg in args])
        if is_whole and name in _ON_WHOLE:
            return ops.IntegerOperation(name)(*(self.cast(arg, kind) for arg in args))
        functions = [x for x in BUILT_IN.get(_SYNONYMS.get(name, name), ()) if x.is_elementwise]
        found = resolve(functions, [NUMBER] * len(args), [False] * len(args), 0)
        if kind not in FLOATS or found is None or (name == "round" and args[1:]):
            return None
        doubles = [self.cast(self.cast(arg, kind), "DOUBLE") for arg in args]
        return self.cast(ops.Application(found)(*doubles), kind)

    def by_duckdb(
        self,
        tree: Tree,
        rows: Relation,
        guard: Node | None = None,
        kind: ops.SqlKind = "expression",
        last: Sequence[Node] = (),
    ) -> Node:
        """One operation, which DuckDB computes from the columns of its operands."""
        fragment, operands = Fragment.of(tree, keeps_variables=False)
        for part in syntax.walk(fragment) if kind == "expression" else ():
            if syntax.is_call(part) and not syntax.name_of(part).startswith(syntax.PRIVATE):
                self._check(part)
        args = [self.plan(operand, rows, guard) for operand in operands]
        if guard:
            args = [ops.Guard()(arg, guard) for arg in args]
        if kind != "expression":
            args = list(map(rows.full, args))
        return self._sql(fragment, args, tree, kind, last)

    def frames(self, window: Tree, rows: Relation, numbers: Node) -> Node:
        """The bounds of each row's frame, which DuckDB finds."""
        fragment, operands = Fragment.of(windows.frame_of(window), keeps_variables=False)
        args = [rows.full(self.plan(operand, rows)) for operand in operands]
        partition = windows.first_of_partition(fragment, syntax.column(placeholder(len(args))))
        bounds = windows.bounds(fragment, partition)
        return self._sql(bounds, args, syntax.call("frames"), "window", [numbers])

    def _sql(
        self,
        fragment: Tree,
        args: Sequence[Node],
        tree: Tree,
        kind: ops.SqlKind = "expression",
        last: Sequence[Node] = (),
    ) -> Node:
        given = placeholders([*(arg.type for arg in args), *["BIGINT"] * len(last)])
        (sql,) = self._duck.print(syntax.select([fragment]))
        sql += f" FROM {syntax.slot('table', 0)}" * bool(given.names)
        described = self._duck.catalog.described
        try:
            if (sql, given) not in described:
                filled = syntax.filled(sql, [types.selection(given)], ())
                described[sql, given] = self._duck.describe(filled)
        except Error as error:
            raise UnsupportedError(str(error)) from None
        (result,) = described[sql, given].types
        name = syntax.name_of(tree) if syntax.is_call(tree) else tree["type"].lower()
        name = f"a cast to {types.readable(result)}" if tree["class"] == "CAST" else name
        name = f"{name}(DISTINCT ...)" if tree.get("distinct") else name
        return ops.Sql(sql, given, result, name, kind)(*args, *last)


def _literal(literal: Tree, kind: str) -> Node | None:
    text = literal.get("text", "").replace("_", "").lower()
    if kind == NULL:
        return ops.Scalar(None, kind)()
    is_plain = kind in ("BOOLEAN", "INTEGER", "BIGINT", "DOUBLE") or types.is_decimal(kind)
    return ops.Scalar(text, kind)() if is_plain else None


def _float_literal(cast: Tree) -> Node | None:
    """A parameter's value, which is text that Python reads as DuckDB does."""
    literal = cast["child"].get("literal", {})
    if cast["type_expr"]["type_name"].upper() != "DOUBLE" or literal.get("kind") != "STRING":
        return None
    try:
        value = float(literal.get("text", ""))
    except ValueError:
        return None
    return number(value) if repr(value) == literal["text"] else None
