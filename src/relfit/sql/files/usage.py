"""What a statement can reach, as far as its text tells."""

from collections.abc import Iterable, Sequence

from relfit.sql.duck import syntax
from relfit.sql.duck.session import Duck, DuckError
from relfit.sql.parse.query import Query
from relfit.sql.parse.tokens import Token, tokenize

# Each of these can read a column without naming it.
_UNNAMED = ("STAR", "POSITIONAL_REFERENCE", "PIVOT", "SHOW_REF", "TABLE_FUNCTION")


def definitions_behind(
    definitions: Sequence[tuple[str, str]], texts: Iterable[Sequence[Token]]
) -> list[list[Token]]:
    """The views and macros that these texts may use, also through one another."""
    names, pending, found = set[str](), list(texts), []
    for tokens in pending:
        new = {token.name.lower() for token in tokens if token.name} - names
        names |= new
        more = [list(tokenize(text)) for name, text in definitions if name in new]
        pending += more
        found += more
    return found


def column_names(duck: Duck, query: Query) -> frozenset[str] | None:
    """Names, in lower case, among which are all the columns that a query reads. None if unsure."""
    try:
        tree = None if query.references or query.calls else duck.parse(query.text)
    except DuckError:
        return None
    if tree is None:
        return None
    nodes = list(syntax.walk(tree))
    rows = {
        part.lower()
        for node in nodes
        if node.get("type") == "BASE_TABLE"
        for name in (node["alias"], *node["qualified_name"]["path"])
        for part in (name, *name.replace("\\", "/").rpartition("/")[2].split("."))
    }
    for node in nodes:
        if node.get("type") in _UNNAMED or node.get("ref_type") == "NATURAL":
            return None
        # A table's alias stands for its whole row.
        if node.get("column_name_alias") or node.get("column_names", ["*"])[-1].lower() in rows:
            return None
    return query.names
