"""Errors that point into a script."""

from typing import NamedTuple

from relfit.errors import Error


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


class UnsupportedError(Exception):
    """The array engine has no way to do this, or to be sure of DuckDB's answer. DuckDB will."""
