"""Binds a query: finds the columns of each FROM item, and so the scope of each expression."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from relfit.sql.bind.expressions import ExpressionBinder, narrow
from relfit.sql.bind.inference import ExpressionTypes
from relfit.sql.bind.overloads import Overloads
from relfit.sql.bind.scope import Attribute, Attributes, CommonTable, FromClause, NameScope, read
from relfit.sql.duck import syntax, types
from relfit.sql.duck.session import DuckError
from relfit.sql.duck.syntax import Tree
from relfit.sql.duck.types import Schema
from relfit.sql.parse.query import Query


class QueryBinder:
    """`inputs` are the columns of the versions that the query reads."""

    def __init__(
        self, overloads: Overloads, query: Query, inputs: Sequence[Schema], values: Sequence[int]
    ):
        self._duck, self._inputs, self._values = overloads.duck, inputs, values
        self.inference = ExpressionTypes(overloads.duck, values)
        self.expressions = ExpressionBinder(overloads, self.inference, query, self.query)
        self.pivots_tensors = False
        self._bind = self.expressions.bind
        self._is_rule = bool(query.variables)

    def query(self, tree: Tree, outer: NameScope) -> Attributes:
        for entry in tree["cte_map"]["map"]:
            cte = entry["value"]
            given = read(self.query(cte["query_node"], outer), cte["aliases"])
            ctes = {**outer.ctes, entry["key"].lower(): CommonTable(cte["query_node"], given)}
            outer = replace(outer, ctes=ctes)
        kind = tree["type"]
        if kind == "SELECT_NODE":
            outputs = self._select(tree, outer)
        elif kind == "SET_OPERATION_NODE":
            outputs = self._united([self.query(each, outer) for each in tree["children"]], tree)
            self._modifiers(tree, outer.inside(FromClause((), outputs)), ())
        elif kind == "RECURSIVE_CTE_NODE":
            outputs = read(self.query(tree["left"], outer), tree["aliases"])
            ctes = {**outer.ctes, tree["cte_name"].lower(): CommonTable(tree, outputs)}
            self.query(tree["right"], replace(outer, ctes=ctes))
        else:
            outputs = self._change(tree, outer)
        tree["outputs"] = outputs
        return outputs

    def _select(self, tree: Tree, outer: NameScope) -> Attributes:
        scope = outer.inside(self._source(tree["from_table"], outer, FromClause()))
        outputs = self._items(tree["select_list"], scope)
        self.expressions.condition(tree.get("where_clause"), scope)
        for key in tree.get("group_expressions", ()):
            self._bind(key, scope)
        # A column that is not grouped cannot be meant in HAVING, so an alias of its name is.
        keys = {key.get("binding") for key in tree.get("group_expressions", ())}
        columns = scope.source.by_name
        first = {name: x for name, x in scope.aliases.items() if columns.get(name) not in keys}
        self.expressions.condition(tree.get("having"), replace(scope, first=first))
        self.expressions.condition(tree.get("qualify"), scope)
        self._modifiers(tree, scope, outputs)
        return outputs

    def _items(self, items: list[Tree], scope: NameScope) -> Attributes:
        outputs: list[Attribute] = []
        if any(each.has_tensors for each in scope.source.visible):
            items[:] = [new for item in items for new in self._for_each_column(item, scope)]
        given, items[:] = list(items), []
        for item in given:
            if item["class"] == "STAR":
                items.append(item)
                outputs += self._starred(item, scope)
                continue
            name = item["alias"] or item.get("column_names", ["?"])[-1]
            is_named = bool(item["alias"])
            self._bind(item, scope)
            if fields := _fields(item):
                items += fields
                outputs += (self.expressions.attribute(field["alias"], field) for field in fields)
                continue
            items.append(item)
            outputs += self._described(item, scope) or [self.expressions.attribute(name, item)]
            if is_named:
                scope.aliases[name.lower()] = outputs[-1]
        return tuple(outputs)

    def _described(self, item: Tree, scope: NameScope) -> Attributes:
        """The columns of an item that has COLUMNS in it, or that unnests a struct."""
        if any(part["class"] == "STAR" for part in syntax.within(item)):
            return self._over(syntax.select([item], _stand_in(scope)), scope.source.visible)
        found = self.inference.ask(item) if item.get("function_name") == "unnest" else None
        return _typed(found) if isinstance(found, Schema) and found.names[1:] else ()

    def _for_each_column(self, item: Tree, scope: NameScope) -> list[Tree]:
        """Write out `max(COLUMNS(*))`, since each column may need another function."""
        stars = [x for x in syntax.within(item) if x["class"] == "STAR" and x.get("columns")]
        is_unpacked = any(x["type"] == "OPERATOR_UNPACK" for x in syntax.within(item))
        if not stars or stars[0] is item or item["alias"] or is_unpacked:
            return [item]
        copies = []
        for column in self._starred(syntax.copied(stars[0]), scope):
            copy = syntax.copied(item) | {"alias": column.name}
            for star in [x for x in syntax.within(copy) if x["class"] == "STAR"]:
                syntax.replace(star, column.definition or star)
            copies.append(copy)
        return copies or [item]

    def _starred(self, star: Tree, scope: NameScope) -> Iterator[Attribute]:
        source, table = scope.source, star.get("relation_name", "")
        columns = source.table(table) if table else source.visible
        replaced = {each["key"].lower(): each["value"] for each in star.get("replace_list", ())}
        for value in replaced.values():
            self._bind(value, scope)
        if columns is None:  # The fields of a struct.
            self._bind(struct := syntax.column(table), scope)
            found = self.inference.ask(syntax.call("unnest", struct))
            yield from _typed(found) if isinstance(found, Schema) else ()
            return
        gone = [source.by_name.get(name.lower()) for name in star.get("exclude_list", ())]
        for each in star.get("qualified_exclude_list", ()):
            gone.append(source.by_table.get((each["table"].lower(), each["column"].lower())))
        names = {name.lower() for name in star.get("exclude_list", ())}
        renamed = {x["key"]["column"].lower(): x["value"] for x in star.get("rename_list", ())}
        for column in self._matching(star, columns, scope) if star.get("expr") else columns:
            if column not in gone and (name := column.name.lower()) not in names:
                value = replaced.get(name) or _reference(column, source)
                yield self.expressions.attribute(renamed.get(name, column.name), value)

    def _matching(self, star: Tree, columns: Attributes, scope: NameScope) -> list[Attribute]:
        """The columns that a pattern, a list or a lambda selects."""
        found = self._over(syntax.select([star | {"alias": ""}], _stand_in(scope)), columns)
        by_name = {each.name: each for each in reversed(columns)}
        return [by_name[each.name] for each in found if each.name in by_name]

    def _over(self, select: Tree, columns: Attributes) -> Attributes:
        """The columns of a query that reads these alone, through `_stand_in`."""
        names = types.distinct_names([each.name for each in columns])
        (sql,) = self._duck.print(select)
        table = types.selection(types.schema(names, tuple(x.type or types.NULL for x in columns)))
        try:
            return _typed(self._duck.describe(syntax.filled(sql, [table], self._values)))
        except DuckError:
            return ()

    def _modifiers(self, tree: Tree, scope: NameScope, outputs: Attributes) -> None:
        named = replace(scope, first={each.name.lower(): each for each in reversed(outputs)})
        for modifier in tree["modifiers"]:
            for operand in syntax.operands(modifier):
                self._bind(operand, named if syntax.bare_name(operand) else scope)

    def _united(self, parts: Sequence[Attributes], tree: Tree) -> Attributes:
        columns: dict[object, list[Attribute]] = {}
        for part in parts:
            for k, each in enumerate(part):
                by_name = tree.get("setop_type") == "UNION_BY_NAME"
                columns.setdefault(each.name.lower() if by_name else k, []).append(each)
        return tuple(self._common(own[0].name, own) for own in columns.values())

    def _common(self, name: str, parts: Sequence[Attribute]) -> Attribute:
        has_tensors = any(each.has_tensors for each in parts)
        return Attribute(name, lambda: self.inference.common([x.type for x in parts]), has_tensors)

    def _change(self, tree: Tree, outer: NameScope) -> Attributes:
        """An INSERT, an UPDATE or a DELETE."""
        if inner := tree.get("select_statement"):
            self.query(inner["node"], outer)
        target = tree.get("table_ref") or tree.get("table")
        if isinstance(target, str):
            target = syntax.table(target) | {"qualified_name": tree["qualified_name"]}
        source = FromClause()
        for item in filter(None, (target, tree.get("from_table"), *tree.get("using_clauses", ()))):
            source += self._source(item, outer, source)
        conflict = tree.get("on_conflict_info") or {}
        if conflict:
            source += FromClause((("excluded", read(source.visible)),))
        scope = outer.inside(source)
        for part in (tree, conflict, tree.get("set_info") or {}, conflict.get("set_info") or {}):
            self.expressions.condition(part.get("condition"), scope)
            for value in part.get("expressions", ()):
                self._bind(value, scope)
        return self._items(tree.get("returning_list", []), scope)

    # FROM

    def _source(self, item: Tree, outer: NameScope, before: FromClause) -> FromClause:
        """An item may read the columns of those `before` it."""
        if item["type"] == "EMPTY":
            return FromClause()
        if item["type"] == "JOIN":
            joined = self._join(item, outer, before)
            if not item["alias"]:
                return joined
            given = joined.visible
        else:
            given = self._table(item, outer.inside(before))
        item["attributes"] = attributes = read(given, item.get("column_name_alias", ()))
        self.expressions.has_met_tensors |= any(each.has_tensors for each in attributes)
        name = item.get("table_name") or item.get("function", {}).get("function_name", "")
        return FromClause.of(item["alias"] or _default_alias(name), attributes)

    def _table(self, item: Tree, scope: NameScope) -> Attributes:
        kind = item["type"]
        if kind == "SUBQUERY":
            return self.query(item["subquery"]["node"], scope)
        if kind == "EXPRESSION_LIST":
            return self._values_list(item["values"], scope)
        if kind == "PIVOT":
            return self._pivot(item, scope)
        if kind == "TABLE_FUNCTION":
            return self._table_function(item, scope)
        if kind == "SHOW_REF" and item.get("query"):
            self.query(item["query"], scope)
            return tuple(Attribute.typed(name, "VARCHAR") for name in _DESCRIPTION)
        path = item["qualified_name"].get("path", [""])
        if (k := syntax.slot_number(path[0])) is not None:
            return _typed(self._inputs[k])
        if path[:-1] in ([], ["recurring"]) and (cte := scope.ctes.get(path[-1].lower())):
            item["cte"] = cte
            return cte.attributes
        found = self.inference.ask(item | {"column_name_alias": []})
        item["stored"] = found if isinstance(found, Schema) else None
        return _typed(found) if isinstance(found, Schema) else ()

    def _values_list(self, rows: list[list[Tree]], scope: NameScope) -> Attributes:
        for row in rows:
            for value in row:
                self._bind(value, scope)
        attribute = partial(self.expressions.attribute, "")
        return tuple(
            self._common(f"col{k}", list(map(attribute, values)))
            for k, values in enumerate(zip(*rows, strict=False))
        )

    def _table_function(self, item: Tree, scope: NameScope) -> Attributes:
        call = item["function"]
        if syntax.name_of(call) == "unnest":
            self._bind(call, scope)
            call.pop("sql_type", None)
        else:
            for argument in syntax.arguments(call):
                self._bind(argument, scope)
                # DuckDB takes a name that is no column's for a string.
                if any(map(_is_unbound, syntax.within(argument))):
                    argument["constancy"] = "literal"
        if body := self.expressions.expanded(call, scope, self.query, is_table=True):
            item.pop("with_ordinality", None)
            alias = item["alias"] or syntax.name_of(item["function"])
            del item["function"]
            item.update(type="SUBQUERY", alias=alias, subquery={"node": body})
            outputs: Attributes = body["outputs"]
            return outputs
        found = self.inference.ask(item)
        if isinstance(found, DuckError) and found.details.get("call") and self._is_rule:
            narrow([x for x in syntax.arguments(call) if self.inference.of(x) == "BIGINT"])
            found = self.inference.ask(item)
        return _typed(found) if isinstance(found, Schema) else ()

    def _pivot(self, item: Tree, outer: NameScope) -> Attributes:
        scope = outer.inside(self._source(item["source"], outer, FromClause()))
        for value in item.get("aggregates", ()):
            self._bind(value, scope)
            self.pivots_tensors |= value["has_tensors"]
        for pivot in item["pivots"]:
            for value in pivot.get("pivot_expressions", ()):
                self._bind(value, scope)
        alone = item | {"source": _stand_in(scope), "column_name_alias": []}
        return self._over(syntax.select([syntax.star()], alone), scope.source.visible)

    def _join(self, item: Tree, outer: NameScope, before: FromClause) -> FromClause:
        left = self._source(item["left"], outer, before)
        right = self._source(item["right"], outer, before + left)
        both = left + right
        self.expressions.condition(item.get("condition"), outer.inside(before).inside(both))
        names = [name.lower() for name in item["using_columns"]]
        if item["ref_type"] == "NATURAL":
            names = [name for name in left.by_name if name in right.by_name]
        found = [(left.by_name.get(name), right.by_name.get(name)) for name in names]
        item["equal"] = pairs = tuple((a, b) for a, b in found if a and b)
        if item["join_type"] in ("SEMI", "ANTI"):
            return left
        merged = {
            a: {"RIGHT": b, "FULL": self._common(a.name, (a, b))}.get(item["join_type"], a)
            for a, b in pairs
        }
        hidden = {b for _, b in pairs}
        visible = tuple(merged.get(each, each) for each in both.visible if each not in hidden)
        return FromClause(both.tables, visible)


_DESCRIPTION = ("column_name", "column_type", "null", "key", "default", "extra")


def _typed(schema: Schema) -> Attributes:
    return tuple(map(Attribute.typed, schema.names, schema.types))


def _fields(item: Tree) -> list[Tree]:
    """`unnest({'a': x, 'b': y})` is two items, and neither need be put in a struct."""
    is_unnest = item.get("function_name") == "unnest" and len(item["arguments"]) == 1
    struct = syntax.arguments(item)[0] if is_unnest else {}
    fields = struct["arguments"] if struct.get("function_name") == "struct_pack" else []
    if not all(field["name"] for field in fields):
        return []
    return [field["expression"] | {"alias": field["name"]} for field in fields]


def _stand_in(scope: NameScope) -> Tree:
    alias = next((alias for alias, _ in scope.source.tables), "")
    return syntax.table(syntax.slot("table", 0)) | {"alias": alias}


def _default_alias(name: str) -> str:
    """A file's is its name up to the first dot."""
    return name.replace("\\", "/").rpartition("/")[2].partition(".")[0] or name


def _is_unbound(node: Tree) -> bool:
    return node["class"] == "COLUMN_REF" and "binding" not in node and not node.get("constancy")


def _reference(column: Attribute, source: FromClause) -> Tree:
    """A bound expression that reads a column."""
    table = next((table for table, own in source.tables if table and column in own), None)
    return syntax.column("") | {
        "column_names": [table, column.name] if table else [column.name],
        "binding": column,
        "fields": (),
        "constancy": None,
        "has_tensors": column.has_tensors,
        "is_position": column.is_position,
    }
