"""Rewrites the operations in a rule of layout 1 that now have another meaning, or none.

| it had | and gets |
| --- | --- |
| `u < v` or BETWEEN, which put tensors in the order of lists | casts to lists |
| `v[k]`, which was NULL for 0 and took any position | `v[nullif(k, 0)]` |
| `v[k:n]`, in which 0 stood for 1 | a CASE that says so |
| `a + b` on lists of floats | `list_concat(a, b)` |
| a draw with literal keys, which gave each row the same number | a subquery round it |
"""

from collections.abc import Hashable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from relfit.errors import SqlError
from relfit.sql.bind.overloads import Overloads
from relfit.sql.bind.prepare import parsed
from relfit.sql.bind.queries import QueryBinder
from relfit.sql.bind.scope import NameScope
from relfit.sql.bind.tensors import (
    ITEMS,
    ORDERINGS,
    SCALAR_DRAWS,
    SLICES,
    TensorMeanings,
    holds_floats,
)
from relfit.sql.compiler import Compiled
from relfit.sql.duck import syntax, types
from relfit.sql.duck.syntax import Tree
from relfit.sql.duck.types import Schema
from relfit.sql.parse.query import Query
from relfit.sql.parse.tokens import CLOSING, OPENING
from relfit.sql.storage.migration import joined, parsed_rule
from relfit.sql.versions.rules import Rule

Span = tuple[int, int]


class OutdatedRuleError(Exception):
    """The statement must start again, with `text` in place of a rule's."""

    def __init__(self, rule: Rule, text: str):
        self.rule, self.text = rule, text


class _Edit(NamedTuple):
    """The text of `span` becomes `template`, filled with the texts of `parts`."""

    span: Span
    template: str
    parts: Sequence[Span]


def check_up_to_date(compiled: Compiled, inputs: Sequence[Schema], indices: Sequence[int]) -> None:
    """Raise `OutdatedRuleError` if the rule's text must change, for inputs of these types."""
    if compiled.tree is None:
        return
    editor = _Editor(compiled.overloads, compiled.query)
    binder = QueryBinder(compiled.overloads, compiled.query, inputs, indices)
    meanings = _OldMeanings(compiled.overloads, binder.inference)
    meanings.editor, binder.expressions.meanings = editor, meanings
    binder.query(syntax.copied(compiled.tree), NameScope())
    if editor.edits:
        text = editor.text()
        parsed(compiled.overloads.duck, parsed_rule(text).query)
        raise OutdatedRuleError(compiled.rule, text)


class _OldMeanings(TensorMeanings):
    """Notes an edit for each changed operation, and gives that the type which it had."""

    editor: "_Editor"

    def of(self, node: Tree, reads_rows: bool) -> Tree | None:
        operands, kind = syntax.operands(node), node["type"]
        name = syntax.name_of(node) if node["class"] == "FUNCTION" else ""
        ranks = list(map(self._rank, operands))
        if (kind in ORDERINGS or node["class"] == "BETWEEN") and any(ranks):
            return self._ordering(node, operands)
        if name == "+" and len(operands) == 2:
            if all(holds_floats(self._inference.of(each)) for each in operands):
                self.editor.replace(node, "list_concat({0}, {1})")
                return syntax.call("list_concat", *operands)
        elif name in SCALAR_DRAWS and self._overloads.is_own(name):
            keys = operands[name == "random_integer" :]
            if reads_rows and keys and all(key.get("constancy") == "literal" for key in keys):
                self.editor.wrap(node, None, "(SELECT {0})")
        elif (kind in ("ARRAY_EXTRACT", "ARRAY_SLICE") or name in (*ITEMS, *SLICES)) and ranks[0]:
            self._subscripts(node, operands[1:])
        return super().of(node, reads_rows=False)

    def _ordering(self, node: Tree, operands: Sequence[Tree]) -> Tree:
        if not self.editor.is_written(node):
            raise SqlError(
                "this rule was stored when < and > put tensors in the order of lists, and it uses "
                "a macro that compares tensors. Cast them to lists there, as in a::DOUBLE[] < "
                "b::DOUBLE[], or create the rule again to get a mask"
            )
        for k, operand in enumerate(operands):
            if self._rank(operand):
                lists = self._as_list(operand)["sql_type"]
                self.editor.wrap(node, k - len(operands), f"({{0}})::{lists}")
        return syntax.cast(syntax.NULL, "BOOLEAN") | {"sql_type": "BOOLEAN"}

    def _subscripts(self, node: Tree, ends: Sequence[Tree]) -> None:
        for k, end in enumerate(ends):
            literal = end["child"] if end["class"] == "CAST" else end
            digits = literal.get("literal", {}).get("text")
            is_open = literal.get("function_name") == "list_value"
            if k == 0 and len(ends) == 1 and digits in (None, "0"):
                self.editor.wrap(node, -1, "nullif({0}, 0)")
            elif k == 0 and len(ends) > 1 and digits in (None, "0") and not is_open:
                template = "1" if digits else "CASE WHEN ({0}) = 0 THEN 1 ELSE {0} END"
                self.editor.wrap(node, -len(ends), template)
            elif end.get("is_position"):
                self.editor.wrap(node, k - len(ends), "({0}) + 0")
            end["is_position"] = False


class _Editor:
    """Edits a query's text, at the nodes of a tree that is being bound.

    A node from a macro has no text here. It is left as it is, to be refused when it is reached.
    """

    def __init__(self, overloads: Overloads, query: Query):
        self.edits: dict[Hashable, _Edit] = {}
        self._duck, self._query = overloads.duck, query
        self._tree = parsed(self._duck, query) or {}
        self._written = {_identity(x): x for x in syntax.walk(self._tree) if "class" in x}

    def is_written(self, node: Tree) -> bool:
        return _identity(node) in self._written

    def replace(self, node: Tree, template: str) -> None:
        """`template` takes the node's operands."""
        if written := self._written.get(_identity(node)):
            parts = list(map(self._span, syntax.operands(written)))
            self.edits[id(written)] = _Edit(self._span(written), template, parts)

    def wrap(self, node: Tree, operand: int | None, template: str) -> None:
        """`template` takes the node or an operand, counted from the end because of `v.f(k)`."""
        if written := self._written.get(_identity(node)):
            span = self._span(written if operand is None else syntax.operands(written)[operand])
            self.edits[id(written), operand] = _Edit(span, template, [span])

    def text(self) -> str:
        edits = [*self._names(), *reversed(self.edits.values())]
        # Of two edits to one span, the later was for the outer operation, and stays first.
        edits.sort(key=lambda edit: (edit.span[0], -edit.span[1]))
        return _edited(self._query.script, (0, len(self._query.script)), edits)

    def _names(self) -> Iterator[_Edit]:
        """A column with no alias is named for its text, so one whose text changes gets an alias."""
        for item in (x for select in syntax.selects(self._tree) for x in select["select_list"]):
            if item["alias"] or any(x.get("class") == "STAR" for x in syntax.walk(item)):
                continue
            span = self._span(item, with_parentheses=True)
            if any(_is_within(edit.span, span) for edit in self.edits.values()):
                name = self._duck.print(syntax.select([item]))[0].removeprefix("SELECT ")
                alias = types.quoted(name).replace("{", "{{").replace("}", "}}")
                yield _Edit(span, f"{{0}} AS {alias}", [span])

    def _span(self, node: Tree, with_parentheses: bool = False) -> Span:
        """DuckDB places an operator at its symbol, and leaves out the parentheses of operands."""
        ends = [
            self._query.place(each["query_location"] + length).position
            for each in syntax.walk(node)
            if each.get("query_location", 2**63) < 2**63
            for length in (0, each.get("query_location_length", 0))
        ]
        tokens = self._query.tokens
        inside = [k for k, x in enumerate(tokens) if min(ends) <= x.start < max(ends)]
        first, last = inside[0], inside[-1]
        steps = ((x.key in OPENING) - (x.key in CLOSING) for x in tokens[first : last + 1])
        depths = list(accumulate(steps, initial=0))
        first += min(depths)
        depth = depths[-1] - min(depths)
        while depth:
            last += 1
            depth += (tokens[last].key in OPENING) - (tokens[last].key in CLOSING)
        while with_parentheses and last + 1 < len(tokens) and tokens[first - 1].key == "(":
            first, last = first - 1, last + 1
        return tokens[first].start, tokens[last].end


def _identity(node: Tree) -> Hashable:
    keys = "query_location", "query_location_length", "type", "function_name"
    return tuple(map(node.get, keys))


def _is_within(inner: Span, outer: Span) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def _edited(script: str, span: Span, edits: Sequence[_Edit]) -> str:
    """`edits` are in the order of their starts, each before those inside it."""
    pieces, at = [], span[0]
    for k, edit in enumerate(edits):
        if _is_within(edit.span, (at, span[1])):
            parts = (_edited(script, part, edits[k + 1 :]) for part in edit.parts)
            pieces += [script[at : edit.span[0]], edit.template.format(*parts)]
            at = edit.span[1]
    return joined(*pieces, script[at : span[1]])
