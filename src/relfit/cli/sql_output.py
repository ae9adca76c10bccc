"""Shows the results of SQL: as a table on a terminal, and as CSV anywhere else."""

import json
import sys
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa

from relfit.cli import terminal
from relfit.cli.output import write_table
from relfit.errors import Error
from relfit.io.arrow import is_number
from relfit.sql.scheduler.explain import PLAN
from relfit.sql.statements.plain import COUNT

_ROWS_SHOWN, _ITEMS_SHOWN = 40, 6


def has_rows(result: pa.Table) -> bool:
    """Whether a statement gave more than a count of the rows that it changed."""
    return bool(result.num_columns) and result.schema.metadata != COUNT


def show_all(results: Iterable[pa.Table]) -> None:
    for count, table in enumerate(results):
        if count:
            print(flush=True)
        show(table)


def show(table: pa.Table) -> None:
    if table.schema.equals(PLAN, check_metadata=True) or table.column_names[-1] == "explain_value":
        terminal.show("\n".join(map(str, table.columns[-1].to_pylist())))
    elif sys.stdout.isatty():
        _draw(table)
    else:
        write_table(_nested_as_json(table), None)
    sys.stdout.flush()


def save_last(results: Iterable[pa.Table], path: Path) -> None:
    if not (last := deque(results, maxlen=1)):
        raise Error(f"the script gave no rows to write to {path}: end it with a SELECT")
    write_table(last[0] if path.suffix.lower() == ".parquet" else _nested_as_json(last[0]), path)


def _nested_as_json(table: pa.Table) -> pa.Table:
    """CSV has no lists, so they are written as JSON."""
    for k, field in enumerate(table.schema):
        kind = field.type
        if pa.types.is_nested(kind) or pa.types.is_interval(kind) or pa.types.is_binary(kind):
            cells = table.column(k).to_pylist()
            texts = [
                x if x is None else json.dumps(x, default=str, ensure_ascii=False) for x in cells
            ]
            table = table.set_column(k, field.name, pa.array(texts, pa.string()))
    return table


def _draw(table: pa.Table) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    drawn = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for field in table.schema:
        numeric = is_number(field.type) or pa.types.is_decimal(field.type)
        header = Text(_abbreviate(field.name))
        drawn.add_column(header, justify="right" if numeric else "left", overflow="fold")
    shown = [column.to_pylist() for column in table.slice(0, _ROWS_SHOWN).columns]
    for row in zip(*shown, strict=True):
        drawn.add_row(*(Text(_abbreviate(cell)) for cell in row))
    Console().print(drawn)
    if table.num_rows > _ROWS_SHOWN or not table.num_rows:
        cut = f", of which {_ROWS_SHOWN} are shown" if table.num_rows else ""
        print(f"{table.num_rows:,} rows{cut}")


def _abbreviate(cell: Any, is_item: bool = False) -> str:
    """A cell as one printable line.

    >>> print(_abbreviate([[0.5, 1 / 3], [None, 2.0]]), _abbreviate(list(range(9))))
    [[0.5, 0.3333], [NULL, 2]] [0, 1, 2, 3, 4, 5, ... 9 in all]
    """
    if isinstance(cell, list):
        rest = [f"... {len(cell):,} in all"] * (len(cell) > _ITEMS_SHOWN)
        return f"[{', '.join([*(_abbreviate(item, True) for item in cell[:_ITEMS_SHOWN]), *rest])}]"
    if isinstance(cell, float) and is_item:
        return f"{cell:.4g}"
    text = "NULL" if cell is None else str(cell)
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
