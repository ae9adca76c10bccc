"""CREATE MODEL, DROP MODEL and EXPORT MODEL."""

from collections.abc import Mapping
from typing import Any

from relfit.errors import DataError, Error, SqlError, suggest
from relfit.io import Source, read
from relfit.loading import load
from relfit.registry import MODEL_TYPES
from relfit.sql.duck import types
from relfit.sql.duck.session import DuckError
from relfit.sql.engine import Engine
from relfit.sql.files.tables import advised
from relfit.sql.models.options import check_names, evaluated, names_of
from relfit.sql.parse.statements import ModelStatement, Select
from relfit.sql.statements import invalidation, rewriting


def run(engine: Engine, statement: ModelStatement, parameters: Mapping[str, Any]) -> None:
    name, place, models = statement.name, statement.place, engine.models
    options = evaluated(engine.duck, place.script, statement.options, parameters)
    if statement.is_lenient and (name in models) == (statement.verb == "create"):
        return
    try:
        if statement.verb == "create":
            if name in models and not statement.replaces:
                raise SqlError(f"there is already a model {name}: write CREATE OR REPLACE MODEL")
            keep(engine, name, _created(engine, statement, options, parameters), options)
        elif statement.verb == "export":
            if set(options) != {"uri"} or not isinstance(options["uri"], str):
                raise SqlError(f"write EXPORT MODEL {name} OPTIONS (uri = 'file')")
            models.get(name).model.save(options["uri"])
        else:
            models.require(name)
            with engine.transaction():
                models.drop(name)
                invalidation.changed(engine, {name.lower(), "models"})
    except SqlError as error:
        raise SqlError(error.message, error.place or place) from None
    except Error as error:
        # The reader passes on what DuckDB says of the query, which here is JSON.
        raise SqlError(f"in the model {name}: {DuckError.of(error)}", place) from error


def keep(engine: Engine, name: str, model: Any, options: dict[str, Any]) -> None:
    with engine.transaction():
        engine.models.put(name, model, options)
        invalidation.changed(engine, {name.lower(), "models"})


def _created(
    engine: Engine,
    statement: ModelStatement,
    options: dict[str, Any],
    parameters: Mapping[str, Any],
) -> Any:
    if statement.query is None:
        if set(options) != {"model_path"} or not isinstance(options["model_path"], str):
            raise SqlError("a model needs AS SELECT ..., or else OPTIONS (model_path = 'file')")
        return load(options["model_path"])
    options = dict(options)
    kind = options.pop("model_type", "glm" if "formula" in options else None)
    kind = str(
        kind or ("recommender" if options.keys() & {"model", "user", "item"} else "")
    ).lower()
    if kind not in MODEL_TYPES:
        hint = suggest(kind, MODEL_TYPES)
        raise SqlError(f"give a formula, or a model_type that relfit has. {hint}")
    is_recommender = MODEL_TYPES[kind].task == "recommender"
    fit = _learn if is_recommender else _fit_regression
    if source := engine.files.whole_file(statement.query):
        try:
            return fit(engine, kind, options, source)
        except DataError as error:
            raise DataError(advised(error)) from error
    if is_recommender:
        engine.files.current.note_ids(options)
    with rewriting.as_sql(engine, Select(statement.query), parameters) as sql:
        return fit(engine, kind, options, read(engine.duck.relation(_with_lists(engine, sql))))


def _with_lists(engine: Engine, sql: str) -> str:
    """The query with its vectors as lists, which a formula takes for matrix terms."""
    schema = engine.duck.describe(sql)
    columns = zip(map(types.quoted, schema.names), schema.types, strict=True)
    vectors = [name for name, kind in columns if kind.startswith(f"STRUCT({types.FIELDS[1]} ")]
    lists = ", ".join(f"{name}.{types.FIELDS[1]} AS {name}" for name in vectors)
    return f"SELECT * REPLACE ({lists}) FROM ({sql})" if lists else sql


def _fit_regression(engine: Engine, kind: str, options: dict[str, Any], rows: Source) -> Any:
    fit = MODEL_TYPES[kind].member(kind)
    check_names(options, names_of(fit), kind)
    if "formula" not in options:
        raise SqlError(f"{kind} needs the option formula, such as 'y ~ x'")
    defaults = {"threads": engine.settings.threads, "seed": engine.settings.seed}
    defaults |= {"memory_limit": engine.memory_limit} if engine.memory_limit else {}
    defaults = {name: value for name, value in defaults.items() if name in names_of(fit)}
    return fit(data=rows, cluster=engine.cluster, **defaults | options)


def _learn(engine: Engine, kind: str, options: dict[str, Any], rows: Source) -> Any:
    recommender = MODEL_TYPES[kind].member(MODEL_TYPES[kind].class_name)
    making, learning = names_of(recommender), names_of(recommender.learn)
    check_names(options, making + learning, "a recommender")
    defaults: dict[str, Any] = {"threads": engine.settings.threads, "seed": engine.settings.seed}
    defaults |= {} if kind == "recommender" else {"model": kind}
    own = {name: value for name, value in options.items() if name in making}
    model = recommender(cluster=engine.cluster, **defaults | own)
    return model.learn(rows, **{name: x for name, x in options.items() if name in learning})
