"""ML.PREDICT and its kin, as SQL round a function that DuckDB calls with a chunk of rows.

So they stream, and stand wherever a subquery can.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from relfit.errors import Error, SqlError
from relfit.sql.duck.session import Duck
from relfit.sql.duck.table import exported, whole
from relfit.sql.duck.types import quoted
from relfit.sql.files.reading import Reading
from relfit.sql.models.catalog import Entry, Models, twin
from relfit.sql.models.options import check_names, evaluated
from relfit.sql.parse.literals import literal
from relfit.sql.parse.models import ModelCall
from relfit.sql.parse.query import Query
from relfit.sql.parse.tokens import Token

_EVENT_OPTIONS = {"user": "user", "item": "item", "time": "time", "rating": "rating"}
_TYPES = {"int64": "BIGINT", "double": "DOUBLE", "bool": "BOOLEAN", "string": "VARCHAR"}
_TESTED = ("events", "tested", "recall", "popularity")


class Around(NamedTuple):
    """The SQL before and after a call's input."""

    before: str
    after: str = ""


def filled(
    duck: Duck, models: Models, query: Query, parameters: Mapping[str, Any], reading: Reading
) -> Query:
    """The query with its calls written out, for the models as they are now."""
    texts: dict[Token, str] = {}
    for call in query.calls:
        options = evaluated(duck, query.script, call.options, parameters)
        try:
            around = _Writer(duck, models, call, options).write()
            if call.has_input:
                _note_inputs(models.get(call.model), options, reading)
        except Error as error:
            raise SqlError(str(error), call.place) from error
        texts |= {call.opening: f"{around.before} ", call.closing: f" {around.after})"}
    return query.with_texts(texts)


def _note_inputs(entry: Entry, options: Mapping[str, Any], reading: Reading) -> None:
    """Have files give a model its columns as Python's `predict` and `evaluate` read them."""
    from relfit.formula.expressions import TEXTS

    if entry.kind.task == "recommender":
        reading.note_ids({**entry.options, **options})
    else:
        columns = entry.model._result.design.variables.columns.values()
        reading.as_text |= {column.name.lower() for column in columns if column.kind in TEXTS}


class _Writer:
    def __init__(self, duck: Duck, models: Models, call: ModelCall, options: dict[str, Any]):
        self._duck, self._models, self._call, self._options = duck, models, call, options
        self._title = f"ML.{call.function.upper()}"

    def write(self) -> Around:
        call = self._call
        if call.function == "models":
            return self._constant(self._models.listed())
        entry = self._models.get(call.model)
        writers = {"predict": self._predict, "weights": self._weights, "evaluate": self._evaluate}
        if entry.kind.task == "recommender":
            writers = {"recommend": self._recommend, "evaluate": self._test_then_learn}
        if call.function not in writers:
            takes = ", ".join(f"ML.{name.upper()}" for name in writers)
            raise SqlError(f"{call.model} is a {entry.kind.name} model, which takes {takes}")
        return writers[call.function](entry)

    def _regression(self, entry: Entry, *others: str) -> Any:
        is_path = entry.kind.is_path
        check_names(self._options, [*others, *["lambda_"] * is_path], self._title)
        return entry.model.model(self._options.get("lambda_")) if is_path else entry.model

    def _predict(self, entry: Entry) -> Around:
        from relfit.regression.labelled import prediction_columns

        model = self._regression(entry, "type")
        if not self._call.has_input:
            raise SqlError(f"write ML.PREDICT(MODEL {self._call.model}, TABLE name)")
        scale = self._options.get("type", model._PREDICTION_TYPES[0])
        schema, inputs = model._prediction_schema(scale), model._result.design.columns()
        if len({name.lower() for name in schema.names}) < len(schema):
            raise SqlError("two classes differ only in letter case, so SQL cannot name both")

        is_single = schema.names == ["prediction"]

        def predict(rows: pa.Table) -> pa.Array:
            columns = prediction_columns(schema, model._predict(rows, scale))
            return columns[0] if is_single else pa.StructArray.from_arrays(columns, schema.names)

        if is_single:
            prediction = self._by_row(predict, inputs, _TYPES[str(schema.types[0])])
            return Around(f"SELECT * NOT ILIKE 'prediction', {prediction} AS prediction FROM")
        predictions = self._by_row(predict, inputs, _struct_type(schema))
        replaced = literal([name.lower() for name in schema.names])
        others = f'COLUMNS(lambda "ml name": lower("ml name") NOT IN {replaced})'
        return Around(f"SELECT {others}, unnest({predictions}) FROM")

    def _weights(self, entry: Entry) -> Around:
        if self._call.has_input:
            raise SqlError(f"write ML.WEIGHTS(MODEL {self._call.model})")
        return self._constant(self._regression(entry).tidy())

    def _evaluate(self, entry: Entry) -> Around:
        model = self._regression(entry)
        if not self._call.has_input:
            return self._constant(pa.table({x: [getattr(model, x)] for x in model._STATISTICS}))
        columns, means = model._result.design.columns(response=True), model._loss_names()
        kind = _struct_type(pa.schema((name, pa.float64()) for name in ("weight", *means)))
        row = self._by_row(lambda rows: model._losses(rows).to_struct_array(), columns, kind)
        items = {
            "nobs": 'count(*) FILTER ("ml row".weight > 0)',
            "deviance": 'sum("ml row".mean_deviance)',
        } | {name: f'sum("ml row".{name}) / sum("ml row".weight)' for name in means}
        listed = ", ".join(f"{sql} AS {name}" for name, sql in items.items())
        return Around(f'SELECT {listed} FROM (SELECT {row} AS "ml row" FROM', ")")

    def _recommend(self, entry: Entry) -> Around:
        check_names(self._options, ("n", "seen", "user"), self._title)
        options = dict(self._options)
        user = options.pop("user", entry.options.get("user", "user"))
        lists_of = partial(entry.model.recommend_many, **options)
        if not self._call.has_input:
            return self._constant(lists_of())
        schema = lists_of([]).schema.remove(0)

        def recommend(rows: pa.Table) -> pa.Array:
            users = whole(rows[0])
            known = users.drop_null().unique()
            lists = lists_of(known)
            # A user's own list starts at rank 1, and one with no candidates has none.
            starts = np.flatnonzero(lists["rank"].to_numpy() == 1)
            owners = lists["user"].take(starts).cast(pa.string())
            found = _as_lists(lists.drop_columns("user"), [*starts, len(lists)])
            return found.take(pc.index_in(users.cast(pa.string()), whole(owners)))

        lists = self._by_row(recommend, [user], _list_type(schema))
        given = f'COLUMNS({literal([user])}) AS "user"'
        return Around(f"SELECT {given}, unnest({lists}, max_depth := 2) FROM")

    def _test_then_learn(self, entry: Entry) -> Around:
        """On a copy, so that a query changes no model."""
        known = [*_EVENT_OPTIONS, "kind", "min_rating"]
        check_names(self._options, [*known, "n", "seen", "protocol"], self._title)
        if not self._call.has_input:
            raise SqlError(f"write ML.EVALUATE(MODEL {self._call.model}, TABLE events)")
        own = {name: value for name, value in entry.options.items() if name in known}
        options = _EVENT_OPTIONS | own | self._options
        names = [options[name] for name in _EVENT_OPTIONS if options[name] is not None]
        names.append(options.get("kind") or "kind")
        schema = pa.schema(zip(_TESTED, [pa.int64()] * 2 + [pa.float64()] * 2, strict=True))

        def evaluate(events: pa.Array) -> pa.Array:
            result = twin(entry.model).evaluate(_named(events.flatten(), names), **options)
            return _as_lists(pa.table([[getattr(result, x)] for x in _TESTED], schema=schema))

        function = self._define(evaluate, _list_type(schema))
        wanted = literal([name.lower() for name in names])
        event = f'struct_pack(*COLUMNS(lambda "ml name": lower("ml name") IN {wanted}))'
        return Around(
            f'SELECT unnest({function}(list("ml event" ORDER BY "ml order")), max_depth := 2) '
            f'FROM (SELECT {event} AS "ml event", row_number() OVER () AS "ml order" FROM',
            ")",
        )

    def _constant(self, table: pa.Table) -> Around:
        rows = _as_lists(table)
        kind = _list_type(table.schema)
        function = self._define(lambda ones: rows.take(np.zeros(len(ones), int)), kind)
        return Around(f"SELECT unnest({function}(true), max_depth := 2)")

    def _by_row(self, function: Callable[[pa.Table], Any], names: Sequence[str], kind: str) -> str:
        names = list(dict.fromkeys(names))
        packed = f"*COLUMNS({literal(names)})" if names else '"ml row" := true'
        defined = self._define(lambda rows: function(_named(rows, names)), kind)
        return f"{defined}(struct_pack({packed}))"

    def _define(self, function: Callable[[pa.Array], pa.Array], kind: str) -> str:
        call = self._call
        key = call.function, call.model.lower(), call.has_input, literal(self._options or None)
        return self._duck.redefine((*key, kind), function, kind)


def _struct_type(schema: pa.Schema) -> str:
    return f"STRUCT({', '.join(f'{quoted(x.name)} {_TYPES[str(x.type)]}' for x in schema)})"


def _list_type(schema: pa.Schema) -> str:
    return f"{_struct_type(schema)}[]"


def _named(rows: pa.StructArray, names: Sequence[str]) -> pa.Table:
    """SQL ignores the case of names, and a model does not."""
    table, wanted = pa.Table.from_struct_array(rows), {name.lower(): name for name in names}
    return exported(table.rename_columns([wanted.get(x.lower(), x) for x in table.column_names]))


def _as_lists(table: pa.Table, offsets: Sequence[int] | None = None) -> pa.Array:
    """By default, one list of all the rows."""
    rows = pa.StructArray.from_arrays(list(map(whole, table.columns)), table.column_names)
    return pa.ListArray.from_arrays([0, len(table)] if offsets is None else offsets, rows)
