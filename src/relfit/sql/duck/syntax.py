"""DuckDB's syntax trees, as its `json_serialize_sql` writes them.

Using DuckDB's own parser means that a rule may hold whatever DuckDB accepts, and keeps its meaning.
"""

import re
import secrets
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

Tree: TypeAlias = dict[str, Any]

# Stands in printed SQL for the k-th version read, or index variable. No script can spell it.
PRIVATE = f"relfit_{secrets.token_hex(4)}"
_SLOT = re.compile(rf"{PRIVATE}_(table|value)_(\d+)")
_PART = re.compile(rf"{PRIVATE}_part_(\d+)")
_DEEPEST = 180
_NESTED = frozenset((dict, list))

NULL: Tree = {
    "class": "CONSTANT",
    "type": "VALUE_CONSTANT",
    "alias": "",
    "literal": {"kind": "NULL_LITERAL"},
}
NOTES = {
    "sql_type": "an expression's type, once that has been needed",
    "has_tensors": "whether that type is a tensor's, or holds one",
    "constancy": "'literal', or 'variable' if it reads index variables, or None if it reads rows",
    "binding": "the attribute that a name stands for",
    "fields": "the fields of that attribute which follow",
    "parameters": "a lambda's attributes",
    "call": "the tensor function that a rewritten call means",
    "aggregate": "or the aggregate",
    "wraps": "the list of which a struct makes a tensor",
    "adapts": "whether a tensor takes the precision of the one that it meets",
    "is_mask": "whether a tensor is a comparison's",
    "is_position": "whether a whole number is known to count from 0",
    "reads_tensor": "whether a list function runs over a tensor",
    "is_from_tensor": "whether a list was made of a tensor",
    "outputs": "a query's attributes",
    "attributes": "those of a FROM item",
    "cte": "the common table that it names",
    "stored": "or the schema of the stored one",
    "using_conditions": "the conditions that those stand for",
    "equal": "the pairs of attributes in a join's USING",
}
"""The keys that the binder adds to nodes. None has a list or a dict, so `walk` skips them."""


def slot(kind: str, number: int) -> str:
    return f"{PRIVATE}_{kind}_{number}"


def slot_number(name: str) -> int | None:
    match = _SLOT.fullmatch(name)
    return int(match[2]) if match else None


def filled(template: str, tables: Sequence[str], values: Sequence[int]) -> str:
    def text(match: re.Match[str]) -> str:
        k = int(match[2])
        return tables[k] if match[1] == "table" else f"CAST({values[k]} AS BIGINT)"

    return _SLOT.sub(text, template)


def children(tree: Tree) -> Iterator[Tree]:
    pending = [value for value in tree.values() if value and type(value) in _NESTED]
    for value in pending:
        if type(value) is dict:
            yield value
        elif type(value) is list:
            pending += value


def walk(tree: Tree) -> Iterator[Tree]:
    """Every node, each before those inside it."""
    pending = [tree]
    while pending:
        yield (node := pending.pop())
        pending += reversed(list(children(node)))


def operands(node: Tree) -> list[Tree]:
    """The expressions directly inside an expression."""
    found = []
    for child in children(node):
        if "class" not in child:
            found += operands(child)
        elif child["class"] != "TYPE":
            found.append(child)
    return found


def within(node: Tree) -> Iterator[Tree]:
    """An expression and those inside it, short of its subqueries."""
    pending = [node]
    while pending:
        yield (part := pending.pop())
        pending += (
            filter(None, [part.get("child")]) if part["class"] == "SUBQUERY" else operands(part)
        )


def constancy(node: Tree) -> str | None:
    """That of an operation with no effects, from its operands'."""
    found = {each.get("constancy", "literal") for each in operands(node)}
    if None in found or node["class"] in ("STAR", "WINDOW", "DEFAULT"):
        return None
    return "variable" if "variable" in found else "literal"


def copied(value: Any) -> Any:
    """A copy of the tree that shares its annotations."""
    if isinstance(value, dict):
        return {key: copied(item) for key, item in value.items()}
    return [copied(item) for item in value] if isinstance(value, list) else value


def pruned(value: Any, parts: list[Tree], depth: int = 0) -> Any:
    """A copy with no notes, and a slot for each expression too deep, which is added to `parts`."""
    if isinstance(value, list):
        return [pruned(item, parts, depth + 1) for item in value]
    if not isinstance(value, dict):
        return value
    if depth > _DEEPEST and value.get("class") in ("FUNCTION", "CASE", "CAST", "SUBQUERY"):
        parts.append(inner(value))
        return column(slot("part", len(parts) - 1)) | {"alias": value["alias"]}
    return {key: pruned(x, parts, depth + 1) for key, x in value.items() if key not in NOTES}


def grafted(text: str, selects: Sequence[str]) -> str:
    """Fill the slots that `pruned` left, given a SELECT of each part."""
    return _PART.sub(lambda match: f"({selects[int(match[1])].removeprefix('SELECT ')})", text)


def replace(node: Tree, new: Tree) -> None:
    """Overwrite an expression where it stands. It keeps its name and its place in the script."""
    own = {"alias": node["alias"], "query_location": node.get("query_location", 0)}
    new = new | own
    node.clear()
    node.update(new)


def inner(node: Tree) -> Tree:
    """A copy of an expression, fit to go inside the one that replaces it."""
    return node | {"alias": ""}


def bare_name(node: Tree) -> str:
    """A column's name in lower case if it has no table's before it, and otherwise nothing."""
    names = node["column_names"] if node.get("class") == "COLUMN_REF" else []
    return str(names[0]).lower() if len(names) == 1 else ""


def is_call(node: Tree) -> bool:
    return node.get("class") in ("FUNCTION", "WINDOW")


def name_of(call: Tree) -> str:
    return str(call["function_name"]).lower()


def arguments(call: Tree) -> list[Tree]:
    return [argument["expression"] for argument in call["arguments"]]


def rename(call: Tree, name: str) -> None:
    call.update(function_name=name, qualified_name={"path": [name]}, schema="", catalog="")


def call(name: str, *given: Tree, names: Sequence[str] = ()) -> Tree:
    node = {
        "class": "FUNCTION",
        "type": "FUNCTION",
        "alias": "",
        "order_bys": {"type": "ORDER_MODIFIER", "orders": []},
        "arguments": [
            {"name": label, "expression": argument | {"alias": label}}
            for label, argument in zip(names or [""] * len(given), given, strict=True)
        ],
    }
    rename(node, name)
    return node


def field(struct: Tree, name: str) -> Tree:
    return call("struct_extract", struct, constant("STRING", name))


def mapped(items: Tree, function: Callable[[Tree], Tree]) -> Tree:
    """A list of what `function` makes of each item."""
    parts = {"lhs": column("item"), "expr": function(column("item")), "constancy": None}
    kind = {"class": "LAMBDA", "type": "LAMBDA", "syntax_type": "LAMBDA_KEYWORD"}
    return call("list_transform", items, kind | parts)


def column(name: str) -> Tree:
    return {"class": "COLUMN_REF", "type": "COLUMN_REF", "alias": "", "column_names": [name]}


def constant(kind: str, text: str) -> Tree:
    literal = {"kind": kind, "text": text}
    return {"class": "CONSTANT", "type": "VALUE_CONSTANT", "alias": "", "literal": literal}


def cast(child: Tree, name: str, depth: int = 0) -> Tree:
    """A cast to the type `name`, or to lists of it `depth` deep."""
    kind: Tree = {}
    for level in range(depth + 1):
        kind = {
            "class": "TYPE",
            "type": "TYPE",
            "type_name": "list" if level else name,
            "qualified_name": {"path": ["list" if level else name]},
            "children": [kind] if level else [],
        }
    node = {"class": "CAST", "type": "OPERATOR_CAST", "alias": "", "try_cast": False}
    return node | {"child": inner(child), "type_expr": kind}


def select(items: Sequence[Tree], source: Tree | None = None) -> Tree:
    return {
        "type": "SELECT_NODE",
        "modifiers": [],
        "cte_map": {"map": []},
        "select_list": list(items),
        "from_table": source or {"type": "EMPTY"},
        "aggregate_handling": "STANDARD_HANDLING",
    }


def table(name: str) -> Tree:
    return {
        "type": "BASE_TABLE",
        "alias": "",
        "table_name": name,
        "qualified_name": {"path": [name]},
    }


def product(left: Tree, right: Tree) -> Tree:
    return {"type": "JOIN", "left": left, "right": right, "join_type": "INNER", "ref_type": "CROSS"}


def star() -> Tree:
    return {"class": "STAR", "type": "STAR", "alias": ""}


def selects(tree: Tree) -> Iterator[Tree]:
    return (node for node in walk(tree) if node.get("type") == "SELECT_NODE")


def modifier(node: Tree, kind: str) -> Tree | None:
    return next((each for each in node["modifiers"] if each["type"] == kind), None)
