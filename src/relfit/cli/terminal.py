"""Messages, results and progress bars on the terminal."""

import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from relfit.progress import Advance

if TYPE_CHECKING:
    from rich.progress import Progress

_DELAY_SECONDS = 0.5
_OPTION = re.compile(
    r"\b(?:sep|decimal|encoding|columns|types|na|query|skip|footer|quote|first_year|sheet)(?==)"
    r"|\b(?:solver|family|power|theta)(?==)"
    r"|\b(?:memory_limit|lambda_)\b"
)


def with_flag_hints(message: str) -> str:
    """Add the flag for each Python option that a message names.

    >>> print(with_flag_hints("cannot tell the separator: give sep=';'"))
    cannot tell the separator: give sep=';'
    On the command line, that is --sep.
    """
    names = dict.fromkeys(_OPTION.findall(message))
    flags = [f"--{name.strip('_').replace('_', '-')}" for name in names]
    flags = [flag + " COLUMN=TYPE" * (flag == "--types") for flag in flags]
    return f"{message}\nOn the command line, that is {' or '.join(flags)}." if flags else message


def show(text: str) -> None:
    """Print a result. What the output's encoding lacks, as on Windows, is spelled with escapes."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))


class ProgressBars:
    """Bars on a terminal, for tasks that last longer than `_DELAY_SECONDS`."""

    @cached_property
    def _bars(self) -> "Progress":
        from rich import progress
        from rich.console import Console

        return progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )

    @contextmanager
    def task(self, description: str, total: float | None) -> Iterator[Advance]:
        if not sys.stderr.isatty():
            yield lambda amount: None
            return
        bars = self._bars
        task = bars.add_task(description, total=total)
        timer = threading.Timer(_DELAY_SECONDS, bars.start)
        timer.start()
        try:
            yield lambda amount: bars.advance(task, amount)
        finally:
            timer.cancel()
            timer.join()
            if len(bars.tasks) == 1 and bars.live.is_started:
                bars.stop()
            bars.remove_task(task)
