"""Writes out macros and `x.f()`, which would hide tensor operations from the binder."""

from relfit.sql.duck import syntax
from relfit.sql.duck.session import Duck
from relfit.sql.duck.syntax import Tree

# Macros may call each other without end. DuckDB says so, when it meets those that are left.
_MAX_NODES = 20_000


def expand(duck: Duck, tree: Tree) -> None:
    budget = _MAX_NODES
    for node in syntax.walk(tree):
        _unchain(duck, node)
        while budget > 0 and (body := _body(duck, node)):
            syntax.replace(node, body)
            budget -= sum(1 for _ in syntax.walk(node))


def _unchain(duck: Duck, node: Tree) -> None:
    """`v.total()` is `total(v)`, unless `v` is a schema."""
    if syntax.is_call(node) and node.get("schema"):
        *path, name = node["qualified_name"]["path"]
        if path[-1].lower() not in duck.catalog.schemas:
            place = {"query_location": node["query_location"]}
            first = syntax.column("") | {"column_names": path} | place
            node["arguments"].insert(0, {"name": "", "expression": first})
            syntax.rename(node, name)


def _body(duck: Duck, call: Tree) -> Tree | None:
    """What a call stands for, if it is to a macro whose names are all its own parameters."""
    if call.get("class") != "FUNCTION" or call.get("schema") or call.get("filter"):
        return None
    if call.get("distinct") or call["order_bys"]["orders"]:
        return None
    forms = duck.catalog.macros.get(syntax.name_of(call), [])
    fitting = [form for form in forms if len(form.parameters) == len(call["arguments"])]
    if len(fitting) != 1 or fitting[0].is_typed:
        return None
    parameters, definition, _ = fitting[0]
    given = {
        (argument["name"] or name).lower(): syntax.inner(argument["expression"])
        for name, argument in zip(parameters, call["arguments"], strict=True)
    }
    select = duck.parse(f"SELECT {definition}")
    if select is None or given.keys() != set(map(str.lower, parameters)):
        return None
    body: Tree = select["select_list"][0]
    for node in syntax.walk(body):
        _unchain(duck, node)
        node["query_location"] = call.get("query_location", 0)
    uses = [node for node in syntax.walk(body) if node.get("class") == "COLUMN_REF"]
    has_scope = any(node.get("class") in ("SUBQUERY", "LAMBDA") for node in syntax.walk(body))
    if has_scope or any(syntax.bare_name(node) not in given for node in uses):
        return None
    for node in uses:
        syntax.replace(node, syntax.copied(given[syntax.bare_name(node)]))
    return body
