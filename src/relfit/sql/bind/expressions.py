"""Binds an expression, from its leaves up.

Each node gets the notes that `syntax.NOTES` describes.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from relfit.errors import SqlError, some_of
from relfit.sql.bind import macros
from relfit.sql.bind.inference import ExpressionTypes
from relfit.sql.bind.optimizers import OPTIMIZERS
from relfit.sql.bind.overloads import Overloads
from relfit.sql.bind.scope import Attribute, Attributes, FromClause, NameScope
from relfit.sql.bind.tensors import ORDERINGS, TensorMeanings, UnknownTypeError
from relfit.sql.duck import syntax, types
from relfit.sql.duck.session import DuckError
from relfit.sql.duck.syntax import Tree
from relfit.sql.parse.query import Query

# Macros may call each other without end. DuckDB says so, when it meets those that are left.
_MAX_EXPANDED_NODES = 200_000
_MAX_MACRO_DEPTH = 100
_WITH_ACCUMULATOR = ("list_reduce", "array_reduce", "reduce")
_ORDER_SENSITIVE = ("min", "max", "least", "greatest", "median", *ORDERINGS)


class CaptureError(Exception):
    """Inside a macro, a name in one of its arguments would mean another column."""


class ExpressionBinder:
    """`bind_query` binds a subquery. `rewrites` counts the tensor operations that it has met."""

    def __init__(
        self,
        overloads: Overloads,
        inference: ExpressionTypes,
        query: Query,
        bind_query: Callable[[Tree, NameScope], Attributes],
    ):
        self.rewrites = 0
        self.has_met_tensors = False
        self.untyped: list[Tree] = []
        self.missing: dict[tuple[str, str], SqlError] = {}
        """By table and column. DuckDB may yet find one, as it does a rowid."""
        self._overloads, self._duck, self._inference = overloads, overloads.duck, inference
        self.meanings = TensorMeanings(overloads, inference)
        self._query, self._bind_query = query, bind_query
        self._expanded_nodes = self._macro_depth = 0

    def bind(self, node: Tree, scope: NameScope) -> None:
        macros.unchain(self._duck, node)
        node.pop("sql_type", None)
        if node["class"] in ("COLUMN_REF", "POSITIONAL_REFERENCE"):
            self._column(node, scope)
        elif node["class"] == "SUBQUERY":
            self._subquery(node, scope)
        elif not (node["class"] == "FUNCTION" and self._macro(node, scope)):
            self._operation(node, scope)
        self.has_met_tensors |= node["has_tensors"]

    def condition(self, node: Tree | None, scope: NameScope) -> None:
        if node:
            self.bind(node, scope)
            with self._blaming(node):
                self.meanings.check_conditions([node])

    def attribute(self, name: str, node: Tree) -> Attribute:
        """The column that a bound expression gives."""
        is_position = bool(node.get("is_position"))
        return Attribute(
            name, lambda: self._inference.of(node), node["has_tensors"], is_position, node
        )

    @contextmanager
    def _blaming(self, node: Tree) -> Iterator[None]:
        location = node.get("query_location")
        try:
            yield
        except SqlError as error:
            raise SqlError(error.message, error.place or self._query.place(location)) from None

    def _column(self, node: Tree, scope: NameScope) -> None:
        node.update(constancy=None, has_tensors=False)
        found: tuple[Attribute, Sequence[str]] | None
        if node["class"] == "POSITIONAL_REFERENCE":
            found = next(((x, ()) for x in scope.source.visible[node["index"] - 1 :]), None)
        elif syntax.slot_number(node["column_names"][0]) is not None:
            node.update(constancy="variable", sql_type="BIGINT")
            return
        else:
            found = scope.find(node["column_names"])
        if node.get("binding") and (found is None or found[0] is not node["binding"]):
            found = self._qualified(node, scope)
        if found:
            attribute, fields = found
            node.update(binding=attribute, fields=tuple(fields), is_position=attribute.is_position)
            if attribute.has_tensors:
                node["has_tensors"] = types.has_tensors(self._inference.of(node) or "")
        if node.get("column_names", ())[1:] and not (found and self._is_known(node)):
            self._note_missing(node, scope)

    def _is_known(self, node: Tree) -> bool:
        return not node["fields"] or self._inference.of(node) is not None

    def _note_missing(self, node: Tree, scope: NameScope) -> None:
        """DuckDB calls a version a values list, and takes `W.m` for a field of a column w."""
        table, name = node["column_names"][:2]
        columns = next(filter(None, (x.source.table(table) for x in scope.outwards())), ())
        names = [each.name for each in columns]
        if names and name.lower() not in map(str.lower, names):
            message = f"{table} has no column {name}. Its columns are {some_of(names, 12)}"
            self.missing[table, name] = SqlError(
                message, self._query.place(node.get("query_location"))
            )

    @staticmethod
    def _qualified(node: Tree, scope: NameScope) -> tuple[Attribute, tuple[str, ...]]:
        """Name its table, for a macro's argument that a name inside the macro would hide."""
        attribute: Attribute = node["binding"]
        fields = node["fields"]
        for each in scope.outwards():
            for table, own in each.source.tables:
                path = [table, attribute.name, *fields]
                if table and attribute in own and (scope.find(path) or [None])[0] is attribute:
                    node.update(syntax.column("") | {"column_names": path, "alias": node["alias"]})
                    return node["binding"], fields
        raise CaptureError

    def _subquery(self, node: Tree, scope: NameScope) -> None:
        if node.get("child"):
            self.bind(node["child"], scope)
        given = self._bind_query(node["subquery"]["node"], scope)
        node.update(constancy=None, has_tensors=False, sql_type="BOOLEAN")
        if node["subquery_type"] == "SCALAR":
            node["sql_type"] = given[0].type if given else None
            node.update(has_tensors=any(x.has_tensors for x in given[:1]))
            node.update(is_position=any(x.is_position for x in given[:1]))
        elif node.get("child") and node["comparison_type"] in ORDERINGS:
            with self._blaming(node):
                self.meanings.check_conditions([node["child"]])

    def _macro(self, call: Tree, scope: NameScope) -> bool:
        """Put a macro's body in place of the call, where that is sure to mean the same."""
        name = syntax.name_of(call)
        is_users = not all(x.is_built_in for x in self._overloads.functions.get(name, ()))
        if is_users or not (forms := macros.forms_of(self._duck, name)):
            return False
        for operand in syntax.operands(call):
            self.bind(operand, scope)
        modifies = call.get("filter") or call.get("distinct") or call["order_bys"]["orders"]
        body = self.expanded(call, scope, self.bind, is_table=False, is_plain=not modifies)
        if forms is OPTIMIZERS.get(name):  # DuckDB does not have it.
            self.rewrites += 1
            if body is None:
                message = f"{name} takes ({', '.join(forms[0].parameters)})"
                raise SqlError(message, self._query.place(call.get("query_location")))
        if body is None:
            call.update(
                constancy=None, has_tensors=types.has_tensors(self._inference.of(call) or "")
            )
        else:
            syntax.replace(call, body)
        return True

    def expanded(
        self,
        call: Tree,
        scope: NameScope,
        bind: Callable[[Tree, NameScope], object],
        is_table: bool,
        is_plain: bool = True,
    ) -> Tree | None:
        """The bound body of a macro. None to leave the call to DuckDB."""
        if self._expanded_nodes > _MAX_EXPANDED_NODES or self._macro_depth >= _MAX_MACRO_DEPTH:
            return None
        bodies, before = list(macros.expansions(self._duck, call, is_table)), self.rewrites
        self._macro_depth += 1
        try:
            for body in bodies:
                self._expanded_nodes += sum(1 for _ in syntax.walk(body))
                bind(body, scope)
        except CaptureError:
            is_plain, before = False, -1 if self.has_met_tensors else self.rewrites
        finally:
            self._macro_depth -= 1
        if is_plain and len(bodies) == 1:
            return bodies[0]
        if self.rewrites > before:
            raise SqlError(
                f"the macro {syntax.name_of(call)} cannot work on tensors here: give it one form "
                "for these arguments, name the table of each column in them, and leave out FILTER, "
                "DISTINCT and ORDER BY",
                self._query.place(call.get("query_location")),
            )
        return None

    def _operation(self, node: Tree, scope: NameScope) -> None:
        operands = syntax.operands(node)
        is_call = syntax.is_call(node)
        if is_call and self._duck.catalog.functions.get(syntax.name_of(node)) == "aggregate":
            scope = replace(scope, first={}) if node["class"] == "FUNCTION" else scope
        lambdas = [each for each in operands[1:] if _is_lambda(each) and is_call]
        for operand in operands:
            if not any(operand is each for each in lambdas):
                self.bind(operand, scope)
        for each in lambdas:
            self._lambda(node, each, scope)
        with self._blaming(node):
            self.meanings.check_conditions(list(filter(None, map(node.get, _FILTERS))))
            self._rewrite(node, operands, scope)
        if "call" not in node and "aggregate" not in node:
            self._note(node)

    def _rewrite(self, node: Tree, operands: list[Tree], scope: NameScope) -> None:
        name = syntax.name_of(node) if syntax.is_call(node) else node["type"]
        is_sensitive = name in _ORDER_SENSITIVE and self.has_met_tensors
        try:
            if new := self.meanings.of(node, reads_rows=bool(scope.source.tables)):
                syntax.replace(node, new)
                self.rewrites += 1
            elif is_sensitive and not all(map(self._inference.of, operands)):
                raise UnknownTypeError
        except UnknownTypeError:
            self.untyped.append(node)
            syntax.replace(node, syntax.call("row", *operands) | {"sql_type": None})

    def _note(self, node: Tree) -> None:
        operands = syntax.operands(node)
        name = syntax.name_of(node) if syntax.is_call(node) else ""
        is_pure = not name or self._duck.catalog.functions.get(name) == "scalar"
        node["constancy"] = syntax.constancy(node) if is_pure and name != "unnest" else None
        may_hold = name == "getvariable" or any(each.get("has_tensors") for each in operands)
        may_hold |= any(types.has_tensors(each["name"]) for each in node.get("arguments", ()))
        if node["class"] == "CAST":
            node["is_position"] = node["child"].get("is_position")
            may_hold |= any(map(_names_a_tensor, syntax.walk(node["type_expr"])))
        if name and self._query.variables:
            self._narrow_numbers(node)
        may_hold |= bool(node.get("has_tensors"))
        node["has_tensors"] = may_hold and types.has_tensors(self._inference.of(node) or "")

    def _narrow_numbers(self, call: Tree) -> None:
        """A rule's literals are 64-bit, but round, lpad, date + n and others take only 32."""
        wide = [each for each in syntax.arguments(call) if self._inference.of(each) == "BIGINT"]
        if not wide or "sql_type" in call or self._inference.of(call):
            return
        del call["sql_type"]
        if isinstance(self._inference.ask(call), DuckError):
            narrow(wide)
            if not self._inference.of(call):
                for each in wide:
                    syntax.replace(each, each["child"])

    def _lambda(self, call: Tree, function: Tree, scope: NameScope) -> None:
        if self.meanings.lambda_source(call) or syntax.arguments(call)[0].get("is_from_tensor"):
            call["reads_tensor"] = True
        first, _, *rest = syntax.arguments(call)
        kinds = [types.item_of(self._inference.of(first) or ""), "BIGINT"]
        if syntax.name_of(call) in _WITH_ACCUMULATOR:
            kinds.insert(0, self._inference.common([*map(self._inference.of, rest), kinds[0]]))
        names = filter(None, map(syntax.bare_name, syntax.walk(function["lhs"])))
        parameters = tuple(map(Attribute.typed, names, kinds))
        inner = replace(scope.inside(FromClause((), parameters)), first={})
        self.bind(function["expr"], inner)
        function.update(parameters=parameters, has_tensors=function["expr"]["has_tensors"])
        function.update(constancy=None, sql_type=None)


_FILTERS = ("filter", "filter_expr")


def narrow(numbers: list[Tree]) -> None:
    for each in numbers:
        notes = {"constancy": each.get("constancy"), "has_tensors": False}
        syntax.replace(each, syntax.cast(each, "INTEGER") | notes)


def _is_lambda(node: Tree) -> bool:
    """An arrow that is not a list function's argument is JSON's operator."""
    return bool(node["class"] == "LAMBDA" and node["syntax_type"] == "LAMBDA_KEYWORD")


def _names_a_tensor(kind: Tree) -> bool:
    name = str(kind.get("type_name", "")).lower()
    return name in ("vector", "matrix") or types.has_tensors(str(kind.get("alias")))
