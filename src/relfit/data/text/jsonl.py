"""JSON Lines. DuckDB parses them, since Arrow cannot read a key whose values differ in type."""

import itertools
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from relfit.data.arrow import batch_of, strings
from relfit.data.files import File
from relfit.data.options import Options
from relfit.data.text.sheet import Chunk, Hints, Sheet
from relfit.data.text.stream import TextStream, after_last_line
from relfit.errors import DataError

_LINES = "(SELECT unnest(string_split($1, chr(10))) AS line)"
_OBJECT_LINES = f"{_LINES} WHERE contains(line, '{{')"
_NUMBER_TYPES = ("UBIGINT", "BIGINT", "DOUBLE")
_LIST_OF_NUMBERS = r"^\[(?:(?:[-+.\deE]+|null|NaN|-?Infinity),?)*\]$"


class JsonLines(Sheet):
    quoted_na_is_text = True

    def __init__(self, file: File, options: Options):
        options.allow("JSON Lines", "decimal", "encoding", "na", "first_year")
        super().__init__(file.label, options)
        self._stream = TextStream(file, options)
        self._stream.head(1)
        self._decimal = options.decimal or "."
        self.size = self._stream.size
        # Any line may bring a new key.
        self.names = list(dict.fromkeys(key for c in self.chunks() for key in self._keys(c)))
        if not self.names:
            raise DataError(f"{file.label} is empty")
        # Quotes mark text only in a file that writes some number without them.
        first = next(self.chunks())
        types = zip(self.names, _extracted(first, self.names, "json_type"), strict=True)
        bare = {name for name, column in types if _among(column, *_NUMBER_TYPES).true_count}
        self.quoted = frozenset(self.names) - bare if bare else frozenset()

    def chunks(self) -> Iterator[Chunk]:
        return self._stream.chunks(self._stream.start, lambda text: (after_last_line(text), False))

    def refilled(self, chunks: Sequence[Chunk]) -> Iterator[Chunk]:
        return self._stream.refilled(chunks)

    def cells(self, chunk: Chunk, names: list[str], hints: Hints) -> pa.RecordBatch:
        if not names:
            count = _query(f"SELECT count(*) FROM {_OBJECT_LINES}", chunk)
            return batch_of([], [], count[0][0].as_py())
        texts = _extracted(chunk, names, "json_extract_string")
        types = _extracted(chunk, names, "json_type")
        columns = [
            self._column(chunk, name, own, kinds, hints.types.get(name))
            for name, own, kinds in zip(names, texts, types, strict=True)
        ]
        return batch_of(columns, names, len(columns[0]))

    def unquoted(self, chunk: Chunk, names: list[str]) -> set[str]:
        types = zip(names, _extracted(chunk, names, "json_type"), strict=True)
        return {
            name for name, own in types if _among(own.drop_null(), "VARCHAR", "NULL").false_count
        }

    def locate(self, chunk: Chunk, name: str, value: str) -> str:
        [chunk] = self.refilled([chunk])
        [texts] = _extracted(chunk, [name], "json_extract_string")
        cells = enumerate(texts.to_pylist())
        return self._place(chunk, next((i for i, c in cells if str(c).strip() == value.strip()), 0))

    def _place(self, chunk: Chunk, row: int) -> str:
        lines = _lines(chunk)
        offset, _ = next(
            itertools.islice(((at, line) for at, line in lines if b"{" in line), row, None)
        )
        return self._stream.place(offset)

    def _keys(self, chunk: Chunk) -> list[str]:
        """The keys in the order in which they first occur. Refuses a line that is no object."""
        found = _query(
            f"""
            SELECT CASE WHEN regexp_matches(line, '^\\s*{{') THEN try(json_keys(line)) END AS keys,
                min(number) AS first
            FROM (SELECT line, row_number() OVER () AS number FROM {_LINES})
            WHERE regexp_matches(line, '\\S') GROUP BY keys ORDER BY first
            """,
            chunk,
        )
        keys, numbers = found[0].to_pylist(), found[1].to_pylist()
        if None in keys:
            offset, line = list(_lines(chunk))[numbers[keys.index(None)] - 1]
            raise DataError(
                f"{self._stream.place(offset)} is not one whole JSON object, as each line must "
                f"be: {line.decode().strip()[:80]!r}"
            )
        return [key for own in keys for key in own]

    def _column(
        self, chunk: Chunk, name: str, texts: pa.Array, types: pa.Array, hint: pa.DataType | None
    ) -> pa.Array:
        present = set(pc.unique(types).to_pylist()) - {None, "NULL"}
        if present & {"ARRAY", "OBJECT"}:
            is_list = pc.and_(
                _among(types, "ARRAY"), pc.match_substring_regex(texts, _LIST_OF_NUMBERS)
            )
            fits = is_list if "ARRAY" in present else pc.invert(_among(types, "OBJECT"))
            if fits.false_count:
                row = fits.to_pylist().index(False)
                raise DataError(
                    f"{self._place(chunk, row)}: column {name!r} must hold plain values or else "
                    f"lists of numbers throughout, but has {texts[row].as_py()[:80]}"
                )
            [lists] = _extracted(chunk, [name], "json_extract", "DOUBLE[][]")
            return lists.cast(pa.list_(pa.float64()))
        if hint == pa.float64() and present <= set(_NUMBER_TYPES):
            return texts.cast(hint)
        if self._decimal != ".":
            respelled = pc.replace_substring(texts, ".", self._decimal)
            texts = pc.if_else(_among(types, "DOUBLE"), respelled, texts)
        return texts.dictionary_encode()


def _lines(chunk: Chunk) -> Iterator[tuple[int, bytes]]:
    """Each line of the chunk, after its offset in the file."""
    lines = chunk.content.splitlines(keepends=True)
    return zip(itertools.accumulate(map(len, lines), initial=chunk.start), lines, strict=False)


def _among(types: pa.Array, *wanted: str) -> pa.Array:
    return pc.is_in(types, value_set=strings(wanted))


def _extracted(
    chunk: Chunk, names: list[str], function: str, result: str = "VARCHAR[]"
) -> list[pa.Array]:
    """For each key, what a JSON function of DuckDB gives in each row."""
    pointers = ["/" + name.replace("~", "~0").replace("/", "~1") for name in names]
    [rows] = _query(f"SELECT {function}(line, $2)::{result} FROM {_OBJECT_LINES}", chunk, pointers)
    flat = rows.combine_chunks().flatten()
    return [flat[i :: len(names)] for i in range(len(names))]


def _query(sql: str, chunk: Chunk, *more: object) -> list[pa.ChunkedArray]:
    text = b"\n".join(chunk.content.splitlines()).decode()
    with _database().cursor() as cursor:
        return list(cursor.sql(sql, params=[text, *more]).to_arrow_table().columns)


@cache
def _database() -> Any:
    import duckdb

    return duckdb.connect(config={"threads": "1", "enable_external_access": "false"})
