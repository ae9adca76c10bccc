"""The command line. It parses arguments and prints results, and has no modelling logic."""

import os
import sys
import warnings
from typing import Any

import typer

from relfit import progress, system
from relfit.cli import recommend, regression, serve, sql
from relfit.cli.terminal import ProgressBars, with_flag_hints
from relfit.errors import Error

app = typer.Typer(
    help="Fit models where the tables are: R's regressions, recursive SQL and a recommender.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(regression.glm)
app.command()(regression.glmnet)
app.command()(regression.multinom)
app.command()(regression.polr)
app.command()(regression.coxph)
app.command()(regression.predict)
app.command()(sql.sql)
app.add_typer(recommend.app, name="recommend")
app.command()(serve.serve)


@app.command("compile")
def compile_kernels() -> None:
    """Compile the kernels that are missing for this machine, so that no job waits for them."""
    from relfit.precompile import precompile

    precompile()


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"relfit {version('relfit')}")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(
        False, "--version", callback=_print_version, help="Print the version."
    ),
) -> None:
    pass


def _show_warning(message: Warning | str, *origin: Any, **more: Any) -> None:
    print(f"warning: {with_flag_hints(str(message))}", file=sys.stderr)


def main() -> None:
    """Run a command. Bad input or a full disk ends with a message and status 1, not a traceback."""
    if sys.stdout is None:  # It was closed. Python would drop the results without a word.
        sys.stdout = os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    output = sys.stdout
    try:
        try:
            with warnings.catch_warnings(), progress.shown_on(ProgressBars().task):
                warnings.showwarning = _show_warning
                # On Windows, Typer would expand globs and $variables, even in quoted arguments.
                app(prog_name="relfit", windows_expand_args=False)
        finally:
            output.flush()
    except Error as error:
        sys.exit(f"error: {with_flag_hints(str(error))}")
    except OSError as error:
        # Otherwise Python tries to write the rest again as it exits, and reports that too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), output.fileno())
        if system.is_closed_pipe(error):
            sys.exit(1)
        problem = error.filename or "cannot write the output"
        sys.exit(f"error: {problem}: {error.strerror or error}")
