"""JSON Lines. DuckDB parses them, since Arrow cannot read a key whose values differ in type."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from relfit.errors import DataError
from relfit.io.arrow import batch_of, strings
from relfit.io.options import Options
from relfit.io.storage.files import File
from relfit.io.text.parallel import in_order
from relfit.io.text.sheet import Chunk, ParseHints, Sheet
from relfit.io.text.stream import TextStream, after_last_line

_LINES = "(SELECT unnest(string_split($1, chr(10))) AS line)"
_ROWS = f"{_LINES} WHERE contains(line, '{{')"
_KEYS = rf"""
    SELECT CASE WHEN regexp_matches(line, '^\s*{{') THEN try(json_keys(line)) END AS keys,
        min(number) AS first
    FROM (SELECT line, row_number() OVER () AS number FROM {_LINES})
    WHERE regexp_matches(line, '\S') GROUP BY keys ORDER BY first
"""
_LIST_OF_NUMBERS = r"^\[(?:(?:[-+.\deE]+|null|NaN|-?Infinity),?)*\]$"
# An escaped backslash, a surrogate pair, or half of one, as where an emoji was cut in two.
_ESCAPES = re.compile(r"\\(?:(\\|ud[89ab]\w\w\\ud[c-f]\w\w)|ud[89a-f]\w\w)", re.IGNORECASE)


class JsonLines(Sheet):
    quoted_na_is_text = must_quote_dates = True

    def __init__(self, file: File, options: Options):
        options.allow("JSON Lines", "decimal", "encoding", "na", "first_year")
        super().__init__(file.label, options)
        self._stream = TextStream(file, options)
        self._stream.head(1)
        self._decimal = options.decimal or "."
        self.size = self._stream.size
        # Any line may bring a new key.
        found = in_order(partial(self._keys, chunk) for chunk in self.chunks())
        rows = dict.fromkeys(itertools.chain.from_iterable(found))
        self.names = list(dict.fromkeys(key for keys in rows for key in keys))
        self._respelled = _respelled(self.names, rows)
        if not self.names:
            raise DataError(f"{file.label} is empty")
        # Quotes mark text only in a file that writes some number without them.
        first = _values(next(self.chunks()), self.names)
        bare = {name for name, values in first.items() if _starting(values, r"-?\d").true_count}
        self.quoted = frozenset(self.names) - bare if bare else frozenset()

    def chunks(self) -> Iterator[Chunk]:
        return self._stream.chunks(self._stream.start, lambda text: (after_last_line(text), False))

    def reread(self, chunks: Sequence[Chunk]) -> Iterator[Chunk]:
        return self._stream.reread(chunks)

    def cells(self, chunk: Chunk, names: list[str], hints: ParseHints) -> pa.RecordBatch:
        if not names:
            return batch_of([], [], sum(b"{" in line for _, line in _lines(chunk)))
        if name := next(filter(self._respelled.get, names), None):
            raise DataError(
                f"{self.label} has the key {name!r} in some lines, and {self._respelled[name]!r} "
                "in others. Spell them alike"
            )
        found = _values(chunk, names)
        columns = [self._column(chunk, name, found[name], hints.types.get(name)) for name in names]
        return batch_of(columns, names, len(columns[0]))

    def unquoted(self, chunk: Chunk, names: list[str]) -> set[str]:
        found = _values(chunk, names)
        return {name for name in names if _starting(found[name], '"').false_count}

    def locate(self, chunk: Chunk, name: str, value: str) -> str:
        [chunk] = self.reread([chunk])
        cells = enumerate(self.cells(chunk, [name], ParseHints())[0].to_pylist())
        return self._place(chunk, next((i for i, c in cells if str(c).strip() == value.strip()), 0))

    def _place(self, chunk: Chunk, row: int) -> str:
        return self._stream.place([at for at, line in _lines(chunk) if b"{" in line][row])

    def _keys(self, chunk: Chunk) -> list[tuple[str, ...]]:
        """The lines' distinct lists of keys, in order. Refuses a line that is no object."""
        keys, numbers = (column.to_pylist() for column in _query(_KEYS, chunk))
        if None in keys:
            offset, line = list(_lines(chunk))[numbers[keys.index(None)] - 1]
            raise DataError(
                f"{self._stream.place(offset)} is not one whole JSON object, as each line must "
                f"be: {line.decode().strip()[:80]!r}"
            )
        return list(map(tuple, keys))

    def _column(
        self, chunk: Chunk, name: str, values: pa.Array, hint: pa.DataType | None
    ) -> pa.Array:
        if hint == pa.float64() and not _starting(values, r"-?\d").false_count:
            return values.cast(hint)
        encoded = values.dictionary_encode()
        distinct = encoded.dictionary
        if _starting(distinct, "[[{]").true_count:
            return self._lists(chunk, name, values)
        if self._decimal != ".":
            respelled = pc.replace_substring(distinct, ".", self._decimal)
            distinct = pc.if_else(_starting(distinct, '"'), distinct, respelled)
        if (is_text := _starting(distinct, '"')).true_count:
            texts = strings(_decoded(distinct.filter(is_text)))
            distinct = pc.replace_with_mask(distinct, is_text, texts)
        return distinct.dictionary_encode().take(encoded.indices)

    def _lists(self, chunk: Chunk, name: str, values: pa.Array) -> pa.Array:
        if (fits := pc.match_substring_regex(values, _LIST_OF_NUMBERS)).false_count:
            nested = _starting(values, "[[{]").to_pylist()
            row = fits.to_pylist().index(False) if fits.true_count else nested.index(True)
            raise DataError(
                f"{self._place(chunk, row)}: column {name!r} must hold plain values or else "
                f"lists of numbers throughout, but has {values[row].as_py()[:80]}"
            )
        [lists] = _query(
            f"SELECT json_extract(line, $2)::DOUBLE[] FROM {_ROWS}", chunk, _path(name)
        )
        return lists.combine_chunks().cast(pa.list_(pa.float64()))


def _respelled(names: list[str], rows: Iterable[tuple[str, ...]]) -> dict[str, str]:
    """For a key, another that differs only in letter case and shares no line with it."""
    firsts: dict[str, str] = {}
    pairs = [
        (first, name) for name in names if (first := firsts.setdefault(name.lower(), name)) != name
    ]
    apart = [(a, b) for a, b in pairs if not any(a in keys and b in keys for keys in rows)]
    return dict(apart) | {b: a for a, b in apart}


def _values(chunk: Chunk, names: list[str]) -> dict[str, pa.Array]:
    """Each key's value in each row, as JSON text."""
    sql = f"SELECT json_extract(line, $2)::VARCHAR[] FROM {_ROWS}"
    flat = _query(sql, chunk, list(map(_path, names)))[0].combine_chunks().flatten()
    flat = pc.if_else(pc.is_in(flat, value_set=strings(["null"])), pa.nulls(len(flat)), flat)
    return {name: flat[i :: len(names)] for i, name in enumerate(names)}


def _path(key: str) -> str:
    return "/" + key.replace("~", "~0").replace("/", "~1")


def _starting(values: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(values, f"^{pattern}")


def _decoded(texts: pa.Array) -> Any:
    return json.loads(f"[{','.join(texts.to_pylist())}]")


def _lines(chunk: Chunk) -> Iterator[tuple[int, bytes]]:
    """Each line that `_LINES` gives, after its offset in the file."""
    lines = chunk.content.replace(b"\r", b"\n").split(b"\n")
    offsets = itertools.accumulate((len(line) + 1 for line in lines), initial=chunk.start)
    return zip(offsets, lines, strict=False)


def _query(sql: str, chunk: Chunk, *more: object) -> list[pa.ChunkedArray]:
    text = chunk.content.replace(b"\r", b"\n").decode()
    text = _ESCAPES.sub(lambda found: found[0] if found[1] else "\N{REPLACEMENT CHARACTER}", text)
    with _database().cursor() as cursor:
        return list(cursor.sql(sql, params=[text, *more]).to_arrow_table().columns)


@cache
def _database() -> Any:
    import duckdb

    return duckdb.connect(config={"threads": "1", "enable_external_access": "false"})
