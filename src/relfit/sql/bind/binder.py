"""Gives tensor operations their meaning in a tree.

DuckDB knows the type of any expression in any scope, and names those types when it finds no
function to fit them. So the binder asks DuckDB to describe the query, repairs the call that it
refuses, and asks again. Where DuckDB would wrongly accept a tensor, as `max` would, the binder
first wraps the operand in a probe.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from relfit.errors import SqlError, suggest
from relfit.sql.bind.expanding import expand
from relfit.sql.bind.ordering import check_macros
from relfit.sql.bind.overloads import Overloads
from relfit.sql.bind.probes import Prober, as_list, probe
from relfit.sql.duck import syntax, types
from relfit.sql.duck.session import Duck, DuckError
from relfit.sql.duck.syntax import Tree
from relfit.sql.duck.types import Schema
from relfit.sql.parse.query import Query

WHERE_TENSORS_WORK = (
    "a tensor operation works in a query (a PIVOT needs its IN list), INSERT, UPDATE, DELETE, and "
    "a macro with no subquery, lambda, typed parameter or omitted argument, but not here"
)
# Each repair prints the whole query, so this bounds the repairs times the calls.
_MAX_WORK = 250 * 250
_OTHER_NAMES = {
    **dict.fromkeys(("dot", "dot_product"), "inner_product(u, v)"),
    **dict.fromkeys(("inv", "inverse"), "solve(m, identity(n_rows(m)))"),
    "transpose": "t(m)",
    "eye": "identity(n)",
}


@dataclass(frozen=True)
class Bound:
    """A query for inputs of known types. `template` is its SQL, with slots."""

    tree: Tree | None
    template: str
    schema: Schema
    is_rewritten: bool = True


def bind(
    overloads: Overloads,
    query: Query,
    tree: Tree,
    inputs: Sequence[Schema],
    values: Sequence[int],
    is_change: bool = False,
) -> Bound:
    """A change gets no schema."""
    duck, tree = overloads.duck, syntax.copied(tree)
    expand(duck, tree)
    reads_tensors = any(types.has_tensors(kind) for each in inputs for kind in each.types)
    try:
        Prober(overloads).mark(tree, reads_tensors)
    except SqlError as refusal:
        raise SqlError(refusal.message, query.place()) from None
    for node in syntax.walk(tree):
        if node.get("is_operator"):
            node["is_operator"] = False  # Printed as "+"(a, b), it has a position of its own.
    empty = [types.selection(schema) for schema in inputs]
    is_rewritten = any("call" in node for node in syntax.walk(tree))
    calls = [node for node in syntax.walk(tree) if syntax.is_call(node)]
    probes = sum("probe" in call for call in calls)
    for repairs in itertools.count():
        if max(repairs, probes) * len(calls) > _MAX_WORK:
            raise SqlError("this query has too many tensor operations: split it", query.place())
        (template,) = duck.print(tree)
        sql = syntax.filled(template, empty, values)
        try:
            schema = duck.check(sql) if is_change else duck.describe(sql)
            break
        except DuckError as error:
            culprit = _culprit(duck, tree, sql, error)
            place = query.place(culprit.get("query_location") if culprit else None)
            try:
                is_rewritten |= _repair(overloads, tree, culprit, error, bool(query.variables))
            except SqlError as refusal:
                raise SqlError(refusal.message, place) from None
    if any(map(types.mixes_ranks, schema.types)):
        raise SqlError("mismatched shapes: a column mixes vectors and matrices", query.place())
    check_macros(duck, sql, query)
    return Bound(tree, template, schema, is_rewritten)


def _identity(node: Tree) -> object:
    """What a node keeps through printing and parsing."""
    if syntax.is_call(node):
        return syntax.name_of(node)
    names = node.get("column_names") or [node.get("table_name")]
    return (node["type"], *names) if names[0] and "type" in node else None


def _culprit(duck: Duck, tree: Tree, sql: str, error: DuckError) -> Tree | None:
    """The node of `tree` at the place in its printed form of which DuckDB complains."""
    if error.position is None or error.details["exception_type"] == "Parser":
        return None
    printed = [node for node in syntax.walk(duck.parse(f"{'':9}{sql}") or {}) if _identity(node)]
    name = error.details["name"].lower() if "call" in error.details else None
    for found in printed:
        # Inside a macro, the position is one in the macro's own text.
        if found.get("query_location") == error.position and name in (None, _identity(found)):
            alike = [id(node) for node in printed if _identity(node) == _identity(found)]
            own = [node for node in syntax.walk(tree) if _identity(node) == _identity(found)]
            return own[alike.index(id(found))] if len(own) == len(alike) else None
    return None


def _repair(
    overloads: Overloads, tree: Tree, node: Tree | None, error: DuckError, is_rule: bool
) -> bool:
    """Change the node so that DuckDB gets further. Say whether that changed its meaning."""
    details = error.details
    if details.get("error_subtype") == "MISSING_ENTRY" and "Function" in details.get("type", ""):
        raise SqlError(unknown_function(overloads, details["name"]))
    if details.get("error_subtype") != "NO_MATCHING_FUNCTION":
        raise SqlError(str(error))
    if node is None:
        kinds = overloads.duck.catalog.functions
        calls = [each for each in syntax.walk(tree) if syntax.is_call(each)]
        macros = [each for each in calls if kinds.get(syntax.name_of(each)) == "macro"]
        if not any(_retry(each, None, details, is_rule) for each in reversed(macros)):
            raise SqlError(str(error))
        return True
    given = _argument_types(details["call"])
    if any(map(types.mixes_ranks, given)):
        raise SqlError("mismatched shapes: an argument mixes vectors and matrices")
    own = given if len(given) == len(node["arguments"]) else None
    changed = False
    for twin in _twins(tree, node):
        if "probe" in twin:
            changed |= twin.pop("probe")(twin, given)
        elif (own and overloads.apply(twin, own)) or _retry(twin, own, details, is_rule):
            changed = True
        else:
            raise SqlError(str(error))
    return changed


def unknown_function(overloads: Overloads, name: str) -> str:
    if overloads.is_own(name.lower()):
        return WHERE_TENSORS_WORK
    if name.lower() in _OTHER_NAMES:
        return f"there is no function {name}: write {_OTHER_NAMES[name.lower()]}"
    known = dict.fromkeys([*overloads.functions, *overloads.duck.catalog.functions])
    return f"there is no function {name}. {suggest(name, filter(str.isidentifier, known))}"


def _retry(
    call: Tree, given: Sequence[str] | None, details: Mapping[str, str], is_rule: bool
) -> bool:
    """Offer one of DuckDB's functions its tensors as lists, or its BIGINTs as INTEGERs."""
    name, arguments = syntax.name_of(call), syntax.arguments(call)
    if call.get("retried"):
        return False
    call["retried"] = True
    if types.has_tensors(details["call"]):
        if not name.startswith(("list_", "array_")) and name not in ("len", "length", "<->", "<=>"):
            return False
        for argument in arguments:
            if argument["class"] != "LAMBDA":
                probe(argument, as_list)
        return True
    # A rule's literals are 64-bit, but round, lpad, date + n and others take only 32.
    wide = [
        argument
        for k, argument in enumerate(arguments)
        if (given[k] == "BIGINT" if given else _is_widened(argument))
    ]
    for argument in wide if is_rule else ():
        syntax.replace(argument, syntax.cast(argument, "INTEGER"))
    return is_rule and bool(wide)


def _is_widened(node: Tree) -> bool:
    if node["class"] == "COLUMN_REF":
        return syntax.slot_number(node["column_names"][0]) is not None
    return bool(node["class"] == "CAST" and node["type_expr"]["type_name"] == "BIGINT")


def _argument_types(call: str) -> list[str]:
    """The types in `f(STRUCT(a INTEGER, b DOUBLE), VARCHAR)`."""
    found, depth, quote = [""], 0, ""
    for character in call[call.index("(") + 1 : -1]:
        if character in "\"'" and quote in ("", character):
            quote = "" if quote else character
        elif not quote:
            depth += (character == "(") - (character == ")")
        if character == "," and not depth and not quote:
            found.append("")
        else:
            found[-1] += character
    return [name.strip() for name in found if name]


def _twins(tree: Tree, node: Tree) -> list[Tree]:
    """The node and, if it is in a GROUP BY, its copies in that query, which must stay equal."""
    for select in syntax.selects(tree):
        grouped = select.get("group_expressions", ())
        if any(part is node for key in grouped for part in syntax.walk(key)):
            rest = {key: value for key, value in select.items() if key != "from_table"}
            return [other for other in syntax.walk(rest) if _is_same(node, other)]
    return [node]


def _is_same(first: Tree, second: Tree) -> bool:
    if any(first.get(key) != second.get(key) for key in ("type", "function_name", "literal")):
        return False
    if first["class"] == "COLUMN_REF":
        names = zip(first["column_names"][::-1], second["column_names"][::-1], strict=False)
        return all(one.lower() == other.lower() for one, other in names)
    left, right = syntax.operands(first), syntax.operands(second)
    alike = len(left) == len(right) and first.get("wanted") == second.get("wanted")
    return alike and all(map(_is_same, left, right))
