"""A database's models, each kept as the bytes of its saved file."""

import json
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from relfit import store
from relfit.errors import SqlError, suggest
from relfit.loading import load
from relfit.registry import KINDS, ModelKind
from relfit.sql.storage.layout import DatabaseLayout

if TYPE_CHECKING:
    from relfit.recommend import Recommender
    from relfit.regression import LambdaPath, Regression

_PART_BYTES = 32 << 20
_LISTED = pa.schema(dict.fromkeys(("name", "kind", "description", "options"), pa.string()))


class Entry(NamedTuple):
    model: Any
    kind: ModelKind
    options: dict[str, Any]
    """Those that it was created with."""


def twin(model: Any) -> Any:
    """A copy of a model, by way of its saved form."""
    with _scratch_file() as path:
        model.save(path)
        return load(path)


@contextmanager
def _scratch_file() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="relfit-") as folder:
        yield Path(folder, "model")


class Models:
    """Names ignore case. The tables are the truth, so a rollback needs no undoing here."""

    def __init__(self, layout: DatabaseLayout):
        self._layout, self._duck = layout, layout.duck
        self._loaded: dict[str, tuple[str, Entry]] = {}

    def __contains__(self, name: str) -> bool:
        return self._row(name) is not None

    def listed(self) -> pa.Table:
        rows = self._layout.rows("models", ", ".join(_LISTED.names), "ORDER BY name")
        return pa.Table.from_pylist(
            [dict(zip(_LISTED.names, x, strict=True)) for x in rows], _LISTED
        )

    def get(self, name: str) -> Entry:
        """A model that is shared, and so must not be changed."""
        file, kind, options = self._required_row(name)
        if self._loaded.get(name.lower(), [None])[0] != file:
            entry = Entry(self.copy(name), KINDS[kind], json.loads(options))
            self._loaded[name.lower()] = file, entry
        return self._loaded[name.lower()][1]

    def copy(self, name: str) -> "Regression[Any] | LambdaPath | Recommender":
        parts = self._layout.table("model_parts")
        query = f"SELECT bytes FROM {parts} WHERE file = ? AND part = ?"
        file, part = self._required_row(name)[0], 0
        with _scratch_file() as path:
            with path.open("wb") as target:
                while found := self._duck.rows(query, file, part):
                    target.write(found[0][0])
                    part += 1
            return load(path)

    def put(self, name: str, model: Any, options: dict[str, Any]) -> None:
        """Within a transaction."""
        self._layout.create()
        self.drop(name)
        models, parts = map(self._layout.table, ("models", "model_parts"))
        file = secrets.token_hex(8)
        with _scratch_file() as path:
            model.save(path)
            row = name, store.kind(path), repr(model), json.dumps(options, default=str), file
            self._duck.rows(f"INSERT INTO {models} VALUES (?, ?, ?, ?, ?)", *row)
            with path.open("rb") as source:
                for part, content in enumerate(iter(lambda: source.read(_PART_BYTES), b"")):
                    self._duck.rows(f"INSERT INTO {parts} VALUES (?, ?, ?)", file, part, content)

    def drop(self, name: str) -> None:
        """Within a transaction."""
        self._loaded.pop(name.lower(), None)
        if row := self._row(name):
            for table in "models", "model_parts":
                self._duck.rows(f"DELETE FROM {self._layout.table(table)} WHERE file = ?", row[0])

    def require(self, name: str) -> None:
        self._required_row(name)

    def _row(self, name: str) -> Any:
        rows = self._layout.rows(
            "models", "file, kind, options", "WHERE lower(name) = lower(?)", name
        )
        return rows[0] if rows else None

    def _required_row(self, name: str) -> Any:
        if (row := self._row(name)) is None:
            known = self.listed()["name"].to_pylist()
            raise SqlError(f"there is no model {name}. {suggest(name, known)}")
        return row
