"""Writes out macros and `x.f()`, which would hide tensor operations from the binder."""

from collections.abc import Iterator, Mapping

from relfit.sql.bind.optimizers import OPTIMIZERS
from relfit.sql.duck import syntax
from relfit.sql.duck.catalog import Macro
from relfit.sql.duck.session import Duck, DuckError
from relfit.sql.duck.syntax import Tree
from relfit.sql.duck.types import quoted
from relfit.sql.parse.tokens import Cursor, spaced, tokenize


def unchain(duck: Duck, node: Tree) -> None:
    """`v.total()` is `total(v)`, unless `v` is a schema."""
    if syntax.is_call(node) and node.get("schema"):
        *path, name = node["qualified_name"]["path"]
        if path[-1].lower() not in duck.catalog.schemas:
            place = {"query_location": node["query_location"]}
            first = syntax.column("") | {"column_names": path} | place
            node["arguments"].insert(0, {"name": "", "expression": first})
            syntax.rename(node, name)


def forms_of(duck: Duck, name: str) -> list[Macro]:
    """A user's own macro comes first."""
    return (
        duck.catalog.macros.get(name)
        or OPTIMIZERS.get(name)
        or duck.catalog.built_in_macros.get(name, [])
    )


def expansions(duck: Duck, call: Tree, is_table: bool) -> Iterator[Tree]:
    """What a call stands for, in each form of its macro that takes such arguments."""
    for form in forms_of(duck, syntax.name_of(call)):
        if form.is_table == is_table and (given := _arguments(duck, call, form)) is not None:
            query = duck.parse(form.definition if is_table else f"SELECT {form.definition}")
            if query is not None:
                body = query if is_table else query["select_list"][0]
                for node in syntax.walk(body):
                    unchain(duck, node)
                    if "query_location" in node:
                        node["query_location"] = call.get("query_location", 0)
                _substitute(body, given)
                yield body


def _arguments(duck: Duck, call: Tree, form: Macro) -> dict[str, Tree] | None:
    names = [name.lower() for name in form.parameters]
    if len(call["arguments"]) > len(names):
        return None
    given = {
        argument["name"].lower() or name: syntax.inner(argument["expression"])
        for name, argument in zip(names, call["arguments"], strict=False)
    }
    if len(given) < len(names):
        given = _defaults(duck, syntax.name_of(call), form) | given
    if given.keys() != {*names}:
        return None
    for name, kind in zip(names, form.types, strict=True):
        if kind:
            given[name] = _parsed(duck, f"CAST(NULL AS {kind})") | {"child": given[name]}
    return given


def _defaults(duck: Duck, name: str, form: Macro) -> dict[str, Tree]:
    """DuckDB shows a macro's defaults only in its answer to a call that fits no form."""
    if form.defaults is not None:
        return {key: _parsed(duck, text) for key, text in form.defaults.items()}
    try:
        duck.describe(f"SELECT {'* FROM' * form.is_table} {quoted(name)}({syntax.PRIVATE} := 1)")
    except DuckError as error:
        listed = error.details.get("exception_message", "").partition("Candidate macros:")[2]
    cursor = Cursor(listed, list(tokenize(listed)))
    while cursor:
        if not cursor.sees("("):
            cursor.next()
            continue
        inside, names, defaults = cursor.enclosed(), [], {}
        while inside:
            tokens = inside.expression("a parameter")
            names.append((tokens[0].name or "").lower())
            if "=" in (keys := [token.key for token in tokens]):
                defaults[names[-1]] = spaced(listed, tokens[keys.index("=") + 1 :])
            inside.accept(",")
        if names == [each.lower() for each in form.parameters]:
            return {key: _parsed(duck, text) for key, text in defaults.items()}
    return {}


def _parsed(duck: Duck, expression: str) -> Tree:
    select = duck.parse(f"SELECT {expression}")
    assert select is not None
    tree: Tree = select["select_list"][0]
    return tree


def _substitute(node: Tree, given: Mapping[str, Tree]) -> None:
    path = node["column_names"] if node.get("class") == "COLUMN_REF" else [""]
    if path[0].lower() in given:
        value = syntax.copied(given[path[0].lower()])
        for name in path[1:]:
            value = syntax.field(value, name)
        syntax.replace(node, value)
        return
    if node.get("class") == "LAMBDA":
        own = {syntax.bare_name(part) for part in syntax.walk(node["lhs"])}
        given = {name: value for name, value in given.items() if name not in own}
    for item in node.get("select_list", ()):
        if syntax.bare_name(item) in given:
            item["alias"] = item["alias"] or item["column_names"][0]
    for child in syntax.children(node):
        _substitute(child, given)
