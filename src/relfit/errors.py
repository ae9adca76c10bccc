"""Everything relfit raises or warns about, and the helpers that word it."""

import difflib
import importlib
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import NamedTuple


class Error(Exception):
    """Input that relfit cannot use. The message says where, and what to do."""


class DataError(Error):
    """A table cannot be read, or holds values that the job cannot use."""


class FormulaError(Error):
    """A formula is wrong. `position` counts characters of `formula` from 0, where known."""

    def __init__(self, message: str, formula: str | None = None, position: int | None = None):
        super().__init__(message, formula, position)
        self.message = message
        self.formula = formula
        self.position = position

    def __str__(self) -> str:
        if self.formula is None or self.position is None:
            return self.message
        start = max(0, self.position - 60)
        excerpt = "".join(" " if c.isspace() else c for c in self.formula[start : start + 90])
        return f"{self.message}\n  {excerpt}\n  {' ' * (self.position - start)}^"


class Place(NamedTuple):
    """A character of a script, counted from 0."""

    script: str
    position: int

    @property
    def line(self) -> int:
        return self.script.count("\n", 0, self.position) + 1

    @property
    def column(self) -> int:
        return self.position - self.script.rfind("\n", 0, self.position)

    def __str__(self) -> str:
        start = self.position - min(self.column - 1, 70)
        text = self.script[start : start + 96].partition("\n")[0].expandtabs(1).rstrip()
        caret = " " * (self.position - start) + "^"
        return f"  at line {self.line}, column {self.column}:\n  {text}\n  {caret}"


class SqlError(Error):
    """A statement is wrong, or failed. `line` and `column` count from 1, and `position` from 0."""

    def __init__(self, message: str, place: Place | None = None):
        super().__init__(message, place)
        self.message = message
        self.place = place
        self.position = place.position if place else None
        self.line = place.line if place else None
        self.column = place.column if place else None

    def __str__(self) -> str:
        return f"{self.message}\n{self.place}" if self.place else self.message


class FitError(Error):
    """A model cannot be fitted, or cannot answer, with these options and data."""


class StoreError(Error):
    """A file cannot be written, or is no whole model that this version can open."""


class ClusterError(Error):
    """Workers cannot be started, or too few of them answer."""


class FitWarning(UserWarning):
    """A result was returned, but needs a second look."""


def warn(message: str) -> None:
    """Issue a `FitWarning` from the line of the user's code that called relfit."""
    package = str(Path(__file__).parent)
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, FitWarning, stacklevel=level)


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known names or, failing that, the first few."""
    names = list(known)
    folded = [candidate.casefold() for candidate in names]
    matches = dict.fromkeys(difflib.get_close_matches(name.casefold(), folded, n=3, cutoff=0.5))
    close = [n for match in matches for n in names if n.casefold() == match]
    if close:
        return f"Did you mean {' or '.join(map(repr, close))}?"
    return f"The choices are {some_of(names, 12)}." if names else "There are none."


def some_of(names: Iterable[str], most: int = 5) -> str:
    """The first few names, quoted, and a count of the rest."""
    listed = list(names)
    rest = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(map(repr, listed[:most])) + rest


def require(module: str, extra: str) -> ModuleType:
    """Import a module that comes with an extra, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise Error(
            f"this needs {module.partition('.')[0]}, which relfit's extra {extra!r} installs: "
            f'run pip install ".[{extra}]" in relfit\'s folder'
        ) from error
