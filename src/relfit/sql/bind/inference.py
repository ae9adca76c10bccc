"""The types of expressions that are DuckDB's own.

The commonest follow from short rules. For any other, DuckDB describes that one operation over
columns of its operands' types. So the work grows with a query's size, and not with its square.
"""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from relfit.sql.bind.scope import Attribute
from relfit.sql.duck import syntax, types
from relfit.sql.duck.session import Duck, DuckError
from relfit.sql.duck.syntax import Tree
from relfit.sql.duck.types import NULL, WHOLE, Schema

_TESTS = ("COMPARISON", "CONJUNCTION", "BETWEEN")
_TESTING = ("OPERATOR_NOT", "OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL", "COMPARE_IN")
_SIMPLE = ("BIGINT", "INTEGER", "DOUBLE", "FLOAT", "BOOLEAN")
_ON_DOUBLES = ("+", "-", "*", "/", "exp", "ln", "sqrt", "tanh", "abs", "pow", "sum", "avg")
_ON_BIGINTS = ("+", "-", "*", "//", "%", "abs")


class Fragment(NamedTuple):
    """One operation. Its tree reads the column `placeholder(k)` for the k-th of `operands`."""

    tree: Tree
    operands: list[Tree]

    @classmethod
    def of(cls, node: Tree, keeps_variables: bool) -> "Fragment":
        """Constants stay in the tree, because DuckDB types them by where they stand.

        A lambda stays too, but for the parts of it that do not read its parameters.
        """
        operands: list[Tree] = []

        def copy(value: Any, parameters: frozenset[Attribute]) -> Any:
            if isinstance(value, list):
                return [copy(item, parameters) for item in value]
            if not isinstance(value, dict):
                return value
            if value.get("class") == "LAMBDA" and "parameters" in value:
                inner = copy(value["expr"], parameters | {*value["parameters"]})
                return _plain(value | {"expr": None}) | {"expr": inner}
            is_operand = value is not node and value.get("class") not in (None, "TYPE", "LAMBDA")
            if is_operand and not _stays(value, parameters, keeps_variables):
                operands.append(value)
                return syntax.column(placeholder(len(operands) - 1)) | {"alias": value["alias"]}
            return {key: copy(item, parameters) for key, item in _plain(value).items()}

        return cls(copy(node, frozenset()) | {"alias": ""}, operands)


def placeholder(k: int) -> str:
    return f"{syntax.PRIVATE}_operand_{k}"


def placeholders(kinds: Sequence[str]) -> Schema:
    return types.schema(tuple(map(placeholder, range(len(kinds)))), tuple(kinds))


def _plain(node: Tree) -> Tree:
    """Without what the binder has noted, and without its place."""
    return {
        key: value
        for key, value in node.items()
        if key not in syntax.NOTES and not key.startswith("query_location")
    }


def _stays(node: Tree, parameters: frozenset[Attribute], keeps_variables: bool) -> bool:
    if node["class"] == "STAR" or _is_tensor_as_list(node):
        return True
    if parameters and any(part.get("binding") in parameters for part in syntax.walk(node)):
        return bool(node["class"] != "SUBQUERY")
    return node.get("constancy", "literal") in ("literal", *["variable"] * keeps_variables)


def _is_tensor_as_list(node: Tree) -> bool:
    """As an operation of its own, it would make a copy of the whole column."""
    if node["class"] == "CAST":
        return _is_tensor_as_list(node["child"])
    is_field = node["class"] == "FUNCTION" and syntax.name_of(node) == "struct_extract"
    return is_field and syntax.arguments(node)[0].get("sql_type") in types.TENSORS


class ExpressionTypes:
    """`values` are those of the index variables in one of the rule's versions."""

    def __init__(self, duck: Duck, values: Sequence[int]):
        self._duck, self._values = duck, values

    def of(self, node: Tree) -> str | None:
        """None if DuckDB refuses the expression. The whole query will then say why."""
        if "sql_type" not in node:
            kind = self._by_rule(node)
            if kind is None and node["class"] != "SUBQUERY":
                found = self.ask(node)
                kind = found.types[0] if isinstance(found, Schema) else None
            node["sql_type"] = kind
        known: str | None = node["sql_type"]
        return known

    def ask(self, node: Tree) -> Schema | DuckError | None:
        """The columns that an expression gives, or a FROM item. None if an operand has no type."""
        is_table = "class" not in node
        if node.get("binding") and node["fields"]:
            path = [placeholder(0), *node["fields"]]
            tree, kinds = syntax.column("") | {"column_names": path}, [node["binding"].type]
        else:
            inner = node.get("function", {}) if is_table else node
            tree, operands = Fragment.of(inner, True) if inner else ({}, [])
            tree = _plain(node) | ({"function": tree} if inner else {}) if is_table else tree
            kinds = list(map(self.of, operands))
        known = [kind for kind in kinds if kind is not None]
        if len(known) < len(kinds):
            return None
        text = json.dumps(tree)
        key = text, *known, *(self._values if syntax.PRIVATE + "_value" in text else ())
        described = self._duck.catalog.described
        if is_table or key not in described:
            try:
                found = self._describe(tree, placeholders(known), is_table)
            except DuckError as error:
                return error
            if is_table:
                return found
            described[key] = found
        return described[key]

    def _describe(self, tree: Tree, given: Schema, is_table: bool) -> Schema:
        source = syntax.table(syntax.slot("table", 0)) if given.names else None
        if is_table:
            select = syntax.select(
                [syntax.star()], syntax.product(source, tree) if source else tree
            )
        else:
            select = syntax.select([tree], source)
        (sql,) = self._duck.print(select)
        found = self._duck.describe(syntax.filled(sql, [types.selection(given)], self._values))
        skipped = len(given.names) * is_table
        return types.schema(found.names[skipped:], found.types[skipped:])

    def common(self, kinds: Sequence[str | None]) -> str | None:
        """The type of a column that has values of all these types."""
        distinct = tuple(dict.fromkeys(kind for kind in kinds if kind))
        if None in kinds or len(distinct) < 2:
            return None if None in kinds else distinct[0]
        parts = (types.selection(types.schema(("c",), (kind,))) for kind in distinct)
        try:
            return self._duck.describe(" UNION ALL ".join(parts)).types[0]
        except DuckError:
            return None

    def _by_rule(self, node: Tree) -> str | None:
        kind = node["class"]
        if kind == "CONSTANT":
            return _of_literal(node["literal"])
        if binding := node.get("binding"):
            return None if node.get("fields") else binding.type
        if kind in _TESTS or node["type"] in _TESTING:
            return "BOOLEAN"
        if kind == "CAST" and not node["type_expr"]["children"]:
            name: str = node["type_expr"]["type_name"]
            return name if name in _SIMPLE else None
        if kind != "FUNCTION" or node.get("schema") or node.get("export_state"):
            return None
        name = syntax.name_of(node)
        if name in self._duck.catalog.macros or self._duck.catalog.changed_meanings:
            return None
        if name not in _ON_DOUBLES and name not in _ON_BIGINTS:
            return "BIGINT" if name in ("count", "count_star") else None
        given = set(map(self.of, syntax.arguments(node)))
        if "DOUBLE" in given and all(x and types.is_number(x) for x in given):
            return "DOUBLE" if name in _ON_DOUBLES else None
        is_whole = "BIGINT" in given and given <= WHOLE.keys() - {"HUGEINT"}
        return "BIGINT" if is_whole and name in _ON_BIGINTS else None


def _of_literal(literal: Tree) -> str | None:
    kind, text = literal["kind"], literal.get("text", "").replace("_", "")
    if kind == "INTEGER" and re.fullmatch(r"-?\d{1,18}", text):
        return "INTEGER" if abs(int(text)) < 2**31 else "BIGINT"
    if kind == "NUMERIC" and (match := re.fullmatch(r"-?(\d{0,18})\.(\d{0,18})", text)):
        return f"DECIMAL({len(match[1]) + len(match[2])},{len(match[2])})"
    if kind == "NUMERIC" and "e" in text.lower():
        return "DOUBLE"
    return {"BOOLEAN": "BOOLEAN", "STRING": "VARCHAR", "NULL_LITERAL": NULL}.get(kind)
