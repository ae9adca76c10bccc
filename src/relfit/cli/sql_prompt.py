"""The prompt of `relfit sql`."""

import io
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from relfit import system
from relfit.cli.sql_output import has_rows, show
from relfit.errors import Error
from relfit.sql import Connection
from relfit.sql.parse.tokens import is_finished

_QUIT_COMMANDS = {".quit", ".exit", "\\q", "quit", "exit", "quit;", "exit;"}


def repl(connection: Connection, params: Mapping[str, object]) -> int:
    """Run statements until the input ends. The status is 1 if one that was piped in failed."""
    interactive, status = sys.stdin.isatty(), 0
    if interactive:
        end = "Ctrl-Z" if system.is_windows() else "Ctrl-D"
        print(f"End a statement with ';'. Ctrl-C stops it, and {end} leaves.", file=sys.stderr)
    elif isinstance(sys.stdin, io.TextIOWrapper):
        # As a script's file is read. Windows would take a pipe to be in its legacy code page.
        sys.stdin.reconfigure(encoding="utf-8-sig")
    with _history() if interactive else nullcontext():
        while True:
            try:
                if (script := _read_statement(interactive)) is None:
                    return status
                for rows in filter(has_rows, connection.results(script, params)):
                    show(rows)
            except (Error, UnicodeError) as error:
                print(f"error: {error}", file=sys.stderr)
                status = int(not interactive)
            except KeyboardInterrupt:
                if not interactive:
                    raise
                print("\ninterrupted", file=sys.stderr)


def _read_statement(interactive: bool) -> str | None:
    lines: list[str] = []
    while True:
        try:
            line = input(("   ...> " if lines else "relfit> ") if interactive else "")
        except EOFError:
            print(end="\n" * interactive)
            return "\n".join(lines) if lines and not interactive else None
        if not lines and line.strip().lower() in _QUIT_COMMANDS:
            return None
        lines.append(line)
        if (";" in line or len(lines) == 1) and is_finished(script := "\n".join(lines)):
            return script


@contextmanager
def _history() -> Iterator[None]:
    try:
        import readline
    except ImportError:  # Windows has none, but its console recalls lines by itself.
        yield
        return
    path = Path(os.environ.get("RELFIT_HISTORY") or "~/.relfit_history").expanduser()
    with suppress(OSError):
        path.touch(mode=0o600)
        readline.read_history_file(path)
    readline.set_history_length(1000)
    try:
        yield
    finally:
        with suppress(OSError):
            readline.write_history_file(path)
