"""Matches column names to a header that a database or spreadsheet saved in another case."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from operator import methodcaller

import pyarrow as pa

from relfit.io.options import Options
from relfit.io.source import Segment, Source


def spellings(header: Sequence[str], wanted: Iterable[str]) -> dict[str, str]:
    """The header's own name for each wanted column that it has only in another case.

    That takes a header in capitals, or one with no wanted name as spelled. Beside names that do
    match, another case is more likely a slip than a style. How an accent is typed never counts.

    >>> spellings(["AGE", "BMI"], ["age", "BMI"]), spellings(["age", "bmi"], ["age", "BMI"])
    ({'age': 'AGE'}, {})
    """
    names, present = set(wanted), set(header)
    any_case = present.isdisjoint(names) or "".join(header).isupper()

    def key(name: str) -> str:
        return unicodedata.normalize("NFC", name.casefold() if any_case else name)

    counts = Counter(map(key, [*header, *names]))
    own = {key(name): name for name in header}
    return {
        name: own[key(name)]
        for name in names - present
        if key(name) in own and counts[key(name)] == 2
    }


def respelled(source: Source, wanted: Iterable[str]) -> Source:
    """The source, with its columns spelled as wanted wherever `spellings` allows."""
    own = spellings(source.names, wanted)
    return _Renamed(source, own) if own else source


class _Renamed(Source):
    def __init__(self, source: Source, own: dict[str, str]):
        self._source, self._own = source, own
        new = {old: name for name, old in own.items()}
        super().__init__(source.label, [new.get(name, name) for name in source.names], Options())

    @property
    def size_hint(self) -> int | None:
        return self._source.size_hint

    def _empty_rows(self) -> list[int]:
        return self._source._empty_rows()

    def levels(self, column: str) -> list[str] | None:
        return self._source.levels(self._own.get(column, column))

    def _schema(self, columns: list[str]) -> pa.Schema:
        return self._source.schema([self._own.get(name, name) for name in columns])

    def _infer_types(self, columns: list[str]) -> list[pa.DataType]:
        return list(self._schema(columns).types)

    def _segments(self, schema: pa.Schema) -> list[Segment]:
        segments = self._source._segments(self._schema(schema.names))
        rename = methodcaller("rename_columns", schema.names)
        return [segment.map(rename) for segment in segments] if schema.names else segments
