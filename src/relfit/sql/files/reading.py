"""What is known about one statement's use of files."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

from relfit.errors import DataError
from relfit.sql.parse.query import Query, conditions
from relfit.sql.parse.statements import (
    Explain,
    Materialize,
    ModelStatement,
    Other,
    Select,
    Statement,
)
from relfit.sql.parse.tokens import Token
from relfit.sql.versions.rules import Rules


@dataclass
class Reading:
    """One statement's use of files."""

    texts: Sequence[Sequence[Token]]
    """Those of the statement, and of the rules that it may run."""
    query: Query | None = None
    """The statement's only query, if it has one."""
    keeps_levels: bool = False
    """Whether a categorical becomes an ENUM, so that a model takes its reference level."""
    makes_table: bool = False
    """Whether a column with no values becomes text, since DuckDB's NULL type takes no INSERT."""
    as_text: set[str] = field(default_factory=set)
    """The columns, in lower case, that a model knows as text, whatever they look like."""
    ids: set[str] = field(default_factory=set)
    """A recommender's columns of ids, in lower case. In those, `007` is not 7."""
    paths: set[str] = field(default_factory=set)
    refused: dict[str, DataError] = field(default_factory=dict)
    failure: BaseException | None = None
    is_released: bool = False
    endings: ExitStack = field(default_factory=ExitStack)

    def note_ids(self, options: Mapping[str, object]) -> None:
        self.ids |= {str(options.get(name, name)).lower() for name in ("user", "item")}


def reading_of(statement: Statement, rules: Rules) -> Reading:
    queries: list[Query] = []
    match statement:
        case Explain(inner):
            return reading_of(inner, rules)
        case Select(query) | ModelStatement(query=Query() as query):
            queries = [query]
        case Other(whole, _, select):
            queries = [whole, select.query] if select else [whole]
    planned = statement.select if isinstance(statement, Other) else statement
    asking = [*queries, statement.query] if isinstance(statement, Materialize) else [*queries]
    asking += conditions(planned.loops) if isinstance(planned, Select | Materialize) else ()
    tables = {table for query in asking for table in query.indexed_tables}
    behind = {rule for table in tables for rule in rules.behind(table)}
    texts = [query.tokens for query in (*asking, *(rule.query for rule in behind))]
    only = queries[-1] if queries and len(asking) == len(queries) else None
    keys = [token.key for token in queries[0].tokens[:5]] if queries else []
    makes_table = keys[:1] == ["create"] and "table" in keys
    return Reading(texts, only, isinstance(statement, ModelStatement), makes_table)
