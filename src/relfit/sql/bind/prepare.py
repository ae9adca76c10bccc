"""From a query's text to a tree, with slots for the versions it reads and for its variables."""

import re
from collections.abc import Mapping, Sequence

from relfit.errors import Place, SqlError
from relfit.sql.duck import syntax
from relfit.sql.duck.session import Duck, DuckError
from relfit.sql.duck.syntax import Tree
from relfit.sql.parse.literals import literal
from relfit.sql.parse.query import Query


def parsed(duck: Duck, query: Query) -> Tree | None:
    try:
        return duck.parse(query.text)
    except DuckError as error:
        raise SqlError(str(error), query.place(error.position)) from None


def prepare(
    duck: Duck,
    query: Query,
    parameters: Mapping[str, object],
    is_rule: bool,
    columns: Sequence[str] | None,
) -> Tree | None:
    """None if DuckDB gives no tree."""
    for token in query.tokens:
        if token.kind == "parameter" and token.key[1:] not in parameters:
            place = Place(query.script, token.start)
            raise SqlError(f"{token.text} has no value: give it in params, or with --param", place)
    if (tree := parsed(duck, query)) is None:
        return None
    _fix_column_names(duck, tree)
    _insert_parameters(duck, tree, parameters)
    _slot_references(tree, query)
    _slot_variables(tree, {name: k for k, name in enumerate(query.variables) if name})
    if is_rule:
        _name_bare_values(tree, columns or ())
        _widen_literals(tree)
    return tree


def template_without_tree(query: Query, parameters: Mapping[str, object]) -> str:
    """The same slots, put in by token."""
    tables = {each.place.position: k for k, each in enumerate(query.references)}
    pieces, end = [], query.kept[0].start
    for before, token in zip([query.kept[0], *query.kept], query.kept, strict=False):
        text = token.text
        if token.start in tables:
            text = syntax.slot("table", tables[token.start])
        elif token.kind == "parameter":
            text = f"({literal(parameters[token.key[1:]])})"
        elif token.key in query.variables and before.key not in (".", "as"):
            text = syntax.slot("value", query.variables.index(token.key))
        pieces += [" " * (token.start > end), text]
        end = token.end
    return "".join(pieces)


def _fix_column_names(duck: Duck, tree: Tree) -> None:
    """A column with no alias is named for its expression, which is about to be rewritten."""
    unnamed = [
        item
        for node in syntax.walk(tree)
        for item in node.get("select_list") or node.get("returning_list", ())
        if not item["alias"]
        and item["class"] != "COLUMN_REF"
        and not any(node.get("class") == "STAR" for node in syntax.walk(item))
    ]
    if unnamed:
        texts = duck.print(*(syntax.select([item]) for item in unnamed))
        for item, text in zip(unnamed, texts, strict=True):
            item["alias"] = text.removeprefix("SELECT ")


def _insert_parameters(duck: Duck, tree: Tree, parameters: Mapping[str, object]) -> None:
    for node in list(syntax.walk(tree)):
        if node.get("class") == "PARAMETER":
            if (name := node["identifier"].lower()) not in parameters:
                raise SqlError("a parameter needs a name, as in $rate")
            select = duck.parse(f"SELECT {literal(parameters[name])}")
            assert select is not None
            value = select["select_list"][0]
            for part in syntax.walk(value):
                if "query_location" in part:
                    part["query_location"] = node["query_location"]
            syntax.replace(node, value)


def _slot_references(tree: Tree, query: Query) -> None:
    waiting = {each.place.position: k for k, each in enumerate(query.references)}
    for node in syntax.walk(tree):
        if waiting and node.get("type") == "BASE_TABLE":
            k = waiting.get(query.place(node["query_location"]).position)
            unplaced = [
                k for k in waiting.values() if query.references[k].table == node["table_name"]
            ]
            if node["query_location"] >= 2**63 and unplaced:  # As in DESCRIBE T[0].
                k = unplaced[0]
            if k is not None:
                del waiting[query.references[k].place.position]
                name = syntax.slot("table", k)
                node["alias"] = node["alias"] or node["table_name"]
                node.update(table_name=name, qualified_name={"path": [name]})
    for k in waiting.values():
        raise SqlError("a version cannot be read here", query.references[k].place)


def _slot_variables(node: Tree, variables: Mapping[str, int]) -> None:
    """A bare name is the index variable, even where a column has that name."""
    if not variables:
        return
    if syntax.bare_name(node) in variables:
        value = syntax.slot("value", variables[node["column_names"][0].lower()])
        syntax.replace(node, syntax.column(value))
        return
    if node.get("class") == "LAMBDA" and node["syntax_type"] == "LAMBDA_KEYWORD":
        own = {syntax.bare_name(part) for part in syntax.walk(node["lhs"])}
        variables = {name: k for name, k in variables.items() if name not in own}
    for item in node.get("select_list", ()):
        if syntax.bare_name(item) in variables:
            item["alias"] = item["alias"] or item["column_names"][0]
    for child in syntax.children(node):
        if child.get("type") == "ORDER_MODIFIER" and "modifiers" in node:
            outputs = _output_names(node)
            for order in child["orders"]:
                if syntax.bare_name(order["expression"]) not in outputs:
                    _slot_variables(order, variables)
        else:
            _slot_variables(child, variables)


def _output_names(query: Tree) -> set[str]:
    items = next(syntax.selects(query))["select_list"]
    return {(item["alias"] or item.get("column_names", ["*"])[-1]).lower() for item in items}


def _name_bare_values(tree: Tree, columns: Sequence[str]) -> None:
    """`SELECT val FROM VALUES (1)` takes `val` from the rule's list of columns."""
    source = tree.get("from_table", {})
    if source.get("type") == "SUBQUERY" and not source["column_name_alias"]:
        rows = source["subquery"]["node"].get("from_table", {}).get("values", [[]])
        used = {node["column_names"][-1] for node in syntax.walk(tree) if "column_names" in node}
        if 0 < len(rows[0]) <= len(columns) and not any(
            re.fullmatch(r"(?i)col\d+", x) for x in used
        ):
            source.update(
                alias=source["alias"] or "valueslist",
                column_name_alias=list(columns[: len(rows[0])]),
            )


def _widen_literals(tree: Tree) -> None:
    """Make whole numbers 64-bit, except those that are a column's position or part of a type."""
    exempt: set[int] = set()
    for node in list(syntax.walk(tree)):
        if node.get("class") == "TYPE" or "pivot_expressions" in node:
            exempt.update(map(id, syntax.walk(node)))
        elif node.get("class") == "CAST":
            exempt.add(id(node["child"]))
        elif "modifiers" in node:
            exempt.update(map(id, node.get("group_expressions", ())))
            exempt.update(id(part) for each in node["modifiers"] for part in syntax.operands(each))
        elif node.get("class") == "CONSTANT" and id(node) not in exempt:
            digits = node["literal"].get("text", "") if node["literal"]["kind"] == "INTEGER" else ""
            if re.fullmatch(r"-?[\d_]{1,13}", digits):
                syntax.replace(node, syntax.cast(node, "BIGINT"))
