"""`relfit sql`."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import relfit
from relfit.cli.options import ReadFlags, WorkerFlags, check_output, with_flag_groups


@with_flag_groups
def sql(
    script: Annotated[Path | None, Argument(help="With none, give a prompt.")] = None,
    *,
    db: Annotated[Path | None, Option(metavar="FILE", help="A DuckDB file to open.")] = None,
    table: Annotated[
        list[str] | None, Option(metavar="NAME=DATA", help="Make a file a table. Repeatable.")
    ] = None,
    param: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="A value for $NAME. Repeatable.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Write the last result to CSV or Parquet.")
    ] = None,
    seed: Annotated[int, Option(help="Selects the random draws.")] = 0,
    memory_limit: Annotated[str | None, Option(help="Tables beyond this spill to disk.")] = None,
    device: Annotated[
        str, Option(help="Computes tensors: cpu, cuda, cuda:N or torch-cpu.")
    ] = "cpu",
    workers: WorkerFlags,
    reading: ReadFlags,
) -> None:
    """Run a script of recursive SQL, or give a prompt."""
    from relfit.cli import sql_output, sql_prompt

    tables = _parse_pairs(table, "--table", "NAME=DATA, such as trips=trips.csv")
    given = _parse_pairs(param, "--param", "NAME=VALUE, such as rate=0.1")
    params = {name: _parse_value(text) for name, text in given.items()}
    if output and not script:
        raise relfit.Error("--output needs a script. At the prompt, write COPY (...) TO 'file'")
    check_output(output, *tables.values(), *filter(None, (script, db)))
    text = _read_script(script) if script else None
    with (
        workers.started() as where,
        relfit.connect(
            db, device=device, seed=seed, memory_limit=memory_limit, **where
        ) as connection,
    ):
        for name, data in tables.items():
            connection.register(name, reading.open(data))
        if text is None:
            raise Exit(sql_prompt.repl(connection, params))
        results = filter(sql_output.has_rows, connection.results(text, params))
        if output:
            sql_output.save_last(results, output)
        else:
            sql_output.show_all(results)


def _parse_pairs(given: list[str] | None, flag: str, form: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for pair in given or ():
        name, equals, value = pair.partition("=")
        if not name or not equals:
            raise relfit.Error(f"{flag} takes {form}, not {pair!r}")
        if name.lower() in map(str.lower, pairs):
            raise relfit.Error(f"{flag} gives {name} twice")
        pairs[name] = value
    return pairs


def _parse_value(text: str) -> object:
    """A number if it is spelled as one, and otherwise text.

    >>> [_parse_value(text) for text in ("12", "1e-3", "007", "'12'", "true")]
    [12, 0.001, '007', '12', True]
    """
    if re.fullmatch(r"-?(0|[1-9][0-9]{0,37})", text):
        return int(text)
    if re.fullmatch(r"-?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?", text):
        return float(text)
    if len(text) > 1 and text[0] == text[-1] == "'":
        return text[1:-1]
    return {"true": True, "false": False}.get(text, text)


def _read_script(script: Path) -> str:
    try:
        return script.expanduser().read_text("utf-8-sig")
    except OSError as error:
        raise relfit.Error(f"cannot read {script}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise relfit.Error(
            f"line {line} of {script} is not UTF-8: save the script as UTF-8"
        ) from None
