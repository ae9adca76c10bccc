"""From a bound query to a program."""

from collections.abc import Sequence

from relfit.errors import Error
from relfit.sql.arrays import foreign, relational
from relfit.sql.arrays.expressions import Expressions
from relfit.sql.arrays.fusion import fuse
from relfit.sql.arrays.nodes import COUNT, INPUTS, TABLE, VARIABLES, Node, node, ordered
from relfit.sql.arrays.program import Program, Stored
from relfit.sql.arrays.relation import Field, Relation, UnknownNameError
from relfit.sql.arrays.select import SelectLowering
from relfit.sql.arrays.sources import Sources, conjuncts
from relfit.sql.bind.binder import Bound
from relfit.sql.duck import syntax, types
from relfit.sql.duck.session import Duck
from relfit.sql.duck.syntax import Tree
from relfit.sql.duck.table import UnsupportedError, joined
from relfit.sql.duck.types import Schema
from relfit.sql.settings import Settings

_GENERATORS = ("range", "generate_series", "unnest")


def lower(
    duck: Duck,
    bound: Bound,
    inputs: Sequence[Schema],
    indices: Sequence[int],
    has_tensors: bool,
    settings: Settings,
) -> Program:
    assert bound.tree is not None
    lowering = _Lowering(duck, inputs, indices)
    result = lowering.query(bound.tree, {})
    outputs = [result.full(field.value) for field in result.fields]
    if tuple(output.type for output in outputs) != bound.schema.types:
        raise UnsupportedError("types that only DuckDB can reconcile")
    outputs, stored = lowering.pruned([*outputs, result.count])
    outputs, notes = fuse(outputs, settings)
    program = Program(outputs, stored, notes, settings.replay)
    if program.asks_duckdb and not has_tensors:
        raise UnsupportedError(lowering.reason or "it has no tensors, and needs DuckDB's functions")
    return program


class _Lowering:
    def __init__(self, duck: Duck, inputs: Sequence[Schema], indices: Sequence[int]):
        self._duck, self._inputs, self._indices = duck, inputs, indices
        self._expressions = Expressions(duck)
        self._stored: dict[tuple[str, ...], tuple[Node, Schema]] = {}
        self.reason = ""

    def query(self, tree: Tree, ctes: dict[str, Relation]) -> Relation:
        for entry in tree["cte_map"]["map"]:
            name, cte = entry["key"], entry["value"]
            ctes = ctes | {
                name.lower(): self.query(cte["query_node"], ctes).named(name, cte["aliases"])
            }
        if tree["type"] == "SELECT_NODE":
            return self._select(tree, ctes)
        if tree.get("setop_type") != "UNION" or not tree["setop_all"]:
            raise UnsupportedError("a set operation other than UNION ALL")
        united = self._union([self.query(child, ctes) for child in tree["children"]])
        outer = syntax.select([syntax.star() | {"relation_name": "", "exclude_list": []}])
        return self._finish(outer | {"modifiers": tree["modifiers"]}, united, ctes)

    def _union(self, parts: Sequence[Relation]) -> Relation:
        schemas = [
            types.schema(
                tuple(x.name for x in part.fields), tuple(x.value.type for x in part.fields)
            )
            for part in parts
        ]
        kinds = self._duck.describe(" UNION ALL ".join(map(types.selection, schemas))).types
        fields = []
        for k, kind in enumerate(kinds):
            values = [
                part.full(self._expressions.cast(part.fields[k].value, kind)) for part in parts
            ]
            fields.append(
                Field("", schemas[0].names[k], node(joined, *values, type=kind, fixed=(kind,)))
            )
        return Relation(
            tuple(fields), node(relational.total, *(x.count for x in parts), type=COUNT)
        )

    def _select(self, tree: Tree, ctes: dict[str, Relation]) -> Relation:
        sources = Sources(
            lambda source: self._table(source, ctes),
            lambda expression, relation: self._value(expression, relation, ctes),
        )
        pending = conjuncts(tree.get("where_clause"))
        rows = sources.lower(tree["from_table"], pending)
        if pending:
            raise UnsupportedError("a correlated subquery, or an alias in WHERE")
        return self._finish(tree, rows, ctes)

    def _finish(self, tree: Tree, rows: Relation, ctes: dict[str, Relation]) -> Relation:
        try:
            return SelectLowering(
                tree, rows, self._expressions, lambda x, r: self._value(x, r, ctes)
            ).lower()
        except UnknownNameError:
            raise UnsupportedError("a correlated subquery, or a field of a struct") from None

    def _value(self, expression: Tree, relation: Relation, ctes: dict[str, Relation]) -> Node:
        def leaf(tree: Tree) -> Node | None:
            if tree["class"] == "COLUMN_REF":
                return relation.find(tree["column_names"]).value
            if tree["class"] != "SUBQUERY" or tree["subquery_type"] != "SCALAR":
                return None
            inner = self.query(tree["subquery"]["node"], ctes)
            value = inner.full(inner.fields[0].value)
            return node(relational.only, value, type=value.type, uniform=True)

        return self._expressions.lower(expression, leaf)

    def _table(self, source: Tree, ctes: dict[str, Relation]) -> Relation:
        if source["type"] == "EMPTY":
            return Relation((), node(int, type=COUNT, fixed=(1,)))
        alias, names = source["alias"], source.get("column_name_alias", [])
        if source["type"] == "BASE_TABLE":
            path = tuple(source["qualified_name"]["path"])
            return self._named_table(path, ctes).named(alias or path[-1], names)
        try:
            if source["type"] != "SUBQUERY":
                raise UnsupportedError(f"a {source['type'].lower().replace('_', ' ')}")
            return self.query(source["subquery"]["node"], ctes).named(alias, names)
        except UnsupportedError as reason:
            if ctes or self._computes_tensors(source):
                raise
            self.reason = str(reason)
            return self._by_duckdb(source).named(alias, ())

    def _named_table(self, path: tuple[str, ...], ctes: dict[str, Relation]) -> Relation:
        if len(path) == 1 and path[0].lower() in ctes:
            return ctes[path[0].lower()]
        if (k := syntax.slot_number(path[0])) is not None:
            return Relation.of(_input(k), self._inputs[k])
        if path not in self._stored:
            schema = self._describe(f"FROM {'.'.join(map(types.quoted, path))}")
            if "VARCHAR" in schema.types and self._duck.catalog.has_collations:
                raise UnsupportedError("text that may have a collation")
            self._stored[path] = _input(len(self._inputs) + len(self._stored)), schema
        return Relation.of(*self._stored[path])

    @staticmethod
    def _computes_tensors(source: Tree) -> bool:
        """Then DuckDB would do the real work anyway, and might as well have the whole rule."""
        return any("aggregate" in part for part in syntax.walk(source))

    def _by_duckdb(self, source: Tree) -> Relation:
        source, is_fixed = syntax.copied(source), True
        reads: list[int] = []
        for part in syntax.walk(source):
            if part.get("type") == "BASE_TABLE":
                is_fixed = False
                if (k := syntax.slot_number(part["table_name"])) is not None:
                    name = syntax.slot("table", len(reads))
                    part.update(table_name=name, qualified_name={"path": [name]})
                    reads.append(k)
            elif part.get("class") == "FUNCTION" and "call" not in part:
                name = syntax.name_of(part)
                is_fixed &= (
                    name in _GENERATORS or self._duck.catalog.functions.get(name) == "scalar"
                )
            is_fixed &= not part.get("sample")
        (template,) = self._duck.print(syntax.select([syntax.star()], source))
        empty = [types.selection(self._inputs[k]) for k in reads]
        schema = self._describe(syntax.filled(template, empty, self._indices))
        args = () if is_fixed and syntax.PRIVATE + "_value" not in template else (INPUTS, VARIABLES)
        # Two samples of one table are two tables, so each item gets a node of its own.
        fixed = (
            self._duck,
            f"{template} -- {source.get('query_location')}\n",
            schema,
            tuple(reads),
        )
        return Relation.of(node(foreign.subquery, *args, type=TABLE, fixed=fixed), schema)

    def _describe(self, sql: str) -> Schema:
        try:
            return self._duck.describe(sql)
        except Error:
            raise UnsupportedError("a lateral subquery") from None

    def pruned(self, outputs: Sequence[Node]) -> tuple[list[Node], list[Stored]]:
        """Read from each of DuckDB's tables only the columns that are used."""
        nodes, new, stored = ordered(outputs), {}, []
        for path, (table, schema) in self._stored.items():
            reads = [x for x in nodes if x.op is relational.column_of and x.args[0] is table]
            for k, read in enumerate(reads):
                new[read] = node(read.op, table, type=read.type, fixed=(k,))
            names = [schema.names[read.fixed[0]] for read in reads]  # type: ignore[call-overload]
            stored.append(Stored(path, tuple(names or schema.names[:1])))
        for each in nodes:
            new.setdefault(each, each.over(new[arg] for arg in each.args))
        return [new[output] for output in outputs], stored


def _input(k: int) -> Node:
    return node(relational.table_at, INPUTS, type=TABLE, fixed=(k,))
