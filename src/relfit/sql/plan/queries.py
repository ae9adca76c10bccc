"""From a bound query to its plan."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from relfit.errors import Error
from relfit.sql.bind.binder import Bound
from relfit.sql.bind.inference import ExpressionTypes
from relfit.sql.duck import syntax, types
from relfit.sql.duck.session import Duck
from relfit.sql.duck.syntax import Tree
from relfit.sql.duck.types import WHOLE, Schema
from relfit.sql.parse.query import Query
from relfit.sql.plan import operators as ops
from relfit.sql.plan.aggregates import AggregatePlanner, sorting
from relfit.sql.plan.building import conjunction, every_row, gather, number
from relfit.sql.plan.collations import Collations
from relfit.sql.plan.expressions import ExpressionPlanner
from relfit.sql.plan.joins import JoinPlanner, as_outer, conjuncts, has_match, reads
from relfit.sql.plan.nodes import Node, Plan
from relfit.sql.plan.relation import MissingColumnError, Relation, can_match
from relfit.tensor.types import UnsupportedError

_GENERATORS = ("range", "generate_series", "unnest")


def plan(
    duck: Duck,
    query: Query,
    bound: Bound,
    inputs: Sequence[Schema],
    indices: Sequence[int],
    is_differentiated: bool,
) -> Plan:
    """Raises `UnsupportedError` for a query that is DuckDB's to run."""
    assert bound.tree is not None
    planner = _QueryPlanner(duck, query, inputs, indices, is_differentiated)
    rows = planner.query(bound.tree, None)
    columns = tuple(rows.full(rows.columns[each]) for each in bound.tree["outputs"])
    if tuple(column.type for column in columns) != bound.schema.types:
        raise UnsupportedError("types that only DuckDB can reconcile")
    planner.collations.check([*columns, rows.count])
    return Plan(columns, rows.count, planner.places)


class _QueryPlanner:
    """A query gives a relation of its `outputs`. It may be correlated with `outer`."""

    def __init__(
        self,
        duck: Duck,
        query: Query,
        inputs: Sequence[Schema],
        indices: Sequence[int],
        is_differentiated: bool,
    ):
        self._is_differentiated = is_differentiated
        self._duck, self._query, self._inputs, self._indices = duck, query, inputs, indices
        self._expressions = ExpressionPlanner(
            duck, ExpressionTypes(duck, indices), query, self._subquery
        )
        self._value, self.places = self._expressions.plan, self._expressions.places
        self._joins = JoinPlanner(self._table, self._value)
        self._ctes: dict[int, Relation] = {}
        self.collations = Collations(duck.catalog)

    def query(self, tree: Tree, outer: Relation | None) -> Relation:
        aggregates = AggregatePlanner(
            self._expressions,
            self._duck.catalog.functions,
            outer.count if outer else None,
            self._is_differentiated,
        )
        if tree["type"] == "SELECT_NODE":
            rows = self._select(tree, outer, aggregates)
        elif tree.get("setop_type") == "UNION" and not outer:
            rows = self._union(tree)
        else:
            raise UnsupportedError("a recursive CTE, UNION BY NAME, EXCEPT or INTERSECT")
        rows = self._modified(tree, rows, outer.count if outer else None)
        return Relation(
            {each: rows.columns[each] for each in tree["outputs"]}, rows.count, rows.outer
        )

    def _union(self, tree: Tree) -> Relation:
        parts = [(child["outputs"], self.query(child, None)) for child in tree["children"]]
        columns: dict[Hashable, Node] = {}
        for k, output in enumerate(tree["outputs"]):
            kind = output.type or ""
            values = (
                rows.full(self._expressions.cast(rows.columns[x[k]], kind)) for x, rows in parts
            )
            columns[output] = ops.Concatenate()(*values)
        rows = Relation(columns, ops.Total()(*(part.count for _, part in parts)))
        if tree["setop_all"]:
            return rows
        return rows.take(ops.Samples()(rows.groups(list(columns.values()), None)))

    def _select(self, tree: Tree, outer: Relation | None, aggregates: AggregatePlanner) -> Relation:
        if tree.get("sample") or len(tree.get("group_sets", ())) > 1:
            raise UnsupportedError("a sample or grouping sets")
        items = [output.definition for output in tree["outputs"]]
        if not all(items):
            raise UnsupportedError("the fields of a struct as columns")
        pending = conjuncts(tree.get("where_clause"))
        rows = self._joins.plan(tree["from_table"], pending, outer and as_outer(outer))
        if pending:
            raise MissingColumnError
        later = [x for modifier in tree["modifiers"] for x in syntax.operands(modifier)]
        later += [*items, *filter(None, map(tree.get, ("having", "qualify")))]
        rows = self._grouped(tree, rows, outer, aggregates, later)
        if tree.get("having"):
            rows = rows.where(self._value(tree["having"], rows))
        windows = {id(x): aggregates.window(x, rows) for x in aggregates.find(later, "WINDOW")}
        rows = rows.extended(dict(windows.items()))
        for condition in conjuncts(tree.get("qualify")):
            rows = rows.where(self._value(condition, rows))
        return rows.extended({x: self._value(x.definition, rows) for x in tree["outputs"]})

    def _grouped(
        self,
        tree: Tree,
        rows: Relation,
        outer: Relation | None,
        aggregates: AggregatePlanner,
        later: Sequence[Tree],
    ) -> Relation:
        """DuckDB has checked that only keys are read outside aggregates, so any row will do."""
        outputs, calls = tree["outputs"], list(aggregates.find(later, "FUNCTION"))
        keys = [
            outputs[position - 1].definition if (position := _position(key)) else key
            for key in tree.get("group_expressions", ())
        ]
        if tree["aggregate_handling"] == "FORCE_AGGREGATES":
            items = [x.definition for x in outputs if not x.definition.get("constancy")]
            keys = [item for item in items if not any(aggregates.find([item], "FUNCTION"))]
            if any(aggregates.find(keys, "WINDOW")) or any(map(_reads_an_alias, keys)):
                raise UnsupportedError("GROUP BY ALL with a window or an alias")
        if not (keys or calls or tree.get("having") or tree.get("group_sets")):
            return rows
        for call in calls if outer else ():
            read = {node["binding"] for node in syntax.walk(call) if "binding" in node}
            if outer and read and read <= outer.columns.keys():
                raise UnsupportedError("an aggregate of the outer query's columns")
        groups = rows.groups(
            [self._value(key, rows) for key in keys], outer.count if outer else None
        )
        grouped = as_outer(outer) if outer and not keys else rows.take(ops.Samples()(groups))
        return grouped.extended({id(x): aggregates.aggregate(x, rows, groups) for x in calls})

    def _modified(self, tree: Tree, rows: Relation, outer_count: Node | None) -> Relation:
        """DISTINCT, ORDER BY and LIMIT."""
        outputs = tree["outputs"]

        def key(expression: Tree) -> Node:
            position = _position(expression)
            value = rows.columns[outputs[position - 1]] if position else None
            return rows.full(value or self._value(expression, rows))

        def order() -> Node:
            orders = (syntax.modifier(tree, "ORDER_MODIFIER") or {}).get("orders", [])
            if orders and orders[0]["expression"]["class"] == "STAR":
                if orders[0]["expression"].get("expr") or orders[1:]:
                    raise UnsupportedError("ORDER BY some COLUMNS")
                return sorting(orders * len(outputs), [rows.full(rows.columns[x]) for x in outputs])
            keys = [key(each["expression"]) for each in orders]
            return sorting(orders, keys) if keys else every_row(rows.count)

        if distinct := syntax.modifier(tree, "DISTINCT_MODIFIER"):
            keys = list(map(key, distinct["distinct_on_targets"]))
            groups = rows.groups(keys or [rows.columns[each] for each in outputs], outer_count)
            rows = rows.where(ops.Predicate("=")(ops.RowNumber()(groups, order()), number(1)))
        if any(each["type"] not in _MODIFIERS for each in tree["modifiers"]):
            raise UnsupportedError("this LIMIT")
        limit = syntax.modifier(tree, "LIMIT_MODIFIER")
        if limit is None:
            is_sorted = syntax.modifier(tree, "ORDER_MODIFIER") and not outer_count
            return rows.take(order()) if is_sorted else rows
        most, skipped = self._bound(limit, "limit", 2**62), self._bound(limit, "offset", 0)
        if not outer_count:
            sorted_rows = order()
            return rows.take(ops.Compose()(sorted_rows, ops.Limit()(most, skipped, rows.count)))
        place = ops.RowNumber()(rows.groups([], outer_count), order())
        if not limit["offset"]:
            return rows.where(ops.Predicate("<=")(place, most))
        place = ops.IntegerOperation("-")(place, skipped)
        return rows.where(
            conjunction([ops.Predicate(">")(place, number(0)), ops.Predicate("<=")(place, most)])
        )

    def _bound(self, limit: Tree, part: str, default: int) -> Node:
        value = self._value(limit[part], _one_row()) if limit[part] else number(default)
        if value.type not in WHOLE or limit["limit_type"] != "ROW_COUNT":
            raise UnsupportedError("this LIMIT")
        return self._expressions.cast(value, "BIGINT")

    def _subquery(self, tree: Tree, rows: Relation) -> Node:
        query, kind = tree["subquery"]["node"], tree["subquery_type"]
        inner = self.query(query, rows if reads(query, rows) else None)
        value = inner.full(inner.columns[query["outputs"][0]])
        if kind == "SCALAR":
            if inner.outer is None:
                return ops.Only()(value)
            return gather(value, ops.Invert()(inner.outer, rows.count))
        if kind == "EXISTS":
            if inner.outer:
                return has_match(inner.outer, rows.count)
            size = ops.Only()(ops.GroupSizes()(ops.OneGroup()(inner.count)))
            return ops.Predicate(">")(size, number(0))
        if kind == "ANY" and tree["comparison_type"] == "COMPARE_EQUAL" and not inner.outer:
            sought = self._value(tree["child"], rows)
            if can_match(sought, value):
                return ops.InSubquery()(rows.full(sought), value)
        raise UnsupportedError("this kind of subquery")

    def _table(self, source: Tree, before: Relation | None) -> Relation:
        if source["type"] == "EMPTY":
            return _one_row()
        if source["type"] == "BASE_TABLE" and "cte" not in source:
            return _relation(source, *self._named_table(source))
        try:
            query = (
                source["cte"].query if "cte" in source else source.get("subquery", {}).get("node")
            )
            if query is None or source["type"] not in ("BASE_TABLE", "SUBQUERY"):
                raise UnsupportedError(f"a {source['type'].lower().replace('_', ' ')}")
            if before or id(query) not in self._ctes:
                rows = self.query(query, before)
                # Text that it only passes on matters if the query round it reads that.
                others = (x for x in rows.columns.values() if "VARCHAR" not in x.type)
                self.collations.check([*others, rows.count])
                self._ctes[id(query)] = rows
            rows = self._ctes[id(query)]
        except MissingColumnError:
            raise
        except UnsupportedError as reason:
            parts = list(syntax.walk(source))
            # With an aggregate of tensors DuckDB would do the real work, and may have the rule.
            if before or any("aggregate" in part or "cte" in part for part in parts):
                raise
            return _relation(source, *self._by_duckdb(source, str(reason)))
        values = [rows.columns[each] for each in query["outputs"]]
        return replace(
            rows, columns=dict(zip(source["attributes"], values, strict=True)), planned={}
        )

    def _named_table(self, source: Tree) -> tuple[Node, Schema]:
        path = tuple(source["qualified_name"]["path"])
        if (k := syntax.slot_number(path[0])) is not None:
            return self._version(k), self._inputs[k]
        if (schema := source["stored"]) is None:
            raise UnsupportedError("a table that DuckDB cannot describe alone")
        table = ops.Stored(path)()
        self.collations.queries[table] = f"FROM {'.'.join(map(types.quoted, path))}"
        return table, schema

    def _version(self, k: int) -> Node:
        return ops.Version(k, self._query.references[k].table)()

    def _by_duckdb(self, source: Tree, reason: str) -> tuple[Node, Schema]:
        source, is_pure, reads_tables = syntax.copied(source), True, False
        versions: list[int] = []
        for part in syntax.walk(source):
            if part.get("type") == "BASE_TABLE":
                if (k := syntax.slot_number(part["table_name"])) is None:
                    reads_tables = True
                else:
                    part.update(
                        syntax.table(syntax.slot("table", len(versions))), alias=part["alias"]
                    )
                    versions.append(k)
            elif syntax.is_call(part) and "call" not in part:
                kind = self._duck.catalog.functions.get(name := syntax.name_of(part), "volatile")
                is_pure &= kind != "volatile" and name not in self._duck.catalog.macros
                reads_tables |= kind.startswith("table") and name not in _GENERATORS
            is_pure &= not part.get("sample")
        (template,) = self._duck.print(syntax.select([syntax.star()], source))
        empty = [types.selection(self._inputs[k]) for k in versions]
        sql = syntax.filled(template, empty, self._indices)
        try:
            schema = self._duck.describe(sql)
        except Error:
            raise MissingColumnError from None
        names = self._query.variables if syntax.PRIVATE + "_value" in template else ()
        args = [
            *map(self._version, versions),
            *(ops.Index(k, str(x))() for k, x in enumerate(names)),
        ]
        place = source.get("query_location", 0)
        table = ops.Subquery(template, schema, is_pure, reads_tables, place, reason)(*args)
        self.collations.queries[table] = sql
        return table, schema


_MODIFIERS = ("DISTINCT_MODIFIER", "ORDER_MODIFIER", "LIMIT_MODIFIER")


def _one_row() -> Relation:
    return Relation({}, ops.Total(1)())


def _relation(source: Tree, table: Node, schema: Schema) -> Relation:
    if len(source["attributes"]) != len(schema.names):
        raise UnsupportedError("a table that DuckDB cannot describe alone")
    fields = (
        ops.Field(k, *each)(table)
        for k, each in enumerate(zip(schema.names, schema.types, strict=True))
    )
    return Relation(dict(zip(source["attributes"], fields, strict=True)), ops.Length()(table))


def _position(tree: Tree) -> int | None:
    literal = tree.get("literal", {})
    return int(literal["text"]) if literal.get("kind") == "INTEGER" else None


def _reads_an_alias(tree: Tree) -> bool:
    return any(x.get("binding") and x["binding"].definition for x in syntax.within(tree))
