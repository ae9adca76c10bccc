"""relfit's public surface, read from the code. Run this file to write it down.

That rewrites docs/reference.md and samples/surface.txt. A program that follows the manual keeps
working, unless users gain from the break, so each line that is gone needs a step in CHANGELOG.md.
"""

import ast
import dataclasses
import functools
import inspect
import re
import tempfile
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import typer

import relfit
import relfit.sklearn
from relfit import cli, errors
from relfit.coding.approximate import ExpanderCode
from relfit.formula import ModelMatrix
from relfit.formula.functions import FUNCTIONS
from relfit.io import Source
from relfit.recommend import Evaluation
from relfit.regression.likelihoods.families import FAMILIES
from relfit.regression.pricing.lift import Lift
from relfit.regression.report.comparison import Comparison
from relfit.runtime.tolerant.messages import Worker
from relfit.serve import predicting, recommending
from relfit.serve.app import fastapi_app
from relfit.serve.journaled import open_journaled
from relfit.sql import Connection
from relfit.sql.bind.optimizers import OPTIMIZERS
from relfit.sql.bind.tensors import AGGREGATES
from relfit.sql.parse import models
from relfit.sql.settings import Settings
from relfit.tensor.ops.functions import BUILT_IN

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
PINNED = Path(__file__).parent / "samples" / "surface.txt"
INTRODUCTION = """\
# API reference

Every public name, generated from the code by `python -m tests.surface`. A change to one comes with
an upgrade step in the [changelog](../CHANGELOG.md). Any other name or module is private, with or
without an underscore.
"""
# Users are given objects of these classes, and never make one.
GIVEN = [relfit.Model, relfit.LambdaPath, ModelMatrix, Source, Worker, Connection, Evaluation]
GIVEN += [relfit.CoxModel, relfit.coding.Code, ExpanderCode]
GIVEN += [Lift, Comparison]
# The runtime's side of a cluster, which only relfit's own algorithms call.
INTERNAL = {"Cluster": {"place", "keep", "group", "partitions", "closed"}}
ADDITIONS = {
    "name[…]": "CREATE TABLE S[i:0...] AS SELECT i * i AS n",
    "UNION": "SELECT sum(n) FROM UNION S[0...3]",
    "EXECUTE": "EXECUTE (FOR i IN 0...3: FROM S[i])",
    "GRADIENT": "CREATE TABLE X[0] AS SELECT 1e0; FROM GRADIENT(X[0], X[0])",
    "MATERIALIZE": "MATERIALIZE S[3]",
    "EXPLAIN": "EXPLAIN ANALYZE FROM S[4]",
    "VECTOR, MATRIX": "CREATE TABLE weights (bias VECTOR, block MATRIX)",
    "CREATE MODEL": "CREATE MODEL m OPTIONS (formula = 'y ~ x') AS FROM t; "
    "CREATE MODEL r OPTIONS (model = 'disgd') AS FROM t",
    "ML.PREDICT": "FROM ML.PREDICT(MODEL m, TABLE t)",
    "ML.WEIGHTS": "FROM ML.WEIGHTS(MODEL m)",
    "ML.EVALUATE": "FROM ML.EVALUATE(MODEL m)",
    "ML.RECOMMEND": "FROM ML.RECOMMEND(MODEL r)",
    "ML.MODELS": "FROM ML.MODELS",
    "EXPORT MODEL": "EXPORT MODEL m OPTIONS (uri = 'm.relfit')",
    "DROP MODEL": "DROP MODEL m",
}


class Entry(NamedTuple):
    text: str
    promises: list[str]


def _prose(docstring):
    """A docstring as Markdown: arguments become a list, and examples a block of code."""
    paragraphs = []
    for paragraph in inspect.cleandoc(docstring or "").split("\n\n"):
        if paragraph.startswith(">>>"):
            paragraph = f"```pycon\n{paragraph}\n```"
        elif re.match(r"(Args|Attributes):\n", paragraph):
            items = re.sub(r"\n {6,}", "\n  ", paragraph.partition("\n")[2])
            paragraph = re.sub(r"^ {4}([\w, *]+):", r"- `\1`:", items, flags=re.MULTILINE)
        paragraphs.append(paragraph)
    return "\n\n".join(paragraphs)


def _callable(name, function, level):
    signature = inspect.signature(function)
    given = [
        p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"
    ]
    promises = [f"{name}()"]
    for place, each in enumerate(given, 1):
        where = f" is argument {place}" * (each.kind is each.POSITIONAL_OR_KEYWORD)
        promises.append(f"{name}({each}){where}")
    call = f"`{name}{inspect.Signature(given)}`"
    assert function.__doc__, f"{name} is public, so it needs a docstring"
    return Entry(f"{level} {name}\n\n{call}\n\n{_prose(function.__doc__)}", promises)


def _fields(kind):
    """Annotated attributes, and those that `__init__` sets, each with the string after it."""
    found = {}
    for base in reversed([base for base in kind.__mro__ if base.__module__.startswith("relfit")]):
        body = ast.parse(inspect.getsource(base)).body[0].body
        starts = [x for x in body if getattr(x, "name", "") in ("__init__", "__post_init__")]
        lines = [*body, *(line for start in starts for line in start.body), None]
        for line, after in pairwise(lines):
            if isinstance(line, ast.Assign | ast.AnnAssign):
                targets = ast.unparse(getattr(line, "targets", None) or line.target)
                names = re.findall(r"self\.(\w+)", targets) or [targets] * (line in body)
                note = getattr(getattr(after, "value", None), "value", None)
                is_note = isinstance(after, ast.Expr) and isinstance(note, str)
                found |= {name: note if is_note else found.get(name, "") for name in names}
    return found


def _class(name, kind):
    if kind in GIVEN:
        yield Entry(f"### {name}\n\n{_prose(kind.__doc__)}", [])
    else:
        yield _callable(name, kind, "###")
    members = {
        key: getattr(kind, key)
        for base in reversed(kind.__mro__)
        if base.__module__.startswith("relfit")
        for key in vars(base)
        if key not in INTERNAL.get(kind.__name__, ()) and not re.fullmatch(r"set_\w+_request", key)
    }
    computed = property | functools.cached_property
    notes = _fields(kind) | {k: x.__doc__ for k, x in members.items() if isinstance(x, computed)}
    if kind is ExpanderCode:
        notes = {k: x for k, x in notes.items() if k not in _fields(relfit.coding.Code)}
        members = {k: x for k, x in members.items() if not hasattr(relfit.coding.Code, k)}
    if name.startswith("relfit.sklearn"):
        notes = {}  # By scikit-learn's rule, they are the arguments.
    if notes := {k: " ".join((x or "").split()) for k, x in notes.items() if k[0] != "_"}:
        items = (f"- `{key}`" + f": {note}" * bool(note) for key, note in notes.items())
        yield Entry("\n".join(items), [f"{name}.{key}" for key in notes])
    for key, member in members.items():
        if key[0] != "_" and inspect.isroutine(member) and not isinstance(member, computed):
            yield _callable(f"{name.rpartition('.')[2]}.{key}", member, "####")


def _python():
    yield Entry("## Python", [])
    failures = {}
    for module in relfit, relfit.coding, relfit.sklearn:
        for key in module.__all__:
            name, value = f"{module.__name__}.{key}", getattr(module, key)
            if inspect.isclass(value) and issubclass(value, Exception):
                failures[name] = value
            elif inspect.isclass(value):
                yield from _class(name, value)
            elif inspect.isfunction(value):
                yield _callable(name, value, "###")
            elif not inspect.ismodule(value):
                yield Entry(f"### {name}\n\n{_listed(value)}", [f"{name} has {x}" for x in value])
    for kind in GIVEN:
        if kind.__name__ not in [*relfit.__all__, *relfit.coding.__all__]:
            yield from _class(kind.__name__, kind)
    assert all(
        x in failures.values()
        for x in errors.Error.__subclasses__()
        if x.__module__ == errors.__name__
    )
    items = (f"- `{name}`: {' '.join(kind.__doc__.split())}" for name, kind in failures.items())
    yield Entry("### Errors and warnings\n\n" + "\n".join(items), list(failures))


def _listed(names):
    return ", ".join(f"`{name}`" for name in names)


def _table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(
        "| " + " | ".join(x.replace("|", "\\|") for x in line) + " |" for line in lines
    )


def _regression():
    rows = [(f"`{name}`", _listed(kind.links)) for name, kind in FAMILIES.items()]
    links = [f"family {name}, link {x}" for name, kind in FAMILIES.items() for x in kind.links]
    yield Entry(f"## Families\n\n{_table(['family', 'links, the default first'], rows)}", links)
    names = sorted(FUNCTIONS, key=str.lower)
    text = f"## Formula functions\n\nSee [formulas](formulas.md).\n\n{_listed(names)}"
    yield Entry(text, [f"formula {name}()" for name in names])


def _sql():
    with relfit.connect() as db, tempfile.TemporaryDirectory() as folder:
        db.register("t", {"x": [1, 2, 3], "y": [2, 3, 5], "user": [1, 1, 2], "item": [1, 2, 1]})
        for example in ADDITIONS.values():
            db.sql(example.replace("m.relfit", f"{folder}/m.relfit"))
    words = list(ADDITIONS)
    assert all(f"ML.{name.upper()}" in words for name in models.FUNCTIONS)
    examples = [(f"`{word}`", f"`{example}`") for word, example in ADDITIONS.items()]
    settings = [field.name for field in dataclasses.fields(Settings)]
    text = (
        "## SQL\n\nSee [the language](sql.md), [tensors](sql-tensors.md) and "
        f"[models](sql-models.md).\n\n{_table(['added to DuckDB', 'example'], examples)}\n\n"
        f"- Settings: {_listed(settings)}\n- Aggregates of tensors: {_listed(AGGREGATES)}"
    )
    named = [*words, *(f"SET {x}" for x in settings), *(f"aggregate {x}" for x in AGGREGATES)]
    yield Entry(text, [f"SQL {each}" for each in named])
    rows, promises = [], []
    for name, entries in BUILT_IN.items():
        if name.startswith("_"):
            continue
        forms = [signature.text for entry in entries for signature in entry.signatures]
        counts = sorted({len(x.signatures[0].parameters) for x in entries})
        by_element = f"elementwise; arguments: {' or '.join(map(str, counts))}"
        rows.append((f"`{name}`", by_element if entries[0].is_elementwise else _listed(forms)))
        promises += [f"SQL {name}: {form}" for form in forms]
    rows.append(("`einsum`", "as its subscripts say"))
    yield Entry(_table(["tensor function", "shapes"], rows), [*promises, "SQL einsum"])
    calls = [f"{name}({', '.join(forms[0].parameters)})" for name, forms in OPTIMIZERS.items()]
    yield Entry(f"Optimisers: {_listed(calls)}.", [f"SQL {call}" for call in calls])


def _commands(name, command):
    for key, below in getattr(command, "commands", {}).items():
        yield from _commands(f"{name} {key}", below)
    if not hasattr(command, "commands"):
        rows, promises = [], [f"$ {name}"]
        for place, each in enumerate(command.params, 1):
            is_flag = each.param_type_name == "option"
            spelled = (
                [*each.opts, *each.secondary_opts] if is_flag else [each.name.upper().rstrip("_")]
            )
            default = "" if each.default in (None, False) or each.required else f"`{each.default}`"
            rows.append((_listed(spelled), default, " ".join((each.help or "").split())))
            promises += [f"$ {name} {x}" + f" is argument {place}" * (not is_flag) for x in spelled]
        table = _table(["argument", "default", "meaning"], rows)
        yield Entry(f"### {name}\n\n{_prose(command.help)}\n\n{table}", promises)


def _routes():
    rows, promises = [], []
    with tempfile.TemporaryDirectory() as folder, open_journaled(Path(folder, "model")) as durable:
        model = relfit.load(PINNED.with_name("glm-1.relfit"))
        routers = {
            "recommender": recommending.routes(durable),
            "regression": predicting.routes(model),
        }
        for kind, router in routers.items():
            for path, methods in fastapi_app(router).openapi()["paths"].items():
                for method, operation in methods.items():
                    route, taken = f"{method.upper()} {path}", operation.get("parameters", [])
                    names = [each["name"] for each in taken]
                    does = " ".join(operation["description"].split())
                    rows.append((kind, f"`{route}`", _listed(names), does))
                    promises += [f"HTTP {kind} {route} {name}".strip() for name in ["", *names]]
    table = _table(["model", "route", "parameters", "does"], rows)
    yield Entry(f"## HTTP\n\nSee [serving](serving.md).\n\n{table}", promises)


@functools.cache
def entries():
    commands = _commands("relfit", typer.main.get_command(cli.app))
    heading = Entry("## Commands", [])
    return [*_python(), *_regression(), *_sql(), heading, *commands, *_routes()]


def page():
    return INTRODUCTION + "".join(f"\n{entry.text}\n" for entry in entries())


def promises():
    return {promise for entry in entries() for promise in entry.promises}


def pinned():
    return set(PINNED.read_text("utf-8").splitlines())


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
    for line in sorted(pinned() - promises()):
        print(f"gone, and needs an upgrade step in CHANGELOG.md: {line}")
    PINNED.write_text("".join(f"{line}\n" for line in sorted(promises())), "utf-8")
