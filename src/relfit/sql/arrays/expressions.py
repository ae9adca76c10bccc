"""From an expression's tree to its nodes."""

from collections.abc import Callable, Sequence
from functools import reduce

from relfit.errors import Error
from relfit.sql.arrays import foreign, scalars
from relfit.sql.arrays.nodes import VARIABLES, Node, Operation, node
from relfit.sql.duck import syntax, types
from relfit.sql.duck.session import Duck
from relfit.sql.duck.syntax import Tree
from relfit.sql.duck.table import UnsupportedError
from relfit.sql.duck.types import FLOATS, NULL, SPELLING, TENSORS, WHOLE
from relfit.tensor.call import resolve
from relfit.tensor.ops.functions import by_name
from relfit.tensor.types import Type

Leaf = Callable[[Tree], Node | None]
"""Gives the node for a column, an aggregate or a subquery, and None for any other expression."""

_PLAIN = {
    "CONSTANT",
    "CAST",
    "FUNCTION",
    "OPERATOR",
    "COMPARISON",
    "CONJUNCTION",
    "CASE",
    "BETWEEN",
}
_NUMBERS = {*WHOLE, *FLOATS}
_MAX_COMPARED = 32
_BUILT_IN = by_name()


def apply(op: Operation, *args: Node, type: str, fixed: tuple[object, ...] = ()) -> Node:
    """An operation that works row by row."""
    return node(op, *args, type=type, fixed=fixed, uniform=all(arg.uniform for arg in args))


def constant(kind: str, text: str) -> Node:
    return apply(scalars.constant, type=kind, fixed=(kind, text))


def tensor_call(name: str, *args: Node) -> Node:
    kinds: list[Type] = [types.operand(arg.type) for arg in args]  # type: ignore[misc]
    call = resolve(_BUILT_IN[name], kinds, [False] * len(args), 0)
    assert call is not None
    return apply(call, *args, type=SPELLING[call.result])


class Expressions:
    def __init__(self, duck: Duck):
        self._duck = duck

    def lower(self, tree: Tree, leaf: Leaf) -> Node:
        if tree["class"] == "COLUMN_REF":
            k = syntax.slot_number(tree["column_names"][0])
            if k is not None:
                return node(scalars.variable, VARIABLES, type="BIGINT", fixed=(k,), uniform=True)
        if found := leaf(tree):
            return found
        self._check(tree)
        if kind := tree.get("wraps"):
            lists = self.lower(syntax.arguments(tree)[0]["child"], leaf)
            if lists.type.removesuffix("[]" * TENSORS[kind].rank) in _NUMBERS - {"HUGEINT"}:
                return apply(scalars.as_tensors, lists, type=kind, fixed=(kind,))
        args = [self.lower(operand, leaf) for operand in syntax.operands(tree)]
        if call := tree.get("call"):
            return apply(call, *args, type=SPELLING[call.result])
        return self._logic(tree, args) or self._computed(tree, args)

    def _check(self, tree: Tree) -> None:
        if tree["class"] not in _PLAIN:
            raise UnsupportedError(f"a {tree['class'].lower().replace('_ref', '')} expression")
        if tree["class"] == "FUNCTION" and "call" not in tree:
            name = syntax.name_of(tree)
            kind = self._duck.catalog.functions.get(name, "unknown")
            if kind != "scalar" or tree.get("schema") or name == "unnest":
                raise UnsupportedError(f"the {kind} function {name}")
        if tree["type"] in ("OPERATOR_TRY", "OPERATOR_UNPACK", "GROUPING_FUNCTION"):
            raise UnsupportedError(tree["type"].lower().replace("_", " "))

    def _logic(self, tree: Tree, args: Sequence[Node]) -> Node | None:
        """The expressions whose type is known without asking DuckDB."""
        kind = tree["type"]
        if kind == "VALUE_CONSTANT":
            return _literal(tree["literal"])
        if kind == "OPERATOR_CAST":
            wanted = tree["type_expr"]["type_name"].upper()
            if wanted == "DOUBLE" and syntax.is_literal(tree) and (text := _digits(tree["child"])):
                return constant(wanted, text)
            is_simple = wanted in _NUMBERS and not tree["type_expr"]["children"]
            return _converted(args[0], wanted) if is_simple and not tree["try_cast"] else None
        if kind in ("OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL"):
            test = apply(scalars.is_null, args[0], type="BOOLEAN")
            return test if kind == "OPERATOR_IS_NULL" else _not(test)
        if all(arg.type == "BOOLEAN" for arg in args):
            if kind == "OPERATOR_NOT":
                return _not(args[0])
            if tree["class"] == "CONJUNCTION":
                return _joined(
                    scalars.conjoin if kind == "CONJUNCTION_AND" else scalars.disjoin, args
                )
        return self._comparison(kind, args)

    def _comparison(self, kind: str, args: Sequence[Node]) -> Node | None:
        if kind not in (*scalars.COMPARISONS, "COMPARE_BETWEEN", "COMPARE_IN", "COMPARE_NOT_IN"):
            return None
        if len(args) > _MAX_COMPARED:
            return None
        kinds = {arg.type for arg in args}
        common = next((name for name in ("DOUBLE", "FLOAT") if name in kinds), None)
        if common and all(arg.type in _NUMBERS or types.is_decimal(arg.type) for arg in args):
            args = [self.cast(arg, common) for arg in args]
        elif not kinds <= WHOLE.keys() and kinds != {"BOOLEAN"}:
            return None

        def compare(name: str, other: Node) -> Node:
            return apply(scalars.compare, args[0], other, type="BOOLEAN", fixed=(name,))

        if kind in scalars.COMPARISONS:
            return compare(kind, args[1])
        if kind == "COMPARE_BETWEEN":
            low = compare("COMPARE_GREATERTHANOREQUALTO", args[1])
            return _joined(scalars.conjoin, [low, compare("COMPARE_LESSTHANOREQUALTO", args[2])])
        found = _joined(scalars.disjoin, [compare("COMPARE_EQUAL", other) for other in args[1:]])
        return found if kind == "COMPARE_IN" else _not(found)

    def _computed(self, tree: Tree, args: Sequence[Node]) -> Node:
        name = syntax.name_of(tree) if tree["class"] == "FUNCTION" else tree["type"]
        kinds = {arg.type for arg in args}
        by_duck = None
        if kinds in ({"DOUBLE"}, {"BIGINT"}, {"DOUBLE", "BIGINT"}) and name in (
            *scalars.EXACT,
            "/",
        ):
            kind = "DOUBLE" if name == "/" or "DOUBLE" in kinds else "BIGINT"
        else:
            by_duck = self._foreign(tree, args)
            kind = by_duck.type
        if name == "OPERATOR_COALESCE":
            *options, last = (self.cast(arg, kind) for arg in args)
            return reduce(
                lambda rest, first: apply(scalars.coalesce, first, rest, type=kind, fixed=(kind,)),
                reversed(options),
                last,
            )
        if name == "CASE_EXPR":
            return self._case(tree, args, kind)
        result = self._arithmetic(name, args, kind) or by_duck
        assert result is not None
        return result

    def _case(self, tree: Tree, args: Sequence[Node], kind: str) -> Node:
        lowered = dict(zip(map(id, syntax.operands(tree)), args, strict=True))
        result = self.cast(lowered[id(tree["else_expr"])], kind)
        for check in reversed(tree["case_checks"]):
            condition = self.cast(lowered[id(check["when_expr"])], "BOOLEAN")
            then = self.cast(lowered[id(check["then_expr"])], kind)
            result = apply(scalars.choose, condition, then, result, type=kind, fixed=(kind,))
        return result

    def _arithmetic(self, name: str, args: Sequence[Node], kind: str) -> Node | None:
        known = scalars.ON_WHOLE if kind in WHOLE else {*scalars.ON_FLOATS, "least", "greatest"}
        takes = WHOLE if kind in WHOLE else _NUMBERS
        fits = all(x.type in takes or (kind in FLOATS and types.is_decimal(x.type)) for x in args)
        if kind not in _NUMBERS or name not in known or not fits:
            return None
        args = [self.cast(arg, kind) for arg in args]
        if name in ("least", "greatest"):
            return reduce(lambda a, b: apply(scalars.extreme, a, b, type=kind, fixed=(name,)), args)
        if name == "+" and len(args) == 1:
            return args[0]
        if kind in FLOATS:
            return apply(scalars.floating, *args, type=kind, fixed=(name,))
        if name == "abs":
            return apply(scalars.absolute, *args, type=kind, fixed=(kind,))
        op = scalars.exact if name in scalars.EXACT else scalars.divide
        return apply(op, *[constant(kind, "0"), *args][-2:], type=kind, fixed=(name, kind))

    def cast(self, value: Node, kind: str) -> Node:
        if converted := _converted(value, kind):
            return converted
        if value.type == NULL:
            return apply(foreign.null, type=kind, fixed=(self._duck, kind))
        source = f"SELECT {types.cast('c0', kind)} FROM {syntax.slot('table', 0)}"
        fixed = (self._duck, source, types.schema(("c0",), (value.type,)))
        return apply(foreign.expression, value, type=kind, fixed=fixed)

    def _foreign(self, tree: Tree, args: Sequence[Node]) -> Node:
        """Literals stay in the SQL, because DuckDB types them by where they stand."""
        tree = syntax.copied(syntax.inner(tree))
        columns: list[Node] = []
        for operand, arg in zip(syntax.operands(tree), args, strict=True):
            if not syntax.is_literal(operand):
                syntax.replace(operand, syntax.column(f"c{len(columns)}"))
                columns.append(arg)
        given = types.schema(
            tuple(f"c{k}" for k in range(len(columns))), tuple(x.type for x in columns)
        )
        (sql,) = self._duck.print(syntax.select([tree]))
        template = f"{sql} FROM {syntax.slot('table', 0)}" if columns else sql
        try:
            (kind,) = self._duck.describe(
                syntax.filled(template, [types.selection(given)], ())
            ).types
        except Error as error:
            raise UnsupportedError(str(error)) from None
        return apply(foreign.expression, *columns, type=kind, fixed=(self._duck, template, given))


def _literal(literal: Tree) -> Node | None:
    kind, text = literal["kind"], literal.get("text", "").replace("_", "")
    if kind == "INTEGER" and text.removeprefix("-").isdigit() and abs(int(text)) < 2**63:
        return constant("INTEGER" if abs(int(text)) < 2**31 else "BIGINT", text)
    return constant(kind, text.lower()) if kind == "BOOLEAN" else None


def _digits(tree: Tree) -> str | None:
    """The text of a literal that Python reads as DuckDB does."""
    text = tree.get("literal", {}).get("text", "")
    try:
        return text if tree["literal"]["kind"] == "STRING" and repr(float(text)) == text else None
    except (KeyError, ValueError):
        return None


def _converted(value: Node, kind: str) -> Node | None:
    if value.type == kind:
        return value
    given, wanted = TENSORS.get(value.type), TENSORS.get(kind)
    if given and wanted and given.rank == wanted.rank:
        return tensor_call(wanted.dtype.__name__, value)
    if types.is_decimal(value.type) and kind == "DOUBLE" and value.args:
        return apply(scalars.from_decimals, value, type=kind)
    is_whole = value.type in WHOLE or value.type == "BOOLEAN"
    if (is_whole and kind in _NUMBERS) or (value.type in FLOATS and kind in FLOATS):
        return apply(scalars.cast, value, type=kind, fixed=(kind,))
    return None


def _not(condition: Node) -> Node:
    return apply(scalars.negate, condition, type="BOOLEAN")


def _joined(op: Operation, conditions: Sequence[Node]) -> Node:
    return reduce(lambda a, b: apply(op, a, b, type="BOOLEAN"), conditions)
